//! Turns dbt's process into the guest's, as the kernel's execve would.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path;
use std::sync::Mutex;

use super::Launch;
use crate::address::{GuestAddr, GuestRange};
use crate::engine::Engine;
use crate::guest::state::CpuState;
use crate::linux::files::descriptor_path;
use crate::linux::files::sysroot::Sysroot;
use crate::linux::inspect;
use crate::linux::loader::{self, Executable, Loaded, Refusal, handover, stack, vdso};
use crate::linux::memory::{AddressSpace, GuestPages, page_end};
use crate::linux::run;
use crate::linux::signals::Signals;
use crate::linux::sys::kernel::{self, SysResult};
use crate::linux::sys::pinned::PinnedFile;
use crate::linux::sys::threads::FirstStack;
use crate::linux::sys::{startup, user};
use crate::linux::task::{Process, Task};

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
    let own_stack = FirstStack::new()?;
    let mapped = map(launch, &own_stack)?;
    own_stack.enter(|stack_top| match mapped.into_task(stack_top) {
        Ok(task) => task.run_as_leader(),
        Err(error) => {
            let message = "dbt: no room for the guest's first thread and its stack";
            let _ = writeln!(io::stderr(), "{message}: {error}");
            kernel::exit_group(126)
        }
    })
}

fn map(mut launch: Launch, own_stack: &FirstStack) -> Result<Mapped, Refusal> {
    let mut sysroot = launch.sysroot.as_deref().and_then(Sysroot::new);
    let named = &mut launch.guest.program;
    let file = named.file.take().map_or_else(|| loader::open(&named.path, sysroot.as_ref()), Ok)?;
    let found = Executable::find(file, &named.path, sysroot.as_ref())?;
    let linker = found.linker(&mut sysroot)?;
    let name = descriptor_path(found.elf.file.as_raw_fd()).unwrap_or_else(|_| {
        if !launch.relaunch.through_kernel {
            pin_dbt_by_name();
        }
        absolute(&named.path)
    });
    let executable = PinnedFile::new(&found.elf.file, name)?;

    let engine = Engine::new(launch.engine.clone()).map_err(Refusal::NoEngine)?;
    let signals = Signals::inherit(&launch.observers);
    let pages = GuestPages::new(own_stack, stack::limit(launch.stack_bytes));
    let mut space = AddressSpace::new(engine, pages);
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
    let path = startup::started_as();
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

impl Mapped {
    fn into_task(self, stack_top: GuestAddr) -> SysResult<Task> {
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
        let process = Box::leak(Box::new(Process {
            engine,
            cpu,
            space: Mutex::new(space),
            executable,
            vdso,
            stack,
            is_published,
            sysroot,
            release,
            relaunch,
            observers,
            breakpoints: Mutex::default(),
            is_fork: false.into(),
            run_task: run::run_task,
        }));
        inspect::show_to_tools(process);
        Task::new(process, state, signals)
    }
}

fn name_thread(path: &CStr) {
    let name_start =
        path.to_bytes().iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    kernel::name_thread(&path[name_start..]);
}
