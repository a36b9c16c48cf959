//! Lets gdb read files as the guest sees them, so it finds the program and its libraries unaided.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::syntax::{self, PACKET_BYTES};
use crate::linux;

/// A number must fit in a positive `int`.
const NUMBER_BITS: u32 = 30;

/// The files that gdb has opened, indexed by the numbers that it was given. Each read opens the
/// file again, because the guest would see a descriptor that stayed open.
///
/// gdb keeps its numbers over an exec, which empties this table. So a number is a hash of the path,
/// and an old one never comes to mean another file.
#[derive(Default)]
pub struct Files(BTreeMap<u64, PathBuf>);

impl Files {
    /// The reply to `vFile:OPERATION:ARGUMENTS`, or `None` if the arguments are malformed.
    pub fn answer(&mut self, operation: &str, arguments: &str) -> Option<Vec<u8>> {
        let result = match operation {
            "open" => {
                let (name, rest) = arguments.split_once(',')?;
                let [flags, _mode] = syntax::numbers(rest)?;
                self.open(&hex::decode(name).ok()?, flags)
                    .map(|number| format!("F{number:x}").into())
            }
            "close" => self.path(syntax::number(arguments)?).map(|_| "F0".into()),
            "pread" => self.read(syntax::numbers(arguments)?).map(with_data),
            "fstat" => self.status(syntax::number(arguments)?).map(with_data),
            _ => Ok(Vec::new()),
        };
        Some(result.unwrap_or_else(|error| format!("F-1,{:x}", gdb_errno(&error)).into()))
    }

    fn path(&self, number: u64) -> io::Result<&Path> {
        let path = self.0.get(&number).map(PathBuf::as_path);
        path.ok_or(io::Error::from_raw_os_error(libc::EBADF))
    }

    fn open(&mut self, name: &[u8], flags: u64) -> io::Result<u64> {
        if flags != libc::O_RDONLY as u64 {
            return Err(io::Error::from_raw_os_error(libc::EROFS));
        }
        let path = fs::canonicalize(linux::host_path(OsStr::from_bytes(name).as_ref()))?;
        if !path.is_file() {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let mut number = xxh3_64(path.as_os_str().as_bytes()) % (1 << NUMBER_BITS);
        while self.0.get(&number).is_some_and(|other| *other != path) {
            number += 1;
        }
        self.0.insert(number, path);
        Ok(number)
    }

    fn read(&self, [number, count, offset]: [u64; 3]) -> io::Result<Vec<u8>> {
        // Escapes can double the length.
        let (count, file) =
            ((count as usize).min(PACKET_BYTES / 2), File::open(self.path(number)?)?);
        if let Some(maps) = linux::guests_maps(file.as_fd()) {
            return Ok(maps.into_iter().skip(offset as usize).take(count).collect());
        }
        let mut data = vec![0; count];
        let length = file.read_at(&mut data, offset)?;
        data.truncate(length);
        Ok(data)
    }

    /// The protocol's `struct stat`, which is big-endian.
    fn status(&self, number: u64) -> io::Result<Vec<u8>> {
        let file = self.path(number)?.metadata()?;
        let (device, inode, links) = (file.dev() as u32, file.ino() as u32, file.nlink() as u32);
        let identity = [device, inode, file.mode(), links, file.uid(), file.gid(), 0];
        let sizes = [file.size(), file.blksize(), file.blocks()].map(u64::to_be_bytes);
        let times =
            [file.atime(), file.mtime(), file.ctime()].map(|time| (time as u32).to_be_bytes());
        let identity = identity.map(u32::to_be_bytes);
        Ok([identity.as_flattened(), sizes.as_flattened(), times.as_flattened()].concat())
    }
}

fn with_data(data: Vec<u8>) -> Vec<u8> {
    syntax::binary(&format!("F{:x};", data.len()), &data)
}

/// The protocol shares only the oldest numbers with Linux.
fn gdb_errno(error: &io::Error) -> i32 {
    const UNKNOWN: i32 = 9999;
    error.raw_os_error().filter(|&errno| errno <= libc::EROFS).unwrap_or(UNKNOWN)
}
