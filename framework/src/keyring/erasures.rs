//! The journal's record of erasures, and how the vault is made to agree with it.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::OpenVault;
use super::records::{PROGRESS, decode};
use crate::domain::personal::KeyName;
use crate::domain::{CommitId, EntityKey, Position};
use crate::journal::{Entry, commit_at};
use crate::store::{StoreError, StoreErrorKind, VaultChange, encode_record};
use crate::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};

/// A built-in aggregate with an event for each erasure, so that you can erase copies elsewhere.
///
/// Give it as a source to a handler, a read model or a projection. It has one entity, and you
/// cannot send it commands.
///
/// ```no_run
/// use evenfold::personal::{Erasure, Erasures};
/// use evenfold::{Delivery, Fact, Handle, Handler, HandlerError, Start};
///
/// # async fn unsubscribe(_: &str) -> Result<(), HandlerError> { Ok(()) }
/// struct MailingList;
///
/// #[evenfold::async_trait]
/// impl Handle<Erasures> for MailingList {
///     async fn handle(
///         &self,
///         fact: &Fact<'_, Erasures>,
///         _: &Delivery,
///     ) -> Result<(), HandlerError> {
///         if let Erasure::Erased { subject, .. } = fact.event {
///             unsubscribe(subject).await?;
///         }
///         Ok(())
///     }
/// }
///
/// let handler = Handler::new("mailing-list", Start::Beginning, MailingList).of::<Erasures>();
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "evenfold.erasures", event = Erasure)]
#[non_exhaustive]
pub struct Erasures {}

/// A step of an erasure. By the time you see it, the values that it is about can no longer be
/// opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Event)]
#[non_exhaustive]
pub enum Erasure {
    /// A subject's values have become unreadable.
    #[non_exhaustive]
    Erased {
        /// The subject.
        subject: String,
        /// From 1. It rises with each erasure of this subject.
        generation: u16,
    },
    /// Some aliases of an erased subject no longer stand for anything.
    #[non_exhaustive]
    AliasesDropped {
        /// The subject.
        subject: String,
        /// The aliases.
        aliases: Vec<String>,
    },
}

impl Erasure {
    /// Whom it is about.
    pub fn subject(&self) -> &str {
        let (Self::Erased { subject, .. } | Self::AliasesDropped { subject, .. }) = self;
        subject
    }
}

impl Erasures {
    pub(crate) const ID: &str = "all";

    pub(crate) fn key() -> EntityKey {
        EntityKey::new(Self::NAME, Self::ID)
    }
}

impl Evolve for Erasures {
    fn evolve(&mut self, _: &Erasure) {}
}

pub(crate) struct RecordErasure(pub Erasure);

#[diagnostic::do_not_recommend]
impl Decide<RecordErasure> for Erasures {
    type Reply = ();

    fn decide(&self, RecordErasure(erasure): &RecordErasure, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(erasure.clone()))
    }
}

/// A commit of [`Erasures`]. The id tells whether a restored or imported journal still has it there.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ErasureCursor {
    pub position: Position,
    commit: Option<CommitId>,
}

impl ErasureCursor {
    pub fn decode(record: Option<&[u8]>) -> Result<Self, StoreError> {
        record.map_or(Ok(Self::default()), decode)
    }
}

impl OpenVault {
    pub(super) async fn erasures_end(&self) -> Result<Position, StoreError> {
        Ok(self.store.journal.head(&Erasures::key()).await?.position)
    }

    pub(super) async fn journal_has(&self, progress: ErasureCursor) -> Result<bool, StoreError> {
        let ErasureCursor { position, commit: Some(id) } = progress else { return Ok(true) };
        let found = commit_at(&*self.store.journal, position).await?;
        Ok(found.is_some_and(|stored| stored.commit.id == id))
    }

    /// The next page of erasures, unless there are no more.
    pub(super) async fn next_erasures(
        &self,
        reached: &mut ErasureCursor,
    ) -> Result<Option<Vec<Erasure>>, StoreError> {
        let page = self.store.journal.history(&Erasures::key(), reached.position).await?;
        let Some(last) = page.last() else { return Ok(None) };
        *reached = ErasureCursor { position: last.position, commit: Some(last.commit.id) };
        let mut erasures = Vec::new();
        for entry in page.into_iter().map(Entry::read) {
            let events = entry.events::<Erasures>();
            erasures
                .extend_from_slice(events.map_err(|why| StoreErrorKind::Unusable.because(why))?);
        }
        Ok(Some(erasures))
    }

    /// Destroys what the journal says has been erased, and gives how far that now holds. Any number
    /// of nodes may do this at once.
    pub(super) async fn apply_erasures(&self) -> Result<ErasureCursor, StoreError> {
        let seen = self.get_one(PROGRESS).await?;
        let stored = ErasureCursor::decode(seen.as_deref())?;
        let mut reached =
            if self.journal_has(stored).await? { stored } else { ErasureCursor::default() };
        while let Some(erasures) = self.next_erasures(&mut reached).await? {
            let (mut keys, mut dropped) = (HashMap::<KeyName, u16>::default(), Vec::new());
            for erasure in erasures {
                match erasure {
                    Erasure::Erased { subject, generation } => {
                        let highest = keys.entry(self.key_name(&subject)).or_default();
                        *highest = generation.max(*highest);
                    }
                    Erasure::AliasesDropped { aliases, .. } => dropped.extend(aliases),
                }
            }
            self.destroy_keys(keys.into_iter().collect()).await?;
            self.drop_aliases(&dropped).await?;
        }
        if reached != stored {
            // If it is stale, another node has applied them too.
            self.swap(&[VaultChange::new(PROGRESS, seen, Some(encode_record(&reached)))]).await?;
        }
        Ok(reached)
    }
}
