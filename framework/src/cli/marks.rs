//! The runtime's marks, taken apart so that the positions in them can be shown and replaced.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::{Base64, Text};
use crate::base::Failure;
use crate::domain::{EntityKey, Position, Slice, Slices, Timestamp};
use crate::handler::{DeadLetter, Fed, Resolution};
use crate::journal::Purges;
use crate::store::mark::{
    ALIAS, APP, BOOKMARK, DEAD, DISCARDED, HANDLER, LEASE, MODEL, PROGRAM, PURGES, SELECTIONS,
    VAULT,
};
use crate::store::{Checkpoints, Marks, StoreError, StoreErrorKind, encode_record, read_mark};

/// How often marks are read again because dead letters changed meanwhile.
const MOST_REREADS: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Bookmark(Bookmark),
    Handler(ExportedHandler),
    DeadLetter(ExportedDeadLetter),
    Discarded(Discarded),
    /// One that an application has put in the store itself, which travels as it is; or the record of a
    /// read model; or the vault's id.
    #[serde(rename = "mark")]
    Other(Other),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bookmark {
    pub name: String,
    pub position: Text<Position>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportedHandler {
    pub name: String,
    pub checkpoints: Vec<ExportedCheckpoint>,
}

/// The checkpoint of the slices from the first to the last of a pair.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportedCheckpoint {
    slices: (u16, u16),
    pub position: Text<Position>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportedDeadLetter {
    pub handler: String,
    pub key: String,
    pub position: Text<Position>,
    pub index: u32,
    pub aggregate: String,
    pub id: String,
    pub reason: String,
    pub parked_at: Text<Timestamp>,
    #[serde(rename = "verdict", default, skip_serializing_if = "Option::is_none")]
    resolution: Option<Resolution>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discarded {
    pub handler: String,
    pub key: String,
    pub position: Text<Position>,
    index: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Other {
    name: String,
    base64: Base64,
}

impl Other {
    /// What it holds, if it is the record of a read model.
    pub fn fed(&self) -> Option<Fed> {
        self.name.starts_with(MODEL).then(|| read_mark(&self.name, &self.base64.0).ok())?
    }

    /// The vault's id, if it is the mark that names the vault.
    pub fn vault(&self) -> Option<&[u8]> {
        (self.name == VAULT).then_some(&self.base64.0)
    }

    /// What it holds, if it is the record of purges.
    fn purges(&self) -> Option<Purges> {
        (self.name == PURGES).then(|| Purges::decode(Some(&self.base64.0)).ok())?
    }
}

/// The marks as they were at one moment, or as a crash could have left them.
///
/// A store lists marks one by one. So those of parked keys are read before and after the others,
/// and if they are the same, they held when each checkpoint was read. If they keep changing, the
/// later reading is taken: with an earlier one, a checkpoint could have passed a missing letter.
pub async fn read_all(marks: &dyn Marks) -> Result<Vec<Mark>, StoreError> {
    let parked = async || {
        Ok::<_, StoreError>([marks.list(DEAD).await?, marks.list(DISCARDED).await?].concat())
    };
    let (mut before, mut all) = (parked().await?, BTreeMap::new());
    for _ in 0..MOST_REREADS {
        all = BTreeMap::from_iter(marks.list("").await?);
        let after = parked().await?;
        if std::mem::replace(&mut before, after) == before {
            break;
        }
    }
    // The first app on another store writes its own leases, aliases and record of the program.
    all.retain(|name, _| {
        ![DEAD, DISCARDED, LEASE, ALIAS, PROGRAM, SELECTIONS]
            .iter()
            .any(|kind| name.starts_with(kind))
    });
    all.extend(before);
    all.into_iter().map(|(name, value)| Mark::decode(name, value)).collect()
}

impl Mark {
    pub fn decode(name: String, value: Vec<u8>) -> Result<Self, StoreError> {
        let damaged =
            || StoreErrorKind::Damaged.because(format_args!("the mark {name:?} does not decode"));
        let split = |rest: &str| {
            rest.split_once('/').map(|(handler, key)| (handler.to_owned(), key.to_owned()))
        };
        Ok(if let Some(rest) = name.strip_prefix(BOOKMARK) {
            let position = Text(read_mark(&name, &value)?);
            Self::Bookmark(Bookmark { name: rest.to_owned(), position })
        } else if let Some(rest) = name.strip_prefix(HANDLER) {
            let checkpoints = Checkpoints::from_bytes(&value).map_err(|_| damaged())?;
            let runs =
                checkpoints.within(Slices::ALL).map(|(slices, position)| ExportedCheckpoint {
                    slices: (slices.start, slices.end - 1),
                    position: Text(position),
                });
            Self::Handler(ExportedHandler { name: rest.to_owned(), checkpoints: runs.collect() })
        } else if let Some(rest) = name.strip_prefix(DEAD) {
            let (handler, key) = split(rest).ok_or_else(damaged)?;
            let DeadLetter { key: _, failure, index, parked_at, resolution } =
                read_mark(&name, &value)?;
            Self::DeadLetter(ExportedDeadLetter {
                handler,
                key,
                position: Text(failure.position),
                index: index.try_into().map_err(|_| damaged())?,
                aggregate: failure.entity.aggregate().to_owned(),
                id: failure.entity.id().to_owned(),
                reason: failure.reason,
                parked_at: Text(parked_at),
                resolution,
            })
        } else if let Some(rest) = name.strip_prefix(DISCARDED) {
            let (handler, key) = split(rest).ok_or_else(damaged)?;
            let (position, index) = read_mark(&name, &value)?;
            Self::Discarded(Discarded { handler, key, position: Text(position), index })
        } else {
            Self::Other(Other { name, base64: Base64(value) })
        })
    }

    /// The name under which it is stored.
    pub fn name(&self) -> String {
        match self {
            Self::Bookmark(Bookmark { name, .. }) => format!("{BOOKMARK}{name}"),
            Self::Handler(ExportedHandler { name, .. }) => format!("{HANDLER}{name}"),
            Self::DeadLetter(ExportedDeadLetter { handler, key, .. }) => {
                format!("{DEAD}{handler}/{key}")
            }
            Self::Discarded(Discarded { handler, key, .. }) => {
                format!("{DISCARDED}{handler}/{key}")
            }
            Self::Other(Other { name, .. }) => name.clone(),
        }
    }

    /// Whether the first release would refuse it, or the commits that come with it.
    pub fn needs_format_2(&self) -> bool {
        let Self::Other(other) = self else { return false };
        other.fed().is_some() || other.vault().is_some() || other.purges().is_some()
    }

    pub fn positions(&self) -> Vec<Position> {
        match self {
            Self::Bookmark(Bookmark { position, .. })
            | Self::DeadLetter(ExportedDeadLetter { position, .. })
            | Self::Discarded(Discarded { position, .. }) => vec![position.0],
            Self::Handler(handler) => handler.checkpoints.iter().map(|it| it.position.0).collect(),
            Self::Other(other) => match other.purges() {
                Some(mut purges) => purges.positions_mut().map(|position| *position).collect(),
                None => other.fed().map(|fed| fed.through).into_iter().collect(),
            },
        }
    }

    /// Its stored value, with each position replaced. It must have passed [`check`](Self::check).
    pub fn value(&self, moved: impl Fn(Position) -> Position) -> Vec<u8> {
        match self {
            Self::Bookmark(bookmark) => encode_record(&moved(bookmark.position.0)),
            Self::Handler(handler) => {
                let raise = |all: Checkpoints, &ExportedCheckpoint { slices: (start, last), ref position }| {
                    all.raised(Slices { start, end: last + 1 }, moved(position.0))
                };
                handler.checkpoints.iter().fold(Checkpoints::default(), raise).to_bytes()
            }
            Self::DeadLetter(letter) => encode_record(&DeadLetter {
                key: letter.key.clone(),
                failure: Failure {
                    name: letter.handler.clone(),
                    position: moved(letter.position.0),
                    entity: EntityKey::new(&letter.aggregate, &letter.id),
                    reason: letter.reason.clone(),
                    is_unreadable: false,
                },
                index: letter.index as usize,
                parked_at: letter.parked_at.0,
                resolution: letter.resolution,
            }),
            Self::Discarded(it) => encode_record(&(moved(it.position.0), it.index as usize)),
            Self::Other(other) => match (other.fed(), other.purges()) {
                (Some(fed), _) => encode_record(&fed.imported(moved)),
                (_, Some(mut purges)) => {
                    purges.positions_mut().for_each(|position| *position = moved(*position));
                    encode_record(&purges)
                }
                (None, None) => other.base64.0.clone(),
            },
        }
    }

    /// Refuses what its fields can say, but its stored form cannot.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Handler(ExportedHandler { checkpoints, .. }) => {
                let end =
                    checkpoints.iter().try_fold(0, |next, ExportedCheckpoint { slices, .. }| {
                        (slices.0 == next && (next..Slice::COUNT).contains(&slices.1))
                            .then(|| slices.1 + 1)
                    });
                if end != Some(Slice::COUNT) {
                    return Err("its checkpoints must cover the slices 0 to 1023 in order".into());
                }
            }
            // The tool of an earlier release exports these, and they hold no position.
            Self::Other(Other { name, .. })
                if [PROGRAM, ALIAS, SELECTIONS].iter().any(|kind| name.starts_with(kind)) => {}
            Self::Other(other) if other.fed().is_some() || other.vault().is_some() => {}
            Self::Other(other) if other.purges().is_some() => {}
            // A later release may keep positions under such a name, and those must be translated.
            Self::Other(Other { name, .. }) if !name.starts_with(APP) => {
                return Err(format!(
                    "the name {name:?} is Evenfold's own: an application's start with {APP:?}"
                ));
            }
            _ => {}
        }
        Ok(())
    }
}
