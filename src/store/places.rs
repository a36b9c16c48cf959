//! Chooses the folders that a run takes code from, and the one that it learns in.
//!
//! Through binfmt, dbt often runs in the root of an image that is being built, where any file that
//! it wrote would become part of the image. So it makes no folder there unless it is told to, and
//! uses the *store in memory*: a folder on the tmpfs that containers have at `/dev` or `/dev/shm`.
//! No layer records that, and all processes of the container share it until the container ends.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, StatVfsMountFlags};

use super::folder::{Folder, PRIVATE_FOLDER, PUBLIC_FOLDER};
use super::name::Digest;
use super::notes::Notes;
use super::pack::Pack;
use super::trust::{self, Exposure};
use super::{IfMissing, Settings};

/// Where the store in memory may be, in the order of preference, and how many eighths of that file
/// system it may fill. Guests have their own uses for `/dev/shm`, and none for the room in `/dev`.
const MEMORY_MOUNTS: [(&str, u64); 2] = [("/dev/shm", 3), ("/dev", 7)];
const MOST_BYTES_IN_MEMORY: u64 = 512 << 20;

#[derive(Clone)]
pub enum Location {
    Named(PathBuf),
    /// With the eighths of its file system that it may fill.
    InMemory(PathBuf, u64),
}

#[derive(Default)]
pub struct Places {
    /// The store that the run reads first, and the only one that it writes to.
    pub home: Option<Location>,
    /// A store of root's, which this user can only read.
    pub shared: Option<PathBuf>,
    /// Whether dbt's own file may have a prepared layer. The first look settles that.
    pub may_have_layer: std::cell::Cell<bool>,
}

impl Location {
    pub fn path(&self) -> &Path {
        let (Self::Named(path) | Self::InMemory(path, _)) = self;
        path
    }

    pub fn open(&self) -> io::Result<Folder> {
        match self {
            Self::Named(path) => Folder::open(path),
            Self::InMemory(path, _) => Folder::open_in_common_ground(path),
        }
    }

    /// How large the store may grow, if the user allows `setting`.
    pub fn most_bytes(&self, setting: u64) -> u64 {
        let Self::InMemory(path, eighths) = self else { return setting };
        let size = fs::statvfs(path).map_or(0, |memory| memory.f_blocks * memory.f_frsize);
        // A tmpfs with no limit reports no blocks.
        let share = if size == 0 { u64::MAX } else { size / 8 * eighths };
        setting.min(share).min(MOST_BYTES_IN_MEMORY)
    }

    fn candidates_in_memory() -> impl Iterator<Item = Self> + Clone {
        let name = format!(".dbt-{}", trust::user());
        let inside = move |(mount, eighths)| Self::InMemory(Path::new(mount).join(&name), eighths);
        MEMORY_MOUNTS.into_iter().map(inside)
    }

    fn is_own(&self) -> bool {
        self.open().is_ok_and(|folder| folder.is_own)
    }

    /// This user's store in memory, if it has been made.
    pub fn in_memory() -> Option<Self> {
        Self::candidates_in_memory().find(Self::is_own)
    }

    /// Makes the store in memory. A mount that code can be mapped from comes before any other.
    fn make_in_memory() -> Option<Self> {
        let root = Path::new("/").metadata().ok()?.dev();
        let mount_flags = |candidate: &Self| {
            let mount = candidate.path().parent()?;
            let is_memory = fs::statfs(mount).ok()?.f_type == libc::TMPFS_MAGIC;
            let is_apart = is_memory && mount.metadata().ok()?.dev() != root;
            is_apart.then(|| fs::statvfs(mount).ok()).flatten().map(|mount| mount.f_flag)
        };
        let candidates = Self::candidates_in_memory();
        let mut usable: Vec<_> =
            candidates.filter_map(|at| Some((mount_flags(&at)?, at))).collect();
        usable.sort_by_key(|(flags, _)| flags.contains(StatVfsMountFlags::NOEXEC));
        usable.into_iter().map(|(_, candidate)| candidate).find(|candidate| {
            // Another process may make it at the same moment.
            let _ = DirBuilder::new().mode(PRIVATE_FOLDER).create(candidate.path());
            candidate.is_own()
        })
    }
}

impl Settings {
    /// Opens the user's store, and makes it if the settings allow.
    pub fn open_folder(&self) -> io::Result<Folder> {
        let path = self.folder.as_ref().ok_or(ErrorKind::NotFound)?;
        match self.if_missing {
            IfMissing::MakePrivate if self.may_write => Folder::create(path, PRIVATE_FOLDER),
            IfMissing::MakePublic if self.may_write => Folder::create(path, PUBLIC_FOLDER),
            _ => Folder::open(path),
        }
    }

    fn store_in_memory(&self) -> Option<Location> {
        Location::in_memory().or_else(|| self.may_write.then(Location::make_in_memory)?)
    }

    /// Says that the store, or a file in it, was refused, if that is the cause of `error`.
    ///
    /// That would otherwise make every run slow with no sign of why. A job has thousands of
    /// processes, so a note in the store in memory keeps all but the first of them quiet. Where
    /// there can be no such note, only `dbt cache status` tells.
    pub(super) fn report_refusal(&self, error: &io::Error) {
        let Some(path) = self.folder.as_ref().filter(|_| Exposure::is_cause_of(error)) else {
            return;
        };
        let message = format!("dbt: not using the translation store {path:?}: {error}\n");
        let memory = Location::in_memory().or_else(Location::make_in_memory);
        let Some(Ok(folder)) = memory.as_ref().map(Location::open) else { return };
        let (notes, key) = (Notes::open(&folder, true), Digest::of(message.as_bytes()));
        if notes.get::<()>(key).is_none() && notes.set(key, &()).is_ok() {
            let _ = io::stderr().write_all(message.as_bytes());
        }
    }
}

impl Places {
    pub fn choose(settings: &Settings) -> Self {
        let named = || settings.folder.clone();
        let (home, shared) = match settings.open_folder() {
            Ok(folder) if folder.is_own => (named().map(Location::Named), None),
            Ok(_) => (settings.store_in_memory(), named()),
            Err(error) => {
                settings.report_refusal(&error);
                (settings.is_interpreter.then(|| settings.store_in_memory()).flatten(), None)
            }
        };
        Self { home, shared, may_have_layer: settings.is_interpreter.into() }
    }

    pub fn layer(&self) -> Option<Pack> {
        let layer = self.may_have_layer.get().then(Pack::of_own_file).flatten();
        self.may_have_layer.set(layer.is_some());
        layer
    }
}
