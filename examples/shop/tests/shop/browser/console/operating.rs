//! Halted shards, dead letters, timers, bookmarks and rebuilds, with actions and without.

use evenfold::Position;
use evenfold_tests::members::{Member, RemindAt};
use evenfold_tests::wait::until;

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium"]
async fn failures_are_shown_to_all_and_put_right_by_those_who_may() {
    let mailer = Mailer::default();
    let program =
        program().projection::<Audit>().handler(mailer.handler("strict", OnFailure::Halt));
    let app = program.handler(mailer.handler("lenient", OnFailure::Park));
    let app = app.open("memory:").await.unwrap();
    let parked = async || app.handler("lenient").dead_letters().await.unwrap().len();
    for (count, (id, amount)) in (1..).zip([("ada", 1), ("bob", UNLUCKY)]) {
        deposit(&app, id, amount).await;
        until("it is parked", async || parked().await == count).await;
    }
    let reminder = RemindAt("9000-01-01T00:00:00Z".parse().unwrap(), "Call".into());
    app.entity::<Member>("cy").send(reminder).await.unwrap();
    app.bookmarks().set("behind", Position::START).await.unwrap();
    app.bookmarks().set("level", app.end().await.unwrap()).await.unwrap();
    let (url, browser) = (serve(consoles(&app)).await, Browser::start());

    browser.open_tab(&format!("{url}/view"));
    browser.shows("#mode .badge, #tabs .count", &["2 halted", "2", "Read-only", "Live"]);
    browser.shows(&state_of("audit"), &["Halted"]);
    browser.mentions("[data-name=audit] .callout", "the amount is unlucky");
    browser.shows("[data-name=strict] .callout p, #injected, main button", &[MARKUP]);
    browser.choose("Timers");
    browser.shows("td .entity, td time", &["member cy", "9000-01-01 00:00:00 UTC"]);
    browser.choose("Bookmarks");
    browser.shows("td bdi, td .badge", &["behind", "Has later commits", "level", "At the end"]);
    browser.shows("#tabs .count", &["2 halted", "2"]);
    browser.click("[href='#letters']");
    browser.shows("td[data-name=Key], main button", &["ada", "bob"]);

    browser.open_tab(&format!("{url}/ops#letters"));
    browser.shows("td[data-name=Key]", &["ada", "bob"]);
    browser.point_at("td[data-name=Key]");
    deposit(&app, "dee", 1).await;
    browser.shows("[href='#letters'] .count", &["3"]);
    assert_eq!(browser.texts("td[data-name=Key]"), ["ada", "bob"], "it stands still");
    mailer.is_fixed.store(true, SeqCst);
    browser.click_and_confirm(&button("discard", "bob"));
    browser.shows("td[data-name=Key]", &["ada", "dee"]);
    browser.click(&button("retry", "ada"));
    until("it is delivered", async || parked().await == 1).await;

    browser.click("[href='#overview']");
    browser.click(&button("resume_handler", "strict"));
    browser.shows(&state_of("strict"), &["Running"]);
    browser.shows("[href='#overview'] .count", &["1 halted"]);
    assert_eq!(browser.errors(), json!([]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium"]
async fn a_rebuild_is_counted_cancelled_and_finished_and_a_double_click_acts_once() {
    let app = program().tail(4).open("memory:").await.unwrap();
    futures::future::join_all((0..30).map(|_| deposit(&app, "ada", 1))).await;
    app.view::<Totals>().caught_up().await.unwrap();
    app.view::<Totals>().pause().await.unwrap();
    let (url, browser) = (serve(consoles(&app)).await, Browser::start());
    browser.open_tab(&format!("{url}/ops"));

    browser.click_and_confirm(&button("start_rebuild", "totals"));
    browser.shows("[data-name=totals] [data-name=Pending]", &["0", "30"]);
    browser.shows("[data-name=totals] button", &["Resume", "Cancel"]);
    browser.click_and_confirm(&button("cancel_rebuild", "totals"));
    browser.shows("[data-name=totals] .ended .badge", &["Rebuild cancelled"]);

    // The second click comes once Pause has taken the place of Resume, as on a fast network.
    browser.click(&button("resume_view", "totals"));
    let pause = button("pause_view", "totals");
    browser.shows(&pause, &["Pause"]);
    let requests = browser.run(&format!(
        "const [fetch, sent] = [window.fetch, []];
        window.fetch = (url, options) => (sent.push(options.method), fetch(url, options));
        document.querySelector({}).dispatchEvent(new MouseEvent('click', {{bubbles: true, detail: 2}}));
        return sent",
        json!(pause)
    ));
    assert_eq!(requests, json!([]));

    browser.click_and_confirm(&button("start_rebuild", "totals"));
    browser.shows("[data-name=totals] .ended .badge", &["Rebuild finished"]);
    browser.shows(&state_of("totals"), &["Running"]);
    assert_eq!(browser.errors(), json!([]));
}
