//! A deserializer that follows one path into a type, and stops to say what is asked for there.
//!
//! A probe ends in an error, so it builds none of the values on its path, and a type that checks
//! its input hides nothing behind it. Only a map's key and a tuple's earlier elements must be made
//! up, because the visitor asks for them first.
//!
//! The application's crate compiles this for each stored type. So each method calls one method of
//! its visitor, and leaves all decisions to code that is not generic.

use std::alloc::Layout;
use std::any::type_name;
use std::fmt::Display;

use serde::Deserializer;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Visitor};

use crate::domain::personal::{self, Sealed};

type Name = &'static str;
type NameList = &'static [Name];

/// Texts to try, for the types that parse one.
const TEXTS: &[&str] = &[
    "a",
    "1",
    "00000000-0000-0000-0000-000000000000",
    "2000-01-01",
    "2000-01-01T00:00:00Z",
    "2000-01-01T00:00:00",
    "2000-01-01T00:00:00+00:00[UTC]",
    "00:00:00",
    "Mon",
    "PT1S",
    "EUR",
    "127.0.0.1",
    "a@example.com",
    "https://example.com/",
];

/// The most values that one probe makes up, since a recursive type may ask for no end of them.
/// A type may panic on such a value, so there are none where that would end the process.
const MOST_MADE_UP: usize = if cfg!(panic = "abort") { 0 } else { 256 };

/// What a type asks a deserializer for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum AskedType {
    Scalar(Name),
    /// Whatever the data holds, as an untagged enum or a flattened struct does.
    Anything,
    Newtype,
    Option,
    Sequence,
    Map,
    Tuple(usize),
    Struct(NameList),
    Enum(NameList),
}

/// A request, with the name of the visitor that made it, if that tells its type apart. The name
/// depends on the compiler, so it is never stored.
pub(super) type TypeRequest = (AskedType, Option<Name>);

pub(crate) struct Probe<'a> {
    /// The parts to go into, by their numbers.
    path: &'a [usize],
    /// Which text or variant to take, each time that one is made up.
    choices: &'a [usize],
    /// What there was to take from, and what was taken, each time.
    taken: Vec<(NameList, usize)>,
    pub(super) found: Option<TypeRequest>,
    pub(super) sizes: Sizes,
    is_making_up: bool,
    made_up: usize,
}

/// How much memory the types that were met last take.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub of_struct: Option<Layout>,
    pub of_member: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the probe has ended")]
pub(crate) struct ProbeEnd;

impl de::Error for ProbeEnd {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

impl<'a> Probe<'a> {
    pub(super) fn new(path: &'a [usize], choices: &'a [usize]) -> Self {
        Self {
            path,
            choices,
            taken: Vec::new(),
            found: None,
            sizes: Sizes::default(),
            is_making_up: false,
            made_up: 0,
        }
    }

    /// The choices to try after it has failed. The last one is taken to be at fault, or after an
    /// endless recursion, the variant that began it.
    pub(super) fn next_choices(mut self) -> Option<Vec<usize>> {
        if self.made_up > MOST_MADE_UP {
            let variant = *self.taken.iter().rfind(|(among, _)| *among != TEXTS)?;
            let first = self.taken.iter().position(|taken| *taken == variant)?;
            self.taken.truncate(first + 1);
        }
        let (among, last) = self.taken.pop()?;
        let earlier = self.taken.iter().map(|(_, choice)| *choice);
        (last + 1 < among.len()).then(|| earlier.chain([last + 1]).collect())
    }

    /// The part to go into, or `None` if the whole value is to be made up.
    fn meet(&mut self, asked: AskedType, visitor: Option<Name>) -> Result<Option<usize>, ProbeEnd> {
        if self.is_making_up {
            self.made_up += 1;
            return if self.made_up > MOST_MADE_UP { Err(ProbeEnd) } else { Ok(None) };
        }
        let Some((part, rest)) = self.path.split_first() else {
            self.found.get_or_insert((asked, visitor));
            return Err(ProbeEnd);
        };
        self.path = rest;
        Ok(Some(*part))
    }

    fn choose(&mut self, among: NameList) -> Result<Name, ProbeEnd> {
        let choice = self.choices.get(self.taken.len()).copied().unwrap_or(0);
        self.taken.push((among, choice));
        among.get(choice).copied().ok_or(ProbeEnd)
    }

    fn text(&mut self, asked: AskedType) -> Result<Name, ProbeEnd> {
        self.meet(asked, None)?;
        self.choose(TEXTS)
    }

    fn parts(
        &mut self,
        asked: AskedType,
        visitor: Option<Name>,
    ) -> Result<ProbeParts<'_, 'a>, ProbeEnd> {
        let wanted = self.meet(asked, visitor)?;
        let (next, end, names) = match asked {
            AskedType::Struct(names) => (wanted.unwrap_or(0), names.len(), Some(names)),
            AskedType::Enum(names) => (0, 0, Some(names)),
            AskedType::Tuple(length) => (0, length, None),
            _ => (0, wanted.map_or(0, |wanted| wanted + 1), None),
        };
        Ok(ProbeParts { probe: self, wanted, next, end, names })
    }
}

/// A value's elements, entries, fields or variant. A map's key is its part 0, and its value part 1.
struct ProbeParts<'p, 'a> {
    probe: &'p mut Probe<'a>,
    wanted: Option<usize>,
    next: usize,
    end: usize,
    names: Option<NameList>,
}

impl<'a> ProbeParts<'_, 'a> {
    /// Goes on to a member that takes `size` bytes of memory.
    fn advance(&mut self, size: usize) -> &mut Probe<'a> {
        self.probe.sizes = Sizes { of_struct: None, of_member: size };
        self.probe.is_making_up = self.wanted != Some(self.next);
        self.next += 1;
        self.probe
    }
}

macro_rules! scalars {
    ($($method:ident $name:literal => $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
            self.meet(AskedType::Scalar($name), None)?;
            to.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Probe<'_> {
    type Error = ProbeEnd;

    scalars! {
        deserialize_bool "bool" => visit_bool(true);
        deserialize_i8 "i8" => visit_i8(1);
        deserialize_i16 "i16" => visit_i16(1);
        deserialize_i32 "i32" => visit_i32(1);
        deserialize_i64 "i64" => visit_i64(1);
        deserialize_i128 "i128" => visit_i128(1);
        deserialize_u8 "u8" => visit_u8(1);
        deserialize_u16 "u16" => visit_u16(1);
        deserialize_u32 "u32" => visit_u32(1);
        deserialize_u64 "u64" => visit_u64(1);
        deserialize_u128 "u128" => visit_u128(1);
        deserialize_f32 "f32" => visit_f32(1.0);
        deserialize_f64 "f64" => visit_f64(1.0);
        deserialize_char "char" => visit_char('a');
        deserialize_bytes "bytes" => visit_bytes(&[0; 16]);
        deserialize_byte_buf "bytes" => visit_bytes(&[0; 16]);
        deserialize_unit "unit" => visit_unit();
        deserialize_ignored_any "ignored" => visit_unit();
    }

    fn deserialize_str<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        to.visit_str(self.text(AskedType::Scalar("text"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        self.deserialize_str(to)
    }

    fn deserialize_any<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        to.visit_str(self.text(AskedType::Anything)?)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        self.deserialize_any(to)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: Name,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        self.deserialize_unit(to)
    }

    fn deserialize_option<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        match self.meet(AskedType::Option, Some(type_name::<V>()))? {
            Some(_) => to.visit_some(self),
            None => to.visit_none(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: Name,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        if name == personal::NAME {
            self.meet(AskedType::Scalar("personal"), None)?;
            return to.visit_str(Sealed::PLACEHOLDER);
        }
        self.meet(AskedType::Newtype, Some(type_name::<V>()))?;
        to.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        to.visit_seq(self.parts(AskedType::Sequence, Some(type_name::<V>()))?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        to.visit_seq(self.parts(AskedType::Tuple(length), Some(type_name::<V>()))?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        length: usize,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        self.sizes.of_struct = Some(Layout::new::<V::Value>());
        self.deserialize_tuple(length, to)
    }

    fn deserialize_map<V: Visitor<'de>>(self, to: V) -> Result<V::Value, ProbeEnd> {
        to.visit_map(self.parts(AskedType::Map, Some(type_name::<V>()))?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: NameList,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        self.sizes.of_struct = Some(Layout::new::<V::Value>());
        to.visit_map(self.parts(AskedType::Struct(fields), Some(type_name::<V>()))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: Name,
        variants: NameList,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        to.visit_enum(self.parts(AskedType::Enum(variants), Some(type_name::<V>()))?)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> de::SeqAccess<'de> for ProbeParts<'_, '_> {
    type Error = ProbeEnd;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, ProbeEnd> {
        if self.next >= self.end {
            return Ok(None);
        }
        Ok(Some(seed.deserialize(self.advance(size_of::<T::Value>()))?))
    }
}

impl<'de> de::MapAccess<'de> for ProbeParts<'_, '_> {
    type Error = ProbeEnd;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ProbeEnd> {
        Ok(Some(match self.names {
            _ if self.next >= self.end => return Ok(None),
            Some(names) => seed.deserialize(StrDeserializer::<ProbeEnd>::new(names[self.next]))?,
            None => seed.deserialize(self.advance(size_of::<K::Value>()))?,
        }))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, ProbeEnd> {
        seed.deserialize(self.advance(size_of::<T::Value>()))
    }
}

impl<'de> de::EnumAccess<'de> for ProbeParts<'_, '_> {
    type Error = ProbeEnd;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), ProbeEnd> {
        let names = self.names.unwrap_or_default();
        let name = match self.wanted {
            Some(wanted) => names.get(wanted).copied().ok_or(ProbeEnd)?,
            None => self.probe.choose(names)?,
        };
        Ok((seed.deserialize(StrDeserializer::<ProbeEnd>::new(name))?, self))
    }
}

/// The visitors of an enum's variants all have one name, so none is given.
impl<'de> de::VariantAccess<'de> for ProbeParts<'_, '_> {
    type Error = ProbeEnd;

    fn unit_variant(self) -> Result<(), ProbeEnd> {
        self.probe.meet(AskedType::Scalar("unit"), None).map(drop)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, ProbeEnd> {
        seed.deserialize(self.probe)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, to: V) -> Result<V::Value, ProbeEnd> {
        to.visit_seq(self.probe.parts(AskedType::Tuple(length), None)?)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: NameList,
        to: V,
    ) -> Result<V::Value, ProbeEnd> {
        to.visit_map(self.probe.parts(AskedType::Struct(fields), None)?)
    }
}
