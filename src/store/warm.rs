//! Translates whole files ahead of time, into a store or into a prepared layer.

use std::fs::File;
use std::io;

use super::account::Account;
use super::assembly::Assembly;
use super::build::{Replace, Workshop};
use super::code::Header;
use super::draft::{self, Draft};
use super::name::Name;
use super::notes::Notes;
use super::profile::{Counts, ImageProfile};
use super::text::Text;
use super::{Folder, Store, folder, guess, journal, pack, upkeep};
use crate::address::GuestRange;
use crate::guest::image::ElfImage;
use crate::translate::Guarantees;

/// How much code a file has for the store: none, unless it is an AArch64 program or library.
pub fn text_bytes(file: &File) -> u64 {
    Text::all_in(file).iter().map(|text| text.segment.bytes).sum()
}

impl Store {
    /// Builds code for all that has run in a file, and for every other function that the file
    /// names. Returns the number of regions.
    pub fn warm(&self, folder: &Folder, file: &File) -> io::Result<u64> {
        let (functions, notes, mut regions) = (functions_of(file)?, Notes::open(folder, true), 0);
        for text in Text::all_in(file) {
            let identity = text.identify(&notes)?;
            let name = self.code_name(&text.segment, identity.digest);
            if folder.size(name.profile()) == 0 {
                let record = journal::encode(&Counts { path: text.path(), ..Counts::default() });
                folder::append(&folder.extend(name.profile(), identity.is_public)?.0, &record)?;
            }
            let draft = Draft::begin(folder, name, identity.is_public, Draft::PATIENCE)?;
            // What earlier commands have warmed for other CPUs stays.
            let is_kept = |base: &Assembly| base.header.is_guessed() && base.serves_other_cpus();
            let base = draft::read_code(folder, name, self.cpu()).filter(is_kept);
            let assembly = self.translate_whole(Some(folder), base, &text, name, &functions);
            let assembly = assembly.inspect_err(|_| draft.abandon(folder))?;
            regions += assembly.entries().count() as u64;
            let code = assembly.finish();
            draft.publish(folder, &notes, &code)?;
            Account::end_build(&notes, name, true)?;
            if upkeep::is_check_due(code.len() as u64, self.settings.most_bytes) {
                upkeep::prune(folder, self.settings.most_bytes)?;
            }
        }
        Ok(regions)
    }

    /// As [`Self::warm`], into a prepared layer. `profiles` is a store whose counts are used.
    pub fn prepare(
        &self,
        layer: &mut pack::Writer,
        profiles: Option<&Folder>,
        file: &File,
    ) -> io::Result<u64> {
        let (functions, mut regions) = (functions_of(file)?, 0);
        for text in Text::all_in(file) {
            let name = self.code_name(&text.segment, text.identify(&Notes::default())?.digest);
            if !layer.has(name) {
                let assembly = self.translate_whole(profiles, None, &text, name, &functions)?;
                regions += assembly.entries().count() as u64;
                layer.add(name, &assembly.finish())?;
            }
        }
        Ok(regions)
    }

    /// `functions` are at the addresses that the file gives them.
    fn translate_whole(
        &self,
        profiles: Option<&Folder>,
        base: Option<Assembly>,
        text: &Text,
        name: Name,
        functions: &[GuestRange],
    ) -> io::Result<Assembly> {
        let contents = text.segment.contents(text.read()?, name.digest)?;
        let counted = profiles.map(|folder| draft::read_profile(folder, name, &contents));
        let (mut profile, profile_bytes): (ImageProfile, _) =
            counted.transpose()?.unwrap_or_default();
        let moved = |address| contents.start + (address - text.segment.address);
        let functions = functions.iter().map(|function| moved(function.start)..moved(function.end));
        guess::add_guesses(&mut profile, &contents, &Vec::from_iter(functions));
        // Nobody knows yet what the programs that will use the code need.
        let new = || Assembly::new(Header::new(name, Guarantees::all(), true), self.cpu());
        let mut assembly = base.unwrap_or_else(new);
        assembly.mark_built(profile_bytes);
        let (options, threads) =
            (self.options.clone(), std::thread::available_parallelism()?.get());
        let workshop = Workshop { options, threads, most_instructions: u64::MAX };
        workshop.extend(&mut assembly, &contents, &profile, Replace::Outgrown).map(|_| assembly)
    }
}

fn functions_of(file: &File) -> io::Result<Vec<GuestRange>> {
    let bytes = folder::read_all(file)?;
    let image = ElfImage::parse(&bytes).map_err(io::Error::other)?;
    let named = image.functions.iter().map(|function| function.range.clone());
    Ok(named.chain(image.unwound_ranges()).chain([image.entry..image.entry]).collect())
}
