//! Translates whole files ahead of time.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::entry::append_profile;
use super::text::Text;
use super::{Folder, ImageProfile, Store, upkeep};
use crate::address::GuestRange;
use crate::guest::image::ElfImage;
use crate::host::NativeBackend;
use crate::translate::Translator;

/// How long to wait for a run that is building the same code.
const PATIENCE: Duration = Duration::from_secs(60);

/// How much code a file has for the store: none, unless it is an AArch64 program or library.
pub fn text_bytes(file: &File) -> u64 {
    Text::all_in(file).iter().map(|text| text.bytes).sum()
}

impl Store {
    /// Builds code for all that has run in a file, and for every other function that it names. Counts the regions.
    pub fn warm(
        &self,
        folder: &Folder,
        file: &File,
        translators: &mut [Translator<NativeBackend>],
    ) -> io::Result<u64> {
        let functions = functions_of(file)?;
        let mut regions = 0;
        for text in Text::all_in(file) {
            let entry = self.entry(folder, &text)?;
            if entry.profile_bytes().is_none() {
                append_profile(
                    folder,
                    entry.digest,
                    &ImageProfile { path: text.path(), ..ImageProfile::default() },
                )?;
            }
            regions +=
                u64::from(entry.rebuild(&text, &functions, translators, PATIENCE)?.header.regions);
        }
        upkeep::prune(folder, self.settings.most_bytes).map(|_| regions)
    }
}

fn functions_of(file: &File) -> io::Result<Vec<GuestRange>> {
    let bytes = super::entry::read_from(file, 0)?;
    let image = ElfImage::parse(&bytes).map_err(io::Error::other)?;
    let named = image.functions.iter().map(|function| function.range.clone());
    Ok(named.chain(image.unwound_ranges()).chain([image.entry..image.entry]).collect())
}
