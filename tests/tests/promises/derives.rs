//! What an attribute says is what the trait declares.

use std::any::type_name;
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use evenfold::{
    Aggregate, Codec, Event, EventKind, Evolve, Fact, Id, Index, NoRejection, NoTimer, OnFailure,
    Project, Projection, Route, Row, SnapshotPolicy, Sources, Upcaster, limits,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
#[event(codec = json, upcasters = upcasters, tag = "bank")]
enum AccountEvent {
    Opened,
    #[event(tag = "money", tag = "in", name = "PaidIn", revision = 3)]
    #[event(was = "Credited", was = "Added")]
    Deposited {
        amount: u64,
    },
    #[serde(alias = "skip")]
    Noted(#[serde(skip)] u8, String),
}

fn upcasters() -> Vec<Upcaster> {
    vec![Upcaster::dropping("Audited", 1)]
}

#[derive(Clone, Serialize, Deserialize, Event)]
#[event(name = "Set", was = "Put", revision = 2, tag = "setting", codec = bincode)]
struct Changed<T>(T);

#[derive(Clone, Serialize, Deserialize, Event)]
enum Nothing {}

#[derive(Debug, Clone, PartialEq, Id)]
struct AccountId(u32);

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "bank.account_v-2", event = AccountEvent, rejection = String, id = AccountId)]
#[aggregate(timer = u8, codec = bincode, key_window = 5_000, tags = Self::size, tags_revision = 4)]
#[snapshot(every = 7, after = "1h 30m 5ms", when = Self::is_new, on_passivation, revision = 9)]
struct Account {
    balance: u64,
}

impl Account {
    fn size(&self, event: &AccountEvent) -> Vec<String> {
        vec![format!("{} at {}", event.kind().name, self.balance)]
    }

    fn is_new(&self, event: &AccountEvent) -> bool {
        matches!(event, AccountEvent::Opened)
    }
}

impl Evolve for Account {
    fn evolve(&mut self, event: &AccountEvent) {
        if let AccountEvent::Deposited { amount } = event {
            self.balance += amount;
        }
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "dial", event = Changed<u8>)]
#[projection(name = "dials", mirror)]
struct Dial {
    #[index]
    level: u8,
}

impl Evolve for Dial {
    fn evolve(&mut self, Changed(level): &Changed<u8>) {
        self.level = *level;
    }
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "setting", event = Changed<T>, tags = no_tags)]
#[snapshot(revision = 2)]
struct Setting<T>(T);

fn no_tags<A, E>(_: &A, _: &E) -> Vec<String> {
    Vec::new()
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "statement", from = Account)]
struct Statement<const YEAR: u16>;

impl<const YEAR: u16> Project<Account> for Statement<YEAR> {
    fn project(row: &mut Row<Self>, _: &Fact<Account>) {
        **row = Self;
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "activity", from = Account, from = Dial, key = (String, u8), shards = 64)]
#[projection(tag = "money", tag = "setting", event = "Opened", event = "Noted", revision = 5)]
#[projection(codec = json, park, index = BY_BOTH, index = self::BUSY)]
struct Activity {
    #[index]
    paid_in: u64,
    #[index]
    r#type: Option<String>,
    #[index]
    days: Vec<u8>,
    #[index]
    towns: BTreeSet<String>,
    #[index]
    years: std::collections::HashSet<i16>,
    unindexed: HashSet<u8>,
}

const BUSY: Index<Activity, bool> = Index::new("busy", |row| vec![row.days.len() > 20]);

impl Activity {
    const BY_BOTH: Index<Self, (u64, bool)> =
        Index::new("both", |row| vec![(row.paid_in, row.r#type.is_some())]);
}

impl<A: Evolve> Route<A> for Activity {
    fn keys(fact: &Fact<A>) -> Vec<(String, u8)> {
        vec![(fact.id.to_string(), 0)]
    }
}

impl<A: Evolve> Project<A> for Activity {
    fn project(row: &mut Row<Self>, _: &Fact<A>) {
        row.paid_in += 1;
    }
}

fn sources_of<P: Projection>() -> Vec<&'static str> {
    struct Names(Vec<&'static str>);

    impl<P> Sources<P> for Names {
        fn add<A: Evolve>(&mut self) {
            self.0.push(A::NAME);
        }
    }

    let mut names = Names(Vec::new());
    P::sources(&mut names);
    names.0
}

fn types_of<A: Aggregate>() -> &'static str {
    type_name::<(A::Id, A::Event, A::Rejection, A::Timer)>()
}

#[track_caller]
fn assert_snapshots<A: Aggregate>(expected: SnapshotPolicy<A>) {
    assert_eq!(format!("{:?}", A::SNAPSHOTS), format!("{expected:?}"));
}

#[test]
fn an_enum_has_a_kind_for_each_variant_in_the_order_of_declaration() {
    let kinds = [
        EventKind::new("Opened").tags(&["bank"]),
        EventKind::new("PaidIn")
            .revision(3)
            .tags(&["bank", "money", "in"])
            .was(&["Credited", "Added"]),
        EventKind::new("Noted").tags(&["bank"]),
    ];
    let events = [
        AccountEvent::Opened,
        AccountEvent::Deposited { amount: 1 },
        AccountEvent::Noted(0, String::new()),
    ];
    assert_eq!(AccountEvent::KINDS, kinds);
    assert_eq!(events.map(|event| *event.kind()), kinds);
    assert_eq!(AccountEvent::CODEC, Codec::Json);
    assert_eq!(format!("{:?}", AccountEvent::upcasters()), format!("{:?}", upcasters()));
}

#[test]
fn a_struct_is_one_kind_of_event_and_an_empty_enum_none() {
    let kind = EventKind::new("Set").revision(2).tags(&["setting"]).was(&["Put"]);
    assert_eq!(Changed::<String>::KINDS, [kind]);
    assert_eq!(*Changed(1).kind(), kind);
    assert_eq!(Changed::<u8>::CODEC, Codec::Bincode);

    assert_eq!(Nothing::KINDS, []);
    assert_eq!(Nothing::CODEC, Codec::MessagePack);
    assert!(Nothing::upcasters().is_empty());
}

#[test]
fn an_aggregate_declares_each_of_its_options() {
    assert_eq!(Account::NAME, "bank.account_v-2");
    assert_eq!(types_of::<Account>(), type_name::<(AccountId, AccountEvent, String, u8)>());
    assert_eq!(Account::CODEC, Codec::Bincode);
    assert_eq!((Account::KEY_WINDOW, Account::TAGS_REVISION), (5000, 4));
    assert_eq!(Account { balance: 8 }.tags(&AccountEvent::Opened), ["Opened at 8"]);
    let time = Duration::from_millis(5_400_005);
    assert_snapshots(
        SnapshotPolicy::never()
            .every(7)
            .after(time)
            .when(Account::is_new)
            .on_passivation()
            .revision(9),
    );
}

#[test]
fn an_aggregate_needs_only_a_name_and_an_event() {
    assert_eq!(types_of::<Dial>(), type_name::<(String, Changed<u8>, NoRejection, NoTimer)>());
    assert_eq!(<Dial as Aggregate>::CODEC, Codec::MessagePack);
    assert_eq!((Dial::KEY_WINDOW, Dial::TAGS_REVISION), (2000, 0));
    assert_snapshots::<Dial>(SnapshotPolicy::never().every(500));
}

#[test]
fn computed_tags_start_at_revision_one() {
    assert_eq!(Setting::<bool>::TAGS_REVISION, 1);
}

#[test]
fn only_a_condition_replaces_the_standard_snapshot_policy() {
    #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
    #[aggregate(name = "never", event = Nothing)]
    #[snapshot(never)]
    struct Never;

    #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
    #[aggregate(name = "at-rest", event = Nothing)]
    #[snapshot(on_passivation)]
    struct AtRest;

    assert_snapshots::<Setting<bool>>(SnapshotPolicy::never().every(500).revision(2));
    assert_snapshots::<Never>(SnapshotPolicy::never());
    assert_snapshots::<AtRest>(SnapshotPolicy::never().on_passivation());
}

#[test]
fn a_projection_declares_each_of_its_options() {
    assert_eq!((Activity::NAME, Activity::REVISION), ("activity", 5));
    assert_eq!(usize::from(Activity::SHARDS), limits::SHARDS);
    assert_eq!(Activity::TAGS, ["money", "setting"]);
    assert_eq!(Activity::EVENTS, ["Opened", "Noted"]);
    assert_eq!((Activity::CODEC, Activity::ON_FAILURE), (Codec::Json, OnFailure::Park));
    assert_eq!(type_name::<<Activity as Projection>::Key>(), type_name::<(String, u8)>());
    assert_eq!(sources_of::<Activity>(), ["bank.account_v-2", "dial"]);
}

#[test]
fn a_projection_without_a_key_has_a_row_for_each_entity_of_its_source() {
    type Plain = Statement<2026>;
    assert_eq!(type_name::<<Plain as Projection>::Key>(), type_name::<AccountId>());
    assert_eq!(sources_of::<Plain>(), ["bank.account_v-2"]);
    assert_eq!((Plain::REVISION, Plain::SHARDS), (1, 1));
    assert_eq!((Plain::CODEC, Plain::ON_FAILURE), (Codec::MessagePack, OnFailure::Halt));
    assert!(Plain::TAGS.is_empty() && Plain::EVENTS.is_empty() && Plain::indexes().is_empty());
}

#[test]
fn a_mirror_is_its_own_source() {
    assert_eq!(<Dial as Projection>::NAME, "dials");
    assert_eq!(type_name::<<Dial as Projection>::Key>(), type_name::<String>());
    assert_eq!(sources_of::<Dial>(), ["dial"]);
    assert_eq!(format!("{:?}", Dial::indexes()), r#"[AnyIndex("level")]"#);
}

#[test]
fn an_indexed_field_gives_a_constant_typed_by_what_the_field_holds() {
    let _: Index<Activity, u64> = Activity::PAID_IN;
    let _: [Index<Activity, String>; 2] = [Activity::TYPE, Activity::TOWNS];
    let _: (Index<Activity, u8>, Index<Activity, i16>) = (Activity::DAYS, Activity::YEARS);

    let listed: Vec<_> = Activity::indexes().iter().map(|index| format!("{index:?}")).collect();
    let names = ["both", "busy", "paid_in", "type", "days", "towns", "years"];
    assert_eq!(listed, names.map(|name| format!("AnyIndex({name:?})")));
}

#[test]
fn an_id_prints_and_parses_as_the_value_inside() {
    #[derive(Debug, Clone, PartialEq, Id)]
    struct Tagged<T> {
        value: T,
    }

    assert_eq!(format!("{:>4}", AccountId(17)), "  17");
    assert_eq!("17".parse(), Ok(AccountId(17)));
    assert_eq!("x".parse::<AccountId>().unwrap_err(), "x".parse::<u32>().unwrap_err());
    assert_eq!("é".parse(), Ok(Tagged { value: 'é' }));
}

#[test]
fn the_derives_accept_a_name_as_long_as_the_stores_do() {
    #[derive(Clone, Serialize, Deserialize, Event)]
    #[event(name = "0123456789012345678901234567890123456789012345678901234567890123")]
    struct Longest;

    assert_eq!(Longest.kind().name.len(), limits::NAME);
    // The derives cannot import these, and `tests/mistakes` shows them refusing one more.
    assert_eq!((limits::TAG, limits::TAGS_PER_EVENT), (256, 64));
}

#[tokio::test]
async fn an_aggregate_that_names_no_rejection_takes_keyed_commands() {
    use evenfold::{App, Context, Decide, Decision, Evolve, emit};

    #[derive(Clone, Serialize, Deserialize, Event)]
    struct Rung;

    #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
    #[aggregate(name = "bell", event = Rung)]
    struct Bell;

    impl Evolve for Bell {
        fn evolve(&mut self, _: &Rung) {}
    }

    impl Decide<()> for Bell {
        type Reply = ();

        fn decide(&self, (): &(), _: &Context<Self>) -> Decision<Self> {
            Ok(emit(Rung))
        }
    }

    let app = App::builder().aggregate::<Bell>().open("memory:").await.unwrap();
    for is_repeat in [false, true] {
        let receipt = app.entity::<Bell>("door").send(()).once("ring").await.unwrap();
        assert_eq!((receipt.version, receipt.repeated), (1, is_repeat));
    }
}
