//! A value as a stream of tokens, so that what looks at values is compiled once for all types.

use std::fmt::Display;

use serde::de::value::Error;
use serde::ser::{self, Error as _, Serialize, Serializer};

use crate::domain::limits;

type Name = &'static str;

#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    Unit,
    None,
    Bool(bool),
    /// Each number comes with its size in bytes.
    Unsigned(u128, u8),
    Signed(i128, u8),
    Float(f64, u8),
    Char(char),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// The name of the struct's field that follows.
    Field(Name),
    /// A struct's field that `skip_serializing_if` leaves out.
    Skipped(Name),
    Open(Compound),
    Close,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Compound {
    Some,
    Newtype(Name),
    /// Its one member is what the variant holds.
    Variant(u32, Name),
    /// With its length, and the name of its collection's type, where they are known.
    List(Option<usize>, Name),
    Tuple(Name),
    /// Keys and values take turns.
    Map(Option<usize>),
    Struct(Name),
}

pub(crate) trait TokenSink {
    fn take(&mut self, token: Token);
}

pub(crate) trait Tokenize {
    fn tokenize(&self, to: &mut Tokens) -> Result<(), Error>;
}

impl<T: Serialize> Tokenize for T {
    fn tokenize(&self, to: &mut Tokens) -> Result<(), Error> {
        self.serialize(to)
    }
}

pub(crate) struct Tokens<'a> {
    listener: &'a mut dyn TokenSink,
    is_human_readable: bool,
    depth: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(listener: &'a mut dyn TokenSink, is_human_readable: bool) -> Self {
        Self { listener, is_human_readable, depth: 0 }
    }

    fn leaf(&mut self, token: Token) -> Result<(), Error> {
        self.listener.take(token);
        Ok(())
    }

    fn open(&mut self, group: Compound) -> Result<&mut Self, Error> {
        self.depth += 1;
        // A unit struct or a unit variant is a group here, and no level to the limit.
        if self.depth > limits::NESTING + 1 {
            return Err(Error::custom("it is nested too deeply"));
        }
        self.listener.take(Token::Open(group));
        Ok(self)
    }

    fn close(&mut self) -> Result<(), Error> {
        self.depth -= 1;
        self.leaf(Token::Close)
    }

    fn empty(&mut self, group: Compound) -> Result<(), Error> {
        self.open(group)?.leaf(Token::Unit)?;
        self.close()
    }

    fn wrap<T: Serialize + ?Sized>(&mut self, group: Compound, inner: &T) -> Result<(), Error> {
        inner.serialize(self.open(group)?)?;
        self.close()
    }

    fn display(&mut self, value: &dyn Display) -> Result<(), Error> {
        let mut text = String::with_capacity(48);
        std::fmt::write(&mut text, format_args!("{value}")).map_err(Error::custom)?;
        self.leaf(Token::Text(&text))
    }
}

macro_rules! leaves {
    ($($method:ident($type:ty) => $token:ident $(+ $size:literal)?,)+) => {$(
        fn $method(self, value: $type) -> Result<(), Error> {
            self.leaf(Token::$token(value.into() $(, $size)?))
        }
    )+};
}

impl Serializer for &mut Tokens<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    leaves! {
        serialize_u8(u8) => Unsigned + 1,
        serialize_u16(u16) => Unsigned + 2,
        serialize_u32(u32) => Unsigned + 4,
        serialize_u64(u64) => Unsigned + 8,
        serialize_u128(u128) => Unsigned + 16,
        serialize_i8(i8) => Signed + 1,
        serialize_i16(i16) => Signed + 2,
        serialize_i32(i32) => Signed + 4,
        serialize_i64(i64) => Signed + 8,
        serialize_i128(i128) => Signed + 16,
        serialize_f32(f32) => Float + 4,
        serialize_f64(f64) => Float + 8,
        serialize_bool(bool) => Bool,
        serialize_char(char) => Char,
        serialize_str(&str) => Text,
        serialize_bytes(&[u8]) => Bytes,
    }

    fn is_human_readable(&self) -> bool {
        self.is_human_readable
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<(), Error> {
        self.display(&value)
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.leaf(Token::None)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.leaf(Token::Unit)
    }

    fn serialize_unit_struct(self, name: Name) -> Result<(), Error> {
        self.empty(Compound::Newtype(name))
    }

    fn serialize_unit_variant(self, _: Name, index: u32, name: Name) -> Result<(), Error> {
        self.empty(Compound::Variant(index, name))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Result<(), Error> {
        self.wrap(Compound::Some, inner)
    }

    fn serialize_newtype_struct<T>(self, name: Name, inner: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        self.wrap(Compound::Newtype(name), inner)
    }

    fn serialize_newtype_variant<T>(self, _: Name, at: u32, name: Name, it: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        self.wrap(Compound::Variant(at, name), it)
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Self, Error> {
        self.open(Compound::List(length, ""))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), Error> {
        let items = items.into_iter();
        let (least, most) = items.size_hint();
        self.open(Compound::List(most.filter(|most| *most == least), std::any::type_name::<I>()))?;
        for item in items {
            item.serialize(&mut *self)?;
        }
        self.close()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.open(Compound::Tuple(""))
    }

    fn serialize_tuple_struct(self, name: Name, _: usize) -> Result<Self, Error> {
        self.open(Compound::Tuple(name))
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self, Error> {
        self.open(Compound::Map(length))
    }

    fn serialize_struct(self, name: Name, _: usize) -> Result<Self, Error> {
        self.open(Compound::Struct(name))
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        at: u32,
        name: Name,
        _: usize,
    ) -> Result<Self, Error> {
        self.open(Compound::Variant(at, name))?.open(Compound::Tuple(""))
    }

    fn serialize_struct_variant(self, _: Name, at: u32, it: Name, _: usize) -> Result<Self, Error> {
        self.open(Compound::Variant(at, it))?.open(Compound::Struct(""))
    }
}

macro_rules! members {
    ($($group:ident closes $levels:literal { $($method:ident($($name:ident)?))+ })+) => {$(
        impl ser::$group for &mut Tokens<'_> {
            type Ok = ();
            type Error = Error;

            $(
                fn $method<T>(&mut self, $($name: Name,)? member: &T) -> Result<(), Error>
                where
                    T: Serialize + ?Sized,
                {
                    $(self.leaf(Token::Field($name))?;)?
                    member.serialize(&mut **self)
                }

                $(fn skip_field(&mut self, $name: Name) -> Result<(), Error> {
                    self.leaf(Token::Skipped($name))
                })?
            )+

            fn end(self) -> Result<(), Error> {
                (0..$levels).try_for_each(|_| self.close())
            }
        }
    )+};
}

members! {
    SerializeSeq closes 1 { serialize_element() }
    SerializeMap closes 1 { serialize_key() serialize_value() }
    SerializeTuple closes 1 { serialize_element() }
    SerializeTupleStruct closes 1 { serialize_field() }
    SerializeTupleVariant closes 2 { serialize_field() }
    SerializeStruct closes 1 { serialize_field(name) }
    SerializeStructVariant closes 2 { serialize_field(name) }
}
