//! Reading a view without its type, for the console.

use std::any::Any;
use std::sync::Arc;

use super::core::Core;
use super::question::{AnswerValue, ListedRow, Question};
use super::range::{QueryOutput, RangeQuery};
use super::reader::Freshness;
use super::row::Folded;
use super::span::KeySpan;
use super::{Cursor, Seen, Touches};
use crate::base::Error;
use crate::domain::{Invalid, Pack, limits};
use crate::journal::{Entry, Schema};

/// A row with its encoded key.
pub(crate) struct InspectedRow {
    pub key: Vec<u8>,
    pub is_provisional: bool,
    folded: Folded,
}

impl InspectedRow {
    pub fn value(&self) -> Option<&dyn Any> {
        self.folded.row.any_value()
    }

    pub fn is_incomplete(&self) -> bool {
        self.folded.is_incomplete
    }
}

impl Core {
    pub fn key_outline(&self) -> String {
        (self.fold.projection.key_outline)()
    }

    pub fn pack(&self) -> Pack {
        self.fold.projection.pack
    }

    /// The aggregates whose events it folds.
    pub fn sources(&self) -> &[Schema] {
        &self.fold.selection.schemas
    }

    /// Whether each entity of its one source has the row under its id.
    pub fn is_routed_by_id(&self) -> bool {
        self.fold.projection.is_routed_by_id
    }

    /// Whether a commit touches the row under `key`. `None` if the program cannot read the commit,
    /// or would have to replay its entity to tell.
    pub fn touches(&self, entry: &Entry, key: &[u8]) -> Option<bool> {
        if self.fold.selection.awaits_replay(entry) {
            return None;
        }
        let mut touches = Touches::default();
        self.fold.route(entry, &mut touches).ok()?;
        Some(touches.iter().any(|(_, touched)| touched == key))
    }

    /// The row under an encoded key, which may not exist.
    pub async fn inspect_row(
        self: &Arc<Self>,
        key: Vec<u8>,
        is_confirmed: bool,
    ) -> Result<Vec<InspectedRow>, Error> {
        limits::check("a row's key", key.len(), limits::KEY)?;
        if self.fold.decode(&key, None).is_err() {
            return Err(Invalid::malformed("a row's key", "it is not of this view's type").into());
        }
        let seen = self.inspect(Question::Keys(vec![key.clone()]), is_confirmed).await?;
        let AnswerValue::Rows(rows) = seen.value else { unreachable!("rows were asked for") };
        let row =
            |folded| InspectedRow { key: key.clone(), is_provisional: seen.provisional, folded };
        Ok(rows.into_iter().map(row).collect())
    }

    /// A page of rows in the order of their keys, and where the next one starts.
    pub async fn inspect_page(
        self: &Arc<Self>,
        cursor: Option<Cursor>,
        limit: usize,
        is_confirmed: bool,
    ) -> Result<(Vec<InspectedRow>, Option<Cursor>), Error> {
        let mut span = KeySpan::default();
        cursor.into_iter().for_each(|Cursor(place)| span.pass(place));
        let (index, search, filters) = Default::default();
        let (scan_limit, output) = (limits::SCAN, QueryOutput::Page);
        let query = RangeQuery { index, span, search, filters, limit, scan_limit, output };
        let seen = self.inspect(Question::Range(Box::new(query)), is_confirmed).await?;
        let AnswerValue::Page(rows, next) = seen.value else {
            unreachable!("a page was asked for")
        };
        let row = |ListedRow { key, folded, is_provisional }| InspectedRow {
            key,
            is_provisional,
            folded,
        };
        Ok((rows.into_iter().map(row).collect(), next))
    }

    async fn inspect(
        self: &Arc<Self>,
        question: Question,
        is_confirmed: bool,
    ) -> Result<Seen<AnswerValue>, Error> {
        let (core, how) = (self.clone(), Freshness { is_confirmed, ..Freshness::default() });
        self.detached(async move { Ok(core.answer(&question, how).await?.seen) }).await
    }
}
