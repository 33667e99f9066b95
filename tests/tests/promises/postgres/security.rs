//! TLS checks what its mode says, and no password is repeated.

use std::future::ready;

use evenfold::store::StoreErrorKind::Unusable;

use super::*;

/// A file that `.ci/postgres` made. The server's certificate is for 127.0.0.1, signed by `root`.
fn file(name: &str) -> String {
    format!("{}/{name}", server_setting("EVENFOLD_TEST_POSTGRES_DIR"))
}

/// The same server, under a name that its certificate does not have.
fn misnamed(url: &str) -> String {
    url.replace("@127.0.0.1:", "@other.invalid:") + "&hostaddr=127.0.0.1"
}

#[tokio::test]
async fn every_mode_but_disable_encrypts() {
    let (root, server) = (file("root.crt"), file("server.crt"));
    for (options, encrypted) in [
        ("sslmode=disable".to_owned(), false),
        (String::new(), true),
        ("sslmode=prefer".to_owned(), true),
        ("sslmode=require&channel_binding=require".to_owned(), true),
        (format!("sslmode=verify-ca&sslrootcert={root}"), true),
        (format!("sslmode=verify-full&sslrootcert={root}"), true),
        (format!("sslmode=verify-full&sslrootcert={server}"), true),
    ] {
        let database = Database::new().await;
        let store = open(&database.url.replace("sslmode=disable", &options)).await;
        assert_committed(append(&store, "a").await);
        assert!(database.sessions(&format!("ssl = {encrypted}")).await > 0, "{options}");
        assert_eq!(database.sessions(&format!("ssl <> {encrypted}")).await, 0, "{options}");
    }
}

#[tokio::test]
async fn a_certificate_from_another_authority_is_refused() {
    let (url, stranger) = (Database::new().await.url, file("stranger.crt"));
    for options in [
        format!("sslmode=require&sslrootcert={stranger}"),
        format!("sslmode=verify-ca&sslrootcert={stranger}"),
        format!("sslmode=verify-full&sslrootcert={stranger}"),
        "sslmode=verify-full".to_owned(),
    ] {
        let error = refusal(&format!("{url}&{options}")).await;
        assert_eq!(error.kind(), Unusable, "{error}");
        assert_says(&error, "certificate");
    }
}

#[tokio::test]
async fn only_verify_full_checks_the_servers_name() {
    let url = format!("{}&sslrootcert={}", misnamed(&Database::new().await.url), file("root.crt"));
    assert_committed(append(&open(&format!("{url}&sslmode=verify-ca")).await, "a").await);
    let error = refusal(&format!("{url}&sslmode=verify-full")).await;
    assert_eq!(error.kind(), Unusable);
    assert_says(&error, "not valid for name");
}

/// Gives the schema to the role that logs in with `client.crt`.
async fn certified_owner(database: &Database) {
    let role = "begin create role certified login;
        exception when duplicate_object or unique_violation then end";
    database.run(&format!("do $$ {role} $$")).await;
    database.run(&format!("create schema {} authorization certified", database.namespace)).await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let database = Database::new().await;
    certified_owner(&database).await;
    let url = format!("{}&sslmode=require", database.url_as("certified"));
    assert_says(&refusal(&url).await, "requires a valid client certificate");

    let url = format!("{url}&sslcert={}&sslkey={}", file("client.crt"), file("client.key"));
    assert_committed(append(&open(&url).await, "a").await);
}

#[tokio::test]
async fn a_wrong_password_is_refused_and_never_repeated() {
    let database = Database::new().await;
    let as_option = |password| format!("{}&password={password}", database.url_as("evenfold"));
    for (url, cause) in [
        (database.url_as("evenfold:hunter2"), "password authentication failed"),
        (as_option("hunter2"), "password authentication failed"),
        (database.url_as("evenfold:a@hunter2"), "write @ as %40"),
        (database.url_as("evenfold:a/hunter2"), "/ as %2F"),
        (database.url_as("evenfold:a?hunter2"), "? as %3F"),
        (as_option("a&hunter2=b"), "write & as %26"),
        (as_option("a&hunter2"), "has no value"),
    ] {
        let error = refusal(&url).await;
        assert_eq!(error.kind(), Unusable, "{error}");
        assert_says(&error, cause);
        let shown = format!("{error} {error:?} {:?}", Location::from(&url));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn allow_encrypts_if_the_server_insists() {
    let database = Database::new().await;
    certified_owner(&database).await;
    let (certificate, key) = (file("client.crt"), file("client.key"));
    let login = database.url_as("certified:refused");
    let url = format!("{login}&sslmode=allow&sslcert={certificate}&sslkey={key}");
    let store = open(&url).await;
    assert_committed(append(&store, "a").await);
    assert!(database.sessions("ssl").await > 0);
}

#[tokio::test]
async fn a_password_that_expires_is_fetched_for_each_connection() {
    let database = Database::new().await;
    let name = &database.namespace;
    database.run(&format!("create role {name} login password 'first'")).await;
    database.run(&format!("create schema {name} authorization {name}")).await;
    let vault = tokio::sync::watch::Sender::new(Ok("first"));
    let secret = vault.subscribe();
    let location = Location::from(database.url_as(&format!("{name}:ignored")));
    let location = location.postgres_password(move || ready(secret.borrow().map(str::to_owned)));
    let store = location.open().await.unwrap();

    database.run(&format!("alter role {name} password 'second'")).await;
    vault.send_modify(|secret| *secret = Err("the vault is sealed"));
    // Appends have no connection yet.
    let Outcome::Refused(error) = append(&store, "a").await else { panic!("it has no password") };
    assert!(error.is_transient());
    assert_says(&error, "the vault is sealed");

    vault.send_modify(|secret| *secret = Ok("second"));
    assert_committed(append(&store, "a").await);
}
