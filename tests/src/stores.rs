//! Empty places on every kind of store, and macros that run one test on each kind.

use std::path::Path;
use std::sync::Arc;

use evenfold::store::{Location, Store};
use tempfile::TempDir;

/// A kind of store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Memory,
    Sled,
    #[cfg(feature = "fjall")]
    Fjall,
    #[cfg(feature = "postgres")]
    Postgres,
    #[cfg(feature = "nats")]
    Nats,
}

impl Engine {
    /// The location that makes a store of this kind in `folder`.
    pub fn in_folder(self, folder: &Path) -> String {
        let prefix = if self == Self::Sled { "" } else { "fjall:" };
        format!("{prefix}{}", folder.display())
    }

    /// The file that a young database of this kind writes to.
    pub fn data_file(self) -> &'static str {
        if self == Self::Sled { "db" } else { "0.jnl" }
    }
}

/// A place of a test's own, empty at first. Clones are the same place.
#[derive(Clone)]
pub struct Site {
    engine: Engine,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Memory(Location),
    Folder(Arc<TempDir>),
    #[cfg_attr(not(feature = "servers"), expect(dead_code))]
    Server(String),
}

impl Site {
    /// A new, empty place.
    pub fn new(engine: Engine) -> Self {
        let folder = || Place::Folder(Arc::new(TempDir::new().expect("a temporary folder")));
        let place = match engine {
            Engine::Memory => Place::Memory(Store::memory().into()),
            Engine::Sled => folder(),
            #[cfg(feature = "fjall")]
            Engine::Fjall => folder(),
            #[cfg(feature = "postgres")]
            Engine::Postgres => {
                // Unoptimised code on a busy machine can take seconds to prove a password.
                let time_limits = "&connect_timeout=120&call_timeout=120";
                Place::Server(new_namespace("EVENFOLD_TEST_POSTGRES") + time_limits)
            }
            #[cfg(feature = "nats")]
            Engine::Nats => Place::Server(new_namespace("EVENFOLD_TEST_NATS")),
        };
        Self { engine, place }
    }

    /// The same place, where on PostgreSQL all that open it share their connections. Unoptimised
    /// code takes a third of a second to prove the password for each.
    pub async fn with_one_pool(self) -> Self {
        #[cfg(feature = "postgres")]
        if self.engine == Engine::Postgres {
            return Self { place: Place::Memory(self.store().await.into()), ..self };
        }
        self
    }

    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Whether several nodes can have it open at once.
    pub fn is_shared(&self) -> bool {
        !matches!(self.place, Place::Folder(_))
    }

    /// Where to open it, as often as a test likes.
    pub fn location(&self) -> Location {
        match &self.place {
            Place::Memory(location) => location.clone(),
            Place::Folder(_) | Place::Server(_) => self.text().into(),
        }
    }

    /// Its location as another process would be given it.
    pub fn text(&self) -> String {
        match &self.place {
            Place::Memory(_) => panic!("a store in memory has no address"),
            Place::Folder(folder) => self.engine.in_folder(folder.path()),
            Place::Server(url) => url.clone(),
        }
    }

    /// Its folder, if it is on this machine's disk.
    pub fn folder(&self) -> Option<&Path> {
        match &self.place {
            Place::Folder(folder) => Some(folder.path()),
            Place::Memory(_) | Place::Server(_) => None,
        }
    }

    /// Opens the bare store.
    pub async fn store(&self) -> Store {
        self.location().open().await.expect("the store opens")
    }
}

/// The value of a variable that the script which starts the servers prints.
pub fn server_setting(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: start the servers with .ci/servers"))
}

/// The URL in `variable`, with a namespace that nobody has used.
pub fn new_namespace(variable: &str) -> String {
    let url = server_setting(variable);
    let joint = if url.contains('?') { '&' } else { '?' };
    format!("{url}{joint}namespace=test_{:016x}", fastrand::u64(..))
}

/// Runs each `async fn name(site: Site)` on every store, as `name::sled` and so on.
#[macro_export]
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::on_engine!($test, memory, Memory);
            $crate::on_engine!($test, sled, Sled);
            #[cfg(feature = "fjall")]
            $crate::on_engine!($test, fjall, Fjall);
            $crate::on_servers!($test);
        }
    )+};
}

/// Runs each `async fn name(site: Site)` on the stores that several nodes can share.
#[macro_export]
macro_rules! on_shared_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::on_engine!($test, memory, Memory);
            $crate::on_servers!($test);
        }
    )+};
}

/// Runs each `async fn name(engine: Engine)` for the engines that keep a store in a folder.
#[macro_export]
macro_rules! on_folder_engines {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sled() {
                super::$test($crate::stores::Engine::Sled).await;
            }

            #[cfg(feature = "fjall")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn fjall() {
                super::$test($crate::stores::Engine::Fjall).await;
            }
        }
    )+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_servers {
    ($test:ident) => {
        #[cfg(feature = "postgres")]
        $crate::on_engine!($test, postgres, Postgres);
        #[cfg(feature = "nats")]
        $crate::on_engine!($test, nats, Nats);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_engine {
    ($test:ident, $name:ident, $engine:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            // Held here, so that a folder outlives whatever the test opens in it.
            let site = $crate::stores::Site::new($crate::stores::Engine::$engine);
            super::$test(site.clone()).await;
        }
    };
}
