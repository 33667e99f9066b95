//! A stored type's shape, as lines of text, found by asking its `Deserialize`.
//!
//! ```text
//! row.lines[].price: u64
//! row.state::Paid.at: i64
//! row.billing?: like row.shipping
//! ```
//!
//! Caches are stamped with a hash of such lines, so any change to how they are written rebuilds
//! every application's views. They name no Rust type, since renaming one changes nothing stored.
//!
//! `serde-reflection` does this job for those who can name each nested enum and give a sample of
//! each type that checks its input. Here only the outermost type is known.

mod aggregate;
mod digest;
mod probe;

use std::alloc::Layout;
use std::any::Any;
use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::aggregate::AggregateOutline;
pub(crate) use self::digest::Digest;
use self::probe::{AskedType, Probe, Sizes, TypeRequest};
use super::{Codec, guarded};

/// What lies past these is left out, and the outline is partial.
const MOST_PARTS_OUTLINED: usize = 8192;
const DEEPEST: usize = 128;
/// The most probes for one part, with other made-up values in each.
const MOST_TRIES: usize = 128;

/// Has a type read from a probe.
pub(crate) type TraceType = fn(&mut Probe);

pub(crate) fn trace<T: DeserializeOwned>(probe: &mut Probe) {
    let _ = T::deserialize(probe);
}

/// Encodes a value of one type as MessagePack, whatever codec it is stored in.
pub(crate) type Pack = fn(&dyn Any) -> Result<Vec<u8>, String>;

pub(crate) fn pack<T: Serialize + 'static>(value: &dyn Any) -> Result<Vec<u8>, String> {
    let Some(value) = value.downcast_ref::<T>() else { return Err("it has another type".into()) };
    const { Codec::MessagePack.encoder() }.encode(value)
}

#[derive(Clone, Default)]
pub(crate) struct Outline {
    pub lines: Vec<String>,
    /// Whether some part could not be seen into, so that equal lines do not prove an equal shape.
    pub is_partial: bool,
    /// The label of a struct that is larger than the fields that serde reads into it, and so has
    /// one that serde skips. It depends on the compiler, so it is never stored.
    pub skipping: Option<String>,
}

impl Outline {
    /// The line's end for a part that cannot be seen into.
    pub const UNKNOWN: &str = "anything";

    pub fn add(&mut self, line: impl ToString) {
        self.lines.push(line.to_string());
    }

    /// Adds the lines of a type, which all start with `label`.
    pub fn add_type(&mut self, label: &str, trace: &dyn Fn(&mut Probe)) {
        let (path, met) = Default::default();
        OutlineWalk { outline: self, trace, path, met, parts: 0 }.visit(label, Vec::new());
    }
}

struct OutlineWalk<'a> {
    outline: &'a mut Outline,
    trace: &'a dyn Fn(&mut Probe),
    path: Vec<usize>,
    /// The labels of the structs and enums so far, and of all that encloses the present part.
    met: HashMap<TypeRequest, String>,
    parts: usize,
}

impl OutlineWalk<'_> {
    /// Describes the part at the path, and gives its size in memory as a member, if that is known.
    fn visit(&mut self, label: &str, mut choices: Vec<usize>) -> Option<usize> {
        let (found, sizes) = self.find(&mut choices).unzip();
        let layout = sizes.and_then(|sizes| sizes.of_struct);
        self.describe(label, found.unwrap_or((AskedType::Anything, None)), layout, &choices);
        Some(sizes?.of_member)
    }

    fn describe(
        &mut self,
        label: &str,
        found: TypeRequest,
        layout: Option<Layout>,
        choices: &[usize],
    ) {
        if let Some(earlier) = self.met.get(&found) {
            return self.outline.add(format_args!("{label}: like {earlier}"));
        }
        let suffixes: Vec<String> = match found.0 {
            AskedType::Scalar(name) => return self.outline.add(format_args!("{label}: {name}")),
            AskedType::Anything => {
                self.outline.is_partial = true;
                return self.outline.add(format_args!("{label}: {}", Outline::UNKNOWN));
            }
            AskedType::Newtype => vec![String::new()],
            AskedType::Option => vec!["?".into()],
            AskedType::Sequence => vec!["[]".into()],
            AskedType::Map => vec!["{key}".into(), "{}".into()],
            AskedType::Tuple(length) => {
                (0..length.min(MOST_PARTS_OUTLINED)).map(|n| format!(".{n}")).collect()
            }
            AskedType::Struct(fields) => fields.iter().map(|name| format!(".{name}")).collect(),
            AskedType::Enum(variants) => variants.iter().map(|name| format!("::{name}")).collect(),
        };
        if suffixes.is_empty() {
            self.outline.add(format_args!("{label}: empty"));
        } else if found.1.is_some() {
            self.met.insert(found, label.to_owned());
        }
        let mut members = Some(0);
        for (part, suffix) in suffixes.iter().enumerate() {
            self.path.push(part);
            let size = self.visit(&format!("{label}{suffix}"), choices.to_vec());
            members = members.zip(size).map(|(sum, size)| sum + size);
            self.path.pop();
        }
        // A visitor that serde did not derive may well fill in more than it reads.
        let is_derived = found.1.is_some_and(|visitor| visitor.contains("__Visitor"));
        if let Some((layout, members)) = layout.zip(members).filter(|_| is_derived)
            && layout.size() > members.next_multiple_of(layout.align())
        {
            self.outline.skipping.get_or_insert_with(|| label.to_owned());
        }
        if !matches!(found.0, AskedType::Struct(_) | AskedType::Enum(_)) {
            self.met.remove(&found);
        }
    }

    /// What is asked for at the path. `choices` become those that lead there.
    fn find(&mut self, choices: &mut Vec<usize>) -> Option<(TypeRequest, Sizes)> {
        self.parts += 1;
        if self.parts > MOST_PARTS_OUTLINED || self.path.len() > DEEPEST {
            return None;
        }
        for _ in 0..MOST_TRIES {
            let mut probe = Probe::new(&self.path, choices);
            guarded("tracing", || (self.trace)(&mut probe)).ok()?;
            if let Some(found) = probe.found {
                return Some((found, probe.sizes));
            }
            *choices = probe.next_choices()?;
        }
        None
    }
}
