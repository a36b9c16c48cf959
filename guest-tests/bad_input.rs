//! Files that are not runnable programs get one line and the status that a shell would give.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use goblin::elf::header::{EI_CLASS, EI_DATA, ELFCLASS32, ELFDATA2MSB, EM_ARM, EM_X86_64};
use goblin::elf64::header::Header;
use goblin::elf64::program_header::ProgramHeader;
use tempfile::TempDir;

use crate::command_line::SHOW;
use crate::harness::{Build, End, Run, repository};

const MISSING: i32 = 127;
const NOT_RUNNABLE: i32 = 126;

#[track_caller]
fn refused(program: &Path, status: i32, cause: &str) {
    let outcome = Run::dbt(program).finish().ends(End::Exit(status)).prints("");
    let outcome = outcome.stderr_has(program.to_str().unwrap()).stderr_has(cause);
    assert!(
        outcome.stderr.starts_with("dbt: ") && outcome.stderr.lines().count() == 1,
        "{outcome}"
    );
}

fn executable(folder: &TempDir, bytes: &[u8]) -> PathBuf {
    let path = folder.path().join("program");
    fs::write(&path, bytes).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn rom() -> Vec<u8> {
    fs::read(repository("roms/hello")).unwrap()
}

fn patched_rom(patches: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = rom();
    patches
        .iter()
        .for_each(|&(offset, patch)| bytes[offset..][..patch.len()].copy_from_slice(patch));
    bytes
}

#[test]
fn a_missing_file_exits_127() {
    refused(Path::new("./absent"), MISSING, "No such file");
}

#[test]
fn a_missing_loader_is_named() {
    let program =
        Build::file(SHOW).dynamic().flags(["-Wl,--dynamic-linker=/lib/absent-loader.so"]).finish();
    refused(&program, MISSING, "/lib/absent-loader.so");
}

#[test]
fn a_program_for_musl_is_told_what_it_needs() {
    let linker = "-Wl,--dynamic-linker=/absent/ld-musl-aarch64.so.1";
    refused(&Build::file(SHOW).dynamic().flags([linker]).finish(), MISSING, "musl:arm64");
}

#[test]
fn a_folder_exits_126() {
    refused(&repository("roms"), NOT_RUNNABLE, "folder");
}

#[test]
fn other_files_exit_126_with_their_cause() {
    let machine = std::mem::offset_of!(Header, e_machine);
    let cases = [
        (Vec::new(), "empty"),
        (
            b"plain text, long enough to fill the header of an ELF file, and a little more\n"
                .into(),
            "ELF",
        ),
        (rom()[..40].into(), "truncated"),
        (rom()[..100].into(), "truncated"),
        (rom()[..400].into(), "truncated"),
        (patched_rom(&[(machine, &EM_X86_64.to_le_bytes())]), "x86"),
        (patched_rom(&[(EI_CLASS, &[ELFCLASS32]), (machine, &EM_ARM.to_le_bytes())]), "32-bit"),
        (patched_rom(&[(EI_DATA, &[ELFDATA2MSB])]), "big-endian"),
        (fs::read(Build::file(SHOW).flags(["-c"]).finish()).unwrap(), "object file"),
    ];
    let folder = TempDir::new().unwrap();
    for (bytes, cause) in cases {
        refused(&executable(&folder, &bytes), NOT_RUNNABLE, cause);
    }
}

#[test]
fn a_name_with_control_characters_stays_on_one_line() {
    let outcome = Run::dbt("./two\nlines\x1b[2J").finish().ends(End::Exit(MISSING));
    assert!(!outcome.stderr.trim_end().contains(char::is_control), "{outcome}");
}

/// A damaged program may run, be refused or fault as a guest. A panic would abort, and dbt's own
/// fault says nothing.
#[test]
fn damaged_headers_never_bring_dbt_down() {
    const EXTREMES: [u64; 7] = [0, 1, 0xfff, 0xffff_ffff, 1 << 46, 1 << 63, u64::MAX];
    let words = (size_of::<Header>() + 2 * size_of::<ProgramHeader>()) / size_of::<u64>();
    let folder = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut damage = || {
            (
                size_of::<u64>() * random.usize(2..words),
                random.choice(EXTREMES).unwrap().to_le_bytes(),
            )
        };
        let (first, second) = (damage(), damage());
        let program =
            executable(&folder, &patched_rom(&[(first.0, &first.1), (second.0, &second.1)]));
        let outcome = Run::dbt(program).jailed().finish();
        let orderly = match outcome.end {
            End::Exit(0) => true,
            End::Exit(NOT_RUNNABLE | MISSING)
            | End::Signal(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL) => {
                outcome.stderr.starts_with("dbt: ")
            }
            _ => false,
        };
        assert!(orderly, "with {first:x?} and {second:x?}\n{outcome}");
    }
}
