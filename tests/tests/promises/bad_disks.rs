//! A full disk loses nothing, and damage to the log is reported: never served, never cut off.

use std::fs;
use std::path::Path;
use std::time::Duration;

use evenfold::store::{Database, Head, Location, StoreErrorKind, Volume};
use evenfold::testing::conformance::sample_append;
use evenfold::{EntityKey, Obstacle, Position, SendError};
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::{contents, copy_of, filled, flip, used};
use evenfold_tests::disk::simulated::{Cue, Disk, Loss, Mishap, Target};
use evenfold_tests::disk::tills::{LARGE_EVENT, Pay, pay, tills};
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use futures::future::{join, join3};
use tempfile::TempDir;
use tokio::time::sleep;

on_folder_engines!(
    a_flipped_byte_is_reported_with_its_place_and_the_folder_left_untouched,
    a_log_that_is_cut_short_or_damaged_far_from_its_end_is_refused,
    damage_from_before_the_last_opening_is_reported_every_time,
    a_log_that_has_gone_back_in_time_is_refused,
    removing_the_witness_accepts_the_loss_of_what_follows_the_damage,
);

const SEGMENT: usize = 2 * 1024 * 1024;

#[tokio::test]
async fn a_full_disk_refuses_clearly_and_works_again_once_there_is_room() {
    let disk = Disk::new(0);
    let app = tills().open(disk.store().await.unwrap()).await.unwrap();
    let mut acks = pay(&app, 0..20).await;

    disk.set_room(1024);
    // Room is not measured for every write, so a few more may pass.
    let (refused, error) = loop {
        let payment = Pay { till: 1, key: acks.len() as u64, padding: 100_000 };
        match payment.send(&app).await {
            Ok(ack) => acks.push(ack),
            Err(error) => break (payment.key, error),
        }
        assert!(acks.len() < 100, "the full disk goes unnoticed");
    };
    assert!(matches!(&error, SendError::NotApplied(Obstacle::Store(why)) if why.is_transient()));
    assert!(error.to_string().contains("the disk is full"), "{error}");

    disk.set_room(u64::MAX);
    acks.extend(pay(&app, 100..120).await);
    assert!(!audit(&app, &acks).await.unwrap().payments.contains_key(&refused));

    disk.set_room(0);
    app.shutdown().await;
    disk.crash(Loss::All);
    disk.set_room(u64::MAX);
    let app = tills().open(disk.store().await.unwrap()).await.unwrap();
    audit(&app, &acks).await.unwrap();
}

/// Long enough for a read that does not wait for the sync to end before it.
const A_WHILE: Duration = Duration::from_millis(100);

#[tokio::test]
async fn a_mark_is_not_read_until_its_sync_has_succeeded() {
    let disk = Disk::new(0);
    let store = disk.store().await.unwrap();
    disk.hold_syncs(true);
    let read = async {
        until("the mark is written", async || disk.unsynced() > 0).await;
        let fail_the_sync = async {
            sleep(A_WHILE).await;
            disk.stop();
            disk.hold_syncs(false);
        };
        join3(store.marks.get("mark"), store.marks.list(""), fail_the_sync).await
    };
    let (swapped, (got, listed, ())) = join(store.marks.swap("mark", None, Some(b"1")), read).await;
    assert!(swapped.is_err() && got.is_err() && listed.is_err(), "{got:?} {listed:?}");
}

#[tokio::test]
async fn an_append_is_not_read_or_overtaken_while_its_sync_is_held() {
    let disk = Disk::new(0);
    let journal = disk.store().await.unwrap().journal;
    let entities = ["held", "later"].map(|id| EntityKey::new("account", id));
    let append = async |entity| journal.append(&[sample_append(entity, Head::default())]).await;
    let read = async || journal.read(Position::START, &[], 10).await.unwrap();
    disk.hold_syncs(true);
    let meanwhile = async {
        until("the first is written", async || disk.unsynced() > 0).await;
        let look = async {
            sleep(A_WHILE).await;
            let seen = (read().await.through, journal.head(&entities[0]).await);
            disk.hold_syncs(false);
            assert_eq!(seen, (Position::START, Ok(Head::default())));
        };
        join(append(&entities[1]), look).await
    };
    join(append(&entities[0]), meanwhile).await;
    assert!(read().await.commits.iter().map(|stored| &stored.entity).eq(&entities));
}

#[tokio::test]
async fn after_a_failed_sync_the_store_takes_no_more_writes() {
    let disk = Disk::new(0);
    let store = disk.store().await.unwrap();
    // The mark and the count of marks' syncs are written, and the third call is the sync.
    disk.cue(Cue { mishap: Mishap::Fail, target: Target::Log, on_read: false, after: 2 });
    for name in ["failing", "later"] {
        let error = store.marks.swap(name, None, Some(b"value")).await.unwrap_err();
        assert!(error.to_string().contains("stopped after a failed write"), "{error}");
        // What may not be on the disk is not shown either.
        assert_eq!(store.marks.get(name).await.unwrap_err().kind(), StoreErrorKind::Closed);
    }
    store.close().await;
}

/// Opens the folder, which must be refused as damaged and left alone, and gives the byte named.
async fn reported_offset(folder: &Path) -> usize {
    let before = contents(folder);
    let error = Location::from(folder).open().await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
    assert!(contents(folder) == before, "the folder was changed: {error}");
    let message = error.to_string();
    let (_, rest) = message.split_once(" is damaged at byte ").expect(&message);
    rest.split(',').next().unwrap().parse().unwrap()
}

async fn a_flipped_byte_is_reported_with_its_place_and_the_folder_left_untouched(engine: Engine) {
    let (folder, acks) = filled(engine, 0..60).await;
    let file = folder.path().join("log").join(engine.data_file());
    let (length, mut rng) = (used(&file), fastrand::Rng::with_seed(1));
    for offset in [0, 10, 20, length - 1].into_iter().chain((0..20).map(|_| rng.usize(..length))) {
        flip(&file, offset);
        let reported = reported_offset(folder.path()).await;
        assert!(reported <= offset && offset - reported < 80_000, "{reported} for {offset}");
        flip(&file, offset);
    }
    let app = tills().open(folder.path()).await.unwrap();
    audit(&app, &acks).await.unwrap();
    app.shutdown().await;
}

/// A closed store whose log has several of sled's segments.
async fn long_log(engine: Engine) -> TempDir {
    let folder = TempDir::new().unwrap();
    let app = tills().open(engine.in_folder(folder.path())).await.unwrap();
    for key in 1..=6 {
        Pay { till: 1, key, padding: LARGE_EVENT }.send(&app).await.unwrap();
    }
    app.shutdown().await;
    folder
}

/// The offset of a byte of the third payment, in each copy of it that the file has.
fn third_payment(file: &Path) -> Vec<usize> {
    let bytes = fs::read(file).unwrap();
    let starts = bytes.windows(10).enumerate().filter(|(_, run)| *run == b"\x03\xa7padding\xdb");
    starts.map(|(offset, _)| offset + 100).collect()
}

async fn a_log_that_is_cut_short_or_damaged_far_from_its_end_is_refused(engine: Engine) {
    let folder = long_log(engine).await;
    let file = folder.path().join("log").join(engine.data_file());
    let bytes = fs::read(&file).unwrap();
    assert!(bytes.len() > SEGMENT);

    fs::write(&file, &bytes[..SEGMENT / 2]).unwrap();
    assert!(reported_offset(folder.path()).await <= SEGMENT / 2);

    fs::write(&file, &bytes).unwrap();
    third_payment(&file).into_iter().for_each(|offset| flip(&file, offset));
    reported_offset(folder.path()).await;
}

async fn damage_from_before_the_last_opening_is_reported_every_time(engine: Engine) {
    let folder = long_log(engine).await;
    Location::from(folder.path()).open().await.unwrap().close().await;
    let file = folder.path().join("log").join(engine.data_file());
    third_payment(&file).into_iter().for_each(|offset| flip(&file, offset));

    // Whether opening or reading meets it depends on where the engine has moved it.
    for _ in 0..2 {
        let error = match Location::from(folder.path()).open().await {
            Err(error) => error,
            Ok(store) => {
                let mut after = Position::START;
                let error = loop {
                    match store.journal.read(after, &[], 10).await {
                        Ok(page) if page.through > after => after = page.through,
                        Ok(_) => panic!("the log was read to its end"),
                        Err(error) => break error,
                    }
                };
                store.close().await;
                error
            }
        };
        assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
        assert!(error.to_string().contains("is damaged at"), "{error}");
    }
}

#[tokio::test]
async fn a_chunk_that_the_engine_gives_back_changed_is_not_read_copied_or_replayed() {
    let (disk, scratch) = (Disk::new(0), TempDir::new().unwrap());
    let app = tills().open(disk.store().await.unwrap()).await.unwrap();
    pay(&app, 1..7).await;
    app.shutdown().await;
    let (log, third_chunk) = (disk.open(Database::Log).unwrap(), b"c\0\0\0\0\0\0\0\x03");
    let mut bytes = log.get(third_chunk).unwrap().unwrap();
    bytes[100] ^= 1;
    log.put(third_chunk, &bytes).unwrap();

    let store = disk.store().await.unwrap();
    let unread = store.journal.read(Position::START, &[], 10).await.unwrap_err();
    let uncopied = store.backup(scratch.path().join("backup")).await.unwrap_err();
    assert!(contents(scratch.path()).is_empty(), "a failed backup leaves nothing");
    store.close().await;
    disk.discard_derived().unwrap();
    let unopened = disk.store().await.unwrap_err();
    disk.set_witness(&[]);
    let unwitnessed = disk.store().await.unwrap_err();
    for error in [unread, uncopied, unopened, unwitnessed] {
        assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
        assert!(error.to_string().contains("(chunk 3)"), "{error}");
    }
}

async fn a_log_that_has_gone_back_in_time_is_refused(engine: Engine) {
    let (folder, _) = filled(engine, 0..10).await;
    let earlier = copy_of(folder.path());
    let app = tills().open(folder.path()).await.unwrap();
    pay(&app, 10..20).await;
    app.shutdown().await;

    fs::remove_dir_all(folder.path().join("log")).unwrap();
    fs::rename(earlier.path().join("log"), folder.path().join("log")).unwrap();
    let error = Location::from(folder.path()).open().await.unwrap_err();
    assert!(error.to_string().contains("it was written up to"), "{error}");
}

async fn removing_the_witness_accepts_the_loss_of_what_follows_the_damage(engine: Engine) {
    // More than the ring holds, which would otherwise make the loss good.
    let (folder, acks) = filled(engine, 0..300).await;
    let file = folder.path().join("log").join(engine.data_file());
    flip(&file, used(&file) / 2);
    reported_offset(folder.path()).await;

    fs::remove_file(folder.path().join("witness")).unwrap();
    let app = tills().open(folder.path()).await.unwrap();
    let kept = audit(&app, &acks[..10]).await.unwrap().payments.len();
    assert!(kept < acks.len());
    app.shutdown().await;
}
