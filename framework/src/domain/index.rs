//! Secondary indexes over a projection's rows.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;

use super::{Key, encode_key};

/// A secondary index: a function from a row to the values under which a query finds it.
///
/// For one field, `#[index]` on that field declares it. Write any other as a constant:
///
/// ```no_run
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
/// #[projection(name = "holders", from = Account, index = BY_CITY)]
/// struct Holder {
///     city: String,
///     since: Timestamp,
/// }
///
/// impl Holder {
///     const BY_CITY: Index<Self, (String, Timestamp)> =
///         Index::new("by_city", |row| vec![(row.city.clone(), row.since)]);
/// }
///
/// # impl Project<Account> for Holder { fn project(_: &mut Row<Self>, _: &Fact<Account>) {} }
/// # async fn example(app: App) -> Outcome {
/// let page = app.view::<Holder>().by(Holder::BY_CITY).limit(20).await?.value;
/// # Ok(()) }
/// ```
///
/// Return no value to leave a row out, a tuple for a compound index, or several values to find the
/// row under each. The derive's `index` option lists it in
/// [`Projection::indexes`](super::Projection::indexes).
///
/// Adding or removing an index, or changing its type, rebuilds the view. After changing its
/// function, raise the projection's revision.
pub struct Index<P, K> {
    pub(crate) name: &'static str,
    values: fn(&P) -> Vec<K>,
}

impl<P, K> Index<P, K> {
    /// An index with a name that is unique in its projection.
    pub const fn new(name: &'static str, values: fn(&P) -> Vec<K>) -> Self {
        Self { name, values }
    }
}

impl<P, K> Clone for Index<P, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P, K> Copy for Index<P, K> {}

impl<P, K> fmt::Debug for Index<P, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name).finish()
    }
}

type EncodedValues = dyn Fn(&dyn Any) -> Vec<Vec<u8>> + Send + Sync;

/// An index without its types. It must be given rows of its own projection.
pub(crate) struct IndexFn {
    pub name: &'static str,
    pub values: Box<EncodedValues>,
    pub outline: fn() -> String,
}

/// An [`Index`] of any value type. Make one with `into()`.
pub struct AnyIndex<P> {
    pub(crate) erased: IndexFn,
    rows: PhantomData<fn(&P)>,
}

impl<P: 'static, K: Key> From<Index<P, K>> for AnyIndex<P> {
    fn from(Index { name, values }: Index<P, K>) -> Self {
        let values = Box::new(move |row: &dyn Any| {
            encode_all(values(row.downcast_ref().expect("an index gets rows of its own type")))
        });
        Self { erased: IndexFn { name, values, outline: K::key_outline }, rows: PhantomData }
    }
}

fn encode_all<K: Key>(values: Vec<K>) -> Vec<Vec<u8>> {
    values.iter().map(encode_key).collect()
}

impl<P> fmt::Debug for AnyIndex<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyIndex").field(&self.erased.name).finish()
    }
}
