//! A profile's file: one record for each run that learned something new.
//!
//! `docs/store-internals.md` gives the format, which lasts from one version of dbt to the next.

use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::profile::{Block, Counts, Place};
use crate::ir::Mode;
use crate::translate::{Favourite, Guarantees};

const MAGIC: [u8; 8] = *b"dbt-prof";
const VERSION: u32 = 2;
/// Its records lack the table of favourites.
const FIRST_VERSION: u32 = 1;
/// A block's flags hold this bit, then [`Guarantees`], and then the code of a vector length.
const IS_ROOT: u8 = 1;
const NEEDS_SHIFT: u32 = 1;
const LENGTH_SHIFT: u32 = 3;
const LENGTH_MASK: u8 = 0b111;
/// The flag of a row that is no block, but a place that packed code has rolled back to.
const IS_ROLLBACK: u8 = 1 << 6;
/// The offset of the row that only carries the guarantees. No instruction has it.
const NOWHERE: u32 = u32::MAX;
/// A record that was cut short claims the bytes after it, which are then hashed again. A file full
/// of such heads would take quadratic time, so a reader hashes at most this many times its size.
const MOST_HASHINGS: usize = 64;

/// About how much of a profile one block takes up, with its branch.
pub const BYTES_PER_BLOCK: u64 = 18;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Frame {
    magic: [u8; 8],
    version: U32,
    body_bytes: U32,
    checksum: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Lengths {
    blocks: U32,
    branches: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct BlockRow {
    offset: U32,
    runs: U32,
    mode: u8,
    flags: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct BranchRow {
    offset: U32,
    counts: [U32; 2],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct FavouriteRow {
    offset: U32,
    distance: I32,
    hits: U32,
    runs: U32,
}

pub fn encode(run: &Counts) -> Vec<u8> {
    let block_rows = run.blocks.len() + run.rollbacks.len() + usize::from(!run.needs.is_empty());
    let lengths = Lengths {
        blocks: (block_rows as u32).into(),
        branches: (run.branches.len() as u32).into(),
    };
    let rows = block_rows * size_of::<BlockRow>() + run.branches.len() * size_of::<BranchRow>();
    let mut body = Vec::with_capacity(rows + run.path.len() + size_of::<Frame>());
    body.extend(lengths.as_bytes());
    let mut add_block = |offset: u32, runs: u32, mode, flags| {
        body.extend(BlockRow { offset: offset.into(), runs: runs.into(), mode, flags }.as_bytes())
    };
    for (place, block) in &run.blocks {
        let length = place.mode.granules().map_or(0, |granules| granules.ilog2() as u8 + 1);
        let flags = length << LENGTH_SHIFT | if block.is_root { IS_ROOT } else { 0 };
        add_block(place.offset, block.runs, place.mode.bits(), flags);
    }
    run.rollbacks.iter().for_each(|offset| add_block(*offset, 0, 0, IS_ROLLBACK));
    if !run.needs.is_empty() {
        add_block(NOWHERE, 0, 0, run.needs.bits() << NEEDS_SHIFT);
    }
    for (offset, counts) in &run.branches {
        let row = BranchRow { offset: (*offset).into(), counts: counts.map(U32::new) };
        body.extend(row.as_bytes());
    }
    body.extend(U32::new(run.favourites.len() as u32).as_bytes());
    for &(offset, Favourite { distance, hits, runs }) in &run.favourites {
        let [offset, hits, runs] = [offset, hits, runs].map(U32::new);
        body.extend(FavouriteRow { offset, distance: distance.into(), hits, runs }.as_bytes());
    }
    body.extend(run.path.as_bytes());
    frame(&body)
}

pub(super) fn frame(body: &[u8]) -> Vec<u8> {
    let (body_bytes, checksum) = ((body.len() as u32).into(), xxh3_64(body).into());
    [Frame { magic: MAGIC, version: VERSION.into(), body_bytes, checksum }.as_bytes(), body]
        .concat()
}

#[derive(Default)]
pub struct Journal {
    pub runs: Vec<Counts>,
    /// Whether any bytes were not part of a record of a known version.
    pub is_damaged: bool,
}

/// Passes over what it cannot read, such as the half of a record that a killed process left.
pub fn decode(mut bytes: &[u8]) -> Journal {
    let mut journal = Journal::default();
    // The first bytes of a record can happen to complete the one before, which was cut short. So
    // the search for the next record starts inside the last good one.
    let mut latest_record = None;
    let mut allowance = MOST_HASHINGS * bytes.len();
    while !bytes.is_empty() {
        if let Some((run, rest)) = decode_record(bytes, &mut allowance) {
            journal.runs.push(run);
            (latest_record, bytes) = (Some(bytes), rest);
        } else {
            journal.is_damaged = true;
            bytes = &latest_record.take().unwrap_or(bytes)[1..];
        }
    }
    journal
}

/// `allowance` is how many more bytes may be hashed.
fn decode_record<'a>(bytes: &'a [u8], allowance: &mut usize) -> Option<(Counts, &'a [u8])> {
    let (frame, rest) = Frame::ref_from_prefix(bytes).ok()?;
    let (body, rest) = rest.split_at_checked(frame.body_bytes.get() as usize)?;
    let is_known = (FIRST_VERSION..=VERSION).contains(&frame.version.get());
    let has_head = frame.magic == MAGIC && is_known;
    *allowance = allowance.checked_sub(body.len()).filter(|_| has_head)?;
    if frame.checksum != xxh3_64(body) {
        return None;
    }
    let (counts, body) = Lengths::ref_from_prefix(body).ok()?;
    let (blocks, body) =
        <[BlockRow]>::ref_from_prefix_with_elems(body, counts.blocks.get() as usize).ok()?;
    let (branches, body) =
        <[BranchRow]>::ref_from_prefix_with_elems(body, counts.branches.get() as usize).ok()?;
    let (count, body) = match frame.version.get() {
        FIRST_VERSION => (U32::ZERO, body),
        _ => U32::read_from_prefix(body).ok()?,
    };
    let (favourites, path) =
        <[FavouriteRow]>::ref_from_prefix_with_elems(body, count.get() as usize).ok()?;
    let favourite = |row: &FavouriteRow| {
        let (distance, hits, runs) = (row.distance.get(), row.hits.get(), row.runs.get());
        (row.offset.get(), Favourite { distance, hits, runs })
    };
    let block = |row: &BlockRow| {
        let granules =
            (row.flags >> LENGTH_SHIFT & LENGTH_MASK).checked_sub(1).map(|log2| 1 << log2);
        let mode = Mode::from_bits(row.mode).with_granules(granules);
        let place = Place { offset: row.offset.get(), mode };
        (place, Block { runs: row.runs.get(), is_root: row.flags & IS_ROOT != 0 })
    };
    let needs = |row: &BlockRow| Guarantees::from_bits_truncate(row.flags >> NEEDS_SHIFT);
    let is_rollback = |row: &&BlockRow| row.flags & IS_ROLLBACK != 0;
    let is_block = |row: &&BlockRow| needs(row).is_empty() && !is_rollback(row);
    let profile = Counts {
        needs: blocks.iter().map(needs).collect(),
        path: String::from_utf8_lossy(path).into(),
        blocks: blocks.iter().filter(is_block).map(block).collect(),
        rollbacks: blocks.iter().filter(is_rollback).map(|row| row.offset.get()).collect(),
        branches: branches.iter().map(|row| (row.offset.get(), row.counts.map(U32::get))).collect(),
        favourites: favourites.iter().map(favourite).collect(),
    };
    Some((profile, rest))
}
