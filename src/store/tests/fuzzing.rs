//! The store's files under random damage, and profiles that no run would write.

use std::fs::{self, File};
use std::io::ErrorKind;

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_128;

use super::*;
use crate::fuzz;
use crate::store::code::Header;

fn random_profile(rng: &mut Rng) -> Counts {
    let offset = |rng: &mut Rng| {
        if rng.u8(..16) == 0 { rng.u32(..) } else { rng.u32(..TEXT.len() as u32) & !3 }
    };
    let count = |rng: &mut Rng| [0, 1, rng.u32(..2000), u32::MAX][rng.usize(..4)];
    let mut profile = Counts::default();
    for _ in 0..rng.usize(1..200) {
        let mode = Mode::from_bits(if rng.u8(..8) == 0 { rng.u8(..) } else { 0 });
        let block = Block { runs: count(rng), is_root: rng.u8(..8) == 0 };
        profile.blocks.push((Place { offset: offset(rng), mode }, block));
        profile.branches.push((offset(rng), [count(rng), count(rng)]));
        let distance = offset(rng).wrapping_sub(offset(rng)).cast_signed();
        let favourite = Favourite { distance, hits: count(rng), runs: count(rng) };
        profile.favourites.push((offset(rng), favourite));
    }
    profile.rollbacks.extend((0..rng.u8(..3)).map(|_| offset(rng)));
    profile
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes.insert(at, rng.u8(..)),
        _ => bytes.iter_mut().skip(at).take(rng.usize(1..64)).for_each(|byte| *byte = !*byte),
    }
}

/// Gives one aligned field of four bytes a value near its own, or near some edge.
fn falsify(rng: &mut Rng, part: &mut [u8]) {
    let at = rng.usize(..part.len() / 4) * 4;
    let field: &mut [u8; 4] = part[at..].first_chunk_mut().unwrap();
    let near = u32::from_le_bytes(*field).wrapping_add_signed(rng.i32(-8..=8) << rng.u32(..8));
    let values = [near, near, 0, 1 << rng.u32(..32), u32::MAX];
    *field = rng.choice(values).unwrap().to_le_bytes();
}

/// A store with a profile and code, and the file of that code.
fn built(slot: u64) -> (Fixture, PathBuf) {
    let mut fixture = Fixture::new(slot);
    let blocks = Vec::from_iter((0x100..0x280).step_by(0x20).map(|offset| (offset, 40, true)));
    fixture.learn(profile(&blocks, &[]));
    let path = fixture.file(|kind| matches!(kind, Kind::Code(_)));
    (fixture, path)
}

#[test]
fn damage_to_a_record_loses_only_that_record() {
    fuzz::run(300, |rng| {
        let runs = ["a", "b", "c"].map(|path| Counts { path: path.into(), ..random_profile(rng) });
        let mut records = runs.each_ref().map(journal::encode);
        let whole = records[1].clone();
        match rng.u8(..8) {
            0 => records[1].insert(0, rng.u8(..)),
            _ => damage(rng, &mut records[1]),
        }
        let file = records.concat();
        // A byte that is put in at a record's edge leaves the record whole.
        let survives = file.windows(whole.len()).any(|bytes| bytes == whole);
        let expected = runs.iter().filter(|run| run.path != "b" || survives);
        assert!(journal::decode(&file).runs.iter().eq(expected));
        survives
    });
}

#[test]
fn a_record_with_a_right_checksum_and_a_random_body_is_read_or_refused() {
    fuzz::run(2000, |rng| {
        let length = rng.usize(..100);
        let body =
            Vec::from_iter((0..length).map(|_| if rng.u8(..4) == 0 { rng.u8(..) } else { 0 }));
        let journal = journal::decode(&journal::frame(&body));
        assert_eq!(journal.runs.len(), usize::from(!journal.is_damaged));
        !journal.is_damaged
    });
}

/// To try each head would be to hash 250 GB.
#[test]
fn a_profile_that_is_full_of_heads_is_passed_over() {
    const BYTES: usize = 5 << 20;
    let (head, record) =
        (&journal::frame(&vec![0; BYTES / 2])[..24], journal::encode(&Counts::default()));
    let journal = journal::decode(&[record, head.repeat(BYTES / head.len())].concat());
    assert!(journal.is_damaged && journal.runs.len() == 1);
}

/// A root that is no instruction is refused.
#[test]
fn any_profile_gives_code_for_each_of_its_roots() {
    fuzz::run(40, |rng| {
        let mut has_stray_root = false;
        let (mut fixture, runs) = (Fixture::new(0), [(); 2].map(|()| random_profile(rng)));
        runs.iter().for_each(|run| fixture.learn(run.clone()));
        let code = fixture.attach().unwrap().code.unwrap();
        for (place, _) in runs.iter().flat_map(|run| &run.blocks).filter(|(_, block)| block.is_root)
        {
            let found = code.find(*place).map(|host| code.code_map().locate(host).unwrap().entry);
            let is_instruction =
                place.offset.is_multiple_of(4) && place.offset as usize + 4 <= TEXT.len();
            assert_eq!(found, is_instruction.then(|| fixture.start + place.offset.into()));
            has_stray_root |= !is_instruction;
        }
        !has_stray_root
    });
}

#[test]
fn damaged_code_is_never_mapped() {
    let (mut fixture, path) = built(1);
    let whole = fs::read(&path).unwrap();
    fixture.store.settings.may_write = false;
    fuzz::run(500, |rng| {
        let mut bytes = whole.clone();
        (0..rng.u8(..8).min(1)).for_each(|_| damage(rng, &mut bytes));
        fs::write(&path, &bytes).unwrap();
        let is_mapped = fixture.attach().is_some_and(|image| image.code.is_some());
        assert_eq!(is_mapped, bytes == whole);
        is_mapped
    });
}

/// Such a file is trusted to run, but what reads it and adds to it must stay within it.
#[test]
fn code_with_a_right_checksum_and_false_tables_is_extended_or_replaced() {
    let (mut fixture, path) = built(20);
    let (whole, name) = (fs::read(&path).unwrap(), fixture.attach().unwrap().known.name);
    let tables = Header::of_whole(&whole, name).unwrap().tables();
    let header = 2 * size_of::<u128>()..size_of::<Header>().min(128);
    let parts = [header, tables.records, tables.slots, tables.links, tables.provenances];
    let profile_path = fixture.file(|kind| kind == Kind::Profile);
    let first_profile = fs::read(&profile_path).unwrap();
    fuzz::run(200, |rng| {
        let mut bytes = whole.clone();
        for _ in 0..rng.u8(1..4) {
            let part = rng.choice(&parts).unwrap().clone();
            falsify(rng, &mut bytes[part]);
        }
        let (checksum, rest) = bytes.split_at_mut(size_of::<u128>());
        checksum.copy_from_slice(xxh3_128(rest).as_bytes());
        fs::remove_file(&path).and_then(|()| fs::write(&path, &bytes)).unwrap();
        fs::write(&profile_path, &first_profile).unwrap();
        let is_accepted = assembly::Assembly::parse(bytes, name, fixture.store.cpu()).is_some();
        fixture.learn(profile(&[(0x300, 1, true)], &[]));
        assert!(fixture.attach().unwrap().code.unwrap().find(place(0x300)).is_some());
        is_accepted
    });
}

#[test]
fn an_import_takes_only_whole_files_or_is_refused() {
    let (source, _) = built(21);
    let path = source.folder.path().join("export");
    travel::export(Some(&source.store.home().unwrap().folder), &File::create(&path).unwrap())
        .unwrap();
    let whole = fs::read(&path).unwrap();
    let table = u64::from_le_bytes(*whole[whole.len() - 32..].first_chunk().unwrap()) as usize;
    let rows = (table..whole.len()).step_by(48).map(|start| start..whole.len().min(start + 48));
    let taken_rows =
        Vec::from_iter(rows.filter(|row| whole[row.clone()].iter().any(|byte| *byte != 0)));
    fuzz::run(300, |rng| {
        let (mut bytes, row) = (whole.clone(), rng.choice(&taken_rows).unwrap().clone());
        match rng.u8(..4) {
            0 => damage(rng, &mut bytes),
            1 => bytes.copy_within(row, table + 48 * rng.usize(..8)),
            _ => falsify(rng, &mut bytes[row]),
        }
        fs::write(&path, &bytes).unwrap();
        let target = TempDir::new().unwrap();
        let folder = Folder::create(&target.path().join("store"), folder::PRIVATE_FOLDER).unwrap();
        let moved = travel::import(&path, &folder, u64::MAX);
        assert!(upkeep::verify(&folder).unwrap().iter().all(|(_, result)| result.is_ok()));
        assert!(upkeep::list(&folder).unwrap().values().all(|image| image.refusal.is_none()));
        match &moved {
            Ok(moved) => assert!(moved.bytes <= bytes.len() as u64),
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidData),
        }
        moved.is_ok()
    });
}
