//! Estimates how often each block runs, from the shares of the branches.
//!
//! The counters themselves would mislead, since an inner loop stops counting long before the loop
//! around it does. So each loop's trip count is worked out from the chance of coming back to its
//! header, inner loops first.

use super::Discovery;

const MOST_TURNS: f32 = 1000.0;
const MOST_FREQUENT: f32 = 1e12;

impl Discovery {
    pub(super) fn estimate_frequencies(&mut self) {
        for position in 0..self.spans.len() {
            for successor in self.nodes[self.spans[position].last as usize].successors() {
                let header = self.nodes[*successor as usize].position as usize;
                if header <= position {
                    self.spans[header].latch = Some(position as u32);
                }
            }
        }
        for header in (0..self.spans.len()).rev() {
            if let Some(latch) = self.spans[header].latch {
                let returning = self.flow_through(header, latch as usize);
                self.spans[header].turns = 1.0 / (1.0 - returning).max(1.0 / MOST_TURNS);
            }
        }
        self.flow_through(0, self.spans.len() - 1);
    }

    /// Propagates one run from block `first` through the blocks up to `last`. Returns the share of
    /// it that comes back to `first`.
    fn flow_through(&mut self, first: usize, last: usize) -> f32 {
        self.spans[first..=last].iter_mut().for_each(|span| span.frequency = 0.0);
        self.spans[first].frequency = 1.0;
        let mut returning = 0.0;
        for position in first..=last {
            let span = &mut self.spans[position];
            span.frequency = (span.frequency * span.turns).min(MOST_FREQUENT);
            let (frequency, node) = (span.frequency, &self.nodes[span.last as usize]);
            for (edge, successor) in node.successors().iter().enumerate() {
                let to = self.nodes[*successor as usize].position as usize;
                if to == first {
                    returning += frequency * node.share(edge);
                } else if to > position && to <= last {
                    self.spans[to].frequency += frequency * node.share(edge);
                }
            }
        }
        returning
    }
}
