//! Serde adapters that store an enum's variant as its fields alone.
//!
//! The record beside the payload names the variant, so variants can be renamed and reordered
//! under every codec. Types that do not present themselves to serde as enums pass through.

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::ser::{self, SerializeStruct, SerializeTuple};
use serde::{Deserializer, Serialize, Serializer};

use super::codec::Seed;

/// Serializes a value without its variant's name.
pub(crate) struct Fields<'a, T>(pub &'a T);

impl<T: Serialize> Serialize for Fields<'_, T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Unnamed(to))
    }
}

struct Unnamed<S>(S);

type Name = &'static str;

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $type:ty),*) -> $out:ident;)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::$out, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

impl<S: Serializer> Serializer for Unnamed<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = S::SerializeSeq;
    type SerializeTuple = S::SerializeTuple;
    type SerializeTupleStruct = S::SerializeTupleStruct;
    type SerializeMap = S::SerializeMap;
    type SerializeStruct = S::SerializeStruct;
    type SerializeTupleVariant = Unnamed<S::SerializeTuple>;
    type SerializeStructVariant = Unnamed<S::SerializeStruct>;

    /// An empty struct, so that the variant can gain fields with defaults.
    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<S::Ok, S::Error> {
        self.0.serialize_struct(variant, 0)?.end()
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(self.0)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        _: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        self.0.serialize_tuple(len).map(Unnamed)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        self.0.serialize_struct(variant, len).map(Unnamed)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, value)
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }

    pass_on! {
        serialize_bool(value: bool) -> Ok;
        serialize_i8(value: i8) -> Ok;
        serialize_i16(value: i16) -> Ok;
        serialize_i32(value: i32) -> Ok;
        serialize_i64(value: i64) -> Ok;
        serialize_u8(value: u8) -> Ok;
        serialize_u16(value: u16) -> Ok;
        serialize_u32(value: u32) -> Ok;
        serialize_u64(value: u64) -> Ok;
        serialize_f32(value: f32) -> Ok;
        serialize_f64(value: f64) -> Ok;
        serialize_char(value: char) -> Ok;
        serialize_str(value: &str) -> Ok;
        serialize_bytes(value: &[u8]) -> Ok;
        serialize_none() -> Ok;
        serialize_unit() -> Ok;
        serialize_unit_struct(name: Name) -> Ok;
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_struct(name: Name, len: usize) -> SerializeStruct;
    }
}

impl<S: SerializeTuple> ser::SerializeTupleVariant for Unnamed<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        self.0.serialize_element(value)
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.0.end()
    }
}

impl<S: SerializeStruct> ser::SerializeStructVariant for Unnamed<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: Name,
        value: &T,
    ) -> Result<(), S::Error> {
        self.0.serialize_field(name, value)
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.0.end()
    }
}

/// Reads fields as the variant with this index.
#[derive(Clone, Copy)]
pub(super) struct AsVariant(pub usize);

impl<T: DeserializeOwned> Seed<T> for AsVariant {
    fn read<'de, D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error> {
        T::deserialize(Chosen { index: self.0, from })
    }
}

struct Chosen<D> {
    index: usize,
    from: D,
}

macro_rules! read_on {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* to: V) -> Result<V::Value, D::Error> {
            self.from.$method($($argument,)* to)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Chosen<D> {
    type Error = D::Error;

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: Name,
        _: &'static [Name],
        to: V,
    ) -> Result<V::Value, D::Error> {
        to.visit_enum(self)
    }

    fn is_human_readable(&self) -> bool {
        self.from.is_human_readable()
    }

    read_on! {
        deserialize_any();
        deserialize_unit_struct(name: Name);
        deserialize_newtype_struct(name: Name);
        deserialize_tuple_struct(name: Name, len: usize);
        deserialize_struct(name: Name, fields: &'static [Name]);
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit seq
        tuple map identifier ignored_any
    }
}

impl<'de, D: Deserializer<'de>> de::EnumAccess<'de> for Chosen<D> {
    type Error = D::Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), D::Error> {
        let index: de::value::UsizeDeserializer<D::Error> = self.index.into_deserializer();
        Ok((seed.deserialize(index)?, self))
    }
}

impl<'de, D: Deserializer<'de>> de::VariantAccess<'de> for Chosen<D> {
    type Error = D::Error;

    fn unit_variant(self) -> Result<(), D::Error> {
        self.from.deserialize_struct("", &[], de::IgnoredAny).map(drop)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, D::Error> {
        seed.deserialize(self.from)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, to: V) -> Result<V::Value, D::Error> {
        self.from.deserialize_tuple(len, to)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [Name],
        to: V,
    ) -> Result<V::Value, D::Error> {
        self.from.deserialize_struct("", fields, to)
    }
}
