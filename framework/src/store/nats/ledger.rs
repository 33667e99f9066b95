//! The record of which messages purges have removed, by which any other gap is known as a loss.
//!
//! To the server a purged message and a lost one look the same. So each purge first stores an
//! *entry* in the journal itself, where a backup cannot part the two. An entry is an atomic batch:
//! a list of sequences for each *block* of the journal that it touches, and then a [`LedgerTotal`].
//! Its subjects have one token, which no entity's has.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use async_nats::HeaderMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::api::StoredMessage;
use super::journal::MESSAGES_PER_READ;
use super::part::{self, AppendPart};
use super::retry::Retry;
use super::stream::{ALL, Stream};
use super::write::{OutgoingMessage, Written, expecting};
use crate::store::framing::{decode_record, encode_record};
use crate::store::{StoreError, StoreErrorKind};

/// The first format in which a journal may have gaps.
pub(super) const FORMAT: u32 = 2;
/// The token of the totals' subject, with which those of the blocks' subjects start.
pub(super) const TOTALS: &str = "purged";
/// The sequences in a block. A list of all of them fits in a message.
const SEQUENCES_PER_BLOCK: u64 = 1 << 18;
/// At 32 KiB each.
const BLOCKS_CACHED: usize = 64;
const BLOCKS_PER_ENTRY: usize = 32;
const PAGE_BYTES: usize = 1024 * 1024;

/// The last message of an entry.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LedgerTotal {
    /// How many sequences this entry and all earlier ones list.
    pub purged: u64,
    /// The stream's last sequence, at some time after the previous entry was stored.
    seen: u64,
    /// The last message with commits at that time.
    end: u64,
}

/// The sequences that one entry adds to one block.
#[derive(Serialize, Deserialize)]
struct BlockAddition {
    /// The sequence of the block's previous list, or 0.
    previous: u64,
    /// The distance of each sequence from the one before, or from the block's start.
    steps: Vec<u32>,
}

#[derive(Clone)]
struct LedgerBlock {
    number: u64,
    /// The sequence of the last list that `bits` reflect, or 0.
    through: u64,
    bits: Vec<u64>,
}

impl LedgerBlock {
    fn has(&self, sequence: u64) -> bool {
        self.bits[(sequence % SEQUENCES_PER_BLOCK / 64) as usize] >> (sequence % 64) & 1 == 1
    }

    fn take_in(&mut self, list: &BlockAddition) -> Option<()> {
        let mut offset = 0_u32;
        for &step in &list.steps {
            offset = offset.checked_add(step)?;
            *self.bits.get_mut(offset as usize / 64)? |= 1 << (offset % 64);
        }
        Some(())
    }
}

/// The blocks that were read last.
#[derive(Default)]
pub(super) struct PurgeLedger(Mutex<VecDeque<Arc<LedgerBlock>>>);

impl PurgeLedger {
    /// Fails unless a purge has listed each of these sequences.
    pub async fn check_purged(&self, stream: &Stream, gap: Range<u64>) -> Result<(), StoreError> {
        let mut from = gap.start;
        while from < gap.end {
            let number = from / SEQUENCES_PER_BLOCK;
            let within = from..gap.end.min((number + 1).saturating_mul(SEQUENCES_PER_BLOCK));
            let unlisted =
                |block: &LedgerBlock| within.clone().find(|&sequence| !block.has(sequence));
            if self.cached(number).is_none_or(|block| unlisted(&block).is_some())
                && let Some(lost) = unlisted(&*self.current(stream, number).await?)
            {
                return Err(stream.missing(lost));
            }
            from = within.end;
        }
        Ok(())
    }

    /// Durably lists these sequences. One that is listed already is not counted again.
    pub async fn add(&self, stream: &Stream, mut sequences: Vec<u64>) -> Result<(), StoreError> {
        sequences.sort_unstable();
        sequences.dedup();
        let blocks = Vec::from_iter(
            sequences.chunk_by(|a, b| a / SEQUENCES_PER_BLOCK == b / SEQUENCES_PER_BLOCK),
        );
        for blocks in blocks.chunks(BLOCKS_PER_ENTRY) {
            Retry::new().run(|| self.try_add(stream, blocks)).await?;
        }
        Ok(())
    }

    /// The entry is conditional on the previous total, which is read before all that it rests on.
    async fn try_add(&self, stream: &Stream, blocks: &[&[u64]]) -> Result<(), StoreError> {
        let totals = stream.subject(TOTALS);
        let (previous, mut total) = match stream.last_for_sure(&totals).await? {
            Some(last) => (last.sequence, decode(stream, &last)?),
            None => (0, LedgerTotal::default()),
        };
        let mut messages = Vec::new();
        for sequences in blocks {
            let block = self.current(stream, sequences[0] / SEQUENCES_PER_BLOCK).await?;
            let mut reached = block.number * SEQUENCES_PER_BLOCK;
            let new = sequences.iter().filter(|&&sequence| !block.has(sequence));
            let steps = new.map(|&next| (next - std::mem::replace(&mut reached, next)) as u32);
            let list = BlockAddition { previous: block.through, steps: steps.collect() };
            if !list.steps.is_empty() {
                total.purged += list.steps.len() as u64;
                let (subject, data) =
                    (subject_of(stream, block.number), encode_record(&list).into());
                messages.push(OutgoingMessage { subject, headers: HeaderMap::new(), data });
            }
        }
        if messages.is_empty() {
            return Ok(());
        }
        let last = stream.last_for_sure(ALL).await?.ok_or_else(|| stream.gone())?;
        (total.seen, total.end) = (last.sequence, end_at(stream, &last)?);
        let data = encode_record(&total).into();
        messages.push(OutgoingMessage { subject: totals, headers: expecting(previous), data });
        let of = messages.len() as u64;
        for (number, message) in (1..).zip(&mut messages) {
            message.headers.insert(part::HEADER, AppendPart { number, of }.to_string());
        }
        match stream.write(&messages, Retry::new()).await {
            Written::At(_) => Ok(()),
            Written::Conflict { .. } => {
                Err(stream.error(StoreErrorKind::Unavailable, "is busy with other purges"))
            }
            Written::Refused(error) | Written::Unknown(error) => Err(error),
        }
    }

    fn cached(&self, number: u64) -> Option<Arc<LedgerBlock>> {
        self.0.lock().iter().find(|block| block.number == number).cloned()
    }

    /// A block with all the lists that the leader has.
    async fn current(&self, stream: &Stream, number: u64) -> Result<Arc<LedgerBlock>, StoreError> {
        let empty = || {
            Arc::new(LedgerBlock {
                number,
                through: 0,
                bits: vec![0; SEQUENCES_PER_BLOCK as usize / 64],
            })
        };
        let (mut block, subject) =
            (self.cached(number).unwrap_or_else(empty), subject_of(stream, number));
        let Some(last) = stream.last_for_sure(&subject).await? else { return Ok(block) };
        while block.through < last.sequence {
            let from = block.through + 1;
            let page = stream.range(&subject, from, last.clone(), MESSAGES_PER_READ, PAGE_BYTES);
            let block = Arc::make_mut(&mut block);
            for message in page.await? {
                let list: BlockAddition = decode(stream, &message)?;
                if list.previous != block.through {
                    return Err(stream.missing(list.previous));
                }
                block.take_in(&list).ok_or_else(|| stream.unreadable(&message))?;
                block.through = message.sequence;
            }
        }
        let mut cache = self.0.lock();
        cache.retain(|other| other.number != number);
        cache.truncate(BLOCKS_CACHED - 1);
        cache.push_front(block.clone());
        Ok(block)
    }
}

/// Whether a message is part of an entry.
pub(super) fn owns(stream: &Stream, message: &StoredMessage) -> bool {
    let token = message.subject.strip_prefix(&stream.prefix);
    token.is_some_and(|token| token.starts_with(TOTALS) && !token.contains('.'))
}

/// The sequence of the last message with commits, in a stream that ends in `last`.
pub(super) fn end_at(stream: &Stream, last: &StoredMessage) -> Result<u64, StoreError> {
    if !owns(stream, last) {
        return Ok(last.sequence);
    }
    let LedgerTotal { seen, end, .. } = decode(stream, last)?;
    let before = last.sequence.saturating_sub(last.part.map_or(1, |part| part.number));
    // No other entry can have come after `seen`, so whatever did is an append.
    Ok(if before > seen { before } else { end })
}

pub(super) fn decode<T: DeserializeOwned>(
    stream: &Stream,
    message: &StoredMessage,
) -> Result<T, StoreError> {
    decode_record(&message.data).map(|(record, _)| record).map_err(|_| stream.unreadable(message))
}

fn subject_of(stream: &Stream, block: u64) -> String {
    stream.subject(format_args!("{TOTALS}-{block}"))
}
