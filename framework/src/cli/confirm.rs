//! Asking before something that cannot be undone.

use std::io::{self, IsTerminal, Write};

use super::output::tame;
use super::problem::CliError;

/// Has the operator type `word`, after reading what it leads to.
pub fn confirm(consequence: &str, word: &str) -> Result<(), CliError> {
    if !io::stdin().is_terminal() {
        let reason = "there is no terminal to confirm this on; a script must give --yes";
        return Err(CliError::Usage(format!("{consequence}, and {reason}")));
    }
    let mut answer = String::new();
    let question = format!("{}.\nType {} to go on: ", tame(consequence), tame(word));
    io::stderr()
        .write_all(question.as_bytes())
        .and_then(|()| io::stdin().read_line(&mut answer))
        .map_err(|error| CliError::io("cannot ask for a confirmation", error))?;
    match answer.trim_end_matches(['\n', '\r']) == word {
        true => Ok(()),
        false => Err(CliError::Usage("that is not the same, so nothing was changed".to_owned())),
    }
}
