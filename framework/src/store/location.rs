//! From what a user writes down to an open store.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::embedded::{LogEngine, copy_folder, open_folder};
use super::{Store, StoreError, StoreErrorKind};

const FJALL: &str = "fjall:";

/// Where a store is. Make one from text, a path or an open [`Store`].
///
/// | Text | Store |
/// |---|---|
/// | a path, such as `./data` | the store in that folder; a new one is on sled |
/// | `fjall:./data` | the same, on fjall (feature `fjall`) |
/// | `memory:` | nothing is kept |
/// | `postgres://…` | PostgreSQL (feature `postgres`) |
/// | `nats://…` | NATS JetStream (feature `nats`) |
///
/// ```no_run
/// use evenfold::{App, store::Location};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// // Fails if there is no store there yet, instead of creating an empty one.
/// let location = Location::from("postgres://shop@db.example.com/shop").existing();
/// let app = App::builder().open(location).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Location {
    place: LocationKind,
    create: bool,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    password: Option<Password>,
}

pub(super) type Password =
    Arc<dyn Fn() -> BoxFuture<'static, Result<String, StoreError>> + Send + Sync>;

#[derive(Clone)]
enum LocationKind {
    Text(String),
    Folder(PathBuf),
    Open(Store),
}

impl Location {
    /// Makes opening fail if there is no store here yet, instead of creating one.
    pub fn existing(self) -> Self {
        Self { create: false, ..self }
    }

    /// Has PostgreSQL's password fetched for each new connection, as one that expires must be.
    ///
    /// It replaces the URL's. A failure counts as a server that is out of reach, and its text is
    /// shown. Other stores never call `fetch`.
    pub fn postgres_password<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let fetch = move || fetch().map_err(|why| StoreErrorKind::Unavailable.because(why)).boxed();
        Self { password: Some(Arc::new(fetch)), ..self }
    }

    /// Whether whoever made this location, and not its user, has the store to close.
    pub(crate) fn is_lent(&self) -> bool {
        matches!(&self.place, LocationKind::Open(store) if store.sharing != super::Sharing::Exclusive)
    }

    /// Refuses a mistyped address, as opening would, but without touching anything.
    #[cfg(feature = "cli")]
    pub(crate) fn check(&self) -> Result<(), StoreError> {
        match &self.place {
            LocationKind::Text(text) if scheme(text).is_none() => {
                as_folder(text.strip_prefix(FJALL).unwrap_or(text)).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Opens the store for someone who must change nothing in it.
    pub(crate) async fn inspect(self) -> Result<Inspection, StoreError> {
        let folder = match self.place {
            LocationKind::Open(store) => {
                return Ok(Inspection { store, is_lent: true, copy: None });
            }
            LocationKind::Folder(path) => path,
            LocationKind::Text(text) if scheme(&text).is_none() && text != "memory:" => {
                as_folder(text.strip_prefix(FJALL).unwrap_or(&text))?.to_owned()
            }
            LocationKind::Text(text) => {
                let (place, password) = (LocationKind::Text(without_views(&text)), self.password);
                let store = Self { place, create: false, password }.open().await?;
                return Ok(Inspection { store, is_lent: false, copy: None });
            }
        };
        let copy = copy_folder(folder).await?;
        let store = open_folder(copy.path().to_owned(), None, false).await?;
        Ok(Inspection { store, is_lent: false, copy: Some(copy) })
    }

    /// Opens the store.
    pub async fn open(self) -> Result<Store, StoreError> {
        let text = match self.place {
            LocationKind::Open(store) => return Ok(store),
            LocationKind::Folder(path) => return open_folder(path, None, self.create).await,
            LocationKind::Text(text) => text,
        };
        match scheme(&text) {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => {
                super::postgres::open(&text, self.create, self.password).await
            }
            #[cfg(not(feature = "postgres"))]
            Some("postgres" | "postgresql") => Err(needs_feature("postgres")),
            #[cfg(feature = "nats")]
            Some("nats" | "tls") => super::nats::open(&text, self.create).await,
            #[cfg(not(feature = "nats"))]
            Some("nats" | "tls") => Err(needs_feature("nats")),
            Some("fjall") => Err(unusable("write fjall:PATH, without the two slashes")),
            Some(other) => Err(unusable(format_args!("no kind of store is called {other}://"))),
            None if text == "memory:" => {
                Ok(Store { sharing: super::Sharing::Exclusive, ..Store::memory() })
            }
            None => match text.strip_prefix(FJALL) {
                Some(path) => {
                    let path = as_folder(path)?.to_owned();
                    let engine = LogEngine::fjall(&path)?;
                    open_folder(path, Some(engine), self.create).await
                }
                None => open_folder(as_folder(&text)?.to_owned(), None, self.create).await,
            },
        }
    }
}

/// A store that is only looked at.
pub(crate) struct Inspection {
    pub store: Store,
    is_lent: bool,
    /// What is open, in place of a folder.
    copy: Option<tempfile::TempDir>,
}

impl Inspection {
    pub async fn end(self) {
        let Self { store, is_lent, copy } = self;
        if !is_lent {
            store.close().await;
        }
        let _ = tokio::task::spawn_blocking(move || drop((store, copy))).await;
    }
}

/// A NATS URL without the folder for a node's rows, which a live node would have locked.
fn without_views(url: &str) -> String {
    match url.split_once('?').filter(|_| matches!(scheme(url), Some("nats" | "tls"))) {
        Some((server, options)) => {
            let kept = options.split('&').filter(|option| !option.starts_with("views="));
            format!("{server}?{}", Vec::from_iter(kept).join("&"))
        }
        None => url.to_owned(),
    }
}

fn scheme(text: &str) -> Option<&str> {
    let is_word = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split_once("://").map(|(scheme, _)| scheme).filter(is_word)
}

/// Whether text may be a server's address, however mistyped, and so may hold a password.
pub(crate) fn is_address(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let has_login = text.rsplit_once('@').is_some_and(|(before, _)| before.contains(':'));
    let is_scheme_slip = ["postgres", "postgresql", "nats", "tls"].iter().any(|scheme| {
        text.strip_prefix(scheme)
            .is_some_and(|rest| rest.starts_with(':') || rest.starts_with("//"))
    });
    has_login || is_scheme_slip || text.contains("://") || text.contains("password=")
}

/// A mistyped address must not become a new, empty store on the local disk.
pub(crate) fn as_folder(text: &str) -> Result<&Path, StoreError> {
    let path = Path::new(text);
    if is_address(text) && !path.is_absolute() && !path.starts_with(".") {
        return Err(unusable(
            "that looks like a server's address: a store's URL starts with postgres:// or \
             nats://, and a folder of such a name with ./",
        ));
    }
    Ok(path)
}

fn unusable(message: impl fmt::Display) -> StoreError {
    StoreErrorKind::Unusable.because(message)
}

#[cfg(not(all(feature = "postgres", feature = "nats")))]
fn needs_feature(name: &str) -> StoreError {
    unusable(format_args!("this program was built without Evenfold's `{name}` feature"))
}

macro_rules! locations {
    ($($from:ty => $place:ident,)*) => {$(
        impl From<$from> for Location {
            fn from(place: $from) -> Self {
                Self { place: LocationKind::$place(place.to_owned().into()), create: true, password: None }
            }
        }
    )*};
}
locations! {
    &str => Text,
    String => Text,
    &String => Text,
    &Path => Folder,
    PathBuf => Folder,
    &PathBuf => Folder,
    Store => Open,
    &Store => Open,
}

/// Shows only the kind of a server's location, because the rest may hold a password.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            LocationKind::Text(text) => match scheme(text) {
                Some(scheme) => write!(f, "{scheme}://…"),
                None if is_address(text) => f.write_str("…"),
                None => text.fmt(f),
            },
            LocationKind::Folder(path) => path.fmt(f),
            LocationKind::Open(store) => store.fmt(f),
        }
    }
}
