//! The export format: JSON Lines, each an object with one record and a check of it.

mod commit;
mod scalars;
mod tree;
mod typed;
mod value;

use std::fmt;

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};

pub(crate) use self::commit::CommitRecord;
pub use self::scalars::{Base64, Text};
pub use self::value::ExportedValue;
use super::marks::Mark;
use crate::store::Commit;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportRecord {
    #[serde(rename = "evenfold")]
    Header(ExportHeader),
    Commit(Box<CommitRecord>),
    End(Counts),
    #[serde(untagged)]
    Mark(Mark),
}

/// It takes unknown fields, so that a newer format is refused as such.
#[derive(Serialize, Deserialize)]
pub struct ExportHeader {
    pub format: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counts {
    pub commits: u64,
    pub events: u64,
    pub marks: u64,
}

impl Counts {
    pub fn add(&mut self, commit: &Commit) {
        self.commits += 1;
        self.events += commit.event_count();
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (commits, events) = (noun(self.commits, "commit"), noun(self.events, "event"));
        write!(f, "{commits}, {events} and {}", noun(self.marks, "mark"))
    }
}

#[derive(Serialize)]
pub struct ExportLine {
    #[serde(flatten)]
    pub record: ExportRecord,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<String>,
}

impl ExportLine {
    pub fn new(record: ExportRecord) -> Self {
        let has_content = matches!(record, ExportRecord::Commit(_) | ExportRecord::Mark(_));
        Self { check: has_content.then(|| check_of(&record)), record }
    }

    /// Whether it still says what it said when it was written, or makes no such claim.
    pub fn is_intact(&self) -> bool {
        self.check.as_ref().is_none_or(|check| check.eq_ignore_ascii_case(&check_of(&self.record)))
    }
}

/// It is taken over what the record means, so that spacing, escapes and order do not count.
fn check_of(record: &ExportRecord) -> String {
    let bytes = rmp_serde::to_vec_named(record).expect("MessagePack holds all that JSON does");
    format!("{:08x}", crc32fast::hash(&bytes))
}

impl<'de> Deserialize<'de> for ExportLine {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(LineVisitor)
    }
}

/// Serde's own flattening would pass over a misspelt `check`, and lose the column of an error.
struct LineVisitor;

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum LineField {
    Evenfold,
    Bookmark,
    Handler,
    DeadLetter,
    Discarded,
    Mark,
    Commit,
    End,
    Check,
}

impl<'de> de::Visitor<'de> for LineVisitor {
    type Value = ExportLine;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, as `evenfold export` writes one on each line")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ExportLine, A::Error> {
        let (mut found, mut check) = (None, None);
        while let Some(field) = map.next_key()? {
            let record = match field {
                LineField::Evenfold => ExportRecord::Header(map.next_value()?),
                LineField::Bookmark => ExportRecord::Mark(Mark::Bookmark(map.next_value()?)),
                LineField::Handler => ExportRecord::Mark(Mark::Handler(map.next_value()?)),
                LineField::DeadLetter => ExportRecord::Mark(Mark::DeadLetter(map.next_value()?)),
                LineField::Discarded => ExportRecord::Mark(Mark::Discarded(map.next_value()?)),
                LineField::Mark => ExportRecord::Mark(Mark::Other(map.next_value()?)),
                LineField::Commit => ExportRecord::Commit(map.next_value()?),
                LineField::End => ExportRecord::End(map.next_value()?),
                LineField::Check if check.is_some() => {
                    return Err(de::Error::duplicate_field("check"));
                }
                LineField::Check => {
                    check = map.next_value()?;
                    continue;
                }
            };
            if found.replace(record).is_some() {
                return Err(de::Error::custom("the object holds two records"));
            }
        }
        Ok(ExportLine {
            record: found.ok_or_else(|| de::Error::custom("there is no record"))?,
            check,
        })
    }
}
