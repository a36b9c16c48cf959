//! Damages ELF files where they are parsed, and gives them to everything that reads one.

use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;

use fastrand::Rng;
use goblin::elf::Elf;
use tempfile::TempDir;

use super::is_dbts_fault;
use crate::harness::{Build, Counts, Run, SYSROOT, dbt_binary, dbt_runner, repository, seeds};

const FILES_PER_SEED: usize = 30;

/// It ends in a fault, so that the crash report reads its symbols.
const SOURCE: &str = "int main(int count, char **words) { return *(volatile int *)words[count]; }";

/// Prints a line for each use of each file in the folder `$1`: the file, the use, the status and
/// stderr. `warm` gets a sysroot with no libraries, or it would translate libc for each file.
const USES: &str = r#"
    folder=$1; shift
    try() { use=$1; shift; timeout "$@" >/dev/null 2>errors </dev/null; printf "%s\n" "$file $use $? $(head -c 300 errors | tr -c " -~" " ")"; }
    for file in "$folder"/*; do
        try run -sKILL 5 "$@" run "$file"
        try dump -sKILL 180 "$@" dump "$file"
        try dump -sKILL 180 "$@" dump "$file" main
        try warm -sKILL 180 "$@" cache warm -L "$folder" "$file"
        try run -sKILL 5 "$@" run "$file"
    done"#;

/// The headers, more than once since they matter most, and each section that is not code.
fn parsed_parts(bytes: &[u8]) -> Vec<Range<usize>> {
    let Elf { header, section_headers, .. } = Elf::parse(bytes).unwrap();
    let table = |start: u64, count: u16, size: u16| {
        start as usize..start as usize + usize::from(count * size)
    };
    let headers = [
        table(0, 1, header.e_ehsize),
        table(header.e_phoff, header.e_phnum, header.e_phentsize),
        table(header.e_shoff, header.e_shnum, header.e_shentsize),
    ];
    let sections = section_headers.iter().filter(|section| !section.is_executable());
    let parts = std::iter::repeat_n(headers, 5)
        .flatten()
        .chain(sections.filter_map(|section| section.file_range()));
    parts.filter(|part| !part.is_empty()).collect()
}

fn damage(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let (mut bytes, parts) = (original.to_vec(), parsed_parts(original));
    for _ in 0..random.usize(1..=4) {
        let (part, width) = (random.choice(&parts).unwrap(), 1 << random.u32(..4));
        let at = (random.usize(part.clone()) / width * width).min(bytes.len() - size_of::<u64>());
        let old = u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
        let new = match random.u32(..6) {
            0 => old ^ 1 << random.usize(..8 * width),
            1 => old.wrapping_add_signed(random.i64(-8..=8)),
            2 => (1u64 << random.usize(..8 * width)).wrapping_add_signed(random.i64(-1..=0)),
            3 => random.i64(-4096..=0).cast_unsigned(),
            4 => random.u64(..2 * bytes.len() as u64),
            _ => random.u64(..),
        };
        bytes[at..][..width].copy_from_slice(&new.to_le_bytes()[..width]);
    }
    if random.u32(..20) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

/// A damaged guest may end in any way or never, but not by a fault of dbt's. A tool succeeds or
/// says why not.
fn is_orderly(usage: &str, status: &str, errors: &str) -> bool {
    !is_dbts_fault(errors)
        && (usage == "run" || status == "0" || status == "1" && errors.starts_with("dbt: "))
}

#[test]
fn damaged_files_are_used_or_refused() {
    let small = || Build::text("small.c", SOURCE).flags(["-Wl,-z,max-page-size=4096"]);
    let originals =
        [small().dynamic().finish(), small().shared_library().finish(), repository("roms/fib")];
    let originals = originals.map(|path| fs::read(path).unwrap());
    let mut counts = Counts::default();
    for seed in seeds(2) {
        let (folder, mut random) = (TempDir::new().unwrap(), Rng::with_seed(seed));
        let open_to_all = |path: &_| {
            fs::set_permissions::<&std::path::Path>(path, Permissions::from_mode(0o755)).unwrap()
        };
        open_to_all(folder.path());
        for index in 0..FILES_PER_SEED {
            let path = folder.path().join(index.to_string());
            fs::write(&path, damage(&originals[index % originals.len()], &mut random)).unwrap();
            open_to_all(&path);
        }
        let run = Run::native("sh").args(["-c", USES, "uses"]).args([folder.path()]);
        let run = run.args(dbt_runner()).args([dbt_binary()]).env("DBT_SYSROOT", SYSROOT);
        let outcome = run.jailed().timeout(600).finish().succeeds();
        for line in outcome.stdout.lines() {
            let words: Vec<_> = line.splitn(4, ' ').chain([""]).collect();
            assert!(
                is_orderly(words[1], words[2], words[3]),
                "seed {seed}, kept in {:?}: {line}",
                folder.keep()
            );
            counts.add(words[1..3].join(" ended with "), 1);
        }
    }
    counts.report(&[
        "run ended with 126",
        "run ended with 139",
        "dump ended with 0",
        "warm ended with 0",
    ]);
}
