//! The folder in which a guest's absolute paths are looked for first.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::linux::sys::kernel::{self, Errno};
use crate::linux::sys::user::c_string;

/// Where distributions put the libraries of their cross compilers.
const CROSS_ROOTS: [&str; 5] = [
    "/usr/aarch64-linux-gnu",
    "/usr/aarch64-linux-gnu/sys-root",
    "/usr/aarch64-unknown-linux-gnu",
    "/usr/aarch64-suse-linux/sys-root",
    "/usr/aarch64-linux-musl",
];

/// Top folders that describe the running machine. They are always the host's.
const MACHINE_FOLDERS: [&[u8]; 3] = [b"dev", b"proc", b"sys"];

/// Top folders that people work in. The host's files come first there, so that an empty `tmp` in
/// the sysroot does not hide the real one.
const WORKING_FOLDERS: [&[u8]; 7] = [b"home", b"media", b"mnt", b"root", b"run", b"tmp", b"var"];

/// As many symbolic links as the kernel follows in one path.
pub const MAX_LINKS: u32 = 40;

/// With this many names left, one `openat2` and a `close` cost less than a `readlink` for each.
const SKIPPED_NAMES: usize = 3;

/// Set once a top folder has proved to be a link, as `lib` is in most whole roots. Until then a long
/// path is tried whole from the start. It changes only how many calls a search takes.
static HAS_TOP_LINKS: AtomicBool = AtomicBool::new(false);

/// What to do if the last name in a path is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
}

/// A file in the sysroot.
pub struct Found {
    /// The host's name for it.
    pub path: CString,
    /// Its status, if that was wanted and the search has come by it.
    pub status: Option<libc::stat>,
}

#[derive(Clone)]
pub struct Sysroot {
    /// Absolute, with no slash at the end.
    root: Vec<u8>,
    /// Whether only `/lib` and its kin are looked for here.
    libraries_only: bool,
}

impl Sysroot {
    /// Gives `None` if `root` is the host's own root, which needs no redirection.
    pub fn new(root: &Path) -> Option<Self> {
        let root: path::PathBuf = path::absolute(root).ok()?.components().collect();
        root.parent()
            .map(|_| Self { root: root.as_os_str().as_bytes().into(), libraries_only: false })
    }

    /// The distribution's folder that holds this dynamic linker.
    pub fn find(interpreter: &CStr) -> Option<Self> {
        let mut candidates =
            CROSS_ROOTS.iter().map(|&root| Self { root: root.into(), libraries_only: true });
        candidates.find(|sysroot| sysroot.resolve(interpreter, LastLink::Follow).is_some())
    }

    pub fn root(&self) -> &Path {
        OsStr::from_bytes(&self.root).as_ref()
    }

    /// The host's name for `path`, if the sysroot is to provide it.
    pub fn resolve(&self, path: &CStr, last: LastLink) -> Option<CString> {
        self.search(path, last, false).map(|found| found.path)
    }

    /// Like [`Self::resolve`]. With `wants_status`, the syscall that tells whether the last name is
    /// a link is one that also gives its status.
    pub fn search(&self, path: &CStr, last: LastLink, wants_status: bool) -> Option<Found> {
        let bytes = path.to_bytes();
        if let Some(inside) =
            bytes.strip_prefix(&self.root[..]).filter(|rest| rest.starts_with(b"/"))
        {
            return self.walk(inside, last, wants_status);
        }
        let top = names(bytes.strip_prefix(b"/")?).next()?;
        if MACHINE_FOLDERS.contains(&top)
            || top == b".."
            || (self.libraries_only && !top.starts_with(b"lib"))
        {
            return None;
        }
        let is_hosts = || {
            WORKING_FOLDERS.contains(&top)
                && kernel::access(libc::AT_FDCWD, path, libc::F_OK).is_ok()
        };
        self.walk(bytes, last, wants_status).filter(|_| !is_hosts())
    }

    /// Follows links name by name, because the kernel would take an absolute one out of the
    /// sysroot.
    fn walk(&self, path: &[u8], last: LastLink, wants_status: bool) -> Option<Found> {
        let names_folder = path.ends_with(b"/") || path.ends_with(b"/.");
        let mut ahead: Vec<Vec<u8>> = names(path).rev().map(Into::into).collect();
        let (mut found, mut links) = (self.root.clone(), 0);
        let mut may_skip = true;
        loop {
            // Links are rare, at least below the top folder, so a long path is first tried whole.
            let is_at_top = found.len() == self.root.len();
            let is_worth_trying = ahead.len() >= SKIPPED_NAMES
                && !(is_at_top && HAS_TOP_LINKS.load(Ordering::Relaxed))
                && ahead.iter().all(|name| name != b"..");
            if is_worth_trying && std::mem::take(&mut may_skip) {
                let rest = ahead.iter().rev().flat_map(|name| [&b"/"[..], name]).flatten();
                let whole = c_string(found.iter().chain(rest).copied().collect::<Vec<_>>());
                match kernel::check_no_links(&whole) {
                    Ok(()) => (found, ahead) = (whole.into_bytes(), Vec::new()),
                    Err(Errno::ENOENT) => return None,
                    Err(_) => {}
                }
            }
            let Some(name) = ahead.pop() else { break };
            if name == b".." {
                let parent = found.iter().rposition(|&byte| byte == b'/')?;
                found.truncate(parent.max(self.root.len()));
                continue;
            }
            let candidate = c_string([&found[..], b"/", &name].concat());
            if wants_status && ahead.is_empty() && !names_folder {
                let status = kernel::link_status(&candidate).ok()?;
                if last == LastLink::Keep || status.st_mode & libc::S_IFMT != libc::S_IFLNK {
                    return Some(Found { path: candidate, status: Some(status) });
                }
            }
            match kernel::read_link(libc::AT_FDCWD, &candidate) {
                Ok(target) if !ahead.is_empty() || last == LastLink::Follow || names_folder => {
                    links = Some(links + 1).filter(|&links| links <= MAX_LINKS)?;
                    HAS_TOP_LINKS.fetch_or(is_at_top, Ordering::Relaxed);
                    if target.starts_with(b"/") {
                        found.truncate(self.root.len());
                    }
                    ahead.extend(names(&target).rev().map(Into::into));
                }
                Ok(_) | Err(Errno::EINVAL) => found = candidate.into_bytes(),
                Err(_) => return None,
            }
        }
        found.extend(names_folder.then_some(b'/'));
        Some(Found { path: c_string(found), status: None })
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(name, [] | [b'.']))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn links_stay_inside_and_the_machines_folders_stay_outside() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        ["usr/lib/a/b", "proc", "tmp"]
            .iter()
            .for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
        ["usr/lib/real", "tmp/only-here"]
            .iter()
            .for_each(|name| fs::write(root.join(name), "").unwrap());
        for (link, target) in [
            ("lib", "/usr/lib"),
            ("usr/lib/up", "../../../../lib/real"),
            ("loop", "/loop"),
            ("usr/lib/a/out", "/tmp"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        let (sysroot, prefix) = (Sysroot::new(root).unwrap(), root.to_str().unwrap());
        let resolve = |path: &str, last| {
            let found = sysroot.resolve(&c_string(path), last);
            let with_status = sysroot.search(&c_string(path), last, true);
            assert_eq!(with_status.as_ref().map(|found| &found.path), found.as_ref());
            if let Some(Found { path, status: Some(status) }) = with_status {
                let own = fs::symlink_metadata(path.to_str().unwrap()).unwrap();
                assert_eq!(status.st_ino, own.ino());
            }
            found.map(|found| found.to_str().unwrap().replacen(prefix, "", 1))
        };
        assert_eq!(resolve("/lib/up", LastLink::Follow).unwrap(), "/usr/lib/real");
        assert_eq!(resolve("//lib/./up", LastLink::Keep).unwrap(), "/usr/lib/up");
        assert_eq!(resolve("/lib/", LastLink::Keep).unwrap(), "/usr/lib/");
        assert_eq!(
            resolve(&format!("{prefix}/lib/real"), LastLink::Keep).unwrap(),
            "/usr/lib/real"
        );
        assert_eq!(resolve("/tmp/only-here", LastLink::Follow).unwrap(), "/tmp/only-here");
        assert_eq!(resolve("/usr/lib/a/b", LastLink::Follow).unwrap(), "/usr/lib/a/b");
        assert_eq!(
            resolve("/usr/lib/a/out/only-here", LastLink::Follow).unwrap(),
            "/tmp/only-here"
        );
        for outside in ["/usr/lib/a/c", "/", "/proc", "/tmp", "/loop", "/lib/missing", "lib/real"] {
            assert_eq!(resolve(outside, LastLink::Follow), None, "{outside}");
        }
    }
}
