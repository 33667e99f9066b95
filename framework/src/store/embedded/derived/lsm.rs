//! The derived database of a folder: an LSM tree, to which each batch is added as a sorted run.
//!
//! `lsm-tree` is fjall's engine without fjall's journal, which would only write everything twice.
//! These facts about version 3.1.10 shape this file:
//!
//! - Opening checks neither the list of tables nor the tables, so they are checked here.
//! - The lock on its versions is held through syncs, and a snapshot by sequence number keeps every
//!   later version's files. So a reader holds one version's tables itself, and takes no lock.
//! - A filter or an index that is larger than a shard of the cache is read again for each lookup,
//!   so both are partitioned.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{CompressionPolicy, PinningPolicy};
use lsm_tree::table::filter::standard_bloom::Builder as Bloom;
use lsm_tree::{AbstractTree, AnyTree, Cache, CompressionType, Config, DescriptorTable};
use lsm_tree::{InternalValue, SeqNo, SequenceNumberCounter, Table, Tree};
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::engine::{Compaction, Engine, EngineVersion, KeyChange, Pairs, TOP, starting_with};
use super::filters::Filters;
use super::{Bytes, DerivedSnapshot};
use crate::domain::guarded;
use crate::store::StoreError;
use crate::store::embedded::engine::{has_intact_version, io_error, remove_tree};
use crate::store::embedded::errors::{closed, damaged};
use crate::store::embedded::keys;

const CACHE_BYTES: u64 = 32 * 1024 * 1024;
const MOST_OPEN_TABLES: usize = 64;
const TABLE_SIZE: u64 = 16 * 1024 * 1024;
/// How many batches are merged at once.
const BATCHES_PER_MERGE: u8 = 8;

pub struct LsmEngine {
    tree: AnyTree,
    path: Arc<Path>,
    /// `None` once it is closed.
    latest: Mutex<Option<Arc<dyn EngineVersion>>>,
    /// The number of that version. It is locked while `latest` is replaced, which so never goes back.
    published: Mutex<u64>,
    unmerged: AtomicUsize,
    size: AtomicU64,
    filters: Arc<Filters>,
}

/// Turns the tree's errors and panics into the store's errors.
fn checked<T>(path: &Path, call: impl FnOnce() -> lsm_tree::Result<T>) -> Result<T, StoreError> {
    use io::ErrorKind::{NotFound, UnexpectedEof};
    guarded("the storage engine", call).map_err(damaged)?.map_err(|error| match error {
        lsm_tree::Error::Io(error) if !matches!(error.kind(), NotFound | UnexpectedEof) => {
            io_error(path, error)
        }
        other => damaged(format_args!("{} is damaged: {other}", path.display())),
    })
}

impl LsmEngine {
    pub fn open(path: PathBuf) -> Result<Self, StoreError> {
        let failed = |error| io_error(&path, error);
        if !path.join("current").exists() {
            // Its creation was cut short, if it was begun at all.
            remove_tree(&path.join("tables")).map_err(failed)?;
        } else if !has_intact_version(&path).map_err(failed)? {
            return Err(damaged(format_args!("{} has a damaged list of tables", path.display())));
        }
        let (next, filters) = (SequenceNumberCounter::default(), Arc::<Filters>::default());
        let config = Config::new(&path, next.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(MOST_OPEN_TABLES))))
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4))
            .with_compaction_filter_factory(Some(filters.clone()));
        let tree = checked(&path, || config.open())?;
        for table in tree.current_version().iter_tables() {
            if !is_intact(table).map_err(failed)? {
                return Err(damaged(format_args!("{} fails its checksum", table.path.display())));
            }
        }
        next.set(tree.get_highest_persisted_seqno().map_or(1, |last| last + 1));

        let (latest, published, unmerged, size) = Default::default();
        let engine = Self { tree, path: path.into(), latest, published, unmerged, size, filters };
        engine.publish();
        Ok(engine)
    }

    pub fn is_empty(&self) -> bool {
        self.tree.table_count() == 0
    }

    /// Adds all that another engine holds, as one batch.
    pub fn copy_from(&self, other: &dyn Engine) -> Result<(), StoreError> {
        let version = other.version();
        let all = version.range(vec![0]..TOP.to_vec(), false, &|_| false);
        self.ingest(&mut all.map(|pair| pair.map(|(key, value)| (key, Some(value)))))
    }

    fn ingest(
        &self,
        changes: &mut dyn Iterator<Item = Result<KeyChange, StoreError>>,
    ) -> Result<(), StoreError> {
        let mut run = checked(&self.path, || self.tree.ingestion())?;
        for change in changes {
            let (key, value) = change?;
            checked(&self.path, || match value {
                Some(value) => run.write(&*key, &*value),
                None => run.write_tombstone(&*key),
            })?;
        }
        checked(&self.path, || run.finish())?;
        self.publish();
        Ok(())
    }

    /// Shows the tree's newest version to readers, and says whether it is a new one.
    fn publish(&self) -> bool {
        let mut published = self.published.lock();
        // Lookups and scans need different handles, which must be of one version.
        let (whole, tables) = loop {
            let tables = self.tree.current_version();
            let whole = self.tree.get_version_history_lock().latest_version();
            if self.tree.current_version().id() == tables.id() {
                break (whole, tables);
            }
        };
        let is_new = std::mem::replace(&mut *published, tables.id()) != tables.id();
        self.size.store(tables.iter_tables().map(|table| table.metadata.file_size).sum(), Relaxed);
        self.unmerged.store(tables.l0().run_count(), Relaxed);
        let get = move |key: &[u8]| {
            let hash = Bloom::get_hash(key);
            let runs = tables.iter_levels().flat_map(|level| level.iter());
            let tables = runs.filter_map(|run| run.get_for_key(key));
            tables
                .filter_map(|table| table.get(key, SeqNo::MAX, hash).transpose())
                .next()
                .transpose()
        };
        let range = move |range: Range<Vec<u8>>| -> LsmValues {
            Box::new(Tree::create_internal_range(whole.clone(), &range, SeqNo::MAX, None))
        };
        let version = Arc::new(LsmVersion { get, range, path: self.path.clone() });
        // The version before is freed outside the lock, because that can remove files.
        let _before = self.latest.lock().replace(version);
        is_new
    }
}

fn is_intact(table: &Table) -> io::Result<bool> {
    let mut file = BufReader::with_capacity(256 * 1024, File::open(&*table.path)?);
    let mut hasher = Xxh3::new();
    while let bytes @ [_, ..] = file.fill_buf()? {
        let length = bytes.len();
        hasher.update(bytes);
        file.consume(length);
    }
    Ok(hasher.digest128() == table.checksum().into_u128())
}

impl Engine for LsmEngine {
    fn version(&self) -> Arc<dyn EngineVersion> {
        self.latest.lock().clone().unwrap_or_else(|| Arc::new(ClosedVersion))
    }

    fn write(&self, changes: &[KeyChange], _: &dyn Fn() -> bool) -> Result<(), StoreError> {
        self.ingest(&mut changes.iter().cloned().map(Ok))
    }

    fn compaction(&self) -> Option<&dyn Compaction> {
        Some(self)
    }

    fn close(&self) {
        self.latest.lock().take();
    }
}

impl Compaction for LsmEngine {
    fn step(&self) -> Result<bool, StoreError> {
        let _span = tracing::debug_span!("compact").entered();
        // Only removals that the tree itself holds count, since a crash takes back any other.
        for (key, _) in DerivedSnapshot::of(self.version()).all(keys::REMOVED_TABLES)? {
            let prefix = keys::contents_of_removed(&key);
            if self.filters.remove_prefix(&prefix) {
                checked(&self.path, || self.tree.drop_range(starting_with(&prefix)))?;
            }
        }
        let strategy = Leveled::default()
            .with_l0_threshold(BATCHES_PER_MERGE)
            .with_table_target_size(TABLE_SIZE);
        // Readers hold their own tables, so nothing old needs to be kept for them.
        checked(&self.path, || self.tree.compact(Arc::new(strategy), SeqNo::MAX))?;
        Ok(self.publish())
    }

    fn merge_all(&self) -> Result<bool, StoreError> {
        let _span = tracing::debug_span!("compact").entered();
        self.filters.is_merging_all.store(true, Relaxed);
        let merged = checked(&self.path, || self.tree.major_compact(TABLE_SIZE, SeqNo::MAX));
        self.filters.is_merging_all.store(false, Relaxed);
        self.publish();
        match merged {
            // The next opening removes the files that it had begun.
            Err(_) if self.filters.is_interrupted.load(Relaxed) => Ok(false),
            merged => merged.map(|()| true),
        }
    }

    fn interrupt(&self) {
        self.filters.is_interrupted.store(true, Relaxed);
    }

    fn entries(&self) -> u64 {
        self.tree.current_version().iter_tables().map(|table| table.metadata.item_count).sum()
    }

    fn unmerged(&self) -> usize {
        self.unmerged.load(Relaxed)
    }

    fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }
}

type LsmValues = Box<dyn DoubleEndedIterator<Item = lsm_tree::Result<InternalValue>>>;

/// It consists of functions, because the crate does not export the types that they hold.
struct LsmVersion<Get, Scan> {
    get: Get,
    range: Scan,
    path: Arc<Path>,
}

impl<Get, Scan> EngineVersion for LsmVersion<Get, Scan>
where
    Get: Fn(&[u8]) -> lsm_tree::Result<Option<InternalValue>> + Send + Sync,
    Scan: Fn(Range<Vec<u8>>) -> LsmValues + Send + Sync,
{
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let found = checked(&self.path, || (self.get)(key))?;
        Ok(found.filter(|found| !found.is_tombstone()).map(|found| found.value[..].into()))
    }

    fn range(
        &self,
        range: Range<Vec<u8>>,
        descending: bool,
        _: &dyn Fn(&[u8]) -> bool,
    ) -> Pairs<'_> {
        let mut values = (self.range)(range);
        Box::new(std::iter::from_fn(move || {
            let next = || if descending { values.next_back() } else { values.next() }.transpose();
            let pair = |next: InternalValue| (next.key.user_key[..].into(), next.value[..].into());
            checked(&self.path, next).map(|next| next.map(pair)).transpose()
        }))
    }
}

struct ClosedVersion;

impl EngineVersion for ClosedVersion {
    fn get(&self, _: &[u8]) -> Result<Option<Bytes>, StoreError> {
        Err(closed())
    }

    fn range(&self, _: Range<Vec<u8>>, _: bool, _: &dyn Fn(&[u8]) -> bool) -> Pairs<'_> {
        Box::new(std::iter::once(Err(closed())))
    }
}
