//! A table of small facts that save work, such as the digest of the file with a given stamp.
//!
//! The table is one file of a fixed size, which processes read and write with no lock. Any note
//! may be overwritten, and one that is torn or damaged fails its check and counts as absent.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::xxh3_64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::folder::{self, Folder};
use super::name::{Digest, Name};

const BUCKETS: u64 = 512;
const SLOTS_PER_BUCKET: usize = 8;
const VALUE_BYTES: usize = 24;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slot {
    /// A hash of the key and the value. The key itself is not kept.
    check: u64,
    value: [u8; VALUE_BYTES],
}

type Bucket = [Slot; SLOTS_PER_BUCKET];

impl Slot {
    fn new(key: Digest, value: [u8; VALUE_BYTES]) -> Self {
        let mut both = [0; size_of::<Digest>() + VALUE_BYTES];
        both[..VALUE_BYTES].copy_from_slice(&value);
        both[VALUE_BYTES..].copy_from_slice(key.0.as_bytes());
        Self { check: xxh3_64(&both), value }
    }

    fn has(&self, key: Digest) -> bool {
        self.check == Self::new(key, self.value).check
    }
}

/// The default is a table that has nothing and keeps nothing.
#[derive(Default)]
pub struct Notes {
    pub file: Option<File>,
    is_writable: bool,
}

impl Notes {
    pub fn open(folder: &Folder, may_write: bool) -> Self {
        let editable = (may_write && folder.is_own).then(|| folder.edit(Name::NOTES, true).ok());
        let (editable, readable) = (editable.flatten(), || folder.read(Name::NOTES).ok());
        Self {
            is_writable: editable.is_some(),
            file: editable.or_else(readable).map(|(file, _)| file),
        }
    }

    /// The bucket of a key, and its offset in the file.
    fn bucket(&self, key: Digest) -> io::Result<(&File, Bucket, u64)> {
        let file = self.file.as_ref().ok_or(ErrorKind::NotFound)?;
        let offset = key.0 as u64 % BUCKETS * size_of::<Bucket>() as u64;
        let mut bucket = Bucket::new_zeroed();
        file.read_at(bucket.as_mut_bytes(), offset).map(|_| (file, bucket, offset))
    }

    pub fn get<T: FromBytes>(&self, key: Digest) -> Option<T> {
        let slot = self.bucket(key).ok()?.1.into_iter().find(|slot| slot.has(key))?;
        T::read_from_prefix(&slot.value).ok().map(|(value, _)| value)
    }

    pub fn set<T: IntoBytes + Immutable>(&self, key: Digest, value: &T) -> io::Result<()> {
        const { assert!(size_of::<T>() <= VALUE_BYTES) };
        if !self.is_writable {
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        let (mut padded, (file, bucket, offset)) = ([0; VALUE_BYTES], self.bucket(key)?);
        padded[..size_of::<T>()].copy_from_slice(value.as_bytes());
        let own = bucket.iter().position(|slot| slot.has(key));
        let vacant = || bucket.iter().position(|slot| slot.check == 0);
        // The choice changes with each write, so two keys do not keep on evicting each other.
        let victim = || xxh3_64(bucket.as_bytes()) as usize % SLOTS_PER_BUCKET;
        let index = own.or_else(vacant).unwrap_or_else(victim);
        let offset = offset + (index * size_of::<Slot>()) as u64;
        folder::write_at(file, Slot::new(key, padded).as_bytes(), offset)
    }

    pub fn remove(&self, key: Digest) -> io::Result<()> {
        let (file, bucket, offset) = self.bucket(key)?;
        let Some(index) = bucket.iter().position(|slot| slot.has(key)) else { return Ok(()) };
        let offset = offset + (index * size_of::<Slot>()) as u64;
        folder::write_at(file, Slot::new_zeroed().as_bytes(), offset)
    }

    #[cfg(test)]
    pub fn temporary() -> Self {
        Self { file: Some(tempfile::tempfile().unwrap()), is_writable: true }
    }
}
