//! Random instructions and programs must leave the same registers, flags and memory as they do
//! under QEMU.
//!
//! `DBT_TEST_SEED` picks other ones, and `DBT_TEST_EFFORT` multiplies their number.

mod assemble;
mod comparison;
mod encodings;
mod programs;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use assemble::Words;
use comparison::{Cases, Plan, Setup};
use encodings::*;
use fastrand::Rng;

const BEST: Setup = Setup { policy: "last-use", floor: false, hot_threshold: "6" };
const FLOOR: Setup = Setup { floor: true, hot_threshold: "1", ..BEST };
const BASELINES: [Setup; 2] =
    [Setup { policy: "non-local", ..FLOOR }, Setup { policy: "block-local", ..BEST }];

const ONCE: Plan = Plan { runs: 1, varies_mode: false, interrupted: false, in_library: false };
const DEFAULT_MODE: Plan = Plan { runs: 14, ..ONCE };
const ANY_MODE: Plan = Plan { runs: 21, varies_mode: true, ..ONCE };

const ALL_REGISTERS: Operands = Operands { registers: 31, tagged: false };
const FEW_REGISTERS: Operands = Operands { registers: 4, ..ALL_REGISTERS };

fn setting(name: &str) -> u64 {
    std::env::var(name)
        .map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} is a whole number")))
}

fn seeded() -> Rng {
    Rng::with_seed(setting("DBT_TEST_SEED"))
}

fn many(count: u64, mut make: impl FnMut() -> Words) -> Vec<Words> {
    (0..count * setting("DBT_TEST_EFFORT")).map(|_| make()).collect()
}

/// The words, as masks and bits, for which QEMU 7.2 is no oracle.
const QEMU_FAULTS: [(u32, u32); 7] = [
    // It refuses the AArch32 ID registers, which Linux lets a process read.
    (0xffff_fe00, 0xd538_0200),
    // It sign-extends the result of `fcvtzs h, h, #n` past its 16 bits.
    (0xfff0_fc00, 0x5f10_fc00),
    // It aborts on half-precision `fabs`, `fneg` and `fsqrt` with the scalar bit, and `frecpx`
    // without.
    (0xdfff_fc00, 0x5ef8_f800),
    (0xffff_fc00, 0x7ef9_f800),
    (0xbfff_fc00, 0x0ef9_f800),
    // It runs two undefined forms in half precision: a reduction with `sz`, and a vector `fmov`
    // with `op`.
    (0xae7e_cc00, 0x0e70_c800),
    (0xbff8_fc00, 0x2f00_fc00),
];

fn qemu_is_wrong(word: u32) -> bool {
    QEMU_FAULTS.iter().any(|(mask, bits)| word & mask == *bits)
}

fn instructions(rng: &mut Rng, diagrams: &[&str], each: u64) -> Vec<Words> {
    instructions_on(ALL_REGISTERS, rng, diagrams, each)
}

fn instructions_on(operands: Operands, rng: &mut Rng, diagrams: &[&str], each: u64) -> Vec<Words> {
    let drawn = diagrams.iter().flat_map(|diagram| many(each, || draw(rng, diagram, operands)));
    drawn.filter(|words| !qemu_is_wrong(words[words.len() - 1])).collect()
}

fn agree_on_both_paths(plan: Plan, sequences: Vec<Words>) {
    let cases = Cases::new(plan, sequences);
    let completed =
        cases.answered.iter().filter(|(_, answer)| answer.signal == libc::SIGTRAP).count();
    assert!(completed > cases.answered.len() / 4, "only {completed} ran to their end");
    cases.agree_under(BEST);
    cases.agree_under(FLOOR);
}

/// For each kind, some instructions that run to their end.
fn valid_parts(rng: &mut Rng, operands: Operands, kinds: &[&[&str]]) -> Vec<Vec<Words>> {
    let valid = |diagrams| {
        Cases::new(ONCE, instructions_on(operands, rng, diagrams, 40)).ending_in(libc::SIGTRAP)
    };
    kinds.iter().copied().map(valid).collect()
}

fn random_programs(plan: Plan, operands: Operands, kinds: &[&[&str]], count: u64) -> Cases {
    let mut rng = seeded();
    let parts = valid_parts(&mut rng, operands, kinds);
    let cases = Cases::new(plan, many(count, || programs::program(&mut rng, &parts)));
    assert!(cases.answered.iter().all(|(_, answer)| answer.signal == libc::SIGTRAP));
    cases
}

fn programs_agree(plan: Plan, operands: Operands, kinds: &[&[&str]], count: u64) {
    let cases = random_programs(plan, operands, kinds, count);
    [BEST, FLOOR].into_iter().chain(BASELINES).for_each(|setup| cases.agree_under(setup));
}

#[test]
fn integer() {
    agree_on_both_paths(DEFAULT_MODE, instructions(&mut seeded(), &[INTEGER, FLAGS].concat(), 100));
}

#[test]
fn loads_and_stores() {
    agree_on_both_paths(
        DEFAULT_MODE,
        instructions(&mut seeded(), &[MEMORY, STRUCTURES].concat(), 150),
    );
}

#[test]
fn atomics_and_faults() {
    agree_on_both_paths(
        DEFAULT_MODE,
        instructions(&mut seeded(), &[ATOMICS, FAULTING].concat(), 60),
    );
}

#[test]
fn exclusives() {
    let mut rng = seeded();
    agree_on_both_paths(DEFAULT_MODE, many(300, || programs::exclusive_sequence(&mut rng)));
}

#[test]
fn system() {
    agree_on_both_paths(DEFAULT_MODE, instructions(&mut seeded(), SYSTEM, 40));
}

#[test]
fn floating_point() {
    agree_on_both_paths(
        ANY_MODE,
        instructions(&mut seeded(), &[FLOAT, VECTOR_FLOAT].concat(), 120),
    );
}

#[test]
fn vectors() {
    agree_on_both_paths(DEFAULT_MODE, instructions(&mut seeded(), VECTOR, 250));
}

#[test]
fn joined_instructions() {
    let mut rng = seeded();
    agree_on_both_paths(DEFAULT_MODE, many(400, || programs::cipher_rounds(&mut rng)));
    agree_on_both_paths(DEFAULT_MODE, many(200, || programs::copied_vectors(&mut rng)));
    agree_on_both_paths(DEFAULT_MODE, many(100, || programs::bit_scans(&mut rng)));
}

#[test]
fn undefined_words() {
    let refused =
        Cases::new(ONCE, instructions(&mut seeded(), ANYTHING, 1000)).ending_in(libc::SIGILL);
    assert!(refused.len() > 5000);
    Cases::new(ONCE, refused).agree_under(BEST);
}

#[test]
fn integer_programs() {
    programs_agree(
        Plan { runs: 40, interrupted: true, ..ONCE },
        ALL_REGISTERS,
        &[INTEGER, INTEGER, FLAGS, FLAGS, MEMORY, ATOMICS],
        100,
    );
}

#[test]
fn mixed_programs() {
    programs_agree(
        ANY_MODE,
        ALL_REGISTERS,
        &[INTEGER, FLAGS, MEMORY, STRUCTURES, FLOAT, VECTOR_FLOAT, VECTOR],
        60,
    );
}

/// Faults and signals find guest vectors in every host register, which under AVX-512 includes the
/// upper sixteen.
#[test]
fn programs_that_crowd_the_vector_registers() {
    let mut rng = seeded();
    let parts = valid_parts(
        &mut rng,
        ALL_REGISTERS,
        &[FLOAT, VECTOR_FLOAT, VECTOR, VECTOR, STRUCTURES, MEMORY],
    );
    let programs = many(60, || programs::crowded_loop(&mut rng, &parts));
    let cases = Cases::new(Plan { interrupted: true, ..ANY_MODE }, programs);
    assert!(cases.answered.iter().all(|(_, answer)| answer.signal == libc::SIGTRAP));
    cases.agree_under(BEST);
    cases.agree_under(Setup { hot_threshold: "1", ..BEST });
}

#[test]
fn programs_of_long_dependency_chains() {
    programs_agree(DEFAULT_MODE, FEW_REGISTERS, &[FOLDABLE, INTEGER, INTEGER, FLAGS, MEMORY], 80);
    programs_agree(
        ANY_MODE,
        FEW_REGISTERS,
        &[FOLDABLE, FLAGS, MEMORY, FLOAT, VECTOR_FLOAT, VECTOR],
        40,
    );
}

#[test]
fn programs_with_tagged_pointers() {
    programs_agree(
        DEFAULT_MODE,
        Operands { tagged: true, ..ALL_REGISTERS },
        &[FLAGS, MEMORY, STRUCTURES, ATOMICS],
        20,
    );
}

#[test]
fn folded_instructions() {
    let mut rng = seeded();
    let sources = Cases::new(ONCE, instructions_on(FEW_REGISTERS, &mut rng, FOLDABLE, 100))
        .ending_in(libc::SIGTRAP);
    let users = instructions_on(FEW_REGISTERS, &mut rng, &[INTEGER, FLAGS].concat(), 80);
    let after_sources = |user: Words| {
        let before = (0..6).flat_map(|_| sources[rng.usize(..sources.len())].clone());
        before.chain(user).collect()
    };
    agree_on_both_paths(Plan { runs: 4, ..ONCE }, users.into_iter().map(after_sources).collect());
}

/// Stored code is relocatable, so it forms addresses its own way.
#[test]
fn programs_from_the_store() {
    let plan = Plan { interrupted: true, in_library: true, ..ANY_MODE };
    let cases =
        random_programs(plan, FEW_REGISTERS, &[FOLDABLE, INTEGER, FLAGS, MEMORY, FLOAT], 100);
    let shared = tempfile::tempdir().unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
    let store = shared.path().join("store");
    let run =
        |_| cases.agree_when(BEST, |run| run.env("DBT_CACHE_DIR", &store).options(["--stats"]));
    let [_profiling, _building, warm] = [(); 3].map(run);
    let images = warm.lines().find(|line| line.contains("images loaded from the store")).unwrap();
    assert!(
        images.ends_with(" 3"),
        "the runner, the sequences and the vDSO were to be loaded:\n{warm}"
    );
}
