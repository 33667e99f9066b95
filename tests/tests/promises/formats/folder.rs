//! Embedded stores, kept as text so that no checkout changes them or drops an empty folder.
//!
//! A line is a folder's path, or a file's path, length and bytes without the zeros at its end.

use std::fs;

use evenfold_tests::disk::files::{Canary, contents, without_padding};
use tempfile::TempDir;

use super::{keep, read, story};

async fn write(prefix: &str, name: &str) {
    let folder = TempDir::new().unwrap();
    story::write(format!("{prefix}{}", folder.path().display())).await;
    let line = |(path, bytes): (std::path::PathBuf, Option<Vec<u8>>)| match bytes {
        None => format!("{}\n", path.display()),
        Some(bytes) => {
            let used = hex::encode(without_padding(&bytes));
            format!("{} {} 0x{used}\n", path.display(), bytes.len())
        }
    };
    keep(name, &contents(folder.path()).into_iter().map(line).collect::<String>());
}

fn restore(dump: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for line in dump.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [path] => fs::create_dir(folder.path().join(path)).unwrap(),
            [path, length, bytes] => {
                let path = folder.path().join(path);
                fs::write(&path, hex::decode(&bytes[2..]).unwrap()).unwrap();
                let file = fs::File::options().write(true).open(path).unwrap();
                file.set_len(length.parse().unwrap()).unwrap();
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
