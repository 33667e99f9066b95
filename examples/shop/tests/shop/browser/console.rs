//! The console. The shop has no failing handlers and no timers, so these tests serve an app of their own.

mod looking;
mod operating;
mod outages;
#[cfg(feature = "postgres")]
mod postgres;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use evenfold::web::Console;
use evenfold::{App, Builder, Delivery, Fact, Handle, Handler, HandlerError, OnFailure};
use evenfold::{Project, Projection, Row, Start, async_trait};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Statement, Totals};
use evenfold_tests::members::club;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;

use super::MARKUP;
use crate::driver::Browser;

/// A deposit of this amount halts the view `audit`.
const UNLUCKY: u64 = 13;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "audit", from = Account)]
struct Audit {
    events: u64,
}

impl Project<Account> for Audit {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        if *fact.event == (AccountEvent::Deposited { amount: UNLUCKY }) {
            std::panic::resume_unwind(Box::new("the amount is unlucky"));
        }
        row.events += 1;
    }
}

/// A handler that fails until it is fixed.
#[derive(Clone, Default)]
struct Mailer {
    is_fixed: Arc<AtomicBool>,
}

#[async_trait]
impl Handle<Account> for Mailer {
    async fn handle(&self, _: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        if self.is_fixed.load(SeqCst) { Ok(()) } else { Err(MARKUP.into()) }
    }
}

impl Mailer {
    fn handler(&self, name: &str, on_failure: OnFailure) -> Handler<Self> {
        let handler = Handler::new(name, Start::Beginning, self.clone()).of::<Account>();
        handler.shards(1).attempts(1).on_failure(on_failure)
    }
}

fn program() -> Builder {
    let views = club().aggregate::<Account>().projection::<Statement>().projection::<Totals>();
    views.timeout(Duration::from_secs(100))
}

/// The console with actions at `/ops`, and a read-only one at `/view`.
fn consoles(app: &App) -> Router {
    let console = Console::new(app.clone());
    Router::new()
        .nest("/ops", console.clone().with_actions().router())
        .nest("/view", console.router())
}

/// The driver blocks, so a test that calls this needs worker threads.
async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

async fn deposit(app: &App, id: &str, amount: u64) {
    app.entity::<Account>(id).send(Deposit(amount)).await.unwrap();
}

fn button(action: &str, name: &str) -> String {
    format!("[data-request*='\"{action}\"'][data-request*='\"{name}\"']:enabled")
}

/// The badge in a view's or a handler's heading.
fn state_of(name: &str) -> String {
    format!("[data-name={name}] header .badge")
}

impl Browser {
    /// Follows the first link or button with this text. Finding and clicking are one step, since
    /// the page may replace an element in between.
    #[track_caller]
    fn choose(&self, text: &str) {
        self.until_true(&format!(
            "[...document.querySelectorAll('a, button')].some((it) =>
                it.textContent === {} && it.checkVisibility() && (it.click(), true))",
            json!(text)
        ));
    }

    #[track_caller]
    fn mentions(&self, selector: &str, words: &str) {
        self.until(selector, |texts| texts.iter().any(|text| text.contains(words)));
    }
}
