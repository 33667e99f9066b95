//! What a read may answer, worked out from the receipts alone.
//!
//! A row may show every commit up to some cut, and above that its own node's commits up to some
//! end. It must show all that it owes, and no event without its entity's earlier ones. All rows
//! of a latest answer must have the same cut and the same end.

use std::sync::Arc;

use evenfold::{Error, Position};
use parking_lot::Mutex;

use super::ROWS;
use super::node::{Stroke, is_even};

/// No node has this many commits ahead of what it has followed: it is more than two rounds.
const MOST_AHEAD: usize = 80;

#[derive(Debug)]
pub struct Write {
    pub position: Position,
    pub node: u32,
    pub pen: String,
    pub strokes: Vec<Stroke>,
}

/// What a read had to include, as things stood when it began.
#[derive(Debug, Clone, Copy)]
pub struct Owed {
    pub node: u32,
    pub all_through: Position,
    pub own_through: Position,
}

/// What a read said about one row.
#[derive(Debug, Clone)]
pub struct Answer {
    pub row: u8,
    pub value: Option<Vec<u32>>,
    pub position: Position,
    /// A page's position is that of its furthest row, and only a bound on the others.
    pub is_position_exact: bool,
    pub provisional: bool,
    /// Whether a row that is not [even](is_even) shows as absent.
    pub is_filtered: bool,
}

impl Answer {
    fn shows(&self, value: Option<Vec<u32>>) -> bool {
        value.filter(|trail| !self.is_filtered || is_even(trail)) == self.value
    }
}

#[derive(Debug)]
pub enum Told {
    Update { answers: Vec<Answer>, provisional: bool, is_corrected: bool, is_named_well: bool },
    Error(Error),
}

struct Watcher {
    owed: Owed,
    /// With its commits evicted, a node cannot tell a wrong guess from an old one.
    has_long_tail: bool,
    is_confirmed: bool,
    log: Arc<Mutex<Vec<Told>>>,
}

#[derive(Default)]
pub struct Record {
    /// In the journal's order.
    writes: Mutex<Vec<Write>>,
    reads: Mutex<Vec<(Owed, Answer)>>,
    reads_together: Mutex<Vec<(Owed, Vec<Answer>)>>,
    watchers: Mutex<Vec<Watcher>>,
}

fn fold<'a>(
    row: u8,
    mut value: Option<Vec<u32>>,
    writes: impl IntoIterator<Item = &'a Write>,
) -> Option<Vec<u32>> {
    for stroke in writes.into_iter().flat_map(|write| &write.strokes) {
        match stroke {
            Stroke::Drawn { rows, stamp } if rows.contains(&row) => {
                value.get_or_insert_default().push(*stamp);
            }
            Stroke::Erased { row: erased } if *erased == row => value = None,
            _ => {}
        }
    }
    value
}

/// Whether some allowed set of commits folds to the answer, and passes `test`.
fn is_explained(
    history: &[&Write],
    owed: Owed,
    answer: &Answer,
    test: impl Fn(&[&Write]) -> bool,
) -> bool {
    let count_through = |position| history.partition_point(|write| write.position <= position);
    let is_own = |write: &Write| write.node == owed.node;
    let least_cut = count_through(owed.all_through);
    let acknowledged = &history[..count_through(owed.own_through)];
    let least_end = acknowledged.iter().rposition(|write| is_own(write)).map_or(0, |at| at + 1);
    let top = count_through(answer.position);
    let least_end = least_end.max(least_cut).max(if answer.is_position_exact { top } else { 0 });
    (least_end..=top).rev().any(|end| {
        (if answer.provisional { least_cut } else { end }..=end).rev().any(|cut| {
            let (own, left_out): (Vec<&Write>, Vec<&Write>) =
                history[cut..end].iter().partition(|write| is_own(write));
            let follows_a_gap = |write: &&Write| {
                left_out.iter().any(|gap| gap.pen == write.pen && gap.position < write.position)
            };
            let included = [&history[..cut], &own].concat();
            !own.iter().any(follows_a_gap)
                && answer.shows(fold(answer.row, None, included.iter().copied()))
                && test(&included)
        })
    })
}

impl Record {
    pub fn wrote(&self, write: Write) {
        let mut writes = self.writes.lock();
        let at = writes.partition_point(|other| other.position < write.position);
        writes.insert(at, write);
    }

    /// The highest position that any node has acknowledged.
    pub fn end(&self) -> Position {
        self.writes.lock().last().map_or(Position::START, |write| write.position)
    }

    pub fn read(&self, owed: Owed, answer: Answer) {
        self.reads.lock().push((owed, answer));
    }

    pub fn read_together(&self, owed: Owed, answers: Vec<Answer>) {
        self.reads_together.lock().push((owed, answers));
    }

    pub fn watcher(
        &self,
        owed: Owed,
        has_long_tail: bool,
        is_confirmed: bool,
    ) -> Arc<Mutex<Vec<Told>>> {
        let log = Arc::<Mutex<_>>::default();
        self.watchers.lock().push(Watcher { owed, has_long_tail, is_confirmed, log: log.clone() });
        log
    }

    /// Whether each of a node's watchers was last told the fold of the whole journal, confirmed.
    pub fn has_settled(&self, node: u32) -> bool {
        let (writes, watchers) = (self.writes.lock(), self.watchers.lock());
        let is_true = |answer: &Answer| answer.shows(fold(answer.row, None, writes.iter()));
        watchers.iter().filter(|watcher| watcher.owed.node == node).all(|watcher| {
            matches!(watcher.log.lock().last(), Some(Told::Update { answers, provisional: false, .. })
                if answers.iter().all(is_true))
        })
    }

    pub fn check(&self) {
        let writes = self.writes.lock();
        let touches = |write: &Write, row| write.strokes.iter().any(|it| it.rows().contains(&row));
        let history = |row| writes.iter().filter(|write| touches(write, row)).collect();
        let histories: Vec<Vec<_>> = (0..ROWS).map(history).collect();
        for (owed, answer) in self.reads.lock().iter() {
            check_answer(&histories, *owed, answer);
        }
        let journal = Journal::of(&writes);
        for (owed, answers) in self.reads_together.lock().iter() {
            journal.check_one_position(*owed, answers);
        }
        self.watchers.lock().iter().for_each(|watcher| watcher.check(&histories, &journal));
    }
}

struct Journal<'a> {
    writes: &'a [Write],
    /// Every row after each count of writes.
    rows_after: Vec<Vec<Option<Vec<u32>>>>,
}

impl<'a> Journal<'a> {
    fn of(writes: &'a [Write]) -> Self {
        let mut rows_after = vec![vec![None; ROWS.into()]];
        for (count, write) in writes.iter().enumerate() {
            let rows = (0..ROWS).zip(rows_after[count].clone());
            rows_after.push(rows.map(|(row, value)| fold(row, value, [write])).collect());
        }
        Self { writes, rows_after }
    }

    fn check_one_position(&self, owed: Owed, answers: &[Answer]) {
        let top = self.writes.partition_point(|write| write.position <= answers[0].position);
        let shows = |cut: usize, end: usize| {
            let own = self.writes[cut..end].iter().filter(|write| write.node == owed.node);
            answers.iter().all(|answer| {
                let stored = self.rows_after[cut][usize::from(answer.row)].clone();
                answer.shows(fold(answer.row, stored, own.clone()))
            })
        };
        // A cut before one of the node's own commits gives what the cut after it does.
        let is_distinct = |cut: usize, end| cut == end || self.writes[cut].node != owed.node;
        let cuts = |end: usize| (end.saturating_sub(MOST_AHEAD)..=end).rev();
        assert!(
            (0..=top)
                .rev()
                .any(|end| cuts(end).any(|cut| is_distinct(cut, end) && shows(cut, end))),
            "no one position explains {answers:?}, which {owed:?}, in {:?}",
            self.writes
        );
    }
}

fn check_answer(histories: &[Vec<&Write>], owed: Owed, answer: &Answer) {
    let history = &histories[usize::from(answer.row)];
    assert!(
        is_explained(history, owed, answer, |_| true),
        "nothing explains {answer:?}, which {owed:?}, in {history:?}"
    );
}

impl Watcher {
    fn check(&self, histories: &[Vec<&Write>], journal: &Journal) {
        let log = self.log.lock();
        let mut before: Option<(&[Answer], bool)> = None;
        for told in log.iter() {
            let (answers, provisional, is_corrected) = match told {
                Told::Update { answers, provisional, is_corrected, is_named_well: true } => {
                    (answers, *provisional, *is_corrected)
                }
                Told::Update { .. } => panic!("misnamed: {told:?}"),
                Told::Error(error) => panic!("a watcher was told that {error}"),
            };
            answers.iter().for_each(|answer| check_answer(histories, self.owed, answer));
            if !self.is_confirmed {
                journal.check_one_position(self.owed, answers);
            }
            match (before, &answers[..]) {
                (None | Some((_, false)), _) => assert!(!is_corrected, "no guess before {told:?}"),
                (Some(([old], true)), [new]) if self.has_long_tail || !is_corrected => {
                    let history = &histories[usize::from(new.row)];
                    let is_named_well = is_explained(history, self.owed, new, |included| {
                        let later = included.iter().filter(|write| write.position > old.position);
                        let carried_on = fold(new.row, old.value.clone(), later.copied());
                        is_corrected != (carried_on == new.value)
                    });
                    assert!(is_named_well, "after {old:?} came {told:?}, in {history:?}");
                }
                _ => {}
            }
            before = Some((answers, provisional));
        }
    }
}
