//! Runs a whole region on made-up state, and records all that the guest could observe.
//!
//! Two regions mean the same if they give the same events from the same seeds. Registers and memory
//! start as a function of the seed, which favours small numbers so that tests go both ways. A call
//! returns with new values in every register.

mod wide;

use std::collections::BTreeMap;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use crate::address::GuestAddr;
use crate::ir::*;

/// A run stops after this many events. Every loop has a safepoint, which is one.
const MOST_EVENTS: usize = 64;

/// The guest's state at a safepoint, or as control leaves the region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Where the guest would go on.
    pub pc: GuestAddr,
    pub is_exit: bool,
    pub is_speculative: bool,
    pub registers: Vec<u128>,
    /// In bits 3 to 0. `None` at an exit that has said that they are dead.
    pub flags: Option<u8>,
    pub fpsr: u32,
    /// The addresses of the bytes that were accessed since the last event.
    pub accessed: Vec<u64>,
    /// All that has been stored so far.
    pub stored: BTreeMap<Place, u128>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Byte(u64),
    Field(u32),
    Granule(u32),
}

/// What the passes that have run on a region promise about how it will be executed.
#[derive(Clone, Copy, Default)]
pub struct Conditions<'a> {
    /// After the flags pass: which operations destroy the host's flags. The flags are then only
    /// where that pass has put them, and reading them elsewhere panics.
    pub clobbers_flags: Option<&'a dyn Fn(&Op) -> bool>,
    /// Dead operations are skipped, and a register gets garbage once it is dead.
    pub liveness: Option<&'a Liveness>,
}

pub fn interpret(region: &Region, conditions: Conditions, seed: u64) -> Vec<Event> {
    let mut machine = Machine {
        region,
        conditions,
        seed,
        values: vec![
            0;
            TEMPS
                + region
                    .blocks
                    .iter()
                    .map(|block| block.temps)
                    .max()
                    .map_or(0, usize::from)
        ],
        wide: FxHashMap::default(),
        host_flags: None,
        home_flags: 0,
        fpsr: 0,
        stored: BTreeMap::new(),
        accessed: Vec::new(),
        events: Vec::new(),
    };
    machine.scramble();
    let mut next = Some(BlockId::ENTRY);
    while let Some(block) = next.filter(|_| machine.events.len() < MOST_EVENTS) {
        next = machine.run_block(block);
    }
    machine.events.truncate(MOST_EVENTS);
    machine.events
}

struct Machine<'a> {
    region: &'a Region,
    conditions: Conditions<'a>,
    seed: u64,
    /// Guest registers, then locals, then temporaries.
    values: Vec<u128>,
    /// All the granules of those that have been set. Only a packed region keeps this.
    wide: FxHashMap<Value, wide::Granules>,
    /// Before the flags pass, the flags are always here.
    host_flags: Option<(u8, FlagsForm)>,
    home_flags: u8,
    fpsr: u32,
    stored: BTreeMap<Place, u128>,
    accessed: Vec<u64>,
    events: Vec<Event>,
}

const TEMPS: usize = GuestReg::COUNT + Value::LOCAL_LIMIT;

fn index_of(value: Value) -> Option<usize> {
    match value.kind() {
        ValueKind::Guest(reg) => Some(reg.index()),
        ValueKind::Local(number) => Some(GuestReg::COUNT + number),
        ValueKind::Temp(number) => Some(TEMPS + number),
        _ => None,
    }
}

fn made_up(rng: &mut Rng, class: Class) -> u128 {
    match (class, rng.u8(..4)) {
        (Class::Vector, _) => rng.u128(..),
        (Class::Int, 0) => rng.u64(..).into(),
        (Class::Int, 1) => ((1u64 << rng.u32(..64)).wrapping_add_signed(rng.i64(-1..=1))).into(),
        (Class::Int, _) => (rng.i64(-2..3) as u64).into(),
    }
}

/// The sum, and its NZCV.
fn add_with_carry(size: Size, a: u64, b: u64, carry: bool) -> (u64, u8) {
    let (a, b) = (a & size.mask(), b & size.mask());
    let unsigned = u128::from(a) + u128::from(b) + u128::from(carry);
    let signed = [size.sign_extend(a), size.sign_extend(b), carry.into()].map(i128::from);
    let sum = unsigned as u64 & size.mask();
    let overflows = signed.iter().sum::<i128>() != size.sign_extend(sum).into();
    let flags = [size.sign_extend(sum) < 0, sum == 0, unsigned != sum.into(), overflows];
    (sum, flags.into_iter().fold(0, |nzcv, flag| nzcv << 1 | u8::from(flag)))
}

impl Machine<'_> {
    /// Makes up the state that the region is entered with, or that a call returns with.
    fn scramble(&mut self) {
        let mut rng = Rng::with_seed(self.seed << 8 | self.events.len() as u64);
        self.values.fill(0);
        for reg in GuestSet::ALL.iter() {
            self.values[reg.index()] = made_up(&mut rng, reg.class());
        }
        self.home_flags = rng.u8(..16);
        let is_placed = self.conditions.clobbers_flags.is_some();
        self.host_flags = (!is_placed).then_some((self.home_flags, FlagsForm::Subtract));
    }

    fn get(&self, value: Value) -> u128 {
        let constant = || self.region.constant(value).map_or(0, Constant::bits);
        index_of(value).map_or_else(constant, |index| self.values[index])
    }

    fn run_block(&mut self, id: BlockId) -> Option<BlockId> {
        let (block, liveness) = (&self.region[id], self.conditions.liveness);
        let is_packed = self.region.ops.iter().any(|op| op.ty.is_wide());
        for index in block.op_range() {
            let (op, life) = (&self.region.ops[index], liveness.map(|lives| lives.op(index)));
            if life.is_some_and(|life| life.dead) {
                continue;
            }
            if op.has(Effects::CONTROL) {
                let edge = self.choose_edge(op, block);
                self.clobber_flags(op);
                return block.successors().get(edge).copied();
            }
            if op.has(Effects::SAFEPOINT) {
                let site = &self.region.sites[op.site()];
                self.observe(site.pc, false, Some(self.flags_at(site)));
                self.events.last_mut()?.is_speculative = op.is_speculative();
            }
            let result = match is_packed {
                true => self.execute_granules(op)?,
                false => self.execute(op, op.args.map(|arg| self.get(arg))),
            };
            if let Some(index) = index_of(op.result) {
                self.values[index] = result;
            }
            self.clobber_flags(op);
            for dead in life.map_or(GuestSet::EMPTY, |life| !life.live_after).iter() {
                self.values[dead.index()] = 0xdead;
            }
        }
        unreachable!("{id} ends in a control operation")
    }

    fn clobber_flags(&mut self, op: &Op) {
        let clobbers = self.conditions.clobbers_flags.is_some_and(|clobbers| clobbers(op));
        if clobbers && !op.has(Effects::WRITES_FLAGS) {
            self.host_flags = None;
        }
    }

    fn choose_edge(&mut self, op: &Op, block: &Block) -> usize {
        let operand = self.get(op.args[0]) as u64 & op.ty.width().mask();
        let takes_first = match op.opcode {
            Opcode::Switch => return (operand as usize).min(block.successors().len() - 1),
            Opcode::Jump => true,
            Opcode::BranchIf => op.detail::<Condition>().holds(self.flags_for(op)),
            Opcode::BranchIfZero => operand == 0,
            Opcode::BranchIfEqual => operand == self.get(op.args[1]) as u64 & op.ty.width().mask(),
            Opcode::BranchIfBitClear => operand >> op.detail & 1 == 0,
            _ => {
                assert!(op.has(Effects::LEAVES), "{op:?} is not interpreted");
                let flags = self.flags_at(&Site::default());
                block.dead_after.iter().for_each(|dead| self.values[dead.index()] = 0);
                self.observe(GuestAddr(operand), true, (!block.flags_dead_after).then_some(flags));
                self.scramble();
                true
            }
        };
        usize::from(!takes_first)
    }

    fn observe(&mut self, pc: GuestAddr, is_exit: bool, flags: Option<u8>) {
        let is_guests = |place: &Place| {
            let private = [StateField::FirstCompared, StateField::SecondCompared];
            private.into_iter().all(|field| *place != Place::Field(field.pack()))
        };
        self.events.push(Event {
            pc,
            is_exit,
            is_speculative: false,
            registers: self.values[..GuestReg::COUNT].to_vec(),
            flags,
            fpsr: self.fpsr,
            accessed: std::mem::take(&mut self.accessed),
            stored: self.stored.clone().into_iter().filter(|(place, _)| is_guests(place)).collect(),
        });
    }

    /// The flags as a signal handler would recover them.
    fn flags_at(&self, site: &Site) -> u8 {
        match site.flags {
            FlagsAt::Home if self.conditions.clobbers_flags.is_some() => self.home_flags,
            FlagsAt::Home => self.host_flags.expect("nothing clobbers the flags").0,
            FlagsAt::Host(form) => self.flags_in_host(form),
            FlagsAt::Recomputed(FlagsRecipe { compare }) => {
                let fields = [StateField::FirstCompared, StateField::SecondCompared];
                let [a, b] = [0, 1].map(|index| match compare.args[index] {
                    Value::NONE => self.read(Place::Field(fields[index].pack())),
                    operand => self.get(operand),
                });
                let nzcv = match compare.opcode {
                    Opcode::FloatCompare => {
                        eval::evaluate(&compare, [a, b, 0], self.fpcr(), &mut 0)
                    }
                    _ => eval::compare_flags(&compare, a as u64, b as u64).into(),
                };
                (nzcv >> 28) as u8
            }
        }
    }

    fn flags_in_host(&self, expected: FlagsForm) -> u8 {
        let (nzcv, form) = self.host_flags.expect("the host's flags are read after they were lost");
        let is_placed = self.conditions.clobbers_flags.is_some();
        assert!(!is_placed || form == expected, "flags of form {form:?} are read as {expected:?}");
        nzcv
    }

    fn flags_for(&self, reader: &Op) -> u8 {
        self.flags_in_host(reader.flags_form())
    }

    fn fpcr(&self) -> u32 {
        self.region.mode.fpcr()
    }

    fn execute(&mut self, op: &Op, args: [u128; 3]) -> u128 {
        match (op.opcode, op.opcode.family()) {
            (Opcode::Move, _) => args[0],
            (_, Family::Control) => 0,
            (_, Family::Flags) => self.integer_flags(op, args.map(|arg| arg as u64)).into(),
            (_, Family::Memory) => self.memory(op, args),
            (Opcode::ReadFpsr, _) => self.fpsr.into(),
            (Opcode::WriteFpsr, _) => std::mem::replace(&mut self.fpsr, args[0] as u32).into(),
            (Opcode::FloatSelect, _) => {
                let chosen = args[usize::from(!op.detail::<Condition>().holds(self.flags_for(op)))];
                chosen & u128::from(op.ty.width().mask())
            }
            (Opcode::FloatCompare, _) => {
                self.float_compare(op, args, op.detail(), FlagsForm::Float)
            }
            (Opcode::FloatCompareIf, _) => {
                let (condition, (otherwise, signals)) = op.detail();
                if Condition::holds(condition, self.flags_for(op)) {
                    return self.float_compare(op, args, signals, FlagsForm::Subtract);
                }
                self.host_flags = Some((otherwise, FlagsForm::Subtract));
                0
            }
            _ => eval::evaluate(op, args, self.fpcr(), &mut self.fpsr),
        }
    }

    fn float_compare(&mut self, op: &Op, args: [u128; 3], signals: bool, form: FlagsForm) -> u128 {
        let compare = Op::new(Opcode::FloatCompare, op.ty, [], signals);
        let nzcv = eval::evaluate(&compare, args, self.fpcr(), &mut self.fpsr) >> 28;
        self.host_flags = Some((nzcv as u8, form));
        0
    }

    fn integer_flags(&mut self, op: &Op, [a, b, _]: [u64; 3]) -> u64 {
        use Opcode::*;
        let size = op.ty.width();
        let modified = || op.modifier().apply(size, b);
        let carry = || self.flags_for(op) & 2 != 0;
        let ((result, nzcv), form) = match op.opcode {
            Compare | SubFlags => (add_with_carry(size, a, !modified(), true), FlagsForm::Subtract),
            CompareNegated | AddFlags => {
                (add_with_carry(size, a, modified(), false), FlagsForm::Add)
            }
            Test | AndFlags => (add_with_carry(size, a & modified(), 0, false), FlagsForm::Logic),
            AddCarry | AddCarryFlags => (add_with_carry(size, a, b, carry()), FlagsForm::Add),
            SubCarry | SubCarryFlags => (add_with_carry(size, a, !b, carry()), FlagsForm::Subtract),
            CompareIf | CompareNegatedIf => {
                let (condition, otherwise) = op.detail();
                let outcome = match (Condition::holds(condition, self.flags_for(op)), op.opcode) {
                    (false, _) => (0, otherwise),
                    (true, CompareIf) => add_with_carry(size, a, !b, true),
                    (true, _) => add_with_carry(size, a, b, false),
                };
                (outcome, FlagsForm::Subtract)
            }
            Select => {
                let (condition, alternative): (_, Alternative) = op.detail();
                let takes_first = Condition::holds(condition, self.flags_for(op));
                return if takes_first { a } else { alternative.apply(b) } & size.mask();
            }
            ReadFlags => return u64::from(self.flags_for(op)) << 28,
            WriteFlags => ((0, (a >> 28) as u8 & 15), FlagsForm::Subtract),
            SaveFlags | SaveKnownFlags => {
                self.home_flags =
                    if op.opcode == SaveFlags { self.flags_for(op) } else { op.detail() };
                return 0;
            }
            RestoreFlags => ((0, self.home_flags), FlagsForm::Subtract),
            InvertCarry => ((0, self.flags_in_host(FlagsForm::Add)), FlagsForm::Subtract),
            other => unreachable!("{other:?} is not a flags operation"),
        };
        if op.has(Effects::WRITES_FLAGS) || matches!(op.opcode, RestoreFlags | InvertCarry) {
            self.host_flags = Some((nzcv, form));
        }
        result
    }

    fn read(&self, place: Place) -> u128 {
        self.stored.get(&place).copied().unwrap_or_else(|| match place {
            Place::Byte(address) => Rng::with_seed(self.seed ^ address).u8(..).into(),
            Place::Field(index) | Place::Granule(index) => {
                Rng::with_seed(!self.seed ^ u64::from(index)).u128(..)
            }
        })
    }

    /// Loads the bytes that `mask` selects, and then stores those of `value` if there is one.
    fn exchange(&mut self, address: u64, size: Size, mask: u128, value: Option<u128>) -> u128 {
        let mut old = 0;
        for byte in (0..size.bytes()).filter(|byte| mask >> (8 * byte) & 1 != 0) {
            let address = address.wrapping_add(byte.into());
            old |= self.read(Place::Byte(address)) << (8 * byte);
            self.accessed.push(address);
            self.stored
                .extend(value.map(|value| (Place::Byte(address), value >> (8 * byte) & 0xff)));
        }
        old
    }

    fn memory(&mut self, op: &Op, [base, second, third]: [u128; 3]) -> u128 {
        use Opcode::*;
        let (size, all) = (op.ty.width(), u128::MAX >> (128 - op.ty.bits()));
        let offset = match op.opcode {
            LoadMasked | StoreMasked => op.detail::<i32>() as u64,
            _ if !op.has(Effects::ADDRESSED) => 0,
            _ if op.args[1].is_none() => op.detail::<i32>() as u64,
            _ => op.modifier().apply(Size::D64, second as u64),
        };
        let address = (base as u64).wrapping_add(offset);
        let mut access = |value: Option<u128>| self.exchange(address, size, all, value);
        match op.opcode {
            Load | LoadVector | LoadOrdered => access(None),
            LoadSigned32 => (size.sign_extend(access(None) as u64) as u32).into(),
            LoadSigned64 => (size.sign_extend(access(None) as u64) as u64).into(),
            Store => access(Some(third)),
            StoreOrdered => access(Some(second)),
            Atomic => {
                let new = op.atomic_kind().apply(size, access(None) as u64, second as u64);
                access(Some(new.into()))
            }
            CompareSwap | CompareSwap128 => {
                let is_expected = access(None) == second & all;
                access(is_expected.then_some(third))
            }
            StoreExclusive => {
                let [monitor, value] = [StateField::ExclusiveAddress, StateField::ExclusiveValue]
                    .map(|field| Place::Field(field.pack()));
                let succeeds = self.read(monitor) == address.into()
                    && self.exchange(address, size, all, None) == self.read(value) & all;
                self.exchange(address, size, if succeeds { all } else { 0 }, Some(second));
                self.stored.insert(monitor, 0);
                (!succeeds).into()
            }
            LoadMasked => self.exchange(address, size, second, None),
            StoreMasked => self.exchange(address, size, second, Some(third)),
            StoreZeros => (0..op.detail.into())
                .map(|byte| self.exchange(address.wrapping_add(byte), Size::B8, 1, Some(0)))
                .sum(),
            SignPointer | AuthenticatePointer => {
                let key = self.read(Place::Field(op.detail)) as u64;
                let hash = (base as u64).wrapping_add(second as u64).wrapping_mul(key);
                (base as u64 ^ hash & 0x7f << 48).into()
            }
            LoadState => self.read(Place::Field(op.detail)) & all,
            StoreState => self.stored.insert(Place::Field(op.detail), base & all).unwrap_or(0),
            LoadGranule => self.read(Place::Granule(op.detail)),
            StoreGranule => self.stored.insert(Place::Granule(op.detail), base).unwrap_or(0),
            // Any routine will do that reads and writes a granule.
            Execute => {
                let old = self.read(Place::Granule(op.detail));
                self.stored.insert(Place::Granule(op.detail), !old);
                (old as u64).into()
            }
            ReadClock => self.events.len() as u128,
            Prefetch | Fence | CheckAlignment | CheckZero => 0,
            other => unreachable!("{other:?} is not a memory operation"),
        }
    }
}

impl AtomicKind {
    fn apply(self, size: Size, old: u64, operand: u64) -> u64 {
        let signed = |bits: &u64| size.sign_extend(*bits);
        match self {
            Self::Add => old.wrapping_add(operand),
            Self::Clear => old & !operand,
            Self::Xor => old ^ operand,
            Self::Set => old | operand,
            Self::SignedMax => std::cmp::max_by_key(old, operand, signed),
            Self::SignedMin => std::cmp::min_by_key(old, operand, signed),
            Self::UnsignedMax => old.max(operand & size.mask()),
            Self::UnsignedMin => old.min(operand & size.mask()),
            Self::Swap => operand,
        }
    }
}
