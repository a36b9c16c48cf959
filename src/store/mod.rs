//! Translations that outlive their process. `docs/store.md` tells the whole story.
//!
//! A run appends what it counted to each image's *profile*. The next run that maps the image builds host code from the
//! profile and the file, and later runs just map that. So a program that runs once pays for no code, and nothing that
//! happens in a guest's memory can reach the store.
//!
//! The store is only a cache. Whatever fails here, the engine translates as if there were none.

mod build;
mod code;
mod entry;
mod folder;
mod guess;
mod journal;
mod name;
mod plan;
mod profile;
mod stamp;
#[cfg(test)]
mod tests;
mod text;
pub mod upkeep;
mod warm;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zerocopy::IntoBytes;

pub use self::code::StoredCode;
use self::entry::Entry;
use self::folder::Exposure;
pub use self::folder::Folder;
use self::name::{Digest, Variant};
pub use self::profile::{ImageProfile, Place};
pub use self::text::Text;
pub use self::warm::text_bytes;
use crate::address::{GuestAddr, GuestRange};
use crate::host::{Backend, NativeBackend};
use crate::translate::{Options, Translator};

/// The size is checked about this many times while the store is filled once.
const CHECKS_PER_FILL: u64 = 256;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Absolute, since the guest may change its working folder.
    pub folder: PathBuf,
    pub may_write: bool,
    pub most_bytes: u64,
}

pub struct Store {
    settings: Settings,
    /// Of this build, and of the settings and host features that change its code.
    translator_hash: u64,
    /// Whether the folder has been opened. If it goes missing then, it was removed or the guest has changed its root.
    was_opened: bool,
    has_warned: bool,
}

/// A mapped text that the store knows.
pub struct Image {
    pub range: GuestRange,
    pub code: Option<StoredCode>,
    digest: Digest,
    /// Empty if the profile has it already.
    path: String,
}

fn page_size() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) }
}

impl Store {
    pub fn new(settings: Settings, options: &Options, backend: &NativeBackend) -> Self {
        let Options { cpu, policy, host_features: _ } = options;
        let numbers = [*policy as u64, backend.feature_bits().into(), page_size()];
        let parts = [env!("DBT_BUILD").as_bytes(), cpu.name.as_bytes(), numbers.as_bytes()];
        Self {
            settings,
            translator_hash: xxh3_64(&parts.concat()),
            was_opened: false,
            has_warned: false,
        }
    }

    fn entry<'a>(&self, folder: &'a Folder, text: &Text) -> io::Result<Entry<'a>> {
        let placing =
            if text.is_fixed { [1, text.address.0] } else { [0, text.address.0 % page_size()] };
        let variant = Variant(xxh3_64_with_seed(placing.as_bytes(), self.translator_hash));
        let may_write = self.settings.may_write;
        Ok(Entry { folder, digest: text.digest(folder, may_write)?, variant, may_write })
    }

    /// Gives the image of a text that the guest has at `start`, with its code if there is any.
    pub fn attach(
        &mut self,
        text: &Text,
        start: GuestAddr,
        translator: &mut Translator<NativeBackend>,
    ) -> Option<Image> {
        let range = start..start + text.bytes;
        let is_first = !std::mem::replace(&mut self.was_opened, true);
        let open = if is_first && self.settings.may_write { Folder::create } else { Folder::open };
        let image = open(&self.settings.folder)
            .and_then(|folder| self.load(&folder, text, range, translator));
        image.inspect_err(|error| self.warn(error)).ok()
    }

    fn load(
        &self,
        folder: &Folder,
        text: &Text,
        range: GuestRange,
        translator: &mut Translator<NativeBackend>,
    ) -> io::Result<Image> {
        let entry = self.entry(folder, text)?;
        let (mut found, profile_bytes) = (entry.open_code()?, entry.profile_bytes());
        if let Some(bytes) = profile_bytes.filter(|_| entry.may_write)
            && found.as_ref().is_none_or(|code| entry.is_outdated(&code.header, bytes))
        {
            match entry.rebuild(text, &[], std::slice::from_mut(translator), Duration::ZERO) {
                Ok(code) => {
                    self.note_growth(folder, code.bytes);
                    found = Some(code);
                }
                // Without code this run would only learn again what the profile has.
                Err(error) if found.is_none() && error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        // SAFETY: the file is whole, and its name stands for this build and this text.
        let code = found.map(|code| unsafe {
            StoredCode::map(
                &code.file,
                &code.header,
                code.bytes as usize,
                range.start,
                text.is_fixed,
            )
        });
        let path = if profile_bytes.is_none() { text.path() } else { String::new() };
        Ok(Image { range, code: code.transpose()?, digest: entry.digest, path })
    }

    /// The one failure that the user hears of, as it would otherwise make every run slow with no sign of why.
    fn warn(&mut self, error: &io::Error) {
        if Exposure::is_cause_of(error) && !std::mem::replace(&mut self.has_warned, true) {
            let message = format!(
                "dbt: not using the translation store {:?}: {error}\n",
                self.settings.folder
            );
            let _ = io::stderr().write_all(message.as_bytes());
        }
    }

    pub fn is_learning(&self) -> bool {
        self.settings.may_write
    }

    /// Adds what a run has counted to the image's profile.
    pub fn save(&self, image: &Image, run: ImageProfile) {
        let run = ImageProfile { path: image.path.clone(), ..run };
        if let Ok(folder) = Folder::open(&self.settings.folder)
            && let Ok(bytes) = entry::append_profile(&folder, image.digest, &run)
        {
            self.note_growth(&folder, bytes);
        }
    }

    /// Measuring the store takes a look at every file, so a write does it by chance, in proportion to its size.
    fn note_growth(&self, folder: &Folder, bytes: u64) {
        let interval = (self.settings.most_bytes / CHECKS_PER_FILL).max(1);
        if xxh3_64(stamp::now().as_nanos().as_bytes()) % interval
            < bytes.max(upkeep::LEAST_FILE_BYTES)
        {
            let _ = upkeep::prune(folder, self.settings.most_bytes);
        }
    }
}
