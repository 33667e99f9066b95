//! Tells a repeat of a keyed command from another command under the same key.
//!
//! The fingerprint is an entry of the commit's metadata, which every release reads and exports.

use std::any::type_name;

use serde::Serialize;

use super::options::SendOptions;
use crate::domain::{Invalid, round_trip};
use crate::journal::Entry;

const METADATA_KEY: &str = "evenfold.fingerprint";

/// Gives the fingerprint of a command under a key.
pub(super) type Fingerprint<C> = fn(&C, &str) -> Result<u64, Invalid>;

pub(super) fn of<C: Serialize>(command: &C, key: &str) -> Result<u64, Invalid> {
    match round_trip::fingerprint(command, key) {
        Ok(fingerprint) => Ok(fingerprint),
        Err(reason) => Err(Invalid::unstorable(type_name::<C>(), reason)),
    }
}

impl SendOptions {
    pub fn set_fingerprint(&mut self, fingerprint: Result<u64, Invalid>) {
        match fingerprint {
            Ok(fingerprint) => {
                self.add_metadata(METADATA_KEY.to_owned(), format!("{fingerprint:016x}"));
            }
            Err(invalid) => self.refusal = Some(Box::new(invalid)),
        }
    }

    /// Refuses a command that is known to differ from the one that first used its key.
    pub fn check_repeat(&self, first: &Entry) -> Result<(), Invalid> {
        let own = self.metadata.as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
        match (&self.key, own, first.stored.commit.metadata().get(METADATA_KEY)) {
            (Some(key), Some(own), Some(stored)) if own != stored => {
                Err(Invalid::KeyReused { key: key.text.clone() })
            }
            _ => Ok(()),
        }
    }
}
