//! Which files a dynamic linker is likely to load for a program. It reads no configuration, so it
//! can miss some.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use goblin::elf::Elf;
use goblin::elf::header::EM_AARCH64;

use crate::linux::files::sysroot::{LastLink, Sysroot};
use crate::linux::sys::user::c_string;

/// A library names no linker, and is taken to be for this one.
const GLIBC_LINKER: &str = "/lib/ld-linux-aarch64.so.1";

const USUAL_FOLDERS: [&str; 6] = [
    "/lib/aarch64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// What one AArch64 file says of others.
struct Needs {
    linker: Option<String>,
    libraries: Vec<String>,
    folders: Vec<PathBuf>,
}

impl Needs {
    fn of(path: &Path) -> Option<Self> {
        let bytes = path.is_file().then(|| fs::read(path))?.ok()?;
        let elf = Elf::parse(&bytes).ok().filter(|elf| elf.header.e_machine == EM_AARCH64)?;
        let folder =
            |name: &str| match name.strip_prefix("$ORIGIN").or(name.strip_prefix("${ORIGIN}")) {
                Some(rest) => path.with_file_name(rest.trim_start_matches('/')),
                None => name.into(),
            };
        let own_folders = elf.rpaths.iter().chain(&elf.runpaths).flat_map(|list| list.split(':'));
        Some(Self {
            linker: elf.interpreter.map(Into::into),
            libraries: elf.libraries.iter().map(|&name| name.into()).collect(),
            folders: own_folders.chain(USUAL_FOLDERS).map(folder).collect(),
        })
    }
}

/// The distribution's folder that a run with no `-L` would take the program's libraries from, if it
/// needs one.
pub fn sysroot_for(program: &Path) -> Option<PathBuf> {
    let Needs { linker, libraries, .. } = Needs::of(program)?;
    let linker = linker.or_else(|| (!libraries.is_empty()).then(|| GLIBC_LINKER.into()));
    let linker = linker.filter(|name| !Path::new(name).exists())?;
    Sysroot::find(&c_string(linker)).map(|sysroot| sysroot.root().into())
}

/// The host's names for a program's dynamic linker and for its libraries, and theirs in turn.
pub fn libraries_of(program: &Path, sysroot: Option<&Path>) -> BTreeSet<PathBuf> {
    let mut pending = Vec::from_iter(program.canonicalize().ok().as_deref().and_then(Needs::of));
    let sysroot = sysroot
        .map(Path::to_owned)
        .or_else(|| sysroot_for(program))
        .as_deref()
        .and_then(Sysroot::new);
    let open = |path: PathBuf| {
        let inside = sysroot.as_ref().and_then(|root| {
            root.resolve(&c_string(path.as_os_str().as_bytes()), LastLink::Follow)
        });
        let path = inside
            .map_or(path, |inside| OsStr::from_bytes(inside.to_bytes()).into())
            .canonicalize()
            .ok()?;
        Needs::of(&path).map(|needs| (path, needs))
    };
    let (mut found, mut sought) = (BTreeSet::new(), BTreeSet::new());
    while let Some(Needs { linker, libraries, folders }) = pending.pop() {
        for name in linker.into_iter().chain(libraries).filter(|name| sought.insert(name.clone())) {
            if let Some((path, needs)) = folders.iter().find_map(|folder| open(folder.join(&name)))
            {
                found.insert(path);
                pending.push(needs);
            }
        }
    }
    found
}
