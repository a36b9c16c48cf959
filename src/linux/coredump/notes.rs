//! The notes of a core file: the process, its files, and each thread's registers.

use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::name::proc_line;
use crate::guest::state::CpuState;
use crate::linux::abi::signal::{SigInfo, SigSet};
use crate::linux::memory::page_size;
use crate::linux::procfs::maps::Area;
use crate::linux::sys::{kernel, user};
use crate::linux::task::Process;
use crate::linux::task::freeze::FrozenThread;

/// A note's owner and type, from `linux/elf.h`.
type Kind = (&'static str, u32);

const NT_PRSTATUS: Kind = ("CORE", 1);
const NT_PRFPREG: Kind = ("CORE", 2);
const NT_PRPSINFO: Kind = ("CORE", 3);
const NT_AUXV: Kind = ("CORE", 6);
const NT_SIGINFO: Kind = ("CORE", 0x5349_4749);
const NT_FILE: Kind = ("CORE", 0x4649_4c45);
const NT_ARM_TLS: Kind = ("LINUX", 0x401);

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
    x: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: u64,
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
    let mut add = |(owner, kind): Kind, body: &[u8]| {
        let header = [owner.len() as u32 + 1, body.len() as u32, kind];
        for part in [header.as_bytes(), &[owner.as_bytes(), b"\0"].concat(), body] {
            notes.extend(part);
            notes.resize(notes.len().next_multiple_of(4), 0);
        }
    };
    for (index, thread) in threads.iter().enumerate() {
        add(NT_PRSTATUS, status(thread, info.signal).as_bytes());
        if index == 0 {
            add(NT_PRPSINFO, process_info(process).as_bytes());
            add(NT_SIGINFO, info.as_bytes());
            add(NT_AUXV, process.stack.auxv.as_bytes());
            add(NT_FILE, &files(areas));
        }
        add(NT_PRFPREG, &vector_registers(&thread.state));
        add(NT_ARM_TLS, thread.state.tpidr.as_bytes());
    }
    notes
}

fn status(FrozenThread { tid, state, mask }: &FrozenThread, signal: i32) -> ThreadStatus {
    ThreadStatus {
        signal_code_and_errno: [signal, 0, 0],
        current_signal: signal,
        blocked: *mask,
        tid_parent_group_and_session: [*tid, kernel::parent_pid(), 0, 0],
        x: state.x,
        sp: state.sp,
        pc: state.pc.0,
        pstate: state.nzcv,
        has_vector_registers: 1,
        ..ThreadStatus::new_zeroed()
    }
}

/// `struct user_fpsimd_state`.
fn vector_registers(state: &CpuState) -> Vec<u8> {
    [state.v.as_bytes(), [state.fpsr as u32, state.fpcr as u32, 0, 0].as_bytes()].concat()
}

fn process_info(process: &Process) -> ProcessInfo {
    let mut info = ProcessInfo {
        uid_and_gid: [rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()],
        pid_parent_group_and_session: [kernel::pid(), kernel::parent_pid(), 0, 0],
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
