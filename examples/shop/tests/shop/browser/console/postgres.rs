//! Two nodes that share a PostgreSQL store, each with its own console.

use evenfold_tests::stores::{Engine, Site};

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium and PostgreSQL"]
async fn each_node_on_postgres_shows_its_own_shards_and_what_both_have_stored() {
    let (site, mailer) = (Site::new(Engine::Postgres).with_one_pool().await, Mailer::default());
    let open = async || {
        let program = program().handler(mailer.handler("lenient", OnFailure::Park));
        program.open(site.location()).await.unwrap()
    };
    let (first, second, browser) = (open().await, open().await, Browser::start());
    let mut tabs = Vec::new();
    for app in [&first, &second] {
        tabs.push(browser.open_tab(&format!("{}/ops", serve(consoles(app)).await)));
    }
    deposit(&first, "ada", 5).await;

    for tab in &tabs {
        browser.switch_to(tab);
        browser.until("[data-name=statement] td .badge", |states| {
            ["Running", "Elsewhere"].map(|it| states.iter().filter(|state| *state == it).count())
                == [2, 2]
        });
        browser.shows("[href='#letters'] .count", &["1"]);
    }

    // While both are paused, a rebuild cannot finish.
    first.view::<Statement>().caught_up().await.unwrap();
    for app in [&first, &second] {
        app.view::<Statement>().pause().await.unwrap();
    }
    browser.click_and_confirm(&button("start_rebuild", "statement"));
    browser.switch_to(&tabs[0]);
    browser.click_and_confirm(&button("cancel_rebuild", "statement"));
    browser.switch_to(&tabs[1]);
    browser.shows("[data-name=statement] .ended .badge", &["Rebuild cancelled"]);

    mailer.is_fixed.store(true, SeqCst);
    browser.click("[href='#letters']");
    browser.click(&button("retry", "ada"));
    browser.shows("#content .empty strong", &["No dead letters"]);
    browser.choose("Entities");
    browser.choose("account ada");
    browser.shows(".state .literal", &["5"]);
    browser.run("location.hash = 'rows?view=statement&key=ada'");
    browser.shows(".sides .literal", &["5", "0", "5", "0"]);
    assert_eq!(browser.errors(), json!([]));
    for app in [first, second] {
        app.shutdown().await;
    }
}
