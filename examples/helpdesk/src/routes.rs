//! The JSON routes: commands in, and lists out.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use evenfold::web::{Conditions, Problem};
use evenfold::{App, Cursor};
use serde::Deserialize;

use crate::lists;
use crate::person::{Person, PersonId, Register};
use crate::ticket::{Assign, Close, Move, Open, Team, Ticket};

pub fn routes(app: App) -> Router {
    Router::new()
        .route("/people/{id}", put(register).delete(forget))
        .route("/people/{id}/data", get(held_about))
        .route("/people/{id}/tickets", get(of_assignee))
        .route("/teams/{team}/tickets", get(of_team))
        .route("/tickets/{id}", put(open))
        .route("/tickets/{id}/assignee", put(assign))
        .route("/tickets/{id}/team", put(move_to))
        .route("/tickets/{id}/close", post(close))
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

async fn open(
    State(app): State<App>,
    Path(id): Path<String>,
    conditions: Conditions,
    Json(open): Json<Open>,
) -> Result<impl IntoResponse, Problem> {
    must_exist(&app, open.requester).await?;
    Ok(app.entity::<Ticket>(id).send(open).under(conditions).await?)
}

async fn assign(
    State(app): State<App>,
    Path(id): Path<String>,
    conditions: Conditions,
    Json(assignee): Json<PersonId>,
) -> Result<impl IntoResponse, Problem> {
    must_exist(&app, assignee).await?;
    Ok(app.entity::<Ticket>(id).send(Assign(assignee)).under(conditions).await?)
}

async fn move_to(
    State(app): State<App>,
    Path(id): Path<String>,
    conditions: Conditions,
    Json(team): Json<Team>,
) -> impl IntoResponse {
    app.entity::<Ticket>(id).send(Move(team)).under(conditions).await
}

async fn close(
    State(app): State<App>,
    Path(id): Path<String>,
    conditions: Conditions,
    Json(close): Json<Close>,
) -> impl IntoResponse {
    app.entity::<Ticket>(id).send(close).under(conditions).await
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

/// A decision sees only its own entity, so this is checked before the command is sent. No number
/// is ever removed, so it still holds when the command is decided.
async fn must_exist(app: &App, id: PersonId) -> Result<(), Problem> {
    if app.entity::<Person>(id).read(|_| ()).await?.version == 0 {
        let message = format!("there is no person {id}");
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "no_person", message));
    }
    Ok(())
}
