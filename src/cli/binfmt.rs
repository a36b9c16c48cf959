//! binfmt_misc: how dbt registers with the kernel, and how the kernel then hands it a program.
//!
//! Three flags matter. With P the guest keeps its own `argv[0]`. With O the kernel opens the program for us. With F it
//! opens dbt once, at registration, so dbt serves roots that do not contain it.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::Failure;
use crate::linux::{Guest, Program, StartVectors};

const REGISTRY: &str = "/proc/sys/fs/binfmt_misc";
const ENTRY: &str = "dbt-aarch64";

/// The start of a 64-bit little-endian ELF header, up to `e_type` and `e_machine`.
const MAGIC: [u8; 20] = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0";
/// Ignores the OS ABI, and the bit that tells `ET_DYN` from `ET_EXEC`.
const MASK: [u8; 20] =
    *b"\xff\xff\xff\xff\xff\xff\xff\0\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff";

/// From `linux/binfmts.h`.
const AT_FLAGS_PRESERVE_ARGV0: u64 = 1;

const EXAMPLES: &str = "\
Examples:
  sudo dbt binfmt install                                    until the next boot
  dbt binfmt print | sudo tee /etc/binfmt.d/zz-dbt.conf      at every boot, through systemd-binfmt";

/// Have the kernel run AArch64 programs with dbt, also in chroots and containers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Register this file for the whole machine, ahead of any other emulator
    Install,
    /// Undo `install`
    Remove,
    /// Show what is registered for AArch64, and exit with 1 unless dbt is
    Status,
    /// Print the registration, as a file for systemd-binfmt
    Print,
}

impl Args {
    pub fn execute(self) -> Result<(), Failure> {
        match self.action {
            Action::Install => install(),
            Action::Remove if entry().exists() => remove(),
            Action::Remove => Err(Failure::new("dbt is not registered")),
            Action::Status => status(),
            Action::Print => Ok(writeln!(io::stdout(), "{}", registration()?)?),
        }
    }
}

/// The guest, if the kernel started dbt for one with the P or O flag. With neither, the command line says it all.
pub fn guest(start: &StartVectors) -> Result<Option<Guest>, Failure> {
    let keeps_argv0 =
        auxiliary(libc::AT_FLAGS).is_some_and(|flags| flags & AT_FLAGS_PRESERVE_ARGV0 != 0);
    // SAFETY: the kernel opened this descriptor for dbt alone.
    let file = auxiliary(libc::AT_EXECFD)
        .map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor as i32) });
    let Some(&path) = start.argv.get(1).filter(|_| keeps_argv0 || file.is_some()) else {
        return Ok(None);
    };
    if auxiliary(libc::AT_SECURE) != Some(0) {
        return Err(Failure::new(format_args!(
            "{path:?}: dbt does not run programs with raised privileges"
        )));
    }
    let argv = start.argv[if keeps_argv0 { 2 } else { 1 }..].to_vec();
    Ok(Some(Guest { program: Program { path: path.into(), file }, argv, envp: start.envp.clone() }))
}

/// Only errno tells a missing entry from a zero, and zero is a fine descriptor.
fn auxiliary(kind: libc::c_ulong) -> Option<u64> {
    // SAFETY: errno is this thread's own, and getauxval has no preconditions.
    unsafe {
        *libc::__errno_location() = 0;
        Some(libc::getauxval(kind)).filter(|_| *libc::__errno_location() == 0)
    }
}

fn registration() -> Result<String, Failure> {
    if env::consts::ARCH == "aarch64" {
        return Err(Failure::new(
            "this dbt is an AArch64 program itself, so the kernel could start nothing with it",
        ));
    }
    let path = env::current_exe().map_err(Failure::about("cannot find dbt's own file"))?;
    let path = path.to_str().filter(|path| !path.contains([':', '\n'])).ok_or_else(|| {
        Failure::new(format_args!(
            "{path:?}: binfmt_misc needs a plain path, with no colon or line break"
        ))
    })?;
    let escape = |bytes: [u8; 20]| bytes.map(|byte| format!("\\x{byte:02x}")).concat();
    Ok(format!(":{ENTRY}:M::{}:{}:{path}:POF", escape(MAGIC), escape(MASK)))
}

fn install() -> Result<(), Failure> {
    let registration = registration()?;
    if entry().exists() {
        remove()?;
    }
    command_kernel(&Path::new(REGISTRY).join("register"), &registration)?;
    if auxiliary(libc::AT_BASE) != Some(0) {
        writeln!(
            io::stderr(),
            "dbt: this dbt is linked dynamically: chroots and containers need a static one"
        )?;
    }
    status()
}

fn remove() -> Result<(), Failure> {
    command_kernel(&entry(), "-1")
}

fn status() -> Result<(), Failure> {
    let magic = format!("magic {}", MAGIC.map(|byte| format!("{byte:02x}")).concat());
    let mut is_enabled = false;
    for file in fs::read_dir(REGISTRY).map_err(Failure::about(REGISTRY))? {
        let file = file?;
        // `register` cannot be read.
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        if text.lines().any(|line| line == magic) {
            let summary: Vec<_> =
                text.lines().take_while(|line| !line.starts_with("offset")).collect();
            writeln!(io::stdout(), "{}: {}", file.file_name().display(), summary.join(", "))?;
            is_enabled |= file.file_name() == ENTRY && text.starts_with("enabled");
        }
    }
    if is_enabled { Ok(()) } else { Err(Failure::new("dbt is not registered and enabled")) }
}

fn entry() -> PathBuf {
    Path::new(REGISTRY).join(ENTRY)
}

fn command_kernel(file: &Path, command: &str) -> Result<(), Failure> {
    let written = fs::File::options()
        .write(true)
        .open(file)
        .and_then(|mut file| file.write_all(command.as_bytes()));
    written.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::NotFound => format!("; first run `mount -t binfmt_misc none {REGISTRY}`"),
            ErrorKind::PermissionDenied => "; run this as root".into(),
            _ => String::new(),
        };
        Failure::new(format_args!("{}: {error}{advice}", file.display()))
    })
}
