//! What a run knows of an image that the guest has mapped.

use std::ops::Range;

use super::code::Header;
use super::name::Name;
use super::sys::{CodeFile, StoredCode};
use super::text::{Identity, Segment};
use crate::address::GuestRange;

/// All that the store needs to know of a mapped text, once its file is closed.
#[derive(Clone)]
pub struct Known {
    pub range: GuestRange,
    pub(super) segment: Segment,
    pub(super) identity: Identity,
    /// The name of its code.
    pub(super) name: Name,
    /// It is empty if the image had code when it was mapped.
    pub(super) path: String,
}

impl Known {
    /// Describes its code, which lies at `place` in some file.
    pub(super) fn code_file(&self, place: Range<u64>, header: Header, binding: usize) -> CodeFile {
        let (offset, bytes) = (place.start, (place.end - place.start) as usize);
        let (text, is_fixed) = (self.range.start, self.segment.is_fixed);
        CodeFile { offset, bytes, header, binding, text, is_fixed }
    }
}

/// What a run does for an image's profile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Nothing, since it cannot write to the store that has the code, or to any.
    Reader,
    /// It saves the counts of what the code lacks.
    Learner,
    /// It has left the code aside, in order to count everything again.
    Recounter,
}

/// What a run has lost by translating an image's code for itself.
#[derive(Default)]
pub(super) struct Losses {
    pub all: u64,
    /// On blocks that earlier runs had too.
    pub repeated: u64,
    /// On the blocks of an early save, which the next save must not count again.
    pub saved_early: u64,
}

impl Losses {
    /// Adds a loss that every later run will have too, until there is a build.
    pub fn add_repeated(&mut self, loss: u64) {
        (self.all, self.repeated) = (self.all + loss, self.repeated + loss);
    }
}

/// A mapped text that the store knows, with its code if there is any.
pub struct Image {
    pub known: Known,
    pub code: Option<StoredCode>,
    pub(super) role: Role,
    /// The checksum of the file of code that the run has used, or has found to be of no use.
    pub(super) tried: Option<u128>,
    pub(super) losses: Losses,
    /// Whether the run's counts call for other code than the earlier ones did.
    pub(super) has_found_heat: bool,
}

impl Image {
    pub(super) fn new(known: Known, role: Role) -> Self {
        let losses = Losses::default();
        Self { known, code: None, role, tried: None, losses, has_found_heat: false }
    }

    pub fn is_learning(&self) -> bool {
        self.role != Role::Reader
    }

    /// Starts the account of a forked child, whose parent answers for what came before.
    pub fn forget_losses(&mut self) {
        (self.losses, self.has_found_heat) = Default::default();
        if self.role == Role::Recounter {
            self.role = Role::Learner;
        }
    }
}
