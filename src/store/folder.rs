//! The store's folder, and the few ways in which its files are read and written.
//!
//! It is opened and checked anew for each use: a guest must find no descriptor of ours, and may change its user or root.

use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit};

use super::name::Name;

const OTHERS_MAY_WRITE: u32 = 0o022;
const PRIVATE_FILE: Mode = Mode::RUSR.union(Mode::WUSR);
const PRIVATE_FOLDER: u32 = 0o700;

/// Why nothing may be loaded from a folder or a file.
#[derive(Debug, thiserror::Error)]
pub enum Exposure {
    #[error("it belongs to another user (uid {0})")]
    Owner(u32),
    #[error("other users can write to it (mode {0:o}); `chmod go-w` makes it private")]
    Writable(u32),
}

impl Exposure {
    fn check(metadata: &Metadata) -> io::Result<()> {
        // SAFETY: it has no preconditions.
        let exposure = if metadata.uid() != unsafe { libc::geteuid() } {
            Self::Owner(metadata.uid())
        } else if metadata.mode() & OTHERS_MAY_WRITE != 0 {
            Self::Writable(metadata.mode() & !libc::S_IFMT)
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::PermissionDenied, exposure))
    }

    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

pub struct Folder(File);

/// A file that this process has locked. The lock is given up by name, as a child may have inherited the descriptor.
pub struct Locked(pub File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = File::from(
            fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(
                |error| {
                    // Another user's store is closed to us, and its owner is the cause worth naming.
                    path.metadata()
                        .ok()
                        .and_then(|metadata| Exposure::check(&metadata).err())
                        .unwrap_or(error.into())
                },
            )?,
        );
        Exposure::check(&folder.metadata()?).map(|()| Self(folder))
    }

    pub fn create(path: &Path) -> io::Result<Self> {
        Self::open(path).or_else(|error| match error.kind() {
            ErrorKind::NotFound => DirBuilder::new()
                .recursive(true)
                .mode(PRIVATE_FOLDER)
                .create(path)
                .and_then(|()| Self::open(path)),
            _ => Err(error),
        })
    }

    fn open_file(&self, name: Name, flags: OFlags) -> io::Result<(File, Metadata)> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::from(fs::openat(&self.0, name.to_string(), flags, PRIVATE_FILE)?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidData, "not a regular file"));
        }
        Exposure::check(&metadata).map(|()| (file, metadata))
    }

    pub fn read(&self, name: Name) -> io::Result<(File, Metadata)> {
        self.open_file(name, OFlags::RDONLY)
    }

    /// Reads a file without that counting as a use.
    pub fn inspect(&self, name: Name) -> io::Result<(File, Metadata)> {
        self.open_file(name, OFlags::RDONLY | OFlags::NOATIME)
    }

    pub fn stat(&self, name: Name) -> io::Result<Stat> {
        Ok(fs::statat(&self.0, name.to_string(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Opens a file, or makes it, to read and append as its only user. Gives up if another keeps it for `patience`.
    pub fn lock(&self, name: Name, patience: Duration) -> io::Result<Locked> {
        const PAUSE: Duration = Duration::from_millis(1);
        for _ in 0..=patience.as_micros() / PAUSE.as_micros() {
            let (file, metadata) =
                self.open_file(name, OFlags::RDWR | OFlags::CREATE | OFlags::APPEND)?;
            if !Mode::from_raw_mode(metadata.mode()).contains(PRIVATE_FILE) {
                // The umask is the guest's.
                fs::fchmod(&file, PRIVATE_FILE)?;
            }
            match file.try_lock() {
                // Whoever had the lock before may have renamed or replaced the file.
                Ok(()) if self.stat(name).is_ok_and(|named| named.st_ino == metadata.ino()) => {
                    return Ok(Locked(file));
                }
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE.min(patience)),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::new(ErrorKind::WouldBlock, "another process is writing it"))
    }

    /// An empty file that [`Self::publish`] will turn into `name`. What a killed writer left is used again.
    pub fn draft(&self, name: Name, patience: Duration) -> io::Result<Locked> {
        let draft = self.lock(name.draft(), patience)?;
        if draft.0.metadata()?.len() != 0 {
            draft.0.set_len(0)?;
        }
        Ok(draft)
    }

    /// Readers see the old file or all of the new one.
    pub fn publish(&self, name: Name, draft: &Locked, bytes: &[u8]) -> io::Result<()> {
        let renamed =
            || Ok(fs::renameat(&self.0, name.draft().to_string(), &self.0, name.to_string())?);
        draft.append(bytes).and_then(|()| renamed()).inspect_err(|_| _ = self.remove(name.draft()))
    }

    pub fn remove(&self, name: Name) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name.to_string(), AtFlags::empty())?)
    }

    /// A note is a short text kept as a symbolic link's target, which takes one syscall to read and is never torn.
    pub fn note(&self, name: Name) -> Option<String> {
        fs::readlinkat(&self.0, name.to_string(), Vec::new()).ok()?.into_string().ok()
    }

    /// A note only saves work, so it is no loss if this fails.
    pub fn set_note(&self, name: Name, text: &str) {
        let link = || fs::symlinkat(text, &self.0, name.to_string());
        if link() == Err(rustix::io::Errno::EXIST) && self.remove(name).is_ok() {
            let _ = link();
        }
    }

    pub fn mark_used(&self, name: Name) {
        let [last_access, last_modification] =
            [fs::UTIME_NOW, fs::UTIME_OMIT].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
        let times = Timestamps { last_access, last_modification };
        let _ = fs::utimensat(&self.0, name.to_string(), &times, AtFlags::SYMLINK_NOFOLLOW);
    }

    /// The files that dbt made, as far as their names tell.
    pub fn names(&self) -> io::Result<Vec<Name>> {
        let entries = fs::Dir::read_from(&self.0)?.collect::<Result<Vec<_>, _>>()?;
        Ok(entries
            .iter()
            .filter_map(|entry| Name::parse(entry.file_name().to_str().ok()?))
            .collect())
    }
}

impl Locked {
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.check_limit(bytes.len() as u64)?;
        (&self.0).write_all(bytes)
    }

    /// Fails now if there is no room for this much more, before the work of making it is done.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        self.check_limit(bytes)?;
        match fs::fallocate(&self.0, fs::FallocateFlags::KEEP_SIZE, 0, bytes) {
            Err(error @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A write past the limit on file sizes would send the guest a SIGXFSZ.
    fn check_limit(&self, bytes: u64) -> io::Result<()> {
        let length = self.0.metadata()?.len() + bytes;
        let fits = getrlimit(Resource::Fsize).current.is_none_or(|most| length <= most);
        if fits { Ok(()) } else { Err(ErrorKind::FileTooLarge.into()) }
    }
}
