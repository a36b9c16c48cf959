//! `dbt run`, where every way to start a guest ends up.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::{env, path};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, ValueHint};

use super::cache::{FOLDER_VARIABLE, Starter};
use super::options::{DebugOptions, EngineOptions, SystemOptions, TranslationOptions};
use super::variables::name_of;
use super::{Failure, os_str, qemu};
use crate::host::{Backend, NativeBackend};
use crate::linux::{self, Guest, Launch, Program, Relaunch};

/// Options that do not carry over to a program that the guest execs.
const FIRST_PROGRAM_ONLY: [&str; 2] = ["gdb", "stack_size"];

/// Options that carry over an exec through binfmt_misc too, where the rest depend on the guest's
/// environment. A test that lost one would pass for the wrong reason.
const LASTING_OPTIONS: [&str; 3] = ["--strict", "--weak-memory", "--page-size"];

/// Variables that dbt reads and that have no option. They carry over an exec even if the guest
/// drops them.
const INHERITED_VARIABLES: [&str; 3] = [FOLDER_VARIABLE, "XDG_CACHE_HOME", "HOME"];

const EXAMPLES: &str = "\
Examples:
  dbt run ./hello world
  dbt run -L /usr/aarch64-linux-gnu ./dynamic-program
  dbt run --strace ./hello
  dbt run --gdb 1234 ./hello      then, in gdb-multiarch: target remote :1234";

/// Run a program
#[derive(clap::Parser)]
#[command(args_override_self = true, after_help = EXAMPLES)]
pub struct Args {
    /// The program and its arguments: every word after the program is the guest's
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    system: SystemOptions,

    #[command(flatten)]
    translation: TranslationOptions,

    #[command(flatten)]
    engine: EngineOptions,

    #[command(flatten)]
    debug: DebugOptions,
}

/// Who starts dbt again when the guest execs an AArch64 program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextExec {
    Dbt,
    /// binfmt_misc, which can reach dbt from any root.
    Kernel,
}

/// Starts the guest that `words` name after their options.
pub fn command_line(words: &[&'static CStr], envp: Vec<&'static CStr>) -> Result<(), Failure> {
    let parsed = parse(words.iter().copied().map(os_str));
    let (args, relaunch) = parsed.map_err(|error| qemu::add_tip(error, words))?;
    let argv = words[words.len() - args.command.len()..].to_vec();
    let program = Program { path: argv[0].into(), file: None };
    launch(Guest { program, argv, envp }, args, relaunch)
}

/// Starts a guest that was named in some other way than on this command line.
pub fn with_options(
    guest: Guest,
    options: &[impl AsRef<CStr>],
    next_exec: NextExec,
) -> Result<(), Failure> {
    let program = [c"--", &guest.program.path];
    let words = options.iter().map(AsRef::as_ref).chain(program).map(os_str);
    let (args, mut relaunch) = parse(words)?;
    if next_exec == NextExec::Kernel {
        relaunch.through_kernel = true;
        relaunch.lasting_options = relaunch.options.clone();
        relaunch.lasting_options.retain(|option| is_lasting(option));
    }
    launch(guest, args, relaunch)
}

pub fn is_lasting(option: &CStr) -> bool {
    LASTING_OPTIONS.iter().any(|name| name_of(option) == name.as_bytes())
}

fn launch(guest: Guest, args: Args, relaunch: Relaunch) -> Result<(), Failure> {
    check_host_features(&args)?;
    let mut engine = args.engine.settings(args.translation);
    let mut observers = args.debug.observers(linux::inherited_session(&guest.envp))?;
    let starter = match guest.program.file {
        _ if relaunch.through_kernel => Starter::Kernel,
        // The dbt of a guest that calls exec opens the next program.
        Some(_) => Starter::Guest,
        None => Starter::User,
    };
    engine.store.iter_mut().for_each(|store| starter.adapt(store));
    observers.descriptors.extend(engine.stats.map(AsRawFd::as_raw_fd));
    match linux::run(Launch {
        guest,
        sysroot: args.system.sysroot,
        release: args.system.kernel_release,
        stack_bytes: args.system.stack_size,
        page_bytes: args.system.page_size,
        address_bits: args.system.address_bits,
        engine,
        relaunch,
        observers,
    })? {}
}

fn parse<'a>(words: impl Iterator<Item = &'a OsStr>) -> Result<(Args, Relaunch), clap::Error> {
    let mut parser = Args::command().bin_name("dbt run").no_binary_name(true);
    let mut matches = parser.try_get_matches_from_mut(words)?;
    let mut relaunch = Relaunch {
        options: parser.get_arguments().filter_map(|arg| inherited_option(arg, &matches)).collect(),
        through_kernel: false,
        lasting_options: Vec::new(),
        variables: INHERITED_VARIABLES.iter().filter_map(|name| inherited_variable(name)).collect(),
    };
    let args = Args::from_arg_matches_mut(&mut matches)?;
    relaunch.options.extend(args.translation.checking.inherited_seed());
    Ok((args, relaunch))
}

/// Checks a `VARIABLE=VALUE` as a run that found it in its environment would.
pub fn check_assignment(text: &str) -> Result<String, String> {
    let (name, value) = text.split_once('=').ok_or("expected VARIABLE=VALUE")?;
    let parser = Args::command().no_binary_name(true);
    let setting = parser.get_arguments().find(|arg| arg.get_env() == Some(name.as_ref()));
    let is_path = name == FOLDER_VARIABLE
        || setting.is_some_and(|arg| {
            matches!(arg.get_value_hint(), ValueHint::DirPath | ValueHint::FilePath)
        });
    match setting {
        _ if is_path && !value.starts_with('/') => return Err("expected an absolute path".into()),
        None if !is_path => return Err(format!("{name} is not a variable of `dbt run`")),
        Some(arg) if arg.get_action().takes_values() => {
            let option = format!("--{}={value}", arg.get_long().unwrap_or_default());
            let first_line = |error: clap::Error| {
                let text = error.to_string();
                text.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
            };
            let (args, _) =
                parse([&option, "program"].into_iter().map(OsStr::new)).map_err(first_line)?;
            check_host_features(&args).map_err(first_line)?;
        }
        _ => {}
    }
    Ok(text.into())
}

fn check_host_features(args: &Args) -> Result<(), clap::Error> {
    let Some(list) = &args.translation.host_features else { return Ok(()) };
    NativeBackend::new(Some(list), args.translation.regalloc).map(drop).map_err(|error| {
        clap::Error::raw(ErrorKind::InvalidValue, format!("--host-features: {error}\n"))
    })
}

fn inherited_variable(name: &str) -> Option<CString> {
    let value = env::var_os(name)?;
    assignment(
        name,
        &if name == FOLDER_VARIABLE { path::absolute(value).ok()?.into() } else { value },
    )
}

/// Spells a setting that the user gave, by option or by variable, as an option for the next dbt.
/// Paths become absolute, since the guest may change its working folder.
fn inherited_option(arg: &Arg, matches: &ArgMatches) -> Option<CString> {
    let id = arg.get_id().as_str();
    let long =
        arg.get_long().filter(|&long| long != "help" && !FIRST_PROGRAM_ONLY.contains(&id))?;
    matches.value_source(id).filter(|&source| source != ValueSource::DefaultValue)?;
    let option = format!("--{long}");
    if !arg.get_action().takes_values() {
        return CString::new(option).ok().filter(|_| matches.get_flag(id));
    }
    let value = matches.get_raw(id)?.next_back()?;
    match arg.get_value_hint() {
        ValueHint::DirPath | ValueHint::FilePath => {
            assignment(&option, path::absolute(value).ok()?.as_os_str())
        }
        _ => assignment(&option, value),
    }
}

fn assignment(name: &str, value: &OsStr) -> Option<CString> {
    CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok()
}
