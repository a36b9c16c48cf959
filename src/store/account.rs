//! Decides when an image's code is built, and when its counts are taken again.
//!
//! Building costs about four times what a cold run spends on the same code, so it pays only for
//! code that runs again. Each run adds the time that it lost for want of stored code to the image's
//! account. When the sum reaches the price of a build, that run starts one. All such times are
//! estimates from sizes and counts, in microseconds, so the choice does not depend on load.
//!
//! Stored code counts nothing, and cannot tell that a rare path has become common. So now and then
//! one run leaves the code aside and counts afresh, which is a *recount*. That is due when a run
//! has taken far longer than any counted run, and otherwise at growing intervals. Either way the
//! runs since the last one must have taken several times its price.

use std::io;
use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::code::{self, Header};
use super::journal;
use super::name::{Digest, Name};
use super::notes::Notes;
use super::profile::{Block, HOT_RUNS};
use super::stamp::Stamp;

/// What a process loses by translating anything at all, and by saving its counts.
pub const LOSS_PER_RUN: u64 = 200;
const LOSS_PER_BLOCK: u64 = 2;
/// A hot block is translated twice, and runs apart from the stored code around it.
const LOSS_PER_HOT_BLOCK: u64 = 16;

/// The price of starting a builder.
const PRICE_PER_BUILD: u64 = 1000;
const PRICE_PER_BLOCK: u64 = 8;
/// How fast a builder copies and hashes text and code, and how fast it reads a profile.
const COPIED_BYTES_PER_MICROSECOND: u64 = 400;
const PROFILE_BYTES_PER_MICROSECOND: u64 = 50;

/// Runs that are shorter than this gain too little from a better layout to be worth recording.
pub const LONG_RUN: Duration = Duration::from_millis(100);
/// The interval between recounts, in long runs, doubles up to this many times.
const MOST_DOUBLINGS: u8 = 3;
const FIRST_INTERVAL: u16 = 8;
const MOST_FAILURES: u8 = 12;

/// What the store remembers of one file of code, whether or not that exists yet.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Account {
    /// Part of the stamp that the file had when it was last found whole.
    seal: u64,
    /// What runs have lost since the last whole build.
    lost: u32,
    /// The CPU time of the longest run that was counted, in milliseconds.
    longest_counted: u32,
    /// The CPU time of the runs since the last recount, in milliseconds, and their number.
    spent: u32,
    runs: u16,
    /// How many recounts in a row have found nothing new.
    idle_recounts: u8,
    /// Nonzero if the next run is to be a recount.
    wants_recount: u8,
}

/// How many builds of one file of code have begun since one last succeeded.
///
/// Runs rewrite an [`Account`] with no lock, so one could put back a count from before a build's
/// end. This is a note of its own, which only the builder that holds the draft writes.
#[derive(Clone, Copy)]
pub struct Attempts(u8);

impl Attempts {
    fn key(code: Name) -> Digest {
        Digest(!code.hash().0)
    }

    pub fn read(notes: &Notes, code: Name) -> Self {
        Self(notes.get(Self::key(code)).unwrap_or_default())
    }

    /// Counts a build as failed until [`Account::end_build`], since a builder can die at any moment.
    pub fn add(notes: &Notes, code: Name) -> io::Result<()> {
        notes.set(Self::key(code), &Self::read(notes, code).0.saturating_add(1))
    }
}

/// What a run loses by translating these blocks for itself.
pub fn loss(blocks: impl Iterator<Item = Block>) -> u64 {
    let each =
        |block: Block| if block.runs < HOT_RUNS { LOSS_PER_BLOCK } else { LOSS_PER_HOT_BLOCK };
    blocks.map(each).reduce(|sum, loss| sum + loss).map_or(0, |sum| sum + LOSS_PER_RUN)
}

/// What a run loses by linking a file of this size in its own memory.
pub fn loss_by_borrowing(file_bytes: u64) -> u64 {
    LOSS_PER_RUN + file_bytes / COPIED_BYTES_PER_MICROSECOND
}

/// What a build costs.
#[derive(Clone, Copy)]
pub struct Price {
    /// For all that it does besides translating.
    overhead: u64,
    translation: u64,
    is_first: bool,
}

impl Price {
    /// The price of adding what is new in a profile to `base`, or else of building all of it. With
    /// the base comes how much of the profile it has for this CPU.
    pub fn of(text_bytes: u64, profile_bytes: u64, base: Option<(&Header, u64)>) -> Self {
        let (code_bytes, built) = base.map_or((0, 0), |(base, built)| (base.records, built));
        let copied = text_bytes + code_bytes;
        let new_bytes = profile_bytes - code::built_part(built, profile_bytes);
        Self {
            overhead: PRICE_PER_BUILD
                + copied / COPIED_BYTES_PER_MICROSECOND
                + profile_bytes / PROFILE_BYTES_PER_MICROSECOND,
            translation: new_bytes / journal::BYTES_PER_BLOCK * PRICE_PER_BLOCK,
            is_first: base.is_none(),
        }
    }

    /// The price of counting an image again, and of building again all that was counted.
    pub fn of_renewal(text_bytes: u64, code: &Header) -> Self {
        let price = Self::of(text_bytes, code.profile_bytes, None);
        Self { overhead: price.overhead + code.records / COPIED_BYTES_PER_MICROSECOND, ..price }
    }

    pub fn total(self) -> u64 {
        self.overhead + self.translation
    }

    pub fn time(self) -> Duration {
        Duration::from_micros(self.total())
    }
}

/// What a build means for the run that starts it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The builder outlives the run, and costs it little.
    Background,
    /// The run waits for the builder, which has to be worth the wait.
    Waiting,
    /// The user has asked for every run to wait until its code is built.
    Always,
}

fn milliseconds(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

impl Account {
    pub fn read(notes: &Notes, code: Name) -> Self {
        notes.get(code.hash()).unwrap_or_default()
    }

    pub fn write(&self, notes: &Notes, code: Name) -> io::Result<()> {
        notes.set(code.hash(), self)
    }

    pub fn is_sealed_with(&self, stamp: Stamp) -> bool {
        self.seal == stamp.key().0 as u64
    }

    pub fn seal(&mut self, stamp: Stamp) {
        self.seal = stamp.key().0 as u64;
    }

    pub fn add_loss(&mut self, loss: u64) {
        self.lost = self.lost.saturating_add(loss.try_into().unwrap_or(u32::MAX));
    }

    pub fn is_build_due(&self, price: Price, occasion: Occasion, attempts: Attempts) -> bool {
        let threshold = match occasion {
            // The last builder failed or was killed. Each retry waits twice as long as the last.
            _ if attempts.0 > 0 => price.total() << (attempts.0.min(MOST_FAILURES) - 1),
            Occasion::Always => 0,
            Occasion::Background if price.is_first => 0,
            Occasion::Background => price.overhead / 2,
            // Code that has run twice is likely to run many times more.
            Occasion::Waiting if price.is_first => price.total() / 8,
            Occasion::Waiting => price.overhead / 2 + price.translation / 8,
        };
        u64::from(self.lost) >= threshold
    }

    /// Records a build that has succeeded. The losses stand if some of the profile is left to build,
    /// so that the next run goes on.
    pub fn end_build(notes: &Notes, code: Name, is_complete: bool) -> io::Result<()> {
        if is_complete {
            Self { lost: 0, ..Self::read(notes, code) }.write(notes, code)?;
        }
        notes.remove(Attempts::key(code))
    }

    /// Returns whether this run is to be a recount. The next run then is not.
    pub fn take_recount(&mut self) -> bool {
        std::mem::take(&mut self.wants_recount) != 0
    }

    /// Records a run that used no stored code for the image, and so counted all that it ran.
    pub fn add_counted_run(&mut self, cpu_time: Duration) {
        self.longest_counted = self.longest_counted.max(milliseconds(cpu_time)).max(1);
    }

    pub fn end_recount(&mut self, found_news: bool) {
        let idle = self.idle_recounts.saturating_add(1).min(MOST_DOUBLINGS);
        self.idle_recounts = if found_news { 0 } else { idle };
    }

    /// Whether no run has counted the image, so that its code can only have come from guesses.
    pub fn is_uncounted(&self) -> bool {
        self.longest_counted == 0
    }

    /// Records a run on stored code. `price` is that of renewing all the code that the run had.
    pub fn add_warm_run(&mut self, cpu_time: Duration, price: u64) {
        let took = milliseconds(cpu_time);
        self.spent = self.spent.saturating_add(took.max(1));
        self.runs = self.runs.saturating_add(1);
        let has_spent = |times: u64| u64::from(self.spent) * 1000 >= price * times;
        let is_unlike_counted = cpu_time >= LONG_RUN && took / 2 > self.longest_counted;
        let is_overdue = self.runs >= FIRST_INTERVAL << self.idle_recounts.min(MOST_DOUBLINGS);
        if is_unlike_counted && has_spent(4) || is_overdue && has_spent(16) {
            // The next run may be a short one. A run like this one must not then ask again at once.
            self.add_counted_run(cpu_time);
            (self.spent, self.runs, self.wants_recount) = (0, 0, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: u64 = 10_000;

    fn first_build() -> Price {
        Price::of(1 << 20, BLOCKS * journal::BYTES_PER_BLOCK, None)
    }

    #[test]
    fn builds_that_keep_failing_become_rare() {
        let (mut account, mut builds) = (Account::default(), 0);
        for _ in 0..1000 {
            account.add_loss(BLOCKS * LOSS_PER_BLOCK);
            if account.is_build_due(first_build(), Occasion::Always, Attempts(builds)) {
                builds += 1;
            }
        }
        assert!((2..12).contains(&builds), "{builds}");
    }

    #[test]
    fn a_run_that_overlaps_a_build_cannot_make_it_look_failed() {
        let (notes, code) = (Notes::temporary(), Name::NOTES);
        let is_due = || {
            let attempts = Attempts::read(&notes, code);
            Account::read(&notes, code).is_build_due(first_build(), Occasion::Always, attempts)
        };
        Attempts::add(&notes, code).unwrap();
        assert!(!is_due());
        let stale = Account::read(&notes, code);
        Account::end_build(&notes, code, true).unwrap();
        stale.write(&notes, code).unwrap();
        assert!(is_due());
    }

    #[test]
    fn a_run_waits_only_for_code_that_has_run_before() {
        let mut account = Account::default();
        assert!(account.is_build_due(first_build(), Occasion::Background, Attempts(0)));
        assert!(!account.is_build_due(first_build(), Occasion::Waiting, Attempts(0)));
        account.add_loss(BLOCKS * LOSS_PER_BLOCK);
        assert!(account.is_build_due(first_build(), Occasion::Waiting, Attempts(0)));

        // One repeat is also enough for a static program that runs little of its text.
        let mut account = Account::default();
        account.add_loss(loss([Block::default(); 500].into_iter()));
        assert!(account.is_build_due(
            Price::of(700 << 10, 500 * 22, None),
            Occasion::Waiting,
            Attempts(0)
        ));
    }

    #[test]
    fn recounts_follow_a_new_kind_of_run_and_then_thin_out() {
        let mut account = Account::default();
        account.add_counted_run(Duration::from_millis(10));
        let mut is_recount_due = || {
            account.add_warm_run(Duration::from_secs(1), first_build().total());
            let is_due = account.take_recount();
            is_due.then(|| account.end_recount(false)).is_some()
        };
        assert_eq!(Vec::from_iter((1..200).filter(|_| is_recount_due())), [1, 17, 49, 113, 177]);
    }
}
