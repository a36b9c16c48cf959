//! Turns dbt's process into the guest's, as the kernel's execve would.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path;
use std::sync::Mutex;

use super::host_stack::HostStack;
use super::kernel::{self, SysResult, syscall};
use super::launch::{self, Launch};
use super::loader::{self, Executable, Loaded, Refusal, stack, vdso};
use super::memory::{AddressSpace, Layout, page_end};
use super::pinned::PinnedFile;
use super::process::Process;
use super::signals::Signals;
use super::sysroot::Sysroot;
use super::thread::Thread;
use super::{handover, procfs, user};
use crate::address::{GuestAddr, GuestRange};
use crate::engine::{Engine, Vcpu};
use crate::guest::state::CpuState;
use crate::host::sys;

/// A guest that is in memory, and lacks only its stack.
struct Mapped {
    launch: Launch,
    engine: &'static Engine,
    signals: Signals,
    space: AddressSpace,
    sysroot: Option<Sysroot>,
    executable: PinnedFile,
    script_words: Vec<CString>,
    program: Loaded,
    linker: Option<Loaded>,
    vdso: GuestRange,
}

pub fn start(launch: Launch) -> Result<Infallible, Refusal> {
    let host_stack = Box::leak(Box::new(HostStack::new()?));
    // SAFETY: the stack is never freed.
    unsafe { host_stack.take_signals() };
    let top = host_stack.main_range().end;
    let mut mapped = Some(map(launch, top as u64)?);
    // SAFETY: the stack is fresh, and `leave_main_stack` takes this type.
    unsafe { sys::switch_stack(top, leave_main_stack, (&raw mut mapped).cast()) }
}

fn map(mut launch: Launch, random: u64) -> Result<Mapped, Refusal> {
    let mut sysroot = launch.sysroot.as_deref().and_then(Sysroot::new);
    let named = &mut launch.guest.program;
    let file = named.file.take().map_or_else(|| loader::open(&named.path, sysroot.as_ref()), Ok)?;
    let found = Executable::find(file, &named.path, sysroot.as_ref())?;
    let linker = found.linker(&mut sysroot)?;
    let name = procfs::descriptor_path(found.elf.file.as_raw_fd()).unwrap_or_else(|_| {
        if !launch.relaunch.through_kernel {
            pin_dbt_by_name();
        }
        absolute(&named.path)
    });
    let executable = PinnedFile::new(&found.elf.file, name)?;

    let engine = Engine::new(launch.engine.clone()).map_err(Refusal::NoEngine)?;
    let signals = Signals::inherit(&launch.observers);
    let stack = stack::extent(launch.stack_bytes);
    let mut space = AddressSpace::new(engine, Layout::new(stack.end, random), stack);
    let program = found.elf.load(&mut space)?;
    space.start_heap(page_end(program.range.end));
    let linker = linker.map(|linker| linker.load(&mut space)).transpose()?;
    if found.elf.wants_executable_stack {
        space.make_stack_executable()?;
    }
    let vdso = vdso::map(&mut space, engine)?;
    let script_words = found.script_words;
    Ok(Mapped {
        launch,
        engine,
        signals,
        space,
        sysroot,
        executable,
        script_words,
        program,
        linker,
        vdso,
    })
}

/// With no /proc, the path that started dbt is the only way to its file, which an exec will need.
fn pin_dbt_by_name() {
    let path = launch::started_as();
    if let Ok(file) = kernel::open(libc::AT_FDCWD, path, loader::OPEN_FLAGS) {
        handover::pin_as_own_file(file, absolute(path));
    }
}

/// The best guess at a file's name where there is no /proc.
fn absolute(path: &CStr) -> CString {
    let absolute = path::absolute(OsStr::from_bytes(path.to_bytes()));
    absolute.map_or_else(
        |_| path.into(),
        |absolute| user::c_string(absolute.into_os_string().into_vec()),
    )
}

unsafe extern "C" fn leave_main_stack(mapped: *mut c_void, old_sp: usize) -> ! {
    // SAFETY: `start` passes this type, and its frame is above `old_sp`.
    let mapped =
        unsafe { (*mapped.cast::<Option<Mapped>>()).take() }.expect("a process starts once");
    match mapped.into_thread(GuestAddr(old_sp as u64)) {
        Ok(thread) => thread.run_as_leader(),
        Err(error) => {
            let _ = writeln!(
                io::stderr(),
                "dbt: no room for the guest's first thread and its stack: {error}"
            );
            kernel::exit_group(126)
        }
    }
}

impl Mapped {
    fn into_thread(self, stack_top: GuestAddr) -> SysResult<Thread> {
        let Self {
            launch,
            engine,
            signals,
            space,
            sysroot,
            executable,
            script_words,
            program,
            linker,
            vdso,
        } = self;
        let Launch { guest, release, relaunch, observers, engine: settings, .. } = launch;
        let mut argv = guest.argv;
        if !script_words.is_empty() {
            argv.splice(..argv.len().min(1), script_words.iter().map(CString::as_c_str));
        }
        let (path, envp, cpu) = (&guest.program.path, &guest.envp, settings.cpu);
        let contents = stack::Contents {
            path,
            argv: &argv,
            envp,
            program: &program,
            linker: linker.as_ref(),
            vdso: vdso.start,
            cpu,
        };
        let stack = contents.write(stack_top.align_down(16))?;
        name_thread(if path.to_bytes().starts_with(b"/dev/fd/") {
            executable.name()
        } else {
            path
        });

        let is_published = stack.publish(&program.range);
        let first = linker.unwrap_or(program);
        let state = CpuState { pc: first.entry, sp: stack.sp.0, ..CpuState::default() };
        let (space, is_fork) = (Mutex::new(space), false.into());
        Process {
            engine,
            cpu,
            space,
            executable,
            vdso,
            stack,
            is_published,
            sysroot,
            release,
            relaunch,
            observers,
            is_fork,
        }
        .install();
        Ok(Thread::new(Vcpu::new(engine, state).map_err(kernel::errno)?, signals))
    }
}

fn name_thread(path: &CStr) {
    let name_start =
        path.to_bytes().iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    // SAFETY: the name is a C string.
    let _ = unsafe { syscall!(prctl, libc::PR_SET_NAME, &path[name_start..]) };
}
