//! A profile is only advice. So code that is built from one full of lies must still be right.

use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64;

use crate::harness::{Build, Counts, Folder, Run, seeds};

/// The layout of a record is in `docs/store.md`.
const HEAD_BYTES: usize = 24;

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

/// Changes some fields of a record's rows, and returns how many.
fn falsify_rows(body: &mut [u8], random: &mut Rng) -> u64 {
    let (blocks, branches) = (word(body, 0) as usize, word(body, 4) as usize);
    let (first_branch, last_table) = (8 + 10 * blocks, 8 + 10 * blocks + 12 * branches);
    let favourites = word(body, last_table) as usize;
    let (odds, mut changed) = (random.choice([2, 10, 100]).unwrap(), 0);
    for (start, rows, row_bytes) in
        [(8, blocks, 10), (first_branch, branches, 12), (last_table + 4, favourites, 16)]
    {
        for row in body[start..][..rows * row_bytes].chunks_mut(row_bytes) {
            if random.u8(..odds) == 0 {
                let at = 4 * random.usize(..row_bytes / 4);
                let near = word(row, at).wrapping_add_signed(4 * random.i32(-64..64));
                let value = [near, near, 0, random.u32(..5000), u32::MAX, random.u32(..)];
                row[at..][..4].copy_from_slice(&random.choice(value).unwrap().to_le_bytes());
                // The last byte of a block has its flags.
                row[9] ^= u8::from(row_bytes == 10 && random.bool());
                changed += 1;
            }
        }
    }
    changed
}

fn falsify(mut profile: &mut [u8], random: &mut Rng) -> u64 {
    let mut changed = 0;
    while let Some(head) = profile.split_off_mut(..HEAD_BYTES) {
        let body = profile.split_off_mut(..word(head, 12) as usize).unwrap();
        changed += falsify_rows(body, random);
        head[16..].copy_from_slice(&xxh3_64(body).to_le_bytes());
    }
    changed
}

#[test]
fn code_from_a_false_profile_is_right() {
    let (program, folder) =
        (Build::file("fuzz/advised.c").static_pie().finish(), Folder::open_to_all());
    let (store, mut counts) = (folder.join("store"), Counts::default());
    let run = |build: &str, seed: u64| {
        let run = Run::dbt(&program).options(["--stats", "--cpu", "max", "--cache-build", build]);
        let run = run.env("DBT_CACHE_DIR", &store).args([seed.to_string()]);
        run.jailed().finish().prints("ok\n").succeeds()
    };
    let files = || fs::read_dir(&store).unwrap().map(|entry| entry.unwrap().path());
    let is_profile = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "profile");
    run("never", 0);
    let originals =
        Vec::from_iter(files().filter(is_profile).map(|path| (fs::read(&path).unwrap(), path)));
    for seed in seeds(1) {
        let mut random = Rng::with_seed(seed);
        files().filter(|path| !is_profile(path)).for_each(|path| fs::remove_file(path).unwrap());
        for (mut profile, path) in originals.clone() {
            counts.add("rows falsified", falsify(&mut profile, &mut random));
            fs::write(path, profile).unwrap();
        }
        run("at-exit", seed);
        let loaded = run("never", seed).stat("regions loaded from the store");
        assert!(loaded > 100, "seed {seed}: the builder has failed");
        counts.add("regions built", loaded);
    }
    counts.report(&["rows falsified"]);
}
