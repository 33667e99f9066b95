//! Purges in real folders: their files, damage to those, kills, and earlier formats.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use evenfold::store::{Head, Location, Outcome, Store, StoreErrorKind};
use evenfold::testing::conformance::sample_tombstone;
use evenfold_tests::disk::files::{copy_of, flip};
use evenfold_tests::disk::purging::{Client, audit, entity, marked, markers, read_all};
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::formats::folder::restore;

on_folder_engines!(
    purged_commits_leave_the_segments_and_damage_is_still_damage,
    a_folder_of_format_1_can_be_purged,
);

const STRAIN: &str = env!("CARGO_BIN_EXE_strain");

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let files = files_in(&folder.join("log"));
    files.filter(|path| path.extension() == Some("segment".as_ref())).collect()
}

/// Files may go while they are counted.
fn size(files: impl IntoIterator<Item = PathBuf>) -> u64 {
    files.into_iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

async fn open(folder: &Path) -> Store {
    Location::from(folder).open().await.unwrap()
}

async fn purged_commits_leave_the_segments_and_damage_is_still_damage(engine: Engine) {
    let (folder, acks) = (TempDir::new().unwrap(), Mutex::new(Vec::new()));
    let store = Location::from(engine.in_folder(folder.path())).open().await.unwrap();
    let client = Client { store: &store, tell: &|ack| acks.lock().push(ack) };
    let mut entities: Vec<_> = (0..20).map(|id| (id, Head::default())).collect();
    for _ in 0..19 {
        client.append(&mut entities, |id, head| marked(id, head, 50_000)).await.unwrap();
    }
    until("a segment is sealed", async || !segments(folder.path()).is_empty()).await;
    let before = size(segments(folder.path()));
    client.end(entities.split_off(2)).await.unwrap();
    until("the segment shrinks", async || size(segments(folder.path())) < before / 8).await;
    let segment = segments(folder.path()).remove(0);
    assert_eq!(BTreeSet::from_iter(markers(&fs::read(&segment).unwrap())), [0, 1].into());
    let acks = acks.lock().clone();
    assert_eq!(audit(&store, &acks).await.unwrap().whole, [0, 1].into());
    store.close().await;

    // The tombstones' chains lead into the engine, and from there into the segment's holes.
    fs::remove_dir_all(folder.path().join("derived")).unwrap();
    let store = open(folder.path()).await;
    assert_eq!(audit(&store, &acks).await.unwrap().whole, [0, 1].into());
    store.close().await;

    let length = size([segment]) as usize;
    let damages: [&(dyn Fn(&Path) + Sync); 3] =
        [&|file| flip(file, 40), &|file| flip(file, length / 2), &|file| {
            fs::remove_file(file).unwrap()
        }];
    for damage in damages {
        let copy = copy_of(folder.path());
        damage(&segments(copy.path())[0]);
        fs::remove_dir_all(copy.path().join("derived")).unwrap();
        let error = Location::from(copy.path()).open().await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
    }
}

#[tokio::test]
async fn the_derived_database_gives_back_the_space_of_snapshots() {
    let folder = TempDir::new().unwrap();
    let (store, tables) = (open(folder.path()).await, folder.path().join("derived/tree/tables"));
    let client = Client { store: &store, tell: &|_| {} };
    let mut entities: Vec<_> = (0..20).map(|id| (id, Head::default())).collect();
    client.append(&mut entities, |id, head| marked(id, head, 8)).await.unwrap();
    for (id, _) in &entities {
        let mut snapshot = vec![0; 50_000];
        fastrand::fill(&mut snapshot);
        store.snapshots.save(&entity(*id), snapshot).await.unwrap();
    }
    until("they are flushed", async || size(files_in(&tables)) > 1_000_000).await;
    // The first merge is the day's, and the second is for the share of purged entities.
    for (left, most) in [(10, 600_000), (2, 200_000)] {
        client.end(entities.split_off(left)).await.unwrap();
        until("the space is back", async || size(files_in(&tables)) < most).await;
    }
    assert!(store.snapshots.load(&entity(1)).await.unwrap().is_some());
    store.close().await;
}

async fn a_folder_of_format_1_can_be_purged(engine: Engine) {
    let name = if engine == Engine::Sled { "sled" } else { "fjall" };
    let dump = fs::read_to_string(format!("{}/formats/1/{name}.txt", env!("CARGO_MANIFEST_DIR")));
    let folder = restore(&dump.unwrap());
    let store = open(folder.path()).await;
    let mut due = read_all(&store).await.unwrap();
    let gone = due.iter().max_by_key(|stored| stored.version).unwrap().entity.clone();
    let append = sample_tombstone(&gone, store.journal.head(&gone).await.unwrap());
    let outcome = store.journal.append(&[append]).await.remove(0);
    let Outcome::Committed(at) = outcome else { panic!("{outcome:?}") };
    store.journal.purge(&[(gone.clone(), at[0])]).await.unwrap();
    due.retain(|stored| stored.entity != gone);
    due.extend(store.journal.history(&gone, Default::default()).await.unwrap());
    assert!(due.iter().all(|stored| stored.entity != gone || stored.position == at[0]));
    assert_eq!(read_all(&store).await.unwrap(), due);
    let backup = TempDir::new().unwrap();
    store.backup(backup.path()).await.unwrap();
    store.close().await;
    fs::remove_dir_all(folder.path().join("derived")).unwrap();
    for folder in [folder, backup] {
        let store = open(folder.path()).await;
        assert_eq!(read_all(&store).await.unwrap(), due);
        store.close().await;
    }
}

#[tokio::test]
async fn a_kill_during_purges_or_a_rewrite_loses_nothing_and_revives_nothing() {
    let scratch = TempDir::new().unwrap();
    let [store, lines, spans] = ["store", "lines", "spans"].map(|name| scratch.path().join(name));

    let mut writer = Command::new(STRAIN)
        .arg("purge")
        .arg(&store)
        .stdin(Stdio::null())
        .stdout(File::create(&lines).unwrap())
        .stderr(File::create(&spans).unwrap())
        .spawn()
        .unwrap();
    until("a rewrite has begun", async || {
        assert_eq!(writer.try_wait().unwrap(), None, "the writer must not end by itself");
        fs::read_to_string(&spans).unwrap().contains("rewrite")
    })
    .await;
    writer.kill().unwrap();
    writer.wait().unwrap();
    let output = Command::new(STRAIN).arg("purged").args([&store, &lines]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
