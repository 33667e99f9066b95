//! A disk that fails, dawdles and panics on cue, and forgets what was not synced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use evenfold::store::{Database, Files, KeyValue, Store, StoreError, StoreErrorKind, Volume};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::purging::markers;
use super::simulated_files::{Folder, SimulatedFiles};

/// What happens at one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// This call fails, and so does every later one until the [crash](Disk::crash).
    Stop,
    /// This call fails. A write may have been made all the same.
    Fail,
    Panic,
}

/// Whose calls a cue counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Log,
    Derived,
    Ring,
    /// Segment files, and the names of all files.
    Segments,
    Vault,
}

/// How often the vault's files have been read and synced.
#[derive(Default, Clone, Copy)]
pub struct VaultCalls {
    pub reads: usize,
    pub syncs: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Cue {
    pub mishap: Mishap,
    pub target: Target,
    /// Whether it strikes a read, or else a write or a sync.
    pub on_read: bool,
    /// How many such calls pass first.
    pub after: u32,
}

/// What becomes of the writes that were not synced.
#[derive(Debug, Clone, Copy)]
pub enum Loss {
    /// They stay, still unsynced, as when a process is killed.
    None,
    All,
    Suffix,
    /// Each may be lost, and a long value may be cut short.
    Scattered,
}

/// Clones are the same disk.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

pub(super) struct State {
    rng: Rng,
    has_files: bool,
    pub(super) folder: Folder,
    log: Map,
    derived: Map,
    /// Every witness since the last loss of power, any of which may survive the next.
    witnesses: Vec<Vec<u8>>,
    cue: Option<Cue>,
    stopped: watch::Sender<bool>,
    room: u64,
    rewrite_within: Duration,
    pub(super) skips_syncs: bool,
    holds_syncs: bool,
    open_databases: u32,
    mishaps: Vec<Target>,
    discards: u32,
}

#[derive(Default)]
struct Map {
    visible: BTreeMap<Vec<u8>, Vec<u8>>,
    durable: BTreeMap<Vec<u8>, Vec<u8>>,
    unsynced: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Map {
    fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        let value = value.map(<[u8]>::to_vec);
        self.unsynced.push((key.to_vec(), value.clone()));
        set(&mut self.visible, key.to_vec(), value);
    }

    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|(key, value)| set(&mut self.durable, key, value));
    }

    fn lose(&mut self, loss: Loss, rng: &mut Rng) {
        match loss {
            Loss::None => return,
            Loss::All => self.unsynced.clear(),
            Loss::Suffix => self.unsynced.truncate(rng.usize(..=self.unsynced.len())),
            Loss::Scattered => self.unsynced.retain_mut(|(key, value)| {
                // A chunk that is rewritten relies on `KeyValue`'s promise to keep writes whole.
                let is_rewritten = key[0] == b'c' && self.durable.contains_key(key);
                if let Some(value) = value.as_mut().filter(|it| it.len() > 2000 && !is_rewritten) {
                    value.truncate(rng.usize(..8 * value.len()));
                }
                rng.u8(..4) > 0
            }),
        }
        self.sync();
        self.visible = self.durable.clone();
    }
}

fn set(map: &mut BTreeMap<Vec<u8>, Vec<u8>>, key: Vec<u8>, value: Option<Vec<u8>>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl State {
    fn map(&mut self, database: Database) -> &mut Map {
        match database {
            Database::Log => &mut self.log,
            Database::Derived => &mut self.derived,
        }
    }

    fn mishap(&mut self, target: Target, is_read: bool) -> Option<Mishap> {
        let cue = self.cue.as_mut().filter(|cue| (cue.target, cue.on_read) == (target, is_read))?;
        if cue.after > 0 {
            cue.after -= 1;
            return None;
        }
        let mishap = self.cue.take()?.mishap;
        self.mishaps.push(target);
        self.stopped.send_replace(mishap == Mishap::Stop);
        Some(mishap)
    }
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            has_files: false,
            folder: Folder::default(),
            log: Map::default(),
            derived: Map::default(),
            witnesses: vec![Vec::new()],
            cue: None,
            stopped: watch::Sender::new(false),
            room: u64::MAX,
            rewrite_within: Duration::ZERO,
            skips_syncs: false,
            holds_syncs: false,
            open_databases: 0,
            mishaps: Vec::new(),
            discards: 0,
        })))
    }

    /// A disk that also has a ring, and very small segments.
    pub fn with_files(seed: u64) -> Self {
        let disk = Self::new(seed);
        disk.0.lock().has_files = true;
        disk
    }

    pub async fn store(&self) -> Result<Store, StoreError> {
        Store::embedded(self.clone()).await
    }

    pub fn cue(&self, cue: Cue) {
        self.0.lock().cue = Some(cue);
    }

    /// Cues some mishap in the vault's files, or now and then in the names of files.
    pub fn cue_in_vault(&self, rng: &mut Rng) {
        let mishap = if rng.u8(..3) == 0 { Mishap::Fail } else { Mishap::Stop };
        let (target, soon) = match rng.u8(..8) {
            0 => (Target::Segments, 6),
            1 => (Target::Vault, 8),
            _ => (Target::Vault, 60),
        };
        self.cue(Cue { mishap, target, on_read: rng.u8(..8) == 0, after: rng.u32(..soon) });
    }

    /// All that the vault's files hold, before and after a power cut, also if they were removed.
    pub fn vault_bytes(&self) -> Vec<Vec<u8>> {
        self.0.lock().folder.vault_bytes()
    }

    pub fn vault_calls(&self) -> VaultCalls {
        self.0.lock().folder.vault_calls()
    }

    pub fn set_room(&self, bytes: u64) {
        self.0.lock().room = bytes;
    }

    /// At first it is zero, so that each purge leads to rewrites at once.
    pub fn set_rewrite_within(&self, longest: Duration) {
        self.0.lock().rewrite_within = longest;
    }

    /// The [markers] in the log's values, and in all files but the ring.
    pub fn markers(&self) -> BTreeSet<u64> {
        let state = self.0.lock();
        let files = state.folder.files().filter(|(name, _)| *name != "ring");
        let all = state.log.visible.values().chain(files.map(|(_, bytes)| bytes));
        all.flat_map(|bytes| markers(bytes)).collect()
    }

    /// Makes syncs do nothing, as if the store did not ask for them, and keeps no witness.
    pub fn skip_syncs(&self) {
        self.0.lock().skips_syncs = true;
    }

    /// While this is set, the log's syncs wait.
    pub fn hold_syncs(&self, are_held: bool) {
        self.0.lock().holds_syncs = are_held;
    }

    /// How many writes to the log have not been synced.
    pub fn unsynced(&self) -> usize {
        self.0.lock().log.unsynced.len()
    }

    pub fn stop(&self) {
        self.0.lock().stopped.send_replace(true);
    }

    pub async fn stopped(&self) {
        let mut stopped = self.0.lock().stopped.subscribe();
        let _ = stopped.wait_for(|stopped| *stopped).await;
    }

    /// Loses writes, and works again. The store must be closed.
    pub fn crash(&self, loss: Loss) {
        let state = &mut *self.0.lock();
        assert_eq!(state.open_databases, 0, "a store that is closed, or did not open, holds on");
        state.log.lose(loss, &mut state.rng);
        state.derived.lose(loss, &mut state.rng);
        state.folder.lose(loss, &mut state.rng);
        if !matches!(loss, Loss::None) {
            let kept = state.rng.usize(..state.witnesses.len());
            state.witnesses = vec![state.witnesses.swap_remove(kept)];
        }
        state.cue = None;
        state.stopped.send_replace(false);
    }

    /// Where cues have struck.
    pub fn mishaps(&self) -> Vec<Target> {
        self.0.lock().mishaps.clone()
    }

    /// How many segment files it has.
    pub fn segments(&self) -> usize {
        self.0.lock().folder.segments()
    }

    /// How often the derived database has been discarded.
    pub fn discards(&self) -> u32 {
        self.0.lock().discards
    }
}

fn failure() -> StoreError {
    StoreErrorKind::Unavailable.because("the simulated disk has failed")
}

impl Volume for Disk {
    fn open(&self, database: Database) -> Result<Box<dyn KeyValue>, StoreError> {
        self.0.lock().open_databases += 1;
        Ok(Box::new(Opened { disk: self.clone(), database }))
    }

    fn discard_derived(&self) -> Result<(), StoreError> {
        let mut state = self.0.lock();
        if *state.stopped.borrow() {
            return Err(failure());
        }
        state.derived = Map::default();
        state.discards += 1;
        Ok(())
    }

    fn witness(&self) -> Result<Vec<u8>, StoreError> {
        Ok(self.0.lock().witnesses.last().cloned().unwrap_or_default())
    }

    fn set_witness(&self, witness: &[u8]) {
        let mut state = self.0.lock();
        if !state.skips_syncs {
            state.witnesses.push(witness.to_vec());
        }
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        self.0.lock().has_files.then(|| Arc::new(SimulatedFiles(self.clone())) as _)
    }

    fn room(&self) -> u64 {
        self.0.lock().room
    }

    fn rewrite_within(&self) -> Duration {
        self.0.lock().rewrite_within
    }
}

struct Opened {
    disk: Disk,
    database: Database,
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.disk.0.lock().open_databases -= 1;
    }
}

impl Disk {
    /// Makes a call, unless the disk has stopped or a cue strikes it.
    pub(super) fn call<T>(
        &self,
        target: Target,
        is_read: bool,
        call: impl FnOnce(&mut State) -> T,
    ) -> Result<T, StoreError> {
        let dawdles = self.0.lock().rng.u8(..) < 4;
        if dawdles {
            std::thread::sleep(Duration::from_micros(300));
        }
        let mut state = self.0.lock();
        if *state.stopped.borrow() {
            return Err(failure());
        }
        let Some(mishap) = state.mishap(target, is_read) else { return Ok(call(&mut state)) };
        if state.rng.bool() {
            call(&mut state);
        }
        match (mishap, target) {
            // This unwinds as a panic does, but prints nothing.
            (Mishap::Panic, Target::Log | Target::Derived) => {
                std::panic::resume_unwind(Box::new("the simulated engine panicked"))
            }
            _ => Err(failure()),
        }
    }
}

impl Opened {
    fn call<T>(&self, is_read: bool, call: impl FnOnce(&mut Map) -> T) -> Result<T, StoreError> {
        let target = if self.database == Database::Log { Target::Log } else { Target::Derived };
        self.disk.call(target, is_read, |state| call(state.map(self.database)))
    }
}

impl KeyValue for Opened {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.call(true, |map| map.visible.get(key).cloned())
    }

    fn first_from(&self, key: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>, StoreError> {
        self.call(true, |map| {
            map.visible
                .range(key.to_vec()..)
                .next()
                .map(|(key, value)| (key.clone(), value.clone()))
        })
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.call(false, |map| map.write(key, Some(value)))
    }

    fn delete(&self, key: &[u8]) -> Result<(), StoreError> {
        self.call(false, |map| map.write(key, None))
    }

    fn sync(&self) -> Result<(), StoreError> {
        while self.database == Database::Log && self.disk.0.lock().holds_syncs {
            std::thread::sleep(Duration::from_millis(1));
        }
        let skips = self.disk.0.lock().skips_syncs;
        self.call(false, |map| {
            if !skips {
                map.sync();
            }
        })
    }
}
