//! Keys sort as their values do and read back, and their bytes and slices never change.

use std::cmp::Reverse;
use std::fmt::Debug;

use evenfold::{Id, Key, Prefix, Slice, Timestamp};
use fastrand::Rng;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Id)]
struct Ticket(u32);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Key)]
enum Colour {
    Blue,
    BlueGreen,
    Red,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Key)]
struct Shelf<T> {
    town: String,
    colour: Colour,
    rest: T,
}

/// Makes values that are often equal, extreme or the start of one another.
trait Random {
    fn random(rng: &mut Rng) -> Self;
}

macro_rules! random {
    ($($type:ty: |$rng:ident| $value:expr;)*) => {$(
        impl Random for $type {
            fn random($rng: &mut Rng) -> Self {
                $value
            }
        }
    )*};
}

mod conversions;
mod in_views;
mod other_crates;

macro_rules! random_integers {
    ($($integer:ident)*) => {$(random! {
        $integer: |rng| {
            let any = rng.$integer(..) >> rng.u32(..Self::BITS);
            rng.choice([Self::MIN, Self::MAX, 0, 1, !0, any, any, any]).unwrap()
        };
    })*};
}

random_integers!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128);

random! {
    bool: |rng| rng.bool();
    Timestamp: |rng| Self::from_micros(i64::random(rng));
    Colour: |rng| rng.choice([Self::Blue, Self::BlueGreen, Self::Red]).unwrap();
    String: |rng| {
        let letters = ['\0', '\u{1}', 'a', 'b', '\u{7f}', 'é', '\u{ffff}', char::MAX, rng.char(..)];
        (0..rng.u8(..4)).map(|_| rng.choice(letters).unwrap()).collect()
    };
}

impl<T: Random> Random for Option<T> {
    fn random(rng: &mut Rng) -> Self {
        rng.bool().then(|| T::random(rng))
    }
}

impl<T: Random> Random for Reverse<T> {
    fn random(rng: &mut Rng) -> Self {
        Self(T::random(rng))
    }
}

impl<A: Random, B: Random> Random for (A, B) {
    fn random(rng: &mut Rng) -> Self {
        (A::random(rng), B::random(rng))
    }
}

impl<T: Random> Random for Shelf<T> {
    fn random(rng: &mut Rng) -> Self {
        Self { town: String::random(rng), colour: Colour::random(rng), rest: T::random(rng) }
    }
}

fn encoded(key: &impl Key) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.encode(&mut bytes);
    bytes
}

/// Runs `property` on many values of each kind of key.
macro_rules! for_all_keys {
    ($property:ident) => {
        for_all_keys!($property: u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, bool, String,
            Timestamp, Colour, Option<String>, Option<Option<i8>>, Reverse<String>,
            Reverse<Reverse<i32>>, (String, String), (Reverse<(String, u8)>, Option<bool>),
            Shelf<Reverse<Timestamp>>, uuid::Uuid, rust_decimal::Decimal,
            Shelf<Reverse<rust_decimal::Decimal>>, other_crates::Ordered<f32>,
            other_crates::Ordered<f64>, chrono::NaiveDate, chrono::NaiveTime, chrono::NaiveDateTime,
            chrono::DateTime<chrono::Utc>, chrono::DateTime<chrono::FixedOffset>, jiff::civil::Date,
            jiff::civil::Time, jiff::civil::DateTime, jiff::Timestamp, jiff::Zoned, time::Date,
            time::Time, time::PrimitiveDateTime, time::UtcDateTime, time::OffsetDateTime)
    };
    ($property:ident: $($key:ty),*) => {{
        let mut rng = Rng::with_seed(1);
        $((0..1000).for_each(|_| $property::<$key>(&mut rng));)*
    }};
}

#[test]
fn a_key_reads_back_and_leaves_what_follows_it() {
    fn property<K: Key + Random + PartialEq + Debug>(rng: &mut Rng) {
        let (key, following) = (K::random(rng), [u8::random(rng), u8::random(rng)]);
        let bytes = [&encoded(&key)[..], &following].concat();
        let mut rest = bytes.as_slice();
        assert_eq!(K::decode(&mut rest), Some(key));
        assert_eq!(rest, following);
    }
    for_all_keys!(property);
}

#[test]
fn encodings_sort_as_their_values_and_none_starts_another() {
    fn property<K: Key + Random + Ord + Debug>(rng: &mut Rng) {
        let (a, b) = (K::random(rng), K::random(rng));
        assert_eq!(encoded(&a).cmp(&encoded(&b)), a.cmp(&b), "{a:?} and {b:?}");
        assert_eq!(encoded(&a).starts_with(&encoded(&b)), a == b, "{a:?} and {b:?}");
    }
    for_all_keys!(property);
}

#[test]
fn any_bytes_are_either_refused_or_the_one_encoding_of_a_key() {
    fn property<K: Key + Random + Debug>(rng: &mut Rng) {
        let noise = (0..rng.u8(..24)).map(|_| u8::random(rng)).collect();
        let mut damaged = encoded(&K::random(rng));
        let at = rng.usize(..damaged.len());
        let cut = damaged[..at].to_vec();
        damaged[at] = u8::random(rng);
        assert!(K::decode(&mut cut.as_slice()).is_none(), "{cut:?} is only the start of a key");
        for bytes in [noise, damaged] {
            let mut rest = bytes.as_slice();
            if let Some(key) = K::decode(&mut rest) {
                assert_eq!([&encoded(&key), rest].concat(), bytes, "{key:?}");
            }
        }
    }
    for_all_keys!(property);
}

#[test]
fn a_prefix_matches_just_the_keys_that_start_with_it() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..5000 {
        let (start, key) = <(String, (String, u8))>::random(&mut rng);
        let (mut of_text, mut of_tuple) = (Vec::new(), Vec::new());
        Prefix::<String>::encode_prefix(start.as_str(), &mut of_text);
        Prefix::<(String, u8)>::encode_prefix((start.as_str(),), &mut of_tuple);
        assert_eq!(encoded(&key.0).starts_with(&of_text), key.0.starts_with(&start));
        assert_eq!(encoded(&key).starts_with(&of_tuple), key.0 == start);
    }
}

#[test]
fn stored_keys_keep_their_bytes() {
    assert_eq!(encoded(&()), b"");
    assert_eq!(encoded(&"a\0é".to_owned()), b"b\x01\xc4\xaa\0");
    assert_eq!(encoded(&0x0102_u16), b"\x01\x02");
    assert_eq!(encoded(&-2_i32), b"\x7f\xff\xff\xfe");
    assert_eq!(encoded(&Timestamp::from_micros(5)), b"\x80\0\0\0\0\0\0\x05");
    assert_eq!(encoded(&(false, true, None::<u8>, Some(7_u8))), b"\0\x01\0\x01\x07");
    assert_eq!(encoded(&(1_u8, Reverse("a".to_owned()), 2_u8)), b"\x01\x9d\xff\x02");
    let shelf = Shelf { town: "Ely".to_owned(), colour: Colour::Red, rest: Ticket(10) };
    assert_eq!(encoded(&shelf), b"Fmz\0Sfe\x0021\0");
}

#[test]
fn an_id_is_a_key_by_its_text() {
    let text = |text: &str| encoded(&text.to_owned());
    assert_eq!(encoded(&Ticket(42)), text("42"));
    assert_eq!(Ticket::decode(&mut text("42").as_slice()), Some(Ticket(42)));
    assert_eq!(Ticket::decode(&mut text("forty-two").as_slice()), None);
}

/// The numbers come from the reference implementation of XXH3, through Python's `xxhash`.
#[test]
fn stored_keys_keep_their_slices() {
    assert_eq!(Slice::of(&()).get(), 194);
    assert_eq!(Slice::of(&42_u64).get(), 172);
    assert_eq!(Slice::of(&-1_i32).get(), 585);
    assert_eq!(Slice::of(&("536365".to_owned(), 7_u16)).get(), 619);
    for (text, slice) in [("", 219), ("acc-1", 830), ("United Kingdom", 578)] {
        assert_eq!(Slice::of(&text.to_owned()).get(), slice, "{text:?}");
    }
    // XXH3 has other paths for inputs above 16, 128 and 240 bytes.
    for (length, slice) in [(100, 730), (200, 337), (600, 896)] {
        assert_eq!(Slice::of(&"x".repeat(length)).get(), slice, "{length} letters");
    }
}
