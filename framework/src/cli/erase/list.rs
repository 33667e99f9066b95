//! The list of erasures as JSON Lines: a header, the subjects, and an end with their count.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::num::NonZeroU16;

use serde::Deserialize;
use serde_json::json;

use crate::cli::output::Output;
use crate::cli::problem::CliError;
use crate::cli::spool::JsonLines;
use crate::domain::personal::check_subject;

const FORMAT: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ListLine {
    EvenfoldErasures(ListHeader),
    Erased(ListedErasure),
    End(ListEnd),
}

/// It takes unknown fields, so that a newer format is refused as such.
#[derive(Deserialize)]
struct ListHeader {
    format: u32,
    vault: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedErasure {
    subject: String,
    generation: NonZeroU16,
    check: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListEnd {
    subjects: usize,
}

pub struct ErasedSubject {
    pub subject: String,
    pub generation: NonZeroU16,
}

/// A subject that some tool has altered would stay readable, and another might be erased for it.
fn check_of(subject: &str, generation: u16) -> String {
    format!("{:08x}", crc32fast::hash(format!("{generation} {subject}").as_bytes()))
}

pub fn write(
    vault: &[u8],
    erased: BTreeMap<String, u16>,
    output: &mut Output,
) -> Result<(), CliError> {
    let header = json!({ "format": FORMAT, "vault": hex::encode(vault) });
    output.json(&json!({ "evenfold_erasures": header }))?;
    for (subject, &generation) in &erased {
        let check = check_of(subject, generation);
        let line = json!({ "subject": subject, "generation": generation, "check": check });
        output.json(&json!({ "erased": line }))?;
    }
    output.json(&json!({ "end": { "subjects": erased.len() } }))
}

/// Reads all of standard input, which must be a list for the store with this vault.
pub fn read(vault: &[u8]) -> Result<Vec<ErasedSubject>, CliError> {
    if io::stdin().is_terminal() {
        let reason =
            "the list is read from standard input: evenfold erasures apply LOCATION < FILE";
        return Err(CliError::Usage(reason.to_owned()));
    }
    let mut lines = JsonLines::new(io::stdin().lock());
    let Some(ListLine::EvenfoldErasures(header)) = lines.next_as()? else {
        return Err(lines.bad("the first line of a list of erasures, its header, is missing"));
    };
    if header.format != FORMAT {
        let format = header.format;
        return Err(lines.bad(format_args!("it has format {format}, and this tool reads {FORMAT}")));
    }
    if header.vault.is_some_and(|id| !id.eq_ignore_ascii_case(&hex::encode(vault))) {
        return Err(CliError::Usage(
            "the list is another store's; if its subjects are this store's too, \
             remove `vault` from its first line"
                .to_owned(),
        ));
    }
    let mut list = Vec::new();
    let ListEnd { subjects } = loop {
        match lines.next_as()? {
            Some(ListLine::Erased(ListedErasure { subject, generation, check })) => {
                check_subject(&subject).map_err(|invalid| lines.bad(invalid))?;
                let own = check_of(&subject, generation.get());
                if check.is_some_and(|check| !check.eq_ignore_ascii_case(&own)) {
                    return Err(lines.bad(
                        "it has changed since it was exported; if that is meant, remove its `check`",
                    ));
                }
                list.push(ErasedSubject { subject, generation });
            }
            Some(ListLine::End(end)) => break end,
            Some(ListLine::EvenfoldErasures(_)) => {
                return Err(lines.bad("another list starts here"));
            }
            None => return Err(lines.bad("the input is cut short here: no `end` follows")),
        }
    };
    if subjects != list.len() {
        let found = list.len();
        return Err(
            lines.bad(format_args!("the list had {subjects} subjects, but {found} are here"))
        );
    }
    match lines.next_as::<ListLine>()? {
        Some(_) => Err(lines.bad("it comes after the list's `end`")),
        None => Ok(list),
    }
}
