//! Stores a group of appends, and gives each an outcome that is true.

use futures::future;

use super::journal::NatsJournal;
use super::layout::AppendLayout;
use super::record;
use super::retry::Retry;
use super::stream::ALL;
use super::write::Written;
use crate::store::{Outcome, StoreError, StoreErrorKind};

impl NatsJournal {
    /// Takes each append's layout, or its outcome if that is known already.
    pub async fn store(&self, group: Vec<Result<AppendLayout, Outcome>>) -> Vec<Outcome> {
        let batches = group.iter().flatten().filter(|layout| layout.is_batch());
        let allowed = match batches.map(|layout| layout.format).max() {
            Some(format) => self.continuity.allow_batches(&self.stream, format).await,
            None => Ok(()),
        };
        let (allowed, retry) = (&allowed, Retry::new());
        let outcomes = group.into_iter().map(|layout| async move {
            match (layout, allowed) {
                (Err(outcome), _) => outcome,
                (Ok(layout), Err(error)) if layout.is_batch() => Outcome::Refused(error.clone()),
                (Ok(layout), _) => self.store_one(layout, retry).await,
            }
        });
        let outcomes = future::join_all(outcomes).await;
        let ends = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Committed(positions) => record::ending_at(*positions.last()?),
            _ => None,
        });
        if let Some(sequence) = ends.max() {
            self.hints.announce(sequence).await;
        }
        outcomes
    }

    async fn store_one(&self, layout: AppendLayout, retry: Retry) -> Outcome {
        let permit = self.writes.acquire().await;
        let write = self.stream.write(&layout.messages, retry);
        let written = self.continuity.write(&self.stream, write).await;
        drop(permit);
        match written {
            Written::At(last) => Outcome::Committed(layout.positions(last)),
            Written::Conflict { found, was_resent } => match self
                .lost_to_another(&layout, found, was_resent)
                .await
            {
                Ok(true) => Outcome::Conflict,
                Ok(false) => Outcome::Unknown(
                    self.stream.error(StoreErrorKind::Unavailable, "answered from an old state"),
                ),
                Err(error) if error.kind() == StoreErrorKind::Damaged => Outcome::Refused(error),
                Err(error) => Outcome::Unknown(error),
            },
            Written::Refused(error) => {
                if layout.is_batch() {
                    self.continuity.doubt_batches();
                }
                Outcome::Refused(error)
            }
            Written::Unknown(error) => Outcome::Unknown(error),
        }
    }

    /// Whether the append has surely not been stored by this call, and never can be.
    async fn lost_to_another(
        &self,
        layout: &AppendLayout,
        found: u64,
        was_resent: bool,
    ) -> Result<bool, StoreError> {
        let is_conflict = self.is_conflict(&layout.expected, found).await?;
        if !is_conflict || !was_resent {
            return Ok(is_conflict);
        }
        for own in &layout.messages {
            let expected = layout.expected.iter().find(|(subject, _)| *subject == own.subject);
            if let Some((subject, sequence)) = expected {
                return Ok(match self.stream.next(subject, sequence + 1).await? {
                    Some(successor) => successor.data != own.data,
                    None => layout.is_batch(),
                });
            }
        }
        Ok(true)
    }

    /// Whether an entity really is not at its expected message, after a server has said that one
    /// of them ends at `found`.
    ///
    /// A later message proves it. An earlier one may come from a deposed leader, while the true one
    /// stores the append, or from a leader that cannot read the entity's last message.
    async fn is_conflict(
        &self,
        expected: &[(String, u64)],
        found: u64,
    ) -> Result<bool, StoreError> {
        let passed = Vec::from_iter(expected.iter().filter(|(_, sequence)| *sequence < found));
        if passed.len() == expected.len() {
            return Ok(true);
        }
        if !passed.is_empty()
            && let Some(message) = self.stream.next(ALL, found).await?
            && message.sequence == found
            && passed.iter().any(|(subject, _)| *subject == message.subject)
        {
            return Ok(true);
        }
        let mut lacks = Vec::new();
        for (subject, sequence) in expected {
            lacks.push(async move {
                let last = self.stream.last_for_sure(subject).await?;
                if last.map_or(0, |last| last.sequence) >= *sequence {
                    return Ok::<_, StoreError>(false);
                }
                // That answer may be as old as the first, but a stored message never changes.
                Ok(match self.stream.next(ALL, *sequence).await? {
                    Some(message) => message.subject != *subject,
                    None => {
                        let end = self.continuity.last(&self.stream).await?;
                        end.is_none_or(|end| end.sequence < *sequence)
                    }
                })
            });
        }
        Ok(future::try_join_all(lacks).await?.contains(&true))
    }
}
