//! A running app.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use ractor::ActorCell;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Builder;
use crate::base::Error;
use crate::domain::{EntityKey, Evolve, IntoKey, Invalid, Position, Projection};
use crate::entity::{Entities, Entity, IntoParticipants, Participants, Rejected, Transaction};
use crate::handler::{Processing, Running, remove_marks};
use crate::journal::{Bookmarks, Commits, Node};
use crate::personal::PersonalData;
use crate::retention::{Purger, Retention};
use crate::timer::{PendingTimer, Timers};
use crate::view::{Core, View, remove_tables};

/// A running app: one node on one store. Clones are cheap.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// let app = App::builder().aggregate::<Account>().open("memory:").await?;
///
/// let receipt = app.entity::<Account>("ada").send(Deposit(50)).await?;
/// assert_eq!(receipt.reply, 50);
///
/// app.shutdown().await;
/// # Ok(()) }
/// ```
///
/// End it with [`shutdown`](Self::shutdown). Dropping the last clone kills it, which loses nothing
/// that was acknowledged; handles to its entities and views then fail with
/// [`Stopped`](crate::Obstacle::Stopped).
#[derive(Clone)]
pub struct App(pub(crate) Arc<AppInner>);

pub(crate) struct AppInner {
    pub root: Root,
    pub entities: Arc<Entities>,
    pub views: Vec<Arc<Core>>,
    pub handlers: Vec<Arc<Running>>,
    pub timers: Option<Timers>,
    pub purger: Arc<Purger>,
    pub retention: Option<Retention>,
    pub unknown_aggregates: Vec<String>,
}

/// Kills the app when it is dropped, also half way through opening.
pub(crate) struct Root {
    pub supervisor: ActorCell,
    pub node: Arc<Node>,
    pub closes_store: bool,
}

impl Drop for Root {
    fn drop(&mut self) {
        self.node.tasks.stopped.cancel();
        self.supervisor.kill();
    }
}

impl App {
    /// Starts declaring an app.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.0.root.node
    }

    /// The entity of `A` with this id. It need not exist yet.
    pub fn entity<A: Evolve>(&self, id: impl IntoKey<A::Id>) -> Entity<A> {
        self.0.entities.entity(&id.into_key())
    }

    /// Prepares commands to several entities, which are stored together or not at all. Await the
    /// result to send it.
    ///
    /// `closure` gets a [`Participant`](crate::Participant) for each entity, in the shape in which
    /// they were [named](IntoParticipants). Like `decide` it must be quick and have no side effects:
    /// it runs again if another node wrote first. An entity that it only reads is checked too.
    ///
    /// ```
    /// # use evenfold::unique::{Claim, Release, Unique, UniqueRejection};
    /// # use evenfold::{App, RejectedBy, SendError};
    /// # async fn change_address(app: App) {
    /// let old = app.entity::<Unique>("email/ada@example.com");
    /// let new = app.entity::<Unique>("email/ada@example.org");
    /// let change = app.transact((old, new), |(old, new)| {
    ///     old.send(Release::by("ada"))?;
    ///     new.send(Claim::by("ada"))
    /// });
    /// match change.once("request-17").await {
    ///     Ok(receipt) => println!("changed at {}", receipt.position),
    ///     Err(SendError::Rejected(RejectedBy::Second(UniqueRejection::Taken))) => println!("taken"),
    ///     Err(error) => println!("{error}"),
    /// }
    /// # }
    /// ```
    pub fn transact<P, F, Reply>(
        &self,
        participants: impl IntoParticipants<Participants = P>,
        closure: F,
    ) -> Transaction<P, F, Reply>
    where
        P: Participants,
        F: Fn(&mut P::Open<'_>) -> Result<Reply, Rejected> + Send + 'static,
        Reply: Send + 'static,
    {
        Transaction::new(&self.0.entities, &participants, closure)
    }

    /// Deletes a [closed](crate::Effect::close) entity's commits, its snapshot and its own rows, for
    /// good. A tombstone stays, so that its id is not used again.
    ///
    /// It waits, for the app's timeout, until no checkpoint, bookmark or dead letter needs those
    /// commits, and then fails with [`PurgeBlocked`](Error::PurgeBlocked). It can be repeated. If it
    /// is cut short after the tombstone, the app or the next one to open the store finishes it.
    pub async fn purge<A: Evolve>(&self, id: impl IntoKey<A::Id>) -> Result<(), Error> {
        self.0.purger.purge(EntityKey::of::<A>(&id.into_key())).await
    }

    /// Opens and erases [personal](crate::personal) values.
    pub fn personal(&self) -> PersonalData {
        PersonalData::new(self.0.entities.clone())
    }

    /// The rows of `P`.
    pub fn view<P: Projection>(&self) -> View<P> {
        View::among(&self.0.views)
    }

    pub(crate) fn view_named(&self, name: &str) -> Result<&Arc<Core>, Invalid> {
        self.0
            .views
            .iter()
            .find(|view| view.name() == name)
            .ok_or_else(|| Invalid::unknown("projection", name))
    }

    /// Removes a view's rows from the store, and says whether it had any. The projection need not
    /// be part of the app; if it is, reads fail until it is rebuilt or the app is opened again.
    pub async fn remove_view(&self, name: &str) -> Result<bool, Error> {
        self.start_removal(name.to_owned()).await?
    }

    fn start_removal(
        &self,
        name: String,
    ) -> BoxFuture<'static, Result<Result<bool, Error>, Error>> {
        let (node, view) = (self.node().clone(), self.view_named(&name).ok().cloned());
        self.node().tasks.detached(async move {
            let had_rows = remove_tables(&node, &name).await?;
            if let Some(view) = view {
                view.refresh().await?;
            }
            Ok(had_rows)
        })
    }

    /// The handler or read model with this name.
    pub fn handler(&self, name: &str) -> Processing {
        let running = self.0.handlers.iter().find(|running| running.processor.name == name);
        Processing { running: running.cloned().ok_or_else(|| Invalid::unknown("handler", name)) }
    }

    /// Removes the checkpoints and dead letters of a handler or a read model that has been retired,
    /// so that purges no longer wait for it, and says whether it had any. No node may still run it.
    /// After a rename, give its first name.
    pub async fn remove_handler(&self, name: &str) -> Result<bool, Error> {
        if self.0.handlers.iter().any(|it| it.processor.name == name || it.stored_name() == name) {
            let reason = format_args!("this app runs {name}: leave it out of the program first");
            return Err(Invalid::malformed("the request", reason).into());
        }
        Ok(remove_marks(&*self.node().store.marks, name).await?)
    }

    /// The journal's commits, to be read or followed.
    pub fn commits(&self) -> Commits {
        Commits::new(self.node().clone(), self.0.entities.schemas())
    }

    /// The position of the journal's last commit.
    pub async fn end(&self) -> Result<Position, Error> {
        Ok(self.node().store.journal.end().await?)
    }

    /// Copies an embedded store into a new folder while the app runs, as
    /// [`Store::backup`](crate::store::Store::backup) does.
    pub async fn backup(&self, folder: impl AsRef<Path>) -> Result<Position, Error> {
        Ok(self.node().store.backup(folder).await?)
    }

    /// Writes the keys of personal values to a new file, as
    /// [`Store::backup_keys`](crate::store::Store::backup_keys) does. Back up the journal first.
    pub async fn backup_keys(&self, file: impl AsRef<Path>) -> Result<u64, Error> {
        Ok(self.node().store.backup_keys(file).await?)
    }

    /// Adds the keys that the vault lacks from such a file, as
    /// [`Store::restore_keys`](crate::store::Store::restore_keys) does.
    pub async fn restore_keys(&self, file: impl AsRef<Path>) -> Result<u64, Error> {
        Ok(self.node().store.restore_keys(file).await?)
    }

    /// The store's named positions.
    pub fn bookmarks(&self) -> Bookmarks {
        Bookmarks::new(self.node().store.marks.clone())
    }

    /// Up to `limit` pending timers, soonest first.
    pub async fn timers(&self, limit: usize) -> Result<Vec<PendingTimer>, Error> {
        match &self.0.timers {
            Some(timers) => timers.pending(limit).await,
            None => Ok(Vec::new()),
        }
    }

    /// Stops the app in good order, for every clone, and releases its store.
    ///
    /// Handlers and timers stop first, because they send commands. Then pending commands are
    /// finished and new ones refused, and then views stop. Each step has the app's timeout, after
    /// which whoever is still waiting gets an error. Once begun, it goes on even if this future
    /// is dropped.
    pub async fn shutdown(&self) {
        let _ = self.start_shutdown().await;
    }

    fn start_shutdown(&self) -> JoinHandle<()> {
        self.node().tasks.runtime.spawn(self.clone().stop_in_order())
    }

    async fn stop_in_order(self) {
        let AppInner { root, entities, views, handlers, timers, purger, retention, .. } = &*self.0;
        let Node { tasks, settings, store, .. } = &*root.node;
        let senders = handlers
            .iter()
            .map(|running| &running.processor)
            .chain(timers.iter().map(|timers| &timers.processor))
            .chain(retention.iter().map(|retention| &retention.processor));
        let senders: Vec<_> = senders.map(|processor| processor.stop()).collect();
        let mut views: Vec<_> =
            views.iter().cloned().chain(timers.iter().map(Timers::view)).collect();
        views.extend(retention.iter().map(|retention| retention.view.clone()));
        let steps = async {
            let _ = timeout(settings.timeout, join_all(senders)).await;
            let _ = timeout(settings.timeout, entities.drain()).await;
            let _ = timeout(settings.timeout, join_all(views.iter().map(|view| view.stop()))).await;
            let _ = timeout(settings.timeout, purger.stop()).await;
        };
        let _ = tasks.unless_stopped(steps).await;
        root.supervisor.stop(None);
        let _ = root.supervisor.wait(None).await;
        tasks.stopped.cancel();
        if root.closes_store {
            store.close().await;
        }
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("App").field("store", &self.node().store).finish_non_exhaustive()
    }
}
