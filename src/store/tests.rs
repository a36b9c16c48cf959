//! The store's formats and builds. No code is run.

mod fuzzing;

use tempfile::TempDir;

use super::account::Occasion;
use super::profile::ImageProfile;
use super::text::Contents;
use super::*;
use crate::address::GuestAddr;
use crate::guest::model::CpuModel;
use crate::ir::Mode;
use crate::regalloc::Policy;
use crate::translate::Favourite;

/// A real program, headers and all, serves as a text.
const TEXT: &[u8] = include_bytes!("../../roms/mandelbrot");

fn place(offset: u32) -> Place {
    Place { offset, mode: Mode::DEFAULT }
}

fn profile(blocks: &[(u32, u32, bool)], branches: &[(u32, [u32; 2])]) -> Counts {
    let blocks = blocks
        .iter()
        .map(|&(offset, runs, is_root)| (place(offset), Block { runs, is_root }))
        .collect();
    Counts { blocks, branches: branches.into(), ..Counts::default() }
}

struct Fixture {
    folder: TempDir,
    store: Store,
    /// The code goes below it, where nothing else is.
    start: GuestAddr,
}

impl Fixture {
    fn new(slot: u64) -> Self {
        let options = Options {
            cpu: CpuModel::DEFAULT,
            policy: Policy::LastUse,
            host_features: None,
            counts_spills: false,
        };
        let folder = TempDir::new().unwrap();
        let settings = Settings {
            folder: Some(folder.path().join("store")),
            if_missing: IfMissing::MakePrivate,
            is_interpreter: false,
            may_write: true,
            most_bytes: u64::MAX,
            building: Building::Always,
        };
        let backend = NativeBackend::new(None, options.policy).unwrap();
        let store = Store::new(settings, &options, &backend);
        Self { folder, store, start: GuestAddr((8 + slot) << 32) }
    }

    fn attach(&mut self) -> Option<Image> {
        self.store.attach(&Text::provided(TEXT, "text"), self.start)
    }

    /// Saves a run's counts and builds them, in this process.
    fn learn(&mut self, run: Counts) {
        let mut image = self.attach().unwrap();
        self.store.save(&mut image, run);
        let (known, text) = (image.known.clone(), Some(TEXT.into()));
        let orders = vec![Order { known, text, renews: false, least_bytes: 0 }];
        let Store { options, .. } = &self.store;
        let work =
            Work::new(self.store.home().unwrap(), orders, options, Occasion::Always, u64::MAX);
        work.unwrap().build();
    }

    fn file(&self, is_wanted: fn(Kind) -> bool) -> PathBuf {
        let folder = self.folder.path().join("store");
        let names = Folder::open(&folder).unwrap().names().unwrap();
        folder.join(names.iter().find(|name: &&Name| is_wanted(name.kind)).unwrap().to_string())
    }
}

#[test]
fn the_first_version_of_the_profile_is_still_read() {
    let mut journal = journal::decode(include_bytes!("sample-v1.profile"));
    journal.runs.iter_mut().for_each(|run| run.blocks.sort_by_key(|(place, _)| *place));
    let first = Counts {
        path: "/bin/é".into(),
        ..profile(&[(0x40, 1, true), (0x58, 1000, false)], &[(0x64, [999, 1])])
    };
    let mut second = Counts::default();
    let flushing = Place { offset: 0x58, mode: Mode::from_fpcr(1 << 24) };
    second.blocks.push((flushing, Block { runs: 7, is_root: true }));
    assert!(!journal.is_damaged);
    assert_eq!(journal.runs, [first, second]);
}

#[test]
fn the_second_version_of_the_profile_is_written_and_read() {
    let sample = include_bytes!("sample-v2.profile");
    let run = Counts {
        path: "/bin/é".into(),
        favourites: vec![(0x60, Favourite { distance: -0x20, hits: 990, runs: 1000 })],
        ..profile(&[(0x40, 990, true)], &[(0x64, [999, 1])])
    };
    let mode = Mode::from_fpcr(1 << 24).with_granules(Some(2));
    let marked = Counts {
        blocks: vec![(Place { offset: 0x58, mode }, Block { runs: 7, is_root: false })],
        rollbacks: vec![0x1000],
        needs: Guarantees::EXACT_FAULTS,
        ..Counts::default()
    };
    let runs = [run, marked, Counts { needs: Guarantees::ATOMIC_PAIRS, ..Counts::default() }];
    assert_eq!(runs.each_ref().map(journal::encode).concat(), sample);
    assert_eq!(journal::decode(sample).runs, runs);
}

/// The sample holds that profile, and as its code only the fields that every header starts with.
#[test]
fn the_first_version_of_an_export_is_read_and_written() {
    let (sample, place) = (include_bytes!("sample-v1.export"), TempDir::new().unwrap());
    let [source, copy, store] = ["source", "copy", "store"].map(|name| place.path().join(name));
    std::fs::write(&source, sample).unwrap();
    let folder = Folder::create(&store, folder::PRIVATE_FOLDER).unwrap();
    assert_eq!(travel::import(&source, &folder, u64::MAX).unwrap().files, 2);
    let image = &upkeep::list(&folder).unwrap()[&Digest(0xabc)];
    assert_eq!((image.path.as_str(), image.blocks, image.regions), ("/bin/é", 2, 5));

    let file = std::fs::File::create(&copy).unwrap();
    let mut writer = pack::Writer::new(&file);
    for name in [Kind::Code(Variant(7)), Kind::Profile].map(|kind| Name::new(Digest(0xabc), kind)) {
        writer.add(name, &std::fs::read(store.join(name.to_string())).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    assert_eq!(std::fs::read(&copy).unwrap(), sample);
}

#[test]
fn a_rollback_is_saved_once_and_marks_its_page() {
    let run = Counts { rollbacks: vec![0x1000], ..profile(&[(0x40, 1, true)], &[]) };
    let runs = journal::decode(&journal::encode(&run)).runs;
    assert_eq!(runs, [run]);
    let mut later = Counts { rollbacks: vec![0x1000, 0x3000], ..Counts::default() };
    later.keep_news(&runs);
    assert_eq!(later.rollbacks, [0x3000]);

    let text = Contents { start: GuestAddr(0x800), is_fixed: true, bytes: TEXT.into() };
    let merged = ImageProfile::of_runs(runs, &text);
    let ranges =
        [[0x800, 0x1000], [0xffc, 0x1004], [0x1ffc, 0x2000], [0x2000, 0x2004], [0x1800; 2]];
    let is_marked =
        |[start, end]: [u64; 2]| merged.has_rolled_back(&text, &(GuestAddr(start)..GuestAddr(end)));
    assert_eq!(ranges.map(is_marked), [false, true, true, false, false]);
}

#[test]
fn a_cut_record_that_the_next_completes_does_not_hide_it() {
    let runs =
        ["/bin/dbt", "/bin/sh"].map(|path| Counts { path: path.into(), ..Counts::default() });
    let [first, second] = runs.each_ref().map(journal::encode);
    assert_eq!(
        journal::decode(&[first.strip_suffix(b"dbt").unwrap(), &second].concat()).runs,
        runs
    );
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
    let branches = ImageProfile::of_runs(vec![first, later], &text).branches;
    assert_eq!([0, 4, 16].map(|offset| branches[&offset]), [[600, 1000], [50, 50], [9, 0]]);
}

#[test]
fn only_news_is_saved() {
    let earlier =
        profile(&[(0, 1, true), (4, 40, false), (8, 1, false)], &[(4, [3, 0]), (8, [1, 1])]);
    let mut run = profile(
        &[(0, 9, true), (4, 900, false), (8, 1, true), (12, 1, false)],
        &[(4, [3, 1]), (8, [5, 0])],
    );
    let comparison = run.keep_news(&[earlier]);
    assert_eq!((comparison.repeated.len(), comparison.has_new_heat), (3, false));
    assert_eq!(run, profile(&[(4, 900, false), (8, 1, true), (12, 1, false)], &[(4, [3, 1])]));
}

#[test]
fn a_later_build_keeps_the_code_that_is_there() {
    let mut fixture = Fixture::new(2);
    let mut learn = |offset| {
        fixture.learn(profile(&[(offset, 1, true)], &[]));
        let code = fixture.attach().unwrap().code.unwrap();
        // The size of the hash table does not move the code.
        (code.find(place(0x200)), code.find(place(0x100)), code.header.dead_bytes)
    };
    let ((first, absent, _), (kept, added, dead_bytes)) = (learn(0x200), learn(0x100));
    assert!(first.is_some() && absent.is_none() && kept == first && added > first);
    assert_eq!(dead_bytes, 0);
}

#[test]
fn a_pack_gives_back_each_of_its_files_and_a_cut_one_is_refused() {
    let file = tempfile::tempfile().unwrap();
    let name = |index: u64| match index % 2 {
        0 => Name::new(Digest(index.into()), Kind::Profile),
        _ => Name::new(Digest(0), Kind::Code(Variant(index))),
    };
    let mut writer = pack::Writer::new(&file);
    (0..300).for_each(|index| writer.add(name(index), index.as_bytes()).unwrap());
    writer.finish().unwrap();
    let open = || pack::Pack::open(file.try_clone().unwrap());
    let pack = open().unwrap();
    for index in 0..300 {
        let place = pack.find(name(index)).unwrap();
        assert_eq!(folder::read_range(&file, place).unwrap(), index.as_bytes());
    }
    assert_eq!((pack.find(name(300)), pack.members().unwrap().len()), (None, 300));
    file.set_len(file.metadata().unwrap().len() - 1).unwrap();
    assert!(open().is_err());
}
