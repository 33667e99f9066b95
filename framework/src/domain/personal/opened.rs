//! Something whose personal values have been opened.

use std::any::TypeId;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::{AnyValue, Content, Personal, Sealed, SubjectKeys, ValueType, scope};
use crate::domain::{Invalid, guarded, measure};

/// What a personal value opens as once its subject has been erased.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the value has been erased")]
pub struct Erased;

/// A reply, a row, a page or anything else, together with the personal values inside it.
///
/// It derefs to what was opened, and [`get`](Self::get) gives each value. It serializes with the
/// values in their places, and `null` for an erased one. A later erasure does not reach it, so use
/// it and drop it.
#[derive(Clone)]
pub struct Opened<T> {
    inner: T,
    values: Arc<OpenedValues>,
}

impl<T> Opened<T> {
    pub(crate) fn new(inner: T, values: OpenedValues) -> Self {
        Self { inner, values: Arc::new(values) }
    }

    /// The value of one of its personal fields.
    ///
    /// # Panics
    ///
    /// If `field` was not in what was opened, or serde skips it.
    #[track_caller]
    pub fn get<V: 'static>(&self, field: &Personal<V>) -> Result<&V, Erased> {
        let Some(value) = self.values.get(&field.content, TypeId::of::<V>()) else {
            panic!("this personal value was not in what was opened")
        };
        value.as_ref().and_then(|value| value.downcast_ref()).ok_or(Erased)
    }

    /// Runs `code`, in which the personal values serialize as what they hold.
    #[cfg(feature = "axum")]
    pub(crate) fn show<R>(self, code: impl FnOnce(T) -> R) -> R {
        let _scope = scope::showing(self.values);
        code(self.inner)
    }
}

impl<T> Deref for Opened<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: Serialize> Serialize for Opened<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let _scope = scope::showing(self.values.clone());
        self.inner.serialize(to)
    }
}

/// Shows no personal value.
impl<T: fmt::Debug> fmt::Debug for Opened<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Opened").field(&self.inner).finish()
    }
}

/// The personal values inside something.
#[derive(Default)]
pub(crate) struct FoundValues(HashMap<(Content, TypeId), ValueType>);

/// What each of them holds, unless it has been erased.
pub(crate) struct OpenedValues(HashMap<(Content, TypeId), Option<AnyValue>>);

impl FoundValues {
    pub fn inside(value: &impl Serialize) -> Result<Self, Invalid> {
        let scope = scope::finding();
        match measure::visit_all(value) {
            true => Ok(scope.found()),
            false => Err(Invalid::malformed("what is to be opened", "it does not serialize")),
        }
    }

    pub(super) fn add(&mut self, content: &Content, value_type: ValueType) {
        self.0.insert((content.clone(), value_type.id), value_type);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn sealed(&self) -> impl Iterator<Item = &Sealed> {
        self.0.keys().filter_map(|(content, _)| match content {
            Content::Sealed(sealed) => Some(sealed),
            Content::Clear(_) => None,
        })
    }

    pub fn open(&self, keys: &SubjectKeys) -> Result<OpenedValues, Invalid> {
        let open = |(place, value_type): (&(Content, TypeId), &ValueType)| {
            let plaintext = match &place.0 {
                Content::Sealed(sealed) => sealed.open_with(keys)?,
                Content::Clear(clear) => {
                    let unstorable = |reason| Invalid::unstorable("a personal value", reason);
                    Some(clear.plaintext.clone().map_err(unstorable)?)
                }
            };
            let Some(plaintext) = plaintext else { return Ok((place.clone(), None)) };
            let decode = || plaintext.value().and_then(|it| (value_type.decode)(it.0, it.1));
            // A codec's own message, or a panic's, may quote the value.
            let value = guarded("decoding", decode).ok().flatten().ok_or_else(|| {
                let reason = format!("it is no {}, so its type has changed", (value_type.name)());
                Invalid::Undecodable { what: "a personal value", reason }
            })?;
            Ok((place.clone(), Some(value)))
        };
        self.0.iter().map(open).collect::<Result<_, _>>().map(OpenedValues)
    }
}

impl OpenedValues {
    pub(super) fn get(&self, content: &Content, value_type: TypeId) -> Option<&Option<AnyValue>> {
        self.0.get(&(content.clone(), value_type))
    }
}
