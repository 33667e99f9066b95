//! What follows from the difference between two shapes of one part of a program.

use std::collections::BTreeMap;

use super::Finding;
use crate::journal::{PartKind, ProgramPart};

/// The findings for a part whose lines were `before`, if it was there, and differ `now`.
pub(crate) fn findings(
    part: &ProgramPart,
    before: Option<&[String]>,
    now: &[String],
) -> Vec<Finding> {
    let name = part.name.clone();
    let Some(before) = before else {
        return match part.kind {
            PartKind::View => vec![Finding::NewView { name }],
            PartKind::Handler => vec![Finding::NewHandler { name }],
            _ => Vec::new(),
        };
    };
    let changes = difference(before, now);
    match part.kind {
        PartKind::View => vec![Finding::ViewRebuilt { name, changes }],
        PartKind::Handler => vec![Finding::HandlerChanged { name, changes }],
        PartKind::State => vec![Finding::SnapshotsPassedOver { aggregate: name, changes }],
        PartKind::Events | PartKind::Found => {
            let problem = |event| Finding::FieldsReordered { aggregate: name.clone(), event };
            let mut all: Vec<_> = reordered(before, now).into_iter().map(problem).collect();
            all.push(Finding::EventsChanged { aggregate: name, changes });
            all
        }
    }
}

fn difference(before: &[String], now: &[String]) -> Vec<String> {
    let gone = before.iter().filter(|line| !now.contains(line)).map(|line| format!("- {line}"));
    let new = now.iter().filter(|line| !before.contains(line)).map(|line| format!("+ {line}"));
    gone.chain(new).collect()
}

/// The events that were stored in bincode, and have a field or a variant in another's place.
/// They may well decode, to other values.
fn reordered(before: &[String], now: &[String]) -> Vec<String> {
    /// The paths of each name and revision, in order.
    fn paths(lines: &[String]) -> BTreeMap<(&str, u16), Vec<&str>> {
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for (name, rest) in lines.iter().filter_map(|line| line.split_once('/')) {
            let path = rest.trim_start_matches(|letter: char| letter.is_ascii_digit());
            let revision = rest[..rest.len() - path.len()].parse().unwrap_or(0);
            let path = path.rsplit_once(": ").map_or(path, |(path, _)| path);
            events.entry((name, revision)).or_default().push(path);
        }
        events
    }
    if before.first().is_none_or(|codec| codec != "codec: Bincode") {
        return Vec::new();
    }
    let (before, now) = (paths(before), paths(now));
    let is_reordered = |(event, old): &(&(&str, u16), &Vec<&str>)| {
        let Some(new) = now.get(*event) else { return false };
        // A variant that is added at the end of its enum moves only the lines of later fields.
        let common = |of: &[&str], with: &[&str]| -> Vec<String> {
            of.iter().filter(|path| with.contains(path)).map(|path| (*path).to_owned()).collect()
        };
        common(old, new) != common(new, old) || has_displaced_variant(old, new)
    };
    before.iter().filter(is_reordered).map(|((name, _), _)| (*name).to_owned()).collect()
}

/// Whether some variant of a nested enum has another number than it had.
fn has_displaced_variant(old: &[&str], new: &[&str]) -> bool {
    fn variants<'a>(paths: &[&'a str]) -> BTreeMap<&'a str, Vec<&'a str>> {
        let mut enums = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            for (at, _) in path.match_indices("::") {
                let name = path[at + 2..].split(['.', ':', '?', '[', '{']).next().unwrap_or("");
                let names = enums.entry(&path[..at]).or_default();
                if names.last() != Some(&name) {
                    names.push(name);
                }
            }
        }
        enums
    }
    let new = variants(new);
    variants(old).iter().any(|(place, old)| {
        let now = |name| new.get(place)?.iter().position(|other| other == name);
        old.iter().enumerate().any(|(number, name)| now(name).is_some_and(|now| now != number))
    })
}
