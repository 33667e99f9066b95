//! Embedded stores, kept as text so that no checkout changes them or drops an empty folder.
//!
//! A line is a folder's path, or a file's path, its length, and each 4 KiB of it without the zeros
//! at their end. The stores were open, so that their last mark is only in the ring.

use std::fs;

use evenfold::store::{Location, Swap};
use evenfold_tests::disk::files::{Canary, contents, without_padding};
use tempfile::TempDir;

use super::{keep, read, story};

const PAGE: usize = 4096;
const LAST_MARK: (&str, &[u8]) = ("app/last", b"in the ring");

async fn write(prefix: &str, name: &str) {
    let folder = TempDir::new().unwrap();
    story::write(format!("{prefix}{}", folder.path().display())).await;
    let store = Location::from(folder.path()).open().await.unwrap();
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

fn restore(dump: &str) -> TempDir {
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

async fn check(dump: &str) {
    let folder = restore(dump);
    let canary = Canary::put_in(folder.path());
    story::check(folder.path()).await;
    let store = Location::from(folder.path()).open().await.unwrap();
    assert_eq!(store.marks.get(LAST_MARK.0).await.unwrap().as_deref(), Some(LAST_MARK.1));
    store.close().await;
    assert!(canary.lives(), "the derived database was discarded");
}

#[tokio::test]
async fn format_1_on_sled_opens_whole() {
    check(&read(1, "sled.txt")).await;
}

#[tokio::test]
#[ignore = "writes a new format's store"]
async fn write_on_sled() {
    write("", "sled.txt").await;
}

#[cfg(feature = "fjall")]
#[tokio::test]
async fn format_1_on_fjall_opens_whole() {
    check(&read(1, "fjall.txt")).await;
}

#[cfg(feature = "fjall")]
#[tokio::test]
#[ignore = "writes a new format's store"]
async fn write_on_fjall() {
    write("fjall:", "fjall.txt").await;
}
