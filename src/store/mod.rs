//! Translations that outlive their process. `docs/store-internals.md` tells the whole story.
//!
//! A run never translates for the store. It maps what code there is (`attach`), and appends what it
//! had to count to each image's *profile* (`learn`). As it ends, it may fork a *builder*, which
//! adds the missing regions to the code (`work`). A builder's failure or death cannot touch the
//! run.
//!
//! The store is only a cache. Whatever fails here, the engine translates as if there were none.

mod account;
mod assembly;
mod attach;
mod build;
mod code;
mod draft;
mod folder;
mod guess;
mod image;
mod journal;
mod learn;
mod link;
mod name;
mod notes;
pub mod pack;
pub mod places;
mod plan;
mod profile;
mod stamp;
mod sys;
#[cfg(test)]
mod tests;
mod text;
pub mod travel;
mod trust;
pub mod upkeep;
mod warm;
mod work;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zerocopy::IntoBytes;

pub use self::folder::Folder;
pub use self::image::{Image, Known};
use self::learn::Order;
use self::name::{Digest, Kind, Name, Variant};
use self::places::Places;
pub use self::profile::{Block, Counts, Place};
pub use self::sys::claim_lease_signal;
use self::text::Segment;
pub use self::text::Text;
pub use self::warm::text_bytes;
pub use self::work::Work;
use crate::guest::model::Answers;
use crate::host::{Backend, NativeBackend};
use crate::translate::{Guarantees, Options};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The user's store. The path is absolute, since the guest may change its working folder.
    pub folder: Option<PathBuf>,
    pub if_missing: IfMissing,
    /// Whether the kernel started dbt. Then dbt's own file may have a prepared layer, and the store
    /// in memory stands in for a folder that is missing or refused.
    pub is_interpreter: bool,
    pub may_write: bool,
    pub most_bytes: u64,
    pub building: Building,
}

/// What a run does if the store's folder is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Leave,
    MakePrivate,
    /// Makes one that other users can read, as far as the umask lets them.
    MakePublic,
}

/// When code is built from what runs have counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Building {
    /// By a builder that outlives the run. No ancestor of the process may be a guest, which could
    /// inherit the builder as a child.
    InBackground,
    /// Before the process ends, once that is worth the wait.
    WhenWorthWaiting,
    /// Before the process ends, in every run that has had to translate.
    Always,
    Never,
}

/// How a process is leaving its program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exit,
    /// It is calling exec, or sending itself a signal that is probably fatal.
    MayGoOn,
}

pub struct Store {
    settings: Settings,
    options: Options,
    /// A hash of this build, and of the settings and host features that change all of its code.
    translator_hash: u64,
    /// They are chosen once. If a folder goes missing after that, it is not made again.
    places: OnceCell<Places>,
    started: Instant,
    /// What code must keep, for the guest to run it.
    needs: Guarantees,
    /// Whether code is always copied to anonymous memory. `perf` looks in a perf map for no other.
    pub copies_code: bool,
    /// How much more code may be mapped, once that is known.
    room: Option<u64>,
    /// The builds that are due for images which have been unmapped.
    orders: BTreeMap<Name, Order>,
}

impl Store {
    pub fn new(settings: Settings, options: &Options, backend: &NativeBackend) -> Self {
        let Options { cpu, policy, counts_spills, host_features: _ } = options;
        let numbers = [
            *policy as u64,
            (*counts_spills).into(),
            backend.feature_bits().into(),
            sys::page_size(),
            cpu.checks.variant(),
        ];
        let parts = [env!("DBT_BUILD").as_bytes(), numbers.as_bytes()];
        Self {
            settings,
            options: options.clone(),
            translator_hash: xxh3_64(&parts.concat()),
            places: OnceCell::new(),
            started: Instant::now(),
            needs: Guarantees::empty(),
            copies_code: false,
            room: None,
            orders: BTreeMap::new(),
        }
    }

    fn cpu(&self) -> Answers {
        self.options.cpu.answers()
    }

    fn places(&self) -> &Places {
        self.places.get_or_init(|| Places::choose(&self.settings))
    }

    /// The name of the code that this translator makes of a text.
    fn code_name(&self, segment: &Segment, digest: Digest) -> Name {
        let Segment { address, is_fixed, .. } = *segment;
        let placing = if is_fixed { [1, address.0] } else { [0, address.0 % sys::page_size()] };
        let variant = Variant(xxh3_64_with_seed(placing.as_bytes(), self.translator_hash));
        Name::new(digest, Kind::Code(variant))
    }

    /// From now on, only code that keeps a guarantee is attached or built.
    pub fn require(&mut self, guarantee: Guarantees) {
        self.needs |= guarantee;
    }

    /// This process is a guest's new child. Its parent sees to the builds that were due.
    pub fn note_fork(&mut self) {
        self.orders.clear();
        sys::adopt_leases();
        self.started = Instant::now();
        if self.settings.building == Building::InBackground {
            self.settings.building = Building::WhenWorthWaiting;
        }
    }
}
