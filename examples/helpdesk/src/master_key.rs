//! The secret under which people's keys are stored.

use std::env::VarError;
use std::path::Path;

use anyhow::Context;
use evenfold::personal::MasterKey;

use crate::mail::save;

const VARIABLE: &str = "EVENFOLD_MASTER_KEY";
const FILE: &str = "development.key";

/// The key in the environment, or else one for development, which is made once and kept in `folder`.
/// A real service keeps its key apart from its store, so that no copy of the folder has both.
pub fn master_key(folder: &Path) -> anyhow::Result<MasterKey> {
    match std::env::var(VARIABLE) {
        Err(VarError::NotPresent) => {}
        text => return text?.parse().with_context(|| format!("{VARIABLE} cannot be used")),
    }
    let (path, mut secret) = (folder.join(FILE), [0; 32]);
    getrandom::fill(&mut secret).map_err(anyhow::Error::msg)?;
    let unusable = || format!("{} cannot be used", path.display());
    save(folder, FILE, &hex::encode(secret)).with_context(unusable)?;
    eprintln!("{VARIABLE} is not set, so the key in {} is used", path.display());
    std::fs::read_to_string(&path).with_context(unusable)?.parse().with_context(unusable)
}
