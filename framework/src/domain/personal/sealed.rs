//! The stored form of a personal value, and its cipher.
//!
//! ```text
//! sealed    = "sealed1:"  base64url(key's name, generation, check, nonce, ciphertext, tag)  "."
//! default   = "default1:" base64url(plaintext)  "."
//! plaintext = codec  value  0x80  zeros up to a multiple of 16 bytes
//! ```
//!
//! It is text under every codec, so it passes unchanged through upcasters and exports, and can be
//! found in a payload without that payload's type. The padding hides small differences of length.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use memchr::memmem;
use xxhash_rust::xxh3::xxh3_128;
use zeroize::Zeroizing;

use crate::domain::{Codec, Invalid};

const SEALED_PREFIX: &str = "sealed1:";
const DEFAULT: &str = "default1:";
const TERMINATOR: char = '.';
const NONCE: usize = 12;
const PADDING_BLOCK: usize = 16;

/// Names a subject's key. Its length is a multiple of three, so it has its own letters in base64.
pub(crate) type KeyName = [u8; 15];

pub(crate) type SubjectKeys = foldhash::HashMap<KeyName, Arc<SubjectKey>>;

/// A key's name and generation, and a check. The tag cannot be verified for an earlier generation,
/// so without the check, damage to that number would read as an erasure.
type KeyLabel = [u8; 18];

fn label(name: &KeyName, generation: u16) -> KeyLabel {
    let mut label = [0; 18];
    label[..15].copy_from_slice(name);
    label[15..17].copy_from_slice(&generation.to_be_bytes());
    label[17] = crc32fast::hash(&label[..17]) as u8;
    label
}

pub(crate) fn random<const BYTES: usize>() -> Result<[u8; BYTES], String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| format!("there are no random bytes: {error}"))?;
    Ok(bytes)
}

/// ChaCha20-Poly1305 under one key, which is wiped when this is dropped.
#[derive(Clone)]
pub(crate) struct Cipher(ChaCha20Poly1305);

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(ChaCha20Poly1305::new(key.into()))
    }

    /// Gives a random nonce, the ciphertext and the tag. They open only with the same `label`.
    pub fn encrypt(&self, label: &[u8], plain: &[u8]) -> Result<Vec<u8>, String> {
        self.encrypt_with(random()?, label, plain)
    }

    fn encrypt_with(&self, nonce: [u8; NONCE], aad: &[u8], msg: &[u8]) -> Result<Vec<u8>, String> {
        let encrypted = self.0.encrypt(&nonce.into(), Payload { msg, aad });
        Ok([&nonce[..], &encrypted.map_err(|_| "it is too long to encrypt")?].concat())
    }

    pub fn decrypt(&self, label: &[u8], encrypted: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, msg) = encrypted.split_first_chunk::<NONCE>()?;
        self.0.decrypt(nonce.into(), Payload { msg, aad: label }).ok().map(Zeroizing::new)
    }
}

/// What the vault has said about a subject. Each readmission starts a new generation, and all
/// earlier ones have been erased.
pub(crate) struct SubjectKey {
    pub name: KeyName,
    pub generation: u16,
    /// `None` if this generation has been erased too.
    pub cipher: Option<Cipher>,
    is_revoked: AtomicBool,
}

impl SubjectKey {
    pub fn new(name: KeyName, generation: u16, cipher: Option<Cipher>) -> Self {
        Self { name, generation, cipher, is_revoked: AtomicBool::new(false) }
    }

    /// Tells whoever holds it that the vault must be asked again. What is erased stays so.
    pub fn revoke(&self) {
        self.is_revoked.store(self.cipher.is_some(), SeqCst);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(SeqCst)
    }

    /// What binds a ciphertext to this name and generation.
    pub fn label(&self) -> Vec<u8> {
        label(&self.name, self.generation).to_vec()
    }
}

/// An encoded value, with its codec and its padding.
#[derive(Clone, PartialEq)]
pub(crate) struct Plaintext(Zeroizing<Vec<u8>>);

impl Plaintext {
    const CODECS: [Codec; 3] = [Codec::MessagePack, Codec::Json, Codec::Bincode];

    pub fn new(codec: Codec, value: &[u8]) -> Self {
        let length = (value.len() + 2).next_multiple_of(PADDING_BLOCK);
        let mut bytes = Vec::with_capacity(length);
        bytes.push(codec as u8);
        bytes.extend_from_slice(value);
        bytes.push(0x80);
        bytes.resize(length, 0);
        Self(Zeroizing::new(bytes))
    }

    pub fn value(&self) -> Option<(Codec, &[u8])> {
        let (codec, padded) = self.0.split_first()?;
        let end = padded.iter().rposition(|byte| *byte != 0)?;
        Some((*Self::CODECS.get(usize::from(*codec))?, &padded[..end]))
    }
}

/// A personal value as it is stored.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Sealed(pub(super) Arc<str>);

impl Sealed {
    /// It has the right form, and opens as nothing.
    pub const PLACEHOLDER: &str = "default1:.";

    fn of(prefix: &str, bytes: &[u8]) -> Self {
        let mut text = String::with_capacity(prefix.len() + bytes.len() * 4 / 3 + 4);
        text.push_str(prefix);
        BASE64.encode_string(bytes, &mut text);
        text.push(TERMINATOR);
        Self(text.into())
    }

    pub fn new(key: &SubjectKey, plaintext: &Plaintext) -> Result<Self, String> {
        let (cipher, mut bytes) = (key.cipher.as_ref().ok_or("it has been erased")?, key.label());
        bytes.extend(cipher.encrypt(&bytes, &plaintext.0)?);
        Ok(Self::of(SEALED_PREFIX, &bytes))
    }

    pub(super) fn of_nobody(plaintext: &Plaintext) -> Self {
        Self::of(DEFAULT, &plaintext.0)
    }

    /// Gives the same each time, so that tests can compare it. It hides nothing, and no vault has
    /// its key.
    pub(super) fn for_test(subject: &str, plaintext: &Plaintext) -> Result<Self, String> {
        let [_, name @ ..] = xxh3_128(subject.as_bytes()).to_le_bytes();
        let mut bytes = label(&name, 1).to_vec();
        bytes.extend(Cipher::new(&[0; 32]).encrypt_with([0; NONCE], &bytes, &plaintext.0)?);
        Ok(Self::of(SEALED_PREFIX, &bytes))
    }

    /// It looks only at the ends, because every read of an event or a row comes through here.
    pub fn parse(text: &str) -> Option<Self> {
        let is_sealed = text.starts_with(SEALED_PREFIX) || text.starts_with(DEFAULT);
        (is_sealed && text.ends_with(TERMINATOR)).then(|| Self(text.into()))
    }

    /// Every sealed value in a payload of any codec, or those of one key. Defaults are left out.
    pub fn find_all(payload: &[u8], of: Option<&KeyName>) -> Vec<Self> {
        let start =
            format!("{SEALED_PREFIX}{}", of.map(|name| BASE64.encode(name)).unwrap_or_default());
        let at = |start: usize| {
            let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
            let body = start + SEALED_PREFIX.len();
            let end = body + payload[body..].iter().position(|byte| !is_letter(byte))?;
            Self::parse(str::from_utf8(&payload[start..=end]).ok()?).filter(|it| it.key().is_some())
        };
        memmem::find_iter(payload, &start).filter_map(at).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn bytes(&self, prefix: &str) -> Option<Vec<u8>> {
        BASE64.decode(self.0.strip_prefix(prefix)?.strip_suffix(TERMINATOR)?).ok()
    }

    /// The name and the generation of its key, if it needs one and is not damaged.
    pub fn key(&self) -> Option<(KeyName, u16)> {
        let mut bytes = KeyLabel::default();
        let letters = self.0.strip_prefix(SEALED_PREFIX)?.get(..bytes.len() / 3 * 4)?;
        BASE64.decode_slice(letters, &mut bytes).ok()?;
        let [name @ .., high, low, _] = bytes;
        let generation = u16::from_be_bytes([high, low]);
        (label(&name, generation) == bytes).then_some((name, generation))
    }

    /// Gives `None` if it has been erased. `keys` are all that the vault has of those asked for.
    pub fn open_with(&self, keys: &SubjectKeys) -> Result<Option<Plaintext>, Invalid> {
        self.open(keys).map_err(|reason| Invalid::Undecodable {
            what: "a personal value",
            reason: reason.to_owned(),
        })
    }

    fn open(&self, keys: &SubjectKeys) -> Result<Option<Plaintext>, &'static str> {
        const DAMAGED: &str = "it is damaged, or its key in the vault has been replaced";
        if let Some(default) = self.bytes(DEFAULT) {
            return Ok(Some(Plaintext(default.into())));
        }
        let (name, generation) = self.key().ok_or(DAMAGED)?;
        let key = keys.get(&name).filter(|key| key.generation >= generation).ok_or(
            "the vault lacks its key, so it is older than the journal: restore a later one",
        )?;
        let Some(cipher) = key.cipher.as_ref().filter(|_| key.generation == generation) else {
            return Ok(None);
        };
        let bytes = self.bytes(SEALED_PREFIX).ok_or(DAMAGED)?;
        let (label, encrypted) = bytes.split_at_checked(size_of::<KeyLabel>()).ok_or(DAMAGED)?;
        Ok(Some(Plaintext(cipher.decrypt(label, encrypted).ok_or(DAMAGED)?)))
    }
}
