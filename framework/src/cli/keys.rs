//! The keys of personal values: copying them, finding that some are missing, and doing without.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use foldhash::HashMap;
use serde_json::json;

use super::arguments::LocationArgs;
use super::confirm::confirm;
use super::output::{Output, note, progress};
use super::problem::CliError;
use crate::domain::Position;
use crate::domain::personal::{KeyName, Sealed};
use crate::keyring::{KeysFile, OpenVault};
use crate::store::{Commit, Store, StoreErrorKind, Stored, mark};

const KEYS_AT_ONCE: usize = 4096;

#[derive(Subcommand)]
pub enum KeysCommand {
    /// Writes the keys, still wrapped by the master key, to a file; copy the journal first
    Backup {
        #[command(flatten)]
        place: LocationArgs,
        /// A new file, which only its owner will be able to read
        file: PathBuf,
    },
    /// Adds the keys that the store lacks, but no erased one; restore the journal first
    Restore {
        #[command(flatten)]
        place: LocationArgs,
        /// What `evenfold keys backup` or `App::backup_keys` wrote
        file: PathBuf,
    },
    /// Gives up a vault that is lost for good, so that apps open the store again
    Reset {
        #[command(flatten)]
        place: LocationArgs,
        /// Asks for no confirmation
        #[arg(long)]
        yes: bool,
    },
}

impl KeysCommand {
    pub fn place(&self) -> &LocationArgs {
        let (Self::Backup { place, .. } | Self::Restore { place, .. } | Self::Reset { place, .. }) =
            self;
        place
    }
}

pub async fn run(store: &Store, asked: &KeysCommand, output: &mut Output) -> Result<(), CliError> {
    match asked {
        KeysCommand::Backup { file, .. } => {
            let bar = progress("copying", None);
            let records = store.backup_keys(file).await?;
            drop(bar);
            let text = format!("wrote {records} records to {}", file.display());
            output.result(&json!({ "records": records }), text)
        }
        KeysCommand::Restore { file, .. } => {
            let bar = progress("restoring", None);
            let restored = read_file(file)?.restore(store, &[]).await?;
            drop(bar);
            let text = format!("restored {restored} records; the store needed no others");
            output.result(&json!({ "restored": restored }), text)
        }
        KeysCommand::Reset { yes, .. } => {
            let vault = OpenVault::expected_by(store).await?;
            if !yes && vault.is_empty().await? {
                let consequence = "No personal value that has been stored so far will ever open, \
                    even if its key is found";
                confirm(consequence, "reset")?;
            }
            vault.replace_lost().await?;
            output.result(&json!({ "reset": true }), "the store has a new, empty vault")
        }
    }
}

pub fn read_file(path: &Path) -> Result<KeysFile, CliError> {
    KeysFile::read(path).map_err(|error| match error.kind() {
        StoreErrorKind::Damaged => CliError::Input(error.to_string()),
        _ => error.into(),
    })
}

/// Tells whoever has just copied a journal that its keys have not come along.
pub async fn remind(store: &Store) -> Result<(), CliError> {
    if store.marks.get(mark::VAULT).await?.is_some() {
        note("the keys of personal values are not in this copy: now run `evenfold keys backup`");
    }
    Ok(())
}

/// Every sealed value in a commit's events, timers and reply.
pub fn sealed_in(commit: &Commit) -> impl Iterator<Item = Sealed> {
    let events = commit.events.iter().map(|event| &event.payload);
    let timers = commit.timers.iter().flat_map(|timer| &timer.set).map(|set| &set.command);
    let values = events.chain(timers).chain(commit.keyed.iter().map(|keyed| &keyed.value));
    values.flat_map(|bytes| Sealed::find_all(bytes, None))
}

/// Finds the sealed values whose keys are not in the vault, with no master key.
pub struct KeyCheck {
    /// `None` if there is nothing to check.
    vault: Option<OpenVault>,
    waiting: HashMap<(KeyName, u16), SealedCount>,
    missing: Option<SealedCount>,
}

#[derive(Clone, Copy)]
struct SealedCount {
    count: u64,
    first: Position,
    last: Position,
}

impl SealedCount {
    fn and(self, other: Self) -> Self {
        let (first, last) = (self.first.min(other.first), self.last.max(other.last));
        Self { count: self.count + other.count, first, last }
    }
}

impl KeyCheck {
    pub async fn new(store: &Store, is_wanted: bool) -> Result<Self, CliError> {
        let vault = match is_wanted && store.marks.get(mark::VAULT).await?.is_some() {
            true => Some(OpenVault::expected_by(store).await?),
            false => None,
        };
        Ok(Self { vault, waiting: HashMap::default(), missing: None })
    }

    pub async fn commit(&mut self, stored: &Stored) -> Result<(), CliError> {
        if self.vault.is_some() {
            let one = SealedCount { count: 1, first: stored.position, last: stored.position };
            for key in sealed_in(&stored.commit).filter_map(|sealed| sealed.key()) {
                self.waiting.entry(key).and_modify(|all| *all = all.and(one)).or_insert(one);
            }
        }
        if self.waiting.len() >= KEYS_AT_ONCE { self.look_up().await } else { Ok(()) }
    }

    async fn look_up(&mut self) -> Result<(), CliError> {
        let Some(vault) = &self.vault else { return Ok(()) };
        let waiting = Vec::from_iter(self.waiting.drain());
        let names: Vec<_> = waiting.iter().map(|((name, _), _)| *name).collect();
        for (((_, needed), values), held) in
            waiting.into_iter().zip(vault.generations(&names).await?)
        {
            if held.is_none_or(|held| held < needed) {
                self.missing = Some(self.missing.map_or(values, |all| all.and(values)));
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), CliError> {
        self.look_up().await?;
        let Some(SealedCount { count, first, last }) = self.missing else { return Ok(()) };
        Err(CliError::Unsound(format!(
            "the journal is sound, but the vault lacks the keys of {count} of its personal values, \
             from {first} to {last}: restore them with `evenfold keys restore`, or check a copy \
             that is meant to have none with --without-keys"
        )))
    }
}
