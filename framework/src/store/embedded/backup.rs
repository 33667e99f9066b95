//! Copying a running store's log into a new folder, which is then a store of its own.

use std::path::Path;
use std::sync::Arc;

use super::engine::{Folder, LogEngine};
use super::errors::damaged;
use super::log::{Cut, Log, LogShared};
use super::upgrade;
use crate::domain::Position;
use crate::store::StoreError;

/// Copies `log` as it was at `cut`, and gives the copy's end. It blocks.
pub fn write(
    log: &LogShared,
    cut: &Cut,
    path: &Path,
    engine: LogEngine,
) -> Result<Position, StoreError> {
    Folder::fill(path, |draft| {
        let folder = Arc::new(Folder::for_store(draft, engine, true)?);
        cut.copy(log, &*folder)?;

        // With no derived database yet, opening reads back every record and follows every chain.
        let copy = Log::open(folder.clone(), &|| upgrade::open_derived(&folder))?;
        let end = *copy.shared.end.borrow();
        copy.shared.garbage.forget_all();
        copy.close();
        match end == cut.end() {
            true => Ok(end),
            false => Err(damaged(format_args!("the copy ends at {end}, not at {}", cut.end()))),
        }
    })
}
