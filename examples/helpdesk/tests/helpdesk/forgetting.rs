//! A person can see what is held about them, and have it erased.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use evenfold_tests::http::Client;
use serde_json::{Value, json};

use crate::desk::Desk;

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_person_leaves_no_name_text_or_mail_and_others_keep_theirs() {
    let desk = Desk::new().await;
    let client = desk.serve().await;
    for (id, requester) in [("sound", 1), ("mouse", 1), ("screen", 2), ("smoke", 2)] {
        let ticket = json!({"requester": requester, "subject": id.to_uppercase()});
        client.send("PUT", &format!("/tickets/{id}"), ticket).ok();
    }
    let close = |id: &str, body| client.post(&format!("/tickets/{id}/close"), body);
    close("sound", json!({"answer": "Unmute it."})).ok();
    close("smoke", json!({"answer": "Run."})).ok();
    assert_eq!(desk.mails().await.len(), 2);
    let held = client.get("/people/1/data").ok();
    let texts = ["/0/fields/email", "/1/fields/subject", "/2/fields/subject", "/3/fields/answer"];
    let texts = texts.map(|path| held.pointer(path).unwrap());
    assert_eq!(texts, ["1@example.com", "SOUND", "MOUSE", "Unmute it."]);
    assert_eq!(held[4], Value::Null);

    client.send("DELETE", "/people/3", "").is(422, "no_person", "no person 3");
    assert_eq!(client.send("DELETE", "/people/1", "").status, 204);
    assert_eq!(client.get("/people/1/data").ok(), json!([]));
    let list = client.get("/teams/support/tickets").ok();
    let line = |at: usize| ["id", "requester_name", "subject"].map(|it| &list["tickets"][at][it]);
    assert_eq!(
        json!([line(0), line(1)]),
        json!([["mouse", null, null], ["screen", "Bo", "SCREEN"]])
    );

    client.send("PUT", "/people/1", json!({"name": "Ada", "email": "a@b"})).is(410, "erased", "1");
    close("mouse", json!({"answer": "Plug it in."})).is(410, "erased", "1");
    close("mouse", json!({})).ok();
    desk.app.personal().erase("./2").await.unwrap();
    let mails = desk.mails().await;
    assert_eq!(Vec::from_iter(mails.iter().map(|mail| &mail["to"])), ["2@example.com"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mail_that_is_late_is_not_written_for_someone_who_has_been_forgotten() {
    let desk = Desk::new().await;
    let (client, mail) = (desk.serve().await, desk.app.handler("mail"));
    client.send("PUT", "/tickets/sound", json!({"requester": 1, "subject": "No sound"})).ok();
    mail.pause().await.unwrap();
    client.post("/tickets/sound/close", json!({"answer": "Unmute it."})).ok();
    assert_eq!(client.send("DELETE", "/people/1", "").status, 204);
    mail.resume().await.unwrap();
    assert_eq!((desk.mails().await, mail.dead_letters().await.unwrap().len()), (vec![], 0));
}

struct Program(Child);

impl Program {
    fn start(folder: &Path) -> (Self, Client) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_helpdesk"));
        command.arg(folder).args(["--listen", "127.0.0.1:0"]).env_remove("EVENFOLD_MASTER_KEY");
        let mut program = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(program.0.stdout.as_mut().unwrap()).lines().next();
        (program, Client::new(url.unwrap().unwrap().trim_start_matches("http://")))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn the_program_makes_a_development_key_and_uses_it_again_after_a_kill() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("desk");
    let (program, client) = Program::start(&folder);
    client.send("PUT", "/people/1", json!({"name": "Ada", "email": "ada@example.com"})).ok();
    drop(program);
    let (_program, client) = Program::start(&folder);
    assert_eq!(client.get("/people/1/data").ok()[0]["fields"]["name"], "Ada");
}
