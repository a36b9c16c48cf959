//! Random command lines and variables, QEMU's and dbt's own.

use fastrand::Rng;

use super::{is_dbts_fault, mutate};
use crate::harness::{Counts, Run, dbt_binary, dbt_runner, repository, seeds};

const LINES_PER_SEED: usize = 100;

/// Each option with its variable and a valid value. `-g` would wait for gdb, and `-perfmap` would
/// write outside the scratch folder. So would `-D` with a slash, which no mutation adds.
const QEMUS: [(&str, &str, &str); 15] = [
    ("-L", "QEMU_LD_PREFIX", "."),
    ("-E", "QEMU_SET_ENV", "A=1,B=,C==2"),
    ("-U", "QEMU_UNSET_ENV", "A,HOME"),
    ("-0", "QEMU_ARGV0", "name"),
    ("-r", "QEMU_UNAME", "6.1.0"),
    ("-s", "QEMU_STACK_SIZE", "0x800000"),
    ("-s", "QEMU_STACK_SIZE", "8M"),
    ("-p", "QEMU_PAGESIZE", "65536"),
    ("-d", "QEMU_LOG", "strace"),
    ("-D", "QEMU_LOG_FILENAME", "log"),
    ("-B", "QEMU_GUEST_BASE", "0x1000"),
    ("-cpu", "QEMU_CPU", "cortex-a53"),
    ("-cpu", "QEMU_CPU", "max,sve256=on,sve512=off,pauth-impdef=on"),
    ("-cpu", "QEMU_CPU", "max,sve-max-vq=4,sve-default-vector-length=32"),
    ("-cpu", "QEMU_CPU", "neoverse-v2,sme=off,sve128=on,sve=off"),
];

const OWN: [(&str, &str); 8] = [
    ("DBT_STACK_SIZE", "1"),
    ("DBT_STACK_SIZE", "1G"),
    ("DBT_CODE_CACHE_SIZE", "1"),
    ("DBT_CACHE_SIZE", "1K"),
    ("DBT_HOT_THRESHOLD", "1"),
    ("DBT_SVE_BITS", "256"),
    ("DBT_WEAK_MEMORY", "1"),
    ("DBT_HOST_FEATURES", "-avx512,-gfni"),
];

/// Runs each line of stdin, and prints its status and its stderr.
const SCRIPT: &str = r#"
    ln -s "$1" qemu-aarch64; guest=$2; shift 2
    while read -r line; do
        eval "timeout -sKILL 170 env $line" >/dev/null 2>errors </dev/null
        printf "%s\n" "$? $(head -c 300 errors | tr -c " -~" " ")"
    done"#;

fn random_line(random: &mut Rng) -> String {
    let (mut variables, mut words) = (String::new(), String::new());
    let maybe_mutated = |text: &str, odds: u8, random: &mut Rng| {
        if random.u8(..odds) == 0 { mutate(text, random) } else { text.into() }
    };
    for _ in 0..random.usize(1..4) {
        let (option, variable, value) = random.choice(QEMUS).unwrap();
        let (option, value) = (maybe_mutated(option, 16, random), maybe_mutated(value, 2, random));
        match random.u8(..3) {
            0 => variables += &format!("'{variable}={value}' "),
            _ => words += &format!("'{option}' '{value}' "),
        }
    }
    if let Some((variable, value)) = OWN.get(random.usize(..2 * OWN.len())) {
        variables += &format!("'{variable}={}' ", mutate(value, random));
    }
    format!(r#"{variables}"$@" ./qemu-aarch64 {words}"$guest""#)
}

#[test]
fn random_command_lines_are_obeyed_or_refused() {
    let mut counts = Counts::default();
    for seed in seeds(1) {
        let mut random = Rng::with_seed(seed);
        let lines = [(); LINES_PER_SEED].map(|()| random_line(&mut random));
        let run = Run::native("sh").args(["-c", SCRIPT, "lines"]).file(dbt_binary());
        let run = run.file(repository("roms/hello")).args(dbt_runner());
        let outcome = run.stdin(lines.join("\n") + "\n").timeout(600).jailed().finish().succeeds();
        assert_eq!(outcome.stdout.lines().count(), lines.len());
        for (line, result) in lines.iter().zip(outcome.stdout.lines()) {
            let (status, errors) = result.split_once(' ').unwrap();
            let is_explained = ["1", "2", "126", "127"].contains(&status) && !errors.is_empty();
            assert!(!is_dbts_fault(errors) && (status == "0" || is_explained), "{line}\n{result}");
            counts.add(format!("ended with {status}"), 1);
        }
    }
    counts.report(&["ended with 0", "ended with 1", "ended with 2"]);
}
