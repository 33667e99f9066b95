//! Rules that span entities hold when many callers race, on one node and on two.

use evenfold::testing::Given;
use evenfold::unique::{Claim, Move, Release, Unique, UniqueEvent, UniqueRejection};
use evenfold::{
    Aggregate, App, Context, Decide, Decision, Event, Evolve, RejectedBy, SendError, emit,
};
use evenfold_tests::bank::{Account, Deposit, Note};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use futures::TryStreamExt;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{balances, deposit, patient};

on_every_store!(rules_across_entities_hold);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Counted;

#[derive(Debug, PartialEq)]
struct Full;

/// A course's seats, a student's courses, a series of invoices or the uses of a token.
#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "counter", event = Counted, rejection = Full)]
struct Counter(u64);

impl Evolve for Counter {
    fn evolve(&mut self, _: &Counted) {
        self.0 += 1;
    }
}

/// Replies with the new count.
struct CountUpTo(u64);

impl Decide<CountUpTo> for Counter {
    type Reply = u64;

    fn decide(&self, &CountUpTo(most): &CountUpTo, _: &Context<Self>) -> Decision<Self, u64> {
        if self.0 < most { Ok(emit(Counted).reply(self.0 + 1)) } else { Err(Full) }
    }
}

async fn rules_across_entities_hold(site: Site) {
    let mut apps = Vec::new();
    for _ in 0..1 + usize::from(site.is_shared()) {
        let app = patient().aggregate::<Counter>().aggregate::<Unique>();
        apps.push(app.open(site.location()).await.unwrap());
    }
    let node = |number: usize| &apps[number % apps.len()];
    enrolment_has_limits_on_both_sides(node).await;
    invoice_numbers_have_no_gaps(node).await;
    a_token_is_used_once(node).await;
    a_price_is_only_read(node).await;
    an_address_has_one_owner(node).await;
    join_all(apps.iter().map(App::shutdown)).await;
}

/// Five students each want four courses. A course has three seats, and a student may take two.
async fn enrolment_has_limits_on_both_sides<'a>(node: impl Fn(usize) -> &'a App) {
    let enrol = async |number: usize| {
        let (app, student, course) = (node(number / 3), number / 4, number % 4);
        let named = [format!("student-{student}"), format!("course-{course}")];
        let named = (app.entity::<Counter>(&named[0]), app.entity::<Counter>(&named[1]));
        let enrolled = app.transact(named, |(student, course)| {
            student.send(CountUpTo(2))?;
            course.send(CountUpTo(3))
        });
        (student, course, enrolled.await)
    };
    let answers = join_all((0..20).map(enrol)).await;
    let (mut courses_of, mut seats_in) = ([0; 5], [0; 4]);
    for (student, course, _) in answers.iter().filter(|answer| answer.2.is_ok()) {
        (courses_of[*student], seats_in[*course]) =
            (courses_of[*student] + 1, seats_in[*course] + 1);
    }
    assert!(courses_of.iter().all(|it| *it <= 2) && seats_in.iter().all(|it| *it <= 3));
    for (student, course, answer) in answers {
        match answer {
            Ok(_) => {}
            Err(SendError::Rejected(RejectedBy::First(Full))) => assert_eq!(courses_of[student], 2),
            Err(SendError::Rejected(RejectedBy::Second(Full))) => assert_eq!(seats_in[course], 3),
            Err(other) => panic!("{other}"),
        }
    }
}

/// Each invoice is asked for twice, and the second time is refused after a number was drawn.
async fn invoice_numbers_have_no_gaps<'a>(node: impl Fn(usize) -> &'a App) {
    let issue = async |number: usize| {
        let (app, invoice) = (node(number), format!("invoice-{}", number / 2));
        let named = (app.entity::<Counter>("series"), app.entity::<Counter>(invoice));
        let issued = app.transact(named, |(series, invoice)| {
            let number = series.send(CountUpTo(u64::MAX))?;
            invoice.send(CountUpTo(1)).map(|_| number)
        });
        issued.await.ok().map(|receipt| receipt.reply)
    };
    let mut numbers: Vec<_> = join_all((0..30).map(issue)).await.into_iter().flatten().collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=15));
}

async fn a_token_is_used_once<'a>(node: impl Fn(usize) -> &'a App) {
    let ids = ["w", "x", "y", "z"];
    let redeem = async |(number, id): (usize, &str)| {
        let app = node(number);
        let named = (app.entity::<Account>(id), app.entity::<Counter>("token"));
        let redeemed = app.transact(named, |(account, token)| {
            account.send(Deposit(10))?;
            token.send(CountUpTo(1))
        });
        if redeemed.await.is_ok() { 10 } else { 0 }
    };
    let credits = join_all(ids.into_iter().enumerate().map(redeem)).await;
    assert_eq!(credits.iter().sum::<u64>(), 10);
    assert_eq!(balances(node(0), ids).await, *credits);
}

/// Each order is charged the price that the journal has just before it.
async fn a_price_is_only_read<'a>(node: impl Fn(usize) -> &'a App) {
    let before = node(0).end().await.unwrap();
    let step = async |number: usize| {
        let app = node(number / 2);
        if number.is_multiple_of(5) {
            return deposit(app, "price", 1).await;
        }
        let named =
            (app.entity::<Account>(format!("order-{number}")), app.entity::<Account>("price"));
        let order =
            app.transact(named, |(order, price)| order.send(Deposit(price.state().balance)));
        order.await.unwrap();
    };
    join_all((0..30).map(step)).await;
    let commits: Vec<_> = node(0).commits().after(before).read().try_collect().await.unwrap();
    let mut price = 0;
    for commit in &commits {
        match commit.entity().id() {
            "price" => price += 1,
            order => assert_eq!(balances(node(0), [order]).await, [price]),
        }
    }
    assert_eq!((price, commits.len()), (6, 30));
}

async fn an_address_has_one_owner<'a>(node: impl Fn(usize) -> &'a App) {
    let register = async |number: usize| {
        let (app, user) = (node(number), format!("user-{number}"));
        let named = (app.entity::<Account>(&user), app.entity::<Unique>("email/ada"));
        let registered = app.transact(named, |(user, address)| {
            user.send(Note("registered".into()))?;
            address.send(Claim::by(user.id()))
        });
        let version =
            (registered.await, app.entity::<Account>(&user).read(|_| ()).await.unwrap().version);
        match version {
            (Ok(_), 1) => Some(user),
            (Err(SendError::Rejected(RejectedBy::Second(UniqueRejection::Taken))), 0) => None,
            other => panic!("{other:?}"),
        }
    };
    let winners: Vec<_> = join_all((0..10).map(register)).await.into_iter().flatten().collect();
    let owner = node(1).entity::<Unique>("email/ada").read(|it| it.owner().map(String::from)).await;
    assert_eq!(winners, Vec::from_iter(owner.unwrap().value));
}

#[test]
fn a_unique_value_is_claimed_moved_and_released_only_by_its_owner() {
    let claimed = |owner: &str| UniqueEvent::Claimed { owner: owner.into() };
    let released = |owner: &str| UniqueEvent::Released { owner: owner.into() };
    let (free, held) = (|| Unique::given([]), || Unique::given([claimed("ada")]));

    free().when(Claim::by("ada")).then([claimed("ada")]);
    held().when(Claim::by("ada")).then([]);
    held().when(Claim::by("bo")).rejects(UniqueRejection::Taken);

    held().when(Move::between("ada", "bo")).then([released("ada"), claimed("bo")]);
    held().when(Move::between("bo", "ada")).then([]);
    held().when(Move::between("bo", "cy")).rejects(UniqueRejection::Taken);
    free().when(Move::between("ada", "bo")).rejects(UniqueRejection::Free);

    held()
        .when(Release::by("ada"))
        .then([released("ada")])
        .next()
        .when(Claim::by("bo"))
        .then([claimed("bo")]);
    held().when(Release::by("bo")).rejects(UniqueRejection::Taken);
    free().when(Release::by("ada")).then([]);
}
