//! The node's one task for transactions.
//!
//! A directory lends it each entity that a transaction names, once the entity's actor has finished
//! the jobs that came before. Until the coordinator has no job left for that entity, the entity's
//! commands come here too. So one queue orders all that touches those entities, which is why
//! transactions cannot deadlock, and why none is retried because of another on this node.

mod decide;
mod group;
mod ids;
mod machine;
mod member;
mod message;
mod queued;
mod settle;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use self::ids::GroupId;
use self::machine::{CoordinatorAction, CoordinatorMachine};
use self::message::Loading;
pub(super) use self::message::{CoordinatorMessage, Inbox};
use super::address::Address;
use super::directory::DirectoryShared;
use super::recovery::{catch_up, first_use};
use super::sealing::fetch_keys;
use crate::domain::EntityKey;
use crate::journal::{AppendListener, AppendResult, Node, has_any_moved, rest_of_transaction};
use crate::store::{AtomicAppend, Head};

/// How often waiting transactions are held against their deadlines.
const SWEEP: Duration = Duration::from_millis(100);
/// So many messages are taken before any is acted on.
const MESSAGES_AT_ONCE: usize = 64;

pub(super) async fn run(
    shared: Arc<DirectoryShared>,
    mut inbox: UnboundedReceiver<CoordinatorMessage>,
) {
    let mut machine = CoordinatorMachine::new(shared.node.clone(), shared.keyring.clone());
    let mut messages = Vec::new();
    let mut sweeps = interval(SWEEP);
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = sweeps.tick(), if machine.has_waiting_jobs() => machine.sweep(Instant::now()),
            _ = inbox.recv_many(&mut messages, MESSAGES_AT_ONCE) => {
                messages.drain(..).for_each(|message| receive(&mut machine, message));
            }
        }
        machine.advance().for_each(|action| act(&shared, action));
        // The next append is on its way before the last one's callers hear of it.
        machine.answer_and_report();
        // A backlog would otherwise keep the writer, which has just been woken, off this worker.
        tokio::task::yield_now().await;
    }
}

fn receive(machine: &mut CoordinatorMachine, message: CoordinatorMessage) {
    match message {
        CoordinatorMessage::Transaction(job) => {
            let member = |Address { directory, key }: &Address| {
                Some(machine.member(directory.as_ref()?, key))
            };
            let members = job.request.participants().iter().flat_map(member).collect();
            machine.enqueue(job, members);
        }
        CoordinatorMessage::Single(job, directory, key) => {
            let member = machine.member(&directory, &key);
            machine.enqueue(job, [member].into_iter().collect());
        }
        CoordinatorMessage::Released(key) => machine.released(&key),
        CoordinatorMessage::Loaded(member, loading, loaded) => {
            machine.loaded(member, loading, loaded)
        }
        CoordinatorMessage::LookedUp(job, first_use) => machine.looked_up(job, first_use),
        CoordinatorMessage::FetchedKeys(job, keys) => machine.fetched_keys(job, keys),
        CoordinatorMessage::Completed(group, result) => machine.completed(group, result),
    }
}

struct GroupListener(GroupId, Inbox);

impl AppendListener for GroupListener {
    fn completed(&self, result: AppendResult) {
        let _ = self.1.send(CoordinatorMessage::Completed(self.0, result));
    }
}

/// Each action runs beside the coordinator, so that none holds up the jobs that do not need it.
fn act(
    DirectoryShared { node, coordinator, keyring, .. }: &DirectoryShared,
    action: CoordinatorAction,
) {
    let (tasks, node, inbox) = (&node.tasks, node.clone(), coordinator.clone());
    match action {
        CoordinatorAction::Append(group, write, None) => {
            node.submit(write, Arc::new(GroupListener(group, inbox)));
        }
        CoordinatorAction::Append(group, write, Some(later)) => tasks.spawn(async move {
            sleep_until(later).await;
            node.submit(write, Arc::new(GroupListener(group, inbox)));
        }),
        CoordinatorAction::Check(group, expected) => tasks.spawn(async move {
            GroupListener(group, inbox).completed(check(&node, &expected).await);
        }),
        CoordinatorAction::Load(member, directory, mut loading) => tasks.spawn(async move {
            let (began, Loading { entity, reservation, .. }) = (Instant::now(), &mut loading);
            let loaded =
                catch_up(&directory.shared.loader, &entity.key, &mut entity.durable, reservation)
                    .await;
            directory.metrics.loads.record(began.elapsed());
            let _ = inbox.send(CoordinatorMessage::Loaded(member, loading, loaded));
        }),
        CoordinatorAction::FetchKeys(job, subjects) => {
            let keyring = keyring.clone();
            tasks.spawn(async move {
                let keys = fetch_keys(keyring.as_ref(), subjects).await;
                let _ = inbox.send(CoordinatorMessage::FetchedKeys(job, keys));
            });
        }
        CoordinatorAction::Lookup(job, entity, key, lookup) => tasks.spawn(async move {
            let found = async {
                let Some(first) = first_use(&node, &entity, &key, lookup).await? else {
                    return Ok(None);
                };
                let rest = rest_of_transaction(&*node.store.journal, &first.stored).await?;
                let end = rest.last().map_or(first.position(), |last| last.position);
                Ok(Some((first, end)))
            };
            let _ = inbox.send(CoordinatorMessage::LookedUp(job, found.await));
        }),
    }
}

/// Heads only move forwards, so if each is found unchanged, all were so when the check began.
async fn check(node: &Node, expected: &[(EntityKey, Head)]) -> AppendResult {
    match has_any_moved(&*node.store.journal, expected).await {
        Ok(false) => AppendResult::Committed(Default::default()),
        Ok(true) => AppendResult::Conflict,
        Err(error) => AppendResult::Refused(error),
    }
}

const _: () = assert!(crate::domain::limits::PARTICIPANTS <= AtomicAppend::MOST_PARTS);
