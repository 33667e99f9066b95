//! Bringing a folder of format 1 to format 2, as it is opened.
//!
//! The log needs nothing: its chunks move into segments in the background, as new ones do. Each
//! step here is atomic or can be done again, so a power cut may come at any point.

use super::derived::{BlockEngine, Engine, LsmEngine};
use super::engine::Folder;
use crate::store::StoreError;

/// Opens the folder's derived database, with all that format 1 left in it.
///
/// The log has been opened by now, so a folder that is refused as damaged keeps its format.
pub fn open_derived(folder: &Folder) -> Result<Box<dyn Engine>, StoreError> {
    // From here on, an earlier release refuses the folder.
    folder.raise_format()?;
    let tree = LsmEngine::open(folder.tree_path()?)?;
    if folder.has_blocks() {
        let _span = tracing::debug_span!("upgrade").entered();
        // The copy is one batch, so a tree that holds anything holds all of it.
        if tree.is_empty() {
            tracing::info!("upgrading the derived database from format 1");
            tree.copy_from(&*BlockEngine::open(folder)?)?;
        }
        folder.remove_blocks()?;
    }
    Ok(Box::new(tree))
}
