//! Which field to seal, and about whom it is: `AGGREGATE/EVENT/PATH[:NULLS][=SUBJECT]`.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::spans::ValueSpan;
use crate::domain::limits::check_name;
use crate::domain::personal::{Sealed, check_subject};

const ANY: &str = "*";

#[derive(Clone)]
pub struct Rule {
    text: String,
    pub aggregate: String,
    /// An event's stored name, or `@timer`, `@reply` or `@rejection`.
    pub name: String,
    path: Vec<String>,
    nulls: Option<Nulls>,
    subject: Vec<Piece>,
}

/// The stored bytes do not tell `Option<Personal<T>>` from `Personal<Option<T>>`, and a wrong guess
/// would make the value unreadable.
#[derive(Clone, Copy, PartialEq)]
enum Nulls {
    Keep,
    Seal,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Id,
    Field(Vec<String>),
}

/// A value that a rule names.
pub struct RuleMatch {
    pub span: Range<usize>,
    pub subject: String,
    /// Where the fields are that the subject was made of.
    pub sources: Vec<Range<usize>>,
}

fn path(text: &str) -> Result<Vec<String>, String> {
    match text {
        "." => Ok(Vec::new()),
        _ if text.split('.').any(str::is_empty) => Err(format!(
            "{text:?} is no path: write one as `address.street`, `guests.*.name` or `.`"
        )),
        _ => Ok(text.split('.').map(str::to_owned).collect()),
    }
}

fn pieces(mut template: &str) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = template.split_once('{') {
        let (inside, after) = rest.split_once('}').ok_or("its subject lacks a `}`")?;
        let piece = if inside == "@id" { Piece::Id } else { Piece::Field(path(inside)?) };
        pieces.extend([Piece::Text(before.to_owned()), piece]);
        template = after;
    }
    if pieces.is_empty() {
        return Err("its subject must have `{@id}`, or a field's path in braces".to_owned());
    }
    pieces.push(Piece::Text(template.to_owned()));
    Ok(pieces)
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, subject) = text.split_once('=').unwrap_or((text, "{@id}"));
        let [aggregate, name, field] = place.splitn(3, '/').collect::<Vec<_>>()[..] else {
            return Err("a rule is AGGREGATE/EVENT/PATH, as in user/Registered/email".to_owned());
        };
        check_name("an aggregate's name", aggregate).map_err(|invalid| invalid.to_string())?;
        let (field, nulls) = match field.rsplit_once(':') {
            None => (field, None),
            Some((field, "keep-null")) => (field, Some(Nulls::Keep)),
            Some((field, "seal-null")) => (field, Some(Nulls::Seal)),
            Some(_) => return Err("only `keep-null` or `seal-null` may follow a `:`".to_owned()),
        };
        let (path, subject) = (path(field)?, pieces(subject)?);
        let wildcards = |path: &[String]| path.iter().filter(|step| *step == ANY).count();
        if subject
            .iter()
            .any(|it| matches!(it, Piece::Field(it) if wildcards(it) > wildcards(&path)))
        {
            return Err("its subject has a `*` that its field lacks".to_owned());
        }
        let (text, aggregate, name) = (text.to_owned(), aggregate.to_owned(), name.to_owned());
        Ok(Self { text, aggregate, name, path, nulls, subject })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The nodes at a path, each with the keys that its wildcards stood for.
type Matches<'a> = Vec<(ValueSpan<'a>, Vec<String>)>;

/// Also says whether some step was missing from a value that is not null.
fn follow<'a>(root: ValueSpan<'a>, path: &[String]) -> Result<(Matches<'a>, bool), String> {
    let (mut matches, mut is_lacking) = (vec![(root, Vec::new())], false);
    for step in path {
        let mut deeper = Vec::new();
        for (node, keys) in matches {
            let (members, before) = (node.members()?, deeper.len());
            let is_container = members.is_some();
            for (key, member) in members.into_iter().flatten() {
                if step == ANY {
                    deeper.push((member, [&keys[..], &[key]].concat()));
                } else if *step == key {
                    deeper.push((member, keys.clone()));
                }
            }
            is_lacking |=
                deeper.len() == before && !node.is_null() && !(step == ANY && is_container);
        }
        matches = deeper;
    }
    Ok((matches, is_lacking))
}

impl Rule {
    /// What it names in one stored value, and whether that lacks the field somewhere.
    ///
    /// No error quotes a value.
    pub fn targets(&self, root: ValueSpan, id: &str) -> Result<(Vec<RuleMatch>, bool), String> {
        let (matches, is_lacking) = follow(root, &self.path)?;
        let mut fields = Vec::new();
        for piece in &self.subject {
            let found = if let Piece::Field(path) = piece { follow(root, path)?.0 } else { vec![] };
            let by_keys = found.into_iter().map(|(node, keys)| (keys, node));
            fields.push(foldhash::HashMap::from_iter(by_keys));
        }
        let mut targets = Vec::new();
        for (node, keys) in matches {
            match self.nulls {
                Some(Nulls::Keep) if node.is_null() => continue,
                None if node.is_null() => {
                    return Err("the field is null; add `:keep-null` to its path if it becomes \
                        `Option<Personal<T>>`, or `:seal-null` for `Personal<Option<T>>`"
                        .to_owned());
                }
                _ => {}
            }
            let (mut subject, mut sources) = (String::new(), Vec::new());
            for (piece, found) in self.subject.iter().zip(&fields) {
                match piece {
                    Piece::Text(text) => subject.push_str(text),
                    Piece::Id => subject.push_str(id),
                    Piece::Field(path) => {
                        let wildcards = path.iter().filter(|step| *step == ANY).count();
                        let field = found.get(&keys[..wildcards]);
                        let Some((field, text)) = field.and_then(|it| Some((it, it.text()?)))
                        else {
                            let path = path.join(".");
                            return Err(format!(
                                "its subject's field `{path}` is missing, or is neither text nor \
                                 a whole number nor a UUID"
                            ));
                        };
                        if Sealed::parse(&text).is_some() {
                            return Err("its subject's field is a personal value".to_owned());
                        }
                        subject.push_str(&text);
                        sources.push(field.span());
                    }
                }
            }
            check_subject(&subject).map_err(|invalid| invalid.to_string())?;
            targets.push(RuleMatch { span: node.span(), subject, sources });
        }
        Ok((targets, is_lacking))
    }
}
