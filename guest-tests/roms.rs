//! The ready-built guests in `roms/`.

use std::fs;
use std::path::Path;

use goblin::elf::Elf;
use tempfile::TempDir;

use crate::harness::{Run, repository};

fn section(file: &Path, name: &str) -> Vec<u8> {
    let bytes = fs::read(file).unwrap();
    let elf = Elf::parse(&bytes).unwrap();
    let header = elf
        .section_headers
        .iter()
        .find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(name));
    bytes[header.unwrap().file_range().unwrap()].to_vec()
}

#[test]
fn roms_match_their_sources() {
    let folder = TempDir::new().unwrap();
    Run::native(repository("roms/build")).args([folder.path()]).finish().succeeds();
    let rebuilt: Vec<_> =
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!rebuilt.is_empty());
    for fresh in rebuilt {
        let rom = repository("roms").join(fresh.file_name().unwrap());
        let same = |name| section(&rom, name) == section(&fresh, name);
        assert!(same(".note.gnu.build-id"), "{} is stale: run roms/build", rom.display());
        let same_compiler = same(".comment");
        assert!(
            !same_compiler || same(".text"),
            "{} is not what its source compiles to",
            rom.display()
        );
        Run::dbt(&rom).finish().succeeds().agrees_with(&Run::qemu(&fresh).finish());
    }
}

#[test]
fn roms_print_known_results() {
    let rom = |name| Run::dbt(repository("roms").join(name));
    rom("hello").args(["Arm"]).finish().succeeds().prints("Hello, Arm, from AArch64!\n");
    rom("fib").finish().succeeds().prints("fib(35) = 9227465\n");
    rom("primes").finish().succeeds().prints("664579 primes below 10000000\n");
}
