//! What the log's engine has not synced yet is in the ring, and comes back from there.

use std::fs;
use std::path::{Path, PathBuf};

use evenfold::store::{Location, Store, StoreError, StoreErrorKind, Swap};
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::{copy_of, filled, flip};
use evenfold_tests::disk::tills::{pay, tills};
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use tempfile::TempDir;

on_folder_engines!(
    commits_that_only_the_ring_holds_outlive_a_power_cut,
    marks_come_back_as_their_last_change_left_them,
    a_ring_that_is_cut_short_or_has_a_page_out_of_place_is_refused,
    a_torn_last_frame_is_dropped_unless_the_witness_saw_its_sync,
    damage_before_the_last_frame_is_refused_until_its_loss_is_accepted,
    the_frames_of_an_earlier_lap_undo_nothing,
);

const PAGE: usize = 4096;
const MARK: &str = "app/mark";

fn ring(folder: &TempDir) -> PathBuf {
    folder.path().join("log/ring")
}

async fn open(folder: impl AsRef<Path>) -> Result<Store, StoreError> {
    Location::from(folder.as_ref()).open().await
}

async fn set(store: &Store, value: Option<&str>) {
    let seen = store.marks.get(MARK).await.unwrap();
    let swap = store.marks.swap(MARK, seen.as_deref(), value.map(str::as_bytes)).await;
    assert_eq!(swap, Ok(Swap::Done));
}

async fn mark_in(folder: &TempDir) -> Option<String> {
    let store = open(folder).await.unwrap();
    let value = store.marks.get(MARK).await.unwrap();
    store.close().await;
    value.map(|value| String::from_utf8(value).unwrap())
}

/// A store whose mark is "first", and all that a power cut must keep of it after these changes,
/// each of which takes one frame. The first folder is the store itself, closed.
async fn cut_after(engine: Engine, changes: &[&str]) -> (TempDir, TempDir) {
    let folder = TempDir::new().unwrap();
    let store = Location::from(engine.in_folder(folder.path())).open().await.unwrap();
    set(&store, Some("first")).await;
    store.close().await;

    let store = open(&folder).await.unwrap();
    let cut = copy_of(folder.path());
    for &change in changes {
        set(&store, Some(change)).await;
    }
    fs::copy(ring(&folder), ring(&cut)).unwrap();
    store.close().await;
    (folder, cut)
}

async fn commits_that_only_the_ring_holds_outlive_a_power_cut(engine: Engine) {
    let (folder, mut acks) = filled(engine, 0..10).await;
    let store = open(&folder).await.unwrap();
    let cut = copy_of(folder.path());
    let app = tills().open(store).await.unwrap();
    acks.extend(pay(&app, 10..40).await);
    app.shutdown().await;
    fs::copy(ring(&folder), ring(&cut)).unwrap();

    let app = tills().open(cut.path()).await.unwrap();
    assert_eq!(audit(&app, &acks).await.unwrap().payments.len(), 40);
    app.shutdown().await;
}

async fn marks_come_back_as_their_last_change_left_them(engine: Engine) {
    let folder = TempDir::new().unwrap();
    let store = Location::from(engine.in_folder(folder.path())).open().await.unwrap();
    for change in [Some("first"), Some("second"), None, Some(""), None] {
        set(&store, change).await;
        assert_eq!(mark_in(&copy_of(folder.path())).await.as_deref(), change);
    }
    store.close().await;
}

async fn a_ring_that_is_cut_short_or_has_a_page_out_of_place_is_refused(engine: Engine) {
    let (_, cut) = cut_after(engine, &["second", "third", "fourth"]).await;
    let whole = fs::read(ring(&cut)).unwrap();
    let mut misplaced = whole.clone();
    misplaced.copy_within(..PAGE, PAGE);
    for (bytes, offset) in [(&[][..], 0), (&whole[..2 * PAGE], 2 * PAGE), (&misplaced, PAGE)] {
        fs::write(ring(&cut), bytes).unwrap();
        let error = open(&cut).await.unwrap_err().to_string();
        assert!(error.contains(&format!("ring is damaged at byte {offset},")), "{error}");
    }
    fs::write(ring(&cut), whole).unwrap();
    assert_eq!(mark_in(&cut).await.as_deref(), Some("fourth"));
}

async fn a_torn_last_frame_is_dropped_unless_the_witness_saw_its_sync(engine: Engine) {
    let (folder, cut) = cut_after(engine, &["second", "third"]).await;
    flip(&ring(&cut), PAGE + 20);
    let witnessed = copy_of(cut.path());
    assert_eq!(mark_in(&cut).await.as_deref(), Some("second"));

    fs::copy(folder.path().join("witness"), witnessed.path().join("witness")).unwrap();
    let error = open(&witnessed).await.unwrap_err();
    assert!(error.to_string().contains("the log has lost marks"), "{error}");
}

async fn damage_before_the_last_frame_is_refused_until_its_loss_is_accepted(engine: Engine) {
    let (_, cut) = cut_after(engine, &["second", "third", "fourth"]).await;
    // In turn: the length, the checksum, the stamp and a write.
    for offset in [0, 4, 8, 20].map(|offset| PAGE + offset) {
        flip(&ring(&cut), offset);
        let damaged = fs::read(ring(&cut)).unwrap();
        let error = open(&cut).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Damaged, "{error}");
        assert!(error.to_string().contains("ring is damaged at byte 4096"), "{error}");
        assert!(fs::read(ring(&cut)).unwrap() == damaged, "the ring was changed");
        flip(&ring(&cut), offset);
    }
    assert_eq!(mark_in(&copy_of(cut.path())).await.as_deref(), Some("fourth"));

    flip(&ring(&cut), PAGE);
    fs::remove_file(cut.path().join("witness")).unwrap();
    assert_eq!(mark_in(&cut).await.as_deref(), Some("second"));
    assert_eq!(mark_in(&cut).await.as_deref(), Some("second"), "the third frame came back");
}

async fn the_frames_of_an_earlier_lap_undo_nothing(engine: Engine) {
    let folder = TempDir::new().unwrap();
    let store = Location::from(engine.in_folder(folder.path())).open().await.unwrap();
    // The ring has 256 pages, so the last of these lie before older ones.
    for count in 1..=300 {
        set(&store, Some(&count.to_string())).await;
    }
    let killed = copy_of(folder.path());
    store.close().await;
    assert_eq!(mark_in(&killed).await.as_deref(), Some("300"));
}
