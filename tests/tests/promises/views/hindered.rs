//! Rows and leases that misbehave on request, around those of any real store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use evenfold::store::{
    Advance, Checkpoints, Fetched, Frozen, Hit, Marks, Rows, Scan, Store, StoreError,
    StoreErrorKind, Swap, Table, TableId, TableSpec,
};
use evenfold::{Slice, async_trait};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub struct Hindered {
    real: Store,
    /// The shard with this slice cannot store anything, in tables from this one on.
    starved: Mutex<Option<(Slice, TableId)>>,
    /// The commits of the shard with this slice wait.
    pub hung: watch::Sender<Option<Slice>>,
    /// While this is true, the node neither stores rows nor renews leases.
    pub is_stalled: watch::Sender<bool>,
    /// Each commit of rows uses up a permit. There are plenty at first.
    pub allowance: Semaphore,
    /// The commits of rows that have been handed in, and those that lost their compare-and-swap.
    pub commits: AtomicUsize,
    pub stale: AtomicUsize,
    /// The calls that list tables or marks, and those that swap a mark.
    pub listings: AtomicUsize,
    pub swaps: AtomicUsize,
    /// Makes the next commit of rows panic.
    pub panics_once: AtomicBool,
    /// While this is true, a read of several rows or of a range waits before it reaches the store.
    pub holds_reads: watch::Sender<bool>,
    /// The reads that have been held.
    pub held_reads: AtomicUsize,
    /// The states that queries have frozen.
    pub freezes: AtomicUsize,
    /// While this is true, scans of a frozen table wait, once it has given `free_rows`.
    pub holds_scans: watch::Sender<bool>,
    pub free_rows: AtomicUsize,
    /// The scans that have been held.
    pub held_scans: Arc<AtomicUsize>,
}

impl Hindered {
    pub fn around(mut store: Store) -> (Store, Arc<Self>) {
        let hindered = Arc::new(Self {
            real: store.clone(),
            starved: Mutex::default(),
            hung: watch::Sender::new(None),
            is_stalled: watch::Sender::new(false),
            allowance: Semaphore::new(Semaphore::MAX_PERMITS),
            commits: AtomicUsize::new(0),
            stale: AtomicUsize::new(0),
            listings: AtomicUsize::new(0),
            swaps: AtomicUsize::new(0),
            panics_once: AtomicBool::new(false),
            holds_reads: watch::Sender::new(false),
            held_reads: AtomicUsize::new(0),
            freezes: AtomicUsize::new(0),
            holds_scans: watch::Sender::new(false),
            free_rows: AtomicUsize::new(0),
            held_scans: Arc::default(),
        });
        (store.rows, store.marks) = (hindered.clone(), hindered.clone());
        (store, hindered)
    }

    /// Fails every commit of the shard that has `slice`.
    pub fn starve(&self, slice: Slice) {
        *self.starved.lock() = Some((slice, TableId(0)));
    }

    /// The same, but only in tables that do not exist yet.
    pub async fn starve_new_tables(&self, slice: Slice) {
        let last = self.tables().await.unwrap().last().map_or(0, |table| table.id.0);
        *self.starved.lock() = Some((slice, TableId(last + 1)));
    }

    pub fn relieve(&self) {
        *self.starved.lock() = None;
    }

    async fn stall(&self) {
        let _ = self.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await;
    }
}

async fn hold(mut is_held: watch::Receiver<bool>, held: &AtomicUsize) {
    held.fetch_add((*is_held.borrow()).into(), SeqCst);
    let _ = is_held.wait_for(|is_held| !is_held).await;
}

struct SlowScans {
    real: Box<dyn Frozen>,
    is_held: watch::Receiver<bool>,
    held: Arc<AtomicUsize>,
    free_rows: usize,
    given: AtomicUsize,
}

#[async_trait]
impl Frozen for SlowScans {
    fn checkpoints(&self) -> &Checkpoints {
        self.real.checkpoints()
    }

    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.real.get(keys).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Hit>, StoreError> {
        if self.given.load(SeqCst) >= self.free_rows {
            hold(self.is_held.clone(), &self.held).await;
        }
        let hits = self.real.scan(scan).await?;
        self.given.fetch_add(hits.len(), SeqCst);
        Ok(hits)
    }
}

#[async_trait]
impl Rows for Hindered {
    async fn tables(&self) -> Result<Vec<Table>, StoreError> {
        self.listings.fetch_add(1, SeqCst);
        self.real.rows.tables().await
    }

    async fn create(&self, spec: &TableSpec) -> Result<(), StoreError> {
        self.real.rows.create(spec).await
    }

    async fn remove(&self, table: TableId) -> Result<(), StoreError> {
        self.real.rows.remove(table).await
    }

    async fn get(&self, table: TableId, keys: &[Vec<u8>]) -> Result<Option<Fetched>, StoreError> {
        if keys.len() > 1 {
            hold(self.holds_reads.subscribe(), &self.held_reads).await;
        }
        Rows::get(&*self.real.rows, table, keys).await
    }

    async fn freeze(&self, table: TableId) -> Result<Option<Box<dyn Frozen>>, StoreError> {
        hold(self.holds_reads.subscribe(), &self.held_reads).await;
        self.freezes.fetch_add(1, SeqCst);
        let (is_held, held) = (self.holds_scans.subscribe(), self.held_scans.clone());
        let (frozen, free_rows) =
            (self.real.rows.freeze(table).await?, self.free_rows.load(SeqCst));
        Ok(frozen.map(|real| {
            Box::new(SlowScans { real, is_held, held, free_rows, given: 0.into() }) as _
        }))
    }

    async fn commit(&self, table: TableId, advance: Advance) -> Result<Swap, StoreError> {
        self.commits.fetch_add(1, SeqCst);
        self.stall().await;
        let is_free = |hung: &Option<Slice>| hung.is_none_or(|it| !advance.slices.contains(it));
        let _ = self.hung.subscribe().wait_for(is_free).await;
        self.allowance.acquire().await.unwrap().forget();
        assert!(!self.panics_once.swap(false, SeqCst), "the test makes this commit panic");
        let starved = *self.starved.lock();
        if starved.is_some_and(|(slice, first)| table >= first && advance.slices.contains(slice)) {
            return Err(StoreErrorKind::Unavailable.because("the test starves this shard"));
        }
        let swap = self.real.rows.commit(table, advance).await?;
        self.stale.fetch_add((swap == Swap::Stale).into(), SeqCst);
        Ok(swap)
    }

    async fn wait(&self, table: TableId, seen: &Checkpoints) {
        self.real.rows.wait(table, seen).await;
    }

    async fn close(&self) {
        self.real.rows.close().await;
    }
}

#[async_trait]
impl Marks for Hindered {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.real.marks.get(name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.listings.fetch_add(1, SeqCst);
        self.real.marks.list(prefix).await
    }

    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError> {
        self.stall().await;
        self.swaps.fetch_add(1, SeqCst);
        self.real.marks.swap(name, seen, new).await
    }
}
