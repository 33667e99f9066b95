//! All of an app's aggregates, and the way to their entities.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ractor::ActorCell;
use tokio::sync::mpsc;

use super::Entity;
use super::address::Address;
use super::admission::admit_waiting;
use super::authorization::{Authorizer, Hook};
use super::coordinator;
use super::directory::{Directory, DirectoryShared};
use super::fire::FireTimer;
use super::loader::Loader;
use super::permits::Permits;
use super::registration::Registration;
use super::request::Request;
use super::snapshots::Snapshotter;
use super::typed::downcast;
use crate::base::Error;
use crate::domain::{EntityKey, Evolve};
use crate::journal::{Node, Schema};
use crate::keyring::Keyring;

/// An entity is idle once this many sweeps have found it unused.
const SWEEPS_TO_IDLE: u32 = 4;

pub(crate) struct Entities {
    shared: Arc<DirectoryShared>,
    directories: Vec<(Schema, Arc<Directory>)>,
}

impl Entities {
    pub fn start(
        node: &Arc<Node>,
        supervisor: ActorCell,
        aggregates: &[Registration],
        keyring: Option<Arc<Keyring>>,
        authorize: Option<Hook>,
    ) -> Arc<Self> {
        let (coordinator, inbox) = mpsc::unbounded_channel();
        let shared = Arc::new(DirectoryShared {
            node: node.clone(),
            supervisor,
            loader: Loader::start(node),
            snapshotter: Snapshotter::start(node),
            permits: Permits::new(node.settings.pending_commands),
            keyring,
            authorizer: authorize.map(Authorizer::new),
            coordinator,
            has_transactions: node.store.journal.capabilities().atomic_appends,
            is_closed: AtomicBool::new(false),
        });
        node.tasks.spawn(admit_waiting(shared.clone()));
        node.tasks.spawn(coordinator::run(shared.clone(), inbox));
        let open = |&Registration { schema, aggregate, .. }| {
            (schema, Arc::new(Directory::new(aggregate, shared.clone())))
        };
        let entities =
            Arc::new(Self { directories: aggregates.iter().map(open).collect(), shared });

        let sweeper = Sweeper(entities.clone());
        node.tasks.spawn(sweeper.run(node.settings.passivate_after / SWEEPS_TO_IDLE));
        entities
    }

    pub(super) fn shared(&self) -> Arc<DirectoryShared> {
        self.shared.clone()
    }

    pub fn keyring(&self) -> Option<&Arc<Keyring>> {
        self.shared.keyring.as_ref()
    }

    pub fn entity<A: Evolve>(&self, id: &A::Id) -> Entity<A> {
        Entity::new(self.address(TypeId::of::<A>(), EntityKey::of::<A>(id)))
    }

    fn address(&self, aggregate: TypeId, key: EntityKey) -> Address {
        let found = self.directories.iter().find(|(schema, _)| schema.type_id == aggregate);
        Address { directory: found.map(|(_, directory)| directory.clone()), key }
    }

    pub(super) fn address_of(&self, entity: &EntityKey) -> Address {
        let found = self.directories.iter().find(|(schema, _)| schema.name == entity.aggregate());
        Address { directory: found.map(|(_, directory)| directory.clone()), key: entity.clone() }
    }

    /// Waits until the snapshots that are queued on this node have been saved.
    pub async fn flush_snapshots(&self) {
        self.shared.snapshotter.flush().await;
    }

    pub fn schemas(&self) -> Vec<Schema> {
        self.directories.iter().map(|(schema, _)| *schema).collect()
    }

    /// Sends an entity its timer, and says whether that was still pending and due.
    pub async fn fire(&self, entity: &EntityKey, key: String) -> Result<bool, Error> {
        let address = self.address_of(entity);
        let propagated = self.shared.node.settings.propagated.clone();
        let timer = FireTimer { key, propagated, has_fired: false };
        let (mut request, _) = address.ask(Request::plain(timer)).await?;
        Ok(*downcast(request.body.outcome()))
    }

    pub fn live(&self) -> usize {
        self.directories.iter().map(|(_, directory)| directory.live()).sum()
    }

    pub fn pending(&self) -> usize {
        self.shared.permits.in_use()
    }

    fn sweep(&self, sweeps: u64) {
        self.directories.iter().for_each(|(_, directory)| directory.sweep(sweeps));
    }

    /// Refuses new jobs, finishes the pending ones, and passivates every entity.
    pub async fn drain(&self) {
        let DirectoryShared { permits, snapshotter, is_closed, .. } = &*self.shared;
        is_closed.store(true, SeqCst);
        permits.refuse_waiting();
        let _all = permits.acquire_all().await;
        // An actor gives its entity back just after the last permit.
        while self.directories.iter().any(|(_, directory)| directory.is_busy()) {
            tokio::task::yield_now().await;
        }
        self.sweep(0);
        snapshotter.flush().await;
    }
}

/// Passivates idle entities. Its task ends with the app, and it then closes the directories.
struct Sweeper(Arc<Entities>);

impl Sweeper {
    async fn run(self, pause: Duration) {
        loop {
            tokio::time::sleep(pause).await;
            self.0.sweep(SWEEPS_TO_IDLE.into());
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let Entities { shared, directories } = &*self.0;
        shared.is_closed.store(true, SeqCst);
        shared.permits.close();
        directories.iter().for_each(|(_, directory)| directory.clear());
    }
}
