//! Telling a wrong guess from an answer that has merely moved on.

use std::sync::Arc;

use super::shared::Subject;
use crate::base::{Obstacle, deadline_after};
use crate::domain::{Slice, Slices};
use crate::journal::Entry;
use crate::view::Touches;
use crate::view::question::{AnswerValue, Question, ViewAnswer};
use crate::view::reader::Basis;

impl Subject {
    /// Whether `new` is something other than the provisional `old` with later commits folded on.
    ///
    /// The fold is pure, so that takes a commit that was missing before one of this node's own,
    /// or one that was parked in only one of the two.
    pub async fn was_wrong(&self, old: &ViewAnswer, new: &ViewAnswer) -> Result<bool, Obstacle> {
        let has_guessed = old.seen.position > old.basis.through;
        let differs_in_parking = match self.question {
            Question::Keys(_) => new.seen.incomplete != old.seen.incomplete,
            // An incomplete row can simply leave a query's answer.
            Question::Range(_) => new.seen.incomplete && !old.seen.incomplete,
        };
        if !old.seen.provisional || !has_guessed && !differs_in_parking {
            return Ok(false);
        }
        // Where the commits cannot settle the matter, any change counts.
        let expected = match self.commits_between(old, new).await {
            Some(Between { is_overtaken: false, .. }) if !differs_in_parking => return Ok(false),
            Some(Between { later, .. }) => self.carried_on(&old.seen.value, &later),
            // The app's end cuts the search short too, and that says nothing about the guess.
            None => self.core.check_running().map(|()| None)?,
        };
        Ok(!expected.as_ref().unwrap_or(&old.seen.value).equals(&new.seen.value, self.same_total))
    }

    async fn commits_between(&self, old: &ViewAnswer, new: &ViewAnswer) -> Option<Between> {
        let (node, fold) = (&self.core.node, &self.core.fold);
        let confirmed = new.basis.checkpoints.highest(Slices::ALL);
        self.core.follow_to(confirmed, deadline_after(node.settings.timeout)).await.ok()?;
        let guessed_to = old.seen.position;
        let after = old.basis.through.min(guessed_to);
        let (extent, entries) = node.tail.since(after, after);
        if extent.start > after {
            return None;
        }
        let includes = |basis: &Basis, entry: &Entry, key: &[u8]| {
            entry.own
                || entry.position()
                    <= basis.through.max(basis.checkpoints.of(Slice::of_encoded(key)))
        };
        let (mut between, mut touches) = (Between::default(), Touches::default());
        for entry in entries {
            fold.route(&entry, &mut touches).ok()?;
            let concerns = |key| [old, new].iter().any(|it| self.concerns(&it.seen.value, key));
            let mut included = touches
                .iter()
                .map(|touch| touch.1)
                .filter(|key| concerns(key) && includes(&new.basis, &entry, key));
            if entry.position() <= guessed_to {
                between.is_overtaken |= included.any(|key| !includes(&old.basis, &entry, key));
            } else if entry.position() <= new.seen.position && included.next().is_some() {
                drop(included);
                between.later.push(entry);
            }
        }
        Some(between)
    }

    /// Whether the row under `key` may be part of `found`.
    fn concerns(&self, found: &AnswerValue, key: &[u8]) -> bool {
        match (&self.question, found) {
            (Question::Keys(keys), _) => keys.iter().any(|wanted| wanted == key),
            (_, AnswerValue::Page(items, _)) => items.iter().any(|item| item.key == key),
            _ => true,
        }
    }

    /// What `found` becomes with `later` commits folded on, if that can be told from it alone.
    fn carried_on(&self, found: &AnswerValue, later: &[Arc<Entry>]) -> Option<AnswerValue> {
        let (Question::Keys(keys), AnswerValue::Rows(rows)) = (&self.question, found) else {
            return None;
        };
        let (mut rows, mut touches) = (rows.clone(), Touches::default());
        for entry in later {
            self.core.fold.route(entry, &mut touches).ok()?;
            for (index, touched) in touches.iter() {
                for (_, row) in keys.iter().zip(&mut rows).filter(|(key, _)| *key == touched) {
                    self.core.fold.apply(row, &[(&**entry, index)]).ok()?;
                }
            }
        }
        Some(AnswerValue::Rows(rows))
    }
}

/// The commits that a new answer includes and a provisional one did not.
#[derive(Default)]
struct Between {
    /// Whether one of them came before a commit that the provisional answer had.
    is_overtaken: bool,
    /// Those that came after all of them.
    later: Vec<Arc<Entry>>,
}
