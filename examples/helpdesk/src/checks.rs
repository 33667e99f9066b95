//! What a ticket cannot check, because a decision sees only its own entity.

use axum::http::StatusCode;
use evenfold::{App, Denial, Envelope};

use crate::person::{Person, PersonId};
use crate::ticket::{Assign, Open};

/// Sees every command, whoever sends it.
pub async fn authorize(app: App, envelope: Envelope) -> Result<(), Denial> {
    let requester = envelope.command(|open: &Open| open.requester);
    let Some(id) = requester.or(envelope.command(|&Assign(id)| id)) else { return Ok(()) };
    must_exist(&app, id).await
}

/// No number is ever removed, so this still holds when the command is decided.
pub async fn must_exist(app: &App, id: PersonId) -> Result<(), Denial> {
    if app.entity::<Person>(id).read(|_| ()).await?.version == 0 {
        let denial = Denial::new(format_args!("there is no person {id}"));
        return Err(denial.with_status(StatusCode::UNPROCESSABLE_ENTITY, "no_person"));
    }
    Ok(())
}
