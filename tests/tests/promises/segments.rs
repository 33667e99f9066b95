//! Old commits move into segment files, where they stay whole and where damage is reported.

use std::fs;
use std::path::{Path, PathBuf};

use evenfold::store::{Database, Location, Store, StoreError, StoreErrorKind, Volume};
use evenfold::{App, Position};
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::{copy_of, flip};
use evenfold_tests::disk::simulated::{Cue, Disk, Loss, Mishap, Target};
use evenfold_tests::disk::tills::{Ack, LARGE_EVENT, Pay, pay, tills};
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use tempfile::TempDir;

on_folder_engines!(sealed_commits_are_read_backed_up_and_replayed_at_their_positions,);

fn segments(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.join("log")).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        files.filter(|path| path.extension() == Some("segment".as_ref())).collect();
    found.sort();
    found
}

/// A closed store with two segments, and some commits after them.
async fn sealed(engine: Engine) -> (TempDir, Vec<Ack>) {
    let folder = TempDir::new().unwrap();
    let app = tills().open(engine.in_folder(folder.path())).await.unwrap();
    let mut acks = pay(&app, 0..20).await;
    for key in 20..90 {
        acks.push(
            Pay { till: key as u16 % 5, key, padding: LARGE_EVENT }.send(&app).await.unwrap(),
        );
    }
    until("two segments are sealed", async || segments(folder.path()).len() == 2).await;
    audit(&app, &acks).await.unwrap();
    app.shutdown().await;
    (folder, acks)
}

async fn positions(store: &Store) -> Result<Vec<Position>, StoreError> {
    let (mut found, mut after) = (Vec::new(), Position::START);
    loop {
        let page = store.journal.read(after, &[], 100).await?;
        if page.through == after {
            return Ok(found);
        }
        found.extend(page.commits.iter().map(|stored| stored.position));
        after = page.through;
    }
}

async fn positions_in(folder: &Path) -> Result<Vec<Position>, StoreError> {
    let store = Location::from(folder).open().await?;
    let found = positions(&store).await;
    store.close().await;
    found
}

async fn sealed_commits_are_read_backed_up_and_replayed_at_their_positions(engine: Engine) {
    let ((folder, acks), scratch) = (sealed(engine).await, TempDir::new().unwrap());
    let store = Location::from(folder.path()).open().await.unwrap();
    store.backup(scratch.path()).await.unwrap();
    let before = positions(&store).await.unwrap();
    store.close().await;
    assert_eq!(segments(scratch.path()).len(), 2);
    assert_eq!(positions_in(scratch.path()).await.unwrap(), before);

    fs::remove_dir_all(folder.path().join("derived")).unwrap();
    fs::write(folder.path().join("log/segment.draft"), "cut short").unwrap();
    let app = tills().open(folder.path()).await.unwrap();
    assert_eq!(audit(&app, &acks).await.unwrap().payments.len(), acks.len());
    app.shutdown().await;
    assert!(!folder.path().join("log/segment.draft").exists());
}

#[tokio::test]
async fn a_segment_that_is_damaged_misplaced_or_lost_is_reported_and_never_served() {
    let (original, _) = sealed(Engine::Sled).await;
    // The engine may still have copies of the last sealed chunks, and a backup's has none.
    let folder = TempDir::new().unwrap();
    let store = Location::from(original.path()).open().await.unwrap();
    store.backup(folder.path()).await.unwrap();
    store.close().await;

    let length = |file: &Path| fs::metadata(file).unwrap().len() as usize;
    type Damage<'a> = &'a (dyn Fn(&[PathBuf]) + Sync);
    let damages: [(Damage, &str); 7] = [
        (&|files| flip(&files[0], 40), "segment fails its checksum"),
        (&|files| flip(&files[1], length(&files[1]) / 2), "segment fails its checksum"),
        (&|files| flip(&files[0], length(&files[0]) - 1), "segment fails its checksum"),
        (&|files| fs::write(&files[0], "short").unwrap(), "segment is cut short"),
        (&|files| _ = fs::copy(&files[1], &files[0]).unwrap(), ".segment "),
        (&|files| fs::remove_file(&files[0]).unwrap(), "segment is missing"),
        (&|files| fs::remove_file(&files[1]).unwrap(), "a segment file is lost"),
    ];
    for (damage, words) in damages {
        let copy = copy_of(folder.path());
        damage(&segments(copy.path()));
        let error = positions_in(copy.path()).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
        assert!(error.to_string().contains(words), "{error}");

        // Nothing was dropped, so putting the files back repairs it.
        for file in segments(folder.path()) {
            fs::copy(&file, copy.path().join("log").join(file.file_name().unwrap())).unwrap();
        }
        let store = Location::from(copy.path()).open().await.unwrap();
        assert!(store.journal.read(Position::START, &[], 1).await.is_ok());
        store.close().await;
    }
}

fn chunks_in_engine(disk: &Disk) -> usize {
    let (engine, mut from, mut count) = (disk.open(Database::Log).unwrap(), b"c".to_vec(), 0);
    while let Some((key, _)) = engine.first_from(&from).unwrap().filter(|(key, _)| key[0] == b'c') {
        (from, count) = ([&key[..], &[0]].concat(), count + 1);
    }
    count
}

async fn open(disk: &Disk) -> App {
    tills().open(disk.store().await.unwrap()).await.unwrap()
}

#[tokio::test]
async fn the_engine_keeps_only_what_has_not_been_sealed() {
    let disk = Disk::with_files(0);
    let app = open(&disk).await;
    let acks = pay(&app, 0..200).await;
    until("the sealed chunks have left", async || chunks_in_engine(&disk) < 30).await;
    audit(&app, &acks).await.unwrap();
}

#[tokio::test]
async fn a_segment_that_cannot_be_written_fails_no_command_and_is_written_later() {
    // In turn: making the draft, writing it, syncing it, naming it and syncing the name.
    for after in 0..5 {
        let disk = Disk::with_files(after.into());
        let app = open(&disk).await;
        disk.cue(Cue { mishap: Mishap::Fail, target: Target::Segments, on_read: false, after });
        let acks = pay(&app, 0..60).await;
        until("segments are sealed", async || disk.segments() > 3).await;
        assert_eq!(disk.mishaps(), [Target::Segments]);
        app.shutdown().await;
        disk.crash(Loss::All);
        audit(&open(&disk).await, &acks).await.unwrap();
    }
}
