//! A view's rows, latest or confirmed, by key or a page at a time.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ConsoleShared, personal, value};
use crate::base::Error;
use crate::domain::{EntityKey, Invalid, guarded, key_from_text, key_to_json};
use crate::view::{Core, Cursor, InspectedRow};
use crate::web::Problem;

const PAGE_ROWS: usize = 20;

#[derive(Deserialize)]
pub(super) struct RowsParams {
    view: String,
    #[serde(default)]
    confirmed: bool,
    /// A key as an operator types it.
    key: Option<String>,
    /// A key as a page gives it, which works for every type.
    row: Option<String>,
    cursor: Option<Cursor>,
}

pub(super) fn encoded_key(hexadecimal: &str) -> Result<Vec<u8>, Invalid> {
    hex::decode(hexadecimal).map_err(|why| Invalid::malformed("a row's encoded key", why))
}

pub(super) async fn serve(
    State(shared): State<Arc<ConsoleShared>>,
    wanted: Result<Query<RowsParams>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let RowsParams { view, confirmed, key, row, cursor } = wanted?.0;
    let view = shared.app.view_named(&view)?.clone();
    let key = match (row, key) {
        (Some(row), _) => Some(encoded_key(&row)?),
        (None, Some(text)) => Some(key_from_text(&view.key_outline(), &text)?),
        (None, None) => None,
    };
    let most = if key.is_some() { value::WHOLE } else { value::PREVIEW };
    let found = match key {
        Some(key) => view.inspect_row(key, confirmed).await.map(|rows| (rows, None)),
        None => view.inspect_page(cursor, PAGE_ROWS, confirmed).await,
    };
    let (rows, next) = match found {
        // A `Problem` would keep the cause from the operator, who is here to find it.
        Err(why @ (Error::Halted(_) | Error::Invalid(Invalid::Undecodable { .. }))) => {
            return Ok(Json(json!({ "problem": why.to_string() })));
        }
        other => other?,
    };
    let show_all = move || Vec::from_iter(rows.iter().map(|row| show(&view, row, most)));
    let mut items = value::on_thread(&shared, show_all).await?;
    personal::show_values(&shared, items.iter_mut().map(|item| &mut item["value"])).await?;
    Ok(Json(json!({ "items": items, "next": next })))
}

fn show(view: &Core, row: &InspectedRow, most: usize) -> Value {
    let key = key_to_json(&view.key_outline(), &row.key);
    // As an operator would type it.
    let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
    json!({
        "key": key,
        "row": hex::encode(&row.key),
        "entity": entity_of(view, &key),
        "value": row.value().map(|value| value::show(view.pack(), value, most)),
        "is_provisional": row.is_provisional,
        "is_incomplete": row.is_incomplete(),
    })
}

/// The entity whose row this is, in a view that has one for each, if its id prints as the key does.
fn entity_of(view: &Core, id: &str) -> Option<EntityKey> {
    let source = view.sources().first().filter(|_| view.is_routed_by_id())?;
    let is_id = guarded("parsing", || (source.outline.is_id)(id)).ok()?;
    is_id.then(|| EntityKey::new(source.name, id))
}
