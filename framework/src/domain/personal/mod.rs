//! Values that are stored only as ciphertext, under a key of their subject's own.
//!
//! A [`Personal`] may lie at any depth of any type, and serde is the only way to reach it there. So
//! what its `Serialize` does depends on the [`scope`] that the thread is in.

mod opened;
pub(crate) mod scope;
mod sealed;

use std::any::{Any, TypeId, type_name};
use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::{SmolStr, format_smolstr};

pub use self::opened::{Erased, Opened};
pub(crate) use self::opened::{FoundValues, OpenedValues};
use self::scope::SerializedForm;
pub(crate) use self::sealed::{
    Cipher, KeyName, Plaintext, Sealed, SubjectKey, SubjectKeys, random,
};
use super::{Codec, Invalid, limits};

/// The name under which it presents itself to serde, and by which an outline knows it.
pub(super) const NAME: &str = "evenfold::Personal";

/// A value about a person, its *subject*, which becomes unreadable when that subject is erased.
///
/// Make one in `decide`. It is sealed (encrypted) when the decision is stored. `evolve` and
/// `project` can copy it, but cannot look inside. To read it later,
/// [open](crate::personal::PersonalData::open) it. [The module](crate::personal) has a whole
/// program.
///
/// ```
/// # use evenfold::personal::Personal;
/// let email = Personal::new("user-1", "ada@example.com".to_owned());
/// assert_eq!(format!("{email:?}"), "Personal(..)");
/// ```
///
/// A copy equals its original. Two that were sealed separately differ, even if their values are
/// equal. The default has no subject, and opens as the default value.
pub struct Personal<T> {
    content: Content,
    value: PhantomData<fn() -> T>,
}

#[derive(Clone)]
pub(crate) enum Content {
    Sealed(Sealed),
    Clear(Arc<Clear>),
}

/// A value that has not been stored.
#[derive(PartialEq)]
pub(crate) struct Clear {
    subject: SmolStr,
    /// Or why it cannot be stored.
    plaintext: Result<Plaintext, String>,
}

/// Tells values apart by identity, as one of the contents of something that is sealed or opened.
impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Sealed(first), Self::Sealed(second)) => first == second,
            (Self::Clear(first), Self::Clear(second)) => Arc::ptr_eq(first, second),
            _ => false,
        }
    }
}

impl Eq for Content {}

impl Hash for Content {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Sealed(sealed) => sealed.hash(hasher),
            Self::Clear(clear) => Arc::as_ptr(clear).hash(hasher),
        }
    }
}

impl Content {
    fn new(subject: SmolStr, plaintext: Result<Plaintext, String>) -> Self {
        let checked = check_subject(&subject).map_err(|invalid| invalid.to_string());
        Self::Clear(Arc::new(Clear { subject, plaintext: checked.and(plaintext) }))
    }

    fn has_value_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Sealed(first), Self::Sealed(second)) => first == second,
            (Self::Clear(first), Self::Clear(second)) => first == second,
            // A test may compare what it expects with what a kit has sealed. A decision may not,
            // because in an app it would always find them to differ.
            (Self::Clear(clear), Self::Sealed(sealed))
            | (Self::Sealed(sealed), Self::Clear(clear)) => {
                !scope::is_sealing() && clear.seal_for_test().is_ok_and(|own| own == *sealed)
            }
        }
    }
}

impl Clear {
    fn seal_for_test(&self) -> Result<Sealed, String> {
        Sealed::for_test(&self.subject, self.plaintext.as_ref()?)
    }
}

pub(crate) fn check_subject(subject: &str) -> Result<(), Invalid> {
    limits::check_text("a subject", subject, limits::ID)
}

impl<T: Serialize + DeserializeOwned> Personal<T> {
    /// A value about `subject`, which is any id of the person's that says nothing about them: it is
    /// stored in clear when they are erased.
    pub fn new(subject: impl Display, value: T) -> Self {
        let content = Content::new(format_smolstr!("{subject}"), Self::encode(&value));
        Self { content, value: PhantomData }
    }

    fn encode(value: &T) -> Result<Plaintext, String> {
        // A codec's own message may quote the value.
        fn unstorable(name: &str) -> String {
            format!("its {name} has a `Personal` inside, or would not be read back as it is")
        }
        let _scope = scope::inside_another();
        match const { Codec::MessagePack.encoder() }.encode_checked(value) {
            Ok(bytes) => Ok(Plaintext::new(Codec::MessagePack, &bytes)),
            Err(_) => Err(unstorable(type_name::<T>())),
        }
    }
}

impl<T: Default + Serialize + DeserializeOwned> Default for Personal<T> {
    fn default() -> Self {
        let content = match Self::encode(&T::default()) {
            Ok(plaintext) => Content::Sealed(Sealed::of_nobody(&plaintext)),
            plaintext => Content::Clear(Arc::new(Clear { subject: "".into(), plaintext })),
        };
        Self { content, value: PhantomData }
    }
}

impl<T> Clone for Personal<T> {
    fn clone(&self) -> Self {
        Self { content: self.content.clone(), value: PhantomData }
    }
}

impl<T> PartialEq for Personal<T> {
    fn eq(&self, other: &Self) -> bool {
        self.content.has_value_of(&other.content)
    }
}

impl<T> Eq for Personal<T> {}

impl<T> fmt::Debug for Personal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Personal(..)")
    }
}

/// An opened value, without its type.
pub(crate) type AnyValue = Arc<dyn Any + Send + Sync>;

/// The type of a [`Personal`]'s value.
#[derive(Clone, Copy)]
pub(crate) struct ValueType {
    id: TypeId,
    name: fn() -> &'static str,
    decode: fn(Codec, &[u8]) -> Option<AnyValue>,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Serialize for Personal<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let value_type = ValueType {
            id: TypeId::of::<T>(),
            name: type_name::<T>,
            decode: |codec, bytes| Some(Arc::new(codec.decode::<T>(bytes).ok()?)),
        };
        match scope::form_of(&self.content, value_type).map_err(S::Error::custom)? {
            SerializedForm::Text(text) => to.serialize_newtype_struct(NAME, &*text),
            SerializedForm::Opened(value) => {
                match value.as_ref().and_then(|it| it.downcast_ref::<T>()) {
                    Some(value) => value.serialize(to),
                    None => to.serialize_none(),
                }
            }
        }
    }
}

impl<'de, T> Deserialize<'de> for Personal<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let sealed = from.deserialize_newtype_struct(NAME, SealedText)?;
        Ok(Self { content: Content::Sealed(sealed), value: PhantomData })
    }
}

struct SealedText;

/// It replaces serde's own message, which would quote what was found.
const IN_CLEAR: &str = "a personal value is not sealed; if an earlier release stored it in clear, \
    seal it with `evenfold import --seal`";

impl<'de> Visitor<'de> for SealedText {
    type Value = Sealed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sealed value")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Sealed, D::Error> {
        from.deserialize_str(self).map_err(|_| de::Error::custom(IN_CLEAR))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Sealed, E> {
        Sealed::parse(text).ok_or_else(|| E::custom(IN_CLEAR))
    }
}
