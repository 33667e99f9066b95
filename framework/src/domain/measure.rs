//! Measures a value through its `Serialize`: its nesting, and the memory that it takes.

use std::cell::Cell;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

use super::limits;

/// A string, a list or a map takes this much beside its contents, with the allocator's share.
const CONTAINER: usize = 40;

/// About how many bytes a value takes in memory. Fields that are not serialized do not count.
pub(crate) fn memory_of(value: &impl Serialize) -> usize {
    let bytes = Cell::new(0);
    // What was counted before a failure is the best estimate that there is.
    let _ = value.serialize(Measurer { levels: limits::NESTING, bytes: &bytes });
    // Collections keep room to grow.
    bytes.get() + bytes.get() / 2
}

/// Refuses a value that has more than [`limits::NESTING`] levels. That is measured the same way for
/// every codec, and before any of them recurses.
pub(super) fn check_nesting(value: &impl Serialize) -> Result<(), String> {
    match value.serialize(Measurer { levels: limits::NESTING, bytes: &Cell::new(0) }) {
        Err(Stop::TooDeep) => Err(format!("it has over {} levels of nesting", limits::NESTING)),
        // The codec will meet the same failure, and say what it is.
        Ok(()) | Err(Stop::Other) => Ok(()),
    }
}

/// Serializes every part of a value to nowhere, and says whether that worked. The value may be a
/// stored one inside a page or a response.
pub(super) fn visit_all(value: &impl Serialize) -> bool {
    value.serialize(Measurer { levels: 2 * limits::NESTING, bytes: &Cell::new(0) }).is_ok()
}

#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
enum Stop {
    TooDeep,
    Other,
}

impl ser::Error for Stop {
    fn custom<T: Display>(_: T) -> Self {
        Self::Other
    }
}

/// A serializer that writes nothing. It has this many levels left, and adds up sizes.
#[derive(Clone, Copy)]
struct Measurer<'a> {
    levels: usize,
    bytes: &'a Cell<usize>,
}

impl Measurer<'_> {
    #[inline]
    fn down(self, levels: usize) -> Result<Self, Stop> {
        Ok(Self { levels: self.levels.checked_sub(levels).ok_or(Stop::TooDeep)?, ..self })
    }

    #[inline]
    fn count(self, bytes: usize) -> Result<(), Stop> {
        self.bytes.set(self.bytes.get().wrapping_add(bytes));
        Ok(())
    }
}

macro_rules! leaves {
    ($($method:ident($($argument:ty),*))+) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<(), Stop> {
            // An absent value and a variant's name take about a word.
            self.count(match size_of::<($($argument,)*)>() {
                size @ 1..=16 => size,
                _ => 8,
            })
        }
    )+};
}

macro_rules! wrappers {
    ($($method:ident($($argument:ty),*))+) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $argument,)* inner: &T) -> Result<(), Stop> {
            inner.serialize(self.down(1)?)
        }
    )+};
}

macro_rules! containers {
    ($($method:ident($($argument:ty),*): $type:ident = $levels:literal $(, $size:expr)?;)+) => {$(
        type $type = Self;

        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<Self, Stop> {
            $(self.count($size)?;)?
            self.down($levels)
        }
    )+};
}

impl Serializer for Measurer<'_> {
    type Ok = ();
    type Error = Stop;

    leaves! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_bool(bool) serialize_char(char)
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    wrappers! {
        serialize_some()
        serialize_newtype_struct(&'static str)
        serialize_newtype_variant(&'static str, u32, &'static str)
    }

    // A variant and its fields are a level each, as they are in MessagePack and JSON.
    containers! {
        serialize_seq(Option<usize>): SerializeSeq = 1, CONTAINER;
        serialize_map(Option<usize>): SerializeMap = 1, CONTAINER;
        serialize_tuple(usize): SerializeTuple = 1;
        serialize_struct(&'static str, usize): SerializeStruct = 1;
        serialize_tuple_struct(&'static str, usize): SerializeTupleStruct = 1;
        serialize_tuple_variant(&'static str, u32, &'static str, usize): SerializeTupleVariant = 2;
        serialize_struct_variant(&'static str, u32, &'static str, usize): SerializeStructVariant = 2;
    }

    fn serialize_str(self, text: &str) -> Result<(), Stop> {
        self.count(CONTAINER + text.len())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Stop> {
        self.count(CONTAINER + bytes.len())
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Result<(), Stop> {
        self.count(CONTAINER)
    }
}

macro_rules! members {
    ($($container:ident { $($method:ident($($argument:ty)?))+ })+) => {$(
        impl ser::$container for Measurer<'_> {
            type Ok = ();
            type Error = Stop;

            $(fn $method<T>(&mut self, $(_: $argument,)? member: &T) -> Result<(), Stop>
            where
                T: Serialize + ?Sized,
            {
                member.serialize(*self)
            })+

            #[inline]
            fn end(self) -> Result<(), Stop> {
                Ok(())
            }
        }
    )+};
}

members! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStructVariant { serialize_field(&'static str) }
}
