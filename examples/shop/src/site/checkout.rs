//! Checking out: one transaction closes the basket and reserves all its stock, or does neither.

use axum::Json;
use axum::http::header::ETAG;
use axum::response::{IntoResponse, Response};
use evenfold::web::{Conditions, Problem};
use evenfold::{App, Entity, Error, Invalid, RejectedBy, SendError, TransactionReceipt};
use futures::future::try_join_all;
use serde_json::json;

use crate::basket::{Basket, CheckOut};
use crate::stock::{Reserve, Stock};

pub async fn check_out(app: &App, id: &str, asked: Conditions) -> Result<Response, Problem> {
    let basket = app.entity::<Basket>(id);
    loop {
        // A transaction names its entities beforehand, so the basket is read first. If it changes
        // meanwhile, the checkout fails on its version and starts again.
        let seen = basket.read(Basket::quantities).await?;
        let (stocks, quantities) = counted(app, seen.value).await?;
        let mut conditions = asked.clone();
        conditions.version.get_or_insert(seen.version);
        let is_overtaken = |invalid: &Invalid| {
            asked.version.is_none() && matches!(invalid, Invalid::WrongVersion { .. })
        };

        // Only a transaction can check a second version, if the client has named a later one.
        if stocks.is_empty() && conditions.version <= Some(seen.version) {
            match basket.send(CheckOut).under(conditions).await {
                Err(SendError::Invalid(invalid)) if is_overtaken(&invalid) => continue,
                sent => return Ok(sent?.into_response()),
            }
        }
        let checkout = app.transact((&basket, stocks), move |(basket, stocks)| {
            let total = basket.send(CheckOut)?;
            for (stock, &quantity) in stocks.iter_mut().zip(&quantities) {
                stock.send(Reserve { basket: basket.id().clone(), quantity })?;
            }
            Ok(total)
        });
        let TransactionReceipt { reply, position, repeated, .. } = match checkout
            .under(conditions)
            .expect(&basket, seen.version)
            .await
        {
            Err(SendError::Invalid(invalid)) if is_overtaken(&invalid) => continue,
            Err(SendError::Rejected(RejectedBy::First(refusal))) => return Err(rejected(refusal)),
            Err(SendError::Rejected(RejectedBy::Second(at))) => return Err(rejected(at.rejection)),
            transacted => transacted?,
        };
        // The answer is that of a single command. A closed basket stays at its version.
        let version = basket.read(|_| ()).await?.version;
        let body = json!({ "reply": reply, "version": version, "position": position, "repeated": repeated });
        return Ok((position, [(ETAG, format!("\"{version}\""))], Json(body)).into_response());
    }
}

/// Of these products, those that the shop keeps count of, with their quantities.
async fn counted(
    app: &App,
    products: Vec<(String, u64)>,
) -> Result<(Vec<Entity<Stock>>, Vec<u64>), Error> {
    let look_up = async |(code, quantity): (String, u64)| {
        let stock = app.entity::<Stock>(code);
        let available = stock.read(Stock::available).await?.value;
        Ok::<_, Error>(available.map(|_| (stock, quantity)))
    };
    Ok(try_join_all(products.into_iter().map(look_up)).await?.into_iter().flatten().unzip())
}

fn rejected(rejection: impl serde::Serialize + std::fmt::Display) -> Problem {
    SendError::Rejected(rejection).into()
}
