//! The host's keys, which wrap those in the vault.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::domain::Invalid;
use crate::domain::personal::Cipher;
use crate::store::{StoreError, StoreErrorKind};

/// The secret that encrypts every subject's key. Without it no personal value can be read.
///
/// Make one from 32 random bytes, or parse their 64 hexadecimal digits, as `openssl rand -hex 32`
/// prints them. Keep it apart from the store and its backups.
///
/// ```no_run
/// use evenfold::{App, personal::MasterKey};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let key: MasterKey = std::env::var("EVENFOLD_MASTER_KEY")?.parse()?;
/// let app = App::builder().master_key(key).open("./data").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MasterKey {
    id: [u8; 4],
    cipher: Cipher,
}

impl From<[u8; 32]> for MasterKey {
    fn from(secret: [u8; 32]) -> Self {
        let hash =
            Sha256::new().chain_update("evenfold master key").chain_update(secret).finalize();
        Self { id: [hash[0], hash[1], hash[2], hash[3]], cipher: Cipher::new(&secret) }
    }
}

impl FromStr for MasterKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut secret = Zeroizing::new([0; 32]);
        match hex::decode_to_slice(text.trim(), &mut *secret) {
            Ok(()) => Ok(Self::from(*secret)),
            Err(_) => Err(Invalid::malformed("a master key", "it must be 64 hexadecimal digits")),
        }
    }
}

/// Shows its id, by which errors name it, and which does not give it away.
impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MasterKey({})", hex::encode(self.id))
    }
}

/// A secret in the vault.
#[derive(Serialize, Deserialize)]
pub(super) struct Wrapped {
    master: [u8; 4],
    #[serde(with = "serde_bytes")]
    encrypted: Vec<u8>,
}

/// Without any, subjects can still be erased.
#[derive(Clone, Default)]
pub(crate) struct MasterKeys {
    /// The one that wraps.
    pub primary: Option<MasterKey>,
    pub others: Vec<MasterKey>,
}

impl MasterKeys {
    fn primary(&self) -> Result<&MasterKey, StoreError> {
        self.primary
            .as_ref()
            .ok_or_else(|| StoreErrorKind::Unusable.because("no master key was given"))
    }

    pub(super) fn wrap(&self, label: &[u8], secret: &[u8; 32]) -> Result<Wrapped, StoreError> {
        let MasterKey { id, cipher } = self.primary()?;
        let encrypted = cipher.encrypt(label, secret).map_err(super::records::unavailable)?;
        Ok(Wrapped { master: *id, encrypted })
    }

    pub(super) fn unwrap(
        &self,
        label: &[u8],
        Wrapped { master, encrypted }: &Wrapped,
    ) -> Result<Zeroizing<[u8; 32]>, StoreError> {
        let key = self.primary.iter().chain(&self.others).find(|key| key.id == *master);
        let key = key.ok_or_else(|| {
            StoreErrorKind::Unusable.because(format_args!(
                "the vault needs the master key with the id {}, which was not given",
                hex::encode(master)
            ))
        })?;
        let secret = key.cipher.decrypt(label, encrypted).and_then(|it| it[..].try_into().ok());
        secret.map(Zeroizing::new).ok_or_else(|| super::records::damaged("a key does not decrypt"))
    }

    /// The same secret under the primary key, unless it is under that already.
    pub(super) fn rewrap(
        &self,
        label: &[u8],
        old: &Wrapped,
    ) -> Result<Option<Wrapped>, StoreError> {
        match self.primary()?.id == old.master {
            true => Ok(None),
            false => self.wrap(label, &*self.unwrap(label, old)?).map(Some),
        }
    }
}
