//! The keys of personal values, which are kept apart from the journal.

use async_trait::async_trait;

use super::{StoreError, StoreErrorKind, Swap};

/// Small records that can be destroyed, changed by compare-and-swap.
///
/// Reads are never stale, and show only what is durable. A replaced or removed value must leave the
/// store's files as soon as the store can manage that: it is a key, and destroying it is what
/// erases a person. As with a [`Journal`](super::Journal), a call that is no longer polled should
/// hold nothing. The vault is closed with the journal.
#[async_trait]
pub trait Vault: Send + Sync + 'static {
    /// The value under each of any number of names.
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError>;

    /// Durably makes each change whose record is as it was seen, and gives a result for each. There
    /// may be any number, and no two name one record. After an error, any of them may have been made.
    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError>;

    /// One page of all records, in any order: the first, or the one that an earlier page has named.
    /// A record that exists throughout a listing is on one of its pages, or on several.
    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError>;
}

/// Names a record in a [`Vault`]. All but its first byte are a hash.
pub type VaultName = [u8; 16];

/// A compare-and-swap in a [`Vault`], where `None` is no value.
#[derive(Clone)]
#[non_exhaustive]
#[expect(missing_debug_implementations, reason = "it holds keys")]
pub struct VaultChange {
    /// The record to change.
    pub name: VaultName,
    /// What it must hold now.
    pub seen: Option<Vec<u8>>,
    /// What it is to hold: from one to [`MOST_BYTES`](Self::MOST_BYTES) bytes.
    pub new: Option<Vec<u8>>,
}

impl VaultChange {
    /// The most bytes in a record's value.
    pub const MOST_BYTES: usize = 80;

    /// The change of `name` from `seen` to `new`.
    pub fn new(name: VaultName, seen: Option<Vec<u8>>, new: Option<Vec<u8>>) -> Self {
        Self { name, seen, new }
    }

    /// Refuses changes that no vault has to take.
    pub(super) fn check_all(changes: &[Self]) -> Result<(), StoreError> {
        let mut names = foldhash::HashSet::default();
        names.reserve(changes.len());
        for Self { name, new, .. } in changes {
            if let Some(new) = new.as_ref().filter(|it| !(1..=Self::MOST_BYTES).contains(&it.len()))
            {
                let (most, length) = (Self::MOST_BYTES, new.len());
                let message = format_args!("a vault's value has 1 to {most} bytes, not {length}");
                return Err(StoreErrorKind::Unusable.because(message));
            }
            if !names.insert(name) {
                return Err(StoreErrorKind::Unusable.because("two changes name one vault record"));
            }
        }
        Ok(())
    }
}

/// Some of a [`Vault`]'s records.
#[derive(Clone)]
#[non_exhaustive]
#[expect(missing_debug_implementations, reason = "it holds keys")]
pub struct VaultPage {
    /// Up to a few thousand. There may be none, although more follow.
    pub records: Vec<(VaultName, Vec<u8>)>,
    /// Names the next page in the vault's own way, unless this is the last.
    pub next: Option<Vec<u8>>,
}

impl VaultPage {
    /// The page that has `records`, and is followed by `next`.
    pub fn new(records: Vec<(VaultName, Vec<u8>)>, next: Option<Vec<u8>>) -> Self {
        Self { records, next }
    }
}

/// What a store has that was not given a vault.
pub(super) struct NoVault;

fn no_vault() -> StoreError {
    StoreErrorKind::Unusable
        .because("this store has no vault for the keys of personal values: set its `vault` to one")
}

#[async_trait]
impl Vault for NoVault {
    async fn get(&self, _: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        Err(no_vault())
    }

    async fn swap(&self, _: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        Err(no_vault())
    }

    async fn list(&self, _: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        Err(no_vault())
    }
}
