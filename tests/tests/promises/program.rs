//! The store remembers the program, so a changed type or selection gives what a replay would.

mod baselines;
mod checks;
mod outlines;
mod selections;
mod shapes;
mod shelves;
mod unstamped;

use std::time::Duration;

use evenfold::store::{Location, Store};
use evenfold::{App, Builder, Report};
use evenfold_tests::stores::Site;

/// An app whose timeout decides no test.
fn app() -> Builder {
    App::builder().timeout(Duration::from_secs(120))
}

/// A store that one release after another opens, and that keeps its rows in between.
struct Place {
    site: Site,
    /// A server's is kept open, since on NATS the rows would go with it.
    lent: Option<Store>,
}

impl Place {
    async fn at(site: Site) -> Self {
        Self { lent: if site.is_shared() { Some(site.store().await) } else { None }, site }
    }

    fn location(&self) -> Location {
        self.lent.as_ref().map_or_else(|| self.site.location(), Location::from)
    }

    /// Lends the store, which no app may have open if it is a folder.
    async fn with<T>(&self, look: impl AsyncFnOnce(&Store) -> T) -> T {
        let store = self.location().open().await.unwrap();
        let found = look(&store).await;
        if self.lent.is_none() {
            store.close().await;
        }
        found
    }

    /// The highest id of any table, which rises with each rebuild.
    async fn newest_table(&self) -> u64 {
        self.with(async |store| store.rows.tables().await.unwrap().last().unwrap().id.0).await
    }
}

/// Leaves a store as a release that keeps no record would have.
async fn forget_the_program(store: &Store) {
    for (name, value) in store.marks.list("program/").await.unwrap() {
        let _ = store.marks.swap(&name, Some(&value), None).await.unwrap();
    }
}

#[track_caller]
fn assert_says(report: &Report, words: &str) {
    assert!(report.to_string().contains(words), "{words:?} is not in this report:\n{report}");
}
