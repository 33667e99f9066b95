//! A row without its type, so that the read side is compiled once for all projections.

use std::any::Any;

use crate::domain::{Codec, Projection, Row, decode_key, round_trip};

const OWN_TYPE: &str = "a view holds only rows of its own projection";

/// A [`Row`] of some projection.
pub(crate) trait AnyRow: Any + Send + Sync {
    /// Its value, if it exists.
    fn any_value(&self) -> Option<&dyn Any>;
    fn duplicate(&self) -> Box<dyn AnyRow>;
    fn remove(&mut self);
    fn has_value_of(&self, other: &dyn AnyRow) -> bool;
    /// Appends its value, unless that would not read back equal.
    fn encode_value(&self, out: &mut Vec<u8>) -> Result<(), String>;
}

impl<P: Projection> AnyRow for Row<P> {
    fn any_value(&self) -> Option<&dyn Any> {
        if self.exists() { Some(&**self) } else { None }
    }

    fn duplicate(&self) -> Box<dyn AnyRow> {
        Box::new(self.clone())
    }

    fn remove(&mut self) {
        Row::remove(self);
    }

    fn has_value_of(&self, other: &dyn AnyRow) -> bool {
        self.value() == typed::<P>(other).value()
    }

    fn encode_value(&self, out: &mut Vec<u8>) -> Result<(), String> {
        let value: &P = self;
        let copy = const { P::CODEC.encoder::<P>() }.read_back(value, out)?;
        if copy == *value {
            return Ok(());
        }
        round_trip::compare(P::CODEC, value, &copy)?;
        // A value with a NaN is not even equal to itself.
        if P::eq(value, value) {
            Err(round_trip::unseen_difference(P::INEXACT_FIELDS))
        } else {
            Ok(())
        }
    }
}

/// Makes a row from its encoded key, and from its encoded value if it exists.
pub(super) type DecodeRow = fn(&[u8], Option<(Codec, &[u8])>) -> Result<Box<dyn AnyRow>, String>;

pub(super) fn decode<P: Projection>(
    key: &[u8],
    value: Option<(Codec, &[u8])>,
) -> Result<Box<dyn AnyRow>, String> {
    let Some(key) = decode_key(key) else { return Err("its key does not decode".to_owned()) };
    let value = match value {
        Some((codec, bytes)) => Some(codec.decode(bytes)?),
        None => None,
    };
    Ok(Box::new(Row::<P>::new(key, value)))
}

pub(super) fn typed<P: Projection>(row: &dyn AnyRow) -> &Row<P> {
    (row as &dyn Any).downcast_ref().expect(OWN_TYPE)
}

pub(crate) fn typed_mut<P: Projection>(row: &mut dyn AnyRow) -> &mut Row<P> {
    (row as &mut dyn Any).downcast_mut().expect(OWN_TYPE)
}

/// A row, or its absence, part way through the fold.
pub(crate) struct Folded {
    pub row: Box<dyn AnyRow>,
    /// Whether an event was parked instead of being folded into it.
    pub is_incomplete: bool,
}

impl Folded {
    pub fn into_row<P: Projection>(self) -> Row<P> {
        *(self.row as Box<dyn Any>).downcast().expect(OWN_TYPE)
    }
}

impl Clone for Folded {
    fn clone(&self) -> Self {
        Self { row: self.row.duplicate(), is_incomplete: self.is_incomplete }
    }
}
