//! A committed file lets a test do what a check does, and notice a changed fold.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use evenfold::testing::{Baseline, Given};
use evenfold::{
    Aggregate, Builder, Evolve, Fact, Finding, Index, Project, Projection, Report, Row,
};
use evenfold_tests::bank::Account;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::checks::{Book, Lending, NewBook, mailer};
use super::shelves::{Doubled, First, Put, Revised, Wider, program};
use super::{app, assert_says};

struct Repository(TempDir);

impl Repository {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("tests/baseline.json")
    }

    fn of(&self, program: Builder) -> Baseline {
        Baseline::new(program, self.path())
    }
}

fn problems(report: &Report) -> Vec<String> {
    report.findings.iter().filter(|it| it.is_problem()).map(Finding::to_string).collect()
}

#[test]
fn a_changed_evolve_fails_until_its_revision_is_raised() {
    let repository = Repository::new();
    let first = repository.of(program::<First>()).sample(First::given([Put(7)]));
    assert_says(&first.check().unwrap(), "is not up to date");
    assert!(!repository.path().exists());
    assert!(first.update().unwrap().is_ok());
    first.assert();
    let committed = fs::read(repository.path()).unwrap();

    let doubled = repository.of(program::<Doubled>());
    for report in [doubled.check().unwrap(), doubled.update().unwrap()] {
        assert_says(&report, "give shelf other states, so raise `#[snapshot(revision)]`");
        assert_says(&report, "give shelves other rows, so raise `#[snapshot(revision)]` if");
    }
    assert_eq!(fs::read(repository.path()).unwrap(), committed);

    for safe in [repository.of(program::<Revised>()), repository.of(program::<Wider>())] {
        let report = safe.check().unwrap();
        assert!(matches!(report.findings[0], Finding::BaselineOutdated { .. }), "{report}");
        assert_eq!(problems(&safe.update().unwrap()), [""; 0]);
        assert_eq!(safe.check().unwrap().findings, []);
    }
}

/// A program whose set takes another order in each run, and whose code can be changed.
macro_rules! bags {
    (list = $list:expr, tag = $tag:expr, row = $row:expr, index = $index:expr) => {{
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "bag", event = Put, tags = tags)]
        struct Bag(HashSet<u32>);

        impl Evolve for Bag {
            fn evolve(&mut self, Put(number): &Put) {
                self.0.extend([*number, number + 10]);
            }
        }

        fn tags(_: &Bag, _: &Put) -> Vec<String> {
            vec![$tag.to_owned()]
        }

        #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
        #[projection(name = "lists", from = Bag, index = SIZE)]
        struct List(Vec<u32>);

        impl List {
            const SIZE: Index<Self, u32> = Index::new("size", |_| vec![$index]);
        }

        impl Project<Bag> for List {
            fn project(row: &mut Row<Self>, fact: &Fact<Bag>) {
                let at = row.0.len().min($list);
                row.0.insert(at, fact.event.0 * $row);
            }
        }
        (app().aggregate::<Bag>().projection::<List>(), Bag::given([Put(1), Put(2)]))
    }};
}

#[test]
fn a_changed_fold_index_or_tag_is_noticed_and_the_order_of_a_hash_set_is_not() {
    let repository = Repository::new();
    let same = || bags!(list = 9, tag = "a", row = 1, index = 1);
    let baseline = |(program, sample)| repository.of(program).sample(sample);
    assert!(baseline(same()).update().unwrap().is_ok());
    for _ in 0..8 {
        assert_eq!(baseline(same()).check().unwrap().findings, []);
    }
    let rows = "the same events now give lists other rows, so raise `#[projection(revision)]`";
    let tags = "the same events now give bag other tags, so raise its `tags_revision`";
    for (program, problem) in [
        (bags!(list = 0, tag = "a", row = 1, index = 1).0, rows),
        (bags!(list = 9, tag = "a", row = 2, index = 1).0, rows),
        (bags!(list = 9, tag = "a", row = 1, index = 2).0, rows),
        (bags!(list = 9, tag = "b", row = 1, index = 1).0, tags),
    ] {
        assert_eq!(problems(&repository.of(program).check().unwrap()), [problem]);
    }
}

#[test]
fn old_samples_stay_and_must_be_readable_and_nothing_may_be_left_behind() {
    let repository = Repository::new();
    let first = || app().aggregate::<Book>().aggregate::<Account>().handler(mailer("mailer"));
    let loan = Book::given([]).when(Lending::Lent { days: 14 }).next();
    assert!(repository.of(first()).sample(loan).update().unwrap().is_ok());
    let later = repository.of(first()).sample(Book::given([Lending::Returned]));
    assert!(later.update().unwrap().is_ok());

    let report = repository.of(app().aggregate::<NewBook>()).check().unwrap();
    assert_says(&report, "1 of book's Lent events of revision 1 cannot be read");
    assert_says(&report, "1 of book's pending timers cannot be read");
    assert_says(&report, "the aggregate account is not in the program");
    assert_says(&report, "the handler mailer has run and is not in the program");
    assert_eq!((report.commits, problems(&report).len()), (2, 4));
}

#[test]
#[should_panic(expected = "the baseline")]
fn assert_panics_on_a_file_that_cannot_be_used() {
    let repository = Repository::new();
    fs::create_dir_all(repository.path()).unwrap();
    repository.of(app()).assert();
}

#[test]
fn a_damaged_file_is_refused_and_kept_and_an_editors_line_ends_do_not_matter() {
    let repository = Repository::new();
    let baseline = repository.of(program::<First>()).sample(First::given([Put(7)]));
    assert!(baseline.update().unwrap().is_ok());
    let text = fs::read_to_string(repository.path()).unwrap();
    fs::write(repository.path(), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(baseline.check().unwrap().findings, []);

    for (damaged, words) in [
        (String::new(), "does not parse"),
        (format!("<<<<<<< HEAD\n{text}"), "line 1"),
        (text.replace("\"evenfold_baseline\": 1", "\"evenfold_baseline\": 2"), "another release"),
        (text.replace("\"commits\": [", "\"commits\": [\"00\","), "a sample of shelf \"1\""),
    ] {
        fs::write(repository.path(), &damaged).unwrap();
        let error = baseline.update().unwrap_err().to_string();
        assert!(error.contains("baseline.json") && error.contains(words), "{error}");
        assert_eq!(fs::read_to_string(repository.path()).unwrap(), damaged);
    }
}
