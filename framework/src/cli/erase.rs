//! Erasing a subject, and carrying the list of erasures past a restore.

mod list;

use std::time::Duration;

use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use self::list::ErasedSubject;
use super::arguments::LocationArgs;
use super::confirm::confirm;
use super::output::{Output, note, progress};
use super::problem::CliError;
use crate::app::{App, Builder};
use crate::base::OpenError;
use crate::domain::personal::check_subject;
use crate::keyring::{MasterKeys, OpenVault, vault_id};
use crate::store::Store;

/// On a shared store each erasure waits for the nodes' leases, so many wait together.
const SUBJECTS_AT_ONCE: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    pub place: LocationArgs,
    /// Whom the values are about, exactly as the application names them
    #[arg(allow_negative_numbers = true)]
    subject: String,
    /// Asks for no confirmation
    #[arg(long)]
    yes: bool,
}

#[derive(Subcommand)]
pub enum ErasuresCommand {
    /// Writes the list of erased subjects to standard output, as JSON Lines
    Export(LocationArgs),
    /// Erases every subject in a list on standard input, unless it has been readmitted since
    Apply(LocationArgs),
}

impl ErasuresCommand {
    pub fn place(&self) -> &LocationArgs {
        let (Self::Export(place) | Self::Apply(place)) = self;
        place
    }
}

pub async fn subject(store: &Store, asked: &Erase, output: &mut Output) -> Result<(), CliError> {
    let Erase { subject, yes, .. } = asked;
    check_subject(subject).map_err(|invalid| CliError::Usage(invalid.to_string()))?;
    let vault = open_vault(store).await?;
    let is_known = vault.generations(&[vault.key_name(subject)]).await? != [None];
    if !is_known {
        note(format_args!("the store has no value about {subject:?}, so check its spelling"));
    }
    if !yes {
        confirm(&format!("Every value about {subject:?} will be unreadable for good"), subject)?;
    }
    let app = open_app(store).await?;
    let erased = app.personal().erase(subject).await;
    app.shutdown().await;
    erased?;
    let result = json!({ "erased": subject, "was_known": is_known });
    output.result(&result, format_args!("erased {subject:?}"))
}

pub async fn erasures(
    store: &Store,
    asked: &ErasuresCommand,
    output: &mut Output,
) -> Result<(), CliError> {
    let id = vault_id(store).await?;
    match asked {
        // The journal alone has the list, so it can be saved from a store whose vault is lost.
        ErasuresCommand::Export(_) => {
            list::write(&id, OpenVault::expected_by(store).await?.erased_subjects().await?, output)
        }
        ErasuresCommand::Apply(_) => apply(store, list::read(&id)?, output).await,
    }
}

async fn apply(
    store: &Store,
    list: Vec<ErasedSubject>,
    output: &mut Output,
) -> Result<(), CliError> {
    let vault = open_vault(store).await?;
    let recorded = vault.erased_subjects().await?;
    let (app, bar) = (open_app(store).await?, progress("erasing", Some(list.len() as u64)));
    let (personal, listed) = (app.personal(), list.len());
    let erase = async |ErasedSubject { subject, generation }| {
        let generation = generation.get();
        let is_new = recorded.get(&subject).is_none_or(|last| *last < generation);
        // Handlers hear of each record, so one is repeated only if its aliases may have been left
        // by an interruption, and never for a subject that has new values.
        if is_new
            || (vault.state_of(&subject).await? == (generation, true)
                && !vault.aliases_of(&subject).await?.is_empty())
        {
            personal.erase_through(subject, Some(generation)).await?;
        }
        bar.inc(1);
        Ok::<_, CliError>(usize::from(is_new))
    };
    let erased = stream::iter(list).map(erase).buffer_unordered(SUBJECTS_AT_ONCE);
    let applied = erased.try_fold(0, async |sum, new| Ok(sum + new)).await;
    app.shutdown().await;
    drop(bar);
    let applied = applied?;
    output.result(
        &json!({ "listed": listed, "applied": applied }),
        format_args!("the store lacked {applied} of the {listed} erasures, and now has them all"),
    )
}

/// Opening alone would make a vault in a store that has never had one.
async fn open_vault(store: &Store) -> Result<OpenVault, CliError> {
    vault_id(store).await?;
    Ok(OpenVault::open(store, MasterKeys::default()).await?)
}

async fn open_app(store: &Store) -> Result<App, CliError> {
    let mut builder = Builder::default().timeout(TIMEOUT);
    (builder.master_keys, builder.is_tool) = (Some(MasterKeys::default()), true);
    builder.open(store.clone()).await.map_err(|error| match error {
        OpenError::Store(error) => error.into(),
        other => CliError::Failed(other.to_string()),
    })
}
