//! Moves translations from one store to another: `dbt cache export` and `dbt cache import`.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::code::Header;
use super::draft::Draft;
use super::folder::{self, Folder, read_all};
use super::name::{Digest, Kind, Name};
use super::notes::Notes;
use super::pack::{self, Pack};
use super::{journal, upkeep};

/// How many files were taken, and which were not because they are damaged.
#[derive(Default)]
pub struct Moved {
    pub files: u64,
    pub bytes: u64,
    pub damaged: Vec<Name>,
}

fn travels(name: &Name) -> bool {
    !name.is_draft && name.kind.is_of_an_image()
}

/// For `map_err`: says which of the many files an error is about.
fn about(file: impl Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{file}: {error}"))
}

impl Moved {
    fn count(&mut self, name: Name, bytes: &[u8], is_whole: bool) {
        if is_whole {
            (self.files, self.bytes) = (self.files + 1, self.bytes + bytes.len() as u64);
        } else {
            self.damaged.push(name);
        }
    }
}

/// Whether every user may read each file that an export of the store would hold.
pub fn is_public(folder: &Folder) -> io::Result<bool> {
    let mut files =
        folder.names()?.into_iter().filter(travels).flat_map(|name| folder.inspect(name));
    Ok(files.all(|(_, metadata)| folder::is_public(&metadata)))
}

/// Writes the profiles and the code of a store, which may be missing, to `output`.
pub fn export(folder: Option<&Folder>, output: &File) -> io::Result<Moved> {
    let (mut pack, mut moved) = (pack::Writer::new(output), Moved::default());
    if let Some(folder) = folder {
        let mut names = folder.names()?;
        names.sort();
        for name in names.into_iter().filter(travels) {
            let bytes = match folder.inspect(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened
                    .and_then(|(file, _)| read_all(&file))
                    .map_err(about(format_args!("the store's {name}")))?,
            };
            if !bytes.is_empty() {
                let is_whole =
                    name.kind == Kind::Profile || Header::of_whole(&bytes, name).is_some();
                is_whole.then(|| pack.add(name, &bytes)).transpose()?;
                moved.count(name, &bytes, is_whole);
            }
        }
    }
    pack.finish().map(|()| moved)
}

/// Adds an export, or the files of another store's folder, to a store.
///
/// By naming the source the user trusts it, whoever owns it. What is private there stays so.
pub fn import(source: &Path, folder: &Folder, most_bytes: u64) -> io::Result<Moved> {
    let (notes, mut moved) = (Notes::open(folder, true), Moved::default());
    let mut take = |name: Name, bytes: Vec<u8>, file: &File| {
        let is_public = folder::is_public(&file.metadata()?);
        let merged = match name.kind {
            Kind::Profile => merge_profile(folder, name, &bytes, is_public),
            _ => merge_code(folder, &notes, name, &bytes, is_public),
        };
        moved.count(name, &bytes, merged.map_err(about(format_args!("the store's {name}")))?);
        io::Result::Ok(())
    };
    if source.metadata()?.is_dir() {
        for entry in fs::read_dir(source)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| Name::parse(name.to_str()?));
            let has_bytes = || path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
            if let Some(name) = name.filter(|name| travels(name) && has_bytes()) {
                let file = File::open(&path).map_err(about(name))?;
                take(name, read_all(&file)?, &file)?;
            }
        }
    } else if source.is_file() {
        let pack = Pack::open(File::open(source)?)?;
        for (name, place) in pack.members()? {
            take(name, folder::read_range(&pack.file, place)?, &pack.file)?;
        }
    } else {
        return Err(io::Error::other("it is neither a file nor a folder"));
    }
    upkeep::prune(folder, most_bytes).map(|_| moved)
}

/// Appends the records that the store's profile lacks. Returns whether there were any to read.
fn merge_profile(folder: &Folder, name: Name, bytes: &[u8], is_public: bool) -> io::Result<bool> {
    let records =
        |bytes: &[u8]| Vec::from_iter(journal::decode(bytes).runs.iter().map(journal::encode));
    let (offered, (file, _)) = (records(bytes), folder.extend(name, is_public)?);
    let known: HashSet<_> =
        records(&read_all(&file)?).iter().map(|record| Digest::of(record)).collect();
    let mut new = offered.iter().filter(|record| !known.contains(&Digest::of(record)));
    new.try_for_each(|record| folder::append(&file, record)).map(|()| !offered.is_empty())
}

/// Keeps whichever code was built from more blocks, or else has more regions. Returns whether the
/// offered code was whole.
fn merge_code(
    folder: &Folder,
    notes: &Notes,
    name: Name,
    bytes: &[u8],
    is_public: bool,
) -> io::Result<bool> {
    let Some(offered) = Header::of_whole(bytes, name) else { return Ok(false) };
    let worth = |code: Header| (code.profile_blocks, code.regions);
    if Header::in_folder(folder, name).is_none_or(|own| worth(own) < worth(offered)) {
        Draft::begin(folder, name, is_public, Draft::PATIENCE)?.publish(folder, notes, bytes)?;
    }
    Ok(true)
}
