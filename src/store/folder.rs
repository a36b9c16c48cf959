//! A store's folder, and the few ways in which its files are read and written.
//!
//! The folder is opened and checked anew for each use, because a guest must find no descriptor of
//! dbt's, and may change its user or its root at any time.

use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit};

use super::name::Name;
use super::trust::{self, Exposure};

const PRIVATE_FILE: Mode = Mode::RUSR.union(Mode::WUSR);
const PUBLIC_FILE: Mode = PRIVATE_FILE.union(Mode::RGRP).union(Mode::ROTH);
pub const PRIVATE_FOLDER: u32 = 0o700;
pub const PUBLIC_FOLDER: u32 = 0o755;

pub struct Folder {
    file: File,
    user: u32,
    /// False for a folder of root's that another user reads.
    pub is_own: bool,
    pub device: u64,
}

/// A file that this process has locked. Dropping it unlocks it for every process that has inherited
/// the descriptor.
pub struct Locked(pub File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, OFlags::empty())
    }

    /// Opens a folder in a place where other users could have put a symbolic link.
    pub fn open_in_common_ground(path: &Path) -> io::Result<Self> {
        Self::open_with(path, OFlags::NOFOLLOW)
    }

    fn open_with(path: &Path, flags: OFlags) -> io::Result<Self> {
        let flags = flags | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let explain = |error| match error {
            rustix::io::Errno::ACCESS => match path.metadata() {
                Ok(folder) if folder.uid() != trust::user() => {
                    Exposure::Closed(folder.uid()).into()
                }
                _ => io::Error::from(error),
            },
            _ => error.into(),
        };
        let file = File::from(fs::open(path, flags, Mode::empty()).map_err(explain)?);
        let (metadata, user) = (file.metadata()?, trust::user());
        trust::check(&file, &metadata, user)?;
        Ok(Self { file, user, is_own: metadata.uid() == user, device: metadata.dev() })
    }

    /// Opens the folder, and first makes it with `mode` if it is missing.
    pub fn create(path: &Path, mode: u32) -> io::Result<Self> {
        match Self::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                DirBuilder::new().recursive(true).mode(mode).create(path)?;
                Self::open(path)
            }
            opened => opened,
        }
    }

    fn open_file(&self, name: Name, flags: OFlags, mode: Mode) -> io::Result<(File, Metadata)> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::from(fs::openat(self, name.to_string(), flags, mode)?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidData, "not a regular file"));
        }
        trust::check(&file, &metadata, self.user).map(|()| (file, metadata))
    }

    pub fn read(&self, name: Name) -> io::Result<(File, Metadata)> {
        self.open_file(name, OFlags::RDONLY, Mode::empty())
    }

    /// Opens a file to read it. Where the kernel allows, that does not count as a use of it.
    pub fn inspect(&self, name: Name) -> io::Result<(File, Metadata)> {
        self.open_file(name, OFlags::RDONLY | OFlags::NOATIME, Mode::empty())
            .or_else(|_| self.read(name))
    }

    fn edit_with(
        &self,
        name: Name,
        flags: OFlags,
        is_public: bool,
    ) -> io::Result<(File, Metadata)> {
        let mode = if is_public { PUBLIC_FILE } else { PRIVATE_FILE };
        let (file, metadata) = self.open_file(name, flags | OFlags::RDWR | OFlags::CREATE, mode)?;
        let given = Mode::from_raw_mode(metadata.mode());
        if !given.contains(PRIVATE_FILE) {
            // The guest's umask has taken the owner's own rights.
            fs::fchmod(&file, given | PRIVATE_FILE)?;
        }
        Ok((file, metadata))
    }

    /// Opens a file to read and write it, and makes it if it is missing.
    pub fn edit(&self, name: Name, is_public: bool) -> io::Result<(File, Metadata)> {
        self.edit_with(name, OFlags::empty(), is_public)
    }

    /// As [`Self::edit`], for a file that is only appended to.
    pub fn extend(&self, name: Name, is_public: bool) -> io::Result<(File, Metadata)> {
        self.edit_with(name, OFlags::APPEND, is_public)
    }

    pub fn stat(&self, name: Name) -> io::Result<Stat> {
        Ok(fs::statat(self, name.to_string(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// The size of a file, or zero if there is none.
    pub fn size(&self, name: Name) -> u64 {
        self.stat(name).map_or(0, |stat| stat.st_size as u64)
    }

    /// As [`Self::edit`], and locks the file. Fails with [`ErrorKind::WouldBlock`] if another
    /// process still has the lock after `patience`.
    pub fn lock(&self, name: Name, is_public: bool, patience: Duration) -> io::Result<Locked> {
        retry(patience, || {
            let (file, metadata) = self.edit(name, is_public)?;
            file.try_lock()?;
            // The process that had the lock before may have renamed or replaced the file.
            let is_named = self.stat(name).is_ok_and(|named| named.st_ino == metadata.ino());
            is_named.then(|| Locked(file)).ok_or(ErrorKind::WouldBlock.into())
        })
    }

    /// Waits for up to `patience` until no process has the file locked. Returns whether none has.
    pub fn wait_for(&self, name: Name, patience: Duration) -> bool {
        let is_locked =
            |file: &File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let look = || match self.inspect(name) {
            Ok((file, _)) if is_locked(&file) => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        retry(patience, look).is_ok()
    }

    /// Puts the draft of `name` in its place, so that readers see the old file or the new one.
    ///
    /// Where the file system can, the two are swapped and the old one is then removed. That never
    /// adds a name to the folder, so a builder cannot get in the way of an `rm -r` of the store.
    pub fn replace_with_draft(&self, name: Name) -> io::Result<()> {
        let (draft, finished) = (name.draft().to_string(), name.to_string());
        match fs::renameat_with(self, &draft, self, &finished, fs::RenameFlags::EXCHANGE) {
            Ok(()) => self.remove(name.draft()),
            Err(error @ rustix::io::Errno::NOENT) => Err(error.into()),
            Err(_) => Ok(fs::renameat(self, &draft, self, &finished)?),
        }
    }

    /// It is no error if the file has gone already.
    pub fn remove(&self, name: Name) -> io::Result<()> {
        match fs::unlinkat(self, name.to_string(), AtFlags::empty()) {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    pub fn mark_used(&self, name: Name) {
        let [last_access, last_modification] =
            [fs::UTIME_NOW, fs::UTIME_OMIT].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
        let times = Timestamps { last_access, last_modification };
        let _ = fs::utimensat(self, name.to_string(), &times, AtFlags::SYMLINK_NOFOLLOW);
    }

    /// Whether a new file of this size could be written now.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        // A tmpfs with no limit reports no blocks at all.
        let is_full =
            |disk: fs::StatVfs| disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < bytes;
        check_size_limit(bytes).is_ok() && !fs::fstatvfs(self).is_ok_and(is_full)
    }

    /// The files that dbt made, as far as their names tell.
    pub fn names(&self) -> io::Result<Vec<Name>> {
        let entries = fs::Dir::read_from(self)?.collect::<Result<Vec<_>, _>>()?;
        let parse = |entry: &fs::DirEntry| Name::parse(entry.file_name().to_str().ok()?);
        Ok(entries.iter().filter_map(parse).collect())
    }
}

/// Whether every user may read a file. If not, nothing that is made from it is public either.
pub fn is_public(file: &Metadata) -> bool {
    file.mode() & libc::S_IROTH != 0
}

/// Repeats `attempt` for up to `patience`, while it fails with [`ErrorKind::WouldBlock`].
fn retry<T>(patience: Duration, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const PAUSE: Duration = Duration::from_millis(2);
    for pauses_left in (0..=patience.as_micros() / PAUSE.as_micros()).rev() {
        match attempt() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if pauses_left > 0 => std::thread::sleep(PAUSE),
            Err(_) => {}
            done => return done,
        }
    }
    Err(io::Error::new(ErrorKind::WouldBlock, "another process is writing it"))
}

/// Fails if a file may not grow to `bytes`. A write past the limit would send the guest a SIGXFSZ.
fn check_size_limit(bytes: u64) -> io::Result<()> {
    let fits = getrlimit(Resource::Fsize).current.is_none_or(|most| bytes <= most);
    if fits { Ok(()) } else { Err(ErrorKind::FileTooLarge.into()) }
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_size_limit(offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

/// Appends to a file from [`Folder::extend`]. Records that processes append at once do not mix.
pub fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    check_size_limit(file.metadata()?.len() + bytes.len() as u64)?;
    file.write_all(bytes)
}

/// An empty vector with room for `bytes`. Running out of memory is an error, and not an abort.
pub fn buffer(bytes: u64) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes as usize).map(|()| buffer).map_err(io::Error::from)
}

pub fn read_all(file: &File) -> io::Result<Vec<u8>> {
    read_range(file, 0..file.metadata()?.len())
}

pub fn read_range(file: &File, range: std::ops::Range<u64>) -> io::Result<Vec<u8>> {
    let length = range.end.saturating_sub(range.start);
    let mut bytes = buffer(length)?;
    while (bytes.len() as u64) < length {
        let offset = range.start + bytes.len() as u64;
        if rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), offset)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(length as usize);
    Ok(bytes)
}
