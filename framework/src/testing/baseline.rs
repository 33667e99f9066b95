//! Checks a program against a file that describes its last release.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use super::Scenario;
use super::aggregate::or_panic;
use super::results::{self, EntityCommits, ResultDigest, ResultKind};
use super::samples::{Sample, histories};
use crate::app::{Builder, Finding, Reading, Report, changes};
use crate::domain::Evolve;
use crate::journal::{Entry, PartKind};

const FORMAT: u32 = 1;
const VARIABLE: &str = "EVENFOLD_BASELINE";

/// A test that a program is compatible with its last release. It needs no store and no runtime.
///
/// ```no_run
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// use evenfold::testing::{Baseline, Given};
///
/// # fn example() {
/// let program = App::builder().aggregate::<Account>().projection::<Statement>();
/// Baseline::new(program, "tests/baseline.json")
///     .sample(Account::given([AccountEvent::Deposited { amount: 50 }]))
///     .assert();
/// # }
/// ```
///
/// Run the test with `EVENFOLD_BASELINE=update` to write its file, and commit that. The file keeps
/// the shapes of the program's types, every sample that it was ever given, and hashes of the states
/// and rows that those samples lead to.
///
/// It finds what [`Builder::check`] finds, and also an `evolve` or a `project` that has changed
/// while its revision has not.
#[must_use = "a baseline checks nothing until `assert`"]
pub struct Baseline {
    program: Builder,
    path: PathBuf,
    samples: Vec<Sample>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BaselineFile {
    evenfold_baseline: u32,
    /// By kind and name, such as `view statement`.
    parts: BTreeMap<String, BaselinePart>,
    samples: Vec<Sample>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BaselinePart {
    shape: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    results: Option<ResultDigest>,
}

/// A part of today's program, with what it makes of some samples.
struct FoldedPart {
    key: String,
    shape: Vec<String>,
    /// If it has a cache: its results, and what to say should those have changed.
    results: Option<(Result<ResultDigest, String>, Finding)>,
}

fn key(kind: PartKind, name: &str) -> String {
    format!("{} {name}", kind.word())
}

impl Baseline {
    /// The baseline of `program` in the file at `path`.
    pub fn new(program: Builder, path: impl AsRef<Path>) -> Self {
        Self { program, path: path.as_ref().to_owned(), samples: Vec::new() }
    }

    /// Adds an entity's past, with its timers, unless the file has it. Its values must be the same
    /// in each run. A change to a fold is noticed only if some sample reaches it.
    pub fn sample<A: Evolve>(mut self, entity: Scenario<A>) -> Self {
        let history: Vec<_> = entity.commits.iter().map(|entry| &entry.stored).collect();
        self.samples.extend(Sample::of(&history));
        self
    }

    /// Does as [`check`](Self::check), or as [`update`](Self::update) if the environment has
    /// `EVENFOLD_BASELINE=update`.
    ///
    /// # Panics
    ///
    /// On an error or a problem.
    #[track_caller]
    pub fn assert(&self) {
        let is_update = std::env::var_os(VARIABLE).is_some_and(|value| value == "update");
        let report = or_panic(if is_update { self.update() } else { self.check() });
        assert!(report.is_ok(), "{report}");
    }

    /// Compares the program with the file. A file that is missing or out of date is a problem too,
    /// since the next change would be compared with the wrong release.
    pub fn check(&self) -> io::Result<Report> {
        let (mut report, update) = self.compare()?;
        if update.is_some() {
            report.findings.insert(0, Finding::BaselineOutdated { file: self.shown() });
        }
        Ok(report)
    }

    /// Compares the program with the file, and brings that up to date unless there is a problem.
    pub fn update(&self) -> io::Result<Report> {
        let (report, update) = self.compare()?;
        if let Some(file) = update {
            self.write(&file).map_err(|error| self.error(error.kind(), error))?;
        }
        Ok(report)
    }

    fn shown(&self) -> String {
        self.path.display().to_string()
    }

    fn error(&self, kind: io::ErrorKind, reason: impl fmt::Display) -> io::Error {
        io::Error::new(kind, format!("the baseline {}: {reason}", self.shown()))
    }

    fn damaged(&self, reason: impl fmt::Display) -> io::Error {
        self.error(io::ErrorKind::InvalidData, reason)
    }

    fn read(&self) -> io::Result<BaselineFile> {
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(BaselineFile::default());
            }
            read => read.map_err(|error| self.error(error.kind(), error))?,
        };
        let file = serde_json::from_str::<BaselineFile>(text.trim_start_matches('\u{feff}'));
        match file.map_err(|error| self.damaged(format_args!("it does not parse: {error}")))? {
            file if file.evenfold_baseline == FORMAT => Ok(file),
            _ => Err(self.damaged("another release of Evenfold wrote it")),
        }
    }

    /// The old samples exist nowhere else, so the file is replaced whole or not at all.
    fn write(&self, file: &BaselineFile) -> io::Result<()> {
        let path = std::path::absolute(&self.path)?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut draft = path.clone().into_os_string();
        draft.push(".new");
        writeln!(fs::File::create(&draft)?, "{}", serde_json::to_string_pretty(file)?)?;
        fs::rename(draft, path)
    }

    /// Gives the file as it should be, if there is no problem and it is not so yet.
    fn compare(&self) -> io::Result<(Report, Option<BaselineFile>)> {
        self.program.validate().map_err(|why| self.error(io::ErrorKind::InvalidInput, why))?;
        let old = self.read()?;
        let mut samples = old.samples.clone();
        for sample in &self.samples {
            if !samples.iter().any(|kept| kept.digest == sample.digest) {
                samples.push(sample.clone());
            }
        }
        let histories = histories(&samples).map_err(|reason| self.damaged(reason))?;
        let mut reading = Reading::new(&self.program);
        for history in &histories {
            history.iter().for_each(|stored| reading.read(&Entry::read(stored.clone())));
            reading.set_timers_aside();
        }
        let (commits, mut findings) = (reading.commits, reading.findings());
        // A fold would only fail again on an event that cannot be read.
        let can_fold = !findings.iter().any(|it| matches!(it, Finding::UnreadableEvents { .. }));
        findings.extend(self.changed_shapes(&old, &findings));

        let mut parts = BTreeMap::new();
        if can_fold {
            let known = self.fold(&histories[..old.samples.len()]);
            for (known, all) in known.into_iter().zip(self.fold(&histories)) {
                let kept = old.parts.get(&known.key).filter(|kept| kept.shape == known.shape);
                if let (Some(BaselinePart { results: Some(before), .. }), Some((Ok(now), finding))) =
                    (kept, known.results)
                    && now.differs_from(before)
                {
                    findings.push(finding);
                }
                match all.results.map(|(results, _)| results).transpose() {
                    Ok(results) => {
                        drop(parts.insert(all.key, BaselinePart { shape: all.shape, results }))
                    }
                    Err(reason) => findings.push(Finding::FoldFails { name: all.key, reason }),
                }
            }
        }
        let report = Report::new(commits, findings);
        let new = BaselineFile { evenfold_baseline: FORMAT, parts, samples };
        let update = (report.is_ok() && new != old).then_some(new);
        Ok((report, update))
    }

    fn changed_shapes(&self, old: &BaselineFile, found: &[Finding]) -> Vec<Finding> {
        let (parts, mut findings) = (self.program.parts(), Vec::new());
        for part in &parts {
            let before = old.parts.get(&key(part.kind, &part.name)).map(|kept| &*kept.shape);
            if before != Some(&part.outline.lines) {
                findings.extend(changes::findings(part, before, &part.outline.lines));
            }
        }
        for kept in old.parts.keys() {
            let Some((kind, name)) = kept.split_once(' ') else { continue };
            if self.program.ignores(name) || parts.iter().any(|it| key(it.kind, &it.name) == *kept)
            {
                continue;
            }
            let is_found = |finding: &Finding| matches!(finding, Finding::UnknownAggregate { name: found, .. } if found == name);
            let is_missed = !self.program.knows_aggregate(name) && !found.iter().any(is_found);
            let name = name.to_owned();
            findings.push(match kind {
                "events" if is_missed => Finding::UnknownAggregate { name, commits: 0 },
                "handler" => Finding::UnknownHandler { name },
                "view" => Finding::UnknownView { name },
                _ => continue,
            });
        }
        findings
    }

    fn fold(&self, histories: &[EntityCommits]) -> Vec<FoldedPart> {
        let stale = |name: &str, results, revision| Finding::RevisionNotRaised {
            name: name.to_owned(),
            results,
            revision,
        };
        let (program, mut all) = (&self.program, Vec::new());
        for part in program.parts() {
            let results = match part.kind {
                PartKind::State => {
                    program.schemas().find(|it| it.name == part.name).map(|schema| {
                        let finding = stale(schema.name, "states", "`#[snapshot(revision)]`");
                        (results::of_entities(schema, ResultKind::States, histories), finding)
                    })
                }
                PartKind::View => {
                    program.views.iter().find(|it| it.name() == part.name).map(|fold| {
                        let revision = match fold.state_sources().next() {
                            None => "`#[projection(revision)]`",
                            Some(_) => {
                                "`#[snapshot(revision)]` if `evolve` has changed, and otherwise \
                                    `#[projection(revision)]`"
                            }
                        };
                        (results::of_view(fold, histories), stale(fold.name(), "rows", revision))
                    })
                }
                _ => None,
            };
            all.push(FoldedPart {
                key: key(part.kind, &part.name),
                shape: part.outline.lines,
                results,
            });
        }
        for schema in program.aggregates.iter().map(|found| &found.schema) {
            if schema.tags_revision != 0 {
                let results = results::of_entities(schema, ResultKind::Tags, histories);
                all.push(FoldedPart {
                    key: format!("tags {}", schema.name),
                    shape: vec![format!("revision: {}", schema.tags_revision)],
                    results: Some((results, stale(schema.name, "tags", "its `tags_revision`"))),
                });
            }
        }
        all
    }
}

impl fmt::Debug for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Baseline").field("path", &self.path).finish_non_exhaustive()
    }
}
