//! Parallel moves: all sources are read before any destination is written.
//!
//! A place in memory is never both a source and a destination. So stores go first, then moves
//! between registers, then loads and constants, and only the middle group can form a cycle.

use super::state::Placement;
use super::{HostReg, Location, RegMask, Step};
use crate::ir::{Class, GuestSet, Value};

/// The slot that frees a register for a moment when a parallel move has none to spare. No temporary
/// gets it.
pub const BORROWING_SLOT: u8 = Location::SPILL_SLOTS as u8 - 1;

#[derive(Clone, Copy)]
struct Move {
    class: Class,
    to: Location,
    from: Location,
}

#[derive(Default)]
pub struct ParallelMove {
    stores: Vec<Move>,
    /// Registers whose values are already where they are wanted.
    staying: RegMask,
    /// The moves between registers, each as its destination and its source.
    shuffles: Vec<(HostReg, HostReg)>,
    loads: Vec<Move>,
}

impl ParallelMove {
    pub fn add(&mut self, class: Class, to: Location, from: Location) {
        match (to, from) {
            _ if to == from => {}
            (Location::Reg(to), Location::Reg(from)) => self.shuffles.push((to, from)),
            (Location::Reg(_), _) => self.loads.push(Move { class, to, from }),
            _ => self.stores.push(Move { class, to, from }),
        }
    }

    /// Adds what takes the `live` guest registers from one placement to another.
    pub fn add_transition(&mut self, from: &Placement, to: &Placement, live: GuestSet) {
        self.staying = to.occupied();
        for guest in ((from.dirty - to.dirty) & live).iter() {
            self.add(guest.class(), Location::Home(guest), from.location(guest));
        }
        for (guest, reg) in to.pairs_unlike(from).filter(|(guest, _)| live.contains(*guest)) {
            self.staying.remove(reg);
            self.add(guest.class(), Location::Reg(reg), from.location(guest));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stores.is_empty() && self.shuffles.is_empty() && self.loads.is_empty()
    }

    /// Orders the moves into `steps`. Of the `usable` registers, those that are `occupied` hold
    /// something beforehand.
    pub fn resolve(
        &mut self,
        usable: RegMask,
        occupied: RegMask,
        stores_constant: impl Fn(Value) -> bool,
        steps: &mut Vec<Step>,
    ) {
        if self.is_empty() {
            return;
        }
        for Move { class, to, from } in self.stores.drain(..) {
            match from {
                Location::Reg(_) => steps.push(Step::Move { class, to, from }),
                Location::Constant(value) if stores_constant(value) => {
                    steps.push(Step::Move { class, to, from })
                }
                _ => store_through_register(Move { class, to, from }, usable, occupied, steps),
            }
        }
        let involved: RegMask = self.shuffles.iter().flat_map(|(to, from)| [*to, *from]).collect();
        self.shuffle(usable - self.staying - involved, steps);
        steps.extend(self.loads.drain(..).map(|Move { class, to, from }| Step::Move {
            class,
            to,
            from,
        }));
    }

    fn shuffle(&mut self, free: RegMask, steps: &mut Vec<Step>) {
        // The destination of a move whose source has been put aside to break a cycle, and where it
        // went.
        let mut parked: Option<(HostReg, Location)> = None;
        loop {
            let sources: RegMask = self.shuffles.iter().map(|(_, from)| *from).collect();
            let (to, from) = if let Some(ready) =
                self.shuffles.iter().position(|(to, _)| !sources.contains(*to))
            {
                let (to, from) = self.shuffles.swap_remove(ready);
                (Location::Reg(to), Location::Reg(from))
            } else if let Some((to, aside)) = parked.take() {
                (Location::Reg(to), aside)
            } else if let Some((to, from)) = self.shuffles.pop() {
                let spare = (free & RegMask::of_class(to.class())).first();
                let aside = spare.map_or(Location::Slot(BORROWING_SLOT), Location::Reg);
                parked = Some((to, aside));
                (aside, Location::Reg(from))
            } else {
                return;
            };
            let ((Location::Reg(reg), _) | (_, Location::Reg(reg))) = (to, from) else { continue };
            steps.push(Step::Move { class: reg.class(), to, from });
        }
    }
}

/// With no register free, borrows one by a forced spill and reload.
fn store_through_register(
    Move { class, to, from }: Move,
    usable: RegMask,
    occupied: RegMask,
    steps: &mut Vec<Step>,
) {
    let usable = usable & RegMask::of_class(class);
    let free = (usable - occupied).first();
    let via = Location::Reg(free.or(usable.first()).expect("each class has a register"));
    let aside = Location::Slot(BORROWING_SLOT);
    let moves = [(aside, via), (via, from), (to, via), (via, aside)];
    let needed = if free.is_some() { &moves[1..3] } else { &moves };
    steps.extend(needed.iter().map(|&(to, from)| Step::Move { class, to, from }));
}
