//! An application's value in an export: as JSON where that gives back the very same bytes, and
//! otherwise as those bytes.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Base64;
use super::tree::JsonTree;
use super::typed::{self, Types};
use crate::domain::Codec;

#[derive(Deserialize)]
#[serde(try_from = "ValueForm")]
pub struct ExportedValue {
    form: ValueForm,
    /// What `form.json` encodes to, if it is there.
    encoded: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ValueForm {
    codec: Codec,
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    json: Option<JsonTree>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    order: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    types: Option<Types>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base64: Option<Base64>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<JsonTree>, D::Error> {
    JsonTree::deserialize(from).map(Some)
}

impl ExportedValue {
    pub fn new(codec: Codec, bytes: Vec<u8>) -> Self {
        let is_exact =
            |tree: &JsonTree| codec.encoder().encode(tree).is_ok_and(|again| again == bytes);
        let with_types = || {
            let (tree, types) = typed::read(&bytes).filter(|_| codec == Codec::MessagePack)?;
            (typed::write(&tree, &types).ok()? == bytes).then_some((tree, Some(types)))
        };
        let plain = codec.decode(&bytes).ok().filter(is_exact).map(|tree| (tree, None));
        let (json, types, base64, encoded) = match plain.or_else(with_types) {
            Some((tree, types)) => (Some(tree), types, None, bytes),
            None => (None, None, Some(Base64(bytes)), Vec::new()),
        };
        let order = json.as_ref().and_then(JsonTree::order);
        Self { form: ValueForm { codec, json, order, types, base64 }, encoded }
    }

    /// Whether these bytes would be exported with `types`, which only a UUID brings about.
    pub fn has_types(codec: Codec, bytes: &[u8]) -> bool {
        const START_OF_16_BYTES: &[u8] = &[0xC4, 16];
        memchr::memmem::find(bytes, START_OF_16_BYTES).is_some()
            && Self::new(codec, bytes.to_vec()).form.types.is_some()
    }

    pub fn into_stored(self) -> (Codec, Vec<u8>) {
        (self.form.codec, self.form.base64.map_or(self.encoded, |bytes| bytes.0))
    }
}

impl Serialize for ExportedValue {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.form.serialize(to)
    }
}

impl TryFrom<ValueForm> for ExportedValue {
    type Error = String;

    fn try_from(mut form: ValueForm) -> Result<Self, String> {
        let encoded = match (&mut form.json, &form.base64) {
            (json, _)
                if form.types.is_some() && (json.is_none() || form.codec != Codec::MessagePack) =>
            {
                return Err("only the `json` of a value in MessagePack can have `types`".into());
            }
            (None, Some(_)) if form.order.is_none() => Vec::new(),
            (Some(_), None) if form.codec == Codec::Bincode => {
                return Err("a value in bincode needs `base64`".into());
            }
            (Some(tree), None) => {
                tree.arrange(form.order.as_deref()).ok_or(
                    "a value's `order` does not fit its keys; after changing keys, remove it",
                )?;
                // This also refuses a tree that is nested too deeply.
                let untyped = form.codec.encoder().encode(tree)?;
                form.types.as_ref().map_or(Ok(untyped), |types| typed::write(tree, types))?
            }
            _ => return Err("a value needs either `json` or `base64`".into()),
        };
        Ok(Self { form, encoded })
    }
}
