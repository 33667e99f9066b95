//! What serializing a personal value means on this thread just now.
//!
//! Outside any scope a sealed value is its text, and one that is not sealed is an error. So no
//! path to the store can write a value in clear, whether or not it knows of personal values.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::{AnyValue, Clear, Content, FoundValues, OpenedValues, Sealed, SubjectKey, ValueType};
use crate::domain::Invalid;

thread_local! {
    static MODE: RefCell<Option<ScopeMode>> = const { RefCell::new(None) };
}

enum ScopeMode {
    /// A decision is being made and encoded.
    Sealing(Sealing),
    /// The same, in a test kit.
    Testing,
    /// A command is being hashed.
    Fingerprinting,
    /// A personal value's own contents are being encoded.
    InsideAnother,
    /// Something is being searched for values to open.
    Finding(FoundValues),
    /// Something that has been opened is being sent on.
    Showing(Arc<OpenedValues>),
}

/// Gives the keys with which a node may seal just now, without waiting.
pub(crate) trait KeyCache: Send + Sync {
    fn key(&self, subject: &str) -> Option<Arc<SubjectKey>>;
}

/// The keys that have been fetched for one request. Holding them keeps them in the cache.
pub(crate) type FetchedKeys = HashMap<SmolStr, Arc<SubjectKey>>;

struct Sealing {
    cache: Arc<dyn KeyCache>,
    fetched: Option<Arc<FetchedKeys>>,
    /// Made at the first personal value, so that a decision without any pays nothing.
    work: Option<Box<SealingWork>>,
}

#[derive(Default)]
struct SealingWork {
    /// A value is serialized several times, and must be the same each time.
    sealed: HashMap<Content, Sealed>,
    missing: HashSet<SmolStr>,
    erased: Option<SmolStr>,
}

impl Sealing {
    /// Without the key it gives a placeholder, so that one pass finds all the keys that are missing.
    fn seal(&mut self, content: &Content, clear: &Clear) -> Result<Arc<str>, String> {
        let (work, subject) = (self.work.get_or_insert_default(), &clear.subject);
        if let Some(sealed) = work.sealed.get(content) {
            return Ok(sealed.0.clone());
        }
        let plaintext = clear.plaintext.as_ref()?;
        let fetched = self.fetched.as_ref().and_then(|fetched| fetched.get(subject));
        let sealed = match self.cache.key(subject) {
            Some(key) => Sealed::new(&key, plaintext)?,
            None => {
                match fetched.is_some_and(|key| key.cipher.is_none()) {
                    true => work.erased = Some(subject.clone()),
                    false => drop(work.missing.insert(subject.clone())),
                }
                Sealed(Sealed::PLACEHOLDER.into())
            }
        };
        work.sealed.insert(content.clone(), sealed.clone());
        Ok(sealed.0)
    }
}

/// It ends when it is dropped, on the thread that began it.
#[must_use]
pub(crate) struct Scope {
    outer: Option<ScopeMode>,
    thread: PhantomData<*const ()>,
}

impl Scope {
    fn enter(mode: ScopeMode) -> Self {
        Self { outer: MODE.replace(Some(mode)), thread: PhantomData }
    }

    /// The subjects for which a decision has lacked keys. It must be made again once they are there.
    pub fn missing_keys(self) -> Vec<SmolStr> {
        match MODE.take() {
            Some(ScopeMode::Sealing(Sealing { work: Some(work), .. })) if work.erased.is_none() => {
                work.missing.into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn found(self) -> FoundValues {
        match MODE.take() {
            Some(ScopeMode::Finding(found)) => found,
            _ => FoundValues::default(),
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        MODE.set(self.outer.take());
    }
}

pub(crate) fn sealing(cache: Arc<dyn KeyCache>, fetched: Option<Arc<FetchedKeys>>) -> Scope {
    Scope::enter(ScopeMode::Sealing(Sealing { cache, fetched, work: None }))
}

pub(crate) fn testing() -> Scope {
    Scope::enter(ScopeMode::Testing)
}

/// A hash of a value could be searched for it after its erasure, so only its subject counts.
pub(crate) fn fingerprinting() -> Scope {
    Scope::enter(ScopeMode::Fingerprinting)
}

pub(super) fn inside_another() -> Scope {
    Scope::enter(ScopeMode::InsideAnother)
}

pub(super) fn finding() -> Scope {
    Scope::enter(ScopeMode::Finding(FoundValues::default()))
}

pub(super) fn showing(values: Arc<OpenedValues>) -> Scope {
    Scope::enter(ScopeMode::Showing(values))
}

pub(super) fn is_sealing() -> bool {
    MODE.with_borrow(|mode| matches!(mode, Some(ScopeMode::Sealing(_) | ScopeMode::Testing)))
}

pub(crate) fn is_finding() -> bool {
    MODE.with_borrow(|mode| matches!(mode, Some(ScopeMode::Finding(_))))
}

/// Whether the decision that is being made has met a subject whose key is not at hand.
pub(crate) fn lacks_keys() -> bool {
    matches!(check_sealed(), Err(Invalid::Unknown { .. }))
}

/// Refuses to go on with a decision that has been encoded with a placeholder. If that is for want
/// of a key, nobody sees the error: see [`Scope::missing_keys`].
pub(crate) fn check_sealed() -> Result<(), Invalid> {
    MODE.with_borrow(|mode| {
        let Some(ScopeMode::Sealing(Sealing { work: Some(work), .. })) = mode else {
            return Ok(());
        };
        match (&work.erased, work.missing.iter().next()) {
            (Some(subject), _) => Err(Invalid::SubjectErased { subject: subject.to_string() }),
            (None, Some(subject)) => Err(Invalid::unknown("subject's key", subject)),
            (None, None) => Ok(()),
        }
    })
}

/// What a personal value gives to a serializer.
pub(super) enum SerializedForm {
    Text(Arc<str>),
    /// `None` if it has been erased.
    Opened(Option<AnyValue>),
}

pub(super) fn form_of(content: &Content, value_type: ValueType) -> Result<SerializedForm, String> {
    MODE.with_borrow_mut(|mode| match (mode, content) {
        (Some(ScopeMode::InsideAnother), _) => {
            Err("it is inside another personal value".to_owned())
        }
        (Some(ScopeMode::Finding(found)), _) => {
            found.add(content, value_type);
            Ok(SerializedForm::Opened(None))
        }
        (Some(ScopeMode::Showing(values)), _) => match values.get(content, value_type.id) {
            Some(value) => Ok(SerializedForm::Opened(value.clone())),
            None => Err("a personal value has not been opened".to_owned()),
        },
        (_, Content::Sealed(sealed)) => Ok(SerializedForm::Text(sealed.0.clone())),
        (Some(ScopeMode::Sealing(sealing)), Content::Clear(clear)) => {
            sealing.seal(content, clear).map(SerializedForm::Text)
        }
        (Some(ScopeMode::Testing), Content::Clear(clear)) => {
            Ok(SerializedForm::Text(clear.seal_for_test()?.0))
        }
        (Some(ScopeMode::Fingerprinting), Content::Clear(clear)) => {
            Ok(SerializedForm::Text(clear.subject.as_str().into()))
        }
        (None, Content::Clear(_)) => {
            Err("a new `Personal` is sealed only in an event, a timer or \
            a reply that `decide` returns, in an app that has a `master_key`"
                .to_owned())
        }
    })
}
