//! Turns dbt's process into the guest's, as the kernel's execve would.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path;
use std::sync::Mutex;

use super::Launch;
use crate::address::{self, GuestAddr, GuestRange};
use crate::engine::Engine;
use crate::guest::state::CpuState;
use crate::linux::coredump;
use crate::linux::files::sysroot::Sysroot;
use crate::linux::files::{busy, descriptor_path};
use crate::linux::inspect;
use crate::linux::loader::{self, Executable, Loaded, Refusal, handover, stack, vdso};
use crate::linux::memory::{self, AddressBits, AddressSpace, Denial, GuestPages, page_end};
use crate::linux::observe::Observers;
use crate::linux::run;
use crate::linux::seccomp::Seccomp;
use crate::linux::signals::Signals;
use crate::linux::sys::kernel::{self, SysResult};
use crate::linux::sys::pinned::PinnedFile;
use crate::linux::sys::threads::FirstStack;
use crate::linux::sys::{inbox, startup, user};
use crate::linux::task::inheritance::Inheritance;
use crate::linux::task::tracee::{self, TracedExec};
use crate::linux::task::tracees::Tracees;
use crate::linux::task::{Process, Task, deliver, extensions};

/// A guest that is in memory, and lacks only its stack.
struct Mapped {
    launch: Launch,
    engine: &'static Engine,
    signals: Signals,
    inheritance: Inheritance,
    space: AddressSpace,
    sysroot: Option<Sysroot>,
    executable: PinnedFile,
    script_words: Vec<CString>,
    program: Loaded,
    linker: Option<Loaded>,
    vdso: GuestRange,
}

pub fn start(launch: Launch) -> Result<Infallible, Refusal> {
    if launch.page_bytes.is_some_and(|bytes| !memory::choose_page_size(bytes)) {
        return Err(Refusal::HostPagesLarger(kernel::page_size() >> 10));
    }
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
    let marked = busy::mark_running(found.elf.file.as_raw_fd());
    let executable = PinnedFile::new(marked.as_ref().unwrap_or(&found.elf.file), name)?;
    drop(marked);

    let engine = Engine::new(launch.engine.clone()).map_err(Refusal::NoEngine)?;
    let inheritance = Inheritance::take(&mut launch.guest.envp);
    let signals = inherit_signals(&launch.observers, inheritance.tracing.as_ref());
    let stack_bytes = stack::limit(launch.stack_bytes);
    // An arm64 host's own layout is one that race detectors know.
    let needed = || cfg!(target_arch = "x86_64").then(|| found.elf.needed_address_bits())?;
    let pages = choose_pages(launch.address_bits.or_else(needed), own_stack, stack_bytes)?;
    let mut space = AddressSpace::new(engine, pages);
    space.raise_stack();
    let program = found.elf.load(&mut space, launch.engine.translation.cpu)?;
    space.start_heap(page_end(program.range.end));
    let linker =
        linker.map(|linker| linker.load(&mut space, launch.engine.translation.cpu)).transpose()?;
    if found.elf.wants_executable_stack {
        space.make_stack_executable()?;
    }
    let vdso = vdso::map(&mut space, engine)?;
    if inheritance.denies_write_execute {
        space.denial = Denial::Inherited;
    }
    let script_words = found.script_words;
    Ok(Mapped {
        launch,
        engine,
        signals,
        inheritance,
        space,
        sysroot,
        executable,
        script_words,
        program,
        linker,
        vdso,
    })
}

fn choose_pages(
    bits: Option<AddressBits>,
    own_stack: &FirstStack,
    stack_bytes: u64,
) -> Result<GuestPages, Refusal> {
    if bits == Some(AddressBits::Bits42) {
        return GuestPages::for_race_detector(stack_bytes).map_err(Refusal::Unmappable);
    }
    let pages = GuestPages::new(own_stack, stack_bytes);
    if bits == Some(AddressBits::Bits48) && pages.top().0 <= GuestAddr::UPPER_HALF {
        if !cfg!(target_arch = "x86_64") {
            return Err(Refusal::TooFewAddressBits);
        }
        address::fold_address_space();
    }
    Ok(pages)
}

/// After a traced exec, the last dbt has left SIGTRAP blocked, and the host's own is pending.
fn inherit_signals(observers: &Observers, tracing: Option<&TracedExec>) -> Signals {
    tracing.inspect(|_| inbox::discard_pending(libc::SIGTRAP));
    Signals::inherit(observers, tracing.map(|exec| exec.mask))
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
            inheritance,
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
        let (path, envp, cpu) = (&guest.program.path, &guest.envp, settings.translation.cpu);
        let contents = stack::Contents {
            path,
            argv: &argv,
            envp,
            program: &program,
            linker: linker.as_ref(),
            vdso: vdso.start,
            cpu,
        };
        let stack = contents.write(stack_top.min(space.stack().end).align_down(16))?;
        name_thread(if path.to_bytes().starts_with(b"/dev/fd/") {
            executable.name()
        } else {
            path
        });

        let is_published = stack.publish(&program.range);
        let first = linker.unwrap_or(program);
        let sp = space.upper.unfold(stack.sp).0;
        let mut state = CpuState { pc: first.entry, sp, ..CpuState::default() };
        extensions::prepare(&mut state, cpu);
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
            tracees: Tracees::default(),
            broken_rule: None.into(),
            has_lost_debugger: false.into(),
            run_task: run::run_task,
            dump_core: coredump::dump,
            freezer: Default::default(),
        }));
        inspect::show_to_tools(process);
        let mut task = Task::new(process, state, signals)?;
        // A CPU without SVE refuses this, and has no length to keep.
        let _ = inheritance.vector_length.map(|request| task.set_length(request));
        task.seccomp = Seccomp::inherit(inheritance.filters);
        if let Some(trap) =
            inheritance.tracing.and_then(|exec| tracee::finish_exec(&mut task, &exec))
        {
            deliver::force_now(&mut task, trap);
        }
        Ok(task)
    }
}

fn name_thread(path: &CStr) {
    let name_start =
        path.to_bytes().iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    kernel::name_thread(&path[name_start..]);
}
