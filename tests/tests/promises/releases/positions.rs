//! Positions that are kept outside the store, through a restore, an import and a changed selection.

use evenfold::Invalid;
use evenfold_tests::stores::Engine;
use futures::TryStreamExt;
use tempfile::TempDir;

use super::*;

on_every_store!(a_read_model_that_would_lack_past_events_is_refused);

fn reporting(report: &Report) -> Builder {
    old().read_model("report", reporter::<bank::Account>(report, |all| all))
}

/// Waits until the read model has been checked, and gives the reason if it is refused.
async fn refusal(app: &App) -> Option<String> {
    let refused = async {
        loop {
            if let [ShardState::Retrying(why)] = &states(app).await[..] {
                return why.clone();
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let has_commits = app.end().await.unwrap() > Position::START;
    let (report, refused) = (app.handler("report"), in_time("it is fed or refused", refused));
    tokio::select! {
        why = refused => Some(why),
        fed = report.caught_up(), if has_commits => fed.map(|()| None).unwrap(),
    }
}

async fn until_fed(app: &App, report: &Report, expected: &[Position]) {
    in_time("it is fed", app.handler("report").caught_up()).await.unwrap();
    assert_eq!(report.lock().1, expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_read_model_that_is_ahead_of_a_restored_backup_stays_refused() {
    let (report, folder) = (Report::default(), TempDir::new().unwrap());
    let app = open(reporting(&report), &Site::new(Engine::Sled)).await;
    let mut stored = vec![deposit(&app, "ada", 1).await];
    until_fed(&app, &report, &stored).await;
    app.backup(folder.path()).await.unwrap();
    app.handler("report").reached(deposit(&app, "ada", 2).await).await.unwrap();
    app.shutdown().await;

    // The journal grows past the checkpoint before anyone looks at that.
    let app = old().timeout(LONG).open(folder.path()).await.unwrap();
    stored.extend([deposit(&app, "bo", 3).await, deposit(&app, "bo", 4).await]);
    app.shutdown().await;
    for is_last in [false, true] {
        let app = reporting(&report).timeout(LONG).open(folder.path()).await.unwrap();
        let why = refusal(&app).await.expect("it is refused");
        assert!(why.contains("restored") && why.contains("empty it"), "{why}");
        if is_last {
            *report.lock() = Default::default();
            until_fed(&app, &report, &stored).await;
        }
        app.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_checkpoint_that_was_beyond_the_end_stays_refused_until_a_bookmark_vouches_for_it() {
    let (report, site) = (Report::default(), Site::new(Engine::Sled));
    report.lock().0 = Position::new(1);
    let app = open(reporting(&report), &site).await;
    assert!(refusal(&app).await.unwrap().contains("beyond the journal's end"));
    let stored = [deposit(&app, "ada", 1).await, deposit(&app, "ada", 2).await];
    app.shutdown().await;

    let app = open(reporting(&report), &site).await;
    assert!(refusal(&app).await.unwrap().contains(r#"set the bookmark "report""#));
    report.lock().0 = stored[0];
    app.bookmarks().set("report", stored[0]).await.unwrap();
    until_fed(&app, &report, &stored[1..]).await;
    app.shutdown().await;
}

async fn a_read_model_that_would_lack_past_events_is_refused(site: Site) {
    let report = Report::default();
    let selecting = |select| old().read_model("report", reporter::<bank::Account>(&report, select));
    let app = open(selecting(|all| all.tagged("money")), &site).await;
    let mut stored = vec![deposit(&app, "ada", 1).await];
    until_fed(&app, &report, &stored).await;
    app.shutdown().await;

    // Nothing that it has passed is selected differently.
    let app = open(selecting(|all| all), &site).await;
    let note = app.entity::<bank::Account>("ada").send(bank::Note("hi".into())).await.unwrap();
    stored.push(note.position);
    until_fed(&app, &report, &stored).await;
    app.shutdown().await;

    for (select, count) in
        [(|all| all.tagged("money"), 1), (|all| all, 2)] as [(fn(Commits) -> _, _); 2]
    {
        let app = open(selecting(select), &site).await;
        stored.push(deposit(&app, "ada", 1).await);
        let why = refusal(&app).await.expect("it is refused");
        assert!(why.contains(&format!("selects the commit at {}", note.position)), "{why}");
        *report.lock() = Default::default();
        let expected = stored.iter().copied().filter(|it| count == 2 || *it != note.position);
        until_fed(&app, &report, &Vec::from_iter(expected)).await;
        app.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_subscription_does_not_resume_from_a_commit_that_a_restore_has_lost() {
    let folder = TempDir::new().unwrap();
    let app = open(old(), &Site::new(Engine::Sled)).await;
    deposit(&app, "ada", 1).await;
    app.backup(folder.path()).await.unwrap();
    deposit(&app, "ada", 2).await;
    let seen: Vec<_> = app.commits().read().try_collect().await.unwrap();
    let [kept, lost] = [0, 1].map(|at| (seen[at].position(), seen[at].id()));
    app.shutdown().await;

    let app = old().timeout(LONG).open(folder.path()).await.unwrap();
    let is_refused = async |commits: Commits| {
        matches!(commits.read().try_next().await, Err(Error::Invalid(Invalid::Malformed { .. })))
    };
    assert!(is_refused(app.commits().after(lost.0)).await);
    let next = deposit(&app, "bo", 3).await;
    deposit(&app, "bo", 4).await;
    assert!(is_refused(app.commits().after_commit(lost.0, lost.1)).await);
    let resumed = app.commits().after_commit(kept.0, kept.1).read().try_next().await;
    assert_eq!(resumed.unwrap().unwrap().position(), next);
    app.shutdown().await;
}
