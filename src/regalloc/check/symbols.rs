//! What the checker knows at one point: which locations and variables hold the same value.

use rustc_hash::FxHashMap;

use crate::ir::{GuestReg, GuestSet, Value, ValueKind};
use crate::regalloc::{Convention, HostReg, Location};

/// Stands for a value. Two places hold the same symbol only if they are equal on every path here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symbol {
    Constant(Value),
    Opaque(u32),
}

// Where each kind of place starts in the table.
const HOMES: usize = HostReg::COUNT;
const SLOTS: usize = HOMES + GuestReg::COUNT;
const VARIABLES: usize = SLOTS + Location::SLOTS;
const LOCALS: usize = VARIABLES + GuestReg::COUNT;
const TEMPS: usize = LOCALS + Value::LOCAL_LIMIT;

#[derive(Clone, PartialEq)]
pub struct Symbols {
    /// What each location holds, and then what each variable stands for in the IR.
    table: Vec<Symbol>,
    unused: u32,
}

impl Symbols {
    /// The state at the start of a region, or after a call returns.
    pub fn between_regions(convention: &Convention) -> Self {
        let mut symbols =
            Self { table: (0..TEMPS as u32).map(Symbol::Opaque).collect(), unused: TEMPS as u32 };
        for guest in GuestSet::ALL.iter() {
            symbols.put(
                place_between_regions(convention, guest),
                symbols.meaning(Value::guest(guest)),
            );
        }
        symbols
    }

    pub fn fresh(&mut self) -> Symbol {
        self.unused += 1;
        Symbol::Opaque(self.unused - 1)
    }

    pub fn begin_block(&mut self, temps: u16) {
        self.table.truncate(TEMPS);
        for _ in 0..temps {
            let undefined = self.fresh();
            self.table.push(undefined);
        }
    }

    /// What a location holds, or `None` for [`Location::None`].
    pub fn contents(&self, location: Location) -> Option<Symbol> {
        match location {
            Location::Constant(value) => Some(Symbol::Constant(value)),
            _ => index_of(location).map(|index| self.table[index]),
        }
    }

    pub fn put(&mut self, location: Location, symbol: Symbol) {
        if let Some(index) = index_of(location) {
            self.table[index] = symbol;
        }
    }

    pub fn meaning(&self, value: Value) -> Symbol {
        index_of_variable(value).map_or(Symbol::Constant(value), |index| self.table[index])
    }

    pub fn define(&mut self, value: Value, symbol: Symbol) {
        if let Some(index) = index_of_variable(value) {
            self.table[index] = symbol;
        }
    }

    pub fn holds(&self, location: Location, value: Value) -> bool {
        self.contents(location) == Some(self.meaning(value))
    }

    /// The equalities that hold in both states, without the temporaries. Symbols are renumbered
    /// canonically, so two states with the same equalities compare equal.
    pub fn meet(&self, other: &Self) -> Self {
        let mut firsts = FxHashMap::with_capacity_and_hasher(TEMPS, Default::default());
        let table = (0..TEMPS).map(|index| match (self.table[index], other.table[index]) {
            (constant @ Symbol::Constant(_), theirs) if constant == theirs => constant,
            pair => *firsts.entry(pair).or_insert(Symbol::Opaque(index as u32)),
        });
        Self { table: table.collect(), unused: TEMPS as u32 }
    }
}

pub fn place_between_regions(convention: &Convention, guest: GuestReg) -> Location {
    convention.register_of(guest).map_or(Location::Home(guest), Location::Reg)
}

fn index_of(location: Location) -> Option<usize> {
    match location {
        Location::Reg(reg) => Some(reg.index()),
        Location::Home(guest) => Some(HOMES + guest.index()),
        Location::Slot(slot) => {
            (usize::from(slot) < Location::SLOTS).then_some(SLOTS + usize::from(slot))
        }
        Location::None | Location::Constant(_) => None,
    }
}

fn index_of_variable(value: Value) -> Option<usize> {
    match value.kind() {
        ValueKind::Guest(guest) => Some(VARIABLES + guest.index()),
        ValueKind::Local(number) => Some(LOCALS + number),
        ValueKind::Temp(number) => Some(TEMPS + number),
        _ => None,
    }
}
