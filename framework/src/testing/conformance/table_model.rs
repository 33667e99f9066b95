//! A model of one table, to which the kit writes all that it writes to the real one.

use std::collections::{BTreeMap, BTreeSet};

use super::{Healthy, TOO_MANY_BYTES};
use crate::domain::{Position, Slices};
use crate::store::{
    Advance, Change, Checkpoints, Frozen, Hit, IndexEntry, Scan, Store, Swap, TableId, TableSpec,
};

/// The indexes that the checks use.
pub(super) const INDEXES: [u8; 3] = [0, 1, u8::MAX];

/// What a table must hold.
#[derive(Clone)]
pub(super) struct TableModel {
    pub id: TableId,
    pub checkpoints: Checkpoints,
    /// Removed rows stay, without a value, so that their absence is checked.
    rows: BTreeMap<Vec<u8>, ModelRow>,
}

/// A row and its index entries.
type ModelRow = (Option<Vec<u8>>, BTreeSet<IndexEntry>);

impl TableModel {
    pub async fn create(store: &Store, view: &str) -> Self {
        let spec = TableSpec::new(view.to_owned(), 1, Vec::new());
        store.rows.create(&spec).await.answered();
        let tables = store.rows.tables().await.answered();
        let table = tables.iter().find(|table| table.spec == spec);
        let id = table.expect("`tables` must list a table that was created").id;
        Self { id, checkpoints: Checkpoints::default(), rows: BTreeMap::new() }
    }

    /// Notes the row with just these index entries, and gives the change that stores it.
    pub fn put(&mut self, key: &[u8], row: &[u8], entries: &[(u8, &[u8])]) -> Change {
        let entry = |&(index, value): &(u8, &[u8])| IndexEntry { index, value: value.to_vec() };
        self.change(key, Some(row.to_vec()), entries.iter().map(entry).collect())
    }

    /// Notes that the row is gone, and gives the change that removes it.
    pub fn remove(&mut self, key: &[u8]) -> Change {
        self.change(key, None, BTreeSet::new())
    }

    fn change(&mut self, key: &[u8], row: Option<Vec<u8>>, new: BTreeSet<IndexEntry>) -> Change {
        let held = (row.clone(), new.clone());
        let (_, old) = self.rows.insert(key.to_vec(), held).unwrap_or_default();
        Change {
            key: key.to_vec(),
            row,
            unindex: old.difference(&new).cloned().collect(),
            index: new.difference(&old).cloned().collect(),
        }
    }

    /// Commits the changes, moving every slice on.
    pub async fn commit(&mut self, store: &Store, changes: Vec<Change>) {
        let to = self.checkpoints.highest(Slices::ALL).get() + 1;
        self.advance(store, Slices::ALL, to, changes).await;
    }

    pub async fn advance(&mut self, store: &Store, slices: Slices, to: u64, changes: Vec<Change>) {
        let (from, to) = (self.checkpoints.clone(), Position::new(to));
        let swap = store.rows.commit(self.id, Advance { slices, from, to, changes }).await;
        assert_eq!(swap.answered(), Swap::Done, "a commit from the true checkpoints must be done");
        self.checkpoints = self.checkpoints.raised(slices, to);
    }

    pub async fn freeze(&self, store: &Store) -> Box<dyn Frozen> {
        store.rows.freeze(self.id).await.answered().expect("`freeze` must find a table that exists")
    }

    /// Compares the table by every way of reading it.
    pub async fn verify(&self, store: &Store) {
        let (keys, due) = self.lookups();
        let fetched = store.rows.get(self.id, &keys).await.answered();
        let fetched = fetched.expect("`get` must find a table that exists");
        assert_eq!(fetched.checkpoints, self.checkpoints, "`get` must give the checkpoints");
        assert!(fetched.rows == due, "`get` must give the row under each key, in the keys' order");

        let tables = store.rows.tables().await.answered();
        let listed = tables.iter().find(|table| table.id == self.id);
        let listed = listed.map(|table| &table.checkpoints);
        assert_eq!(listed, Some(&self.checkpoints), "`tables` must give the checkpoints");

        self.verify_frozen(&*self.freeze(store).await).await;
    }

    pub async fn verify_frozen(&self, frozen: &dyn Frozen) {
        assert_eq!(frozen.checkpoints(), &self.checkpoints, "a frozen table has its checkpoints");
        let (keys, due) = self.lookups();
        let found = frozen.get(&keys).await.answered();
        assert!(found == due, "a frozen table must give each row as it was when it was frozen");
        for index in INDEXES.map(Some).into_iter().chain([None]) {
            for descending in [false, true] {
                let all = Scan { index, from: Vec::new(), until: None, descending, limit: 1000 };
                self.verify_scan(frozen, all).await;
            }
        }
    }

    /// Pages through the range, and compares what came.
    pub async fn verify_scan(&self, frozen: &dyn Frozen, scan: Scan) {
        let (mut found, mut rest) = (Vec::new(), scan.clone());
        let due = self.hits(&scan);
        while found.len() <= due.len() {
            let page = frozen.scan(&rest).await.answered();
            let is_short =
                frozen.is_last_page(&rest, &page) && found.len() + page.len() < due.len();
            assert!(!is_short, "`is_last_page` must be false while rows are left");
            assert!(page.len() <= scan.limit, "`scan` must keep to its limit");
            let bytes: usize = page.iter().map(|hit| hit.row.len()).sum();
            assert!(bytes < TOO_MANY_BYTES, "`scan` must stop at a few megabytes");
            match page.last() {
                None => break,
                Some(last) if scan.descending => rest.until = Some(last.place.clone()),
                Some(last) => rest.from = [&last.place[..], &[0]].concat(),
            }
            found.extend(page);
        }
        for at in 0..found.len().max(due.len()) {
            let [found, due] = [found.get(at), due.get(at)];
            let places = [found, due].map(|hit| hit.map(|hit| &hit.place));
            assert_eq!(places[0], places[1], "{scan:?} must give each place in range, in order");
            assert!(found == due, "{scan:?} must give each row's key and value");
        }
    }

    /// Every key, out of order, with one repeated and one unknown; and the row under each.
    fn lookups(&self) -> (Vec<Vec<u8>>, Vec<Option<Vec<u8>>>) {
        let keys = self.rows.keys().rev().chain(self.rows.keys().next()).cloned();
        let row = |key: &Vec<u8>| self.rows.get(key).and_then(|(row, _)| row.clone());
        keys.chain([b"unknown".to_vec()]).map(|key| (key.clone(), row(&key))).unzip()
    }

    fn hits(&self, scan: &Scan) -> Vec<Hit> {
        let mut hits = Vec::new();
        for (key, (row, entries)) in &self.rows {
            let Some(row) = row else { continue };
            let indexed = entries.iter().filter(|entry| Some(entry.index) == scan.index);
            let values = indexed.map(|entry| &entry.value[..]);
            for value in values.chain(scan.index.is_none().then_some(&[][..])) {
                let place = [value, key].concat();
                if place >= scan.from && scan.until.as_ref().is_none_or(|until| place < *until) {
                    hits.push(Hit::new(place, key.clone(), row.clone()));
                }
            }
        }
        hits.sort_by(|a, b| a.place.cmp(&b.place));
        if scan.descending {
            hits.reverse();
        }
        hits
    }
}
