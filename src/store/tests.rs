//! The store's files under random damage, and profiles that no run would write. No code is run.

use std::fs;

use fastrand::Rng;
use tempfile::TempDir;

use super::name::{Kind, Name};
use super::profile::Block;
use super::text::Contents;
use super::*;
use crate::fuzz;
use crate::guest::model::CpuModel;
use crate::ir::Mode;
use crate::regalloc::Policy;

/// A real program, headers and all, serves as a text.
const TEXT: &[u8] = include_bytes!("../../roms/mandelbrot");

fn place(offset: u32) -> Place {
    Place { offset, mode: Mode::DEFAULT }
}

fn profile(blocks: &[(u32, u32, bool)], branches: &[(u32, [u32; 2])]) -> ImageProfile {
    let blocks = blocks
        .iter()
        .map(|&(offset, runs, is_root)| (place(offset), Block { runs, is_root }))
        .collect();
    ImageProfile { path: String::new(), blocks, branches: branches.iter().copied().collect() }
}

fn random_profile(rng: &mut Rng) -> ImageProfile {
    let offset = |rng: &mut Rng| {
        if rng.u8(..16) == 0 { rng.u32(..) } else { rng.u32(..TEXT.len() as u32) & !3 }
    };
    let count = |rng: &mut Rng| [0, 1, rng.u32(..2000), u32::MAX][rng.usize(..4)];
    let mut profile = ImageProfile::default();
    for _ in 0..rng.usize(..200) {
        let mode = Mode::from_bits(if rng.u8(..8) == 0 { rng.u8(..) } else { 0 });
        profile.blocks.insert(
            Place { offset: offset(rng), mode },
            Block { runs: count(rng), is_root: rng.u8(..8) == 0 },
        );
        profile.branches.insert(offset(rng), [count(rng), count(rng)]);
    }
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

struct Fixture {
    folder: TempDir,
    store: Store,
    translator: Translator<NativeBackend>,
    /// The code goes below it, where nothing else is.
    start: GuestAddr,
}

impl Fixture {
    fn new(slot: u64) -> Self {
        let options =
            Options { cpu: CpuModel::DEFAULT, policy: Policy::LastUse, host_features: None };
        let (folder, translator) = (TempDir::new().unwrap(), Translator::new(&options).unwrap());
        let settings =
            Settings { folder: folder.path().join("store"), may_write: true, most_bytes: u64::MAX };
        let store = Store::new(settings, &options, translator.backend());
        Self { folder, store, translator, start: GuestAddr((8 + slot) << 32) }
    }

    fn attach(&mut self) -> Image {
        self.store.attach(&Text::provided(TEXT, "text"), self.start, &mut self.translator).unwrap()
    }

    fn learn(&mut self, run: ImageProfile) {
        let image = self.attach();
        self.store.save(&image, run);
    }

    fn file(&self, is_wanted: fn(Kind) -> bool) -> PathBuf {
        let folder = self.folder.path().join("store");
        let names = Folder::open(&folder).unwrap().names().unwrap();
        folder.join(names.iter().find(|name: &&Name| is_wanted(name.kind)).unwrap().to_string())
    }
}

#[test]
fn the_first_version_of_the_profile_is_still_read() {
    let journal = journal::decode(include_bytes!("sample-v1.profile"));
    let first = ImageProfile {
        path: "/bin/é".into(),
        ..profile(&[(0x40, 1, true), (0x58, 1000, false)], &[(0x64, [999, 1])])
    };
    let mut second = ImageProfile::default();
    second.blocks.insert(
        Place { offset: 0x58, mode: Mode::from_fpcr(1 << 24) },
        Block { runs: 7, is_root: true },
    );
    assert!(!journal.is_damaged);
    assert_eq!(journal.runs, [first, second]);
}

#[test]
fn damage_to_a_record_loses_only_that_record() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..fuzz::cases(300) {
        let runs = ["a", "b", "c"]
            .map(|path| ImageProfile { path: path.into(), ..random_profile(&mut rng) });
        let mut records = runs.each_ref().map(journal::encode);
        let whole = records[1].clone();
        damage(&mut rng, &mut records[1]);
        let journal = journal::decode(&records.concat());
        // A byte that is put in at a record's edge leaves the record whole.
        let survives = records.concat().windows(whole.len()).any(|bytes| bytes == whole);
        let expected = runs
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != 1 || survives)
            .map(|(_, run)| run);
        assert!(journal.runs.iter().eq(expected));
    }
}

#[test]
fn a_cut_record_that_the_next_completes_does_not_hide_it() {
    let runs = ["/bin/dbt", "/bin/sh"]
        .map(|path| ImageProfile { path: path.into(), ..ImageProfile::default() });
    let [first, second] = runs.each_ref().map(journal::encode);
    assert_eq!(
        journal::decode(&[first.strip_suffix(b"dbt").unwrap(), &second].concat()).runs,
        runs
    );
}

#[test]
fn a_record_with_a_right_checksum_and_a_random_body_is_read_or_refused() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..fuzz::cases(2000) {
        let body: Vec<u8> =
            (0..rng.usize(..100)).map(|_| if rng.u8(..4) == 0 { rng.u8(..) } else { 0 }).collect();
        let journal = journal::decode(&journal::frame(&body));
        assert_eq!(journal.runs.len(), usize::from(!journal.is_damaged));
    }
}

#[test]
fn any_profile_gives_code_for_each_of_its_roots() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..fuzz::cases(40) {
        let (mut fixture, runs) = (Fixture::new(0), [(); 2].map(|()| random_profile(&mut rng)));
        runs.iter().for_each(|run| fixture.learn(run.clone()));
        let code = fixture.attach().code.unwrap();
        for (place, _) in runs.iter().flat_map(|run| &run.blocks).filter(|(_, block)| block.is_root)
        {
            let found = code.find(*place).map(|host| code.code_map().locate(host).unwrap().entry);
            let is_instruction =
                place.offset.is_multiple_of(4) && place.offset as usize + 4 <= TEXT.len();
            assert_eq!(found, is_instruction.then(|| fixture.start + place.offset.into()));
        }
    }
}

#[test]
fn damaged_code_is_never_mapped() {
    let (mut rng, mut fixture) = (Rng::with_seed(4), Fixture::new(1));
    fixture.learn(profile(&[(0x100, 1, true), (0x200, 1, true)], &[]));
    drop(fixture.attach());
    let path = fixture.file(|kind| matches!(kind, Kind::Code(_)));
    let whole = fs::read(&path).unwrap();
    fixture.store.settings.may_write = false;
    for _ in 0..fuzz::cases(500) {
        let mut bytes = whole.clone();
        damage(&mut rng, &mut bytes);
        fs::write(&path, bytes).unwrap();
        assert!(fixture.attach().code.is_none());
    }
    fs::write(&path, whole).unwrap();
    assert!(fixture.attach().code.is_some());
}

#[test]
fn a_path_that_a_later_run_found_gets_a_weight() {
    const CBZ_OVER_ONE: u32 = 0xb400_0040;
    let words = [CBZ_OVER_ONE; 8];
    let text =
        Contents { start: GuestAddr(0x1000), is_fixed: true, bytes: words.as_bytes().into() };
    let first = profile(
        &[(0, 1000, true), (4, 1000, false)],
        &[(0, [0, 1000]), (4, [0, 50]), (16, [9, 0])],
    );
    let later = profile(&[(8, 600, false), (12, 1000, false)], &[]);
    let branches = ImageProfile::of_runs([first, later], &text).branches;
    assert_eq!([0, 4, 16].map(|offset| branches[&offset]), [[600, 1000], [50, 50], [9, 0]]);
}
