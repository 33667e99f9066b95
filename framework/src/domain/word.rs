//! Words, as an index holds them and a search asks for them.

use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use super::{Key, limits};

/// A word is cut to this many characters, so that no text makes an index value too long.
const LONGEST_WORD: usize = 64;

/// A word without its case and accents, as the value of an index that can be
/// [searched](crate::View::search).
///
/// ```
/// # use evenfold::{Index, Word};
/// struct Ticket {
///     title: String,
///     body: String,
/// }
///
/// const TEXT: Index<Ticket, Word> = Index::new("text", |row| Word::all_in([&row.title, &row.body]));
/// assert_eq!(Word::all_in(["Café, CAFE!"]), Word::all_in(["cafe"]));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(String);

impl Word {
    /// The distinct words of some texts, by Unicode's rules for where words end. Past
    /// [`limits::INDEX_VALUES_PER_ROW`] of them, the rest are left out.
    pub fn all_in(texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<Self> {
        let mut words = BTreeSet::new();
        for text in texts {
            Self::collect(text.as_ref(), &mut words);
        }
        words.into_iter().collect()
    }

    fn collect(text: &str, words: &mut BTreeSet<Self>) {
        for word in words_of(text) {
            if words.len() < limits::INDEX_VALUES_PER_ROW {
                words.insert(Self(word));
            }
        }
    }
}

/// The words of a text, in order.
pub(crate) fn words_of(text: &str) -> Vec<String> {
    // Other combining marks are letters in their scripts, as the vowel signs of Devanagari are.
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let plain: String = text
        .nfkd()
        // Going through upper case makes `ß` and `ss`, or `ς` and `σ`, the same.
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .filter(|c| !is_accent(c))
        .map(|c| if c == '’' { '\'' } else { c })
        .collect();
    plain.unicode_words().map(|word| word.chars().take(LONGEST_WORD).collect()).collect()
}

impl Key for Word {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        String::decode(bytes).map(Self)
    }
}
