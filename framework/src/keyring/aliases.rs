//! Random names that stand for personal values in ids, and that the vault can forget.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::OpenVault;
use super::records::{ALIAS_OF_SUBJECT, ALIAS_OF_VALUE, VALUE_OF_ALIAS};
use super::records::{damaged, record, unavailable};
use crate::base::Error;
use crate::domain::limits;
use crate::domain::personal::random;
use crate::store::{StoreError, StoreErrorKind, Swap, VaultChange, VaultName};

/// A subject's aliases are read so many at once.
const ALIASES_AT_ONCE: usize = 8;

fn text(alias: Vec<u8>) -> Result<String, StoreError> {
    String::from_utf8(alias).map_err(|_| damaged("an alias is not text"))
}

impl OpenVault {
    fn value_record(&self, value: &str) -> Result<VaultName, StoreError> {
        let hash = self.secret.as_ref().and_then(|key| Hmac::<Sha256>::new_from_slice(&**key).ok());
        let hash =
            hash.ok_or_else(|| StoreErrorKind::Unusable.because("no master key was given"))?;
        Ok(record(ALIAS_OF_VALUE, &hash.chain_update(value).finalize().into_bytes()))
    }

    fn alias_record(&self, alias: &str) -> VaultName {
        self.name(VALUE_OF_ALIAS, &[alias.as_bytes()])
    }

    fn subject_record(&self, subject: &str, number: usize) -> VaultName {
        self.name(ALIAS_OF_SUBJECT, &[&(number as u32).to_be_bytes(), subject.as_bytes()])
    }

    pub async fn find_alias(&self, value: &str) -> Result<Option<String>, StoreError> {
        self.get_one(self.value_record(value)?).await?.map(text).transpose()
    }

    /// The value's alias, which is made if there is none, and is then among the subject's.
    ///
    /// The subject's record is written first, so that its erasure finds whatever a crash leaves.
    pub async fn alias(&self, subject: &str, value: &str) -> Result<String, Error> {
        let value_record = self.value_record(value)?;
        loop {
            if let Some(alias) = self.find_alias(value).await? {
                self.add_alias_of(subject, &alias).await?;
                return Ok(alias);
            }
            let alias = format!("alias/{}", hex::encode(random::<16>().map_err(unavailable)?));
            self.add_alias_of(subject, &alias).await?;
            self.get_or_put(self.alias_record(&alias), value_record.into()).await?;
            if self.get_or_put(value_record, alias.clone().into()).await? == alias.as_bytes() {
                return Ok(alias);
            }
            self.drop_aliases(&[alias]).await?;
        }
    }

    async fn add_alias_of(&self, subject: &str, alias: &str) -> Result<(), Error> {
        loop {
            let known = self.aliases_of(subject).await?;
            if known.iter().any(|known| known == alias) {
                return Ok(());
            }
            let count = known.len();
            limits::check("a subject's count of aliases", count + 1, limits::ALIASES_PER_SUBJECT)?;
            let name = self.subject_record(subject, count);
            if self.swap(&[VaultChange::new(name, None, Some(alias.into()))]).await? == [Swap::Done]
            {
                return Ok(());
            }
        }
    }

    /// Every alias that has been asked for in this subject's name, dropped or not.
    pub async fn aliases_of(&self, subject: &str) -> Result<Vec<String>, StoreError> {
        let mut aliases = Vec::new();
        loop {
            let numbers = aliases.len()..aliases.len() + ALIASES_AT_ONCE.max(aliases.len());
            let names: Vec<_> = numbers.map(|at| self.subject_record(subject, at)).collect();
            for alias in self.get(&names).await? {
                let Some(alias) = alias else { return Ok(aliases) };
                aliases.push(text(alias)?);
            }
        }
    }

    /// Removes both records that hold the hash of each alias's value.
    pub async fn drop_aliases(&self, aliases: &[String]) -> Result<(), StoreError> {
        for alias in aliases {
            let name = self.alias_record(alias);
            let Some(stored) = self.get_one(name).await? else { continue };
            let value = stored[..].try_into().map_err(|_| damaged("an alias names no value"))?;
            // It is stale if the value has another alias by now.
            self.swap(&[VaultChange::new(value, Some(alias.clone().into()), None)]).await?;
            self.swap(&[VaultChange::new(name, Some(stored), None)]).await?;
        }
        Ok(())
    }
}
