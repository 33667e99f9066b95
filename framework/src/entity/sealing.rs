//! Deciding with the keys that personal values need.
//!
//! Nobody knows which keys those are until the decision has been made. So one that lacks a key is
//! thrown away, and its job keeps its place while the keys are fetched, and is then decided again.

use std::sync::Arc;

use smol_str::SmolStr;

use super::error::RequestError;
use crate::domain::Invalid;
use crate::domain::personal::scope::FetchedKeys;
use crate::keyring::Keyring;

/// A request's dealings with the keyring. Most requests have none.
#[derive(Default)]
pub(super) struct RequestKeys {
    pub missing: Vec<SmolStr>,
    pub fetched: Arc<FetchedKeys>,
    /// How often its decision has named subjects that no earlier one did.
    rounds: u8,
}

/// A decision that is made again may rightly name other subjects, but not without end.
const MOST_ROUNDS: u8 = 16;

impl RequestKeys {
    /// Notes the keys that a decision lacked, unless it has asked for others too often.
    pub fn wait_for(&mut self, missing: Vec<SmolStr>) -> Result<(), Invalid> {
        self.rounds += u8::from(missing.iter().any(|subject| !self.fetched.contains_key(subject)));
        if self.rounds > MOST_ROUNDS {
            let reason = "it is another each time that the command is decided, so take it from the \
                command or the state, and not from the time or a random number";
            return Err(Invalid::malformed("a subject", reason));
        }
        self.missing = missing;
        Ok(())
    }

    pub fn add(&mut self, fetched: FetchedKeys) {
        self.missing.clear();
        Arc::make_mut(&mut self.fetched).extend(fetched);
    }
}

pub(super) async fn fetch_keys(
    keyring: Option<&Arc<Keyring>>,
    subjects: Vec<SmolStr>,
) -> Result<FetchedKeys, RequestError> {
    let keyring = keyring.expect("only an app with a keyring finds keys missing");
    Ok(keyring.for_sealing(subjects).await?)
}
