//! Tags that were computed ahead of a reader: a priority queue by position, which spills to a
//! temporary file. It is a cache, so whatever it loses is computed again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::domain::Position;
use crate::store::{decode_record, encode_record};

/// The computed tags of each event in a commit.
pub(super) type Tags = Box<[Vec<String>]>;

const MOST_BYTES_IN_MEMORY: usize = 8 * 1024 * 1024;
/// A block is read back whole, so each spill adds at most this much to the memory in use.
const BLOCK_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct TagQueue {
    memory: BTreeMap<Position, Tags>,
    bytes: usize,
    /// Each spilled block's first position and offset, with its length.
    blocks: BTreeMap<(Position, u64), usize>,
    file: Arc<Mutex<Option<File>>>,
}

fn size(tags: &Tags) -> usize {
    let of_event = |tags: &Vec<String>| 40 + tags.iter().map(|tag| 40 + tag.len()).sum::<usize>();
    48 + tags.iter().map(of_event).sum::<usize>()
}

impl TagQueue {
    pub async fn push(&mut self, position: Position, tags: Tags) {
        self.insert(position, tags);
        if self.bytes > MOST_BYTES_IN_MEMORY {
            let memory = std::mem::take(&mut self.memory);
            self.bytes = 0;
            let blocks = self.with_file(|file| write_blocks(file, memory)).await;
            self.blocks.extend(blocks.unwrap_or_default());
        }
    }

    /// The tags at `position`, if it has them. It forgets all before that.
    pub async fn take(&mut self, position: Position) -> Option<Tags> {
        while let Some(block) = self.blocks.first_entry().filter(|block| block.key().0 <= position)
        {
            let ((_, offset), length) = block.remove_entry();
            let block = self.with_file(move |file| read_block(file, offset, length)).await;
            block.into_iter().flatten().for_each(|(position, tags)| self.insert(position, tags));
            if self.blocks.is_empty() {
                self.file = Arc::default();
            }
        }
        while let Some(first) = self.memory.first_entry().filter(|first| *first.key() <= position) {
            let (found, tags) = first.remove_entry();
            self.bytes -= size(&tags);
            if found == position {
                return Some(tags);
            }
        }
        None
    }

    fn insert(&mut self, position: Position, tags: Tags) {
        self.bytes += size(&tags);
        self.bytes -= self.memory.insert(position, tags).as_ref().map_or(0, size);
    }

    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut File) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let file = self.file.clone();
        let done = tokio::task::spawn_blocking(move || match &mut *file.lock() {
            Some(file) => work(file),
            none => work(none.insert(tempfile::tempfile()?)),
        });
        let warn = |error: &io::Error| {
            tracing::warn!(%error, "without a temporary file, computing tags again takes longer");
        };
        done.await.ok()?.inspect_err(warn).ok()
    }
}

fn write_blocks(
    file: &mut File,
    sorted: BTreeMap<Position, Tags>,
) -> io::Result<BTreeMap<(Position, u64), usize>> {
    let (mut blocks, mut sorted) = (BTreeMap::new(), sorted.into_iter().peekable());
    while let Some(&(first, _)) = sorted.peek() {
        let (mut block, mut bytes) = (Vec::new(), 0);
        while let Some(item) = sorted.next_if(|_| bytes < BLOCK_BYTES) {
            bytes += size(&item.1);
            block.push(item);
        }
        let (offset, encoded) = (file.seek(SeekFrom::End(0))?, encode_record(&block));
        file.write_all(&encoded)?;
        blocks.insert((first, offset), encoded.len());
    }
    Ok(blocks)
}

fn read_block(file: &mut File, offset: u64, length: usize) -> io::Result<Vec<(Position, Tags)>> {
    let mut encoded = vec![0; length];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut encoded)?;
    decode_record(&encoded).map(|(block, _)| block).map_err(io::Error::other)
}
