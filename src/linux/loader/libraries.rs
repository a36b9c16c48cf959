//! Which files a dynamic linker is likely to load for a program.
//!
//! It follows run paths and the linker's configuration, but neither its cache nor
//! `LD_LIBRARY_PATH`.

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

/// The files in which glibc's and musl's linkers are given more folders.
const CONFIGURATION: [&str; 2] = ["/etc/ld.so.conf", "/etc/ld-musl-aarch64.path"];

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
    /// The file's run path.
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
            folders: own_folders.map(folder).collect(),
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

/// The host's name for a path that a guest under `sysroot` would use.
fn resolve(path: &Path, sysroot: Option<&Sysroot>) -> PathBuf {
    let named = c_string(path.as_os_str().as_bytes());
    let inside = sysroot.and_then(|root| root.resolve(&named, LastLink::Follow));
    inside.map_or_else(|| path.into(), |inside| OsStr::from_bytes(inside.to_bytes()).into())
}

/// The file that a user means by `path`, which may be a name in the sysroot or lead into it. The
/// sysroot's symbolic links are followed as a guest would follow them.
pub fn file_in_sysroot(path: &Path, sysroot: Option<&Path>) -> PathBuf {
    let Some(sysroot) = sysroot.and_then(Sysroot::new) else { return path.into() };
    let leading_in =
        std::path::absolute(path).ok().filter(|whole| whole.starts_with(sysroot.root()));
    resolve(leading_in.as_deref().unwrap_or(path), Some(&sysroot))
}

/// The folders that the linkers' configuration names, and then the usual ones.
fn system_folders(sysroot: Option<&Sysroot>) -> Vec<PathBuf> {
    let (mut files, mut seen) = (Vec::from(CONFIGURATION.map(PathBuf::from)), BTreeSet::new());
    let mut folders = Vec::new();
    while let Some(file) = files.pop() {
        let host_file = Some(resolve(&file, sysroot)).filter(|file| file.is_file());
        let text = host_file.filter(|file| seen.insert(file.clone())).map(fs::read_to_string);
        for line in text.and_then(Result::ok).unwrap_or_default().lines() {
            let line = line.split('#').next().unwrap_or_default().trim();
            if let Some(pattern) = line.strip_prefix("include ") {
                files.extend(matches(&file.with_file_name("").join(pattern.trim()), sysroot));
            } else {
                folders
                    .extend(line.split(':').filter(|name| name.starts_with('/')).map(Into::into));
            }
        }
    }
    folders.into_iter().chain(USUAL_FOLDERS.map(Into::into)).collect()
}

/// The files that a pattern such as `/etc/ld.so.conf.d/*.conf` names, the last in order first.
fn matches(pattern: &Path, sysroot: Option<&Sysroot>) -> Vec<PathBuf> {
    let name = pattern.file_name().and_then(OsStr::to_str);
    let Some((start, end)) = name.and_then(|name| name.split_once('*')) else {
        return vec![pattern.into()];
    };
    let entries = fs::read_dir(resolve(&pattern.with_file_name(""), sysroot)).into_iter().flatten();
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let names: BTreeSet<_> =
        names.filter(|name| name.starts_with(start) && name.ends_with(end)).collect();
    names.iter().rev().map(|name| pattern.with_file_name(name)).collect()
}

/// The host's names for the programs' dynamic linkers and for their libraries, and theirs in turn.
pub fn libraries_of(programs: &[&Path], sysroot: Option<&Path>) -> BTreeSet<PathBuf> {
    let found_by_itself = || programs.iter().find_map(|program| sysroot_for(program));
    let sysroot = sysroot.map(Path::to_owned).or_else(found_by_itself);
    let sysroot = sysroot.as_deref().and_then(Sysroot::new);
    let system = system_folders(sysroot.as_ref());
    let needs = |program: &&Path| Needs::of(&program.canonicalize().ok()?);
    let (mut pending, mut found) =
        (Vec::from_iter(programs.iter().filter_map(needs)), BTreeSet::new());
    while let Some(Needs { linker, libraries, folders }) = pending.pop() {
        for name in linker.into_iter().chain(libraries) {
            let candidates = folders.iter().chain(&system).map(|folder| folder.join(&name));
            for path in candidates.flat_map(|path| resolve(&path, sysroot.as_ref()).canonicalize())
            {
                if found.contains(&path) {
                    break;
                } else if let Some(needs) = Needs::of(&path) {
                    found.insert(path);
                    pending.push(needs);
                    break;
                }
            }
        }
    }
    found
}
