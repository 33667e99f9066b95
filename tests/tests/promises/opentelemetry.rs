//! A command's trace goes on through handlers and timers, and after a restart.

use std::sync::Arc;

use evenfold::store::Store;
use evenfold::{Clock, Timestamp};
use evenfold_tests::relay::{DELAY, Runner, Step, first_commits, relay};
use opentelemetry::baggage::BaggageExt;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapCompositePropagator;
use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue, global};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use tracing::{Dispatch, Instrument};
use tracing_subscriber::layer::SubscriberExt;

#[derive(Debug, Clone, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(spans);
        Ok(())
    }
}

fn provider(exported: &Exported) -> SdkTracerProvider {
    let (trace, baggage) = (TraceContextPropagator::new(), BaggagePropagator::new());
    global::set_text_map_propagator(TextMapCompositePropagator::new(vec![
        Box::new(trace),
        Box::new(baggage),
    ]));
    SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build()
}

#[tokio::test]
async fn spans_form_one_trace_across_a_restart() {
    let exported = Exported::default();
    let layer = tracing_opentelemetry::layer().with_tracer(provider(&exported).tracer("test"));
    // With a single subscriber, tracing mutes whatever another test's thread reaches first.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _tracing = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));

    let (clock, store) = (Clock::manual(Timestamp::EPOCH), Store::memory());
    let app = relay(&clock).open(store.clone()).await.unwrap();
    let start = async { app.entity::<Runner>("first").send(Step::Started).await };
    start.instrument(tracing::info_span!("request")).await.unwrap();
    first_commits(&app, 2).await;
    app.shutdown().await;
    let app = relay(&clock).open(store).await.unwrap();
    clock.advance(DELAY);
    first_commits(&app, 4).await;
    app.handler("relay").caught_up().await.unwrap();
    app.shutdown().await;

    let spans = exported.0.lock();
    let parent_of = |span: &&SpanData| {
        spans.iter().find(|parent| parent.span_context.span_id() == span.parent_span_id)
    };
    let line = |span| std::iter::successors(Some(span), parent_of).map(|it| &*it.name).collect();
    let longest = spans.iter().map(line).max_by_key(Vec::<&str>::len).unwrap();
    let expected = ["handle", "command", "handle", "command", "handle", "command", "request"];
    assert_eq!(longest, expected);
}

#[tokio::test]
async fn the_context_follows_without_tracing_and_without_baggage() {
    let span = provider(&Exported::default()).tracer("test").start("request");
    let context = Context::new().with_span(span).with_baggage([KeyValue::new("name", "Ada")]);
    let ids = context.span().span_context().clone();

    let clock = Clock::manual(Timestamp::EPOCH);
    let app = relay(&clock).open("memory:").await.unwrap();
    let start = async { app.entity::<Runner>("first").send(Step::Started).await };
    start.with_context(context).await.unwrap();
    first_commits(&app, 2).await;
    clock.advance(DELAY);
    let parent = format!("00-{}-{}-01", ids.trace_id(), ids.span_id());
    for commit in first_commits(&app, 4).await {
        assert_eq!(commit.metadata().entries, [("traceparent".into(), parent.clone())].into());
    }

    app.entity::<Runner>("untraced").send(Step::Finished).await.unwrap();
    assert!(first_commits(&app, 5).await[4].metadata().entries.is_empty());
}
