//! The header by which a reader tells that an atomic append of several messages is whole.

use std::fmt::{self, Display};

pub(super) const HEADER: &str = "Evenfold-Part";

/// Which of an atomic append's messages this is, counted from 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct AppendPart {
    pub number: u64,
    pub of: u64,
}

impl AppendPart {
    pub fn parse(value: &str) -> Option<Self> {
        let (number, of) = value.trim().split_once('/')?;
        let part = Self { number: number.parse().ok()?, of: of.parse().ok()? };
        (1..=part.of).contains(&part.number).then_some(part)
    }

    /// Finds it among headers as the protocol writes them.
    pub fn among(headers: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(headers).ok()?.lines();
        lines.find_map(|line| Self::parse(line.strip_prefix(HEADER)?.strip_prefix(':')?))
    }

    /// How many messages must follow it.
    pub fn remaining(self) -> u64 {
        self.of - self.number
    }

    pub fn last(self) -> Self {
        Self { number: self.of, ..self }
    }
}

impl Display for AppendPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}
