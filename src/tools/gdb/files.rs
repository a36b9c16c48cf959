//! Lets gdb read files as the guest sees them, so it finds the program and its libraries unaided.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use gdbstub::target::ext::host_io::{
    HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat, HostIoFstatOps,
    HostIoOpen, HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoPread, HostIoPreadOps,
    HostIoResult, HostIoStat,
};

use super::inferior::Inferior;
use crate::linux;

/// The files that gdb has opened, indexed by the numbers that it was given. Each read opens the
/// file again, because the guest would see a descriptor that stayed open.
#[derive(Default)]
pub struct Files(Vec<PathBuf>);

impl Files {
    fn path(&self, number: u32) -> HostIoResult<&Path, Inferior> {
        self.0
            .get(number as usize)
            .map(PathBuf::as_path)
            .ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIo for Inferior {
    fn support_open(&mut self) -> Option<HostIoOpenOps<'_, Self>> {
        Some(self)
    }

    fn support_close(&mut self) -> Option<HostIoCloseOps<'_, Self>> {
        Some(self)
    }

    fn support_pread(&mut self) -> Option<HostIoPreadOps<'_, Self>> {
        Some(self)
    }

    fn support_fstat(&mut self) -> Option<HostIoFstatOps<'_, Self>> {
        Some(self)
    }
}

impl HostIoOpen for Inferior {
    fn open(
        &mut self,
        name: &[u8],
        flags: HostIoOpenFlags,
        _: HostIoOpenMode,
    ) -> HostIoResult<u32, Self> {
        if flags != HostIoOpenFlags::O_RDONLY {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let path = Path::new(OsStr::from_bytes(name));
        // gdbstub tells gdb that the process has id 1.
        let own_entry =
            ["/proc/1/task/1", "/proc/1"].iter().find_map(|folder| path.strip_prefix(folder).ok());
        let path = own_entry
            .map_or_else(|| linux::host_path(path), |entry| Path::new("/proc/self").join(entry));
        let path = fs::canonicalize(path)?;
        if !path.is_file() {
            return Err(HostIoError::Errno(HostIoErrno::EINVAL));
        }
        self.files.0.push(path);
        Ok(self.files.0.len() as u32 - 1)
    }
}

impl HostIoClose for Inferior {
    fn close(&mut self, number: u32) -> HostIoResult<(), Self> {
        self.files.path(number).map(drop)
    }
}

impl HostIoPread for Inferior {
    fn pread(
        &mut self,
        number: u32,
        count: usize,
        offset: u64,
        buffer: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        let count = count.min(buffer.len());
        Ok(File::open(self.files.path(number)?)?.read_at(&mut buffer[..count], offset)?)
    }
}

impl HostIoFstat for Inferior {
    fn fstat(&mut self, number: u32) -> HostIoResult<HostIoStat, Self> {
        let file = self.files.path(number)?.metadata()?;
        Ok(HostIoStat {
            st_dev: file.dev() as u32,
            st_ino: file.ino() as u32,
            st_mode: HostIoOpenMode::from_bits_truncate(file.mode()),
            st_nlink: file.nlink() as u32,
            st_uid: file.uid(),
            st_gid: file.gid(),
            st_rdev: 0,
            st_size: file.size(),
            st_blksize: file.blksize(),
            st_blocks: file.blocks(),
            st_atime: file.atime() as u32,
            st_mtime: file.mtime() as u32,
            st_ctime: file.ctime() as u32,
        })
    }
}
