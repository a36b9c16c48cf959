//! Turns a file's name into a program in memory: `#!` lines, ELF files, the dynamic linker, the
//! stack and the vDSO.

mod elf;
pub mod guest;
pub mod handover;
pub mod libraries;
pub mod stack;
pub mod vdso;

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use self::elf::Elf;
pub use self::elf::Loaded;
use super::files::sysroot::{LastLink, Sysroot};
use super::sys::kernel::{self, Errno};
use super::sys::user::c_string;

/// As much of a `#!` line as the kernel reads.
const SCRIPT_LINE_BYTES: usize = 256;
const MAX_NESTED_SCRIPTS: usize = 5;

/// Why a file cannot be run.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{}", describe(*.0))]
    System(Errno),
    #[error("is a folder, not a program")]
    Folder,
    #[error("is not a regular file")]
    Special,
    #[error("is an empty file")]
    Empty,
    #[error("is not an ELF program")]
    NotElf,
    #[error("is truncated")]
    Truncated,
    #[error("is {0}, not an AArch64 one")]
    Foreign(&'static str),
    #[error("is {0}")]
    NotProgram(&'static str),
    #[error("is not a valid program: {0}")]
    Malformed(&'static str),
    #[error(
        "its segments are aligned for pages of {0} KiB, not {1} KiB; link it with \
         -Wl,-z,max-page-size=65536"
    )]
    SmallPages(u64, u64),
    #[error("cannot be given smaller pages than this machine's {0} KiB")]
    HostPagesLarger(u64),
    #[error("cannot be given 48 address bits on this machine")]
    TooFewAddressBits,
    #[error("cannot be mapped into memory: {}", describe(*.0))]
    Unmappable(Errno),
    #[error("cannot be translated: {0}")]
    NoEngine(io::Error),
    #[error("its interpreter {0:?}: {1}")]
    ScriptInterpreter(CString, Box<Refusal>),
    #[error("its dynamic linker {0:?}: {1}")]
    Linker(CString, Box<Refusal>),
    #[error("its dynamic linker {0:?} is missing; {advice}", advice = linker_advice(.0))]
    NoLinker(CString),
}

fn linker_advice(linker: &CStr) -> &'static str {
    if linker.to_string_lossy().contains("ld-musl") {
        "it needs musl: name an arm64 root such as Alpine's with -L, or install musl for arm64 \
         (musl:arm64 on Debian and Ubuntu)"
    } else {
        "name an arm64 root with -L, or install the arm64 C library (libc6-arm64-cross on Debian \
         and Ubuntu)"
    }
}

fn describe(errno: Errno) -> &'static str {
    errno.description().unwrap_or("Unknown error")
}

impl Refusal {
    /// What `execve` would say.
    pub fn errno(&self) -> Errno {
        match self {
            Self::System(errno) | Self::Unmappable(errno) => *errno,
            Self::Folder | Self::Special => Errno::EACCES,
            Self::NoLinker(_) => Errno::ENOENT,
            Self::Linker(_, cause) if cause.errno() == Errno::ENOEXEC => Errno::ELIBBAD,
            Self::Linker(_, cause) | Self::ScriptInterpreter(_, cause) => cause.errno(),
            _ => Errno::ENOEXEC,
        }
    }
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::System(errno)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::System(kernel::errno(error))
    }
}

/// The ELF program that runs when a file is executed.
pub struct Executable {
    pub elf: Elf,
    /// For a script, the words that replace `argv[0]`: its interpreters, their arguments and its
    /// own name.
    pub script_words: Vec<CString>,
}

/// Flags that open a file of any kind, without waiting for a FIFO's writer or taking a terminal.
pub const OPEN_FLAGS: i32 = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY;

pub fn open(path: &CStr, sysroot: Option<&Sysroot>) -> Result<OwnedFd, Errno> {
    let inside = sysroot.and_then(|sysroot| sysroot.resolve(path, LastLink::Follow));
    kernel::open(libc::AT_FDCWD, inside.as_deref().unwrap_or(path), OPEN_FLAGS)
}

impl Executable {
    /// Follows `#!` lines from `file`, whose name is `path`.
    pub fn find(file: OwnedFd, path: &CStr, sysroot: Option<&Sysroot>) -> Result<Self, Refusal> {
        Self::find_nested(file, path, sysroot, MAX_NESTED_SCRIPTS)
    }

    fn find_nested(
        file: OwnedFd,
        path: &CStr,
        sysroot: Option<&Sysroot>,
        scripts: usize,
    ) -> Result<Self, Refusal> {
        let (file, size, start) = read_start(file)?;
        let Some((interpreter, argument)) = script_line(&start) else {
            return Ok(Self { elf: Elf::parse(file, size, &start)?, script_words: Vec::new() });
        };
        drop(file);
        let scripts = scripts.checked_sub(1).ok_or(Errno::ELOOP)?;
        let nested = || {
            let file = open(&interpreter, sysroot)?;
            kernel::access(file.as_raw_fd(), c"", libc::X_OK)?;
            Self::find_nested(file, &interpreter, sysroot, scripts)
        };
        let mut found = nested()
            .map_err(|cause| Refusal::ScriptInterpreter(interpreter.clone(), cause.into()))?;
        if found.script_words.is_empty() {
            found.script_words.push(interpreter);
        }
        found.script_words.extend(argument.into_iter().chain([path.into()]));
        Ok(found)
    }

    /// The dynamic linker, if the program has one. Where the host lacks it, a distribution's
    /// sysroot is chosen.
    pub fn linker(&self, sysroot: &mut Option<Sysroot>) -> Result<Option<Elf>, Refusal> {
        let Some(name) = &self.elf.interpreter else { return Ok(None) };
        let mut file = open(name, sysroot.as_ref());
        if sysroot.is_none() && matches!(file, Err(Errno::ENOENT)) {
            *sysroot = Sysroot::find(name);
            file = open(name, sysroot.as_ref());
        }
        if matches!(file, Err(Errno::ENOENT)) {
            return Err(Refusal::NoLinker(name.clone()));
        }
        let elf = file
            .map_err(Refusal::from)
            .and_then(read_start)
            .and_then(|(file, size, start)| Elf::parse(file, size, &start));
        elf.map(Some).map_err(|cause| Refusal::Linker(name.clone(), cause.into()))
    }
}

/// Checks that the file is a regular one. Returns it, its size, and enough of its start to hold the
/// usual headers.
fn read_start(file: OwnedFd) -> Result<(File, u64, Vec<u8>), Refusal> {
    let file = File::from(file);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(if metadata.is_dir() { Refusal::Folder } else { Refusal::Special });
    }
    let mut start = vec![0; 1024];
    let length = file.read_at(&mut start, 0)?;
    start.truncate(length);
    Ok((file, metadata.len(), start))
}

/// The interpreter that a `#!` line names, and the rest of the line as one argument.
fn script_line(start: &[u8]) -> Option<(CString, Option<CString>)> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &[u8]| {
        let (first, last) = (
            text.iter().position(|byte| !is_blank(byte))?,
            text.iter().rposition(|byte| !is_blank(byte))?,
        );
        Some(text[first..=last].to_vec())
    };
    let text = start[..start.len().min(SCRIPT_LINE_BYTES - 1)].strip_prefix(b"#!")?;
    let line = trim(text.split(|byte| matches!(byte, b'\n' | 0)).next()?)?;
    let (name, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let is_cut_short = start.len() >= SCRIPT_LINE_BYTES
        && rest.is_empty()
        && text.ends_with(name)
        && !text.contains(&b'\n');
    (!is_cut_short).then(|| (c_string(name), trim(rest).map(c_string)))
}
