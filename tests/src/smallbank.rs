//! The SmallBank mix of commands and transactions, and its audit by a serial replay.
//!
//! Each request has a key, and carries itself in its metadata. So the journal holds every request,
//! rejected or not, in the order in which the store claims to have run them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenfold::{App, Participant, Recorded, Rejected, SendError};
use fastrand::Rng;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::bank::{Account, AccountEvent, Deposit, Statement, Withdraw};

/// A cheque costs a fee unless the customer has saved this much.
const FREE_CHEQUES: u64 = 30;

/// Each number but an amount is a customer, who has a savings and a checking account.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Balance { of: u32 },
    DepositChecking { to: u32, amount: u64 },
    DepositSavings { to: u32, amount: u64 },
    Amalgamate { from: u32, to: u32 },
    WriteCheque { from: u32, amount: u64 },
    SendPayment { from: u32, to: u32, amount: u64 },
}

/// A request's reply, or `None` if it was rejected.
pub type Reply = Option<u64>;

/// An answered request's key and reply.
pub type Ack = (String, Reply);

fn savings(customer: u32) -> String {
    format!("savings-{customer}")
}

fn checking(customer: u32) -> String {
    format!("checking-{customer}")
}

pub fn transfer(
    from: &mut Participant<Account>,
    to: &mut Participant<Account>,
    amount: u64,
) -> Result<u64, Rejected> {
    from.send(Withdraw(amount))?;
    to.send(Deposit(amount))
}

impl Request {
    /// The first customers get most of the requests. There must be at least two.
    pub fn random(rng: &mut Rng, customers: u32) -> Self {
        let mut pick = |count: u32| (rng.f64().powi(3) * f64::from(count)) as u32;
        let from = pick(customers);
        let (to, amount) = ((from + 1 + pick(customers - 1)) % customers, rng.u64(1..40));
        match rng.u8(..20) {
            0..3 => Self::Balance { of: from },
            3..6 => Self::DepositChecking { to, amount },
            6..9 => Self::DepositSavings { to, amount },
            9..11 => Self::Amalgamate { from, to },
            11..15 => Self::WriteCheque { from, amount },
            _ => Self::SendPayment { from, to, amount },
        }
    }

    /// Makes one attempt. No error is a rejection.
    pub async fn send(
        self,
        app: &App,
        key: &str,
        timeout: Duration,
    ) -> Result<Reply, SendError<()>> {
        macro_rules! send {
            ($request:expr) => {{
                let text = serde_json::to_string(&self).expect("a request has a form in JSON");
                let request = $request.once(key).metadata("key", key).metadata("request", text);
                match request.timeout(timeout).await {
                    Ok(receipt) => Ok(Some(receipt.reply)),
                    Err(SendError::Rejected(_)) => Ok(None),
                    Err(SendError::NotApplied(why)) => Err(SendError::NotApplied(why)),
                    Err(SendError::InDoubt(why)) => Err(SendError::InDoubt(why)),
                    Err(other) => panic!("{self:?} is invalid: {other}"),
                }
            }};
        }
        let account = |id| app.entity::<Account>(id);
        let both = |customer| (account(savings(customer)), account(checking(customer)));
        match self {
            Self::Balance { of } => send!(app.transact(both(of), |(savings, checking)| {
                Ok(savings.state().balance + checking.state().balance)
            })),
            Self::DepositChecking { to, amount } => {
                send!(account(checking(to)).send(Deposit(amount)))
            }
            Self::DepositSavings { to, amount } => {
                send!(account(savings(to)).send(Deposit(amount)))
            }
            Self::Amalgamate { from, to } => {
                let accounts = (both(from), account(checking(to)));
                send!(app.transact(accounts, |((savings, checking), to)| {
                    transfer(savings, to, savings.state().balance)?;
                    transfer(checking, to, checking.state().balance)
                }))
            }
            Self::WriteCheque { from, amount } => {
                let (savings, checking) = both(from);
                send!(app.transact((checking, savings), move |(checking, savings)| {
                    let fee = u64::from(savings.state().balance < FREE_CHEQUES);
                    checking.send(Withdraw(amount + fee))
                }))
            }
            // The deposit comes first, so that a rejection has something to take back.
            Self::SendPayment { from, to, amount } => {
                let accounts = (account(checking(from)), account(checking(to)));
                send!(app.transact(accounts, move |(from, to)| {
                    to.send(Deposit(amount))?;
                    from.send(Withdraw(amount))
                }))
            }
        }
    }

    /// Sends it until it is answered.
    pub async fn settle(self, app: &App, key: &str) -> Reply {
        loop {
            match self.send(app, key, Duration::from_secs(20)).await {
                Ok(reply) => return reply,
                Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    }

    /// What it does when it runs alone: its reply, and by how much each event changes a balance.
    fn alone(self, balance: impl Fn(String) -> i64) -> Option<(i64, Vec<(String, i64)>)> {
        let (reply, changes) = match self {
            Self::Balance { of } => (balance(savings(of)) + balance(checking(of)), vec![]),
            Self::DepositChecking { to, amount } | Self::DepositSavings { to, amount } => {
                let is_savings = matches!(self, Self::DepositSavings { .. });
                let account = if is_savings { savings(to) } else { checking(to) };
                (balance(account.clone()) + amount as i64, vec![(account, amount as i64)])
            }
            Self::Amalgamate { from, to } => {
                let (saved, held) = (balance(savings(from)), balance(checking(from)));
                let taken = [(savings(from), -saved), (checking(from), -held)];
                let given = [(checking(to), saved), (checking(to), held)];
                (balance(checking(to)) + saved + held, [taken, given].concat())
            }
            Self::WriteCheque { from, amount } => {
                let due = amount as i64 + i64::from(balance(savings(from)) < FREE_CHEQUES as i64);
                (balance(checking(from)) - due, vec![(checking(from), -due)])
            }
            Self::SendPayment { from, to, amount } => {
                let changes =
                    vec![(checking(from), -(amount as i64)), (checking(to), amount as i64)];
                (balance(checking(from)) - amount as i64, changes)
            }
        };
        (reply >= 0).then_some((reply, changes))
    }
}

/// Runs the journal's requests one after another, and holds the result against the stored events,
/// the answers, the entities and the view. It gives each stored request's reply by its key.
pub async fn audit(app: &App, acks: &[Ack]) -> Result<HashMap<String, Reply>> {
    let commits: Vec<Recorded> = app.commits().read().try_collect().await?;
    let (mut balances, mut replies) = (BTreeMap::<String, i64>::new(), HashMap::new());
    let mut rest = &commits[..];
    while let Some(first) = rest.first() {
        let count = first.transaction().map_or(1, |part| part.count);
        let whole = rest.split_off(..count).with_context(|| format!("{first:?} is half of one"))?;
        let mut stored = Vec::new();
        for (index, commit) in whole.iter().enumerate() {
            let place = commit.transaction().map(|part| (part.id, part.index));
            ensure!(
                count == 1 || place == Some((first.id(), index)),
                "{whole:?} is no transaction"
            );
            for fact in commit.facts::<Account>()? {
                stored.push(match *fact.event {
                    AccountEvent::Deposited { amount } => (fact.id.clone(), amount as i64),
                    AccountEvent::Withdrawn { amount } => (fact.id.clone(), -(amount as i64)),
                    AccountEvent::Noted { .. } => bail!("{commit:?} is not the bank's"),
                });
            }
        }
        let entry = |name| first.metadata().get(name).with_context(|| format!("no {name}"));
        let (key, request) = (entry("key")?, serde_json::from_str::<Request>(entry("request")?)?);
        let (reply, due) = request.alone(|id| balances.get(&id).copied().unwrap_or(0)).unzip();
        let due = due.unwrap_or_default();
        ensure!(stored == due, "{request:?} stored {stored:?}, and alone it stores {due:?}");
        due.into_iter().for_each(|(id, change)| *balances.entry(id).or_default() += change);
        let earlier = replies.insert(key.to_owned(), reply.map(i64::unsigned_abs));
        ensure!(earlier.is_none(), "{key} ran twice");
    }
    for (key, reply) in acks {
        let due = replies.get(key);
        ensure!(due == Some(reply), "{key} was told {reply:?}, and the journal gives {due:?}");
    }

    let (view, end) = (app.view::<Statement>(), app.end().await?);
    view.caught_up().await?;
    let rows = view.scan().limit(balances.len() + 1).after(end).await?.value.items;
    let shown = rows.iter().map(|it| (&it.key, it.row.paid_in as i64 - it.row.paid_out as i64));
    ensure!(shown.eq(balances.iter().map(|(id, due)| (id, *due))), "the view is not the replay");
    for (id, due) in balances {
        let held = app.entity::<Account>(&id).read(|account| account.balance).await?.value;
        ensure!(held as i64 == due, "{id} holds {held}, and the replay gives {due}");
    }
    Ok(replies)
}
