//! Looks at the whole store: to list it, to check it, and to make room in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};

use rustix::fs::FileType;

use super::code::Header;
use super::entry::{PATIENCE, read_from};
use super::folder::Folder;
use super::journal;
use super::name::{Digest, Kind, Name};
use super::profile::ImageProfile;

/// A note takes an inode and a block of the disk.
pub(super) const LEAST_FILE_BYTES: u64 = 4096;

struct Item {
    name: Name,
    bytes: u64,
    /// In seconds and nanoseconds since the epoch.
    last_use: (i64, u64),
}

fn items(folder: &Folder) -> io::Result<Vec<Item>> {
    let item = |name: Name| {
        let stat = folder.stat(name).ok()?;
        let is_note = matches!(name.kind, Kind::Seal(_) | Kind::Seen);
        let made_as = if is_note { FileType::Symlink } else { FileType::RegularFile };
        let last_use = (stat.st_atime, stat.st_atime_nsec).max((stat.st_mtime, stat.st_mtime_nsec));
        let bytes = (stat.st_size as u64).max(LEAST_FILE_BYTES);
        (FileType::from_raw_mode(stat.st_mode) == made_as).then_some(Item { name, bytes, last_use })
    };
    Ok(folder.names()?.into_iter().filter_map(item).collect())
}

#[derive(Clone, Copy, Default)]
pub struct Removed {
    pub files: u64,
    pub bytes: u64,
}

/// Removes the least recently used files until the rest take no more than `limit` bytes.
pub fn prune(folder: &Folder, limit: u64) -> io::Result<Removed> {
    let mut items = items(folder)?;
    // A run reads only the code, but its profile and its seal are of use for as long as that is.
    let mut latest = BTreeMap::new();
    for item in &items {
        let last_use = latest.entry(item.name.digest).or_insert(item.last_use);
        *last_use = item.last_use.max(*last_use);
    }
    items.sort_by_key(|item| match item.name.kind {
        Kind::Code(_) => (item.last_use, false),
        _ => (latest[&item.name.digest], true),
    });
    let (total, mut removed) =
        (items.iter().map(|item| item.bytes).sum::<u64>(), Removed::default());
    for item in items {
        if total - removed.bytes <= limit {
            break;
        }
        folder.remove(item.name).or_else(|error| {
            if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
        })?;
        removed = Removed { files: removed.files + 1, bytes: removed.bytes + item.bytes };
    }
    Ok(removed)
}

/// What the store has of one image.
#[derive(Default)]
pub struct Summary {
    pub path: String,
    pub blocks: usize,
    /// In the largest of its files of code.
    pub regions: u32,
    pub bytes: u64,
    /// In seconds since the epoch.
    pub last_use: i64,
}

pub fn list(folder: &Folder) -> io::Result<BTreeMap<Digest, Summary>> {
    let mut images = BTreeMap::<_, Summary>::new();
    for Item { name, bytes, last_use } in
        items(folder)?.into_iter().filter(|item| item.name.kind != Kind::Seen)
    {
        let image = images.entry(name.digest).or_default();
        image.bytes += bytes;
        image.last_use = image.last_use.max(last_use.0);
        let Some((file, _)) = folder.inspect(name).ok().filter(|_| !name.is_draft) else {
            continue;
        };
        if name.kind == Kind::Profile {
            let mut profile = ImageProfile::default();
            journal::decode(&read_from(&file, 0)?)
                .runs
                .into_iter()
                .for_each(|run| profile.merge(run));
            (image.path, image.blocks) = (profile.path, profile.blocks.len());
        } else {
            image.regions =
                image.regions.max(Header::read(&file).map_or(0, |header| header.regions));
        }
    }
    Ok(images)
}

/// Reads every profile and all code, and removes what is damaged. Gives each file's name with what was wrong with it.
pub fn verify(folder: &Folder) -> io::Result<Vec<(Name, io::Result<()>)>> {
    let check = |name| {
        if matches!(name, Name { kind: Kind::Profile, .. }) { verify_profile } else { verify_code }
    };
    let names = items(folder)?.into_iter().map(|item| item.name);
    let checked =
        names.filter(|name| !name.is_draft && matches!(name.kind, Kind::Profile | Kind::Code(_)));
    Ok(checked.map(|name| (name, check(name)(folder, name))).collect())
}

fn verify_profile(folder: &Folder, name: Name) -> io::Result<()> {
    let is_whole =
        |file: &File| read_from(file, 0).map(|bytes| !journal::decode(&bytes).is_damaged);
    if is_whole(&folder.inspect(name)?.0)? {
        return Ok(());
    }
    // That may have been a record that was still being appended.
    let locked = folder.lock(name, PATIENCE)?;
    let journal = journal::decode(&read_from(&locked.0, 0)?);
    if !journal.is_damaged {
        return Ok(());
    }
    let whole_records: Vec<_> = journal.runs.iter().flat_map(journal::encode).collect();
    folder.publish(name, &folder.draft(name, PATIENCE)?, &whole_records)?;
    Err(io::Error::other("damaged; only its whole records are kept"))
}

fn verify_code(folder: &Folder, name: Name) -> io::Result<()> {
    let (file, metadata) = folder.inspect(name)?;
    if Header::read(&file).is_ok_and(|header| header.is_whole(&file, metadata.len(), name)) {
        return Ok(());
    }
    folder.remove(name).and(Err(io::Error::other("damaged, and now removed")))
}
