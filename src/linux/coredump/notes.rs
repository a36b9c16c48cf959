//! The notes of a core file: the process, its files, and each thread's registers.

use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::name::proc_line;
use crate::linux::abi::signal::{SigInfo, SigSet};
use crate::linux::memory::page_size;
use crate::linux::procfs::maps::Area;
use crate::linux::registers::{
    GeneralRegisters, NT_ARM_PAC_MASK, NT_ARM_SVE, NT_ARM_SYSTEM_CALL, NT_ARM_TLS, NT_PRFPREG,
    NT_PRSTATUS,
};
use crate::linux::sys::{kernel, user};
use crate::linux::task::Process;
use crate::linux::task::freeze::FrozenThread;

const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_SIGINFO: u32 = 0x5349_4749;
const NT_FILE: u32 = 0x4649_4c45;

/// The register sets that follow each thread's status, with the owner that each note names.
const FURTHER_SETS: [(&str, u32); 5] = [
    ("CORE", NT_PRFPREG),
    ("LINUX", NT_ARM_TLS),
    ("LINUX", NT_ARM_SYSTEM_CALL),
    ("LINUX", NT_ARM_SVE),
    ("LINUX", NT_ARM_PAC_MASK),
];

/// `struct elf_prstatus`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct ThreadStatus {
    signal_code_and_errno: [i32; 3],
    current_signal: i32,
    pending: SigSet,
    blocked: SigSet,
    tid_parent_group_and_session: [i32; 4],
    times: [u64; 8],
    general: GeneralRegisters,
    has_vector_registers: u64,
}

/// `struct elf_prpsinfo`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct ProcessInfo {
    state_and_flags: [u64; 2],
    uid_and_gid: [u32; 2],
    pid_parent_group_and_session: [i32; 4],
    name: [u8; 16],
    arguments: [u8; 80],
}

/// A debugger takes the first thread for the one that died, and gives each note about registers to
/// the thread before it.
pub fn all(process: &Process, info: &SigInfo, threads: &[FrozenThread], areas: &[Area]) -> Vec<u8> {
    let mut notes = Vec::new();
    let mut add = |owner: &str, kind: u32, body: &[u8]| {
        let header = [owner.len() as u32 + 1, body.len() as u32, kind];
        for part in [header.as_bytes(), &[owner.as_bytes(), b"\0"].concat(), body] {
            notes.extend(part);
            notes.resize(notes.len().next_multiple_of(4), 0);
        }
    };
    for (index, thread) in threads.iter().enumerate() {
        add("CORE", NT_PRSTATUS, status(thread, info.signal).as_bytes());
        if index == 0 {
            add("CORE", NT_PRPSINFO, process_info(process).as_bytes());
            add("CORE", NT_SIGINFO, info.as_bytes());
            add("CORE", NT_AUXV, process.stack.auxv.as_bytes());
            add("CORE", NT_FILE, &files(areas));
        }
        for (owner, kind) in FURTHER_SETS {
            if let Ok(set) = thread.registers.get(kind) {
                add(owner, kind, &set);
            }
        }
    }
    notes
}

fn status(FrozenThread { tid, registers, mask }: &FrozenThread, signal: i32) -> ThreadStatus {
    ThreadStatus {
        signal_code_and_errno: [signal, 0, 0],
        current_signal: signal,
        blocked: *mask,
        tid_parent_group_and_session: with_relatives(*tid),
        general: registers.general,
        has_vector_registers: 1,
        ..ThreadStatus::new_zeroed()
    }
}

/// `id`, and then those of the process's parent, group and session.
fn with_relatives(id: i32) -> [i32; 4] {
    let [group, session] = kernel::group_and_session();
    [id, kernel::parent_pid(), group, session]
}

fn process_info(process: &Process) -> ProcessInfo {
    let mut info = ProcessInfo {
        uid_and_gid: [rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()],
        pid_parent_group_and_session: with_relatives(kernel::pid()),
        ..ProcessInfo::new_zeroed()
    };
    let name = proc_line("/proc/self/comm").unwrap_or_default();
    info.name.iter_mut().zip(name).for_each(|(place, byte)| *place = byte);
    let arguments = &process.stack.arguments;
    let length = (info.arguments.len() - 1).min((arguments.end - arguments.start) as usize);
    let words = &mut info.arguments[..length];
    let _ = user::read_bytes(arguments.start, words);
    words.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
    info
}

/// The count and the page size, then each file's range and offset in pages, then the names.
fn files(areas: &[Area]) -> Vec<u8> {
    let files: Vec<_> = areas.iter().filter(|area| area.is_file()).collect();
    let places = |area: &&Area| [area.range.start.0, area.range.end.0, area.offset / page_size()];
    let numbers: Vec<_> = [files.len() as u64, page_size()]
        .into_iter()
        .chain(files.iter().flat_map(places))
        .collect();
    let names = files.iter().flat_map(|area| area.name.iter().chain(&[0]));
    numbers.as_bytes().iter().chain(names).copied().collect()
}
