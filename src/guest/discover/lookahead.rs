//! Looks past a region's exit to learn whether the flags are dead there, which saves storing them.

use super::{Discovery, Request, Scope};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::decode;
use crate::guest::model::CpuModel;
use crate::ir::GuestReg;

const MOST_INSTRUCTIONS: u32 = 128;

/// A place to search from, and what x30 holds there if that is known.
pub type Path = (GuestAddr, Option<GuestAddr>);

impl Discovery {
    /// Whether every path from `start` sets NZCV before reading it. If so, the code that was
    /// searched becomes a source of this region, so that changing it invalidates the region. `link`
    /// is the value of x30 at `start`, if it is known, and lets the search follow a return.
    pub(super) fn are_flags_dead_at(
        &mut self,
        request: &Request,
        cpu: &CpuModel,
        start: GuestAddr,
        link: Option<GuestAddr>,
    ) -> bool {
        if !matches!(request.scope, Scope::Optimized(_)) {
            return false;
        }
        let known = self.origin.sources.len();
        self.origin.sources.push(start..start);
        let dead = self.all_paths_set_flags(request, cpu, (start, link));
        if !dead {
            self.origin.sources.truncate(known);
        }
        dead
    }

    fn all_paths_set_flags(&mut self, request: &Request, cpu: &CpuModel, start: Path) -> bool {
        self.paths.clear();
        self.paths.push(start);
        let (mut searched, mut budget) = (0, MOST_INSTRUCTIONS);
        while let Some((mut pc, mut link)) = self.paths.get(searched).copied() {
            searched += 1;
            loop {
                let Some(word) = request.source.word(pc).filter(|_| budget > 0) else {
                    return false;
                };
                budget -= 1;
                self.origin.depend_on(pc);
                let (instruction, next) = (decode(word, cpu), pc + INSTRUCTION_BYTES);
                let effects = instruction.effects();
                link = link.filter(|_| !effects.writes.contains(GuestReg::LINK));
                match (instruction.flow(pc), link) {
                    _ if effects.reads_flags => return false,
                    _ if effects.sets_flags => break,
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
