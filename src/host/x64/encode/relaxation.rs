//! Finds the forward jumps that can be short, by writing the code twice.
//!
//! The draft has long jumps and the most padding, so no distance is greater the second time.

use super::{Label, Position};

#[derive(Default)]
pub struct Relaxation {
    is_draft: bool,
    /// The draft's jumps to labels that were not yet bound, in order.
    jumps: Vec<(Position, Label)>,
    /// Whether each of those jumps can be short, in reverse order.
    verdicts: Vec<bool>,
}

impl Relaxation {
    pub fn begin_draft(&mut self) {
        self.is_draft = true;
    }

    /// If a draft has just been written, decides which of its forward jumps can be short.
    pub fn restart(&mut self, labels: &[Option<Position>]) {
        let is_near = |(from, target): (Position, Label)| {
            labels[target.0 as usize]
                .is_some_and(|to| to.cold == from.cold && to.offset - from.offset <= 127)
        };
        self.verdicts.clear();
        self.verdicts.extend(self.jumps.drain(..).rev().map(is_near));
        self.is_draft = false;
    }

    /// Whether this jump can be short.
    pub fn forward_jump(&mut self, from: Position, target: Label) -> bool {
        if self.is_draft {
            self.jumps.push((from, target));
        }
        self.verdicts.pop().unwrap_or(false)
    }

    pub fn padding(&self, needed: usize, most: usize) -> usize {
        if self.is_draft { most } else { needed }
    }
}
