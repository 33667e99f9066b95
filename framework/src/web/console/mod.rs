//! The operations console: one page, and the JSON routes that only it reads.

mod actions;
mod backwards;
mod find;
mod history;
mod lists;
mod overview;
mod page;
mod personal;
mod rows;
mod state;
mod transaction;
mod value;

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};

use self::overview::Samples;
use crate::app::App;
use crate::domain::{EntityKey, Invalid, limits};
use crate::journal::Schema;

/// A page on which operators see an app: its throughput and lag, its shards, dead letters, timers
/// and bookmarks, and any entity's state and history, and any view's rows.
///
/// It shows every stored event, state and row to whoever can reach it, and checks nobody's identity: put it
/// behind the host's own authentication.
///
/// ```
/// # fn routes(app: evenfold::App) -> axum::Router {
/// use evenfold::web::Console;
///
/// axum::Router::new().nest("/console", Console::new(app).with_actions().router())
/// # }
/// ```
#[must_use = "a console is served by its `router`"]
#[derive(Clone)]
pub struct Console {
    app: App,
    has_actions: bool,
    opens_values: bool,
}

/// What the routes of one router share.
struct ConsoleShared {
    app: App,
    has_actions: bool,
    opens_values: bool,
    samples: Samples,
    /// Held while a rebuild is asked for, so that of two at once the second sees the first.
    starting_rebuild: tokio::sync::Mutex<()>,
}

impl ConsoleShared {
    /// The aggregate that is stored under this name, or else has been renamed to it.
    fn schema(&self, name: &str) -> Option<Schema> {
        let schemas = self.app.0.entities.schemas();
        let stored = schemas.iter().find(|it| it.name == name);
        stored.or_else(|| schemas.iter().find(|it| it.present_name == name)).copied()
    }

    /// The entity that an operator has named. The store may have it although the program has no
    /// such aggregate.
    fn entity(&self, aggregate: &str, id: &str) -> Result<(EntityKey, Option<Schema>), Invalid> {
        limits::check_text("an aggregate's name", aggregate, limits::NAME)?;
        limits::check_text("an entity's id", id, limits::ID)?;
        let schema = self.schema(aggregate);
        Ok((EntityKey::new(schema.map_or(aggregate, |it| it.name), id), schema))
    }
}

impl Console {
    /// A console that only shows.
    pub fn new(app: App) -> Self {
        Self { app, has_actions: false, opens_values: false }
    }

    /// Lets its users pause and resume, start and cancel rebuilds, retry or discard dead letters, and erase subjects
    /// if the app has a master key. A request from a page of another origin is refused.
    pub fn with_actions(self) -> Self {
        Self { has_actions: true, ..self }
    }

    /// Opens [personal](crate::personal) values for its users. Otherwise each shows as `<sealed>`.
    pub fn with_personal_values(self) -> Self {
        Self { opens_values: true, ..self }
    }

    /// Its routes, to be nested at any path. The app is sampled for the charts from now on, until
    /// it stops or the router is dropped.
    pub fn router<S>(self) -> Router<S> {
        let Self { app, has_actions, opens_values } = self;
        let (samples, starting_rebuild) = Default::default();
        let shared =
            Arc::new(ConsoleShared { app, has_actions, opens_values, samples, starting_rebuild });
        shared.app.node().tasks.spawn(overview::sample(Arc::downgrade(&shared)));
        Router::new()
            .route("/", get(page::serve))
            .route("/api/overview", get(overview::serve))
            .route("/api/letters", get(lists::letters))
            .route("/api/timers", get(lists::timers))
            .route("/api/bookmarks", get(lists::bookmarks))
            .route("/api/recent", get(find::recent))
            .route("/api/find", get(find::serve))
            .route("/api/state", get(state::serve))
            .route("/api/rows", get(rows::serve))
            .route("/api/history", get(history::serve))
            .route("/api/transaction", get(transaction::serve))
            .route("/api/actions", post(actions::serve))
            .layer(map_response(keep_private))
            .with_state(shared)
    }
}

/// No answer is cached, framed, embedded by another origin, or taken for another type.
async fn keep_private(mut response: Response) -> Response {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, to)| (name, HeaderValue::from_static(to))));
    response
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console").field("has_actions", &self.has_actions).finish_non_exhaustive()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/console.md")]
struct Manual;
