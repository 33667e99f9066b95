//! Sends the small calls of one kind that come while a statement is under way as one statement.
//!
//! A batch is closed before its statement is sent, so no answer is older than its question.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_postgres::Row;

use super::error::{damaged, number};
use super::pool::Pool;
use crate::store::{StoreError, StoreErrorKind};

const MOST_IN_BATCH: usize = 256;
/// The next batch waits no longer than this for a statement, whose connection may have gone silent.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

type BatchedCall<Q, A> = (Q, oneshot::Sender<Result<A, StoreError>>);

/// Its queue is bounded by its callers, each of which waits for its answer.
pub(super) struct Batcher<Q, A>(mpsc::UnboundedSender<BatchedCall<Q, A>>);

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    /// `run` gives an answer for each question of a batch, in order.
    pub fn start<F>(pool: &Pool, run: fn(Pool, Vec<Q>) -> F) -> Self
    where
        F: Future<Output = Result<Vec<A>, StoreError>> + Send + 'static,
    {
        let (pool, (queue, mut waiting)) =
            (pool.clone(), mpsc::unbounded_channel::<BatchedCall<Q, A>>());
        tokio::spawn(async move {
            let mut calls = Vec::new();
            while waiting.recv_many(&mut calls, MOST_IN_BATCH).await > 0 {
                let (questions, replies): (Vec<_>, Vec<_>) = calls.drain(..).unzip();
                let answered = tokio::spawn(answer(run(pool.clone(), questions), replies));
                let _ = timeout(LONGEST_WAIT, answered).await;
            }
        });
        Self(queue)
    }

    pub async fn call(&self, question: Q) -> Result<A, StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((question, reply));
        let ended = "the runtime that opened the store has ended";
        answer.await.map_err(|_| StoreErrorKind::Closed.because(ended))?
    }
}

async fn answer<A>(
    statement: impl Future<Output = Result<Vec<A>, StoreError>>,
    replies: Vec<oneshot::Sender<Result<A, StoreError>>>,
) {
    let mut answers = statement.await.map(Vec::into_iter);
    for reply in replies {
        let _ = reply.send(match &mut answers {
            Ok(answers) => answers.next().ok_or_else(|| damaged("a row is missing")),
            Err(error) => Err(error.clone()),
        });
    }
}

/// Which of `count` questions are named by the rows, each of which starts with a number from 1.
pub(super) fn numbered(rows: &[Row], count: usize) -> Result<Vec<bool>, StoreError> {
    let numbers = rows.iter().map(|row| number(row, 0));
    let numbers = numbers.collect::<Result<foldhash::HashSet<_>, _>>()?;
    Ok((1..).take(count).map(|n| numbers.contains(&n)).collect())
}
