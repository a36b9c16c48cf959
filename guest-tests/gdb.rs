//! `--gdb`, driven by a real gdb-multiarch.

use std::fs;
use std::path::PathBuf;

use crate::harness::{
    Build, End, Folder, Outcome, Run, Running, SYSROOT, dbt_binary, dbt_runner, wait_for,
};

fn debuggee() -> PathBuf {
    let library = Build::file("cli/libscale.c").shared_library().flags(["-g", "-O0"]).finish();
    Build::file("cli/debuggee.c").dynamic().flags(["-g", "-O0"]).flags([library]).finish()
}

struct Session {
    folder: Folder,
    dbt: Running,
    gdb: Running,
}

impl Session {
    fn start(scene: &str, commands: &[&str]) -> Self {
        Self::on("socket", scene, commands)
    }

    fn on(endpoint: &str, scene: &str, commands: &[&str]) -> Self {
        Self::of(&format!("-L {SYSROOT} '{}' {scene}", debuggee().display()), endpoint, commands)
    }

    /// gdb is told nothing but where to connect: the program and its libraries come from the stub.
    fn of(arguments: &str, endpoint: &str, commands: &[&str]) -> Self {
        let folder = Folder::new();
        let script = format!("exec dbt --gdb {endpoint} {arguments} 2>messages");
        let dbt = folder.shell(&script).start();
        if endpoint.ends_with("suspend=n") {
            wait_for("the guest to run", || folder.join("running").exists().then_some(()));
        }
        let endpoint = wait_for("dbt to listen", || {
            let messages = fs::read_to_string(folder.join("messages")).ok()?;
            Some(messages.strip_prefix("dbt: waiting for gdb on ")?.strip_suffix('\n')?.to_owned())
        });
        let setup = [
            "set debuginfod enabled off",
            // By default gdb gives a reply two seconds.
            "set remotetimeout 600",
            "set breakpoint pending on",
            &format!("target remote {endpoint}"),
        ];
        let script = setup.iter().chain(commands).flat_map(|&command| ["-ex", command]);
        let gdb = Run::native("gdb-multiarch")
            .args(["-nx", "-batch"])
            .args(script)
            .folder(folder.path())
            .start();
        Self { folder, dbt, gdb }
    }

    /// Presses Ctrl-C once the guest has said that it runs.
    fn interrupt(self) -> Self {
        wait_for("the guest to run", || self.folder.join("running").exists().then_some(()));
        // SAFETY: kill takes no pointers, and the process is the test's own gdb.
        unsafe { libc::kill(self.gdb.pid, libc::SIGINT) };
        self
    }

    /// Checks that gdb printed `transcript` in this order, and returns how the guest fared.
    #[track_caller]
    fn shows(self, transcript: &[&str]) -> Outcome {
        let gdb = self.gdb.finish();
        let messages = fs::read_to_string(self.folder.join("messages")).unwrap();
        transcript.iter().fold(gdb.stdout.as_str(), |rest, text| {
            rest.split_once(text)
                .unwrap_or_else(|| panic!("expected {text:?}\n{gdb}\n--- dbt\n{messages}"))
                .1
        });
        self.dbt.finish()
    }
}

#[test]
fn a_breakpoint_in_a_library_stops_a_second_thread_whose_variables_can_be_changed() {
    let commands =
        ["break scale", "continue", "backtrace 2", "info threads", "set var value = 50", "next"];
    let commands = [&commands[..], &["print scaled", "finish", "continue"]].concat();
    let transcript =
        ["Thread 2 hit Breakpoint 1, scale (value=7)", "in worker", "\n  1 ", "\n* 2 ", "$1 = 100"];
    let transcript = [&transcript[..], &["Value returned is $2 = 100", "exited normally"]].concat();
    for endpoint in ["socket", "0"] {
        Session::on(endpoint, "thread", &commands)
            .shows(&transcript)
            .succeeds()
            .prints("scaled to 100\n");
    }
}

#[test]
fn no_hit_is_lost_or_doubled_when_threads_race_to_a_breakpoint() {
    let commands = ["break scale", "ignore 1 1000", "continue", "info breakpoints"];
    Session::start("crowd", &commands)
        .shows(&["exited normally", "already hit 20 times"])
        .succeeds();
}

#[test]
fn scalable_registers_can_be_changed_and_signed_frames_unwound() {
    const SSBS: &str = "print/x $cpsr & 0x1000";
    let flags = ["-g", "-O2", "-march=armv9-a", "-mbranch-protection=standard"];
    let program = Build::file("newer/debuggee.c").flags(flags).finish();
    let reads = ["break *inspect", "continue", "backtrace", "print $vg", "print/d $z3.b.u[63]"];
    let writes = ["print/d $p2[0]", SSBS, "set $z3.b.u[63] = 99", "set $p2[7] = 0x80", "continue"];
    let transcript =
        ["[PAC] in outer", "[PAC] in main", "$1 = 8", "$2 = 63", "$3 = 3", "$4 = 0x1000"];
    let arguments = format!("--cpu max '{}'", program.display());
    Session::of(&arguments, "socket", &[&reads[..], &writes].concat())
        .shows(&transcript)
        .ends(End::Exit(100));
}

#[test]
fn registers_can_be_read_written_and_stepped() {
    let commands =
        ["break *inspect", "continue", "print $x9", "print $v9.d.f[0]", "set $x9 = 40", "stepi"];
    let commands =
        [&commands[..], &["print $x9", "x/i $pc", "set $v9.d.f[0] = 8", "x/x 8"]].concat();
    let commands =
        [&commands[..], &["set $fpsr = 0x7f", "stepi", "print/x $fpsr", "continue"]].concat();
    let transcript =
        ["$1 = 5", "$2 = 1.5", "$3 = 41", "fadd\td9, d9, d9", "$4 = 0x1f", "exited normally"];
    Session::start("registers", &commands).shows(&transcript).succeeds().prints("41 16\n");
}

#[test]
fn gdb_can_call_a_function_of_the_guest() {
    let commands = ["break registers", "continue", "print scale(21)", "detach"];
    Session::start("registers", &commands)
        .shows(&["$1 = 42", "detached"])
        .succeeds()
        .prints("6 3\n");
}

#[test]
fn ctrl_c_stops_a_loop_and_a_blocked_syscall() {
    let spin = Session::start("spin", &["continue", "set var spinning = 0", "continue"]);
    spin.interrupt().shows(&["received signal SIGINT", "exited normally"]).succeeds();
    let block = Session::start("block", &["continue", "backtrace", "kill"]);
    block
        .interrupt()
        .shows(&["received signal SIGINT", "in main", "killed"])
        .ends(End::Signal(libc::SIGKILL));
}

#[test]
fn with_suspend_off_the_guest_runs_until_gdb_connects() {
    let commands = ["set var spinning = 0", "continue"];
    for endpoint in ["socket,suspend=n", "0,suspend=n"] {
        Session::on(endpoint, "spin", &commands).shows(&["in main", "exited normally"]).succeeds();
    }
    let folder = Folder::new();
    let alone = Run::dbt(debuggee()).options(["--gdb", "socket,suspend=n"]).args(["signals"]);
    alone.folder(folder.path()).finish().ends(End::Signal(libc::SIGSEGV)).stdout_has("handled 10");
    assert!(!folder.join("socket").exists());
}

#[test]
fn signals_are_shown_and_then_passed_dropped_or_replaced() {
    let commands = ["continue", "continue", "signal 0", "signal SIGUSR2", "continue"];
    let transcript = [
        "signal SIGUSR1",
        "signal SIGUSR1",
        "signal SIGUSR1",
        "signal SIGSEGV",
        "terminated with signal",
    ];
    let guest = Session::start("signals", &commands).shows(&transcript);
    guest.ends(End::Signal(libc::SIGSEGV)).prints("handled 10\nhandled 12\n");
}

#[test]
fn each_thread_has_its_own_variables_in_the_program_and_in_a_library() {
    let commands = ["break scale", "continue", "next", "print own", "print latest", "thread 1"];
    let commands = [&commands[..], &["print own", "continue"]].concat();
    let transcript = ["$1 = 12", "$2 = 7", "$3 = 11", "exited normally"];
    Session::start("thread", &commands).shows(&transcript).succeeds();
}

#[test]
fn siginfo_describes_the_last_signal() {
    let commands = ["handle SIGUSR1 nostop", "continue", "print $_siginfo.si_signo"];
    let commands =
        [&commands[..], &["print $_siginfo._sifields._sigfault.si_addr", "kill"]].concat();
    Session::start("signals", &commands).shows(&["$1 = 11", "$2 = (void *) 0x8"]);
}

#[test]
fn a_child_runs_past_breakpoints() {
    let commands = ["break scale", "continue", "continue"];
    let guest =
        Session::start("fork", &commands).shows(&["scale (value=3)", "exited with code 06"]);
    guest.ends(End::Exit(6)).prints("child 4\n");
}

#[test]
fn gdb_can_follow_a_child_and_leave_its_parent() {
    let commands = ["set follow-fork-mode child", "catch fork", "break scale", "continue"];
    let commands = [&commands[..], &["continue", "set var value = 10", "continue"]].concat();
    let transcript = ["(forked process", "scale (value=2)", "exited with code 024"];
    Session::start("fork", &commands).shows(&transcript).ends(End::Exit(6)).prints("child 20\n");
}

#[test]
fn breakpoints_outlast_an_exec() {
    let commands = ["break scale", "continue", "continue", "set var value = 5", "continue"];
    let transcript = ["scale (value=1)", "executing new program", "scale (value=4)", "code 012"];
    Session::start("exec", &commands).shows(&transcript).ends(End::Exit(10));
}

#[test]
fn a_spawned_program_is_followed_only_on_request() {
    let commands = ["break scale", "continue", "set var value = 5", "continue"];
    let alone = Session::start("spawn", &commands).shows(&["scale (value=3)", "code 012"]);
    alone.ends(End::Exit(10)).prints("child 8\n");
    let commands = [&["set follow-fork-mode child"], &commands[..]].concat();
    let transcript = ["executing new program", "scale (value=4)", "code 012"];
    Session::start("spawn", &commands).shows(&transcript).ends(End::Exit(6)).prints("child 10\n");
}

#[test]
fn gdb_knows_every_signal_by_its_name() {
    let low = "HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM CHLD CONT TSTP \
        TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let names = low.split(' ').map(String::from).chain((32..=64).map(|number| number.to_string()));
    let lines: Vec<_> = names.map(|name| format!("received signal SIG{name},")).collect();
    let mut commands = vec!["handle all stop print"];
    commands.extend(vec!["signal 0"; lines.len() + 1]);
    let transcript: Vec<_> = lines.iter().map(String::as_str).collect();
    Session::start("every-signal", &commands).shows(&transcript).succeeds().prints("");
}

#[test]
fn a_signal_ends_the_wait_for_gdb() {
    let folder = Folder::new();
    let script = format!("exec dbt --gdb socket '{}' 2>messages", debuggee().display());
    let dbt = folder.shell(&script).start();
    let catches_sigterm = || {
        let status = fs::read_to_string(format!("/proc/{}/status", dbt.pid)).ok()?;
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t"))?;
        Some(u64::from_str_radix(caught, 16).ok()? >> (libc::SIGTERM - 1) & 1 != 0)
    };
    wait_for("dbt to listen", || folder.join("socket").exists().then_some(()));
    wait_for("dbt to catch signals", || catches_sigterm()?.then_some(()));
    // SAFETY: kill takes no pointers, and the process is the test's own dbt.
    unsafe { libc::kill(dbt.pid, libc::SIGTERM) };
    dbt.finish().ends(End::Signal(libc::SIGTERM));
    // An emulator under dbt catches every signal before dbt does.
    assert!(!folder.join("socket").exists() || !dbt_runner().is_empty());
}

#[test]
fn code_can_be_changed_under_a_breakpoint_that_stays_in_memory() {
    const ADD_2_TO_X9: &str = "set *(int *)inspect = 0x91000929";
    let setup = ["set breakpoint always-inserted on", "break main", "continue", "break *inspect"];
    let commands = [&setup[..], &[ADD_2_TO_X9, "continue", "continue"]].concat();
    let transcript = ["Breakpoint 2, ", "exited normally"];
    Session::start("registers", &commands).shows(&transcript).succeeds().prints("7 3\n");
}

#[test]
fn a_hardware_breakpoint_stops_a_thread_too() {
    let commands = ["hbreak *inspect", "continue", "print $x9", "continue"];
    let transcript = ["Hardware assisted", "Breakpoint 1, ", "$1 = 5", "exited normally"];
    Session::start("registers", &commands).shows(&transcript).succeeds();
}

#[test]
fn the_guests_own_brk_is_a_signal_whatever_its_immediate() {
    let commands =
        ["break main", "continue", "set *(int *)inspect = 0xd42c8c40", "continue", "kill"];
    Session::start("registers", &commands).shows(&["received signal SIGTRAP", "killed"]);
}

#[test]
fn gdb_lists_the_guests_mappings_and_none_of_dbts() {
    let gdb = Session::start("registers", &["info proc mappings", "kill"]).gdb.finish();
    let dbt = dbt_binary().canonicalize().unwrap();
    assert!(!gdb.stdout.contains(dbt.to_str().unwrap()), "{gdb}");
    gdb.stdout_has("/debuggee\n").stdout_has("[vdso]\n").stdout_has("[stack]\n");
}

#[test]
fn a_socket_that_cannot_be_made_is_named() {
    let run = Run::dbt(debuggee()).options(["--gdb", "absent/socket"]);
    run.finish().ends(End::Exit(1)).stderr_has("cannot listen for gdb on absent/socket");
}
