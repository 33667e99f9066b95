//! A helpdesk: tickets that move between teams, fall overdue, and send a mail when they close.

mod checks;
pub mod lists;
pub mod mail;
pub mod master_key;
pub mod person;
pub mod routes;
pub mod ticket;

use evenfold::personal::{Erasures, MasterKey};
use evenfold::{App, Builder, Handler, OnFailure, Start};

use crate::lists::Listing;
use crate::mail::Outbox;
use crate::person::Person;
use crate::ticket::Ticket;

/// The whole application, to be opened on any store.
pub fn helpdesk(outbox: Outbox, key: MasterKey) -> Builder {
    // Parking keeps one mail that cannot be sent from holding up the others.
    let mail = Handler::new("mail", Start::Now, outbox).on_failure(OnFailure::Park);
    App::builder()
        .master_key(key)
        .authorize(checks::authorize)
        .aggregate::<Person>()
        .aggregate::<Ticket>()
        .projection::<Person>()
        .projection::<Listing>()
        .handler(mail.of::<Ticket>().of::<Erasures>().named("Closed").named("Erased"))
}
