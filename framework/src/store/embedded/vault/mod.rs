//! The embedded store's vault: a file of its own, because the engines keep what is overwritten.
//!
//! One thread does all the work, one call after another, so no read sees what is not yet synced.
//! The first call starts it, and the first record makes the file.

mod index;
mod memory;
mod records;
mod slots;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use self::memory::MemoryVault;
use self::records::RecordFile;
use super::engine::{Files, Volume};
use super::errors::closed;
use super::threads::spawn_thread;
use crate::store::StoreErrorKind::{Closed, Unusable};
use crate::store::{StoreError, Swap, Vault, VaultChange, VaultName, VaultPage};

/// How soon a header counts new slots. With each batch, it would make the syncs a quarter longer.
const COUNT_DELAY: Duration = Duration::from_millis(100);

type VaultReply<T> = oneshot::Sender<Result<T, StoreError>>;
type WaitingSwap = (Vec<VaultChange>, VaultReply<Vec<Swap>>);

enum VaultCall {
    Get(Vec<VaultName>, VaultReply<Vec<Option<Vec<u8>>>>),
    List(Option<Vec<u8>>, VaultReply<VaultPage>),
    Swap(WaitingSwap),
}

enum VaultState {
    Unused(Arc<dyn Volume>, Arc<dyn Files>),
    Running(Sender<VaultCall>),
    Refusing(StoreError),
}

pub struct FileVault {
    state: Mutex<VaultState>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl FileVault {
    /// It keeps the volume, and so a folder's lock, until it has closed its files.
    pub fn new(volume: Arc<dyn Volume>, files: Option<Arc<dyn Files>>) -> Self {
        let state = match files {
            Some(files) => VaultState::Unused(volume, files),
            None => VaultState::Refusing(Unusable.because(
                "this volume has no files for the keys of personal values: implement \
                 `Volume::files`, or set the store's `vault`",
            )),
        };
        Self { state: Mutex::new(state), thread: Mutex::default() }
    }

    /// Finishes the waiting calls, and releases the files. It blocks.
    pub fn close(&self) {
        let state = std::mem::replace(&mut *self.state.lock(), VaultState::Refusing(closed()));
        drop(state);
        let mut thread = self.thread.lock();
        if let Some(thread) = thread.take() {
            let _ = thread.join();
        }
    }

    async fn call<T>(
        &self,
        call: impl FnOnce(VaultReply<T>) -> VaultCall,
    ) -> Result<T, StoreError> {
        let (reply, result) = oneshot::channel();
        self.submit(call(reply))?;
        result.await.map_err(|_| closed())?
    }

    fn submit(&self, call: VaultCall) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        loop {
            match &*state {
                VaultState::Running(inbox) => return inbox.send(call).map_err(|_| closed()),
                VaultState::Refusing(error) => return Err(error.clone()),
                VaultState::Unused(volume, files) => {
                    let (volume, files, (inbox, calls)) =
                        (volume.clone(), files.clone(), channel());
                    let worker = Worker { volume, files, records: Ok(None), count_at: None };
                    let thread = spawn_thread("evenfold-vault", move || worker.run(&calls))?;
                    (*self.thread.lock(), *state) = (Some(thread), VaultState::Running(inbox));
                }
            }
        }
    }
}

#[async_trait]
impl Vault for FileVault {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.call(|reply| VaultCall::Get(names.to_vec(), reply)).await
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        VaultChange::check_all(changes)?;
        self.call(|reply| VaultCall::Swap((changes.to_vec(), reply))).await
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        self.call(|reply| VaultCall::List(page.map(Vec::from), reply)).await
    }
}

struct Worker {
    volume: Arc<dyn Volume>,
    files: Arc<dyn Files>,
    /// An error if a write has failed while they were being opened.
    records: Result<Option<RecordFile>, StoreError>,
    count_at: Option<Instant>,
}

impl Worker {
    fn run(mut self, calls: &Receiver<VaultCall>) {
        while let Some(first) = self.next_call(calls) {
            let mut swaps = Vec::new();
            for call in Vec::from_iter([first].into_iter().chain(calls.try_iter())) {
                match call {
                    VaultCall::Get(names, reply) => drop(reply.send(self.get(&names))),
                    VaultCall::List(page, reply) => drop(reply.send(self.list(page.as_deref()))),
                    VaultCall::Swap(swap) => swaps.push(swap),
                }
            }
            while !swaps.is_empty() {
                let count = without_overlap(&swaps);
                self.swap_together(swaps.drain(..count).collect());
            }
        }
        if let Ok(Some(records)) = self.records
            && let Err(error) = records.close()
        {
            tracing::warn!(%error, "the vault did not close cleanly");
        }
    }

    fn next_call(&mut self, calls: &Receiver<VaultCall>) -> Option<VaultCall> {
        let time_limit = self.count_at.and_then(|at| at.checked_duration_since(Instant::now()));
        if let Some(call) = time_limit.and_then(|time_limit| calls.recv_timeout(time_limit).ok()) {
            return Some(call);
        }
        if let (Some(_), Ok(Some(records))) = (self.count_at.take(), &mut self.records) {
            let _told_to_the_next_caller = records.slots.count_slots();
        }
        calls.recv().ok()
    }

    fn records(&mut self, create: bool) -> Result<Option<&mut RecordFile>, StoreError> {
        if let Ok(None) = self.records {
            match RecordFile::open(&self.volume, &self.files, create) {
                Err(error) if error.kind() != Closed => return Err(error),
                opened => self.records = opened,
            }
        }
        self.records.as_mut().map(Option::as_mut).map_err(|error| error.clone())
    }

    fn get(&mut self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.records(false)?.map_or_else(|| Ok(vec![None; names.len()]), |it| it.get(names))
    }

    fn list(&mut self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        self.records(false)?
            .map_or_else(|| Ok(VaultPage::new(Vec::new(), None)), |it| it.list(page))
    }

    fn swap(&mut self, changes: Vec<VaultChange>) -> Result<Vec<Swap>, StoreError> {
        let adds_any = changes.iter().any(|change| change.seen.is_none() && change.new.is_some());
        let absent = |it: &VaultChange| if it.seen.is_none() { Swap::Done } else { Swap::Stale };
        match self.records(adds_any)? {
            Some(records) => records.swap(changes),
            None => Ok(changes.iter().map(absent).collect()),
        }
    }

    /// Calls that have come together share their syncs.
    fn swap_together(&mut self, calls: Vec<WaitingSwap>) {
        let (mut all, mut replies) = (Vec::new(), Vec::new());
        for (changes, reply) in calls {
            replies.push((all.len()..all.len() + changes.len(), reply));
            all.extend(changes);
        }
        let swaps = self.swap(all);
        self.count_at.get_or_insert_with(|| Instant::now() + COUNT_DELAY);
        for (own, reply) in replies {
            let _ = reply.send(swaps.as_ref().map(|all| all[own].to_vec()).map_err(Clone::clone));
        }
    }
}

/// How many of the first calls name no record twice between them.
fn without_overlap(calls: &[WaitingSwap]) -> usize {
    if calls.len() == 1 {
        return 1;
    }
    let mut names = HashSet::default();
    calls.iter().take_while(|(changes, _)| changes.iter().all(|it| names.insert(it.name))).count()
}
