//! What version 0.1.0 accepted and answered keeps working: its subcommands, options, variables,
//! exit statuses and JSON fields. These lists may grow with a release, and never shrink.
//!
//! `src/store/tests.rs` keeps the other promise, that stored profiles stay readable.

use serde_json::Value;

use crate::command_line::SHOW;
use crate::harness::{
    End, Folder, Outcome, Run, SYSROOT, dbt_binary, dbt_runner, guest, repository,
};

/// Each option of `dbt run`, its variable, and values that it takes. `--gdb` is in `gdb.rs`.
const SETTINGS: [(&str, &str, &[&str]); 11] = [
    ("--sysroot", "DBT_SYSROOT", &[SYSROOT]),
    ("--kernel-release", "DBT_KERNEL_RELEASE", &["6.1.0"]),
    ("--stack-size", "DBT_STACK_SIZE", &["4194304", "4096K", "4M", "4MiB", "1g"]),
    ("--cpu", "DBT_CPU", &["neoverse-n1", "cortex-a53", "cortex-a57", "cortex-a72"]),
    ("--regalloc", "DBT_REGALLOC", &["last-use", "non-local", "block-local"]),
    ("--host-features", "DBT_HOST_FEATURES", &["baseline"]),
    ("--code-cache-size", "DBT_CODE_CACHE_SIZE", &["64K", "256M"]),
    ("--hot-threshold", "DBT_HOT_THRESHOLD", &["1", "1000"]),
    ("--cache", "DBT_CACHE", &["on", "off", "read-only"]),
    ("--cache-size", "DBT_CACHE_SIZE", &["2G"]),
    ("--crash-report", "DBT_CRASH_REPORT", &["full", "brief", "off"]),
];

const GREETING: &str = "Hello, world, from AArch64!\n";

fn hello() -> Run {
    Run::dbt(repository("roms/hello"))
}

/// Runs a shell script beside a copy of the guest `hello`.
fn shell(script: &str) -> Outcome {
    let folder = Folder::new();
    let run = folder.shell(&format!("cp \"$HELLO\" hello\n{script}"));
    run.env("HELLO", repository("roms/hello")).finish()
}

#[test]
fn options_and_variables_take_their_values() {
    for (option, variable, values) in SETTINGS {
        for value in values {
            hello().options([option, value]).finish().succeeds().prints(GREETING);
            hello().env(variable, value).finish().succeeds().prints(GREETING);
        }
    }
}

/// A variable that dbt no longer read would pass the test above.
#[test]
fn variables_are_read() {
    let takes_anything = ["DBT_SYSROOT", "DBT_KERNEL_RELEASE"];
    let checked = SETTINGS.iter().map(|setting| setting.1).chain(["DBT_GDB"]);
    for variable in checked.filter(|variable| !takes_anything.contains(variable)) {
        hello().env(variable, "no:such").finish().ends(End::Exit(2)).prints("");
    }
    let show = || Run::dbt(guest(SHOW));
    show().env("DBT_KERNEL_RELEASE", "6.1.0").args(["uname"]).finish().prints("aarch64 6.1.0\n");
    let inside = Run::dbt("/hello").env("DBT_SYSROOT", repository("roms"));
    inside.finish().succeeds().prints(GREETING);
    let script = r#"
        DBT_CACHE_DIR=store dbt hello; test -d store
        DBT_STRACE_FILE=first dbt hello; dbt --strace-file second hello; grep -q exit first second
        for way in 'env DBT_PERF_MAP=1 dbt' 'dbt --perf-map'; do $way hello & wait $!; rm /tmp/perf-$!.map; done"#;
    shell(script).succeeds();
}

#[test]
fn switches_turn_on_and_off() {
    for (option, variable, sign) in
        [("--stats", "DBT_STATS", "regions translated"), ("--strace", "DBT_STRACE", "write(1")]
    {
        hello().options([option]).finish().succeeds().stderr_has(sign);
        hello().env(variable, "1").finish().succeeds().stderr_has(sign);
        for off in ["", "0", "no", "off", "false"] {
            assert_eq!(hello().env(variable, off).finish().succeeds().stderr, "");
        }
    }
}

#[test]
fn subcommands_take_their_options() {
    let script = "
        dbt hello; dbt run hello; dbt -L . hello; dbt run -- hello
        dbt -h; dbt --help; dbt help run; dbt -V; dbt --version
        translation='--cpu cortex-a53 --regalloc non-local --host-features baseline'
        dbt dump $translation hello _start; dbt dump --host x64 hello; dbt dump --host arm64 hello
        dbt cache warm $translation -L . --cache-size 1G hello; dbt cache warm --sysroot . .
        dbt cache list; dbt cache verify; dbt cache prune --cache-size 1M; dbt cache clear
        for action in install remove status print; do dbt binfmt $action --help; done
        for shell in bash zsh fish elvish powershell; do dbt completions $shell; done
        dbt man pages; test -f pages/dbt.1";
    shell(script).succeeds();
}

#[test]
fn exit_statuses_tell_why_a_guest_did_not_start() {
    let script = r#"
        status() { "$@" 2>/dev/null || echo $?; }
        echo text >text
        ln -s "$DBT" qemu-aarch64
        status dbt ./absent
        status dbt ./text
        status dbt --unheard-of hello
        status dbt --strace-file absent/trace hello
        status $RUNNER ./qemu-aarch64 -unheard-of hello"#;
    let variables = format!(
        "DBT='{}' RUNNER='{}'",
        dbt_binary().display(),
        dbt_runner().join(" ".as_ref()).display()
    );
    shell(&format!("{variables}\n{script}")).prints("127\n126\n2\n1\n1\n");
}

#[test]
fn bench_has_its_json_fields() {
    let script = "dbt bench --json --runs 1 -L / --cpu cortex-a53 \
        --native /bin/sh --native-arg -c --native-arg 'echo Hello, world, from AArch64!' ./hello";
    let results: Value = serde_json::from_str(&shell(script).succeeds().stdout).unwrap();
    assert!(results["runs"] == 1 && results["exit_code"] == 0, "{results}");
    assert_eq!(results["outputs_agree"], true);
    let timed = "median_ms min_ms max_ms over_native qemu_over user_ms system_ms peak_mib";
    for name in ["native", "qemu", "cold", "second", "warm"] {
        let runner = &results["runners"][name];
        assert!(runner["output"].is_string(), "{results}");
        assert!(timed.split(' ').all(|field| runner[field].is_number()), "{results}");
        for field in ["translation_ms", "regions_translated"] {
            let is_dbt = !matches!(name, "native" | "qemu");
            assert_eq!(runner.get(field).map(Value::is_number), Some(is_dbt), "{results}");
        }
    }
}
