//! When the space of purged commits is given back, and what may happen meanwhile.

use std::time::Duration;

use evenfold::Position;
use evenfold::store::{Database, Head, Location, Outcome, Store, StoreErrorKind, Volume};
use evenfold::testing::conformance::sample_append;
use evenfold_tests::disk::files::contents;
use evenfold_tests::disk::purging::{Ack, Client, audit, entity, marked, markers};
use evenfold_tests::disk::simulated::{Cue, Disk, Loss, Mishap, Target};
use evenfold_tests::wait::until;
use parking_lot::Mutex;
use tempfile::TempDir;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MIB: u64 = 1024 * 1024;

/// A store with one segment for each 40 entities, which waits a day for small rewrites.
struct Sealed {
    disk: Disk,
    store: Store,
    entities: Vec<(u64, Head)>,
    acks: Mutex<Vec<Ack>>,
}

impl Sealed {
    async fn new(segments: usize) -> Self {
        let disk = Disk::with_files(0);
        disk.set_rewrite_within(DAY);
        let (store, acks) = (disk.store().await.unwrap(), Mutex::new(Vec::new()));
        let mut entities: Vec<_> =
            (0..40 * segments as u64).map(|id| (id, Head::default())).collect();
        let client = Client { store: &store, tell: &|ack| acks.lock().push(ack) };
        for group in entities.chunks_mut(40) {
            client.append(group, |id, head| marked(id, head, 300)).await.unwrap();
        }
        until("all is sealed", async || disk.segments() == segments).await;
        Self { disk, store, entities, acks }
    }

    async fn end(&self, ids: std::ops::Range<usize>) {
        let client = Client { store: &self.store, tell: &|ack| self.acks.lock().push(ack) };
        client.end(self.entities[ids].to_vec()).await.unwrap();
    }

    async fn until_gone(&self, id: u64) {
        until("its bytes have left", async || !self.disk.markers().contains(&id)).await;
    }

    async fn crash_and_audit(&mut self) {
        self.disk.stop();
        self.store.close().await;
        self.disk.crash(Loss::All);
        self.store = self.disk.store().await.unwrap();
        audit(&self.store, self.acks.get_mut()).await.unwrap();
    }
}

#[tokio::test]
async fn a_segment_is_rewritten_for_an_eighth_of_its_bytes_and_for_less_when_the_time_is_up() {
    let mut sealed = Sealed::new(2).await;
    sealed.end(0..2).await;
    sealed.end(40..50).await;
    sealed.until_gone(40).await;
    assert!(sealed.disk.markers().contains(&0), "a twentieth is not worth a rewrite");
    assert_eq!(audit(&sealed.store, sealed.acks.get_mut()).await.unwrap().purged.len(), 12);

    // The debt is not forgotten with the store's memory.
    sealed.store.close().await;
    sealed.store = sealed.disk.store().await.unwrap();
    assert_eq!(audit(&sealed.store, sealed.acks.get_mut()).await.unwrap().purged.len(), 12);
    sealed.disk.set_rewrite_within(Duration::from_secs(1));
    sealed.until_gone(0).await;
    sealed.crash_and_audit().await;
}

#[tokio::test]
async fn a_rewrite_that_fails_at_any_step_loses_nothing_and_is_made_later() {
    // In turn: making the draft, writing it, syncing it, naming it and syncing the name.
    let fail = async |after| {
        let mut sealed = Sealed::new(1).await;
        sealed.end(0..2).await;
        let (mishap, target) = (Mishap::Fail, Target::Segments);
        sealed.disk.cue(Cue { mishap, target, on_read: false, after });
        sealed.disk.set_rewrite_within(Duration::ZERO);
        until("the step has failed", async || !sealed.disk.mishaps().is_empty()).await;
        audit(&sealed.store, sealed.acks.get_mut()).await.unwrap();
        sealed.until_gone(0).await;
        // This flushes what the store believes about the rewrite, and the crash tests that.
        sealed.store.close().await;
        sealed.crash_and_audit().await;
    };
    futures::future::join_all((0..5).map(fail)).await;
}

#[tokio::test]
async fn a_rewrite_makes_room_on_a_disk_that_is_too_full_for_commands() {
    let mut sealed = Sealed::new(1).await;
    sealed.end(0..2).await;
    sealed.disk.set_room(40 * MIB);
    let mut id = 1000;
    until("appends are refused", async || {
        id += 1;
        let outcomes = sealed.store.journal.append(&[marked(id, Head::default(), 8)]).await;
        matches!(outcomes[0], Outcome::Refused(_))
    })
    .await;
    sealed.disk.set_rewrite_within(Duration::ZERO);
    sealed.until_gone(0).await;
    sealed.crash_and_audit().await;
}

#[tokio::test]
async fn a_page_of_nothing_but_holes_does_not_look_like_the_end() {
    let (disk, mut entities) = (Disk::new(0), [(1, Head::default())]);
    let store = disk.store().await.unwrap();
    let client = Client { store: &store, tell: &|_| {} };
    client.append(&mut entities, |id, head| marked(id, head, 8)).await.unwrap();
    // Each append has a chunk of its own.
    for _ in 0..4200 {
        client.append(&mut entities, |id, head| sample_append(&entity(id), head)).await.unwrap();
    }
    client.append(&mut entities, |id, head| marked(id, head, 8)).await.unwrap();
    client.end(entities.into()).await.unwrap();
    until("a whole page is holes", async || {
        let page = store.journal.read(Position::START, &[], 1).await.unwrap();
        assert!(page.through > Position::START);
        disk.markers().is_empty() && page.commits.is_empty()
    })
    .await;
    assert_eq!(audit(&store, &[Ack::Purging(1)]).await.unwrap().purged, [1].into());
}

#[tokio::test]
async fn nothing_can_be_appended_to_a_purged_entity() {
    let sealed = Sealed::new(1).await;
    sealed.end(0..1).await;
    let head = sealed.store.journal.head(&entity(0)).await.unwrap();
    let outcomes = sealed.store.journal.append(&[marked(0, head, 8)]).await;
    let Outcome::Refused(error) = &outcomes[0] else { panic!("{outcomes:?}") };
    assert!(error.to_string().contains("has been purged"), "{error}");
}

#[tokio::test]
async fn a_chain_that_skips_a_commit_with_no_hole_there_is_damaged() {
    let disk = Disk::new(0);
    let (store, mut entities) = (disk.store().await.unwrap(), [(1, Head::default())]);
    let client = Client { store: &store, tell: &|_| {} };
    client.append(&mut entities, |id, head| marked(id, head, 8)).await.unwrap();
    client.append(&mut [(2, Head::default())], |id, head| marked(id, head, 8)).await.unwrap();
    client.append(&mut entities, |id, head| marked(id, head, 8)).await.unwrap();
    store.close().await;

    // The first chunk now has another entity's record, and a checksum that fits.
    let key = |number: u64| [&b"c"[..], &number.to_be_bytes()].concat();
    let log = disk.open(Database::Log).unwrap();
    let mut chunk = log.get(&key(1)).unwrap().unwrap();
    let id = chunk.windows(8).position(|bytes| bytes == b"marked\x011").unwrap() + 7;
    chunk[id] = b'3';
    let checksum = crc32fast::hash(&chunk[4..]).to_le_bytes();
    chunk[..4].copy_from_slice(&checksum);
    log.put(&key(1), &chunk).unwrap();
    drop(log);
    disk.discard_derived().unwrap();
    let error = disk.store().await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Damaged);
    assert!(error.to_string().contains("is missing"), "{error}");
}

#[tokio::test]
async fn a_backup_holds_no_purged_commit_that_still_waits_for_its_rewrite() {
    let (mut sealed, folder) = (Sealed::new(2).await, TempDir::new().unwrap());
    sealed.end(39..41).await;
    let end = sealed.store.backup(folder.path()).await.unwrap();
    assert!(sealed.disk.markers().contains(&39));

    let files = contents(folder.path()).into_values().flatten();
    let found: Vec<_> = files.flat_map(|bytes| Vec::from_iter(markers(&bytes))).collect();
    assert!(found.contains(&38) && !found.contains(&39) && !found.contains(&40));
    let copy = Location::from(folder.path()).open().await.unwrap();
    assert_eq!(copy.journal.end().await, Ok(end));
    assert_eq!(audit(&copy, sealed.acks.get_mut()).await.unwrap().purged, [39, 40].into());
    copy.close().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn backups_and_histories_beside_purges_and_rewrites_have_each_entity_whole_or_purged() {
    let (disk, acks) = (Disk::with_files(0), Mutex::new(Vec::new()));
    let store = disk.store().await.unwrap();
    let client = Client { store: &store, tell: &|ack| acks.lock().push(ack) };
    let mut rng = fastrand::Rng::with_seed(0);
    client.churn(&mut rng, 10, 3000, 3).await.unwrap();
    let churn = async |rng: &mut fastrand::Rng| client.churn(rng, 30, 3000, 3).await.unwrap();
    for _ in 0..3 {
        let (folder, mut before) = (TempDir::new().unwrap(), acks.lock().clone());
        let back_up = async {
            until("purges are under way", async || acks.lock().len() > before.len() + 40).await;
            store.backup(folder.path()).await.unwrap();
        };
        let load = async {
            for _ in 0..100 {
                let last = acks.lock().iter().copied().rfind(|it| matches!(it, Ack::Purging(_)));
                let Some(Ack::Purging(id)) = last else { panic!("nothing has been purged") };
                let history = store.journal.history(&entity(id), Position::START).await.unwrap();
                assert!(history[0].version == 1 || history[0].commit.is_tombstone());
            }
        };
        tokio::join!(churn(&mut rng), back_up, load);
        before.extend(acks.lock().iter().filter(|ack| matches!(ack, Ack::Purging(_))));
        let copy = Location::from(folder.path()).open().await.unwrap();
        audit(&copy, &before).await.unwrap();
        copy.close().await;
    }
    store.close().await;
}
