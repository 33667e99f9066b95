//! Finding all that the journal holds about a subject.

use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::PersonalData;
use crate::base::{Error, Obstacle};
use crate::domain::personal::{KeyName, Sealed, check_subject};
use crate::domain::{Codec, EntityKey, Position, Timestamp};
use crate::journal::{JournalScan, plain};
use crate::store::Stored;

/// Something stored that has a personal value about a subject.
#[derive(Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Held {
    /// The entity that stored it.
    pub entity: EntityKey,
    /// Its commit's place in the journal.
    pub position: Position,
    /// When it happened.
    pub time: Timestamp,
    /// An event's name, or `timer` or `reply`.
    pub name: String,
    /// Its fields, with this subject's values opened, and `null` for other subjects'. Bincode cannot
    /// be read without its type, so there it is a list of this subject's values.
    pub fields: Value,
}

/// Leaves out the fields.
impl std::fmt::Debug for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut held = f.debug_struct("Held");
        held.field("entity", &self.entity).field("position", &self.position);
        held.field("name", &self.name).finish_non_exhaustive()
    }
}

/// Each with its fields still sealed, and with the subject's values among them.
fn find(
    Stored { entity, position, commit, .. }: &Stored,
    key: &KeyName,
) -> Vec<(Held, Vec<Sealed>)> {
    let events = commit.events.iter().map(|it| (it.name.as_str(), it.codec, &it.payload));
    let timers = commit.timers.iter().flat_map(|change| &change.set);
    let timers = timers.map(|timer| ("timer", timer.codec, &timer.command));
    let reply = commit.keyed.iter().map(|keyed| ("reply", keyed.codec, &keyed.value));
    let held = |(name, codec, payload): (&str, Codec, &Vec<u8>)| {
        let values = Some(Sealed::find_all(payload, Some(key))).filter(|it| !it.is_empty())?;
        let fields = plain(codec, payload).ok().and_then(|it| serde_json::from_str(it.get()).ok());
        let fields = fields.unwrap_or_else(|| values.iter().map(Sealed::as_str).collect());
        let (entity, name) = (entity.clone(), name.to_owned());
        Some((
            Held { entity, position: *position, time: commit.happened_at(), name, fields },
            values,
        ))
    };
    events.chain(timers).chain(reply).filter_map(held).collect()
}

/// Puts each opened value in its place, and `null` in that of any other sealed one.
fn fill(fields: &mut Value, opened: &foldhash::HashMap<&str, &str>) {
    match fields {
        Value::String(text) if Sealed::parse(text).is_some() => {
            let json = opened.get(text.as_str()).and_then(|json| serde_json::from_str(json).ok());
            *fields = json.unwrap_or_default();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, opened)),
        Value::Object(members) => members.values_mut().for_each(|member| fill(member, opened)),
        _ => {}
    }
}

impl PersonalData {
    pub(super) fn search(&self, subject: String) -> BoxFuture<'_, Result<Vec<Held>, Error>> {
        let personal = self.clone();
        self.run(move |keyring| async move {
            check_subject(&subject)?;
            let (journal, key) = (&keyring.node.store.journal, keyring.vault.key_name(&subject));
            let mut scan = JournalScan::to_end(&**journal, Position::START).await?;
            let mut found = Vec::new();
            while let Some(page) = scan.next_page().await? {
                let search = move || Vec::from_iter(page.iter().flat_map(|it| find(it, &key)));
                found.extend(spawn_blocking(search).await.map_err(|_| Obstacle::Stopped)?);
            }

            // They are opened last, so that an erasure during the search hides them all.
            let values: Vec<_> = found.iter().flat_map(|(_, values)| values.clone()).collect();
            let texts = personal.open_as_json(&values).await?;
            let opened = values.iter().zip(&texts);
            let opened: foldhash::HashMap<_, _> =
                opened.filter_map(|(it, json)| Some((it.as_str(), json.as_deref()?))).collect();
            found.retain(|(_, values)| values.iter().any(|it| opened.contains_key(it.as_str())));
            found.iter_mut().for_each(|(held, _)| fill(&mut held.fields, &opened));
            Ok(found.into_iter().map(|(held, _)| held).collect())
        })
    }
}
