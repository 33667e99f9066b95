//! The `evenfold` tool, which looks into any store and moves it, without the application's types.
//!
//! A command runs on the main thread, which is no async worker, so it may block on its streams.

mod arguments;
mod audit;
mod bookmarks;
mod commits;
mod confirm;
mod erase;
mod export;
mod format;
mod import;
mod keys;
mod location;
mod marks;
mod output;
mod problem;
mod scan;
mod seal;
mod spool;
mod status;
mod upkeep;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, CliCommand, StoreCommand};
use self::output::{Output, tame};
use self::problem::CliError;

/// Runs the `evenfold` tool on this process's arguments. It is no part of the library's interface.
pub fn run_tool() -> ExitCode {
    let (message, code) = match Arguments::try_parse() {
        Ok(arguments) => match run(arguments) {
            Ok(()) | Err(CliError::ReaderLeft) => return ExitCode::SUCCESS,
            Err(problem) => {
                let message = tame(&location::hide_secrets(problem.to_string()));
                (format!("error: {message}\n"), problem.code())
            }
        },
        Err(usage) if usage.use_stderr() => {
            let message = location::hide_secrets(usage.to_string());
            (message.lines().map(|line| tame(line) + "\n").collect(), CliError::USAGE)
        }
        Err(help) => {
            let _a_reader_may_leave = help.print();
            return ExitCode::SUCCESS;
        }
    };
    let _nobody_is_left_to_tell = io::stderr().write_all(message.as_bytes());
    ExitCode::from(code)
}

fn run(Arguments { json, command }: Arguments) -> Result<(), CliError> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime.map_err(|error| CliError::io("cannot start threads", error))?;
    let mut output = Output::new(json);
    let done = runtime.block_on(async {
        match command {
            CliCommand::Import(import) => import::run(&import, &mut output).await,
            CliCommand::Existing(task) => on_existing(&task, &mut output).await,
        }
    });
    done.and(output.flush())
}

async fn on_existing(task: &StoreCommand, output: &mut Output) -> Result<(), CliError> {
    let store = location::parse(task.location())?.existing().open().await?;
    let done = async {
        if store.is_half_imported().await? {
            return Err(CliError::Unsound(crate::store::HALF_IMPORTED.to_owned()));
        }
        match task {
            StoreCommand::Status(_) => status::run(&store, output).await,
            StoreCommand::History(history) => commits::history(&store, history, output).await,
            StoreCommand::Tail(tail) => commits::tail(&store, tail, output).await,
            StoreCommand::Bookmarks(bookmarks) => bookmarks::run(&store, bookmarks, output).await,
            StoreCommand::Verify(verify) => upkeep::verify(&store, verify, output).await,
            StoreCommand::Backup(backup) => upkeep::backup(&store, &backup.folder, output).await,
            StoreCommand::Export(_) => export::run(&store, output).await,
            StoreCommand::Erase(erase) => erase::subject(&store, erase, output).await,
            StoreCommand::Erasures(erasures) => erase::erasures(&store, erasures, output).await,
            StoreCommand::Keys(asked) => keys::run(&store, asked, output).await,
        }
    };
    let done = done.await;
    store.close().await;
    done
}
