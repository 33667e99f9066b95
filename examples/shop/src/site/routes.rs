//! The JSON routes: commands in, and views out.

use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_extractor, from_fn};
use axum::response::IntoResponse;
use axum::routing::{delete, get, patch, post};
use axum::{Json, Router};
use evenfold::App;
use evenfold::web::{After, Conditions, Live, Problem, SameOrigin};
use serde_json::json;

use super::controls::Change;
use super::new_line::{NewLine, name};
use super::{Site, body, checkout, feed};
use crate::basket::{AddLine, Basket, RemoveLine};
use crate::sample;
use crate::stock::{AddStock, Stock};
use crate::views::{ByCountry, Totals};

// Taken as results, so that `?` makes a `Problem` of what is malformed.
type InPath<T> = Result<Path<T>, PathRejection>;
type InBody<T> = Result<Json<T>, JsonRejection>;

pub fn all() -> Router<Site> {
    Router::new()
        .route("/baskets/{id}/lines", post(add_line))
        .route("/baskets/{id}/lines/{number}", delete(remove_line))
        .route("/baskets/{id}/checkout", post(check_out))
        .route("/stock/{code}", post(add_stock))
        .route("/controls", patch(control))
        // Another site's page may use none of the routes above.
        .route_layer(from_extractor::<SameOrigin>())
        .route("/baskets/{id}", get(basket))
        .route("/baskets/{id}/board", get(board))
        .route("/countries/{name}", get(country))
        .route("/stock/{code}", get(stock))
        .route("/shelf", get(async || Json(sample::shelf())))
        .layer(from_fn(body::limit))
}

async fn add_line(
    State(app): State<App>,
    id: InPath<String>,
    conditions: Conditions,
    line: InBody<NewLine>,
) -> Result<impl IntoResponse, Problem> {
    let line = line?.0.try_into()?;
    Ok(app.entity::<Basket>(id?.0).send(AddLine(line)).under(conditions).await?)
}

async fn remove_line(
    State(app): State<App>,
    path: InPath<(String, u32)>,
    conditions: Conditions,
) -> Result<impl IntoResponse, Problem> {
    let Path((id, number)) = path?;
    Ok(app.entity::<Basket>(id).send(RemoveLine(number)).under(conditions).await?)
}

async fn check_out(
    State(app): State<App>,
    id: InPath<String>,
    conditions: Conditions,
) -> Result<impl IntoResponse, Problem> {
    checkout::check_out(&app, &id?.0, conditions).await
}

async fn add_stock(
    State(app): State<App>,
    code: InPath<String>,
    conditions: Conditions,
    command: InBody<AddStock>,
) -> Result<impl IntoResponse, Problem> {
    let stock = app.entity::<Stock>(name("the code", &code?.0)?);
    Ok(stock.send(command?.0).under(conditions).await?)
}

async fn stock(State(app): State<App>, code: InPath<String>) -> Result<impl IntoResponse, Problem> {
    Ok(app.entity::<Stock>(name("the code", &code?.0)?).read(Stock::available).await?)
}

async fn basket(State(app): State<App>, id: InPath<String>) -> Result<impl IntoResponse, Problem> {
    Ok(app.entity::<Basket>(id?.0).read(Basket::clone).await?)
}

async fn country(
    State(app): State<App>,
    country: InPath<String>,
    After(position): After,
) -> Result<impl IntoResponse, Problem> {
    let country = name("the country", &country?.0)?;
    let seen = app.view::<ByCountry>().get(&country).after(position).await?;
    let Some(ByCountry { totals: Totals { lines, quantity, revenue } }) = seen.value else {
        return Err(not_found(format!("nothing has been sold in {country}")));
    };
    let figures = json!({
        "country": country, "lines": lines, "quantity": quantity, "revenue": revenue,
        "provisional": seen.provisional,
    });
    Ok((seen.position, Json(figures)))
}

async fn board(
    State(site): State<Site>,
    id: InPath<String>,
    live: Live,
) -> Result<impl IntoResponse, Problem> {
    Ok(live.stream(feed::messages(site, id?.0)))
}

async fn control(
    State(site): State<Site>,
    change: InBody<Change>,
) -> Result<impl IntoResponse, Problem> {
    Ok(Json(site.controls.change(change?.0).await?))
}

pub async fn no_such_route(uri: Uri) -> Problem {
    not_found(format!("there is nothing at {}", uri.path()))
}

pub async fn wrong_method(method: Method, uri: Uri) -> Problem {
    let message = format!("{} does not take {method}", uri.path());
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
}

fn not_found(message: String) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "not_found", message)
}
