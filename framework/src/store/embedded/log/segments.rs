//! Segments: files that hold the log's older chunks, at the same positions. A file never
//! changes, but after a purge a smaller one takes its name.
//!
//! ```text
//! segment = chunk*  entry*
//! entry   = u32 offset  u16 length  u32 check
//! ```
//!
//! A file's name gives its chunks' numbers, and it has an entry for each. The check ties the
//! chunk's own checksum to its number and its log, so a chunk counts only in its own place. Pages
//! of entries are cached, so reading a chunk mostly takes one call.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::chunk::{Chunk, FIRST_CHUNK, damage_at, position};
use crate::store::StoreError;
use crate::store::embedded::engine::{File, Files, SEGMENT_SUFFIX, io_error};

const DRAFT: &str = "segment.draft";
const ENTRY_BYTES: usize = 10;
const MOST_OPEN: usize = 64;
/// The cache takes 5 MB, and has the entries of up to 2 GiB of chunks.
const ENTRIES_PER_PAGE: u64 = 256;
const MOST_CACHED_PAGES: usize = 2048;
/// A draft is written in pieces of this size.
const WRITE_BYTES: usize = 256 * 1024;

pub struct Segments {
    files: Arc<dyn Files>,
    log: u128,
    /// The first chunk of each segment, and then the first that none holds.
    bounds: RwLock<Vec<u64>>,
    /// Written while a file is replaced, so that no reader mixes the old one with the new.
    replacing: RwLock<()>,
    /// Each segment has one of these places, which it shares with others.
    open: [Mutex<Option<Arc<Segment>>>; MOST_OPEN],
    /// The same for each page of entries.
    pages: Box<[Mutex<EntryPage>]>,
}

#[derive(Default)]
struct EntryPage {
    chunks: Range<u64>,
    entries: Vec<[u8; ENTRY_BYTES]>,
}

struct Segment {
    chunks: Range<u64>,
    file: Box<dyn File>,
    entries_at: u64,
}

fn name(chunks: &Range<u64>) -> String {
    format!("{:012}-{:012}{SEGMENT_SUFFIX}", chunks.start, chunks.end - 1)
}

fn chunks_of(file: &str) -> Option<Range<u64>> {
    let (first, last) = file.strip_suffix(SEGMENT_SUFFIX)?.split_once('-')?;
    let chunks = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    (!chunks.is_empty() && name(&chunks) == file).then_some(chunks)
}

impl Segments {
    pub fn open(files: Arc<dyn Files>, log: u128) -> Result<Self, StoreError> {
        let failed = |error| io_error(&files.path(""), error);
        let names = files.list().map_err(failed)?;
        let mut found: Vec<_> = names.iter().filter_map(|name| chunks_of(name)).collect();
        found.sort_unstable_by_key(|chunks| chunks.start);
        let (mut bounds, mut end) = (vec![FIRST_CHUNK], FIRST_CHUNK);
        for chunks in found {
            if chunks.start != end {
                let next = files.path(&name(&chunks));
                let what = format_args!("the segment before {} is missing", next.display());
                return Err(damage_at(position(end, 0), what));
            }
            end = chunks.end;
            bounds.push(end);
        }
        if names.iter().any(|name| name == DRAFT) {
            files.remove(DRAFT).map_err(failed)?;
        }
        // A killed process may have left a name that is only in the system's cache.
        files.sync().map_err(failed)?;
        let open = std::array::from_fn(|_| Mutex::default());
        let pages = (0..MOST_CACHED_PAGES).map(|_| Mutex::default()).collect();
        Ok(Self {
            files,
            log,
            bounds: RwLock::new(bounds),
            replacing: RwLock::default(),
            open,
            pages,
        })
    }

    /// The first chunk that no segment holds.
    pub fn end(&self) -> u64 {
        self.bounds.read().last().copied().unwrap_or(FIRST_CHUNK)
    }

    /// The bytes of chunks at which a segment is full.
    pub fn size(&self) -> usize {
        self.files.segment_size().min(1 << 30)
    }

    fn check(&self, chunk: &Chunk) -> [u8; 4] {
        let place = xxh3_64_with_seed(&self.log.to_le_bytes(), chunk.number);
        (place as u32 ^ chunk.checksum()).to_le_bytes()
    }

    /// The place among the open ones, and the chunks, of the segment that holds this chunk.
    fn find(&self, number: u64) -> Option<(usize, Range<u64>)> {
        let bounds = self.bounds.read();
        let above = bounds.partition_point(|&first| first <= number);
        Some((above % MOST_OPEN, *bounds.get(above.checked_sub(1)?)?..*bounds.get(above)?))
    }

    /// The chunks of the segment that holds this one.
    pub fn around(&self, number: u64) -> Option<Range<u64>> {
        self.find(number).map(|(_, chunks)| chunks)
    }

    pub fn file_size(&self, chunks: &Range<u64>) -> io::Result<u64> {
        self.files.open(&name(chunks), false)?.size()
    }

    /// The chunk with this number, if it belongs to a segment.
    pub fn chunk(&self, number: u64) -> Result<Option<Chunk>, StoreError> {
        let Some((place, chunks)) = self.find(number) else { return Ok(None) };
        let _held = self.replacing.read();
        let path = || self.files.path(&name(&chunks));
        let damaged = |what| damage_at(position(number, 0), format!("{} {what}", path().display()));
        match self.segment(place, &chunks).and_then(|segment| self.read(&segment, number)) {
            Ok(chunk) => chunk.ok_or_else(|| damaged("fails its checksum")).map(Some),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::NotFound => damaged("is missing"),
                io::ErrorKind::UnexpectedEof => damaged("is cut short"),
                _ => io_error(&path(), error),
            }),
        }
    }

    fn segment(&self, place: usize, chunks: &Range<u64>) -> io::Result<Arc<Segment>> {
        let known = self.open[place].lock().clone();
        if let Some(segment) = known.filter(|segment| segment.chunks == *chunks) {
            return Ok(segment);
        }
        let file = self.files.open(&name(chunks), false)?;
        let entries = (chunks.end - chunks.start).saturating_mul(ENTRY_BYTES as u64);
        let entries_at = file.size()?.checked_sub(entries).ok_or(io::ErrorKind::UnexpectedEof)?;
        let segment = Arc::new(Segment { chunks: chunks.clone(), file, entries_at });
        *self.open[place].lock() = Some(segment.clone());
        Ok(segment)
    }

    fn entry(&self, segment: &Segment, number: u64) -> io::Result<[u8; ENTRY_BYTES]> {
        let (Range { start, end }, page_number) =
            (segment.chunks.clone(), number / ENTRIES_PER_PAGE);
        let mut page = self.pages[page_number as usize % MOST_CACHED_PAGES].lock();
        if !page.chunks.contains(&number) {
            let first = page_number * ENTRIES_PER_PAGE;
            let chunks = first.max(start)..end.min(first + ENTRIES_PER_PAGE);
            let mut entries = vec![[0; ENTRY_BYTES]; (chunks.end - chunks.start) as usize];
            let at = segment.entries_at + (chunks.start - start) * ENTRY_BYTES as u64;
            segment.file.read_at(at, entries.as_flattened_mut())?;
            *page = EntryPage { chunks, entries };
        }
        Ok(page.entries[(number - page.chunks.start) as usize])
    }

    fn read(&self, segment: &Segment, number: u64) -> io::Result<Option<Chunk>> {
        let [o0, o1, o2, o3, l0, l1, check @ ..] = self.entry(segment, number)?;
        let mut bytes = vec![0; u16::from_le_bytes([l0, l1]).into()];
        segment.file.read_at(u32::from_le_bytes([o0, o1, o2, o3]).into(), &mut bytes)?;
        Ok(Chunk::decode(number, bytes).filter(|chunk| self.check(chunk) == check))
    }

    /// Makes a durable segment of the chunks from [`end`](Self::end) up to `end`. Only one thread
    /// may call it.
    pub fn seal(
        &self,
        end: u64,
        chunk: impl FnMut(u64) -> Result<Chunk, StoreError>,
    ) -> Result<(), StoreError> {
        let _span = tracing::debug_span!("seal").entered();
        let chunks = self.end()..end;
        let written = self.write_draft(chunks.clone(), chunk).and_then(|()| {
            let named = self.files.rename(DRAFT, &name(&chunks)).and_then(|()| self.files.sync());
            named.map_err(|error| io_error(&self.files.path(&name(&chunks)), error))
        });
        // After a failed sync, a later one of the same file would prove nothing.
        written.inspect_err(|_| drop(self.files.remove(DRAFT)))?;
        self.bounds.write().push(end);
        Ok(())
    }

    /// Durably replaces the segment of `chunks`. Only the thread that seals may call it.
    pub fn replace(
        &self,
        chunks: &Range<u64>,
        chunk: impl FnMut(u64) -> Result<Chunk, StoreError>,
    ) -> Result<(), StoreError> {
        let written = self.write_draft(chunks.clone(), chunk).and_then(|()| {
            let named = self.rename_over(chunks).and_then(|()| self.files.sync());
            named.map_err(|error| io_error(&self.files.path(&name(chunks)), error))
        });
        written.inspect_err(|_| drop(self.files.remove(DRAFT)))
    }

    fn rename_over(&self, chunks: &Range<u64>) -> io::Result<()> {
        // Freeing the old file's space is slow, and happens when this closes, after the lock.
        let _old = self.files.open(&name(chunks), false)?;
        let _held = self.replacing.write();
        if let Some((place, _)) = self.find(chunks.start) {
            *self.open[place].lock() = None;
        }
        for mut page in self.pages.iter().map(Mutex::lock) {
            if chunks.contains(&page.chunks.start) {
                *page = EntryPage::default();
            }
        }
        self.files.rename(DRAFT, &name(chunks))
    }

    fn write_draft(
        &self,
        numbers: Range<u64>,
        mut chunk: impl FnMut(u64) -> Result<Chunk, StoreError>,
    ) -> Result<(), StoreError> {
        let failed = |error| io_error(&self.files.path(DRAFT), error);
        let file = self.files.open(DRAFT, true).map_err(failed)?;
        if file.size().map_err(failed)? > 0 {
            return Err(failed(io::ErrorKind::AlreadyExists.into()));
        }
        let (mut piece, mut entries, mut written) = (Vec::new(), Vec::new(), 0);
        for number in numbers {
            let chunk = chunk(number)?;
            entries.extend(((written + piece.len()) as u32).to_le_bytes());
            entries.extend((chunk.encoded().len() as u16).to_le_bytes());
            entries.extend(self.check(&chunk));
            piece.extend_from_slice(chunk.encoded());
            if piece.len() >= WRITE_BYTES {
                file.write_at(written as u64, &piece).map_err(failed)?;
                written += piece.len();
                piece.clear();
            }
        }
        piece.extend(entries);
        file.write_at(written as u64, &piece).and_then(|()| file.sync()).map_err(failed)
    }

    /// Closes the files.
    pub fn close(&self) {
        self.open.iter().for_each(|place| *place.lock() = None);
    }
}
