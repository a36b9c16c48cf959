//! The command line of qemu-aarch64, turned into a guest and the options of `dbt run`.

mod cpu;

use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::run::{self, NextExec};
use super::variables::{self, name_of, value_of};
use super::{Failure, os_str};
use crate::guest::model::CpuModel;
use crate::linux::{Guest, Program, StartVectors};

struct QemuOption {
    name: &'static str,
    variable: &'static str,
    /// Empty if the option takes no value.
    value: &'static str,
    meaning: Meaning,
}

#[derive(Clone, Copy)]
enum Meaning {
    /// This option of `dbt run`.
    Same(&'static str),
    Cpu,
    StackSize,
    SetVariables,
    UnsetVariables,
    Argv0,
    Log,
    LogFile,
    Help,
    Version,
    /// It tunes a part of QEMU that no correct guest depends on.
    Ignored,
    Refused,
}

/// QEMU's options. A static table would hold pointers, which every start would have to relocate.
fn options() -> impl Iterator<Item = QemuOption> {
    use Meaning::*;
    let option = |name, variable, value, meaning| QemuOption { name, variable, value, meaning };
    [
        option("L", "QEMU_LD_PREFIX", "path", Same("--sysroot")),
        option("E", "QEMU_SET_ENV", "var=value", SetVariables),
        option("U", "QEMU_UNSET_ENV", "var", UnsetVariables),
        option("0", "QEMU_ARGV0", "argv0", Argv0),
        option("r", "QEMU_UNAME", "release", Same("--kernel-release")),
        option("s", "QEMU_STACK_SIZE", "size", StackSize),
        option("p", "QEMU_PAGESIZE", "size", Same("--page-size")),
        option("cpu", "QEMU_CPU", "model", Cpu),
        option("g", "QEMU_GDB", "port", Same("--gdb")),
        option("strace", "QEMU_STRACE", "", Same("--strace")),
        option("d", "QEMU_LOG", "strace", Log),
        option("D", "QEMU_LOG_FILENAME", "file", LogFile),
        option("perfmap", "QEMU_PERFMAP", "", Same("--perf-map")),
        option("version", "QEMU_VERSION", "", Version),
        option("h", "", "", Help),
        option("help", "", "", Help),
        option("B", "QEMU_GUEST_BASE", "address", Ignored),
        option("R", "QEMU_RESERVED_VA", "size", Ignored),
        option("t", "QEMU_RTSIG_MAP", "signals", Ignored),
        option("tb-size", "QEMU_TB_SIZE", "size", Ignored),
        option("singlestep", "QEMU_SINGLESTEP", "", Ignored),
        option("one-insn-per-tb", "QEMU_ONE_INSN_PER_TB", "", Ignored),
        option("dfilter", "QEMU_DFILTER", "range", Ignored),
        option("seed", "QEMU_RAND_SEED", "seed", Refused),
        option("trace", "QEMU_TRACE", "pattern", Refused),
        option("plugin", "QEMU_PLUGIN", "file", Refused),
        option("jitdump", "QEMU_JITDUMP", "", Refused),
    ]
    .into_iter()
}

pub fn is_its_name(argv0: &CStr) -> bool {
    Path::new(os_str(argv0))
        .file_name()
        .is_some_and(|name| name == "qemu-aarch64" || name == "qemu-aarch64-static")
}

pub fn main(start: StartVectors) -> Result<(), Failure> {
    let mut words = &start.argv[1..];
    let mut settings = settings_from_variables(&start.envp);
    settings.extend(settings_from_words(&mut words)?);

    let options = Vec::from_iter(default_cpu_option());
    let mut request = Request { options, envp: start.envp, argv0: None, log_file: None };
    for (option, value) in settings {
        if let ControlFlow::Break(answer) = request.apply(&option, value)? {
            return Ok(io::stdout().write_all(answer.as_bytes())?);
        }
    }
    request.start(words)
}

/// QEMU runs a program for any CPU unless it is told otherwise, so in its place dbt's default is a
/// core of ARMv9. Any later option overrides this one.
pub fn default_cpu_option() -> Option<&'static CStr> {
    let option = || leak(format!("--cpu={}", CpuModel::NEWEST_CORE.name).as_bytes());
    std::env::var_os("DBT_CPU").is_none().then(option)
}

/// For a run that binfmt_misc started: applies the `QEMU_*` variables in `envp` to it, and returns
/// the options of `dbt run` that they stand for, except those whose `DBT_*` variable is set.
///
/// The emulators of other architectures read the same environment, and build scripts use names such
/// as `QEMU_VERSION` for their own ends. So a variable that has no counterpart here is passed over.
pub fn apply_variables(envp: &mut Vec<&'static CStr>) -> Result<Vec<&'static CStr>, Failure> {
    let settings = settings_from_variables(envp);
    if settings.is_empty() {
        return Ok(Vec::new());
    }
    let mut request =
        Request { options: Vec::new(), envp: envp.clone(), argv0: None, log_file: None };
    for (option, value) in settings {
        let has_counterpart = match option.meaning {
            Meaning::Log => value == c"strace",
            Meaning::Cpu => value != c"help",
            Meaning::Argv0 | Meaning::Version | Meaning::Refused => false,
            _ => true,
        };
        if has_counterpart {
            // Only the questions, which are left out above, have an answer.
            let _ = request.apply(&option, value)?;
        }
    }
    request.direct_trace();
    request.options.retain(|option| !variables::is_set(envp, &variables::of_option(option)));
    *envp = request.envp;
    Ok(request.options)
}

/// If `dbt run` has refused one of `words` that is an option of QEMU's, adds dbt's spelling.
pub fn add_tip(mut error: clap::Error, words: &[&CStr]) -> clap::Error {
    let Some(ContextValue::String(refused)) = error.get(ContextKind::InvalidArg) else {
        return error;
    };
    // Of a word with one dash, the parser names only the first letter.
    let word =
        words.iter().filter_map(|word| word.to_str().ok()).find(|word| word.starts_with(refused));
    let option =
        word.and_then(|word| options().find(|option| option.name == word.trim_start_matches('-')));
    let Some(option) = option.filter(|_| error.kind() == ErrorKind::UnknownArgument) else {
        return error;
    };
    let ours = match option.meaning {
        Meaning::Same(name) => format!("dbt's is {name}"),
        Meaning::Cpu => "dbt's is --cpu".into(),
        Meaning::StackSize => "dbt's is --stack-size".into(),
        Meaning::Log => "dbt has --strace and `dbt dump`".into(),
        Meaning::LogFile => "dbt's is --strace-file".into(),
        Meaning::SetVariables | Meaning::UnsetVariables => "run dbt under `env`".into(),
        Meaning::Help => "dbt's is --help".into(),
        Meaning::Version => "dbt's is --version".into(),
        Meaning::Ignored => "dbt has no need of it".into(),
        Meaning::Argv0 | Meaning::Refused => "`dbt run` has none like it".into(),
    };
    let tips = [
        format!("-{} is an option of QEMU; {ours}", option.name),
        "through a link named qemu-aarch64, dbt takes QEMU's command line".into(),
    ];
    error.remove(ContextKind::SuggestedArg);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips.map(Into::into).into()));
    error
}

type Setting = (QemuOption, &'static CStr);

fn settings_from_variables(envp: &[&'static CStr]) -> Vec<Setting> {
    let ours: Vec<_> =
        envp.iter().copied().filter(|entry| entry.to_bytes().starts_with(b"QEMU_")).collect();
    let value = |name: &str| {
        ours.iter().find(|entry| name_of(entry) == name.as_bytes()).map(|&entry| value_of(entry))
    };
    options().filter_map(|option| value(option.variable).map(|value| (option, value))).collect()
}

/// Takes options off the front of `words`. They have one dash or two, and a value is the next word.
fn settings_from_words(words: &mut &[&'static CStr]) -> Result<Vec<Setting>, Failure> {
    let mut settings = Vec::new();
    while let Some(name) = words.first().and_then(|word| word.to_bytes().strip_prefix(b"-")) {
        *words = &words[1..];
        if name == b"-" {
            break;
        }
        let name = name.strip_prefix(b"-").unwrap_or(name);
        let option = options().find(|option| option.name.as_bytes() == name);
        let option = option
            .ok_or_else(|| Failure::new(format_args!("unknown option -{}", name.escape_ascii())))?;
        let value =
            if option.value.is_empty() { Some(c"") } else { words.split_off_first().copied() };
        let value =
            value.ok_or_else(|| Failure::new(format_args!("-{} needs a value", option.name)))?;
        settings.push((option, value));
    }
    Ok(settings)
}

struct Request {
    /// For `dbt run`.
    options: Vec<&'static CStr>,
    envp: Vec<&'static CStr>,
    argv0: Option<&'static CStr>,
    log_file: Option<&'static CStr>,
}

impl Request {
    /// Breaks with the text to print if the option only asks for one, as `-version` does.
    fn apply(
        &mut self,
        option: &QemuOption,
        value: &'static CStr,
    ) -> Result<ControlFlow<String>, Failure> {
        let refuse =
            |why: &str| Failure::new(format_args!("-{} ({}) {why}", option.name, option.variable));
        match option.meaning {
            Meaning::Same(flag) if option.value.is_empty() => {
                self.options.push(leak(flag.as_bytes()))
            }
            Meaning::Same(_) | Meaning::Cpu | Meaning::StackSize if value.is_empty() => {}
            Meaning::Same(name) => self.set(name, value),
            Meaning::StackSize => {
                let bytes = stack_bytes(value)
                    .ok_or_else(|| refuse("expects a size such as 8388608, 0x800000 or 8M"))?;
                self.set("--stack-size", leak(bytes.to_string().as_bytes()));
            }
            Meaning::Cpu if value == c"help" => {
                return Ok(ControlFlow::Break(cpu::model_names().join("\n") + "\n"));
            }
            Meaning::Cpu => self.options.extend(cpu::options(value)?),
            Meaning::SetVariables => {
                for entry in items(value) {
                    if !entry.contains(&b'=') {
                        return Err(refuse("expects var=value"));
                    }
                    let entry = leak(entry);
                    self.unset(name_of(entry));
                    self.envp.push(entry);
                }
            }
            Meaning::UnsetVariables => items(value).for_each(|name| self.unset(name)),
            Meaning::Argv0 => self.argv0 = Some(value),
            Meaning::Log if value == c"strace" => self.options.push(c"--strace"),
            Meaning::Log => {
                return Err(refuse("can log only `strace`; `dbt dump` shows translated code"));
            }
            Meaning::LogFile => self.log_file = Some(value),
            Meaning::Help => return Ok(ControlFlow::Break(help())),
            Meaning::Version => return Ok(ControlFlow::Break(VERSION.into())),
            Meaning::Ignored => {}
            Meaning::Refused => return Err(refuse("is an option of QEMU that dbt does not have")),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn set(&mut self, option: &str, value: &CStr) {
        self.options.push(leak(&[option.as_bytes(), b"=", value.to_bytes()].concat()));
    }

    fn unset(&mut self, name: &[u8]) {
        self.envp.retain(|entry| name_of(entry) != name);
    }

    /// Sends the trace, if there is one, to the file that `-D` named.
    fn direct_trace(&mut self) {
        if let Some(file) = self.log_file.filter(|_| self.options.contains(&c"--strace")) {
            self.set("--strace-file", file);
        }
    }

    fn start(mut self, command: &[&'static CStr]) -> Result<(), Failure> {
        let &path = command
            .first()
            .ok_or_else(|| Failure::new("no program given; -h lists the options"))?;
        self.direct_trace();
        let argv = [&[self.argv0.unwrap_or(path)], &command[1..]].concat();
        let guest =
            Guest { program: Program { path: path.into(), file: None }, argv, envp: self.envp };
        run::with_options(guest, &self.options, NextExec::Dbt)
    }
}

const VERSION: &str =
    concat!("dbt ", env!("CARGO_PKG_VERSION"), ", with the options of qemu-aarch64\n");

fn help() -> String {
    let rows = options().filter(|option| !option.variable.is_empty()).map(|option| {
        let meaning = match option.meaning {
            Meaning::Same(name) => &format!("as `dbt run {name}`"),
            Meaning::StackSize => "as `dbt run --stack-size`",
            Meaning::Cpu => "pick the CPU; `-cpu help` lists them",
            Meaning::SetVariables => "set variables for the guest, separated by commas",
            Meaning::UnsetVariables => "unset variables for the guest, separated by commas",
            Meaning::Argv0 => "the guest's argv[0]",
            Meaning::Log => "as -strace",
            Meaning::LogFile => "append the trace to this file",
            Meaning::Help | Meaning::Version => "print and exit",
            Meaning::Ignored => "ignored",
            Meaning::Refused => "refused",
        };
        format!(
            "  {:<18}{:<22}{meaning}\n",
            format!("-{} {}", option.name, option.value),
            option.variable
        )
    });
    format!(
        "{VERSION}\nusage: qemu-aarch64 [options] program [arguments...]\n\n{}",
        rows.collect::<String>()
    )
}

/// Reads a size as QEMU does: a number as C spells it, a unit's letter, and then anything.
fn stack_bytes(size: &CStr) -> Option<u64> {
    const LEAST_BYTES: u64 = 128 << 10;
    let size = size.to_str().ok()?.trim_start().to_ascii_lowercase();
    let (radix, text) = match size.strip_prefix("0x") {
        Some(text) => (16, text),
        None => (if size.starts_with('0') { 8 } else { 10 }, &size[..]),
    };
    let unit = text.trim_start_matches(|letter: char| letter.is_digit(radix));
    let number = u64::from_str_radix(text.strip_suffix(unit)?, radix).ok()?;
    let shift = match unit.chars().next() {
        Some('k') => 10,
        Some('m') => 20,
        Some('g') => 30,
        _ => 0,
    };
    Some(number.checked_mul(1 << shift).filter(|&bytes| bytes > 0)?.max(LEAST_BYTES))
}

fn items(list: &CStr) -> impl Iterator<Item = &[u8]> {
    list.to_bytes().split(|&byte| byte == b',')
}

/// Makes a string that lasts as long as the process, as the guest's arguments must.
fn leak(bytes: &[u8]) -> &'static CStr {
    Box::leak(CString::new(bytes).expect("it is part of a C string").into_boxed_c_str())
}
