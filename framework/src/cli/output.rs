//! All that the tool prints. Stored text goes through here, so that it cannot steer a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::problem::CliError;

pub struct Output {
    pub is_json: bool,
    stdout: BufWriter<StdoutLock<'static>>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, stdout: BufWriter::with_capacity(64 * 1024, io::stdout().lock()) }
    }

    pub fn line(&mut self, text: impl Display) -> Result<(), CliError> {
        writeln!(self.stdout, "{}", tame(text.to_string().trim_end_matches(' '))).map_err(unwritten)
    }

    /// Prints a line of JSON in printable ASCII, which no terminal obeys and no code page alters.
    pub fn json(&mut self, value: &impl Serialize) -> Result<(), CliError> {
        let text = serde_json::to_string(value).map_err(|error| unwritten(error.into()))?;
        let (mut rest, out) = (text.as_str(), &mut self.stdout);
        let mut write = || {
            // What needs an escape can only be inside a string.
            while let Some(at) = rest.bytes().position(|byte| byte > b'~') {
                out.write_all(&rest.as_bytes()[..at])?;
                let mut signs = rest[at..].chars();
                for unit in signs.next().unwrap_or_default().encode_utf16(&mut [0; 2]) {
                    write!(out, "\\u{unit:04x}")?;
                }
                rest = signs.as_str();
            }
            writeln!(out, "{rest}")
        };
        write().map_err(unwritten)
    }

    /// Prints a command's result in the form that was asked for.
    pub fn result(&mut self, value: &impl Serialize, text: impl Display) -> Result<(), CliError> {
        if self.is_json { self.json(value) } else { self.line(text) }
    }

    /// Prints aligned columns after a blank line, unless there are no rows.
    pub fn table<const N: usize>(
        &mut self,
        titles: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result<(), CliError> {
        let mut all = vec![titles.map(str::to_owned)];
        all.extend(rows.into_iter().map(|row| row.map(|cell| tame(&cell))));
        if all.len() == 1 {
            return Ok(());
        }
        let widths: [usize; N] = std::array::from_fn(|column| {
            all.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(40)
        });
        self.line("")?;
        all.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.line(cells.collect::<String>())
        })
    }

    pub fn flush(&mut self) -> Result<(), CliError> {
        self.stdout.flush().map_err(unwritten)
    }

    pub fn is_terminal(&self) -> bool {
        self.stdout.get_ref().is_terminal()
    }
}

fn unwritten(error: io::Error) -> CliError {
    match error.kind() {
        io::ErrorKind::BrokenPipe => CliError::ReaderLeft,
        _ => CliError::io("cannot write the output", error),
    }
}

/// Says something on standard error that is no failure.
pub fn note(text: impl Display) {
    let _nobody_is_left_to_tell = writeln!(io::stderr(), "note: {}", tame(&text.to_string()));
}

/// Escapes what moves the cursor, starts a control sequence or turns the direction of writing.
pub fn tame(text: &str) -> String {
    let mut tamed = String::with_capacity(text.len());
    for sign in text.chars() {
        match sign {
            '\u{61c}' | '\u{200e}' | '\u{200f}' => tamed.extend(sign.escape_unicode()),
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                tamed.extend(sign.escape_unicode())
            }
            _ if sign.is_control() => tamed.extend(sign.escape_default()),
            _ => tamed.push(sign),
        }
    }
    tamed
}

/// A bar on standard error, or a spinner if the length is unknown. It shows only on a terminal,
/// and goes when it is dropped.
pub fn progress(doing: &'static str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::new_spinner(), "{msg} {spinner} {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).expect("both templates are well formed");
    let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    if length.is_none() && !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
