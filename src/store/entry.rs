//! The files of one image: finds its code, and builds that anew when the profile has moved on.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use super::code::{self, Header};
use super::folder::{Exposure, Folder};
use super::name::{Digest, Kind, Name, Variant};
use super::plan::Plan;
use super::profile::ImageProfile;
use super::text::{Contents, Text};
use super::{build, guess, journal, stamp};
use crate::address::GuestRange;
use crate::host::NativeBackend;
use crate::translate::Translator;

/// A profile is locked only to append to it or to compact it, so whoever keeps it longer than this has been stopped.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// Code is rebuilt once runs have lost this fraction of a rebuild's time for the lack of it.
const REBUILD_SHARE: u64 = 16;
/// Code is at least this many times as large as its profile.
const LEAST_GROWTH: u64 = 4;
/// How exactly the store knows when a file was last used.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);

pub struct Entry<'a> {
    pub folder: &'a Folder,
    pub digest: Digest,
    pub variant: Variant,
    pub may_write: bool,
}

/// A file of code that is known to be whole.
pub struct CodeFile {
    pub file: File,
    pub bytes: u64,
    pub header: Header,
}

pub fn append_profile(folder: &Folder, digest: Digest, run: &ImageProfile) -> io::Result<u64> {
    let record = journal::encode(run);
    folder
        .lock(Name::new(digest, Kind::Profile), PATIENCE)?
        .append(&record)
        .map(|()| record.len() as u64)
}

pub fn read_from(mut file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

impl Entry<'_> {
    fn profile(&self) -> Name {
        Name::new(self.digest, Kind::Profile)
    }

    fn code(&self) -> Name {
        Name::new(self.digest, Kind::Code(self.variant))
    }

    fn seal(&self) -> Name {
        Name::new(self.digest, Kind::Seal(self.variant))
    }

    pub fn profile_bytes(&self) -> Option<u64> {
        self.folder.stat(self.profile()).ok().map(|stat| stat.st_size as u64)
    }

    /// Fails only if the file is there and is not private.
    pub fn open_code(&self) -> io::Result<Option<CodeFile>> {
        let (file, metadata) = match self.folder.read(self.code()) {
            Ok(found) => found,
            Err(error) => return if Exposure::is_cause_of(&error) { Err(error) } else { Ok(None) },
        };
        let Ok(header) = Header::read(&file) else { return Ok(None) };
        let is_sealed = self.folder.note(self.seal()) == Some(stamp::of(&metadata).to_string());
        let may_seal = self.may_write && stamp::is_reliable(&metadata);
        if !is_sealed && !header.is_whole(&file, metadata.len(), self.code()) {
            return Ok(None);
        }
        if !is_sealed && may_seal {
            self.set_seal(&metadata);
        }
        if self.may_write
            && metadata.atime().max(0) as u64 + USE_RESOLUTION.as_secs() < stamp::now().as_secs()
        {
            // That breaks the seal, so the next run also checks the file.
            [self.profile(), self.code()].into_iter().for_each(|name| self.folder.mark_used(name));
        }
        Ok(Some(CodeFile { file, bytes: metadata.len(), header }))
    }

    fn set_seal(&self, metadata: &Metadata) {
        self.folder.set_note(self.seal(), &stamp::of(metadata).to_string());
    }

    /// Whether runs have added enough to the profile, now of `profile_bytes`, since `header`'s code was built.
    pub fn is_outdated(&self, header: &Header, profile_bytes: u64) -> bool {
        let is_worth_it = || {
            let added = journal::decode(
                &read_from(&self.folder.read(self.profile()).ok()?.0, header.profile_bytes).ok()?,
            );
            let lost: u64 = added.runs.iter().map(ImageProfile::cost_of_learning).sum();
            // If the file does not go on from where it ended, it has been rewritten.
            Some(
                added.is_damaged
                    || added.runs.is_empty()
                    || lost * REBUILD_SHARE >= header.profile_blocks,
            )
        };
        profile_bytes != header.profile_bytes && is_worth_it() == Some(true)
    }

    /// Merges the profile's records into one. Also gives the length of its file.
    fn compact_profile(&self, text: &Contents) -> io::Result<(ImageProfile, u64)> {
        let locked = self.folder.lock(self.profile(), PATIENCE)?;
        let mut bytes = read_from(&locked.0, 0)?;
        let journal = journal::decode(&bytes);
        let is_compact = journal.runs.len() == 1 && !journal.is_damaged;
        let profile = ImageProfile::of_runs(journal.runs, text);
        if !is_compact {
            bytes = journal::encode(&profile);
            self.folder.publish(
                self.profile(),
                &self.folder.draft(self.profile(), PATIENCE)?,
                &bytes,
            )?;
        }
        Ok((profile, bytes.len() as u64))
    }

    /// Besides what has run, it translates the functions in `unrun`, which are at the addresses that the file gives.
    /// Fails with [`ErrorKind::WouldBlock`] if another process is still at it after `patience`.
    pub fn rebuild(
        &self,
        text: &Text,
        unrun: &[GuestRange],
        translators: &mut [Translator<NativeBackend>],
        patience: Duration,
    ) -> io::Result<CodeFile> {
        let draft = self.folder.draft(self.code(), patience)?;
        let mut make = || {
            let contents = text.read(self.digest)?;
            let (mut profile, profile_bytes) = self.compact_profile(&contents)?;
            let moved = |address| contents.start + (address - text.address);
            let functions: Vec<_> =
                unrun.iter().map(|function| moved(function.start)..moved(function.end)).collect();
            if !functions.is_empty() {
                guess::add_guesses(&mut profile, &contents, &functions);
            }
            draft.reserve(profile_bytes * LEAST_GROWTH)?;
            let regions = build::build(&Plan::new(&contents, &profile), translators);
            Ok(code::assemble(
                self.code(),
                &contents,
                regions,
                profile_bytes,
                profile.blocks.len() as u64,
            ))
        };
        let bytes =
            make().inspect_err(|_: &io::Error| _ = self.folder.remove(self.code().draft()))?;
        self.folder.publish(self.code(), &draft, &bytes)?;
        // With its mtime in the past, a write shows in its stamp even within this tick.
        draft.0.set_modified(SystemTime::now() - stamp::COARSEST_TICK)?;
        self.set_seal(&draft.0.metadata()?);
        self.open_code()?.ok_or(ErrorKind::NotFound.into())
    }
}
