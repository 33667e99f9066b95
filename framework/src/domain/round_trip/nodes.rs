//! A value's parts as a tree, which is built only to explain a failure.

use foldhash::HashSet;
use serde::Serialize;

use super::digest::TokenDigest;
use super::tokens::{Compound, Token, TokenSink, Tokenize, Tokens};
use crate::domain::Codec;

/// The names that lead to a part of a value.
pub(super) type Path = Vec<String>;

#[derive(Default)]
pub(super) struct ValueNode {
    /// Its field's or variant's name, its key or its index. The inside of a wrapper has none.
    name: Option<String>,
    /// What sort of leaf it is. Values are left out of errors, since those are logged.
    sort: &'static str,
    group: Option<Compound>,
    hash: u64,
    /// Where it starts in bincode.
    pub offset: usize,
    /// Whether it is a map with a key that JSON cannot make text of.
    has_complex_key: bool,
    /// The first of its fields that was left out.
    skipped: Option<&'static str>,
    members: Vec<ValueNode>,
}

impl ValueNode {
    /// As much of a value as serializes.
    pub fn of(value: &dyn Tokenize, codec: Codec) -> Self {
        let mut builder = NodeBuilder { open: vec![Open::default()], ..NodeBuilder::default() };
        let _ = value.tokenize(&mut Tokens::new(&mut builder, codec == Codec::Json));
        while builder.open.len() > 1 {
            builder.take(Token::Close);
        }
        builder.open.pop().and_then(|mut root| root.node.members.pop()).unwrap_or_default()
    }

    pub fn sketch(&self) -> String {
        match (self.group, self.members.as_slice()) {
            (None, _) => self.sort.to_owned(),
            (Some(Compound::Some), [inner]) => format!("Some({})", inner.sketch()),
            (Some(Compound::Newtype(_)), [inner]) => inner.sketch(),
            (Some(Compound::Variant(_, name) | Compound::Struct(name)), _) if !name.is_empty() => {
                format!("a {name}")
            }
            (Some(Compound::Struct(_) | Compound::Map(_)), _) => "a map".to_owned(),
            _ => "a list".to_owned(),
        }
    }

    /// The innermost part that differs from its counterpart in `copy`, with that counterpart.
    pub fn difference<'a>(&'a self, copy: &'a Self) -> (Path, &'a Self, &'a Self) {
        let (mut path, mut was, mut is) = (Path::new(), self, copy);
        while was.group == is.group {
            let Some(member) = was.first_missing_from(is) else {
                path.extend(is.first_missing_from(was).and_then(|gained| gained.name.clone()));
                break;
            };
            path.extend(member.name.clone());
            let Some(other) = is.members.iter().find(|it| it.name == member.name) else {
                return (path, member, member);
            };
            (was, is) = (member, other);
        }
        (path, was, is)
    }

    fn first_missing_from(&self, other: &Self) -> Option<&Self> {
        let is_list = matches!(self.group, Some(Compound::List(..)));
        let identity = |it: &Self| (it.name.clone().filter(|_| !is_list), it.hash);
        let present: HashSet<_> = other.members.iter().map(identity).collect();
        self.members.iter().find(|it| !present.contains(&identity(it)))
    }

    /// The path to the first part for which `holds`, outermost first.
    pub fn find(&self, holds: &dyn Fn(&Self) -> bool) -> Option<(Path, &Self)> {
        let (mut path, found) = match holds(self) {
            true => (Path::new(), self),
            false => self.members.iter().find_map(|member| member.find(holds))?,
        };
        path.splice(..0, self.name.clone());
        Some((path, found))
    }

    /// The path to the innermost part that has the byte at this offset in bincode.
    pub fn around(&self, offset: usize) -> Path {
        let inner = self.members.iter().rfind(|member| member.offset <= offset);
        self.name
            .clone()
            .into_iter()
            .chain(inner.into_iter().flat_map(|it| it.around(offset)))
            .collect()
    }

    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }

    /// The path to the first part that `codec` has no form for.
    pub fn unsupported(&self, codec: Codec) -> Option<Path> {
        let (path, _) = self.find(&|node| match codec {
            Codec::MessagePack => false,
            Codec::Json => node.has_complex_key,
            Codec::Bincode => {
                matches!(node.group, Some(Compound::List(None, _) | Compound::Map(None)))
            }
        })?;
        Some(path)
    }

    /// The path to the first field that `skip_serializing_if` left out.
    pub fn first_skipped(&self) -> Option<Path> {
        let (mut path, node) = self.find(&|node| node.skipped.is_some())?;
        path.extend(node.skipped.map(str::to_owned));
        Some(path)
    }

    fn is_fit_for_a_json_key(&self) -> bool {
        match (self.group, self.members.as_slice()) {
            (None, _) => ![UNIT, NONE, BYTES].contains(&self.sort),
            (Some(Compound::Newtype(_)), [inner]) => inner.is_fit_for_a_json_key(),
            (Some(Compound::Variant(..)), [inner]) => inner.sort == UNIT,
            _ => false,
        }
    }
}

const UNIT: &str = "()";
const NONE: &str = "None";
const BYTES: &str = "bytes";

#[derive(Default)]
struct NodeBuilder {
    digest: TokenDigest,
    open: Vec<Open>,
    offset: usize,
}

#[derive(Default)]
struct Open {
    node: ValueNode,
    /// The name of the field or the entry whose value comes next.
    key: Option<String>,
}

impl NodeBuilder {
    /// Adds a complete node to its parent. `text` is what it would be called as a key.
    fn complete(&mut self, mut member: ValueNode, text: Option<String>) {
        let Some(Open { node, key }) = self.open.last_mut() else { return };
        member.hash = self.digest.last;
        member.name = match node.group {
            Some(Compound::Map(_) | Compound::Struct(_)) if key.is_none() => {
                node.has_complex_key |= !member.is_fit_for_a_json_key();
                *key = Some(text.unwrap_or_else(|| format!("#{:x}", member.hash >> 48)));
                return;
            }
            Some(Compound::Map(_) | Compound::Struct(_)) => key.take(),
            Some(Compound::List(..) | Compound::Tuple(_)) => Some(node.members.len().to_string()),
            Some(Compound::Variant(_, name)) => Some(name.to_owned()),
            Some(Compound::Some | Compound::Newtype(_)) | None => None,
        };
        node.members.push(member);
    }
}

impl TokenSink for NodeBuilder {
    fn take(&mut self, token: Token) {
        self.digest.take(token);
        let node = ValueNode { offset: self.offset, ..ValueNode::default() };
        self.offset += size_in_bincode(token);
        let (sort, text) = match token {
            Token::Open(group) => {
                return self
                    .open
                    .push(Open { node: ValueNode { group: Some(group), ..node }, key: None });
            }
            Token::Close => {
                let Some(closed) = self.open.pop() else { return };
                return self.complete(closed.node, None);
            }
            Token::Skipped(name) => {
                let Some(open) = self.open.last_mut() else { return };
                return open.node.skipped = open.node.skipped.or(Some(name));
            }
            Token::Unit => (UNIT, None),
            Token::None => (NONE, None),
            Token::Bytes(_) => (BYTES, None),
            Token::Bool(_) => ("a bool", None),
            Token::Unsigned(number, _) => ("an unsigned integer", Some(number.to_string())),
            Token::Signed(number, _) => ("a signed integer", Some(number.to_string())),
            Token::Float(number, _) if number.is_finite() => ("a float", None),
            Token::Float(..) => ("a float that is not finite", None),
            Token::Char(_) => ("a char", None),
            Token::Text(text) | Token::Field(text) => ("text", Some(text.to_owned())),
        };
        self.complete(ValueNode { sort, ..node }, text);
    }
}

fn size_in_bincode(token: Token) -> usize {
    match token {
        Token::None | Token::Bool(_) | Token::Open(Compound::Some) => 1,
        Token::Unsigned(_, 1) | Token::Signed(_, 1) => 1,
        Token::Unsigned(number, _) => size_of_number(number),
        Token::Signed(number, _) => size_of_number(number),
        Token::Float(_, size) => size.into(),
        Token::Char(letter) => letter.len_utf8(),
        Token::Text(text) => size_of_number(text.len()) + text.len(),
        Token::Bytes(bytes) => size_of_number(bytes.len()) + bytes.len(),
        Token::Open(Compound::List(Some(count), _) | Compound::Map(Some(count))) => {
            size_of_number(count)
        }
        Token::Open(Compound::Variant(index, _)) => size_of_number(index),
        _ => 0,
    }
}

fn size_of_number(number: impl Serialize) -> usize {
    bincode::serde::encode_to_vec(number, bincode::config::standard())
        .map_or(0, |bytes| bytes.len())
}
