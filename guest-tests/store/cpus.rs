//! One file of code serves every CPU model and vector length.

use std::fs;

use super::{Store, WORK, images_loaded, subject, translated};
use crate::harness::{Outcome, guest, repository};

/// The options for a CPU, and what `cpus.c` prints there.
type Cpu = (String, String);

/// A warm run may still translate the one instruction that the guest generates.
const GENERATED: u64 = 1;

fn max(bits: u32) -> Cpu {
    let facts = format!("f0510, signs 1, alignment 0, landing 1, bytes {}, sum 16", bits / 8);
    (format!("--cpu=max --sve-bits={bits}"), facts)
}

fn models() -> [Cpu; 4] {
    [
        ("neoverse-n1", "414fd0c1, signs 0, alignment 1, landing 0"),
        ("neoverse-v2", "410fd4f1, signs 1, alignment 0, landing 1, bytes 16, sum 16"),
        ("neoverse-v1", "411fd402, signs 1, alignment 0, landing 0, bytes 32, sum 16"),
        ("cortex-a76", "414fd0b1, signs 0, alignment 1, landing 0"),
    ]
    .map(|(name, facts)| (format!("--cpu={name}"), facts.into()))
}

#[track_caller]
fn run_on(store: &Store, (options, facts): &Cpu, arguments: &[&str]) -> Outcome {
    let run = store.run(&guest("store/cpus.c")).options(options.split(' ')).args(arguments);
    run.finish().succeeds().prints(&format!("midr {facts}\n"))
}

fn code_bytes(store: &Store) -> u64 {
    store.only_file("code").metadata().unwrap().len()
}

/// Runs the guest on each CPU in turn. None but the first starts cold, and all end up warm.
fn share_one_file(cpus: &[Cpu]) {
    let store = Store::new();
    let cold = translated(&run_on(&store, &cpus[0], &[]));
    let alone = code_bytes(&store);
    for cpu in &cpus[1..] {
        let first = translated(&run_on(&store, cpu, &[]));
        assert!(first < cold * 2 / 3, "{cpu:?}: {first} of {cold}");
    }
    let all = code_bytes(&store);
    assert!(all < alone * cpus.len() as u64 * 2 / 3, "{all} bytes, and {alone} for one");

    let are_warm = || cpus.iter().filter(|cpu| translated(&run_on(&store, cpu, &[])) <= GENERATED);
    assert!((0..3).any(|_| are_warm().count() == cpus.len()));
    // A file that has been written to is copied and not mapped, which places its thunks another way.
    for cpu in cpus {
        let file = store.only_file("code");
        fs::write(&file, fs::read(&file).unwrap()).unwrap();
        assert!(translated(&run_on(&store, cpu, &[])) <= GENERATED);
    }
}

#[test]
fn five_vector_lengths_share_one_file() {
    share_one_file(&[128, 256, 512, 1024, 2048].map(max));
}

#[test]
fn models_share_one_file() {
    share_one_file(&models());
}

#[test]
fn a_length_that_the_guest_sets_is_stored() {
    let store = Store::new();
    let run = |bits: u32| run_on(&store, &(max(512).0, max(bits).1), &[&(bits / 8).to_string()]);
    let runs = [256, 1024, 256, 1024].map(|bits| translated(&run(bits)));
    assert!(runs[1] > GENERATED && runs[2].max(runs[3]) <= GENERATED, "{runs:?}");
}

#[test]
fn warming_for_one_model_keeps_the_code_of_another() {
    let (store, models) = (Store::new(), ["--cpu=neoverse-n1", "--cpu=neoverse-v1"]);
    let program = repository("roms/mandelbrot");
    for model in models {
        store.command(["cache", "warm", model]).args([&program]).finish().succeeds();
    }
    for model in models {
        let run = store.run(&program).options([model, "--cache=read-only"]);
        assert_eq!(images_loaded(&run.finish().succeeds()), 1, "{model}");
    }
}

#[test]
fn threads_need_atomic_pairs_and_no_exact_faults() {
    let (store, program) = (Store::new(), subject().finish());
    let run = |action: &str| {
        let run = store.run(&program).options(["--cpu=neoverse-v2"]).args([action]);
        translated(&run.finish().succeeds().stdout_has(WORK))
    };
    // Each new need takes the stored code away from one run, and the next build meets it.
    run("");
    for action in ["thread", "signals"] {
        let [first, second] = [run(action), run(action)];
        assert!(second < first / 4, "{action}: {first}, then {second}");
    }
}
