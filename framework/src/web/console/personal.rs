//! Personal values in the commits, states and rows that the console shows.
//!
//! A placeholder is a bare word in angle brackets. That is no JSON, so no stored text can pass for one.

use foldhash::HashMap;
use futures::future::{BoxFuture, try_join_all};
use serde_json::Value;

use super::ConsoleShared;
use crate::base::Error;
use crate::domain::personal::Sealed;
use crate::journal::replace_sealed;
use crate::personal::PersonalData;

/// Replaces the sealed values in what [`commit`](super::history::commit) has given.
pub(super) async fn show(shared: &ConsoleShared, commits: &mut [Value]) -> Result<(), Error> {
    replace(shared, commits.iter_mut().flat_map(stored_values).collect()).await
}

/// The same in what [`value::show`](super::value::show) has given.
pub(super) fn show_values<'a>(
    shared: &'a ConsoleShared,
    values: impl IntoIterator<Item = &'a mut Value>,
) -> BoxFuture<'a, Result<(), Error>> {
    let texts = values.into_iter().filter_map(|value| match value.get_mut("json") {
        Some(Value::String(json)) => Some(json),
        _ => None,
    });
    Box::pin(replace(shared, texts.collect()))
}

async fn replace(shared: &ConsoleShared, mut texts: Vec<&mut String>) -> Result<(), Error> {
    let mut opened = HashMap::default();
    if shared.opens_values && shared.app.0.entities.keyring().is_some() {
        let mut values = Vec::new();
        for text in &texts {
            replace_sealed(text, |sealed| {
                values.push(sealed);
                String::new()
            });
        }
        let shown = open(&shared.app.personal(), &values).await?;
        opened.extend(values.into_iter().zip(shown));
    }
    for text in &mut texts {
        let show = |sealed| opened.get(&sealed).map_or("<sealed>", String::as_str).to_owned();
        **text = replace_sealed(text, show);
    }
    Ok(())
}

/// The JSON of a commit's events, timers and reply.
fn stored_values(commit: &mut Value) -> Vec<&mut String> {
    let mut values = Vec::new();
    for (name, part) in commit.as_object_mut().into_iter().flatten() {
        let (items, path) = match (name.as_str(), part) {
            ("events", Value::Array(events)) => (&mut events[..], "/fields/json"),
            ("timers", Value::Array(timers)) => (&mut timers[..], "/set/command/json"),
            ("keyed", keyed) => (std::slice::from_mut(keyed), "/value/json"),
            _ => continue,
        };
        values.extend(items.iter_mut().filter_map(|item| match item.pointer_mut(path) {
            Some(Value::String(json)) => Some(json),
            _ => None,
        }));
    }
    values
}

/// A value that does not open, as when its key is lost, hides no other.
async fn open(personal: &PersonalData, values: &[Sealed]) -> Result<Vec<String>, Error> {
    let shown = |json: Option<String>| json.unwrap_or_else(|| "<erased>".to_owned());
    match personal.open_as_json(values).await {
        Err(Error::Invalid(_)) => {}
        opened => return Ok(opened?.into_iter().map(shown).collect()),
    }
    try_join_all(values.chunks(1).map(|value| async move {
        match personal.open_as_json(value).await {
            Err(Error::Invalid(_)) => Ok("<unreadable>".to_owned()),
            opened => Ok(shown(opened?.pop().flatten())),
        }
    }))
    .await
}
