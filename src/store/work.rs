//! The builds that a run starts as it ends, and what the builder does for each.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::account::{Account, Attempts, Occasion};
use super::assembly::Assembly;
use super::attach::Home;
use super::build::{Replace, Workshop};
use super::code::{self, Header};
use super::draft::{self, Draft};
use super::image::Known;
use super::learn::Order;
use super::{sys, upkeep};
use crate::address::GuestRange;
use crate::translate::Options;

/// How many guest instructions one builder translates for one image. That bounds the wait of a run,
/// the memory of a builder, and what its death loses. Later runs order the rest.
const PIECE_FOR_EACH_THREAD: u64 = 1 << 19;
const PIECE_IN_BACKGROUND: u64 = 1 << 22;
/// A file of code is there twice while it is replaced. That must not push all else out of a store.
const FIFTHS_FOR_ONE_IMAGE: u64 = 2;
/// The usual size of a file of code, with its tables.
const CODE_BYTES_PER_INSTRUCTION: u64 = 20;
const CODE_BYTES_PER_PROFILE_BYTE: u64 = 7;
/// More threads than this save less time than it takes to start them.
const MOST_THREADS: usize = 8;

/// What a builder needs besides its drafts: a pipe to its run, or a file and a listing of the store.
const SPARE_DESCRIPTORS: usize = 2;

pub struct Work {
    home: Home,
    jobs: Vec<(Order, Draft)>,
    options: Options,
    occasion: Occasion,
    most_bytes: u64,
}

impl Work {
    /// Takes on the orders that there is room for, and that no other builder has.
    pub(super) fn new(
        home: Home,
        mut orders: Vec<Order>,
        options: &Options,
        occasion: Occasion,
        most_bytes: u64,
    ) -> Option<Self> {
        // A run that starts right after this one finds the small images done.
        orders.sort_by_key(|order| order.least_bytes);
        let begin = |order: Order| {
            let Known { name, identity, .. } = order.known;
            if order.least_bytes >= most_bytes || !home.folder.has_room_for(order.least_bytes) {
                return None;
            }
            let draft =
                Draft::begin(&home.folder, name, identity.is_public, Duration::ZERO).ok()?;
            Attempts::add(&home.notes, name).ok().map(|()| (order, draft))
        };
        // Each job holds a descriptor. Those that find none are left to later runs.
        let spare = [(); SPARE_DESCRIPTORS].map(|()| home.folder.as_fd().try_clone_to_owned());
        let jobs: Vec<_> = orders.into_iter().filter_map(begin).collect();
        drop(spare);
        let options = options.clone();
        (!jobs.is_empty()).then_some(Self { home, jobs, options, occasion, most_bytes })
    }

    /// Does the work in a builder process, and waits for that unless it may outlive this one.
    ///
    /// No other thread may be running guest code or starting a thread. `guest_memory` is what the
    /// builder can do without, and `hold_heap` keeps other threads out of the allocator.
    pub fn run<G>(self, guest_memory: &[GuestRange], hold_heap: impl FnOnce() -> G) {
        if self.occasion == Occasion::Background {
            sys::builder::detach(self, guest_memory, hold_heap);
        } else {
            sys::builder::wait_for(self, hold_heap);
        }
    }

    pub(super) fn descriptors(&self) -> Vec<RawFd> {
        let drafts = self.jobs.iter().map(|(_, draft)| draft.file());
        let files = drafts.chain(&self.home.notes.file).map(AsRawFd::as_raw_fd);
        files.chain([self.home.folder.as_fd().as_raw_fd()]).collect()
    }

    /// Copies the texts that are on another file system than the store, so that a builder in the
    /// background does not keep that from being unmounted. Gives the texts that must stay mapped.
    pub(super) fn copy_foreign_texts(&mut self) -> Vec<GuestRange> {
        let mut mapped = Vec::new();
        for (order, _) in self.jobs.iter_mut().filter(|(order, _)| order.text.is_none()) {
            let Known { identity, range, .. } = &order.known;
            if identity.device.is_none_or(|device| device == self.home.folder.device) {
                mapped.push(range.clone());
            } else {
                order.text = Some(sys::copy_guest(range).unwrap_or_default());
            }
        }
        mapped
    }

    /// What the builder does.
    pub(super) fn build(mut self) {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get());
        let threads =
            if self.occasion == Occasion::Background { 1 } else { cores().min(MOST_THREADS) };
        let most_instructions = match self.occasion {
            Occasion::Background => PIECE_IN_BACKGROUND,
            Occasion::Waiting => PIECE_FOR_EACH_THREAD * threads as u64,
            Occasion::Always => u64::MAX,
        };
        let workshop = Workshop { options: self.options.clone(), threads, most_instructions };
        for (order, draft) in std::mem::take(&mut self.jobs) {
            // A failure stays among the image's attempts, which puts off the next attempt.
            if self.build_one(order, &draft, &workshop).is_err() {
                draft.abandon(&self.home.folder);
            }
        }
    }

    fn build_one(&self, order: Order, draft: &Draft, workshop: &Workshop) -> io::Result<()> {
        let (Home { folder, notes, .. }, Known { name, segment, range, .. }) =
            (&self.home, order.known);
        if draft.file().metadata()?.nlink() == 0 {
            // The store has been cleared or removed.
            return Ok(());
        }
        let bytes = order.text.map_or_else(|| sys::copy_guest(&range), Ok)?;
        let text = segment.contents(bytes, name.digest)?;
        let (profile, profile_bytes) = draft::read_profile(folder, name, &text)?;
        let most_bytes = self.most_bytes / 5 * FIFTHS_FOR_ONE_IMAGE;
        let may_begin_anew = profile_bytes * CODE_BYTES_PER_PROFILE_BYTE < most_bytes;
        let is_kept = |Assembly { header, .. }: &Assembly| {
            let built = code::built_part(header.profile_bytes, profile_bytes);
            let is_mostly_dead = u64::from(header.dead_bytes) > header.records / 2;
            let is_outgrown = built > 0 && profile_bytes > 2 * built;
            // Guessed regions are in no profile, so they would be lost if the file were begun anew.
            let is_stale = (order.renews || is_outgrown) && !header.is_guessed();
            let is_fit = header.guarantees().contains(profile.needs);
            is_fit && !(is_mostly_dead || is_stale && may_begin_anew)
        };
        let cpu = self.options.cpu.answers();
        let new = || Assembly::new(Header::new(name, profile.needs, false), cpu);
        let mut assembly = draft::read_code(folder, name, cpu).filter(is_kept).unwrap_or_else(new);
        let fitting = most_bytes.saturating_sub(assembly.bytes()) / CODE_BYTES_PER_INSTRUCTION;
        let is_cramped = fitting < workshop.most_instructions;
        let most_instructions = workshop.most_instructions.min(fitting);
        let workshop = Workshop { most_instructions, ..workshop.clone() };
        let replace = if order.renews { Replace::Counted } else { Replace::Outgrown };
        let is_complete = workshop.extend(&mut assembly, &text, &profile, replace)?;
        if is_complete {
            assembly.mark_built(profile_bytes);
        }
        let file = assembly.finish();
        let room = self.most_bytes.checked_sub(file.len() as u64).ok_or(ErrorKind::StorageFull)?;
        if upkeep::is_check_due(file.len() as u64, self.most_bytes) {
            upkeep::prune(folder, room)?;
        }
        draft.publish(folder, notes, &file)?;
        if is_cramped && !is_complete {
            // The attempt stands as a failure, since the next would find no more room.
            return Ok(());
        }
        Account::end_build(notes, name, is_complete)
    }
}
