//! The command line, and its help.

use clap::{Args, Parser, Subcommand};

use super::erase::{Erase, ErasuresCommand};
use super::keys::KeysCommand;
use super::seal;
use crate::domain::Position;

const AFTER_HELP: &str = "\
Examples:
  evenfold history ./data account ada
  evenfold tail postgres://app@db/shop --follow
  evenfold export ./data > shop.jsonl
  evenfold import postgres://app@db/shop < shop.jsonl
  evenfold erase ./data user-17

Exit codes:
  0  done
  1  the server, the disk or a stream failed; try again
  2  the arguments are wrong, or name something that is missing or not empty
  3  the input is not a whole, valid export, list or file of keys; nothing was written
  4  the folder is in use
  5  the store is damaged, or an import into it has not finished";

/// Looks into an Evenfold store, checks it and moves it, without the application's types
#[derive(Parser)]
#[command(name = "evenfold", bin_name = "evenfold", version, after_help = AFTER_HELP)]
pub struct Arguments {
    /// Prints JSON, one object a line
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: CliCommand,
}

#[derive(Subcommand)]
pub enum CliCommand {
    #[command(flatten)]
    Existing(StoreCommand),
    /// Fills a new or empty store from an export on standard input
    ///
    /// All of the input is checked, and kept in a temporary file, before anything is written.
    /// If the import is cut short, no app opens the store until the same command has finished it.
    #[command(verbatim_doc_comment)]
    Import(Import),
}

/// A command that needs a whole store, and never creates one.
#[derive(Subcommand)]
pub enum StoreCommand {
    /// Shows where the journal ends, how far views and handlers are, and the dead letters
    Status(LocationArgs),
    /// Lists one entity's commits, with their events
    History(HistoryArgs),
    /// Lists the latest commits, and can wait for more
    Tail(TailArgs),
    /// Lists the bookmarks, or sets or deletes one
    Bookmarks(BookmarksArgs),
    /// Reads the whole store, checks that its parts fit together, and counts what it holds
    Verify(Verify),
    /// Copies a store that is in a folder into a new folder, and checks the copy
    Backup(Backup),
    /// Writes a whole store to standard output, as JSON Lines
    ///
    /// The export has every commit, with its keys and timers, and the bookmarks, handlers' progress
    /// and dead letters. Views and snapshots are left out, because an app builds them again.
    /// The keys of personal values are left out too: see `evenfold keys backup`.
    #[command(verbatim_doc_comment)]
    Export(LocationArgs),
    /// Makes every personal value about a subject unreadable, for good; it needs no master key
    Erase(Erase),
    /// Saves the list of erasures, or applies it after a restore
    #[command(subcommand)]
    Erasures(ErasuresCommand),
    /// Copies or restores the keys of personal values, which no backup or export has
    #[command(subcommand)]
    Keys(KeysCommand),
}

impl StoreCommand {
    pub fn location(&self) -> &str {
        match self {
            Self::Status(place)
            | Self::Verify(Verify { place, .. })
            | Self::Erase(Erase { place, .. })
            | Self::Export(place)
            | Self::History(HistoryArgs { place, .. })
            | Self::Tail(TailArgs { place, .. })
            | Self::Bookmarks(BookmarksArgs { place, .. })
            | Self::Backup(Backup { place, .. }) => &place.location,
            Self::Erasures(erasures) => &erasures.place().location,
            Self::Keys(keys) => &keys.place().location,
        }
    }
}

#[derive(Args)]
pub struct LocationArgs {
    /// The store, as an app would open it: a folder, or a postgres:// or nats:// URL
    pub location: String,
}

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    pub place: LocationArgs,
    #[command(flatten)]
    pub sealing: seal::SealOptions,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub place: LocationArgs,
    /// Does not look for the keys of personal values, which a backup never has
    #[arg(long)]
    pub without_keys: bool,
}

#[derive(Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    pub place: LocationArgs,
    /// The aggregate's name
    pub aggregate: String,
    /// The entity's id
    #[arg(allow_negative_numbers = true)]
    pub id: String,
    /// Starts after this position
    #[arg(long, value_name = "POSITION")]
    pub after: Option<Position>,
}

#[derive(Args)]
pub struct TailArgs {
    #[command(flatten)]
    pub place: LocationArgs,
    /// How many of the latest commits to list
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
    pub last: usize,
    /// Lists all commits after this position instead
    #[arg(long, value_name = "POSITION", conflicts_with = "last")]
    pub after: Option<Position>,
    /// Lists only this aggregate's commits; repeat it for several
    #[arg(long = "of", value_name = "AGGREGATE")]
    pub aggregates: Vec<String>,
    /// Goes on to list new commits as they are stored on a server
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Args)]
pub struct BookmarksArgs {
    #[command(flatten)]
    pub place: LocationArgs,
    /// Sets this bookmark to the position given as --to
    #[arg(long, value_name = "NAME", requires = "to")]
    pub set: Option<String>,
    /// A position: 16 hexadecimal digits
    #[arg(long, value_name = "POSITION", requires = "set")]
    pub to: Option<Position>,
    /// Deletes this bookmark
    #[arg(long, value_name = "NAME", conflicts_with = "set")]
    pub delete: Option<String>,
}

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    pub place: LocationArgs,
    /// A new or empty folder for the copy, which is a store too
    pub folder: String,
}
