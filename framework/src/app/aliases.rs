//! The later names of renamed aggregates and handlers.
//!
//! Each is stored under its first name for good, so a rename moves nothing, and releases from
//! before and after it can share a store. A program that takes a later name for the first would find
//! nothing under it, so the store remembers those names and refuses it.

use crate::base::OpenError;
use crate::domain::Invalid;
use crate::store::mark::ALIAS;
use crate::store::{Marks, encode_record, read_mark};

/// What a program calls an aggregate, a handler or a read model.
pub(super) struct PartName<'a> {
    /// `aggregate` or `handler`.
    pub kind: &'static str,
    pub name: &'a str,
    pub stored_name: &'a str,
}

impl PartName<'_> {
    fn mark(&self, name: &str) -> String {
        format!("{ALIAS}{}/{name}", self.kind)
    }
}

/// Refuses a program that has lost track of a first name.
pub(super) async fn check(marks: &dyn Marks, program: &[PartName<'_>]) -> Result<(), OpenError> {
    for (mark, value) in marks.list(ALIAS).await? {
        let Some(PartName { kind, name, stored_name }) =
            program.iter().find(|named| named.mark(named.stored_name) == mark)
        else {
            continue;
        };
        let first: String = read_mark(&mark, &value)?;
        // Where the program still has the first, the later name has been given to something new.
        if !program.iter().any(|other| other.kind == *kind && other.stored_name == first) {
            let reason = format_args!(
                "{stored_name:?} is a later name of the {kind} {first:?}, which is stored under \
                 its first name: declare {name:?} with `was` {first:?}"
            );
            return Err(Invalid::malformed("a name", reason).into());
        }
    }
    Ok(())
}

pub(super) async fn record(marks: &dyn Marks, program: &[PartName<'_>]) -> Result<(), OpenError> {
    for named in program.iter().filter(|named| named.name != named.stored_name) {
        let first = encode_record(&named.stored_name);
        let _ = marks.swap(&named.mark(named.name), None, Some(&first)).await?;
    }
    Ok(())
}
