//! Given and then, for a projection.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::marker::PhantomData;

use super::Scenario;
use super::aggregate::or_panic;
use crate::domain::{Evolve, IntoKey, Project, Projection, encode_key};
use crate::journal::history_with_states;
use crate::view::{Fold, Folded, Touches};

/// Starts a test of a projection: `Statement::from_events(Account::given([…])).has("1", …)`.
pub trait Projected: Projection {
    /// The rows after an entity's past.
    #[track_caller]
    fn from_events<A: Evolve>(entity: Scenario<A>) -> Rows<Self>
    where
        Self: Project<A>,
    {
        Rows { fold: Fold::of::<Self>(), stored: BTreeMap::new(), projection: PhantomData }
            .and(entity)
    }
}

impl<P: Projection> Projected for P {}

/// A projection's rows. Its methods panic where a shard would halt.
pub struct Rows<P: Projection> {
    fold: Fold,
    stored: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    projection: PhantomData<fn() -> P>,
}

impl<P: Projection<Key: Debug> + Debug> Debug for Rows<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.all()).finish()
    }
}

impl<P: Projection> Rows<P> {
    /// Folds in another entity's past.
    #[track_caller]
    pub fn and<A: Evolve>(mut self, entity: Scenario<A>) -> Self
    where
        P: Project<A>,
    {
        or_panic(self.fold.selection.check());
        let mut touches = Touches::default();
        for entry in &or_panic(history_with_states(&self.fold.selection, &entity.commits)) {
            or_panic(self.fold.route(entry, &mut touches));
            for (index, key) in touches.iter() {
                let mut folded = self.folded(key);
                or_panic(self.fold.apply(&mut folded, &[(&**entry, index)]));
                or_panic(self.fold.index_entries(&folded));
                self.stored.insert(key.to_vec(), or_panic(self.fold.encode(&folded)));
            }
        }
        self
    }

    #[track_caller]
    fn folded(&self, key: &[u8]) -> Folded {
        or_panic(self.fold.decode(key, self.stored.get(key).and_then(Option::as_deref)))
    }

    /// Asserts that the row under `key` is `row`, or with `None` that there is none.
    #[track_caller]
    pub fn has(self, key: impl IntoKey<P::Key>, row: impl Into<Option<P>>) -> Self
    where
        P: Debug,
    {
        let found = self.folded(&encode_key(&key.into_key())).into_row::<P>().into_parts().1;
        assert_eq!(found, row.into(), "the row is not the expected one");
        self
    }

    /// Every row, in the order of the keys.
    #[track_caller]
    pub fn all(&self) -> Vec<(P::Key, P)> {
        let rows = self.stored.keys().map(|key| self.folded(key).into_row::<P>().into_parts());
        rows.filter_map(|(key, row)| Some((key, row?))).collect()
    }
}
