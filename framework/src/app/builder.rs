//! Declaring an app, and opening it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use ractor::ActorCell;

use super::App;
use super::aliases;
use super::authorization::{self, Authorize, OpenedApp};
use super::handle::{AppInner, Root};
use super::supervisor::{self, StopGuard};
use crate::base::{Clock, OpenError, Settings};
use crate::domain::{Aggregate, Decide, Denial, Evolve, Projection};
use crate::entity::{Entities, Envelope, Registration};
use crate::handler::{Declaration, Handler, ReadModel, ReadModelDeclaration, Running};
use crate::journal::{Node, Schema};
use crate::keyring::{Erasures, Keyring, MasterKey, MasterKeys, OpenVault};
use crate::processor::until_joined;
use crate::retention::{ClosedEntities, Policy, Purger, Retention};
use crate::store::{HALF_IMPORTED, Location, Store, StoreError, StoreErrorKind};
use crate::timer::Timers;
use crate::unique::Unique;
use crate::view::{Core, Fold};

/// Declares what an app consists of. Start with [`App::builder`].
///
/// ```no_run
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// // One function serves `main`, the tests and `check`.
/// fn program() -> Builder {
///     App::builder()
///         .aggregate::<Account>()
///         .projection::<Statement>()
///         .timeout(Duration::from_secs(3))
/// }
///
/// # async fn example() -> Outcome {
/// let app = program().open("./data").await?;
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "an app starts only when it is opened"]
pub struct Builder {
    pub(super) settings: Settings,
    host: Option<ActorCell>,
    pub(crate) aggregates: Vec<Registration>,
    pub(crate) views: Vec<Fold>,
    pub(super) handlers: Vec<Declaration>,
    pub(super) read_models: Vec<ReadModelDeclaration>,
    pub(super) ignored: Vec<String>,
    pub(super) policies: Vec<Policy>,
    pub(super) authorize: Vec<Authorize>,
    /// It is there if the app has personal values. The tool erases with one that holds no key.
    pub(crate) master_keys: Option<MasterKeys>,
    /// The tool is no program of the application's, so it is neither recorded nor compared.
    pub(crate) is_tool: bool,
}

impl Builder {
    /// Serves the entities of `A`, and fires their timers.
    pub fn aggregate<A: Decide<<A as Aggregate>::Timer>>(mut self) -> Self {
        self.aggregates.push(Registration::of::<A>());
        self
    }

    /// Keeps a view of `P`. If the store has no rows of its revision and shape, they are built.
    pub fn projection<P: Projection>(mut self) -> Self {
        self.views.push(Fold::of::<P>());
        self
    }

    /// Runs a handler.
    pub fn handler<H>(mut self, handler: Handler<H>) -> Self {
        self.handlers.push(handler.declaration);
        self
    }

    /// Feeds a read model in your own database. Operate it through [`App::handler`], by this name.
    pub fn read_model(mut self, name: impl Into<String>, model: impl ReadModel) -> Self {
        self.read_models.push(ReadModelDeclaration { name: name.into(), model: Arc::new(model) });
        self
    }

    /// [Purges](App::purge) each entity of `A` once it has been closed for this long, by the app's
    /// [clock](Self::clock). That includes those which were closed before the policy was stated.
    pub fn purge_after<A: Evolve>(mut self, closed_for: Duration) -> Self {
        self.policies.push(Policy { schema: Schema::of::<A>(), after: closed_for });
        self
    }

    /// Stops reporting that the store has an aggregate, a handler or a view of this name which the
    /// program lacks. Use it for one that has been retired, or belongs to another service.
    pub fn ignoring(mut self, name: impl Into<String>) -> Self {
        self.ignored.push(name.into());
        self
    }

    /// Lets the app store [personal](crate::personal) values. This key wraps each subject's own.
    pub fn master_key(mut self, key: MasterKey) -> Self {
        self.master_keys.get_or_insert_default().primary = Some(key);
        self
    }

    /// Lets the app read subjects' keys that are wrapped with another master key: the next one or
    /// the previous one, during a [rotation](crate::personal::PersonalData::rewrap_keys).
    pub fn other_master_key(mut self, key: MasterKey) -> Self {
        self.master_keys.get_or_insert_default().others.push(key);
        self
    }

    /// Has `hook` look at each command and transaction before it is queued, and perhaps refuse it.
    ///
    /// It sees those of handlers too, and a repeat of a keyed one. It does not see timers, reads or
    /// operators' actions. It runs within the command's timeout. An app can have one hook.
    ///
    /// ```
    /// # use evenfold::{App, Denial};
    /// App::builder().propagate("user").authorize(async |_app, envelope| {
    ///     match envelope.metadata().get("user") {
    ///         Some(_) => Ok(()),
    ///         None => Err(Denial::new("log in first")),
    ///     }
    /// })
    /// # ;
    /// ```
    pub fn authorize<F>(mut self, hook: impl Fn(App, Envelope) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Denial>> + Send + 'static,
    {
        self.authorize.push(Arc::new(move |app, envelope| Box::pin(hook(app, envelope))));
        self
    }

    /// Passes the metadata entry of this name on: from a commit to the commands that handlers send
    /// because of it, and to the timers that it sets.
    pub fn propagate(mut self, name: impl Into<String>) -> Self {
        self.settings.propagated.add(name.into());
        self
    }

    /// Links the app under a host's actor. When that exits the app is killed, and when the app
    /// stops the host gets a supervision event.
    pub fn supervised_by(self, host: impl Into<ActorCell>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// The clock that decisions see and timers wait for. The default is the system's.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.settings.clock = clock;
        self
    }

    /// How long a command, a read or a step of a shutdown may wait. The default is 10 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How many commands may be queued or in flight. The default is 65,536.
    ///
    /// One entity may use half of that. A command that finds no room waits for up to half of its
    /// timeout.
    pub fn pending_commands(mut self, most: u32) -> Self {
        self.settings.pending_commands = most;
        self
    }

    /// How many entities of each aggregate may be in memory. To make room, the least recently used
    /// idle one is evicted.
    ///
    /// By default 16,384 may be busy at once, each with an actor of about 8 KB, and idle ones are
    /// limited only by [`entity_memory`](Self::entity_memory).
    pub fn live_entities(mut self, most: usize) -> Self {
        self.settings.live_entities = Some(most);
        self
    }

    /// About how many bytes the idle entities of each aggregate may take. Loads wait while the
    /// busy ones take as much again. A state's size is estimated from what it serializes. The
    /// default is 64 MiB.
    pub fn entity_memory(mut self, bytes: usize) -> Self {
        self.settings.entity_memory = bytes;
        self
    }

    /// How long an unused entity stays in memory. The default is 2 minutes.
    pub fn passivate_after(mut self, idle: Duration) -> Self {
        self.settings.passivate_after = idle;
        self
    }

    /// How many recent commits, of up to 512 bytes on average, may be kept in memory. That is how
    /// far a view can lag before latest reads have to wait for it. Commands are slowed while a
    /// running view lags by more than half of it. The default is 100,000.
    pub fn tail(mut self, commits: usize) -> Self {
        self.settings.tail = commits;
        self
    }

    /// On a shared store, how long a silent node keeps its shards. Give all nodes the same value.
    /// The default is 5 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Opens the store at `location` and starts the app. It does not wait for views to catch up.
    pub async fn open(self, location: impl Into<Location>) -> Result<App, OpenError> {
        self.open_boxed(location.into()).await
    }

    /// An `async fn` is compiled in the crate that awaits it, and a boxed future in this one.
    fn open_boxed(self, location: Location) -> BoxFuture<'static, Result<App, OpenError>> {
        Box::pin(self.start(location))
    }

    async fn start(mut self, location: Location) -> Result<App, OpenError> {
        self.validate()?;
        let closes_store = !location.is_lent();
        let store = location.open().await?;
        if store.is_half_imported().await? {
            return Err(StoreErrorKind::Unusable.because(HALF_IMPORTED).into());
        }
        if let Err(error) = self.check_can_purge(&store).await {
            if closes_store {
                store.close().await;
            }
            return Err(error.into());
        }
        aliases::check(&*store.marks, &self.names()).await?;
        aliases::record(&*store.marks, &self.names()).await?;
        let vault = self.open_vault(&store, closes_store).await?;
        let (stamps, unknown_aggregates) = self.record(&store).await?;
        if vault.is_some() {
            self.serve(Registration::of::<Erasures>());
            self.serve(Registration::of::<Unique>());
        }
        let node = Node::start(store, self.settings, stamps).await?;
        let supervisor =
            supervisor::spawn(StopGuard { node: node.clone(), closes_store }, self.host).await?;
        let root = Root { supervisor: supervisor.clone(), node: node.clone(), closes_store };

        node.keep_states_for(self.views.iter().map(|view| &*view.selection));
        let keyring = vault.map(|vault| Keyring::start(&node, vault));
        let opened = OpenedApp::default();
        let hook = self.authorize.pop().map(|authorize| authorization::hook(authorize, &opened));
        let entities = Entities::start(&node, supervisor.clone(), &self.aggregates, keyring, hook);
        let mut views = Vec::new();
        for view in self.views {
            views.push(Core::open(&node, supervisor.clone(), view).await?);
        }
        let mut handlers = Vec::new();
        for handler in self.handlers {
            handlers.push(Arc::new(
                Running::handler(&node, &supervisor, entities.clone(), views.clone(), handler)
                    .await?,
            ));
        }
        for model in self.read_models {
            let running = Running::read_model(&node, &supervisor, entities.clone(), model).await?;
            handlers.push(Arc::new(running));
        }
        let timed = self.aggregates.iter().filter(|aggregate| aggregate.has_timers);
        let timed: Vec<_> = timed.map(|aggregate| aggregate.schema).collect();
        let timers = match timed.is_empty() {
            true => None,
            false => Some(Timers::start(&node, &supervisor, entities.clone(), timed).await?),
        };
        let closed = match self.policies.is_empty() {
            true => None,
            false => Some(ClosedEntities::open(&node, &supervisor, &self.policies).await?),
        };
        let own_views = timers.iter().map(Timers::view).chain(closed.clone());
        let all_views = views.iter().cloned().chain(own_views).collect();
        let purger =
            Purger::start(&node, entities.clone(), all_views, handlers.clone(), closed.is_some())
                .await;
        let retention =
            closed.map(|view| Retention::start(&supervisor, purger.clone(), view, self.policies));
        until_joined(&node).await;
        let parts = AppInner {
            root,
            entities,
            views,
            handlers,
            timers,
            purger,
            retention,
            unknown_aggregates,
        };
        let parts = Arc::new(parts);
        opened.send_replace(Some(Arc::downgrade(&parts)));
        Ok(App(parts))
    }

    pub(super) async fn check_can_purge(&self, store: &Store) -> Result<(), StoreError> {
        if self.policies.is_empty() { Ok(()) } else { store.journal.purge(&[]).await }
    }

    async fn open_vault(
        &self,
        store: &Store,
        closes_store: bool,
    ) -> Result<Option<OpenVault>, OpenError> {
        let Some(master_keys) = self.master_keys.clone() else { return Ok(None) };
        let opened = OpenVault::open(store, master_keys).await;
        // The caller is likely to open it again, with another key or to restore the vault.
        if opened.is_err() && closes_store {
            store.close().await;
        }
        Ok(Some(opened?))
    }

    /// Adds one of Evenfold's own aggregates, unless the program has.
    fn serve(&mut self, aggregate: Registration) {
        if !self.aggregates.iter().any(|known| known.schema.name == aggregate.schema.name) {
            self.aggregates.push(aggregate);
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
