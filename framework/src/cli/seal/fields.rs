//! Finding in a commit the fields that the rules name, and replacing them.

use std::ops::Range;

use super::rule::Rule;
use super::spans::ValueSpan;
use crate::domain::Codec;
use crate::domain::personal::{Plaintext, Sealed};
use crate::store::{Commit, KeyedOutcome, Stored};

pub struct FieldToSeal {
    /// The index of the rule that names it.
    pub rule: usize,
    pub subject: String,
    /// Which of the commit's [`values`] has it, and where.
    value: usize,
    span: Range<usize>,
    codec: Codec,
}

/// What a rule has met.
#[derive(Default, Clone, Copy)]
pub struct RuleCounts {
    pub sealed: u64,
    pub already_sealed: u64,
    /// Events, timers or replies that lack its field.
    pub lacking: u64,
}

/// Each with the name by which a rule knows it.
fn values(commit: &mut Commit) -> Vec<(&str, Codec, &mut Vec<u8>)> {
    let events = commit.events.iter_mut().filter(|event| event.flags == 0);
    let events = events.map(|event| (event.name.as_str(), event.codec, &mut event.payload));
    let timers = commit.timers.iter_mut().flat_map(|timer| &mut timer.set);
    let timers = timers.map(|set| ("@timer", set.codec, &mut set.command));
    let outcome = commit.keyed.iter_mut().map(|keyed| {
        let name = if keyed.outcome == KeyedOutcome::Replied { "@reply" } else { "@rejection" };
        (name, keyed.codec, &mut keyed.value)
    });
    events.chain(timers).chain(outcome).collect()
}

/// The fields to seal, in the order of their bytes. Only a store that `has_vault` can have sealed
/// values; in any other, text that looks like one is a user's text.
pub fn find(
    stored: &mut Stored,
    rules: &[Rule],
    has_vault: bool,
    tallies: &mut [RuleCounts],
) -> Result<Vec<FieldToSeal>, String> {
    let (Stored { entity, position, commit, .. }, mut all) = (stored, Vec::new());
    for (value, (name, codec, bytes)) in values(commit).into_iter().enumerate() {
        let refuse = |rule: usize, reason: &str| {
            format!("--seal {}: in {name} of {entity} at {position}, {reason}", rules[rule])
        };
        let (mut fields, mut sources) = (Vec::new(), Vec::new());
        for (at, rule) in rules.iter().enumerate() {
            if (&*rule.aggregate, &*rule.name) != (entity.aggregate(), name) {
                continue;
            }
            let root = ValueSpan::root(codec, bytes).map_err(|reason| refuse(at, &reason))?;
            let (targets, is_lacking) =
                rule.targets(root, entity.id()).map_err(|reason| refuse(at, &reason))?;
            tallies[at].lacking += u64::from(is_lacking);
            for target in targets {
                let (span, codec) = (target.span, root.codec);
                if has_vault && is_sealed(codec, &bytes[span.clone()]) {
                    tallies[at].already_sealed += 1;
                    continue;
                }
                if has_vault && !Sealed::find_all(&bytes[span.clone()], None).is_empty() {
                    return Err(refuse(at, "the field has a personal value inside"));
                }
                tallies[at].sealed += 1;
                sources.extend(target.sources.into_iter().map(|span| (at, span)));
                fields.push(FieldToSeal { rule: at, subject: target.subject, value, span, codec });
            }
        }
        fields.sort_by_key(|field| field.span.start);
        if let Some(pair) = fields.windows(2).find(|pair| pair[0].span.end > pair[1].span.start) {
            let reason = format!("the field overlaps that of {}", rules[pair[0].rule]);
            return Err(refuse(pair[1].rule, &reason));
        }
        for (rule, source) in sources {
            let next = fields.partition_point(|field| field.span.end <= source.start);
            if fields.get(next).is_some_and(|field| field.span.contains(&source.start)) {
                let reason =
                    "the subject is itself to be sealed, but an erasure stores it in clear";
                return Err(refuse(rule, reason));
            }
        }
        all.extend(fields);
    }
    Ok(all)
}

fn is_sealed(codec: Codec, bytes: &[u8]) -> bool {
    codec.decode::<String>(bytes).is_ok_and(|text| Sealed::parse(&text).is_some())
}

/// Puts what `seal` gives in the place of each field that [`find`] has found in this commit.
pub fn replace(
    commit: &mut Commit,
    fields: &[FieldToSeal],
    mut seal: impl FnMut(&FieldToSeal, Plaintext) -> Result<Sealed, String>,
) -> Result<(), String> {
    let mut values = values(commit);
    for fields in fields.chunk_by(|first, second| first.value == second.value) {
        let (old, mut new, mut copied) = (&mut *values[fields[0].value].2, Vec::new(), 0);
        for field in fields {
            let sealed = seal(field, Plaintext::new(field.codec, &old[field.span.clone()]))?;
            new.extend_from_slice(&old[copied..field.span.start]);
            new.extend(field.codec.encoder().encode(&sealed.as_str())?);
            copied = field.span.end;
        }
        new.extend_from_slice(&old[copied..]);
        *old = new;
    }
    Ok(())
}
