//! What a query gives.

use super::Cursor;
use super::question::{AnswerValue, ListedRow};
use crate::domain::Projection;

/// One page of a query's rows.
#[non_exhaustive]
pub struct Page<P: Projection> {
    /// The rows, in the query's order.
    pub items: Vec<Item<P>>,
    /// Where the next page starts, if there are more rows.
    pub next: Option<Cursor>,
}

/// A row in a [`Page`].
#[non_exhaustive]
pub struct Item<P: Projection> {
    /// Its key.
    pub key: P::Key,
    /// Its value.
    pub row: P,
    /// Whether it includes commits that the view's shards have not confirmed yet.
    pub provisional: bool,
}

/// Implements the standard traits as a derive would, but with the bounds on the key as well.
macro_rules! by_fields {
    ($name:ident { $($field:ident),+ }) => {
        impl<P: Projection> Clone for $name<P> {
            fn clone(&self) -> Self {
                Self { $($field: self.$field.clone()),+ }
            }
        }

        impl<P: Projection<Key: PartialEq>> PartialEq for $name<P> {
            fn eq(&self, other: &Self) -> bool {
                $(self.$field == other.$field)&&+
            }
        }

        impl<P: Projection<Key: std::fmt::Debug> + std::fmt::Debug> std::fmt::Debug for $name<P> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &self.$field))+.finish()
            }
        }

        impl<P: Projection<Key: serde::Serialize>> serde::Serialize for $name<P> {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeStruct;
                let mut fields = to.serialize_struct(stringify!($name), [$(stringify!($field)),+].len())?;
                $(fields.serialize_field(stringify!($field), &self.$field)?;)+
                fields.end()
            }
        }
    };
}
by_fields!(Page { items, next });
by_fields!(Item { key, row, provisional });

impl<P: Projection> Page<P> {
    pub(super) fn of(found: AnswerValue) -> Self {
        let AnswerValue::Page(listed, next) = found else { unreachable!("a page was asked for") };
        let mut items = Vec::with_capacity(listed.len());
        for row in listed {
            items.push(Item::of(row));
        }
        Self { items, next }
    }
}

impl<P: Projection> Item<P> {
    pub(super) fn of(ListedRow { folded, is_provisional, .. }: ListedRow) -> Self {
        let (key, row) = folded.into_row::<P>().into_key_and_value();
        Self { key, row, provisional: is_provisional }
    }
}
