//! All the commits of one transaction.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::history::commit;
use super::{ConsoleShared, personal};
use crate::base::Error;
use crate::domain::{Invalid, Position};
use crate::journal::{Entry, transaction_at};
use crate::web::Problem;

#[derive(Deserialize)]
pub(super) struct TransactionParams {
    /// That of any of its commits.
    position: Position,
}

pub(super) async fn serve(
    State(shared): State<Arc<ConsoleShared>>,
    wanted: Result<Query<TransactionParams>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let (TransactionParams { position }, app) = (wanted?.0, &shared.app);
    let found = transaction_at(&*app.node().store.journal, position).await.map_err(Error::from)?;
    if found.is_empty() {
        return Err(Invalid::unknown("transaction", &position.to_string()).into());
    }
    let schemas = app.0.entities.schemas();
    let show = |stored| {
        let entry = Entry::read(stored);
        let mut shown = commit(&entry, schemas.iter().find(|it| it.name == entry.aggregate()));
        shown["entity"] = json!(entry.stored.entity);
        shown
    };
    let mut commits: Vec<_> = found.into_iter().map(show).collect();
    personal::show(&shared, &mut commits).await?;
    Ok(Json(json!({ "commits": commits })))
}
