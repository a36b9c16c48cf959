//! Looks at the whole store: to list it, to check it, and to make room in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::IntoBytes;

use super::code::Header;
use super::folder::{self, Folder};
use super::journal::{self, Journal};
use super::name::{Digest, Kind, Name};
use super::profile::ImageProfile;
use super::stamp;
use super::trust::Exposure;

/// Any file takes up a block of the disk.
const LEAST_FILE_BYTES: u64 = 4096;
/// The store's size is checked about this many times while the store is filled once.
const CHECKS_PER_FILL: u64 = 64;
/// How long to wait for a process that is writing a file.
const PATIENCE: Duration = Duration::from_secs(10);

struct Item {
    name: Name,
    bytes: u64,
    /// In seconds and nanoseconds since the epoch.
    last_use: (i64, u64),
}

fn items(folder: &Folder) -> io::Result<Vec<Item>> {
    let item = |name: Name| {
        let stat = folder.stat(name).ok()?;
        let made_as =
            if name.kind.is_obsolete() { FileType::Symlink } else { FileType::RegularFile };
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

/// Whether a write of this size should be followed by [`prune`]. That looks at every file, so it is
/// done by chance, and the chance grows with the size of the write.
pub(super) fn is_check_due(bytes: u64, most_bytes: u64) -> bool {
    let interval = (most_bytes / CHECKS_PER_FILL).max(1);
    xxh3_64(stamp::now().as_nanos().as_bytes()) % interval < bytes.max(LEAST_FILE_BYTES)
}

/// Removes the least recently used files until the rest take no more than `limit` bytes.
pub fn prune(folder: &Folder, limit: u64) -> io::Result<Removed> {
    let mut items = items(folder)?;
    // A run reads only the code, but the profile is of use for as long as that is.
    let mut latest = BTreeMap::new();
    for item in &items {
        let last_use = latest.entry(item.name.digest).or_insert(item.last_use);
        *last_use = item.last_use.max(*last_use);
    }
    items.sort_by_key(|item| match item.name.kind {
        Kind::Seal(_) | Kind::Seen => ((i64::MIN, 0), false),
        Kind::Code(_) => (item.last_use, false),
        Kind::Profile => (latest[&item.name.digest], true),
        Kind::Notes => ((i64::MAX, 0), true),
    });
    let (total, mut removed) =
        (items.iter().map(|item| item.bytes).sum::<u64>(), Removed::default());
    for item in items {
        if total - removed.bytes <= limit && !item.name.kind.is_obsolete() {
            break;
        }
        folder.remove(item.name)?;
        removed = Removed { files: removed.files + 1, bytes: removed.bytes + item.bytes };
    }
    Ok(removed)
}

/// What the store has of one image.
#[derive(Default)]
pub struct Summary {
    pub path: String,
    pub blocks: usize,
    /// The number of regions in the largest of its files of code.
    pub regions: u32,
    pub bytes: u64,
    /// In seconds since the epoch.
    pub last_use: i64,
    /// Why one of its files is not trusted.
    pub refusal: Option<String>,
}

pub fn list(folder: &Folder) -> io::Result<BTreeMap<Digest, Summary>> {
    let mut images = BTreeMap::<_, Summary>::new();
    let is_of_image = |item: &Item| item.name.kind.is_of_an_image();
    for Item { name, bytes, last_use } in items(folder)?.into_iter().filter(is_of_image) {
        let image = images.entry(name.digest).or_default();
        image.bytes += bytes;
        image.last_use = image.last_use.max(last_use.0);
        let (file, _) = match folder.inspect(name) {
            Ok(opened) if !name.is_draft => opened,
            Err(error) if Exposure::is_cause_of(&error) => {
                image.refusal = Some(format!("{name}: {error}"));
                continue;
            }
            _ => continue,
        };
        if name.kind == Kind::Profile {
            let mut profile = ImageProfile::default();
            read_journal(&file)?.runs.into_iter().for_each(|run| profile.merge(run));
            (image.path, image.blocks) = (profile.path, profile.blocks.len());
        } else if let Some(header) = Header::read(&file, 0, name) {
            image.regions = image.regions.max(header.regions);
        }
    }
    Ok(images)
}

/// Waits until no builder is at work in the folder. Returns how many are still there after a
/// minute.
pub fn wait_for_builders(folder: &Folder) -> io::Result<usize> {
    let deadline = Instant::now() + Duration::from_secs(60);
    let is_built = |name: &Name| {
        let patience = || deadline.saturating_duration_since(Instant::now());
        !matches!(name.kind, Kind::Code(_)) || folder.wait_for(*name, patience())
    };
    // A draft comes first, since it becomes the file of the other name while it is still locked.
    let mut names = folder.names()?;
    names.sort_by_key(|name| !name.is_draft);
    Ok(names.iter().filter(|name| !is_built(name)).count())
}

/// Reads every profile and all code, and removes what is damaged. Gives each file's name, with what
/// was wrong with it.
pub fn verify(folder: &Folder) -> io::Result<Vec<(Name, io::Result<()>)>> {
    let check = |name: Name| match name.kind {
        _ if name.is_draft => None,
        Kind::Profile => Some((name, verify_profile(folder, name))),
        // An empty file is one that a builder is about to write, or was about to.
        Kind::Code(_) if folder.size(name) > 0 => Some((name, verify_code(folder, name))),
        _ => None,
    };
    let has_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let checked = items(folder)?.into_iter().filter_map(|item| check(item.name));
    Ok(checked.filter(|(_, result)| !result.as_ref().is_err_and(has_gone)).collect())
}

fn read_journal(file: &File) -> io::Result<Journal> {
    Ok(journal::decode(&folder::read_all(file)?))
}

fn verify_profile(folder: &Folder, name: Name) -> io::Result<()> {
    let (file, metadata) = folder.inspect(name)?;
    if !read_journal(&file)?.is_damaged {
        return Ok(());
    }
    // That may have been a record that was still being appended.
    let is_public = folder::is_public(&metadata);
    let locked = folder.lock(name, is_public, PATIENCE)?;
    let journal = read_journal(&locked.0)?;
    if !journal.is_damaged {
        return Ok(());
    }
    let whole_records: Vec<_> = journal.runs.iter().flat_map(journal::encode).collect();
    let draft = folder.lock(name.draft(), is_public, PATIENCE)?;
    draft.0.set_len(0)?;
    folder::write_at(&draft.0, &whole_records, 0)?;
    folder.replace_with_draft(name)?;
    Err(io::Error::other("damaged; only its whole records are kept"))
}

fn verify_code(folder: &Folder, name: Name) -> io::Result<()> {
    folder.wait_for(name, PATIENCE);
    let (file, metadata) = folder.inspect(name)?;
    match Header::read(&file, 0, name) {
        Some(header) if header.vouches_for_file(&file, metadata.len())? => Ok(()),
        _ => folder.remove(name).and(Err(io::Error::other("damaged, and now removed"))),
    }
}
