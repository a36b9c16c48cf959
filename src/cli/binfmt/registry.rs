//! The files of binfmt_misc, through which its entries are listed, added and removed.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::cli::Failure;

const FOLDER: &str = "/proc/sys/fs/binfmt_misc";
const DBT_ENTRY: &str = "dbt-aarch64";

/// The start of a 64-bit little-endian ELF header, up to `e_type` and `e_machine`.
const MAGIC: [u8; 20] = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0";
/// Ignores the OS ABI, the padding, where an AppImage has its mark, and the bit that tells `ET_DYN`
/// from `ET_EXEC`.
const MASK: [u8; 20] = *b"\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\xfe\xff\xff\xff";

/// The line that registers dbt.
///
/// With the flag P the guest keeps its own `argv[0]`. With O the kernel opens the program and gives
/// dbt the descriptor. With F it opens dbt once, at registration, so dbt serves roots that do not
/// contain it. With C the process gets the ids and capabilities that the program's file asks for.
pub struct Registration(String);

impl Registration {
    pub fn new(interpreter: &Path, credentials: bool) -> Result<Self, Failure> {
        let is_plain = |path: &&str| path.starts_with('/') && !path.contains([':', '\n']);
        let path = interpreter.to_str().filter(is_plain).ok_or_else(|| {
            Failure::new(format_args!(
                "{interpreter:?}: binfmt_misc needs an absolute path with no colon or line break"
            ))
        })?;
        let [magic, mask] =
            [MAGIC, MASK].map(|bytes| bytes.map(|byte| format!("\\x{byte:02x}")).concat());
        let flags = if credentials { "POCF" } else { "POF" };
        Ok(Self(format!(":{DBT_ENTRY}:M::{magic}:{mask}:{path}:{flags}")))
    }

    /// Replaces any earlier entry of dbt's.
    pub fn submit(&self) -> Result<(), Failure> {
        if has_dbt() {
            remove_dbt()?;
        }
        command_kernel("register", &self.0)
    }
}

impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Entry {
    pub name: String,
    pub is_enabled: bool,
    /// The entry's state, interpreter and flags, in the kernel's words.
    summary: String,
}

impl Entry {
    /// Reads an entry's file. `None` unless its magic matches AArch64 programs.
    fn parse(name: String, text: &str) -> Option<Self> {
        let field = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        let hex_bytes = |digits| hex::decode(digits).ok();
        let (offset, magic) = (field("offset ")?.parse().ok()?, hex_bytes(field("magic ")?)?);
        let mask = field("mask ").map_or_else(|| Some(vec![0xff; magic.len()]), hex_bytes)?;
        let mut compared = MAGIC.get(offset..)?.get(..magic.len())?.iter().zip(magic).zip(mask);
        let summary: Vec<_> = text.lines().take_while(|line| !line.starts_with("offset")).collect();
        compared.all(|((ours, theirs), mask)| (ours ^ theirs) & mask == 0).then(|| Self {
            name,
            is_enabled: text.starts_with("enabled"),
            summary: summary.join(", "),
        })
    }

    pub fn is_dbt(&self) -> bool {
        self.name == DBT_ENTRY
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.summary)
    }
}

/// The kernel lists its entries from the newest to the oldest, and tries them in the same order.
pub fn aarch64_entries() -> Result<Vec<Entry>, Failure> {
    let mut entries = Vec::new();
    for file in fs::read_dir(FOLDER).map_err(Failure::about(FOLDER))? {
        let file = file?;
        // `register` cannot be read.
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        entries.extend(Entry::parse(file.file_name().to_string_lossy().into(), &text));
    }
    Ok(entries)
}

/// Whether binfmt_misc as a whole is switched on.
pub fn is_enabled() -> Result<bool, Failure> {
    let text = fs::read_to_string(path("status")).map_err(|error| explain("status", error))?;
    Ok(text.starts_with("enabled"))
}

pub fn has_dbt() -> bool {
    path(DBT_ENTRY).exists()
}

pub fn remove_dbt() -> Result<(), Failure> {
    command_kernel(DBT_ENTRY, "-1")
}

fn path(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

fn command_kernel(name: &str, command: &str) -> Result<(), Failure> {
    let file = fs::File::options().write(true).open(path(name));
    file.and_then(|mut file| file.write_all(command.as_bytes()))
        .map_err(|error| explain(name, error))
}

fn explain(name: &str, error: std::io::Error) -> Failure {
    let advice = match error.kind() {
        ErrorKind::NotFound => format!("; first run `mount -t binfmt_misc none {FOLDER}`"),
        ErrorKind::PermissionDenied => "; run this as root".into(),
        _ => String::new(),
    };
    Failure::new(format_args!("{}: {error}{advice}", path(name).display()))
}
