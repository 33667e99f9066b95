//! Marks in the log database, each under its own key. Every call here blocks.

use super::database::LogDatabase;
use crate::store::embedded::engine::KeyValue;
use crate::store::embedded::errors::damaged;
use crate::store::framing::{add_checksum, strip_checksum};
use crate::store::{StoreError, Swap};

fn key(name: &str) -> Vec<u8> {
    [b"m", name.as_bytes()].concat()
}

fn value(name: &str, framed: &[u8]) -> Result<Vec<u8>, StoreError> {
    let failed = || damaged(format_args!("the log is damaged at the mark {name:?}"));
    strip_checksum(framed).map(<[u8]>::to_vec).ok_or_else(failed)
}

pub fn get(db: &LogDatabase, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
    db.get(&key(name))?.map(|framed| value(name, &framed)).transpose()
}

pub fn list(db: &LogDatabase, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
    let (prefix, mut marks) = (key(prefix), Vec::new());
    let mut from = prefix.clone();
    while let Some((key, framed)) =
        db.first_from(&from)?.filter(|(key, _)| key.starts_with(&prefix))
    {
        let name = String::from_utf8_lossy(&key[1..]).into_owned();
        let value = value(&name, &framed)?;
        marks.push((name, value));
        from = key;
        from.push(0);
    }
    Ok(marks)
}

pub fn put(db: &LogDatabase, name: &str, value: &[u8]) -> Result<(), StoreError> {
    db.put(&key(name), &add_checksum(&[value]))
}

pub struct MarkChange {
    pub name: String,
    pub seen: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
}

impl MarkChange {
    pub fn check(&self, db: &LogDatabase) -> Result<Swap, StoreError> {
        Ok(if get(db, &self.name)? == self.seen { Swap::Done } else { Swap::Stale })
    }

    pub fn write(&self, db: &LogDatabase) -> Result<(), StoreError> {
        match &self.new {
            Some(value) => put(db, &self.name, value),
            None => db.delete(&key(&self.name)),
        }
    }
}
