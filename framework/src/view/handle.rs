//! The handle through which an application reads a projection's rows.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::query::UntypedQuery;
use super::question::{AnswerValue, Question};
use super::read::AskedQuestion;
use super::row::Folded;
use super::{Core, Query, Read};
use crate::base::Error;
use crate::domain::{Index, IntoKey, Invalid, Key, Projection, Word, encode_key, limits};

/// A handle for reading a projection's rows. Clones are cheap.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// let builder = App::builder().aggregate::<Account>().projection::<Statement>();
/// let app = builder.open("memory:").await?;
/// app.entity::<Account>("ada").send(Deposit(50)).await?;
///
/// let statements = app.view::<Statement>();
/// assert_eq!(statements.get("ada").await?.value, Some(Statement { paid_in: 50 }));
/// assert_eq!(statements.get("bo").await?.value, None);
/// assert_eq!(statements.scan().count().await?.value, 1);
/// # Ok(()) }
/// ```
pub struct View<P: Projection> {
    /// `None` if the app was not given this projection.
    core: Option<Arc<Core>>,
    projection: PhantomData<fn() -> P>,
}

fn known(core: &Option<Arc<Core>>, name: &str) -> Result<Arc<Core>, Invalid> {
    core.clone().ok_or_else(|| Invalid::unknown("projection", name))
}

fn by_keys(core: Result<Arc<Core>, Invalid>, keys: Vec<Vec<u8>>) -> AskedQuestion {
    let core = core?;
    keys.iter().try_for_each(|key| limits::check("a row's key", key.len(), limits::KEY))?;
    limits::check("the count of keys", keys.len(), limits::PAGE)?;
    Ok((core, Question::Keys(keys)))
}

fn rows_of(found: AnswerValue) -> Vec<Folded> {
    let AnswerValue::Rows(rows) = found else { unreachable!("rows were asked for") };
    rows
}

fn value_of<P: Projection>(folded: Folded) -> Option<P> {
    folded.into_row::<P>().into_parts().1
}

impl<P: Projection> View<P> {
    /// The view of `P` among an app's.
    pub(crate) fn among(views: &[Arc<Core>]) -> Self {
        Self { core: Core::find(views, TypeId::of::<P>()), projection: PhantomData }
    }

    /// The row under `key`, if there is one.
    pub fn get(&self, key: impl IntoKey<P::Key>) -> Read<P, Option<P>> {
        let asked = by_keys(self.core(), vec![encode_key(&key.into_key())]);
        Read::new(asked, Default::default(), |found| value_of(rows_of(found).pop()?))
    }

    /// The row under each key, in the same order.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: IntoKey<P::Key>>,
    ) -> Read<P, Vec<Option<P>>> {
        let keys = keys.into_iter().map(|key| encode_key(&key.into_key())).collect();
        let convert = |found| rows_of(found).into_iter().map(value_of).collect();
        Read::new(by_keys(self.core(), keys), Default::default(), convert)
    }

    /// The rows in the order of their keys.
    pub fn scan(&self) -> Query<P, P::Key> {
        Query::new(UntypedQuery::new(self.core(), None))
    }

    /// The rows in the order of an index.
    pub fn by<K: Key>(&self, index: Index<P, K>) -> Query<P, K> {
        Query::new(UntypedQuery::new(self.core(), Some(index.name)))
    }

    /// The rows that have every [`Word`] of `text`, of which the last may be unfinished.
    ///
    /// Each row comes once. With one word they are in the order of the words that it matches, and
    /// with several in the order of their keys. A text without words finds nothing.
    pub fn search(&self, index: Index<P, Word>, text: &str) -> Query<P, ()> {
        Query::new(UntypedQuery::new(self.core(), Some(index.name)).searching(text))
    }

    /// Stops this node's shards of the view, and returns once they have stopped. They keep their
    /// leases.
    ///
    /// Reads still show new commands, for as long as the commits since the pause fit in the
    /// in-memory [tail](crate::Builder::tail).
    pub async fn pause(&self) -> Result<(), Error> {
        self.core()?.pause().await
    }

    /// Lets this node's paused shards go on, and its halted ones try again.
    pub async fn resume(&self) -> Result<(), Error> {
        self.core()?.resume().await
    }

    /// Starts folding the whole journal into new rows. The present ones are read, and kept up to
    /// date, until the new ones take their place.
    ///
    /// Once a source has had a purge, it is refused unless the view has one row for each entity or
    /// [accepts the loss](Projection::ACCEPTS_PURGED).
    pub async fn rebuild(&self) -> Result<(), Error> {
        self.core()?.rebuild().await
    }

    /// Gives up a rebuild on every node, keeps the present rows, and says whether there was one.
    /// The first build of a view, or of a new revision, has no rows to go back to, and goes on.
    pub async fn cancel_rebuild(&self) -> Result<bool, Error> {
        self.core()?.cancel_rebuild().await
    }

    /// Waits, with no deadline, until any rebuild is over and all that is in the journal now is
    /// confirmed. It fails if a shard halts short of that.
    pub async fn caught_up(&self) -> Result<(), Error> {
        self.core()?.caught_up().await
    }

    fn core(&self) -> Result<Arc<Core>, Invalid> {
        known(&self.core, P::NAME)
    }
}

impl<P: Projection> Clone for View<P> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), projection: PhantomData }
    }
}

impl<P: Projection> fmt::Debug for View<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&P::NAME).finish()
    }
}
