//! The one task that reads for all equal watches.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::DropGuard;

use super::interests::Staleness;
use super::matcher::{Matcher, WatchRegistration};
use super::{is_final, spawn_guarded};
use crate::base::{Backoff, Error, Obstacle, guarded_async};
use crate::domain::{Position, Slice, Slices};
use crate::view::Seen;
use crate::view::core::Core;
use crate::view::question::{AnswerValue, Question, SameTotal, ViewAnswer};
use crate::view::reader::Freshness;

/// A read that takes longer than this is probably waiting, and lets the next one have its turn.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// A watcher that was not polled for this long after its news came asks for the newest.
const LONGEST_UNREAD: Duration = Duration::from_millis(10);

/// A view's watches.
#[derive(Default)]
pub(in crate::view) struct Watches {
    by_subject: Mutex<HashMap<Arc<Subject>, Weak<SharedWatch>>>,
    /// It lives only while something is watched.
    matcher: Mutex<Weak<Matcher>>,
}

impl Watches {
    /// Has every watch read again, because something other than a commit has changed.
    pub fn refresh_all(&self) {
        let matcher = self.matcher.lock().upgrade();
        matcher.inspect(|matcher| matcher.refresh_all());
    }

    fn matcher(&self, core: &Arc<Core>) -> Arc<Matcher> {
        let mut known = self.matcher.lock();
        let matcher = known.upgrade().unwrap_or_else(|| Matcher::start(core));
        *known = Arc::downgrade(&matcher);
        matcher
    }
}

/// What is watched.
pub(super) struct Subject {
    pub core: Arc<Core>,
    pub question: Question,
    how: Freshness,
    pub same_total: SameTotal,
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        self.question == other.question && self.how == other.how
    }
}

impl Eq for Subject {}

impl Hash for Subject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.question, self.how).hash(state);
    }
}

impl Subject {
    pub fn is_same(&self, old: &ViewAnswer, new: &ViewAnswer) -> bool {
        let flags = |seen: &Seen<AnswerValue>| (seen.provisional, seen.incomplete, seen.outdated);
        flags(&old.seen) == flags(&new.seen)
            && old.seen.value.equals(&new.seen.value, self.same_total)
    }
}

/// An answer or an error. The version rises only when there is news.
#[derive(Clone)]
pub(super) struct Published {
    pub version: u64,
    pub result: Result<Arc<ViewAnswer>, Error>,
    /// The version of the answer before, and whether this one corrects it.
    pub corrects: Option<(u64, bool)>,
}

/// Asks for something newer than a version, or without one for a read that begins after this.
type WatchRequest = (Option<u64>, WatchReply);
type WatchReply = oneshot::Sender<(Published, Instant)>;

pub(super) struct SharedWatch {
    pub subject: Arc<Subject>,
    /// Each watcher has at most one request in it.
    requests: mpsc::UnboundedSender<WatchRequest>,
    _task: DropGuard,
}

impl SharedWatch {
    pub fn join(
        core: Arc<Core>,
        question: Question,
        mut how: Freshness,
        same_total: SameTotal,
    ) -> Arc<Self> {
        // Every latest read includes that much, so watches that differ only in it are equal.
        if !how.is_confirmed && how.after <= core.node.tail.extent().through {
            how.after = Position::START;
        }
        let subject = Arc::new(Subject { core: core.clone(), question, how, same_total });
        let mut by_subject = core.watches.by_subject.lock();
        if let Some(shared) = by_subject.get(&subject).and_then(Weak::upgrade) {
            return shared;
        }
        let (requests, received) = mpsc::unbounded_channel();
        let refresher = Refresher {
            interest: core.watches.matcher(&core).register(&subject.question),
            subject: subject.clone(),
            current: None,
            last: None,
            retry: None,
        };
        let task = spawn_guarded(&core, refresher.run(received));
        let shared = Arc::new(Self { subject: subject.clone(), requests, _task: task });
        by_subject.insert(subject, Arc::downgrade(&shared));
        shared
    }

    pub async fn after(&self, version: Option<u64>) -> Result<Published, Obstacle> {
        let ask = || {
            let (reply, published) = oneshot::channel();
            let _ = self.requests.send((version, reply));
            published.map(|published| published.map_err(|_| Obstacle::Stopped))
        };
        match ask().await? {
            (published, sent) if version.is_none() || sent.elapsed() < LONGEST_UNREAD => {
                Ok(published)
            }
            _ => Ok(ask().await?.0),
        }
    }
}

impl Drop for SharedWatch {
    fn drop(&mut self) {
        let mut by_subject = self.subject.core.watches.by_subject.lock();
        // An equal watch may have taken its place already.
        if by_subject.get(&self.subject).is_some_and(|shared| shared.strong_count() == 0) {
            by_subject.remove(&self.subject);
        }
    }
}

struct Refresher {
    subject: Arc<Subject>,
    interest: WatchRegistration,
    current: Option<Published>,
    /// The last answer, with the version under which it was published.
    last: Option<(u64, Arc<ViewAnswer>)>,
    /// After an error, when to try again.
    retry: Option<(Instant, Backoff)>,
}

impl Refresher {
    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<WatchRequest>) {
        // Those who have the current version.
        let mut waiting: Vec<WatchReply> = Vec::new();
        loop {
            let first = tokio::select! {
                biased;
                Some(request) = requests.recv() => Some(request),
                () = self.until_stale(), if !waiting.is_empty() => None,
                else => return,
            };
            let (was_woken, mut has_newcomer, mut behind) = (first.is_none(), false, Vec::new());
            let version = self.version();
            for (seen, reply) in
                first.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok()))
            {
                has_newcomer |= seen.is_none();
                if seen.is_none() || seen != version {
                    behind.push(reply);
                    continue;
                }
                if waiting.len() == waiting.capacity() {
                    waiting.retain(|reply| !reply.is_closed());
                }
                waiting.push(reply);
            }
            let is_stale =
                || tokio::task::unconstrained(self.until_stale()).now_or_never().is_some();
            if has_newcomer || was_woken || !behind.is_empty() && is_stale() {
                Box::pin(self.refresh(has_newcomer)).await;
            }
            if self.version() != version {
                behind.append(&mut waiting);
            }
            if let Some(current) = &self.current {
                let now = Instant::now();
                behind.into_iter().for_each(|reply| drop(reply.send((current.clone(), now))));
            }
        }
    }

    fn version(&self) -> Option<u64> {
        self.current.as_ref().map(|current| current.version)
    }

    /// Waits until the current answer may be another. A wait that fails counts, since the next
    /// read says why.
    async fn until_stale(&self) {
        let last = match (&self.retry, &self.last) {
            (Some((at, _)), _) => return sleep_until(*at).await,
            (None, Some((_, last))) => last,
            (None, None) => return,
        };
        let Ok(run) = self.subject.core.serving() else { return };
        let waits_for_shards = self.subject.how.is_confirmed && !last.seen.outdated;
        let confirmed = async {
            if waits_for_shards {
                self.interest.until(Staleness::Touched).await;
                let _ = run.processor.moved(self.slices(), &last.basis.checkpoints).await;
            } else if last.unconfirmed.is_empty() {
                std::future::pending().await
            }
            for &(slices, position) in &last.unconfirmed {
                if run.processor.reach(slices, position).await.is_err() {
                    return;
                }
            }
        };
        let cause = if waits_for_shards { Staleness::Reset } else { Staleness::Touched };
        tokio::select! {
            biased;
            () = self.interest.until(cause) => {}
            () = confirmed => {}
        }
    }

    fn slices(&self) -> Slices {
        match &self.subject.question {
            Question::Keys(keys) if keys.len() == 1 => Slice::of_encoded(&keys[0]).into(),
            _ => Slices::ALL,
        }
    }

    async fn refresh(&mut self, is_first: bool) {
        let subject = self.subject.clone();
        let takes_turns = !is_first && matches!(subject.question, Question::Range(_));
        let turn = match takes_turns {
            true => subject.core.node.watch_reads.acquire().await.ok(),
            false => None,
        };
        let read = {
            // A row's `Clone` and `PartialEq` are the application's code too.
            let mut read = pin!(guarded_async("a watch", self.read()));
            match timeout(LONGEST_TURN, &mut read).await {
                Ok(read) => read,
                Err(_) => {
                    drop(turn);
                    read.await
                }
            }
        };
        let next = self.version().map_or(0, |version| version + 1);
        match read.unwrap_or_else(|panic| Err(panic.into())) {
            Ok((answer, change)) => self.publish(Arc::new(answer), change, next),
            Err(error) => self.fail(error, next),
        }
    }

    async fn read(&self) -> Result<(ViewAnswer, AnswerChange), Error> {
        let subject @ Subject { core, question, how, .. } = &*self.subject;
        self.interest.begin_read(how.is_confirmed);
        let mut answer = core.answer(question, *how).await?;
        let included = match answer.basis.is_outdated {
            // Outdated rows may never move, so only a new commit is a reason to look again.
            true => core.node.tail.extent().last,
            false => answer.basis.through.max(answer.basis.checkpoints.lowest(self.slices())),
        };
        self.interest.end_read(
            std::mem::take(&mut answer.dependencies),
            included,
            how.is_confirmed,
        );
        let change = match &self.last {
            Some((_, old)) if subject.was_wrong(old, &answer).await? => AnswerChange::Corrected,
            Some((_, old)) if subject.is_same(old, &answer) => AnswerChange::None,
            _ => AnswerChange::Changed,
        };
        Ok((answer, change))
    }

    fn publish(&mut self, answer: Arc<ViewAnswer>, change: AnswerChange, next: u64) {
        let has_recovered = self.retry.take().is_some();
        let (version, corrects) = match &self.current {
            Some(current) if change == AnswerChange::None && !has_recovered => {
                (current.version, current.corrects)
            }
            _ => (next, self.last.as_ref().map(|last| (last.0, change == AnswerChange::Corrected))),
        };
        self.last = Some((version, answer.clone()));
        self.current = Some(Published { version, result: Ok(answer), corrects });
    }

    fn fail(&mut self, error: Error, next: u64) {
        let mut backoff = self.retry.map_or(Backoff::FOR_STORES, |retry| retry.1);
        self.retry = Some((Instant::now() + backoff.pause(), backoff));
        let version = match &self.current {
            Some(Published { version, result: Err(known), .. })
                if discriminant(known) == discriminant(&error) && !is_final(&error) =>
            {
                *version
            }
            _ => next,
        };
        self.current = Some(Published { version, result: Err(error), corrects: None });
    }
}

/// How an answer differs from the one before.
#[derive(Clone, Copy, PartialEq)]
enum AnswerChange {
    None,
    Changed,
    Corrected,
}
