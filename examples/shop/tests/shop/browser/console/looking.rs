//! From a search or a row to an entity, and to its state at any version.

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium"]
async fn a_support_question_is_answered_without_knowing_an_id() {
    let app = program().open("memory:").await.unwrap();
    futures::future::join_all((0..60).map(|_| deposit(&app, "ada", 1))).await;
    deposit(&app, MARKUP, 5).await;
    app.view::<Statement>().caught_up().await.unwrap();
    app.view::<Statement>().pause().await.unwrap();
    deposit(&app, MARKUP, 2).await;
    let (url, browser) = (serve(consoles(&app)).await, Browser::start());
    browser.open_tab(&format!("{url}/view#history"));

    // The newest commits stay where they are until newer ones are asked for.
    let newest = "#content tbody tr:first-child .entity bdi";
    browser.shows(newest, &[MARKUP]);
    deposit(&app, "bob", 1).await;
    browser.shows("[data-refresh]", &["Show newer commits"]);
    assert_eq!(browser.texts(newest), [MARKUP]);
    browser.choose("Show newer commits");
    browser.shows(newest, &["bob"]);

    browser.fill("[name=part]", "AD");
    browser.click("#finder button");
    browser.shows("#content .entity bdi", &["ada"]);
    browser.choose("account ada");
    browser.shows(".state .badge, .state .literal", &["Now, at version 60", "60"]);
    browser.choose("From the start");
    browser.shows(".commit:last-child .version", &["50"]);
    browser.choose("Newest");
    browser.shows(".commit:is(:first-child, :last-child) .version", &["11", "60"]);
    browser.choose("42");
    browser.shows(".state .badge, .state .literal", &["At version 42", "42"]);
    browser.choose("Earlier");
    browser.shows(".state .badge, .state .literal", &["At version 41", "41"]);
    browser.fill("[name=version]", "7");
    browser.choose("Show");
    browser.shows(".state .badge, .state .literal", &["At version 7", "7"]);
    browser.choose("Now");
    browser.shows(".state .literal", &["60"]);
    deposit(&app, "ada", 40).await;
    browser.shows(".state .badge, .state .literal", &["Now, at version 61", "100"]);

    browser.choose("Views");
    browser.choose("statement");
    browser.shows(".rows .badge", &["Provisional"; 3]);
    browser.choose("Confirmed");
    browser.shows(".rows .badge, .rows .literal", &["5", "0", "60", "0"]);
    browser.fill("[name=key]", MARKUP);
    browser.choose("Show row");
    browser.shows(".sides h3, .sides .literal", &["Latest", "7", "0", "Confirmed", "5", "0"]);
    browser.choose(&format!("account {MARKUP}"));
    browser.shows(".state .literal, #injected", &["7"]);

    browser.run("location.hash = 'rows?view=totals'");
    browser.until_true("document.querySelector('.rows .entity') !== null");
    browser.click(".rows .entity");
    browser.choose("Find the entities behind it");
    browser.shows("#content .entity bdi", &["ada", "bob", MARKUP]);

    browser.run("location.hash = 'history?aggregate=acount&id=ada'");
    browser.shows("#content strong", &["This program has no aggregate named acount"]);
    browser.run("location.hash = 'history?aggregate=account&id=Ada'");
    browser.shows("#content strong", &["No such entity"]);
    assert_eq!(browser.errors(), json!([]));
}
