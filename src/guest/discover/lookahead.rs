//! Looks past a region's exit to learn whether the flags are dead there, which saves storing them.

use super::{Discovery, Request, Scope};
use crate::address::GuestAddr;
use crate::guest::branch::{FlagsUse, Flow, INSTRUCTION_BYTES, Test, may_write_link};

const MOST_INSTRUCTIONS: u32 = 128;

/// A place to search from, and what x30 holds there if that is known.
pub type Path = (GuestAddr, Option<GuestAddr>);

impl Discovery {
    /// `link` is what x30 holds, if that is known. If they are, the region now depends on the code that shows it.
    pub(super) fn are_flags_dead_at(
        &mut self,
        request: &Request,
        start: GuestAddr,
        link: Option<GuestAddr>,
    ) -> bool {
        if !matches!(request.scope, Scope::Optimized(_)) {
            return false;
        }
        let known = self.origin.sources.len();
        self.origin.sources.push(start..start);
        let dead = self.search_for_reader(request, (start, link)).is_some();
        if !dead {
            self.origin.sources.truncate(known);
        }
        dead
    }

    /// `None` if there may be one.
    fn search_for_reader(&mut self, request: &Request, start: Path) -> Option<()> {
        self.paths.clear();
        self.paths.push(start);
        let (mut searched, mut budget) = (0, MOST_INSTRUCTIONS);
        while let Some((mut pc, mut link)) = self.paths.get(searched).copied() {
            searched += 1;
            loop {
                budget = budget.checked_sub(1)?;
                let word = request.source.word(pc)?;
                self.origin.depend_on(pc);
                let next = pc + INSTRUCTION_BYTES;
                match Flow::of(word, pc) {
                    Flow::Next => match FlagsUse::of(word) {
                        FlagsUse::None => link = link.filter(|_| !may_write_link(word)),
                        FlagsUse::Reads => return None,
                        FlagsUse::Sets => break,
                    },
                    Flow::Branch(Test::Zero { .. } | Test::BitClear { .. }, target) => {
                        self.search_later((target, link))
                    }
                    Flow::Jump(target) => break self.search_later((target, link)),
                    Flow::Call(callee) => break self.search_later((callee, Some(next))),
                    Flow::Return => break self.search_later((link?, link)),
                    _ => return None,
                }
                pc = next;
            }
        }
        Some(())
    }

    fn search_later(&mut self, path: Path) {
        if !self.paths.contains(&path) {
            self.paths.push(path);
        }
    }
}
