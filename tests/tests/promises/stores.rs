//! Every store keeps the contracts of the five store traits.

use evenfold::store::Store;
use evenfold::testing::conformance;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;

on_every_store!(
    the_journal_conforms,
    the_rows_conform,
    the_marks_conform,
    the_snapshots_conform,
    the_vault_conforms,
    atomic_appends_conform
);

async fn the_journal_conforms(site: Site) {
    conformance::journal(stores_like(site)).await;
}

async fn the_rows_conform(site: Site) {
    conformance::rows(stores_like(site)).await;
}

async fn the_marks_conform(site: Site) {
    conformance::marks(stores_like(site)).await;
}

async fn the_snapshots_conform(site: Site) {
    conformance::snapshots(stores_like(site)).await;
}

async fn the_vault_conforms(site: Site) {
    conformance::vault(stores_like(site)).await;
}

async fn atomic_appends_conform(site: Site) {
    conformance::transactions(stores_like(site)).await;
}

fn stores_like(mut site: Site) -> impl AsyncFnMut() -> (Store, Store) {
    async move || {
        site = Site::new(site.engine());
        let here = site.store().await;
        let there = if site.is_shared() { site.store().await } else { here.clone() };
        (here, there)
    }
}
