//! Embedded stores, kept as text so that no checkout changes them or drops an empty folder.
//!
//! A line is a folder's path, or a file's path, its length, and each 4 KiB of it without the zeros
//! at their end. The stores were open, so that their last mark is only in the ring.

use std::collections::BTreeSet;
use std::fs;

use evenfold::EntityKey;
use evenfold::store::{Location, StoreErrorKind, Swap};
use evenfold_tests::disk::files::{Canary, contents, flip, used, without_padding};
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use tempfile::TempDir;

use super::club::checks::Kept;
use super::club::story::FORGOTTEN;
use super::sealing::{has_sealed, seal};
use super::{NEWEST, club, keep, read, story};
use crate::folders::assert_refused;

const PAGE: usize = 4096;
const LAST_MARK: (&str, &[u8]) = ("app/last", b"in the ring");

pub async fn write(engine: Engine, name: &str) {
    let folder = TempDir::new().unwrap();
    club::story::write(engine.in_folder(folder.path()), async || {
        seal(engine, folder.path()).await;
        assert!(has_sealed(folder.path(), FORGOTTEN));
    })
    .await;
    let store = Location::from(folder.path()).open().await.unwrap();
    until("the segment has holes", async || !has_sealed(folder.path(), FORGOTTEN)).await;
    assert_eq!(store.marks.swap(LAST_MARK.0, None, Some(LAST_MARK.1)).await, Ok(Swap::Done));
    let line = |(path, bytes): (std::path::PathBuf, Option<Vec<u8>>)| match bytes {
        None => format!("{}\n", path.display()),
        Some(bytes) => {
            let pages = without_padding(&bytes).chunks(PAGE).map(without_padding).map(hex::encode);
            format!("{} {} 0x{}\n", path.display(), bytes.len(), Vec::from_iter(pages).join(","))
        }
    };
    keep(name, &contents(folder.path()).into_iter().map(line).collect::<String>());
    store.close().await;
}

pub fn restore(dump: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for line in dump.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [path] => fs::create_dir(folder.path().join(path)).unwrap(),
            [path, length, pages] => {
                let mut bytes = vec![0; length.parse().unwrap()];
                for (page, text) in bytes.chunks_mut(PAGE).zip(pages[2..].split(',')) {
                    hex::decode_to_slice(text, &mut page[..text.len() / 2]).unwrap();
                }
                fs::write(folder.path().join(path), bytes).unwrap();
            }
            _ => panic!("{line} is neither a file nor a folder"),
        }
    }
    folder
}

async fn check(folder: &TempDir) {
    check_with(folder, story::check(folder.path())).await;
}

async fn check_format_2(dump: &str) {
    let folder = restore(dump);
    assert!(has_sealed(folder.path(), "north"), "the timer's commit is in no segment");
    check_with(&folder, club::checks::check(folder.path(), Kept::Whole)).await;

    // Now all of the log is replayed, with its holes and purges, and all of the vault is read.
    let folder = restore(dump);
    fs::remove_dir_all(folder.path().join("derived")).unwrap();
    fs::remove_file(folder.path().join("vault.index")).unwrap();
    club::checks::check(folder.path(), Kept::Underived).await;
}

async fn check_with(folder: &TempDir, story: impl Future<Output = ()>) {
    let canary = Canary::put_in(folder.path());
    story.await;
    let store = Location::from(folder.path()).open().await.unwrap();
    assert_eq!(store.marks.get(LAST_MARK.0).await.unwrap().as_deref(), Some(LAST_MARK.1));
    store.close().await;
    assert!(canary.lives(), "the derived database was discarded");

    // An earlier release refuses any format but its own.
    let label = fs::read_to_string(folder.path().join("evenfold")).unwrap();
    assert!(label.starts_with(&format!("evenfold format {NEWEST} ")), "{label}");
    let derived = fs::read_dir(folder.path().join("derived")).unwrap();
    let derived: BTreeSet<_> = derived.map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(derived, ["canary", "tree"].map(Into::into).into());
}

/// Opens what an upgrade leaves if it is cut short after each of its steps.
async fn check_interrupted_upgrades(dump: &str) {
    let upgraded = restore(dump);
    Location::from(upgraded.path()).open().await.unwrap().close().await;
    let tree = contents(&upgraded.path().join("derived/tree"));
    for step in 0..4 {
        println!("step {step}");
        let folder = restore(dump);
        let derived = folder.path().join("derived");
        fs::copy(upgraded.path().join("evenfold"), folder.path().join("evenfold")).unwrap();
        if step == 1 {
            fs::create_dir_all(derived.join("tree/tables")).unwrap();
            fs::write(derived.join("tree/tables/0"), "half a table").unwrap();
        } else if step > 1 {
            fs::create_dir_all(derived.join("tree/tables")).unwrap();
            let files = tree.iter().filter_map(|(path, bytes)| Some((path, bytes.as_ref()?)));
            files.for_each(|(path, bytes)| {
                fs::write(derived.join("tree").join(path), bytes).unwrap()
            });
        }
        if step == 3 {
            let data = ["db", "0.jnl"].map(|name| derived.join(name));
            fs::remove_file(data.iter().find(|file| file.exists()).unwrap()).unwrap();
        }
        check(&folder).await;
    }
}

#[tokio::test]
async fn an_upgrade_of_sled_goes_on_from_any_step() {
    check_interrupted_upgrades(&read(1, "sled.txt")).await;
}

#[cfg(feature = "fjall")]
#[tokio::test]
async fn an_upgrade_of_fjall_goes_on_from_any_step() {
    check_interrupted_upgrades(&read(1, "fjall.txt")).await;
}

#[tokio::test]
async fn a_damaged_log_of_format_1_is_refused_and_not_upgraded() {
    let folder = restore(&read(1, "sled.txt"));
    let file = folder.path().join("log/db");
    flip(&file, used(&file) - 1);
    assert_refused(folder.path(), StoreErrorKind::Damaged, "is damaged at byte").await;
}

#[tokio::test]
async fn a_damaged_derived_database_of_format_1_is_built_again() {
    let folder = restore(&read(1, "sled.txt"));
    fs::write(folder.path().join("derived/db"), "short").unwrap();
    let store = Location::from(folder.path()).open().await.unwrap();
    assert_eq!(store.rows.tables().await.unwrap(), []);
    assert_eq!(store.journal.head(&EntityKey::new("book", "emma")).await.unwrap().version, 9);
    store.close().await;
}

#[tokio::test]
async fn format_1_on_sled_opens_whole() {
    check(&restore(&read(1, "sled.txt"))).await;
}

#[tokio::test]
async fn format_2_on_sled_opens_whole() {
    check_format_2(&read(2, "sled.txt")).await;
}

#[cfg(feature = "fjall")]
#[tokio::test]
async fn format_1_on_fjall_opens_whole() {
    check(&restore(&read(1, "fjall.txt"))).await;
}

#[cfg(feature = "fjall")]
#[tokio::test]
async fn format_2_on_fjall_opens_whole() {
    check_format_2(&read(2, "fjall.txt")).await;
}
