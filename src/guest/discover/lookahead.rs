//! Looks past a region's exit to learn whether the flags are dead there, which saves storing them.

use super::{Discovery, Job};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::decode;

const MOST_INSTRUCTIONS: u32 = 128;

/// A place to search from, and what x30 holds there if that is known.
pub type Path = (GuestAddr, Option<GuestAddr>);

impl Discovery {
    /// Whether every path from `start` sets NZCV before reading it. If so, the code that was
    /// searched becomes a source of this region, so that changing it invalidates the region. `link`
    /// is the value of x30 at `start`, if it is known, and lets the search follow a return.
    pub(super) fn are_flags_dead_at(
        &mut self,
        job: &Job,
        start: GuestAddr,
        link: Option<GuestAddr>,
    ) -> bool {
        if job.precise_faults {
            // A fault on the way would show the flags.
            return false;
        }
        let known = self.origin.sources.len();
        self.origin.sources.push(start..start);
        let dead = self.all_paths_set_flags(job, (start, link));
        if !dead {
            self.origin.sources.truncate(known);
        }
        dead
    }

    fn all_paths_set_flags(&mut self, job: &Job, start: Path) -> bool {
        self.paths.clear();
        self.paths.push(start);
        let (mut searched, mut budget) = (0, MOST_INSTRUCTIONS);
        while let Some((mut pc, mut link)) = self.paths.get(searched).copied() {
            searched += 1;
            loop {
                let Some(word) = job.source.word(pc).filter(|_| budget > 0) else {
                    return false;
                };
                budget -= 1;
                self.origin.depend_on(pc);
                let (instruction, next) = (decode(word, job.cpu), pc + INSTRUCTION_BYTES);
                link = link.filter(|_| !instruction.writes_link());
                match (instruction.flow(pc), link) {
                    _ if instruction.reads_flags() => return false,
                    _ if instruction.sets_flags() => break,
                    (Flow::Next, _) => {}
                    (Flow::Branch(_, target), _) => self.search_later((target, link)),
                    (Flow::Jump(target), _) | (Flow::Return, Some(target)) => {
                        break self.search_later((target, link));
                    }
                    (Flow::Call(callee), _) => break self.search_later((callee, Some(next))),
                    (Flow::JumpTo { .. } | Flow::CallTo { .. } | Flow::Return | Flow::Stop, _) => {
                        return false;
                    }
                }
                pc = next;
            }
        }
        true
    }

    fn search_later(&mut self, path: Path) {
        if !self.paths.contains(&path) {
            self.paths.push(path);
        }
    }
}
