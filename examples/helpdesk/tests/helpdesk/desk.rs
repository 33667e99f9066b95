//! A helpdesk in memory, with a clock that a test moves and two people in it.

use evenfold::{App, Clock, Timestamp};
use evenfold_tests::http::Client;
use helpdesk::helpdesk;
use helpdesk::mail::Outbox;
use helpdesk::person::{Person, PersonId, Register};
use helpdesk::routes::routes;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpListener;

pub const ADA: PersonId = PersonId(1);
pub const BO: PersonId = PersonId(2);

pub struct Desk {
    pub app: App,
    pub clock: Clock,
    pub outbox: TempDir,
}

impl Desk {
    pub async fn new() -> Self {
        let (clock, outbox) = (Clock::manual(Timestamp::EPOCH), TempDir::new().unwrap());
        let builder = helpdesk(Outbox(outbox.path().into()), [7; 32].into()).clock(clock.clone());
        let desk = Self { app: builder.open("memory:").await.unwrap(), clock, outbox };
        desk.register(ADA, "Ada").await;
        desk.register(BO, "Bo").await;
        desk
    }

    pub async fn register(&self, id: PersonId, name: &str) {
        let register = Register { name: name.into(), email: format!("{id}@example.com") };
        self.app.entity::<Person>(id).send(register).await.unwrap();
    }

    /// The client blocks, so a test that uses it needs several threads.
    pub async fn serve(&self) -> Client {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes(self.app.clone())).into_future());
        client
    }

    /// The outbox, once nothing is left to do.
    pub async fn mails(&self) -> Vec<Value> {
        self.app.settled().await.unwrap();
        let people = std::fs::read_dir(&self.outbox).unwrap();
        let files = people.flat_map(|person| std::fs::read_dir(person.unwrap().path()).unwrap());
        let texts = files.map(|file| std::fs::read(file.unwrap().path()).unwrap());
        texts.map(|text| serde_json::from_slice(&text).unwrap()).collect()
    }
}
