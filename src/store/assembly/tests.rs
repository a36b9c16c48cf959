//! Made-up regions for many CPUs go into one file. No code is run.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::address::GuestAddr;
use crate::guest::model::{CpuModel, Feature, MODELS, Recorder};
use crate::guest::scalable::VectorLength;
use crate::host::code::Link;
use crate::host::runtime::THUNK_BYTES;
use crate::ir::Mode;
use crate::store::name::{Digest, Kind};
use crate::translate::Guarantees;

const ENTRIES: u32 = 24;
/// Each region has one link, whose field and stub are at these offsets.
const FIELD: u32 = 4;
const STUB: u32 = 8;

fn place(index: u32) -> Place {
    Place { offset: index * 4, mode: Mode::DEFAULT }
}

fn random_region(rng: &mut Rng, index: u32, text: &Contents, recorder: &Recorder) -> Built {
    match rng.u8(..6) {
        0 => _ = recorder.cpu.has(Feature::Bti),
        1 => _ = recorder.cpu.starting_length(),
        2 => _ = recorder.cpu.midr(),
        _ => {}
    }
    let target = text.address(place(rng.u32(..ENTRIES)).offset);
    Built {
        entry: place(index),
        dependence: recorder.take(),
        speculation: [0; 2],
        is_hot: rng.bool(),
        code: vec![0; Code::ALIGNMENT],
        relocations: Vec::new(),
        links: vec![Link { offset: FIELD, stub: STUB, target }],
        safepoints: Vec::new(),
    }
}

/// Whether a link leads to `wanted` under a binding: directly, or through one of its thunks.
fn leads_to(file: &[u8], header: &Header, binding: usize, field: u32, wanted: u32) -> bool {
    let (field, wanted) = (HostAddr(field as usize), HostAddr(wanted as usize));
    let word = u32::read_from_prefix(&file[field.0..]).unwrap().0;
    let is_aimed_at = |place| runtime::link_word(word, field, place) == Some(word);
    let [mapped, own] = [0, binding].map(|binding| header.thunks_of(binding).unwrap());
    let mut thunks = (0..header.thunk_bytes as usize).step_by(THUNK_BYTES);
    is_aimed_at(wanted)
        || thunks.any(|offset| {
            let at = HostAddr(mapped + offset);
            is_aimed_at(at)
                && file[own + offset..].starts_with(&runtime::thunk(at, wanted).unwrap())
        })
}

/// `added` has every region so far, by the offset of its code.
fn check(file: &[u8], header: &Header, added: &BTreeMap<u32, (Provenance, Place)>) {
    let tables: Vec<Slot> = rows(&file[header.tables().slots]);
    let tables = tables.chunks(header.slots as usize);
    for (binding, (slots, Binding { cpu, .. })) in tables.zip(header.bindings()).enumerate() {
        let served = added.iter().filter(|(_, (made, _))| made.dependence.is_met_by(*cpu));
        let latest =
            BTreeMap::from_iter(served.map(|(code, (made, _))| (made.entry.into(), *code)));
        let taken = slots.iter().filter(|slot| slot.code != 0);
        let found =
            BTreeMap::<Place, _>::from_iter(taken.map(|slot| (slot.entry.into(), slot.code)));
        assert_eq!(found, latest);
        for code in latest.values() {
            let wanted = latest.get(&added[code].1).copied().unwrap_or(code + STUB);
            assert!(leads_to(file, header, binding, code + FIELD, wanted));
        }
    }
}

#[test]
fn each_cpu_gets_and_branches_to_the_latest_regions_that_serve_it() {
    let text =
        Contents { start: GuestAddr(0), is_fixed: true, bytes: vec![0; ENTRIES as usize * 4] };
    let name = Name::new(Digest(1), Kind::Profile);
    let at_length = |cpu: &'static CpuModel, log2: u32| {
        Recorder::new(cpu.with_lengths(VectorLength::of_bytes(16 << log2), None))
    };
    let (mut rng, mut has_been_full) = (Rng::with_seed(1), false);
    for _ in 0..crate::fuzz::cases(4) {
        let (mut file, mut added) = (Vec::new(), BTreeMap::new());
        for _ in 0..50 {
            let recorder = at_length(&MODELS[rng.usize(..MODELS.len())], rng.u32(..5));
            let cpu = recorder.cpu.answers();
            let new = || Assembly::new(Header::new(name, Guarantees::empty(), false), cpu);
            let mut assembly = Assembly::parse(file, name, cpu).unwrap_or_else(new);
            let indices = rng.choose_multiple(0..ENTRIES, 4).into_iter();
            let regions = indices.map(|index| random_region(&mut rng, index, &text, &recorder));
            assembly.add(&text, regions.collect());
            for (region, record) in assembly.records.iter().enumerate().skip(added.len()) {
                let target = assembly.links[region].target.into();
                added.insert(record.code, (assembly.provenances[region], target));
            }
            file = assembly.finish();
            let header = Header::of_whole(&file, name).unwrap();
            assert_eq!(header.binding_for(cpu), Some(header.bindings().len() - 1));
            assert!(header.bindings().len() > 1 || header.thunk_bytes == 0);
            has_been_full |= header.bindings().len() == MOST_BINDINGS && header.thunk_bytes > 0;
            check(&file, &header, &added);
        }
    }
    assert!(has_been_full);
}

#[test]
fn a_file_of_the_first_release_may_be_shorter_than_todays_header() {
    let name = Name::new(Digest(1), Kind::Profile);
    let rest = [name.hash().0.as_bytes(), &[0; 44]].concat();
    let file = [xxh3_128(&rest).as_bytes(), &rest].concat();
    assert!(Header::of_whole(&file, name).is_some());
    assert!((0..file.len()).all(|length| Header::of_whole(&file[..length], name).is_none()));
}
