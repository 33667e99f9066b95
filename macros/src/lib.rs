//! Derive macros for Evenfold. Use them through the `evenfold` crate.
//!
//! They write declarations only, so each has a short equivalent that can be written by hand.

#![warn(missing_docs)]

mod aggregate;
mod event;
mod generics;
mod id;
mod index;
mod key;
mod options;
mod projection;
mod serde_fields;
mod snapshot;
mod text;

use proc_macro::TokenStream;
use syn::{DeriveInput, Error, Result};

/// Declares an event type. An enum has a kind of event for each variant, and a struct has one.
///
/// On a variant, or on a struct, `#[event(...)]` takes:
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `name = "Opened"` | the name under which it is stored, of up to 64 bytes | its name in Rust |
/// | `was = "Created"` | a name under which it was stored before; repeatable | |
/// | `revision = 2` | the revision of its fields; earlier ones need upcasters | 1 |
/// | `tag = "money"` | a fixed tag, of up to 256 bytes; repeatable, up to 64 times | |
///
/// On the type, it takes:
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `tag = "account"` | a fixed tag on every variant; repeatable | |
/// | `codec = json` | `message_pack`, `json` or `bincode` | `message_pack` |
/// | `upcasters = path` | a `fn() -> Vec<Upcaster>` | |
///
/// No name, present or former, may be used twice. A variant cannot have `#[serde(skip)]` or
/// `#[serde(skip_deserializing)]`.
#[proc_macro_derive(Event, attributes(event))]
pub fn derive_event(input: TokenStream) -> TokenStream {
    derive(input, event::expand)
}

/// Declares an aggregate. Its rules are written as `Evolve` and `Decide`.
///
/// `#[aggregate(...)]` takes:
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `name = "account"` | the stored name: 1 to 64 ASCII letters, digits, `_`, `-` and `.` | required |
/// | `was = "konto"` | after a rename, the first name that it had; it is still stored under that | |
/// | `event = AccountEvent` | what can happen to it | required |
/// | `rejection = Refusal` | why it may refuse a command | `NoRejection` |
/// | `id = AccountId` | what tells its entities apart | `String` |
/// | `timer = Reminder` | the command that its timers come back as | `NoTimer` |
/// | `codec = json` | `message_pack`, `json` or `bincode`, for all but its events | `message_pack` |
/// | `key_window = 5000` | how many of an entity's latest command keys are remembered | 2,000 |
/// | `tags = path` | a `fn(&Self, &Event) -> Vec<String>`, given the state after the event | |
/// | `tags_revision = 2` | raise it when that function changes | 1 |
/// | `timer_revision = 2` | raise it when the timer's type no longer reads the pending ones | 1 |
/// | `timer_upcasters = path` | a `fn() -> Vec<Upcaster>` for the earlier revisions | |
/// | `rejection_revision`, `rejection_upcasters` | the same, for the rejections of keyed commands | |
///
/// `#[snapshot(...)]` takes conditions, any one of which is enough. Without any, the state is
/// snapshotted every 500 events.
///
/// | Option | Meaning |
/// |---|---|
/// | `every = 100` | once this many events have followed the last snapshot |
/// | `after = "10m"` | with the first commit this long after the oldest one not in a snapshot |
/// | `when = path` | when a `fn(&Self, &Event) -> bool` holds for an event and the state after it |
/// | `on_passivation` | when the entity's actor stops |
/// | `never` | no snapshots |
/// | `allow_skipped` | not a condition: without it, a state with a `#[serde(skip)]` field has no snapshots |
/// | `revision = 2` | not a condition: raise it from 1 when the fields or `evolve` change |
#[proc_macro_derive(Aggregate, attributes(aggregate, snapshot))]
pub fn derive_aggregate(input: TokenStream) -> TokenStream {
    derive(input, aggregate::expand)
}

/// Declares the type of a view's rows. Its fold is written as `Project`, once for each source.
///
/// `#[projection(...)]` takes:
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `name = "statement"` | the stored name: 1 to 64 ASCII letters, digits, `_`, `-` and `.` | required |
/// | `from = Account` | an aggregate whose events it folds; repeatable | required |
/// | `key = Country` | what tells its rows apart; write `Route` for each source | the only source's id |
/// | `tag = "money"` | fold only events with one of these tags or names; repeatable | all events |
/// | `event = "Opened"` | fold only events with one of these names or tags; repeatable | all events |
/// | `shards = 4` | how many actors fold its rows, from 1 to 64 | 1 |
/// | `revision = 2` | raise it when the fields or the fold change, to build the view again | 1 |
/// | `codec = json` | `message_pack`, `json` or `bincode` | `message_pack` |
/// | `park` | when the fold panics or the row passes a limit, mark the row incomplete and go on | halt the shard |
/// | `index = BY_CITY` | the `Index` `Self::BY_CITY`, or the one at a longer path; repeatable | |
/// | `mirror` | on an aggregate, in place of `from`: a row for each entity, folded by `evolve` | |
/// | `states` | facts have the entity's state `before()` and `after()` their event | |
/// | `accept_purged` | with a `key`: it may be built without the events of purged entities | refuse such a build |
///
/// `#[index]` on a field `paid_in: T` declares `PAID_IN: Index<Self, T>`, as visible as the field.
/// For `Option<T>`, rows with `None` are left out of the index. For `Vec<T>`, `BTreeSet<T>` and
/// `HashSet<T>`, a row is found under each element. These four are known by name, not through an
/// alias. With `#[index(words)]`, the constant is an `Index<Self, Word>` over the field's text.
#[proc_macro_derive(Projection, attributes(projection, index))]
pub fn derive_projection(input: TokenStream) -> TokenStream {
    derive(input, projection::expand)
}

/// Makes a newtype an entity's id, with the text form of the value inside.
///
/// It writes `Display`, `FromStr` and `Key`. As a key, an id sorts as its text: `10` before `9`.
#[proc_macro_derive(Id)]
pub fn derive_id(input: TokenStream) -> TokenStream {
    derive(input, id::expand)
}

/// Makes a type a row key or an index value.
///
/// A struct sorts by its fields, in the order of their declaration. An enum, which can have no
/// fields, sorts by its variants' names, so that variants can be added and moved. After renaming a
/// variant or changing the fields, raise the revision of each projection that uses the type.
#[proc_macro_derive(Key)]
pub fn derive_key(input: TokenStream) -> TokenStream {
    derive(input, key::expand)
}

fn derive(
    input: TokenStream,
    expand: fn(&DeriveInput) -> Result<proc_macro2::TokenStream>,
) -> TokenStream {
    syn::parse(input)
        .and_then(|item| expand(&item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}
