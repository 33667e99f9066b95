//! Personal data that can be erased: the GDPR's right to be forgotten, by crypto-shredding.
//!
//! Wrap a field in [`Personal`], and give the app a [`MasterKey`]. The field is then stored only as
//! ciphertext, under a key of its subject's own, in events, states, rows, replies and backups alike.
//! Erasing the subject destroys that key.
//!
//! ```
//! use evenfold::personal::{Erased, MasterKey, Personal};
//! use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
//! #[aggregate(name = "user", event = UserEvent)]
//! struct User {
//!     name: Personal<String>,
//! }
//!
//! #[derive(Clone, Serialize, Deserialize, Event)]
//! enum UserEvent {
//!     Named { name: Personal<String> },
//! }
//!
//! impl Evolve for User {
//!     fn evolve(&mut self, UserEvent::Named { name }: &UserEvent) {
//!         self.name = name.clone();
//!     }
//! }
//!
//! struct Name(String);
//!
//! impl Decide<Name> for User {
//!     type Reply = ();
//!
//!     fn decide(&self, Name(name): &Name, context: &Context<Self>) -> Decision<Self> {
//!         Ok(emit(UserEvent::Named { name: Personal::new(context.id, name.clone()) }))
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let key = MasterKey::from([7; 32]);
//! let app = App::builder().aggregate::<User>().master_key(key).open("memory:").await?;
//! app.entity::<User>("user-1").send(Name("Ada".into())).await?;
//! let user = app.entity::<User>("user-1").read(User::clone).await?.value;
//! assert_eq!(app.personal().open(&user).await?.get(&user.name)?, "Ada");
//!
//! app.personal().erase("user-1").await?;
//! assert_eq!(app.personal().open(&user).await?.get(&user.name), Err(Erased));
//! # Ok(()) }
//! ```

mod access;
mod erase;
mod open;

use std::fmt::{self, Display};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use serde::Serialize;

pub use self::access::Held;
use self::open::Reopening;
use crate::base::Error;
use crate::domain::Invalid;
use crate::domain::personal::FoundValues;
pub use crate::domain::personal::{Erased, Opened, Personal};
use crate::entity::Entities;
use crate::keyring::Keyring;
pub use crate::keyring::{Erasure, Erasures, MasterKey};

/// Opens and erases an app's personal values. Get it from [`App::personal`](crate::App::personal).
/// Clones are cheap.
///
/// ```no_run
/// use evenfold::personal::{Erased, Personal};
///
/// #[derive(serde::Serialize)]
/// struct Profile {
///     email: Personal<String>,
/// }
///
/// # async fn example(app: evenfold::App, profile: Profile) -> Result<(), evenfold::Error> {
/// let profile = app.personal().open(profile).await?;
/// match profile.get(&profile.email) {
///     Ok(email) => println!("write to {email}"),
///     Err(Erased) => println!("this user has been erased"),
/// }
///
/// let held = app.personal().held_about("user-1").await?; // For an access request.
/// app.personal().erase("user-1").await?; // For a request to be forgotten.
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PersonalData {
    entities: Arc<Entities>,
}

impl PersonalData {
    pub(crate) fn new(entities: Arc<Entities>) -> Self {
        Self { entities }
    }

    fn keyring(&self) -> Result<&Arc<Keyring>, Invalid> {
        let reason = "personal values need a key, so give its builder a `master_key`";
        self.entities.keyring().ok_or_else(|| Invalid::malformed("the app", reason))
    }

    /// Opens every personal value in a reply, an event, a row, a page or anything else that
    /// serializes, with one trip to the vault at most.
    ///
    /// A value whose key is missing or does not fit is an error, and never [`Erased`].
    pub async fn open<T: Serialize>(&self, value: T) -> Result<Opened<T>, Error> {
        let (values, _) = self.open_found(FoundValues::inside(&value)?).await?;
        Ok(Opened::new(value, values))
    }

    /// Opens each update of a [`Watch`](crate::Watch), or each item of any such stream. It gives the
    /// last one again when one of its subjects is erased, on any node.
    pub fn open_each<T, S>(
        &self,
        items: S,
    ) -> impl Stream<Item = Result<Opened<T>, Error>> + Send + Unpin + use<T, S>
    where
        T: Serialize + Clone + Send + 'static,
        S: Stream<Item = Result<T, Error>> + Send + 'static,
    {
        Reopening::stream(self.clone(), items.boxed())
    }

    /// Makes every value about `subject` unreadable, drops its [aliases](Self::alias), and refuses
    /// new values about it. Nothing is rebuilt. Once it returns, no node opens those values; on a
    /// shared store it waits two seconds to be sure of that.
    ///
    /// Once begun, it goes on even if this future is dropped. After an error, call it again.
    pub async fn erase(&self, subject: impl Display) -> Result<(), Error> {
        self.erase_through(subject.to_string(), None).await
    }

    /// Lets new values about an erased subject be stored, and says whether it was erased. Its
    /// earlier values stay erased. On a shared store it waits two seconds, as `erase` does.
    pub async fn readmit(&self, subject: impl Display) -> Result<bool, Error> {
        self.readmit_boxed(subject.to_string()).await
    }

    /// Every event, timer and stored reply that has a value about `subject`, for an access request.
    /// States and rows hold only copies of those. It reads the whole journal, with no deadline.
    pub async fn held_about(&self, subject: impl Display) -> Result<Vec<Held>, Error> {
        self.search(subject.to_string()).await
    }

    /// A random name that stands for `value`, such as an e-mail address, in its normal form. Use it
    /// as the id of a [`Unique`](crate::unique::Unique), and claim that with `subject` as the owner.
    ///
    /// Everyone who asks for one value gets the same alias. It is dropped when one of them is erased
    /// and no other holds the claim. The value then gets a new alias, and so is free again.
    pub async fn alias(&self, subject: impl Display, value: &str) -> Result<String, Error> {
        self.make_alias(subject.to_string(), value.to_owned()).await
    }

    /// The [alias](Self::alias) of `value`, if it has one.
    pub async fn find_alias(&self, value: &str) -> Result<Option<String>, Error> {
        self.look_up_alias(value.to_owned()).await
    }

    fn look_up_alias(&self, value: String) -> BoxFuture<'_, Result<Option<String>, Error>> {
        self.run(move |keyring| async move {
            keyring.catch_up().await?;
            Ok(keyring.vault.find_alias(&value).await?)
        })
    }

    /// Wraps every key in the vault with the app's [master key](crate::Builder::master_key), and
    /// says how many were under [another](crate::Builder::other_master_key). It has no deadline,
    /// runs beside commands, and can be repeated.
    pub async fn rewrap_keys(&self) -> Result<u64, Error> {
        self.start_rewrapping().await
    }

    fn start_rewrapping(&self) -> BoxFuture<'_, Result<u64, Error>> {
        self.run(|keyring| async move { Ok(keyring.vault.rewrap().await?) })
    }

    /// Runs `work` in a task of its own, which ends with the app or with the caller.
    fn run<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Keyring>) -> F + Send + 'static,
    ) -> BoxFuture<'_, Result<T, Error>> {
        Box::pin(async move {
            let keyring = self.keyring()?;
            keyring.node.tasks.detached(work(keyring.clone())).await?
        })
    }
}

impl fmt::Debug for PersonalData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersonalData").finish_non_exhaustive()
    }
}
