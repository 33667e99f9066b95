//! The messages that store an append.
//!
//! Each run of one entity's commits is a message on that entity's subject, and the entity's first
//! message carries its expectation. An entity that was only read gets a *check*: a message on a
//! subject of no entity, which carries the expectation instead. Checks come first, so that the
//! journal always ends in a commit. A tombstone has a message to itself, since only whole messages
//! can be purged.

use std::collections::HashSet;

use async_nats::HeaderMap;

use super::part::{self, AppendPart};
use super::record::{self, MessageHeader};
use super::stream::Stream;
use super::subject;
use super::write::{OutgoingMessage, expecting};
use crate::domain::{EntityKey, Position, limits};
use crate::store::framing::encode_record;
use crate::store::{Append, AtomicAppend, Commit, Head, Outcome, StoreErrorKind, format};

/// The one token of the subject of checks. An entity's subject has two.
pub(super) const CHECKS: &str = "check";
const EXPECTED_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence-Subject";
/// The first format with checks, and with several messages of one entity in an append.
const CHECKS_AND_LINKS: u32 = 2;

pub(super) struct AppendLayout {
    pub messages: Vec<OutgoingMessage>,
    /// Each entity's subject, and the sequence of the message that must be its last.
    pub expected: Vec<(String, u64)>,
    /// The lowest format that can hold these messages.
    pub format: u32,
    /// How many commits each message has, apart from the checks.
    counts: Vec<usize>,
}

/// Commits that share a message.
struct MessageCommits<'a> {
    entity: usize,
    commits: Vec<&'a Commit>,
    bytes: usize,
}

impl AppendLayout {
    /// The layout of an ordinary append, or its outcome if it cannot be sent.
    pub fn of(stream: &Stream, append: &Append) -> Result<Self, Outcome> {
        if !(1..=Append::MOST_COMMITS).contains(&append.commits.len()) {
            return Err(invalid(format_args!("1 to {} commits", Append::MOST_COMMITS)));
        }
        let runs = append.commits.chunk_by(|_, next| !next.is_tombstone()).map(|commits| {
            let bytes = commits.iter().map(Commit::size).sum();
            MessageCommits { entity: 0, commits: commits.iter().collect(), bytes }
        });
        Self::new(stream, &[(&append.entity, append.expected)], &Vec::from_iter(runs))
    }

    /// The layout of an atomic append, or its outcome if it cannot be sent.
    pub fn of_atomic(stream: &Stream, append: &AtomicAppend) -> Result<Self, Outcome> {
        let heads = Vec::from_iter(append.expected.iter().map(|(entity, head)| (entity, *head)));
        let distinct = heads.iter().map(|(entity, _)| entity).collect::<HashSet<_>>().len();
        let is_unnamed = |(entity, _): &(usize, Commit)| *entity >= heads.len();
        if distinct < heads.len() || append.commits.iter().any(is_unnamed) {
            return Err(invalid(format_args!("one head for each of its entities")));
        }
        let mut runs = Vec::<MessageCommits>::new();
        for (entity, commit) in &append.commits {
            let bytes = commit.size();
            match runs.last_mut() {
                Some(run)
                    if run.entity == *entity
                        && !commit.is_tombstone()
                        && run.commits.len() < Append::MOST_COMMITS
                        && run.bytes + bytes <= limits::COMMIT =>
                {
                    run.commits.push(commit);
                    run.bytes += bytes;
                }
                _ => runs.push(MessageCommits { entity: *entity, commits: vec![commit], bytes }),
            }
        }
        Self::new(stream, &heads, &runs)
    }

    fn new(
        stream: &Stream,
        heads: &[(&EntityKey, Head)],
        runs: &[MessageCommits],
    ) -> Result<Self, Outcome> {
        let Some(first) = runs.first() else { return Err(invalid(format_args!("a commit"))) };
        let expected = heads.iter().map(|(entity, head)| {
            Some((stream.subject(subject::of_entity(entity)), record::ending_at(head.position)?))
        });
        let expected: Vec<_> = expected.collect::<Option<_>>().ok_or(Outcome::Conflict)?;

        // Each entity's version so far, and its latest run.
        let mut entities = Vec::from_iter(heads.iter().map(|(_, head)| (head.version, None)));
        let (mut messages, mut format) = (Vec::with_capacity(runs.len()), format::FIRST);
        for (index, run) in runs.iter().enumerate() {
            let (subject, sequence) = &expected[run.entity];
            let (version, latest) = &mut entities[run.entity];
            let events = run.commits.iter().map(|commit| commit.event_count()).sum();
            *version = version.saturating_add(events);
            let (header, headers) = match latest.replace(index) {
                None => {
                    (MessageHeader { previous: *sequence, version: *version }, expecting(*sequence))
                }
                Some(earlier) => {
                    format = CHECKS_AND_LINKS;
                    (MessageHeader::linked(index - earlier, *version), HeaderMap::new())
                }
            };
            let data = record::encode(&header, &run.commits, run.bytes).into();
            messages.push(OutgoingMessage { subject: subject.clone(), headers, data });
        }

        let only_read = expected.iter().zip(entities).filter(|(_, (_, latest))| latest.is_none());
        let checks = only_read.map(|((subject, sequence), _)| {
            format = CHECKS_AND_LINKS;
            let mut headers = expecting(*sequence);
            headers.insert(EXPECTED_SUBJECT, subject.as_str());
            // A search by time may land on a check, so it has the time of the commit that follows.
            let data = encode_record(&first.commits[0].time()).into();
            OutgoingMessage { subject: stream.subject(CHECKS), headers, data }
        });
        messages.splice(..0, checks);

        let count = messages.len();
        if count > AtomicAppend::MOST_PARTS {
            return Err(invalid(format_args!("at most {} parts", AtomicAppend::MOST_PARTS)));
        }
        if count > 1 {
            for (number, message) in (1..).zip(&mut messages) {
                message
                    .headers
                    .insert(part::HEADER, AppendPart { number, of: count as u64 }.to_string());
            }
        }
        let counts = runs.iter().map(|run| run.commits.len()).collect();
        Ok(Self { messages, expected, format, counts })
    }

    /// Whether it needs one of the server's atomic batches.
    pub fn is_batch(&self) -> bool {
        self.messages.len() > 1
    }

    /// Its commits' positions, if its last message was stored at the sequence `last`.
    pub fn positions(&self, last: u64) -> Vec<Position> {
        let sequences = (0..self.counts.len() as u64).rev().map(|back| last.saturating_sub(back));
        let messages = sequences.zip(&self.counts);
        messages.flat_map(|(sequence, &count)| record::positions(sequence, count)).collect()
    }
}

fn invalid(needed: std::fmt::Arguments) -> Outcome {
    Outcome::Refused(StoreErrorKind::Unusable.because(format_args!("an append must have {needed}")))
}
