//! A purge that stops after its tombstone reads as a whole one, and is finished without its caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use evenfold::store::{
    Append, Capabilities, Head, Journal, Location, Outcome, Page, StoreError, StoreErrorKind,
    Stored,
};
use evenfold::{ShardState, async_trait};
use evenfold_tests::on_every_store;
use evenfold_tests::wait::until;
use parking_lot::Mutex;

use super::readers::lines;
use super::*;

on_every_store!(the_next_app_to_open_the_store_finishes_it);

/// A journal whose removals can fail half way, and are counted.
pub struct Removals {
    real: Arc<dyn Journal>,
    /// While this is true a removal fails, having taken only each entity's first commit.
    pub fail: AtomicBool,
    gone: Mutex<Vec<Position>>,
    pub calls: AtomicUsize,
    pub groups: AtomicUsize,
    pub formats: Mutex<Vec<u32>>,
}

impl Removals {
    pub fn around(mut store: Store, fail: bool) -> (Store, Arc<Self>) {
        let (gone, calls, groups, formats) = Default::default();
        let (real, fail) = (store.journal, fail.into());
        let removals = Arc::new(Self { real, fail, gone, calls, groups, formats });
        store.journal = removals.clone();
        (store, removals)
    }

    fn without_gone(&self, mut commits: Vec<Stored>) -> Vec<Stored> {
        commits.retain(|stored| !self.gone.lock().contains(&stored.position));
        commits
    }
}

#[async_trait]
impl Journal for Removals {
    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.groups.fetch_add(1, SeqCst);
        self.real.append(group).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        self.real.head(entity).await
    }

    async fn end(&self) -> Result<Position, StoreError> {
        self.real.end().await
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        self.real.seek(time).await
    }

    async fn history(&self, of: &EntityKey, after: Position) -> Result<Vec<Stored>, StoreError> {
        Ok(self.without_gone(self.real.history(of, after).await?))
    }

    async fn read(&self, after: Position, of: &[String], most: usize) -> Result<Page, StoreError> {
        let page = self.real.read(after, of, most).await?;
        Ok(Page::new(self.without_gone(page.commits), page.through))
    }

    async fn wait(&self, after: Position) {
        self.real.wait(after).await;
    }

    async fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        self.formats.lock().push(format);
        self.real.raise_format(format).await
    }

    async fn purge(&self, tombstones: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        self.calls.fetch_add(tombstones.len().min(1), SeqCst);
        if tombstones.is_empty() || !self.fail.load(SeqCst) {
            return self.real.purge(tombstones).await;
        }
        for (entity, _) in tombstones {
            let first = self.real.history(entity, Position::START).await?[0].position;
            self.gone.lock().push(first);
        }
        Err(StoreErrorKind::Unavailable.because("the test has cut the removal short"))
    }

    fn capabilities(&self) -> Capabilities {
        let mut passed_on = Capabilities::default();
        passed_on.format_upgrades = self.real.capabilities().format_upgrades;
        passed_on.atomic_appends = true;
        passed_on
    }

    async fn close(&self) {
        self.real.close().await;
    }
}

async fn interrupt(app: &App) {
    visit(app, "ada", 5).await;
    visit(app, "bo", 7).await;
    let error = app.purge::<Tab>("ada").await.unwrap_err();
    assert!(error.to_string().contains("cut the removal short"), "{error}");
}

async fn until_finished(store: &Store) {
    until("the purge is finished", async || stored(store, "ada").await == [true]).await;
    assert_eq!(stored(store, "bo").await, [false, false]);
}

async fn the_next_app_to_open_the_store_finishes_it(site: Site) {
    let site = site.with_one_pool().await;
    let (store, _) = Removals::around(site.store().await, true);
    let app = bar().open(store).await.unwrap();
    interrupt(&app).await;
    app.shutdown().await;
    let (_app, store) = open(bar(), &site).await;
    until_finished(&store).await;
}

#[tokio::test]
async fn its_own_node_finishes_it_once_the_store_is_back() {
    let real = Location::from("memory:").open().await.unwrap();
    let (store, removals) = Removals::around(real.clone(), true);
    let app = bar().open(store).await.unwrap();
    interrupt(&app).await;
    removals.fail.store(false, SeqCst);
    until_finished(&real).await;
}

#[tokio::test]
async fn a_node_that_is_running_finishes_another_nodes() {
    let real = Store::memory();
    let _running = bar().lease(Duration::from_millis(200)).open(real.clone()).await.unwrap();
    let killed = bar().open(Removals::around(real.clone(), true).0).await.unwrap();
    interrupt(&killed).await;
    drop(killed);
    until_finished(&real).await;
}

#[tokio::test]
async fn half_a_history_reads_as_purged_and_halts_no_view() {
    let (store, removals) = Removals::around(Store::memory(), true);
    interrupt(&bar().open(store.clone()).await.unwrap()).await;

    let app = bar().projection::<Tab>().projection::<Peak>().open(store).await.unwrap();
    assert_purged(&app, "ada").await;
    assert_eq!(lines(app.commits().entity::<Tab>("ada")).await, ["ada: 0, purged"]);
    // One view cannot replay the entity's states, and the other's fold panics on what is left.
    assert_eq!(app.view::<Peak>().scan().count().await.unwrap().value, 1);
    let state = async || app.status().await.views[0].shards[0].state.clone();
    until("the fold has failed", async || state().await != ShardState::Running).await;
    removals.fail.store(false, SeqCst);
    app.purge::<Tab>("ada").await.unwrap();
    assert_eq!(app.view::<Tab>().scan().count().await.unwrap().value, 1);
}

#[tokio::test]
async fn the_first_close_raises_the_format() {
    let (store, removals) = Removals::around(Store::memory(), false);
    let app = bar().open(store).await.unwrap();
    app.entity::<Tab>("ada").send(Order(5)).await.unwrap();
    assert!(removals.formats.lock().is_empty());
    for id in ["ada", "bo"] {
        visit(&app, id, 1).await;
        assert_eq!(*removals.formats.lock(), [2]);
    }
}
