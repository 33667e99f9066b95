//! Finding rows by words, through an index that has an entry for each word of a row.
//!
//! A row must have every whole word, and a word that starts with the last. The entries of one
//! word are in the order of the keys, so the search can go on from any key under any word. It
//! takes the words in turn with growing strides, and so costs about what its rarest word does.

use super::range::Collector;
use super::scan::{Scanned, Scanner};
use super::snapshot::ViewSnapshot;
use super::span::KeySpan;
use crate::base::Error;
use crate::domain::{Invalid, encode_key, encode_text, limits, words_of};
use crate::store::Hit;

const FIRST_STRIDE: usize = 32;
/// The entries under the prefix are not in the order of the keys, so they lead the search only if
/// they are few enough to be sorted in memory.
const MOST_SORTED: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct WordSearch {
    /// Encoded, with the longest first, because that is likely to be the rarest.
    whole: Vec<Vec<u8>>,
    prefix: Vec<u8>,
}

impl WordSearch {
    /// The search for a text, with the span that it starts from. One without words finds nothing.
    pub fn parse(text: &str) -> Result<(Self, KeySpan), Invalid> {
        limits::check("the text of a search", text.len(), limits::SEARCH)?;
        let (mut words, mut prefix, mut span) = (words_of(text), Vec::new(), KeySpan::default());
        match words.pop() {
            Some(last) => encode_text(&last, &mut prefix),
            None => span.end_before(Some(Vec::new())),
        }
        let mut whole: Vec<_> = words.iter().map(encode_key).collect();
        whole.sort_unstable_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        whole.dedup();
        if whole.is_empty() {
            span.keep_prefix(prefix.clone());
        }
        Ok((Self { whole, prefix }, span))
    }

    /// If not, it is a plain scan of the entries under the prefix.
    pub fn is_in_key_order(&self) -> bool {
        !self.whole.is_empty()
    }

    /// The entries of its longest word, of which every row that it finds has one.
    pub fn watched_span(&self) -> KeySpan {
        let longest = self.whole.first().filter(|word| word.len() > self.prefix.len());
        KeySpan::default().under(longest.unwrap_or(&self.prefix))
    }

    /// Whether to give a row with these sorted words at this place. A scan of the prefix may meet
    /// it under several, and gives it under the first.
    pub fn matches(&self, hit: &Hit, words: &[Vec<u8>]) -> bool {
        let Some(first) = words.iter().find(|word| word.starts_with(&self.prefix)) else {
            return false;
        };
        match self.is_in_key_order() {
            true => self.whole.iter().all(|word| words.binary_search(word).is_ok()),
            false => hit.place.starts_with(first),
        }
    }

    /// Offers every row in a span of keys that may match, in order, with its key as its place.
    pub async fn run(
        &self,
        snapshot: &ViewSnapshot,
        index: Option<u8>,
        mut keys: KeySpan,
        collector: &mut Collector<'_>,
    ) -> Result<(), Error> {
        let mut stride = FIRST_STRIDE;
        loop {
            for word in &self.whole {
                let mut scanner = Scanner::new(snapshot, index, keys.under(word), stride);
                for _ in 0..stride {
                    let Some(scanned) = scanner.next().await? else { return Ok(()) };
                    keys.pass(scanned.hit.key.clone());
                    if collector.offer(at_its_key(scanned))?.is_break() {
                        return Ok(());
                    }
                }
            }
            if stride <= MOST_SORTED
                && let Some(rows) = self.all_under_prefix(snapshot, index, &keys, stride).await?
            {
                for scanned in rows {
                    if collector.offer(scanned)?.is_break() {
                        break;
                    }
                }
                return Ok(());
            }
            stride = stride.saturating_mul(2);
        }
    }

    /// The rows of `keys` that have the prefix, in order, unless it has more than `most` entries.
    async fn all_under_prefix(
        &self,
        snapshot: &ViewSnapshot,
        index: Option<u8>,
        keys: &KeySpan,
        most: usize,
    ) -> Result<Option<Vec<Scanned>>, Error> {
        let span = KeySpan::default().under(&self.prefix);
        let (mut scanner, mut rows) = (Scanner::new(snapshot, index, span, most + 1), Vec::new());
        while let Some(scanned) = scanner.next().await? {
            if rows.len() == most {
                return Ok(None);
            }
            rows.push(at_its_key(scanned));
        }
        rows.retain(|row| keys.contains(&row.hit.key));
        rows.sort_by(|a, b| a.hit.key.cmp(&b.hit.key).then(a.is_replaced.cmp(&b.is_replaced)));
        rows.dedup_by(|later, first| later.hit.key == first.hit.key);
        if keys.descending {
            rows.reverse();
        }
        Ok(Some(rows))
    }
}

fn at_its_key(mut scanned: Scanned) -> Scanned {
    scanned.hit.place.clone_from(&scanned.hit.key);
    scanned
}
