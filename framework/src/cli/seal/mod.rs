//! Sealing, during an import, fields that earlier releases stored in clear.
//!
//! The export is turned into one with those fields sealed, which is then imported as any other. So
//! no clear value reaches the new store, and each key is durable before its first commit.

mod fields;
mod rule;
mod spans;

use std::path::PathBuf;

use clap::Args;
use foldhash::{HashMap, HashSet};
use serde_json::json;
use zeroize::Zeroizing;

use self::fields::{FieldToSeal, RuleCounts};
use self::rule::Rule;
use super::audit::check_limits;
use super::keys::{read_file, sealed_in};
use super::marks::Mark;
use super::output::{Output, progress};
use super::problem::CliError;
use super::scan::CommitScan;
use super::spool::Spool;
use crate::domain::Position;
use crate::domain::personal::{
    Cipher, KeyName, Plaintext, Sealed, SubjectKey, SubjectKeys, random,
};
use crate::journal::Entry;
use crate::keyring::{Erasure, Erasures, KeysFile, MasterKey, MasterKeys, OpenVault, vault_id};
use crate::store::{Store, Stored, mark};

const MASTER_KEY: &str = "EVENFOLD_MASTER_KEY";
/// Keys are fetched for this many commits at once, or for this many bytes of them.
const BATCH_LIMITS: (usize, usize) = (4096, 4 * 1024 * 1024);

#[derive(Args)]
pub struct SealOptions {
    /// Seals a field that is stored in clear: AGGREGATE/EVENT/PATH[=SUBJECT]; repeat it for several
    ///
    /// EVENT is an event's stored name, or @timer, @reply or @rejection.
    /// PATH is as in email, address.street or guests.*.name, or a dot for the whole value.
    /// If it can be null, add :keep-null for Option<Personal<T>>, :seal-null for Personal<Option<T>>.
    /// SUBJECT is the entity's id, or text with {@id} or paths in it, as in user-{guests.*.id}.
    #[arg(long = "seal", value_name = "RULE", verbatim_doc_comment)]
    rules: Vec<Rule>,
    /// Reads the master key for --seal from this file, and not from EVENFOLD_MASTER_KEY
    #[arg(long, value_name = "FILE", requires = "rules")]
    master_key_file: Option<PathBuf>,
    /// The exported keys, which --seal needs if the store has personal values already
    #[arg(long, value_name = "FILE", requires = "rules")]
    keys: Option<PathBuf>,
}

pub struct FieldSealer<'a> {
    rules: &'a [Rule],
    master: MasterKey,
    keys: Option<KeysFile>,
    has_vault: bool,
    tallies: Vec<RuleCounts>,
    /// The keys of the values that are sealed already.
    in_use: HashMap<KeyName, u16>,
    /// Each erased subject's last erasure: its position in the export, and its generation.
    erased: HashMap<String, (Position, u16)>,
}

impl SealOptions {
    /// No message names the file, in case the key itself was typed there.
    fn master_key(&self) -> Result<MasterKey, CliError> {
        let text = match &self.master_key_file {
            Some(file) => std::fs::read_to_string(file)
                .map_err(|error| format!("cannot read the --master-key-file: {error}")),
            None => std::env::var(MASTER_KEY).map_err(|_| {
                format!("--seal needs the master key, in {MASTER_KEY} or in a --master-key-file")
            }),
        };
        let text = Zeroizing::new(text.map_err(CliError::Usage)?);
        let key = text.trim_start_matches('\u{feff}').parse::<MasterKey>();
        key.map_err(|invalid| CliError::Usage(invalid.to_string()))
    }
}

/// A key that is never stored. What it seals opens as erased, once its generation has been.
fn throwaway(name: KeyName, generation: u16) -> Result<SubjectKey, String> {
    Ok(SubjectKey::new(name, generation, Some(Cipher::new(&Zeroizing::new(random()?)))))
}

impl<'a> FieldSealer<'a> {
    pub fn new(options: &'a SealOptions) -> Result<Option<Self>, CliError> {
        if options.rules.is_empty() {
            return Ok(None);
        }
        let keys = options.keys.as_deref().map(read_file).transpose()?;
        Ok(Some(Self {
            rules: &options.rules,
            master: options.master_key()?,
            has_vault: keys.is_some(),
            keys,
            tallies: vec![RuleCounts::default(); options.rules.len()],
            in_use: HashMap::default(),
            erased: HashMap::default(),
        }))
    }

    /// Tries the rules on the whole export, before a store is made.
    pub fn check(&mut self, spool: &Spool) -> Result<(), CliError> {
        let refuse = |reason: &str| Err(CliError::Usage(format!("{reason}; nothing was imported")));
        match (spool.vault(), &self.keys) {
            (Some(_), None) => {
                return refuse(
                    "the store has personal values already, so --seal needs its keys: \
                     give what `evenfold keys backup` writes as --keys",
                );
            }
            (vault, Some(keys)) if vault.as_ref() != Some(&keys.vault) => {
                return refuse("the --keys are not those of the exported store");
            }
            _ => {}
        }
        let bar = progress("trying the rules", Some(spool.counts.commits));
        let key = throwaway(KeyName::default(), 1).map_err(CliError::Failed)?;
        for stored in bar.wrap_iter(spool.commits()?) {
            let mut stored = stored?;
            self.note_keys(&stored)?;
            let fields =
                match fields::find(&mut stored, self.rules, self.has_vault, &mut self.tallies) {
                    Ok(fields) => fields,
                    Err(reason) => return refuse(&reason),
                };
            fields::replace(&mut stored.commit, &fields, |_, value| Sealed::new(&key, &value))
                .map_err(CliError::Failed)?;
            if let Err(invalid) = check_limits(&stored) {
                let Stored { entity, position, .. } = stored;
                return refuse(&format!("once {entity} is sealed at {position}, {invalid}"));
            }
        }
        let mut tallies = self.rules.iter().zip(&self.tallies);
        match tallies.find(|(_, tally)| tally.sealed + tally.already_sealed == 0) {
            Some((rule, _)) => refuse(&format!(
                "--seal {rule} matches no value; `evenfold tail` shows names and fields as stored"
            )),
            None => Ok(()),
        }
    }

    fn note_keys(&mut self, stored: &Stored) -> Result<(), CliError> {
        if !self.has_vault {
            return Ok(());
        }
        for (name, generation) in sealed_in(&stored.commit).filter_map(|it| it.key()) {
            let highest = self.in_use.entry(name).or_default();
            *highest = generation.max(*highest);
        }
        if stored.entity == Erasures::key() {
            let entry = Entry::read(stored.clone());
            for erasure in
                entry.events::<Erasures>().map_err(|it| CliError::Input(it.to_string()))?
            {
                if let Erasure::Erased { subject, generation } = erasure {
                    let last = self.erased.entry(subject.clone()).or_default();
                    *last =
                        if *generation > last.1 { (stored.position, *generation) } else { *last };
                }
            }
        }
        Ok(())
    }

    async fn open_vault(&mut self, store: &Store) -> Result<OpenVault, CliError> {
        if let Some(keys) = self.keys.take() {
            // If it is stale, an earlier run has set it, and the restore checks it.
            let _ = store.marks.swap(mark::VAULT, None, Some(&keys.vault)).await?;
            let erased = self.erased.iter().map(|(subject, last)| (subject.clone(), last.1));
            keys.restore(store, &Vec::from_iter(erased)).await?;
        }
        let masters = MasterKeys { primary: Some(self.master.clone()), others: Vec::new() };
        Ok(OpenVault::open(store, masters).await?)
    }

    /// Makes the keys in a store that an import has claimed, and gives the sealed export.
    pub async fn seal(&mut self, store: &Store, clear: Spool) -> Result<Spool, CliError> {
        let vault = self.open_vault(store).await?;
        let (mut sealed, mut commits) = (Spool::empty(clear.counts)?, clear.commits()?.peekable());
        let mut earlier = CommitScan::new(store, Position::START, store.journal.end().await?);
        let mut next_earlier = earlier.next().await?;
        let (bar, mut tallies) =
            (progress("sealing", Some(clear.counts.commits)), self.tallies.clone());
        while commits.peek().is_some() {
            let (mut batch, mut size) = (Vec::new(), 0);
            while batch.len() < BATCH_LIMITS.0
                && size < BATCH_LIMITS.1
                && let Some(mut stored) = commits.next().transpose()?
            {
                let fields = fields::find(&mut stored, self.rules, self.has_vault, &mut tallies);
                size += stored.commit.size();
                batch.push((stored, fields.map_err(CliError::Usage)?));
            }
            let fields = batch.iter().flat_map(|(_, fields)| fields);
            let names = fields.map(|field| vault.key_name(&field.subject)).collect();
            let keys = vault.get_or_make_keys(names, &self.in_use).await?;
            for (stored, fields) in &mut batch {
                let mut twin = None;
                if next_earlier.as_ref().is_some_and(|it| it.commit.id == stored.commit.id) {
                    twin = std::mem::replace(&mut next_earlier, earlier.next().await?);
                }
                self.seal_commit(stored, fields, twin, &vault, &keys).map_err(CliError::Failed)?;
            }
            sealed.extend(batch.iter().map(|(stored, _)| stored))?;
            bar.inc(batch.len() as u64);
        }
        drop(commits);
        sealed.marks = clear.marks;
        if !self.has_vault {
            sealed.marks.push(Mark::decode(mark::VAULT.to_owned(), vault_id(store).await?)?);
            sealed.counts.marks += 1;
        }
        Ok(sealed)
    }

    /// `twin` is what an interrupted run has stored for this commit. Nonces are random, so its
    /// values are used again where they say the same, and the import finds that commit equal.
    fn seal_commit(
        &self,
        stored: &mut Stored,
        fields: &[FieldToSeal],
        twin: Option<Stored>,
        vault: &OpenVault,
        keys: &SubjectKeys,
    ) -> Result<(), String> {
        let mut earlier = twin.iter().flat_map(|twin| sealed_in(&twin.commit));
        let (position, kept) = (stored.position, HashSet::from_iter(sealed_in(&stored.commit)));
        let seal = |field: &FieldToSeal, value: Plaintext| {
            let key = &keys[&vault.key_name(&field.subject)];
            // What was stored before an erasure is erased, even if its subject has been readmitted.
            let sealed = match self.erased.get(&field.subject).filter(|last| position < last.0) {
                Some(&(_, generation)) => Sealed::new(&throwaway(key.name, generation)?, &value),
                None if key.cipher.is_none() => {
                    Sealed::new(&throwaway(key.name, key.generation)?, &value)
                }
                None => Sealed::new(key, &value),
            }?;
            let is_same = |earlier: &Sealed| {
                !kept.contains(earlier)
                    && earlier.key() == sealed.key()
                    && earlier.open_with(keys).is_ok_and(|it| it.is_none_or(|it| it == value))
            };
            Ok(earlier.find(is_same).unwrap_or(sealed))
        };
        fields::replace(&mut stored.commit, fields, seal)
    }

    pub fn report(&self, output: &mut Output) -> Result<(), CliError> {
        let mut tallies = self.rules.iter().map(Rule::to_string).zip(&self.tallies);
        if output.is_json {
            return tallies.try_for_each(|(rule, RuleCounts { sealed, already_sealed, lacking })| {
                output.json(&json!({
                    "rule": rule, "sealed": sealed, "already_sealed": already_sealed, "lacking": lacking,
                }))
            });
        }
        let row = |(rule, tally): (String, &RuleCounts)| {
            let [sealed, already, lacking] =
                [tally.sealed, tally.already_sealed, tally.lacking].map(|it| it.to_string());
            [rule, sealed, already, lacking]
        };
        output.table(["RULE", "SEALED", "SEALED ALREADY", "LACKING THE FIELD"], tallies.map(row))
    }
}
