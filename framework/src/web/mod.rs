//! Helpers for [axum] routes: commands, reads and watches over HTTP.
//!
//! Receipts, answers and errors are responses as they are, so a handler is often one expression.
//!
//! ```
//! use axum::Json;
//! use axum::extract::{Path, State};
//! use axum::response::IntoResponse;
//! use axum::routing::{Router, get, post};
//! use evenfold::App;
//! use evenfold::web::{After, Conditions, Live};
//! # use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};
//! # use evenfold::{Fact, Project, Projection, Row};
//! # use serde::{Deserialize, Serialize};
//! # #[derive(Clone, Serialize, Deserialize, Event)]
//! # enum AccountEvent { Deposited }
//! # #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
//! # #[aggregate(name = "account", event = AccountEvent)]
//! # struct Account {}
//! # impl Evolve for Account { fn evolve(&mut self, _: &AccountEvent) {} }
//! # #[derive(Deserialize)]
//! # struct Deposit;
//! # impl Decide<Deposit> for Account {
//! #     type Reply = ();
//! #     fn decide(&self, _: &Deposit, _: &Context<Self>) -> Decision<Self> {
//! #         Ok(emit(AccountEvent::Deposited))
//! #     }
//! # }
//! # #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
//! # #[projection(name = "statement", from = Account)]
//! # struct Statement {}
//! # impl Project<Account> for Statement { fn project(_: &mut Row<Self>, _: &Fact<Account>) {} }
//!
//! async fn deposit(
//!     State(app): State<App>,
//!     Path(id): Path<String>,
//!     conditions: Conditions,
//!     Json(deposit): Json<Deposit>,
//! ) -> impl IntoResponse {
//!     app.entity::<Account>(id).send(deposit).under(conditions).await
//! }
//!
//! async fn statement(
//!     State(app): State<App>,
//!     Path(id): Path<String>,
//!     After(position): After,
//! ) -> impl IntoResponse {
//!     app.view::<Statement>().get(id).after(position).await
//! }
//!
//! async fn watch(State(app): State<App>, Path(id): Path<String>, live: Live) -> impl IntoResponse {
//!     live.stream(app.view::<Statement>().get(id).watch())
//! }
//!
//! fn routes(app: App) -> Router {
//!     Router::new()
//!         .route("/accounts/{id}/deposits", post(deposit))
//!         .route("/statements/{id}", get(statement))
//!         .route("/statements/{id}/live", get(watch))
//!         .with_state(app)
//! }
//! ```

mod answers;
mod conditions;
mod console;
mod events;
mod header;
mod live;
mod origin;
mod position;
mod problem;
mod socket;

pub use conditions::Conditions;
pub use console::Console;
pub use live::Live;
pub use origin::{AllowedOrigins, SameOrigin};
pub use position::{After, POSITION};
pub use problem::Problem;
