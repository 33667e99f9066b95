//! Gives a small folder the segments that it would otherwise get only after 16 MiB of commits.
//!
//! A copy of its chunks is sealed on a volume with small segments, and those files are put in the
//! folder. It is then as after a crash that came before the engine let go of the sealed chunks.

use std::fs;
use std::path::Path;

use evenfold::store::{Database, Volume};
use evenfold_tests::disk::files::copy_of;
use evenfold_tests::disk::simulated::Disk;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;

fn pairs(engine: Engine, log: &Path) -> Vec<(Vec<u8>, Vec<u8>)> {
    #[cfg(feature = "fjall")]
    if engine == Engine::Fjall {
        let db = fjall::Database::builder(log).open().unwrap();
        let map = db.keyspace("evenfold", Default::default).unwrap();
        let pairs = map.iter().map(|pair| pair.into_inner().unwrap());
        return pairs.map(|(key, value)| (key.to_vec(), value.to_vec())).collect();
    }
    assert_eq!(engine, Engine::Sled);
    let db = sled::Config::new().path(log).segment_size(2 << 20).open().unwrap();
    db.iter().map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

/// The store in `folder` must be closed.
pub async fn seal(engine: Engine, folder: &Path) {
    let (disk, copy) = (Disk::with_files(0), copy_of(folder));
    let log = disk.open(Database::Log).unwrap();
    for (key, value) in pairs(engine, &copy.path().join("log")) {
        // The log's identity, and its chunks.
        if matches!(key[0], b'a' | b'c') && !value.is_empty() {
            log.put(&key, &value).unwrap();
        }
    }
    drop(log);
    let store = disk.store().await.unwrap();
    until("a segment is sealed", async || disk.segments() > 0).await;
    store.close().await;

    let files = disk.files().unwrap();
    for name in files.list().unwrap().iter().filter(|name| name.ends_with(".segment")) {
        let file = files.open(name, false).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        fs::write(folder.join("log").join(name), bytes).unwrap();
    }
}

/// Whether one of the folder's segments has this text.
pub fn has_sealed(folder: &Path, text: &str) -> bool {
    let files = fs::read_dir(folder.join("log")).unwrap().map(|entry| entry.unwrap().path());
    let mut segments = files.filter(|path| path.extension() == Some("segment".as_ref()));
    segments.any(|path| memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes()).is_some())
}
