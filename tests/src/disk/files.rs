//! Looking at a store's folder, and damaging it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::tills::{Ack, pay, tills};
use crate::stores::Engine;

/// A closed store with payments of these keys.
pub async fn filled(engine: Engine, keys: std::ops::Range<u64>) -> (TempDir, Vec<Ack>) {
    let folder = TempDir::new().expect("a temporary folder");
    let app = tills().open(engine.in_folder(folder.path())).await.expect("a new store opens");
    let acks = pay(&app, keys).await;
    super::audit::audit(&app, &acks).await.expect("a new store is sound");
    app.shutdown().await;
    (folder, acks)
}

/// All that is under a folder, by relative path. Folders have no bytes.
pub fn contents(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).expect("the folder can be listed") {
            let path = folder.join(entry.expect("the folder can be listed").file_name());
            let bytes = fs::read(root.join(&path)).ok();
            folders.extend(bytes.is_none().then(|| path.clone()));
            found.insert(path, bytes);
        }
    }
    found
}

pub fn copy_of(root: &Path) -> TempDir {
    let copy = TempDir::new().expect("a temporary folder");
    for (path, bytes) in contents(root) {
        let path = copy.path().join(path);
        let made = bytes.map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes));
        made.expect("the copy can be written");
    }
    copy
}

pub fn flip(file: &Path, offset: usize) {
    let mut bytes = fs::read(file).expect("the file can be read");
    bytes[offset] ^= 0x10;
    fs::write(file, bytes).expect("the file can be written");
}

/// The length of a file, without the zeros at its end.
pub fn used(file: &Path) -> usize {
    without_padding(&fs::read(file).expect("the file can be read")).len()
}

/// All but the zeros at the end.
pub fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// A file that is put in the derived database's folder, and so goes when that is discarded.
pub struct Canary(PathBuf);

impl Canary {
    pub fn put_in(store: &Path) -> Self {
        let path = store.join("derived/canary");
        // Without that folder there is no canary, as after a discarding.
        let _ = fs::write(&path, "");
        Self(path)
    }

    pub fn lives(&self) -> bool {
        self.0.exists()
    }
}
