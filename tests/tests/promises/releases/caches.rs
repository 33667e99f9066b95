//! Views and snapshots, while releases that compute them differently run together.

use evenfold::{Aggregate, Context, Decide, Decision, Event, Project, Projection, Row, emit};
use serde::{Deserialize, Serialize};

use super::*;

on_shared_stores!(
    each_revision_of_a_view_is_kept_while_a_node_reads_it,
    a_latest_read_needs_no_shard_for_a_commit_with_older_tags,
);

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "statement", from = bank::Account, revision = 2)]
struct Entries(u64);

impl Project<bank::Account> for Entries {
    fn project(row: &mut Row<Self>, _: &Fact<bank::Account>) {
        row.0 += 1;
    }
}

async fn each_revision_of_a_view_is_kept_while_a_node_reads_it(site: Site) {
    let first = || old().projection::<bank::Statement>();
    let paid_in = async |app: &App| {
        app.view::<bank::Statement>().get("ada").await.unwrap().value.unwrap().paid_in
    };
    let old = open(first(), &site).await;
    deposit(&old, "ada", 10).await;
    let new = open(super::old().projection::<Entries>(), &site).await;
    in_time("it is built", new.view::<Entries>().caught_up()).await.unwrap();

    // The new node removes what a rebuild has replaced, and would have removed the old rows first.
    let store = site.store().await;
    let tables = async || Vec::from_iter(store.rows.tables().await.unwrap().iter().map(|it| it.id));
    let before = tables().await;
    new.view::<Entries>().rebuild().await.unwrap();
    if shares_rows(&site) {
        until("they go", async || !tables().await.contains(before.last().unwrap())).await;
        assert_eq!(tables().await.len(), 2);
    }
    deposit(&old, "ada", 10).await;
    in_time("the old rows follow", old.view::<bank::Statement>().caught_up()).await.unwrap();
    assert_eq!(paid_in(&old).await, 20);

    old.shutdown().await;
    if shares_rows(&site) {
        until("the old rows go", async || tables().await.len() == 1).await;
    }
    let old = open(first(), &site).await;
    let last = deposit(&old, "ada", 10).await;
    assert_eq!(paid_in(&old).await, 30, "a rollback builds them again");
    assert_eq!(new.view::<Entries>().get("ada").after(last).await.unwrap().value.unwrap().0, 3);
    old.shutdown().await;
    new.shutdown().await;
}

#[derive(Clone, Serialize, Deserialize, Event)]
pub struct Poured(u64);

macro_rules! tank {
    ($module:ident: tags_revision = $revision:literal, full from $full:literal) => {
        mod $module {
            use super::*;

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate(name = "tank", event = Poured, tags = tags, tags_revision = $revision)]
            pub struct Tank(u64);

            fn tags(tank: &Tank, _: &Poured) -> Vec<String> {
                Vec::from_iter((tank.0 >= $full).then(|| "full".to_owned()))
            }

            impl Evolve for Tank {
                fn evolve(&mut self, poured: &Poured) {
                    self.0 += poured.0;
                }
            }

            impl Decide<Poured> for Tank {
                type Reply = ();

                fn decide(&self, poured: &Poured, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit(poured.clone()))
                }
            }
        }
    };
}

tank!(large: tags_revision = 1, full from 100);
tank!(small: tags_revision = 2, full from 3);

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "spills", from = small::Tank, tag = "full", shards = 4)]
struct Spills(u64);

impl Project<small::Tank> for Spills {
    fn project(row: &mut Row<Self>, _: &Fact<small::Tank>) {
        row.0 += 1;
    }
}

/// A read that waited for the shards could be overtaken by the next such commit, again and again.
async fn a_latest_read_needs_no_shard_for_a_commit_with_older_tags(site: Site) {
    let old = open(App::builder().aggregate::<large::Tank>(), &site).await;
    let pour = async || old.entity::<large::Tank>("t").send(Poured(1)).await.unwrap().position;
    pour().await;
    let new = App::builder().aggregate::<small::Tank>().projection::<Spills>();
    let new = new.timeout(100 * LONG).lease(LONG).open(site.location()).await.unwrap();
    let view = new.view::<Spills>();
    in_time("it is built", view.caught_up()).await.unwrap();
    view.pause().await.unwrap();
    for spills in [0, 1, 2] {
        let last = pour().await;
        let row = in_time("it is read", view.get("t").after(last)).await.unwrap().value;
        assert_eq!(row.unwrap_or_default().0, spills);
        let rows = in_time("it is scanned", view.scan().after(last)).await.unwrap().value.items;
        assert_eq!(rows.iter().map(|item| item.row.0).sum::<u64>(), spills);
    }
    old.shutdown().await;
    new.shutdown().await;
}
