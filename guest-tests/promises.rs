//! What version 0.1.0 accepted and answered keeps working: its subcommands, options, variables,
//! exit statuses and JSON fields. These lists may grow with a release, and never shrink.
//!
//! Every test here also passes with `DBT_TEST_BINARY` naming that release. dbt has no library
//! target, so no Rust item is promised. `store/travel.rs` keeps the other promise, that a store of
//! the release opens whole.

use serde_json::Value;

use crate::command_line::SHOW;
use crate::harness::{
    Build, End, Folder, Outcome, Run, SYSROOT, dbt_binary, dbt_runner, guest, repository,
};

/// Each option of `dbt run`, its variable, and values that it takes. `--gdb` is in `gdb.rs`.
const SETTINGS: [(&str, &str, &[&str]); 11] = [
    ("--sysroot", "DBT_SYSROOT", &[SYSROOT]),
    ("--kernel-release", "DBT_KERNEL_RELEASE", &["6.1.0"]),
    ("--stack-size", "DBT_STACK_SIZE", &["4194304", "4096K", "4M", "4MiB", "1g"]),
    ("--cpu", "DBT_CPU", &["neoverse-n1", "cortex-a53", "cortex-a57", "cortex-a72"]),
    ("--regalloc", "DBT_REGALLOC", &["last-use", "non-local", "block-local"]),
    ("--host-features", "DBT_HOST_FEATURES", &["baseline", "native", "native,-aes"]),
    ("--code-cache-size", "DBT_CODE_CACHE_SIZE", &["64K", "256M"]),
    ("--hot-threshold", "DBT_HOT_THRESHOLD", &["1", "1000"]),
    ("--cache", "DBT_CACHE", &["on", "off", "read-only"]),
    ("--cache-size", "DBT_CACHE_SIZE", &["2G"]),
    ("--crash-report", "DBT_CRASH_REPORT", &["full", "brief", "off"]),
];

/// The options that dbt takes under QEMU's names, each with its variable and a value.
const QEMU_SETTINGS: [(&str, &str, Option<&str>); 21] = [
    ("L", "QEMU_LD_PREFIX", Some(SYSROOT)),
    ("E", "QEMU_SET_ENV", Some("A=1,B=2")),
    ("U", "QEMU_UNSET_ENV", Some("A,B")),
    ("0", "QEMU_ARGV0", Some("name")),
    ("r", "QEMU_UNAME", Some("6.1.0")),
    ("s", "QEMU_STACK_SIZE", Some("0x800000")),
    ("s", "QEMU_STACK_SIZE", Some("8MB")),
    ("cpu", "QEMU_CPU", Some("any")),
    ("cpu", "QEMU_CPU", Some("cortex-a57")),
    ("cpu", "QEMU_CPU", Some("max,pauth-impdef=on,sme=off,lpa2=off")),
    ("cpu", "QEMU_CPU", Some("max,sve=off,pauth=off,sve128=off,sve384=off")),
    ("cpu", "QEMU_CPU", Some("cortex-a72,sve=off,sve256=off,pauth-impdef")),
    ("strace", "QEMU_STRACE", None),
    ("d", "QEMU_LOG", Some("strace")),
    ("D", "QEMU_LOG_FILENAME", Some("log")),
    ("B", "QEMU_GUEST_BASE", Some("0x10000")),
    ("R", "QEMU_RESERVED_VA", Some("4G")),
    ("tb-size", "QEMU_TB_SIZE", Some("64")),
    ("singlestep", "QEMU_SINGLESTEP", None),
    ("one-insn-per-tb", "QEMU_ONE_INSN_PER_TB", None),
    ("dfilter", "QEMU_DFILTER", Some("0+16")),
];

const GREETING: &str = "Hello, world, from AArch64!\n";

fn hello() -> Run {
    Run::dbt(repository("roms/hello"))
}

/// Runs a shell script beside a copy of the guest `hello`, and links to dbt by QEMU's names. Those
/// need `$RUNNER` before them. `status` prints the exit status of a command that fails.
fn shell(script: &str) -> Outcome {
    let prelude = r#"cp "$HELLO" hello; ln -s "$DBT" qemu-aarch64; ln -s "$DBT" qemu-aarch64-static
        status() { "$@" >/dev/null 2>&1 || echo $?; }"#;
    let folder = Folder::new();
    let run = folder.shell(&format!("{prelude}\n{script}")).env("DBT", dbt_binary());
    let run = run.env("RUNNER", dbt_runner().join(" ".as_ref()));
    run.env("HELLO", repository("roms/hello")).env("SHOW", guest(SHOW)).finish()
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
fn an_option_wins_over_its_variable_and_an_empty_variable_is_unset() {
    let show = Run::dbt(guest(SHOW)).env("DBT_KERNEL_RELEASE", "5.1.0").args(["uname"]);
    show.options(["--kernel-release", "6.1.0"]).finish().prints("aarch64 6.1.0\n");
    let emptied = SETTINGS.iter().fold(hello(), |run, (_, variable, _)| run.env(variable, ""));
    emptied.finish().succeeds().prints(GREETING);
}

#[test]
fn subcommands_read_their_variables() {
    let script = "
        for variable in DBT_CPU DBT_REGALLOC DBT_HOST_FEATURES; do
            test -n \"$(status env $variable=no:such dbt dump hello)\"
            test -n \"$(status env $variable=no:such dbt cache warm hello)\"
        done
        status env DBT_CPU=no:such dbt bench ./hello
        status env DBT_CACHE_SIZE=no:such dbt cache warm hello
        status env DBT_CACHE_SIZE=no:such dbt cache prune";
    shell(script).succeeds().prints("2\n2\n2\n");
}

#[test]
fn the_store_is_where_the_variables_say() {
    let script = r#"
        unset DBT_CACHE_DIR XDG_CACHE_HOME
        mkdir home; export HOME=$PWD/home DBT_CACHE=on DBT_CACHE_BUILD=never
        dbt hello; XDG_CACHE_HOME=$PWD/xdg dbt hello; DBT_CACHE_DIR=named dbt hello
        ls home/.cache/dbt/*.profile xdg/dbt/*.profile named/*.profile"#;
    shell(script).succeeds();
}

#[test]
fn qemus_options_and_variables_take_their_values() {
    let lines = QEMU_SETTINGS.map(|(option, variable, value)| {
        let (word, setting) = (value.unwrap_or_default(), value.unwrap_or("1"));
        format!(
            "$RUNNER ./qemu-aarch64 -{option} {word} hello
            $RUNNER ./qemu-aarch64-static --{option} {word} hello
            {variable}={setting} $RUNNER ./qemu-aarch64 hello\n"
        )
    });
    shell(&lines.concat()).succeeds().prints(&GREETING.repeat(3 * lines.len()));
    let script = r#"
        for question in -h -help -version '-cpu help'; do $RUNNER ./qemu-aarch64 $question | grep -q .; done
        QEMU_VERSION=1 $RUNNER ./qemu-aarch64 | grep -q ^dbt
        $RUNNER ./qemu-aarch64 -perfmap hello >/dev/null & wait $!; rm /tmp/perf-$!.map
        QEMU_PERFMAP=1 $RUNNER ./qemu-aarch64 hello >/dev/null & wait $!; rm /tmp/perf-$!.map
        QEMU_UNAME=6.1.0 $RUNNER ./qemu-aarch64 "$SHOW" uname"#;
    shell(script).succeeds().prints("aarch64 6.1.0\n");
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
        dbt dump hello $(dbt dump hello | grep -om1 '^ *0x[0-9a-f]*')
        dbt dump --host x64 --host-features x86-64-v3,x86-64-v4,avx512,bitalg,gfni,aes,sha,pclmul hello
        dbt dump --host arm64 --host-features armv8.0,crc,lse,rdm,fp16,dotprod,rcpc,aes,sha2 hello
        dbt cache warm $translation -L . --cache-size 1G hello; dbt cache warm --sysroot . .
        dbt cache list; dbt cache verify; dbt cache prune --cache-size 1M; dbt cache clear
        for action in install remove status print; do dbt binfmt $action --help; done
        dbt binfmt print | grep '^:dbt-aarch64:M:'; dbt help cache warm; dbt binfmt help
        for shell in bash zsh fish elvish powershell; do dbt completions $shell; done
        dbt man pages; test -f pages/dbt.1";
    shell(script).succeeds();
}

#[test]
fn exit_statuses_tell_why_a_guest_did_not_start() {
    let script = r#"
        echo text >text
        status dbt ./absent
        status dbt ./text
        status dbt --unheard-of hello
        status dbt --strace-file absent/trace hello
        status $RUNNER ./qemu-aarch64 -unheard-of hello"#;
    shell(script).prints("127\n126\n2\n1\n1\n");
    let lost = Build::file(SHOW).dynamic().flags(["-Wl,--dynamic-linker=/absent/loader"]);
    Run::dbt(lost.finish()).finish().ends(End::Exit(127));
}

/// `binfmt.rs` has the status of `dbt binfmt status`.
#[test]
fn exit_statuses_tell_of_damage_and_of_outputs_that_differ() {
    let script = "
        export DBT_CACHE_DIR=store
        dbt cache warm hello >/dev/null; dbt cache verify >/dev/null
        truncate -s -1 store/*.code; status dbt cache verify
        status dbt bench --no-qemu --runs 1 --native /bin/true ./hello
        status dbt dump hello absent
        status dbt cache warm absent
        status dbt cache unheard-of";
    shell(script).prints("1\n1\n1\n1\n2\n");
}

#[test]
fn bench_has_nulls_for_what_it_cannot_tell() {
    let text = "#include <signal.h>\n#include <stdio.h>\n#include <unistd.h>
        int main(void) { dprintf(1, \"%d\", getpid()); raise(SIGTERM); }";
    let run = Run::subcommand(["bench", "--json", "--no-qemu", "--runs", "2"]);
    let outcome = run.args([Build::text("unsteady.c", text).finish()]).finish().ends(End::Exit(1));
    let results: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let (runners, null) = (results["runners"].as_object().unwrap(), Some(&Value::Null));
    assert!(results.get("exit_code") == null && results["outputs_agree"] == false, "{results}");
    assert!(!runners.contains_key("native") && !runners.contains_key("qemu"), "{results}");
    for field in ["output", "over_native", "qemu_over"] {
        assert_eq!(runners["warm"].get(field), null, "{field} in {results}");
    }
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
