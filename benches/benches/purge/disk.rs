//! What a store's folder takes on the disk.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// Bytes of allocated blocks.
#[derive(Clone, Copy)]
pub struct Usage {
    pub segments: u64,
    pub derived: u64,
    /// The log's engine, with the ring and the small files.
    pub engine: u64,
}

impl Usage {
    pub fn of(folder: &Path) -> Self {
        let segments = segments(folder).values().sum();
        let derived = files(&folder.join("derived")).values().sum();
        Self { segments, derived, engine: files(folder).values().sum::<u64>() - segments - derived }
    }

    pub fn total(self) -> f64 {
        (self.segments + self.derived + self.engine) as f64
    }

    pub fn print(self, name: &str) {
        let Self { segments, derived, engine } = self;
        let [a, b, c] = [segments, derived, engine].map(|bytes| bytes as f64 / 1e6);
        println!("  {name:<24} {a:>8.1} {b:>8.1} {c:>8.1} {:>8.1}", a + b + c);
    }
}

/// Each file under `folder`, with its blocks' bytes. Those that go meanwhile are left out.
fn files(folder: &Path) -> HashMap<PathBuf, u64> {
    let mut found = HashMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => found.extend(files(&entry.path())),
            Ok(metadata) => found.extend([(entry.path(), metadata.blocks() * 512)]),
            Err(_) => {}
        }
    }
    found
}

pub fn segments(folder: &Path) -> HashMap<PathBuf, u64> {
    let mut found = files(&folder.join("log"));
    found.retain(|path, _| path.extension() == Some("segment".as_ref()));
    found
}

/// Copies a closed store into an empty folder.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let to = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&to)?;
            copy(&entry.path(), &to)?;
        } else {
            fs::copy(entry.path(), &to)?;
            // Otherwise the system writes it back while the clock runs.
            fs::File::open(&to)?.sync_all()?;
        }
    }
    Ok(())
}
