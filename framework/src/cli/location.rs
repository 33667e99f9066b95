//! Locations as they are typed, and the passwords in them.
//!
//! The stores keep passwords out of their messages. What is left is a URL in the wrong place on
//! the command line, and one so mistyped that it would pass for a folder.

use std::path::Path;

use super::problem::CliError;
use crate::store::{Location, StoreError, as_folder, is_address};

pub fn parse(text: &str) -> Result<Location, CliError> {
    let location = Location::from(text);
    location.check().map_err(usage)?;
    Ok(location)
}

pub fn folder(text: &str) -> Result<&Path, CliError> {
    as_folder(text).map_err(usage)
}

fn usage(error: StoreError) -> CliError {
    CliError::Usage(error.to_string())
}

/// Takes out of a message whatever it repeats of arguments that may hold a password.
pub fn hide_secrets(mut message: String) -> String {
    for argument in std::env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        let value = argument.strip_prefix("--").and_then(|option| option.split_once('='));
        for text in [&*argument].into_iter().chain(value.map(|(_, value)| value)) {
            if is_address(text) && text.contains(['@', '=']) {
                message = message.replace(text, "…").replace(&format!("{text:?}"), "…");
            }
        }
    }
    message
}
