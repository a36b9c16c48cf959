//! Writes a file of code so that a reader finds all of it or none, whenever the writer is killed.
//!
//! A builder can outlive its run, while the user removes or archives the store. So the run makes
//! the file that is to be written, and the builder adds no name to the folder. The first code of an
//! image is written in place, with its header last. Later code goes to a draft, which then changes
//! places with the old file. The lock on the file keeps other builders away.

use std::fs::File;
use std::io;
use std::time::{Duration, SystemTime};

use super::account::Account;
use super::assembly::Assembly;
use super::code::Header;
use super::folder::{self, Folder, Locked};
use super::journal;
use super::name::Name;
use super::notes::Notes;
use super::profile::ImageProfile;
use super::stamp::{self, Purpose, Stamp};
use super::text::Contents;
use crate::guest::model::Answers;

pub struct Draft {
    pub name: Name,
    locked: Locked,
    is_in_place: bool,
}

impl Draft {
    /// How long a command waits for a builder that is at work on the same code.
    pub const PATIENCE: Duration = Duration::from_secs(60);

    /// Fails with [`io::ErrorKind::WouldBlock`] if another builder is still at work after
    /// `patience`.
    pub fn begin(
        folder: &Folder,
        name: Name,
        is_public: bool,
        patience: Duration,
    ) -> io::Result<Self> {
        if folder.size(name) == 0 {
            let locked = folder.lock(name, is_public, patience)?;
            if locked.0.metadata()?.len() == 0 {
                return Ok(Self { name, locked, is_in_place: true });
            }
        }
        Ok(Self {
            name,
            locked: folder.lock(name.draft(), is_public, patience)?,
            is_in_place: false,
        })
    }

    pub fn file(&self) -> &File {
        &self.locked.0
    }

    /// Makes `bytes` the code of that name, and seals it.
    pub fn publish(&self, folder: &Folder, notes: &Notes, bytes: &[u8]) -> io::Result<()> {
        let file = self.file();
        // A writer that was killed may have left something.
        if file.metadata()?.len() != 0 {
            file.set_len(0)?;
        }
        let (header, rest) = bytes.split_at(size_of::<Header>().min(bytes.len()));
        let written = folder::write_at(file, rest, header.len() as u64)
            .and_then(|()| folder::write_at(file, header, 0));
        written.inspect_err(|_| self.abandon(folder))?;
        file.set_modified(SystemTime::now() - stamp::COARSEST_TICK)?;
        if !self.is_in_place {
            folder.replace_with_draft(self.name)?;
        } else if folder.wait_for(self.name.draft(), Duration::ZERO) {
            // A draft that nobody has locked was left by a writer that was killed.
            folder.remove(self.name.draft())?;
        }
        if let Some(stamp) = Stamp::sound(file, &file.metadata()?, Purpose::Seal) {
            let mut account = Account::read(notes, self.name);
            account.seal(stamp);
            // Without a seal, the next run checks the file.
            let _ = account.write(notes, self.name);
        }
        Ok(())
    }

    pub fn abandon(&self, folder: &Folder) {
        let _ = folder.remove(if self.is_in_place { self.name } else { self.name.draft() });
    }
}

/// Reads an image's profile, which may be missing. Also gives the length of its file.
pub fn read_profile(
    folder: &Folder,
    code: Name,
    text: &Contents,
) -> io::Result<(ImageProfile, u64)> {
    let bytes = match folder.read(code.profile()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        opened => folder::read_all(&opened?.0)?,
    };
    Ok((ImageProfile::of_runs(journal::decode(&bytes).runs, text), bytes.len() as u64))
}

/// Reads the code that the folder has under a name, if that is whole.
pub fn read_code(folder: &Folder, name: Name, cpu: Answers) -> Option<Assembly> {
    Assembly::parse(folder::read_all(&folder.read(name).ok()?.0).ok()?, name, cpu)
}
