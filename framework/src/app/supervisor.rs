//! The actor at the root of an app. However it ends, the app ends and releases its store.

use std::sync::Arc;

use ractor::{ActorCell, ActorProcessingErr, ActorRef, ActorRuntime, SupervisionEvent};

use crate::base::{Tasks, local_message};
use crate::domain::Invalid;
use crate::journal::Node;

/// Ends the app when it is dropped. A parent's exit kills an actor without running `post_stop`,
/// so this is the only hook that always runs.
pub(super) struct StopGuard {
    pub node: Arc<Node>,
    pub closes_store: bool,
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.node.tasks.stopped.cancel();
        if self.closes_store {
            let store = self.node.store.clone();
            self.node.tasks.runtime.spawn(async move { store.close().await });
        }
    }
}

enum NoMessage {}
local_message!(NoMessage);

/// The guard is kept here and not in the actor's state, which ractor hands to the parent.
struct Supervisor {
    _guard: StopGuard,
}

#[ractor::actor(message = NoMessage)]
impl Supervisor {
    /// Children come and go without ending the app. An entity whose actor has failed is started
    /// again from the journal by its next command.
    async fn handle_supervisor_evt(
        &self,
        _myself: ActorRef<NoMessage>,
        event: SupervisionEvent,
        _state: &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, error) = event {
            tracing::error!(%error, "an actor has failed");
        }
        Ok(())
    }
}

pub(super) async fn spawn(guard: StopGuard, host: Option<ActorCell>) -> Result<ActorCell, Invalid> {
    let tasks = guard.node.tasks.clone();
    let supervisor = Supervisor { _guard: guard };
    let spawned = match host {
        Some(host) => ActorRuntime::spawn_linked(None, supervisor, (), host).await,
        None => ActorRuntime::spawn(None, supervisor, ()).await,
    };
    let (actor, _) = spawned.map_err(|why| Invalid::malformed("the supervisor", why))?;
    tasks.runtime.spawn(stop_on_failure(actor.get_cell(), tasks.clone()));
    Ok(actor.get_cell())
}

/// Ends the actors too when a background task has panicked, and gives the host the reason.
async fn stop_on_failure(supervisor: ActorCell, tasks: Tasks) {
    tasks.stopped.cancelled().await;
    if let Some(failure) = tasks.failure() {
        supervisor.stop(Some(failure.to_owned()));
    }
}
