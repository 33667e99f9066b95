//! Spans follow a command to its views and handlers, and metrics count it.
//!
//! Each test runs its app on its own thread, so that it has its subscriber or recorder to itself.

use std::fs;
use std::sync::Arc;

use evenfold::store::Store;
use evenfold::{App, Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};
use evenfold_tests::bank::{Account, Deposit, Note, Statement, Withdraw, bank};
use evenfold_tests::wait::until;
use futures::TryStreamExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing::{Dispatch, Instrument, Level};
use tracing_subscriber::fmt::format::FmtSpan;

/// An exporter on another version compiles and shows nothing, so the manual must name ours.
#[test]
fn the_manual_names_the_version_of_metrics_that_an_exporter_needs() {
    let (_, rest) = include_str!("../../../Cargo.toml").split_once("\nmetrics = \"").unwrap();
    let advice = format!("must be built on `metrics` {},", rest.split('"').next().unwrap());
    assert!(include_str!("../../../docs/operations.md").contains(&advice), "{advice}");
}

/// Notes each of Ada's events in another account.
struct Clerk;

#[async_trait]
impl Handle<Account> for Clerk {
    async fn handle(
        &self,
        fact: &Fact<'_, Account>,
        delivery: &Delivery,
    ) -> Result<(), HandlerError> {
        if fact.id == "ada" {
            delivery.entity::<Account>("ledger").send("note", Note("seen".into())).await?;
        }
        Ok(())
    }
}

async fn open() -> App {
    let clerk = Handler::new("clerk", Start::Beginning, Clerk).of::<Account>();
    bank().handler(clerk).open(Store::memory()).await.unwrap()
}

#[tokio::test]
async fn a_commands_span_names_the_commit_that_its_views_and_handlers_spans_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(Arc::new(file.reopen().unwrap()));
    let logger = logger.with_max_level(Level::DEBUG).with_span_events(FmtSpan::CLOSE).finish();
    // With a single subscriber, tracing mutes whatever another test's thread reaches first.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(logger);

    let app = open().await;
    let deposit = async { app.entity::<Account>("ada").send(Deposit(5)).await };
    let position = deposit.instrument(tracing::info_span!("request")).await.unwrap().position;
    app.view::<Statement>().caught_up().await.unwrap();
    app.handler("clerk").caught_up().await.unwrap();
    let commits: Vec<_> = app.commits().read().try_collect().await.unwrap();
    app.shutdown().await;

    let log = fs::read_to_string(file.path()).unwrap();
    let link = format!("commit={} position={position}", commits[0].id());
    let command = r#"command="evenfold_tests::bank::Deposit" aggregate="account" id="ada""#;
    for spans in [
        format!("request:command{{{command} {link} outcome=\"accepted\"}}"),
        format!("project{{view=\"statement\" {link}}}"),
        format!("handle{{handler=\"clerk\" {link} attempt=1}}:command{{"),
    ] {
        assert!(log.contains(&spans), "{spans} is not in:\n{log}");
    }
}

#[tokio::test]
async fn commands_are_counted_by_outcome_and_no_label_names_an_entity() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);

    let app = open().await;
    let account = app.entity::<Account>("grace");
    account.send(Deposit(5)).once("first").await.unwrap();
    account.send(Deposit(5)).once("first").await.unwrap();
    account.send(Withdraw(6)).await.unwrap_err();
    account.send(Deposit(5)).once("").await.unwrap_err();
    drop(account.send(Deposit(1)).enqueue().unwrap());
    account.send(Withdraw(6)).await.unwrap();
    app.view::<Statement>().caught_up().await.unwrap();
    let running = recorder.handle().render();
    app.shutdown().await;
    account.send(Deposit(1)).await.unwrap_err();
    let is_gone = "evenfold_live_entities{aggregate=\"account\"} 0";
    until("no entity is live", async || recorder.handle().render().contains(is_gone)).await;
    let stopped = recorder.handle().render();

    let has = |text: &str, line: &str| assert!(text.lines().any(|l| l == line), "{line}\n{text}");
    let outcomes = [
        ("accepted", 2),
        ("repeated", 1),
        ("rejected", 1),
        ("invalid", 1),
        ("unawaited", 1),
        ("not_applied", 1),
        ("in_doubt", 0),
    ];
    for (outcome, count) in outcomes {
        let labels = format!("aggregate=\"account\",outcome=\"{outcome}\"");
        has(&stopped, &format!("evenfold_commands_total{{{labels}}} {count}"));
    }
    has(&running, "evenfold_commits_total 3");
    has(&running, "evenfold_group_commits_sum 3");
    has(&running, "evenfold_command_seconds_count{aggregate=\"account\"} 4");
    has(&running, "evenfold_entity_load_seconds_count{aggregate=\"account\"} 1");
    has(&running, "evenfold_live_entities{aggregate=\"account\"} 1");
    assert!(stopped.contains("evenfold_processor_delay_seconds_count{processor=\"statement\"}"));
    assert!(!stopped.contains("grace"));
}
