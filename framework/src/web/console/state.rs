//! An entity's state, now or at a version.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{ConsoleShared, personal, value};
use crate::base::Error;
use crate::domain::{Invalid, guarded};
use crate::journal::{Moment, Versioned};
use crate::web::Problem;

#[derive(Deserialize)]
pub(super) struct StateParams {
    aggregate: String,
    id: String,
    version: Option<u64>,
}

pub(super) async fn serve(
    State(shared): State<Arc<ConsoleShared>>,
    wanted: Result<Query<StateParams>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let StateParams { aggregate, id, version } = wanted?.0;
    let (entity, schema) = shared.entity(&aggregate, &id)?;
    let schema = schema.ok_or_else(|| Invalid::unknown("aggregate", &aggregate))?;
    if !guarded("parsing", || (schema.outline.is_id)(&id))? {
        let reason = format_args!("{id:?} is no id of {aggregate}");
        return Err(Invalid::malformed("an entity's id", reason).into());
    }
    let node = shared.app.node();
    let state = match version.map(Moment::Version) {
        None => shared.app.0.entities.copy_state(&entity).await,
        Some(moment) => {
            let replay = timeout(node.settings.timeout, schema.state_at(node, &entity, moment));
            let Ok(state) = replay.await else {
                return Ok(unshown("replaying its events takes longer than the app's timeout"));
            };
            state
        }
    };
    let Versioned { value, version, position } = match state {
        // A `Problem` would keep the cause from the operator, who is here to find it.
        Err(Error::Invalid(why @ (Invalid::Unreadable(_) | Invalid::Panicked { .. }))) => {
            return Ok(unshown(&why.to_string()));
        }
        other => other?,
    };
    let show = move || value::show(schema.outline.pack_state, &*value, value::WHOLE);
    let mut state = value::on_thread(&shared, show).await?;
    personal::show_values(&shared, [&mut state]).await?;
    Ok(Json(json!({ "version": version.to_string(), "position": position, "state": state })))
}

fn unshown(reason: &str) -> Json<Value> {
    Json(json!({ "state": { "problem": reason } }))
}
