//! A value that only one owner may hold, such as an e-mail address or a user name.
//!
//! Each value is a small entity. Add [`Unique`] to the app, and claim the value in the same
//! [transaction](crate::App::transact) as the command that uses it:
//!
//! ```
//! use evenfold::unique::{Claim, Release, Unique};
//! use evenfold::{App, store::Store};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let app = App::builder().aggregate::<Unique>().open(Store::memory()).await?;
//! let name = |name: &str| app.entity::<Unique>(format!("name/{}", name.to_lowercase()));
//!
//! name("Ada").send(Claim::by("user-1")).await?;
//! assert!(name("ADA").send(Claim::by("user-2")).await.is_err());
//!
//! app.transact((name("Ada"), name("Countess")), |(old, new)| {
//!     old.send(Release::by("user-1"))?;
//!     new.send(Claim::by("user-1"))
//! })
//! .await?;
//! # Ok(()) }
//! ```
//!
//! Ids are compared exactly, so put a value in its normal form first, and start it with a word for
//! its kind. An id stays in the journal for good, so for a personal value use its
//! [alias](crate::personal::PersonalData::alias).

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Aggregate, Context, Decide, Decision, Event, Evolve, emit, emit_all, reply};

/// Who holds a value. Its id is the value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "evenfold.unique", event = UniqueEvent, rejection = UniqueRejection)]
pub struct Unique {
    owner: Option<String>,
    is_retired: bool,
}

impl Unique {
    /// Its owner, unless it is free.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired
    }
}

/// What happens to a [`Unique`] value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Event)]
#[non_exhaustive]
pub enum UniqueEvent {
    /// It was free, and is now held.
    Claimed {
        /// Who holds it.
        owner: String,
    },
    /// It is free again.
    Released {
        /// Who held it.
        owner: String,
    },
    /// It is an alias that an erasure has dropped, and nobody can claim it again.
    Retired,
}

/// Why a [`Unique`] value refuses a command. None names the owner, so all can be shown to anyone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum UniqueRejection {
    /// Someone else holds it.
    #[error("it is taken")]
    Taken,
    /// It is free, so it cannot be moved.
    #[error("nobody holds it")]
    Free,
    /// It is an alias that an erasure has dropped since it was asked for. Ask for the alias again.
    #[error("it has just been freed, so try again")]
    Retired,
}

/// Takes a value. It changes nothing if this owner has it already.
#[derive(Debug, Clone, Serialize)]
pub struct Claim(String);

/// Frees a value that this owner holds. It changes nothing if the value is free already.
#[derive(Debug, Clone, Serialize)]
pub struct Release(String);

/// Gives a value from its owner to another, with no moment at which a third could take it.
#[derive(Debug, Clone, Serialize)]
pub struct Move {
    from: String,
    to: String,
}

/// Ends an alias of this subject, unless another owner holds it.
pub(crate) struct Retire(pub String);

impl Claim {
    /// A claim for `owner`, which is usually the id of the entity that uses the value.
    pub fn by(owner: impl Display) -> Self {
        Self(owner.to_string())
    }
}

impl Release {
    /// A release by `owner`.
    pub fn by(owner: impl Display) -> Self {
        Self(owner.to_string())
    }
}

impl Move {
    /// A move from the owner `from` to the owner `to`.
    pub fn between(from: impl Display, to: impl Display) -> Self {
        Self { from: from.to_string(), to: to.to_string() }
    }
}

impl Evolve for Unique {
    fn evolve(&mut self, event: &UniqueEvent) {
        self.owner = match event {
            UniqueEvent::Claimed { owner } => Some(owner.clone()),
            UniqueEvent::Released { .. } | UniqueEvent::Retired => None,
        };
        self.is_retired |= *event == UniqueEvent::Retired;
    }
}

#[diagnostic::do_not_recommend]
impl Decide<Claim> for Unique {
    type Reply = ();

    fn decide(&self, Claim(owner): &Claim, _: &Context<Self>) -> Decision<Self> {
        match &self.owner {
            None if self.is_retired => Err(UniqueRejection::Retired),
            None => Ok(emit(UniqueEvent::Claimed { owner: owner.clone() })),
            Some(holder) if holder == owner => Ok(reply(())),
            Some(_) => Err(UniqueRejection::Taken),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Decide<Release> for Unique {
    type Reply = ();

    fn decide(&self, Release(owner): &Release, _: &Context<Self>) -> Decision<Self> {
        match &self.owner {
            None => Ok(reply(())),
            Some(holder) if holder == owner => {
                Ok(emit(UniqueEvent::Released { owner: owner.clone() }))
            }
            Some(_) => Err(UniqueRejection::Taken),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Decide<Move> for Unique {
    type Reply = ();

    fn decide(&self, Move { from, to }: &Move, _: &Context<Self>) -> Decision<Self> {
        match &self.owner {
            None => Err(UniqueRejection::Free),
            Some(holder) if holder == to => Ok(reply(())),
            Some(holder) if holder == from => Ok(emit_all([
                UniqueEvent::Released { owner: from.clone() },
                UniqueEvent::Claimed { owner: to.clone() },
            ])),
            Some(_) => Err(UniqueRejection::Taken),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Decide<Retire> for Unique {
    type Reply = ();

    fn decide(&self, Retire(subject): &Retire, _: &Context<Self>) -> Decision<Self> {
        match &self.owner {
            None if self.is_retired => Ok(reply(())),
            None => Ok(emit(UniqueEvent::Retired)),
            Some(holder) if holder == subject => Ok(emit_all([
                UniqueEvent::Released { owner: holder.clone() },
                UniqueEvent::Retired,
            ])),
            Some(_) => Err(UniqueRejection::Taken),
        }
    }
}
