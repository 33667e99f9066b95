//! Deciding with the keys that personal values need.
//!
//! Nobody knows which keys those are until the decision has been made. So one that lacks a key is
//! thrown away, and its job keeps its place while the keys are fetched, and is then decided again.

use std::sync::Arc;

use smol_str::SmolStr;

use super::request::{Request, RequestError};
use crate::domain::Invalid;
use crate::domain::personal::scope::{self, FetchedKeys};
use crate::keyring::Keyring;

/// A request's dealings with the keyring. Most requests have none.
#[derive(Default)]
pub(super) struct RequestKeys {
    missing: Vec<SmolStr>,
    fetched: Arc<FetchedKeys>,
    /// How often its decision has named subjects that no earlier one did.
    rounds: u8,
}

/// A decision that is made again may rightly name other subjects, but not without end.
const MOST_ROUNDS: u8 = 16;

impl Request {
    /// Runs `decide` so that it seals personal values. Gives `None` if keys must be fetched first.
    pub fn with_sealing<T>(
        &mut self,
        keyring: Option<&Arc<Keyring>>,
        decide: impl FnOnce(&mut Self) -> Result<T, Invalid>,
    ) -> Option<Result<T, Invalid>> {
        let Some(keyring) = keyring else { return Some(decide(self)) };
        let fetched = self.options.keys.as_ref().map(|keys| keys.fetched.clone());
        let scope = scope::sealing(keyring.clone(), fetched);
        let decided = decide(self);
        let missing = scope.missing_keys();
        if decided.is_ok() || missing.is_empty() {
            return Some(decided);
        }
        let keys = self.options.keys.get_or_insert_default();
        keys.rounds += u8::from(missing.iter().any(|subject| !keys.fetched.contains_key(subject)));
        if keys.rounds > MOST_ROUNDS {
            let reason = "it is another each time that the command is decided, so take it from the \
                command or the state, and not from the time or a random number";
            return Some(Err(Invalid::malformed("a subject", reason)));
        }
        keys.missing = missing;
        None
    }

    /// The subjects whose keys it waits for.
    pub fn missing_keys(&self) -> &[SmolStr] {
        self.options.keys.as_ref().map_or(&[], |keys| &keys.missing)
    }

    pub fn add_keys(&mut self, fetched: FetchedKeys) {
        let keys = self.options.keys.get_or_insert_default();
        keys.missing.clear();
        Arc::make_mut(&mut keys.fetched).extend(fetched);
    }
}

pub(super) async fn fetch_keys(
    keyring: Option<&Arc<Keyring>>,
    subjects: Vec<SmolStr>,
) -> Result<FetchedKeys, RequestError> {
    let keyring = keyring.expect("only an app with a keyring finds keys missing");
    Ok(keyring.for_sealing(subjects).await?)
}
