//! The JSON routes: commands in, and lists out.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use evenfold::web::{Conditions, Problem};
use evenfold::{App, Cursor, Decide};
use serde::Deserialize;

use crate::checks::must_exist;
use crate::lists;
use crate::person::{Person, PersonId, Register};
use crate::ticket::{Assign, Close, Move, Open, Refusal, Team, Ticket};

pub fn routes(app: App) -> Router {
    Router::new()
        .route("/people/{id}", put(register).delete(forget))
        .route("/people/{id}/data", get(held_about))
        .route("/people/{id}/tickets", get(of_assignee))
        .route("/teams/{team}/tickets", get(of_team))
        .route("/tickets/{id}", put(send::<Open>))
        .route("/tickets/{id}/assignee", put(send::<Assign>))
        .route("/tickets/{id}/team", put(send::<Move>))
        .route("/tickets/{id}/close", post(send::<Close>))
        .with_state(app)
}

async fn register(
    State(app): State<App>,
    Path(id): Path<PersonId>,
    Json(register): Json<Register>,
) -> impl IntoResponse {
    app.entity::<Person>(id).send(register).await
}

/// Their number stays, with their tickets' teams and times. All that they wrote or were told goes.
async fn forget(State(app): State<App>, Path(id): Path<PersonId>) -> Result<StatusCode, Problem> {
    must_exist(&app, id).await?;
    app.personal().erase(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The answer to an access request.
async fn held_about(State(app): State<App>, Path(id): Path<PersonId>) -> impl IntoResponse {
    app.personal().held_about(id).await.map(Json)
}

/// Sends the request's body to a ticket, as the command `C`.
async fn send<C: Send + 'static>(
    State(app): State<App>,
    Path(id): Path<String>,
    conditions: Conditions,
    Json(command): Json<C>,
) -> impl IntoResponse
where
    Ticket: Decide<C, Reply = (), Rejection = Refusal>,
{
    app.entity::<Ticket>(id).send(command).under(conditions).await
}

/// `?from=` takes the `next` of the page before.
#[derive(Deserialize)]
struct Paging {
    from: Option<Cursor>,
}

async fn of_assignee(
    State(app): State<App>,
    Path(id): Path<PersonId>,
    Query(Paging { from }): Query<Paging>,
) -> impl IntoResponse {
    lists::of_assignee(&app, id, from).await.map(Json)
}

async fn of_team(
    State(app): State<App>,
    Path(team): Path<Team>,
    Query(Paging { from }): Query<Paging>,
) -> impl IntoResponse {
    lists::of_team(&app, team, from).await.map(Json)
}
