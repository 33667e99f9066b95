//! A temporary copy of a store's folder, for those who must leave the folder as it is.
//!
//! Opening a folder writes to it: an engine recovers and compacts, and an old format is upgraded.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use tempfile::TempDir;

use super::disk::{io_error, patiently};
use super::files::VAULT_PREFIX;
use super::label::{self, LABEL};
use crate::store::StoreError;
use crate::store::StoreErrorKind::{Locked, Unusable};

/// It blocks, and keeps apps out of the folder meanwhile.
pub fn temporary_copy(path: &Path) -> Result<TempDir, StoreError> {
    let (shown, failed) = (path.display(), |error| io_error(path, error));
    if label::kind_of(path).is_none() {
        return Err(Unusable.because(format_args!("there is no Evenfold store at {shown}")));
    }
    let label = File::open(path.join(LABEL)).map_err(failed)?;
    let is_held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    patiently(|| label.try_lock_shared(), is_held).map_err(|error| match error {
        TryLockError::WouldBlock => Locked.because(format_args!(
            "{shown} is locked: an app has it open, so check a backup of it instead"
        )),
        TryLockError::Error(error) => failed(error),
    })?;
    let copy = TempDir::with_prefix("evenfold-check-");
    copy.and_then(|copy| copy_tree(path, copy.path()).map(|()| copy)).map_err(|error| {
        let (to, kind) =
            (std::env::temp_dir(), io_error(path, io::Error::from(error.kind())).kind());
        kind.because(format_args!("{shown} cannot be copied into {}: {error}", to.display()))
    })
}

/// The copies can be written, even if the originals cannot.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        // An erasure would not reach a copy of the keys.
        if name.to_string_lossy().starts_with(VAULT_PREFIX) {
            continue;
        }
        if from.is_file() {
            io::copy(&mut File::open(from)?, &mut File::create(to)?)?;
        } else if from.is_dir() && name != "lost+found" {
            fs::create_dir(&to)?;
            copy_tree(&from, &to)?;
        }
    }
    Ok(())
}
