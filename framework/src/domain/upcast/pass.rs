//! One attempt to take a stored value through its upcasters.
//!
//! Many types have one form for people and a compact one: a `Uuid` is text in JSON, and bytes in
//! MessagePack. An upcaster that works on a `serde_json::Value` cannot take the compact form, and
//! what it returns may mix the two. So a value that fails the plain way is tried again leniently.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lenient::Lenient;
use super::tree::{Originals, Tree};
use crate::domain::codec::{Seed, Whole};
use crate::domain::{Codec, measure};

#[derive(Default)]
pub(super) struct UpcastPass {
    is_lenient: bool,
    originals: Originals,
}

impl UpcastPass {
    /// Runs `attempt` the plain way, and if that fails, leniently.
    pub fn run(attempt: &mut dyn FnMut(&mut Self) -> Result<(), String>) -> Result<(), String> {
        attempt(&mut Self::default())
            .or_else(|_| attempt(&mut Self { is_lenient: true, ..Self::default() }))
    }

    pub fn encode<T: Serialize>(&self, value: &T) -> Result<Vec<u8>, String> {
        if !self.is_lenient {
            return const { Codec::MessagePack.encoder() }.encode(value);
        }
        // Serde reads the inside of a tagged, untagged or flattened type only in this form.
        measure::check_nesting(value)?;
        let mut out = Vec::new();
        let mut to = rmp_serde::Serializer::new(&mut out).with_struct_map().with_human_readable();
        match value.serialize(&mut to) {
            Ok(()) => Ok(out),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn decode<T: DeserializeOwned>(&mut self, codec: Codec, bytes: &[u8]) -> Result<T, String> {
        self.decode_with(codec, bytes, Whole)
    }

    pub fn decode_with<T>(
        &mut self,
        codec: Codec,
        bytes: &[u8],
        how: impl Seed<T> + Copy,
    ) -> Result<T, String> {
        let mut failure = String::new();
        for form in &self.forms(codec, bytes) {
            match form {
                None => match codec.decode_with(bytes, how) {
                    Ok(value) => return Ok(value),
                    Err(reason) => failure = reason,
                },
                Some(tree) => match how.read(Lenient::new(tree)) {
                    Ok(value) => return Ok(value),
                    Err(reason) => failure = reason.to_string(),
                },
            }
        }
        Err(failure)
    }

    /// The forms in which a value is offered to a type, in turn. `None` is the bytes as they are.
    fn forms(&mut self, codec: Codec, bytes: &[u8]) -> Vec<Option<Tree>> {
        let tree = self.is_lenient.then(|| codec.decode::<Tree>(bytes).ok()).flatten();
        let Some(mut tree) = tree else { return vec![None] };
        self.originals.restore(&mut tree);
        let mut as_json = tree.clone();
        self.originals.replace(&mut as_json);
        match self.originals.has_non_finite_floats() {
            // A `Value` would take such a float, and make it null.
            true => vec![Some(as_json), None, Some(tree)],
            false => vec![None, Some(tree), Some(as_json)],
        }
    }
}
