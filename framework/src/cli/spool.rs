//! An export that has been read to its end and found sound, with its commits in a temporary file.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use foldhash::HashSet;
use serde::de::DeserializeOwned;

use super::audit::Audit;
use super::format::{Counts, ExportLine, ExportRecord};
use super::marks::Mark;
use super::problem::CliError;
use crate::domain::EntityKey;
use crate::store::{Stored, decode_record, encode_record, format};

/// The largest commit stays below it, even if each of its bytes needs an escape.
const LONGEST_LINE: usize = 16 * 1024 * 1024;
/// A message quotes no more of a line than this.
const LONGEST_REASON: usize = 400;

pub struct Spool {
    pub marks: Vec<Mark>,
    pub counts: Counts,
    file: File,
}

impl Spool {
    pub fn fill(input: impl Read) -> Result<Self, CliError> {
        let mut lines = JsonLines::new(input);
        match lines.next()? {
            Some(ExportRecord::Header(header)) => {
                format::readable(header.format.into())
                    .map_err(|reason| lines.bad(format_args!("it {reason}")))?;
            }
            Some(_) => return Err(lines.bad("the export's first line, its header, is missing")),
            None => return Err(CliError::Input("the input is empty".to_owned())),
        }

        let mut file = BufWriter::new(tempfile::tempfile().map_err(unspooled)?);
        let (mut audit, mut marks) = (Audit::default(), Vec::new());
        let promised = loop {
            match lines.next()? {
                Some(ExportRecord::Mark(mark)) => {
                    audit.mark(&mark).map_err(|flaw| lines.bad(flaw))?;
                    marks.push((lines.number, mark));
                }
                Some(ExportRecord::Commit(record)) => {
                    let stored = Stored::from(*record);
                    audit.commit(&stored, lines.number).map_err(|flaw| lines.bad(flaw))?;
                    write(&mut file, &stored).map_err(unspooled)?;
                }
                Some(ExportRecord::End(counts)) => break counts,
                Some(ExportRecord::Header(_)) => {
                    return Err(lines.bad("another export starts here"));
                }
                None => return Err(lines.bad("the input is cut short here: no `end` follows")),
            }
        };
        if let Some((number, flaw)) = audit.first_gap() {
            return Err(bad(format_args!("line {number}"), flaw));
        }
        audit.ends_whole().map_err(|flaw| lines.bad(flaw))?;
        let counts = audit.counts;
        if promised != counts {
            return Err(lines.bad(format!("the export had {promised}, but {counts} are here")));
        }
        if lines.next()?.is_some() {
            return Err(lines.bad("it comes after the export's `end`"));
        }
        for (number, mark) in &marks {
            audit.placed(mark).map_err(|flaw| bad(format_args!("line {number}"), flaw))?;
        }
        let file = file.into_inner().map_err(|error| unspooled(error.into_error()))?;
        let marks = marks.into_iter().map(|(_, mark)| mark).collect();
        Self { marks, counts, file }.with_purges_finished(&audit.purged)
    }

    /// Leaves these entities only their tombstones, since a purge that was cut short, or that ran
    /// during the export, may have left others. A store numbers events itself, from 1.
    fn with_purges_finished(self, purged: &HashSet<EntityKey>) -> Result<Self, CliError> {
        if purged.is_empty() {
            return Ok(self);
        }
        let mut file = BufWriter::new(tempfile::tempfile().map_err(unspooled)?);
        let mut counts = Counts { marks: self.counts.marks, ..Counts::default() };
        for stored in self.commits()? {
            let mut stored = stored?;
            if stored.commit.is_tombstone() {
                stored.version = stored.commit.event_count();
            } else if purged.contains(&stored.entity) {
                continue;
            }
            counts.add(&stored.commit);
            write(&mut file, &stored).map_err(unspooled)?;
        }
        let file = file.into_inner().map_err(|error| unspooled(error.into_error()))?;
        Ok(Self { counts, file, ..self })
    }

    /// One that is yet to be given these commits and marks.
    pub fn empty(counts: Counts) -> Result<Self, CliError> {
        Ok(Self { marks: Vec::new(), counts, file: tempfile::tempfile().map_err(unspooled)? })
    }

    pub fn extend<'a>(
        &mut self,
        mut all: impl Iterator<Item = &'a Stored>,
    ) -> Result<(), CliError> {
        let mut file = BufWriter::new(&self.file);
        let written = all.try_for_each(|stored| write(&mut file, stored));
        written.and_then(|()| file.flush()).map_err(unspooled)
    }

    /// The id of the exported store's vault, if it has had personal values.
    pub fn vault(&self) -> Option<Vec<u8>> {
        self.marks.iter().find_map(|mark| match mark {
            Mark::Other(other) => other.vault().map(<[u8]>::to_vec),
            _ => None,
        })
    }

    /// Its commits from the first, with the positions that they had in the exported store.
    pub fn commits(&self) -> Result<impl Iterator<Item = Result<Stored, CliError>>, CliError> {
        let mut file = BufReader::new(&self.file);
        file.rewind().map_err(unspooled)?;
        Ok((0..self.counts.commits).map(move |_| read(&mut file).map_err(unspooled)))
    }
}

fn write(file: &mut impl Write, stored: &Stored) -> io::Result<()> {
    let bytes = encode_record(&(&stored.entity, stored.position, stored.version, &stored.commit));
    file.write_all(&bytes.len().to_ne_bytes())?;
    file.write_all(&bytes)
}

fn read(file: &mut impl Read) -> io::Result<Stored> {
    let mut length = [0; size_of::<usize>()];
    file.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length).min(LONGEST_LINE)];
    file.read_exact(&mut bytes)?;
    let ((entity, position, version, commit), _) =
        decode_record(&bytes).map_err(io::Error::other)?;
    Ok(Stored::new(entity, position, version, commit))
}

fn unspooled(error: io::Error) -> CliError {
    let folder = std::env::temp_dir();
    let what = format!("cannot keep the input in {} (TMPDIR chooses another)", folder.display());
    CliError::io(what, error)
}

/// JSON Lines, in whichever encoding a shell has saved them.
pub struct JsonLines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    bytes: Vec<u8>,
    number: u64,
}

impl<R: Read> JsonLines<R> {
    pub fn new(input: R) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input: BufReader::new(text), bytes: Vec::new(), number: 0 }
    }

    fn next(&mut self) -> Result<Option<ExportRecord>, CliError> {
        match self.next_as::<ExportLine>()? {
            Some(line) if !line.is_intact() => Err(self.bad(
                "it has changed since it was exported, perhaps by a tool that rounds numbers; \
                 if the change is meant, remove the line's `check`",
            )),
            line => Ok(line.map(|line| line.record)),
        }
    }

    /// The next line that is not blank.
    pub fn next_as<T: DeserializeOwned>(&mut self) -> Result<Option<T>, CliError> {
        loop {
            self.bytes.clear();
            let mut input = (&mut self.input).take(LONGEST_LINE as u64 + 1);
            let read = input.read_until(b'\n', &mut self.bytes);
            if read.map_err(|error| CliError::io("cannot read the input", error))? == 0 {
                return Ok(None);
            }
            self.number += 1;
            if self.bytes.len() > LONGEST_LINE {
                return Err(self.bad(format!("it is longer than {} MiB", LONGEST_LINE >> 20)));
            }
            if !self.bytes.trim_ascii().is_empty() {
                return self.parse().map(Some);
            }
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, CliError> {
        let text = str::from_utf8(&self.bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| {
            self.bad("it is not text in UTF-8, nor in UTF-16 with a byte-order mark")
        })?;
        serde_json::from_str(text.trim_ascii_end()).map_err(|error| {
            let reason = error.to_string();
            let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
            if error.is_eof() {
                self.bad("it ends inside a record: the input is cut short, or needs `jq -c`")
            } else if reason == "trailing characters" {
                self.bad("more follows its record; each record needs a line, ending in LF or CRLF")
            } else {
                bad(format_args!("line {}, column {}", self.number, error.column().max(1)), reason)
            }
        })
    }

    pub fn bad(&self, reason: impl Display) -> CliError {
        bad(format_args!("line {}", self.number.max(1)), reason)
    }
}

fn bad(place: impl Display, reason: impl Display) -> CliError {
    let mut reason = reason.to_string();
    if reason.len() > LONGEST_REASON {
        // Its end says what was expected.
        let from = reason.floor_char_boundary(LONGEST_REASON / 2);
        let to = reason.ceil_char_boundary(reason.len() - LONGEST_REASON / 2);
        reason.replace_range(from..to, "…");
    }
    CliError::Input(format!("{place}: {reason}"))
}
