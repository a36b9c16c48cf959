//! Saves what a run has counted, and orders the builds that are due when it ends.

use std::io;
use std::time::Duration;

use super::account::{self, Account, Attempts, LONG_RUN, LOSS_PER_RUN, Occasion, Price};
use super::attach::Home;
use super::code::{self, Header};
use super::image::{Image, Known, Losses, Role};
use super::profile::Counts;
use super::sys::StoredCode;
use super::work::Work;
use super::{Building, Ending, Folder, Store, folder, journal, sys, upkeep};
use crate::host::context::cpu_time;

/// A build that is due.
pub struct Order {
    pub known: Known,
    /// A copy of the text, if the guest no longer has it mapped.
    pub text: Option<Vec<u8>>,
    /// Whether the regions that exist are to be built again, from a recount.
    pub renews: bool,
    /// The size of the profile and of the code that is there, which the new code will exceed.
    pub least_bytes: u64,
}

/// What is known of a run when it ends.
#[derive(Clone, Copy)]
struct Run {
    occasion: Occasion,
    /// Zero unless the run was long.
    cpu_time: Duration,
    /// The price of renewing all the code that the run had.
    renewal: u64,
}

impl Store {
    /// Adds to the image's profile whatever that does not yet tell of `counts`.
    ///
    /// So the children of one process, which all meet the same code, write it down only once.
    pub fn save(&self, image: &mut Image, counts: Counts) {
        self.save_early(image, counts);
        image.losses.saved_early = 0;
    }

    /// As [`Self::save`], for counts that will be part of the next save too.
    pub fn save_early(&self, image: &mut Image, mut counts: Counts) {
        if image.is_learning() && !counts.blocks.is_empty() {
            counts.needs = self.needs;
            let loss = account::loss(counts.blocks.iter().map(|(_, block)| *block));
            // A profile only saves work.
            let repeated = self.append_news(image, counts).unwrap_or_default();
            let known = std::mem::replace(&mut image.losses.saved_early, loss);
            image.losses.all += loss.saturating_sub(known);
            image.losses.repeated += repeated.saturating_sub(known);
        }
    }

    /// Takes an image's code away if it lacks a guarantee that the guest needs. The profile is then
    /// marked, so that from the next build on the code has it.
    pub fn take_unfit_code(&mut self, image: &mut Image) -> Option<StoredCode> {
        image.code.as_ref().filter(|code| !self.is_fit(&code.header))?;
        self.take_code(image, Counts { needs: self.needs, ..Counts::default() })
    }

    /// Takes an image's code away, since it may be packed code that has rolled back to `offset`.
    /// The profile is marked, so that from the next build on that page is not packed.
    pub fn take_code_after_rollback(
        &mut self,
        image: &mut Image,
        offset: u32,
    ) -> Option<StoredCode> {
        // Code from elsewhere cannot be mended, so the run's own store must take over the image.
        if !image.is_learning() && self.home().is_some_and(|home| home.is_writable) {
            image.role = Role::Learner;
        }
        self.take_code(image, Counts { rollbacks: vec![offset], ..Counts::default() })
    }

    /// `reason` is what the profile must say for the next build to serve this run.
    fn take_code(&mut self, image: &mut Image, reason: Counts) -> Option<StoredCode> {
        self.release(image);
        let code = image.code.take();
        if image.is_learning() {
            // The run may need no more of this code. It has still lost the time to get out of it.
            image.losses.add_repeated(LOSS_PER_RUN);
            let _ = self.append_news(image, reason);
        }
        code
    }

    /// Returns what the run has lost on the blocks that the profile had already.
    fn append_news(&self, image: &mut Image, mut counts: Counts) -> io::Result<u64> {
        let home = self.places().home.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let folder = Some(home.open()?).filter(|folder| folder.is_own);
        let folder = folder.ok_or(io::ErrorKind::PermissionDenied)?;
        let Known { name, identity, .. } = image.known;
        let (file, metadata) = folder.extend(name.profile(), identity.is_public)?;
        // The run had code for the part that has been built, and so cannot repeat much of that.
        let built = image.code.as_ref().and_then(|code| code.header.built_for(self.cpu()));
        let built = code::built_part(built.unwrap_or(0), metadata.len());
        let earlier = journal::decode(&folder::read_range(&file, built..metadata.len())?).runs;
        counts.needs -=
            image.code.as_ref().map(|code| code.header.guarantees()).unwrap_or_default();
        let comparison = counts.keep_news(&earlier);
        let repeated = account::loss(comparison.repeated.into_iter());
        // An image that was warmed from guesses has an empty record.
        let is_first_count = earlier.iter().all(|run| run.blocks.is_empty());
        image.has_found_heat |= comparison.has_new_heat || is_first_count;
        if counts.is_empty() {
            return Ok(repeated);
        }
        if built == 0 && earlier.iter().all(|run| run.path.is_empty()) {
            counts.path = image.known.path.clone();
        }
        // `dbt cache verify` has the lock while it repairs the file.
        file.try_lock_shared()?;
        let (locked, record) = (folder::Locked(file), journal::encode(&counts));
        folder::append(&locked.0, &record)?;
        let most_bytes = home.most_bytes(self.settings.most_bytes);
        if upkeep::is_check_due(record.len() as u64, most_bytes) {
            upkeep::prune(&folder, most_bytes)?;
        }
        Ok(repeated)
    }

    fn occasion(&self, ending: Ending) -> Option<Occasion> {
        match self.settings.building {
            // If the process goes on, a builder that is still there is a guest's child.
            Building::InBackground if ending == Ending::Exit => Some(Occasion::Background),
            Building::InBackground | Building::WhenWorthWaiting => Some(Occasion::Waiting),
            Building::Always => Some(Occasion::Always),
            Building::Never => None,
        }
    }

    /// The guest is about to unmap or change an image, whose counts have been saved.
    pub fn retire(&mut self, image: &mut Image) {
        self.release(image);
        let is_ordered = self.orders.contains_key(&image.known.name);
        if let Some(occasion) = self.occasion(Ending::Exit).filter(|_| !is_ordered)
            && image.losses.all > 0
            && let Some(home) = self.home()
            && let run = (Run { occasion, cpu_time: Duration::ZERO, renewal: 0 })
            && let Some(order) = self.settle(&home, image, run)
            && let Ok(text) = sys::copy_guest(&image.known.range)
        {
            self.orders.insert(image.known.name, Order { text: Some(text), ..order });
        }
    }

    /// Settles the accounts of the images, whose counts have been saved, and gives the builds that
    /// are due. A short run that had all its code makes no syscall here.
    pub fn finish(&mut self, images: Vec<&mut Image>, ending: Ending) -> Option<Work> {
        let occasion = self.occasion(ending)?;
        let measured = (self.started.elapsed() >= LONG_RUN).then(cpu_time);
        let cpu_time = measured.filter(|time| *time >= LONG_RUN).unwrap_or_default();
        let renewal = |image: &&mut Image| {
            let header = &image.code.as_ref()?.header;
            Some(Price::of_renewal(image.known.segment.bytes, header).total())
        };
        let run = Run { occasion, cpu_time, renewal: images.iter().filter_map(renewal).sum() };
        let has_account_moved = |image: &&mut Image| {
            let is_guessed = image.code.as_ref().is_some_and(|code| code.header.is_guessed());
            image.is_learning() && (image.losses.all > 0 || !cpu_time.is_zero() || is_guessed)
        };
        let images: Vec<_> = images.into_iter().filter(has_account_moved).collect();
        let home = (!images.is_empty() || !self.orders.is_empty()).then(|| self.home())??;
        let mut orders = Vec::from_iter(std::mem::take(&mut self.orders).into_values());
        orders.extend(images.into_iter().filter_map(|image| self.settle(&home, image, run)));
        let location = self.places().home.as_ref().filter(|_| !orders.is_empty())?;
        let most_bytes = location.most_bytes(self.settings.most_bytes);
        Work::new(home, orders, &self.options, occasion, most_bytes)
    }

    /// Enters a run in an image's account, and gives the build that is then due.
    fn settle(&self, home: &Home, image: &mut Image, run: Run) -> Option<Order> {
        let (name, notes) = (image.known.name, &home.notes);
        let before = Account::read(notes, name);
        let mut account = before;
        match &image.code {
            None => account.add_counted_run(run.cpu_time),
            Some(_) if run.renewal == 0 => {}
            Some(_) if run.cpu_time.is_zero() && !account.is_uncounted() => {}
            Some(_) => account.add_warm_run(run.cpu_time, run.renewal),
        }
        let is_recount = image.role == Role::Recounter;
        if is_recount {
            account.end_recount(image.has_found_heat);
        }
        let Losses { all: loss, repeated, .. } = std::mem::take(&mut image.losses);
        let renews = is_recount && image.has_found_heat;
        let quote = (loss > 0).then(|| self.quote(&home.folder, &image.known, renews)).flatten();
        let order = quote.and_then(|(price, least_bytes)| {
            account.add_loss(match run.occasion {
                // Earlier runs have paid for a renewal. Only a long one can be made to wait for it.
                Occasion::Waiting if renews && run.cpu_time >= price.time() => price.total(),
                Occasion::Waiting => repeated,
                Occasion::Background | Occasion::Always => loss,
            });
            let order = || Order { known: image.known.clone(), text: None, renews, least_bytes };
            account.is_build_due(price, run.occasion, Attempts::read(notes, name)).then(order)
        });
        if account != before {
            account.write(notes, name).ok()?;
        }
        order
    }

    /// The price of a build and the least size of its result, unless there is nothing to build.
    fn quote(&self, folder: &Folder, known: &Known, renews: bool) -> Option<(Price, u64)> {
        let profile_bytes = folder.size(known.name.profile());
        // A builder may have published code since the run looked for it.
        let header = Header::in_folder(folder, known.name).filter(|header| self.is_fit(header));
        let base = header.as_ref().filter(|_| !renews);
        let base = base.and_then(|base| Some((base, base.built_for(self.cpu())?)));
        let is_built = base.is_some_and(|(_, built)| built == profile_bytes);
        let least_bytes = profile_bytes + header.as_ref().map_or(0, |header| header.records);
        (!is_built).then(|| (Price::of(known.segment.bytes, profile_bytes, base), least_bytes))
    }
}
