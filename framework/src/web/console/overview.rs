//! The app's status now, and samples of its recent past.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{MissedTickBehavior, interval};

use super::ConsoleShared;
use crate::app::Status;
use crate::domain::Timestamp;
use crate::processor::ProcessorStatus;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 600;

/// The latest samples, oldest first.
#[derive(Default)]
pub(super) struct Samples(Mutex<VecDeque<ChartSample>>);

/// Times are in milliseconds.
#[derive(Clone, Copy, Serialize)]
struct ChartSample {
    /// Since sampling began, by a clock that is never set.
    at: u128,
    commits: u64,
    view_lag: u128,
    handler_lag: u128,
}

fn longest_lag(processors: &[ProcessorStatus]) -> u128 {
    let shards = processors.iter().flat_map(|processor| &processor.shards);
    shards.map(|shard| shard.lag.as_millis()).max().unwrap_or_default()
}

/// Holds the console only while it samples, so that it keeps no app alive.
pub(super) async fn sample(shared: Weak<ConsoleShared>) {
    let (began, mut ticks) = (Instant::now(), interval(SAMPLE_EVERY));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(shared) = shared.upgrade() else { return };
        let at = began.elapsed().as_millis();
        let Status { commits, views, handlers, .. } = shared.app.status().await;
        let (view_lag, handler_lag) = (longest_lag(&views), longest_lag(&handlers));
        let mut samples = shared.samples.0.lock();
        if samples.len() == SAMPLES_KEPT {
            samples.pop_front();
        }
        samples.push_back(ChartSample { at, commits, view_lag, handler_lag });
    }
}

#[derive(Serialize)]
pub(super) struct Overview {
    has_actions: bool,
    can_erase: bool,
    has_stopped: bool,
    /// By the app's clock.
    now: Timestamp,
    aggregates: Vec<&'static str>,
    /// The names of the program's events, to search by.
    events: BTreeSet<&'static str>,
    /// What each view's keys are made of.
    keys: BTreeMap<&'static str, String>,
    status: Status,
    samples: VecDeque<ChartSample>,
}

pub(super) async fn serve(State(shared): State<Arc<ConsoleShared>>) -> Json<Overview> {
    let ConsoleShared { app, has_actions, samples, .. } = &*shared;
    let (status, schemas) = (app.status().await, app.0.entities.schemas());
    Json(Overview {
        has_actions: *has_actions,
        can_erase: *has_actions && app.0.entities.keyring().is_some(),
        has_stopped: app.node().tasks.stopped.is_cancelled(),
        now: app.node().settings.clock.now(),
        aggregates: schemas.iter().map(|schema| schema.name).collect(),
        events: schemas.iter().flat_map(|schema| schema.kinds).map(|kind| kind.name).collect(),
        keys: app.0.views.iter().map(|view| (view.name(), view.key_outline())).collect(),
        status,
        samples: samples.0.lock().clone(),
    })
}
