//! No two users get the same address, and a user who is erased leaves no trace of theirs.
//!
//! Asking a view would not do: two sign-ups could both find the address free. So each address is an
//! entity, which is claimed in the same transaction. Ids stay for good, so its id is a random alias.

use evenfold::personal::{Erased, MasterKey, Personal};
use evenfold::unique::{Claim, Unique, UniqueRejection::Taken};
use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
use evenfold::{RejectedBy, SendError};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
enum UserEvent {
    SignedUp { email: Personal<String> },
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "user", event = UserEvent, id = u32)]
struct User {
    email: Personal<String>,
}

impl Evolve for User {
    fn evolve(&mut self, UserEvent::SignedUp { email }: &UserEvent) {
        self.email = email.clone();
    }
}

struct SignUp(&'static str);

impl Decide<SignUp> for User {
    type Reply = ();

    fn decide(&self, &SignUp(email): &SignUp, context: &Context<Self>) -> Decision<Self> {
        Ok(emit(UserEvent::SignedUp { email: Personal::new(context.id, email.to_owned()) }))
    }
}

/// Says whether the address is now this user's.
async fn sign_up(app: &App, id: u32, email: &'static str) -> anyhow::Result<bool> {
    let alias = app.personal().alias(id, &email.to_lowercase()).await?;
    let (user, address) = (app.entity::<User>(id), app.entity::<Unique>(alias));
    let signing_up = app.transact((user, address), move |(user, address)| {
        address.send(Claim::by(user.id()))?;
        user.send(SignUp(email))
    });
    match signing_up.await {
        Ok(_) => Ok(true),
        Err(SendError::Rejected(RejectedBy::Second(Taken))) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn user_with(app: &App, email: &str) -> anyhow::Result<Option<u32>> {
    let Some(alias) = app.personal().find_alias(&email.to_lowercase()).await? else {
        return Ok(None);
    };
    Ok(app.entity::<Unique>(alias).read(|address| address.owner()?.parse().ok()).await?.value)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // A real service parses this from a secret.
    let key = MasterKey::from([7; 32]);
    let app = App::builder().aggregate::<User>().master_key(key).open("memory:").await?;

    let won = try_join_all((0..100).map(|id| sign_up(&app, id, "ada@example.com"))).await?;
    assert_eq!(won.into_iter().filter(|won| *won).count(), 1);
    let ada = user_with(&app, "Ada@Example.com").await?.expect("one of them has it");
    let user = app.entity::<User>(ada).read(User::clone).await?.value;
    let opened = app.personal().open(&user).await?;
    println!("of 100 users, only user {ada} got {}", opened.get(&user.email)?);

    app.personal().erase(ada).await?;
    assert_eq!(app.personal().open(&user).await?.get(&user.email), Err(Erased));
    assert_eq!(user_with(&app, "ada@example.com").await?, None);
    assert!(sign_up(&app, 100, "ada@example.com").await?);
    println!("user {ada} has been erased, and the address was free again");
    app.shutdown().await;
    Ok(())
}
