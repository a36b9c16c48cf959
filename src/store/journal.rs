//! A profile's file: one record for each run that learned something. `docs/store.md` gives the format, which lasts
//! from one version of dbt to the next.

use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::profile::{Block, ImageProfile, Place};
use crate::ir::Mode;

const MAGIC: [u8; 8] = *b"dbt-prof";
const VERSION: u32 = 1;
const IS_ROOT: u8 = 1;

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
struct Counts {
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

pub fn encode(profile: &ImageProfile) -> Vec<u8> {
    let counts = Counts {
        blocks: (profile.blocks.len() as u32).into(),
        branches: (profile.branches.len() as u32).into(),
    };
    let mut body = counts.as_bytes().to_vec();
    for (place, block) in &profile.blocks {
        let (mode, flags) = (place.mode.bits(), if block.is_root { IS_ROOT } else { 0 });
        body.extend(
            BlockRow { offset: place.offset.into(), runs: block.runs.into(), mode, flags }
                .as_bytes(),
        );
    }
    for (offset, counts) in &profile.branches {
        body.extend(
            BranchRow { offset: (*offset).into(), counts: counts.map(U32::new) }.as_bytes(),
        );
    }
    body.extend(profile.path.as_bytes());
    frame(&body)
}

pub(super) fn frame(body: &[u8]) -> Vec<u8> {
    let (body_bytes, checksum) = ((body.len() as u32).into(), xxh3_64(body).into());
    [Frame { magic: MAGIC, version: VERSION.into(), body_bytes, checksum }.as_bytes(), body]
        .concat()
}

#[derive(Default)]
pub struct Journal {
    pub runs: Vec<ImageProfile>,
    /// Whether any bytes were not part of a record of a known version.
    pub is_damaged: bool,
}

/// Passes over what it cannot read, such as the half of a record that a killed process left.
pub fn decode(mut bytes: &[u8]) -> Journal {
    let mut journal = Journal::default();
    // A record that was cut short can be made whole by the first bytes of the next, so a search starts inside it.
    let mut latest_record = None;
    while !bytes.is_empty() {
        if let Some((run, rest)) = decode_record(bytes) {
            journal.runs.push(run);
            (latest_record, bytes) = (Some(bytes), rest);
        } else {
            journal.is_damaged = true;
            bytes = &latest_record.take().unwrap_or(bytes)[1..];
        }
    }
    journal
}

fn decode_record(bytes: &[u8]) -> Option<(ImageProfile, &[u8])> {
    let (frame, rest) = Frame::ref_from_prefix(bytes).ok()?;
    let (body, rest) = rest.split_at_checked(frame.body_bytes.get() as usize)?;
    if frame.magic != MAGIC || frame.version != VERSION || frame.checksum != xxh3_64(body) {
        return None;
    }
    let (counts, body) = Counts::ref_from_prefix(body).ok()?;
    let (blocks, body) =
        <[BlockRow]>::ref_from_prefix_with_elems(body, counts.blocks.get() as usize).ok()?;
    let (branches, path) =
        <[BranchRow]>::ref_from_prefix_with_elems(body, counts.branches.get() as usize).ok()?;
    let block = |row: &BlockRow| {
        let place = Place { offset: row.offset.get(), mode: Mode::from_bits(row.mode) };
        (place, Block { runs: row.runs.get(), is_root: row.flags & IS_ROOT != 0 })
    };
    let profile = ImageProfile {
        path: String::from_utf8_lossy(path).into(),
        blocks: blocks.iter().map(block).collect(),
        branches: branches.iter().map(|row| (row.offset.get(), row.counts.map(U32::get))).collect(),
    };
    Some((profile, rest))
}
