//! Finds users by mail domain, sorted by name and paged, right after writing them.
//!
//! The view's shards are paused throughout, so every answer comes from pending commits.

use anyhow::Result;
use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
use evenfold::{Index, Projection, View};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
enum UserEvent {
    Registered { name: String, mail: String },
    MailChanged { mail: String },
    Left,
}

/// A mirror: the aggregate is its own view, folded by `evolve`.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "user", event = UserEvent, id = u32)]
#[projection(name = "users", mirror, index = BY_DOMAIN)]
struct User {
    name: String,
    mail: Option<String>,
}

impl User {
    /// Compound, so that a domain's users sort by name; partial, as those who left have no mail.
    const BY_DOMAIN: Index<Self, (String, String)> = Index::new("by_domain", |user| {
        let parts = user.mail.iter().filter_map(|mail| mail.rsplit_once('@'));
        parts.map(|(_, domain)| (domain.to_lowercase(), user.name.clone())).collect()
    });
}

impl Evolve for User {
    fn evolve(&mut self, event: &UserEvent) {
        match event.clone() {
            UserEvent::Registered { name, mail } => *self = Self { name, mail: Some(mail) },
            UserEvent::MailChanged { mail } => self.mail = Some(mail),
            UserEvent::Left => self.mail = None,
        }
    }
}

/// With no rules to keep, each event can be its own command.
impl Decide<UserEvent> for User {
    type Reply = ();

    fn decide(&self, event: &UserEvent, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(event.clone()))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let app = App::builder().aggregate::<User>().projection::<User>().open("memory:").await?;
    let users = app.view::<User>();
    users.pause().await?;

    let (org, net) = ("example.org", "example.net");
    let people = [("Eve", org), ("Bo", org), ("Cy", net), ("Ada", org), ("Flo", org), ("Di", org)];
    for (id, (name, domain)) in (1_u32..).zip(people) {
        let mail = format!("{}@{domain}", name.to_lowercase());
        app.entity::<User>(id).send(UserEvent::Registered { name: name.into(), mail }).await?;
    }
    assert_eq!(pages(&users, org).await?, ["Ada, Bo", "Di, Eve", "Flo"]);

    println!("Cy moves to {org}, and Eve leaves.");
    app.entity::<User>(3).send(UserEvent::MailChanged { mail: format!("cy@{org}") }).await?;
    app.entity::<User>(1).send(UserEvent::Left).await?;
    assert_eq!(pages(&users, org).await?, ["Ada, Bo", "Cy, Di", "Flo"]);
    assert_eq!(users.by(User::BY_DOMAIN).prefix((net,)).count().await?.value, 0);

    let stored = users.scan().confirmed().count().await?.value;
    println!("The paused shards have stored {stored} rows so far.");
    assert_eq!(stored, 0);

    app.shutdown().await;
    Ok(())
}

/// Prints a domain's users two to a page, and gives the pages back.
async fn pages(users: &View<User>, domain: &str) -> Result<Vec<String>> {
    let (mut pages, mut cursor) = (Vec::new(), None);
    loop {
        let page = users.by(User::BY_DOMAIN).prefix((domain,)).limit(2).resume(cursor).await?.value;
        let names: Vec<_> = page.items.into_iter().map(|item| item.row.name).collect();
        println!("  {domain}, page {}: {}", pages.len() + 1, names.join(", "));
        pages.push(names.join(", "));
        cursor = page.next;
        if cursor.is_none() {
            return Ok(pages);
        }
    }
}
