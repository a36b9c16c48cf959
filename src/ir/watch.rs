//! The calls that `--weak-memory` puts round each access to guest memory.
//!
//! The access itself stays in the translated code, so it faults exactly as it always does. A call
//! after a plain load may replace the value that it read, and a call before a plain store may send
//! it to a dummy address, having kept the value for later. Each call is an `Execute` whose routine
//! number is an [`Event`], so the passes and the back ends need know nothing of this.

use super::builder::Address;
use super::detail::detail_enum;
use super::lanes::Comparison;
use super::{
    Builder, Detail, Effects, Fence, MemoryOrder, Modifier, Op, Opcode, Shift, Size, StateField,
    Type, Value,
};

const HALVES: Type = Type::vector(Size::D64, Size::Q128);

detail_enum! {
    /// What a call tells. Its first operand is the address, unless it is a fence.
    pub enum EventKind {
        /// Takes the value in memory and the time of the address, and gives the value to use.
        Load,
        /// Takes the value and the time of the operands, and gives the address to store to.
        Store,
        /// As `Store`, at an offset from sp.
        StackStore,
        /// These come before an access that is made at once and in place.
        Reading,
        Writing,
        Reserving,
        /// Takes the monitor's address second, and gives what it is to be.
        Committing,
        /// These come after such an access.
        Read,
        Written,
        /// Takes the kind of fence.
        Fence,
        /// Time passes: at the head of a loop, or at an ordered access of code that is at rest.
        Tick,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub size: Size,
    pub order: MemoryOrder,
}

impl Event {
    /// The top byte of an event's routine number, which no other routine has.
    const MARK: u8 = 0x80;

    fn routine(self) -> u32 {
        u32::from_le_bytes([self.kind as u8, self.size as u8, self.order as u8, Self::MARK])
    }

    pub fn of_routine(routine: u32) -> Option<Self> {
        let [kind, size, order, mark] = routine.to_le_bytes().map(u32::from);
        (mark == u32::from(Self::MARK)).then(|| Self {
            kind: Detail::unpack(kind),
            size: Detail::unpack(size),
            order: Detail::unpack(order),
        })
    }
}

/// The granule that holds a *time*: when the latest load that a value depends on was performed.
/// These are slots 59 to 63 of each granule of the vectors, which SVE does not use.
pub const fn time_granule(number: usize) -> usize {
    super::granules::index(59 + (number % 5) as u32, number / 5)
}

/// Where a call leaves the time of the load that it was told of.
pub const LOADED_TIME: usize = time_granule(79);

/// How the accesses of the instruction being lifted are watched.
#[derive(Clone, Copy)]
pub struct Watch {
    /// Otherwise the code is *at rest*, and its accesses are the host's own.
    pub reorders: bool,
    pub is_exclusive: bool,
    pub is_on_stack: bool,
    /// Whether an access of 16 bytes is one atomic access, and not two.
    pub is_indivisible: bool,
    /// The latest time of the registers that the instruction reads.
    pub operands_time: Value,
    /// The latest of that and of the instruction's loads so far.
    pub results_time: Value,
}

impl Watch {
    pub fn concerns(opcode: Opcode) -> bool {
        let is_check = matches!(
            opcode,
            Opcode::CheckAlignment | Opcode::CheckZero | Opcode::AuthenticatePointer
        );
        opcode == Opcode::Fence || opcode.has(Effects::SAFEPOINT) && !is_check
    }

    /// Adds a plain load, or a plain store if there is a value.
    pub(super) fn plain(
        &mut self,
        ir: &mut Builder,
        (opcode, size): (Opcode, Size),
        address: Address,
        value: Value,
    ) -> Value {
        let unwatched = |ir: &mut Builder| match opcode {
            Opcode::Store => {
                ir.store(size, address, value);
                Value::NONE
            }
            _ => ir.load(opcode, size, address),
        };
        if !self.reorders {
            self.clear_monitor(ir);
            return unwatched(ir);
        }
        let at = match address {
            Address::Offset(base, offset) => plus(ir, base, offset),
            Address::Indexed(base, index, by) => ir.emit(Opcode::Add, Type::I64, [base, index], by),
        };
        if self.is_exclusive || size == Size::Q128 && self.is_indivisible {
            return self.in_place(ir, (opcode, size, MemoryOrder::Relaxed), at, unwatched);
        }
        match opcode {
            Opcode::Store => self.store(ir, size, at, value),
            Opcode::LoadVector => return self.load_vector(ir, size, at),
            _ => {
                let loaded = self.load(ir, size, at);
                let ty = if opcode == Opcode::LoadSigned32 { Type::I32 } else { Type::I64 };
                if opcode == Opcode::Load || size == ty.width() {
                    return loaded;
                }
                let extension = Modifier::new(Shift::extending(size, true), 0);
                return ir.emit(Opcode::Modify, ty, [loaded], extension);
            }
        }
        Value::NONE
    }

    /// Adds any other operation that [`Self::concerns`] names.
    pub(super) fn other(&mut self, ir: &mut Builder, op: Op) -> Value {
        let Op { opcode, ty, args, detail, .. } = op;
        let unwatched = |ir: &mut Builder| ir.emit(opcode, ty, args, detail);
        let Some(order) = op.memory_order() else {
            self.fence(ir, if opcode == Opcode::Fence { op.detail() } else { Fence::Loads });
            return unwatched(ir);
        };
        let is_masked = matches!(opcode, Opcode::LoadMasked | Opcode::StoreMasked);
        if opcode == Opcode::StoreExclusive {
            let monitored = ir.emit(Opcode::LoadState, Type::I64, [], StateField::ExclusiveAddress);
            let operands = [args[0], monitored, Value::ZERO];
            let kept = call(ir, EventKind::Committing, ty.width(), order, operands);
            ir.emit(Opcode::StoreState, Type::I64, [kept], StateField::ExclusiveAddress);
        }
        if !self.reorders {
            self.clear_monitor(ir);
            if !is_masked && !self.is_exclusive {
                tick(ir);
            }
            return unwatched(ir);
        }
        if opcode == Opcode::StoreOrdered {
            let operands = [args[0], args[1], low_half(ir, self.operands_time)];
            let target = call(ir, EventKind::Store, ty.width(), order, operands);
            return ir.emit(opcode, ty, [target, args[1]], detail);
        }
        let at = if is_masked { plus(ir, args[0], op.detail()) } else { args[0] };
        self.in_place(ir, (opcode, ty.width(), order), at, unwatched)
    }

    pub fn fence(&self, ir: &mut Builder, fence: Fence) {
        if self.reorders {
            let operands = [ir.int(fence.pack().into()), Value::ZERO, Value::ZERO];
            call(ir, EventKind::Fence, Size::B8, MemoryOrder::Relaxed, operands);
        } else {
            tick(ir);
        }
    }

    /// Code at rest cannot see other threads' writes. So any access between a load-exclusive and
    /// its store makes the store fail, as Arm allows. With no access between them, nothing can tell
    /// the pair from one compare-and-swap.
    fn clear_monitor(&self, ir: &mut Builder) {
        let is_monitor = |op: &&Op| {
            op.opcode == Opcode::StoreState
                && op.detail::<StateField>() == StateField::ExclusiveAddress
        };
        let is_clear = recent_ops(ir).find(is_monitor).is_some_and(|op| op.args[0] == Value::ZERO);
        if !self.is_exclusive && !is_clear {
            ir.emit(Opcode::StoreState, Type::I64, [Value::ZERO], StateField::ExclusiveAddress);
        }
    }

    fn in_place(
        &mut self,
        ir: &mut Builder,
        (opcode, size, order): (Opcode, Size, MemoryOrder),
        at: Value,
        access: impl FnOnce(&mut Builder) -> Value,
    ) -> Value {
        let (before, after) = match (opcode.has(Effects::WRITES_MEMORY), self.is_exclusive) {
            (false, false) => (Some(EventKind::Reading), EventKind::Read),
            (false, true) => (Some(EventKind::Reserving), EventKind::Read),
            (true, false) => (Some(EventKind::Writing), EventKind::Written),
            (true, true) => (None, EventKind::Written),
        };
        let operands = [at, Value::ZERO, Value::ZERO];
        before.inspect(|before| _ = call(ir, *before, size, order, operands));
        let result = access(ir);
        call(ir, after, size, order, operands);
        self.note_load(ir);
        result
    }

    fn note_load(&mut self, ir: &mut Builder) {
        let loaded = ir.emit(Opcode::LoadGranule, HALVES, [], LOADED_TIME as u32);
        // No load is performed before its address is known.
        let is_first = self.results_time == self.operands_time;
        self.results_time = if is_first { loaded } else { later(ir, self.results_time, loaded) };
    }

    fn load(&mut self, ir: &mut Builder, size: Size, at: Value) -> Value {
        let fresh = ir.load(Opcode::Load, size, Address::Offset(at, 0));
        let operands = [at, fresh, low_half(ir, self.operands_time)];
        let chosen = call(ir, EventKind::Load, size, MemoryOrder::Relaxed, operands);
        self.note_load(ir);
        chosen
    }

    fn load_vector(&mut self, ir: &mut Builder, size: Size, at: Value) -> Value {
        let low = self.load(ir, size.min(Size::D64), at);
        let low = ir.unary(Opcode::IntToVector, Type::I64, low);
        if size != Size::Q128 {
            return low;
        }
        let upper = plus(ir, at, Size::D64.bytes() as i32);
        let high = self.load(ir, Size::D64, upper);
        ir.emit(Opcode::InsertLane, HALVES, [low, high], 1u8)
    }

    fn store(&mut self, ir: &mut Builder, size: Size, at: Value, value: Value) {
        let kind = if self.is_on_stack { EventKind::StackStore } else { EventKind::Store };
        let part = size.min(Size::D64);
        for half in 0..(size.bytes() / part.bytes()) as u8 {
            let bits = match value.class() {
                super::Class::Int => value,
                super::Class::Vector => ir.emit(Opcode::ExtractLane, HALVES, [value], half),
            };
            let at = plus(ir, at, i32::from(half) * part.bytes() as i32);
            let operands = [at, bits, low_half(ir, self.operands_time)];
            let target = call(ir, kind, part, MemoryOrder::Relaxed, operands);
            ir.store(part, Address::Offset(target, 0), bits);
        }
    }
}

/// The last operations of the block being built, from the latest back.
pub fn recent_ops(ir: &Builder) -> impl Iterator<Item = &Op> {
    const SEARCHED: usize = 64;
    let start = ir.region.order.last().map_or(0, |block| ir.region[*block].ops.start);
    ir.region.ops[start as usize..].iter().rev().take(SEARCHED)
}

pub fn tick(ir: &mut Builder) {
    call(ir, EventKind::Tick, Size::B8, MemoryOrder::Relaxed, [Value::ZERO; 3]);
}

/// The later of two times. They are kept in vectors, since comparing those changes no flag.
pub fn later(ir: &mut Builder, first: Value, second: Value) -> Value {
    let is_later = ir.emit(Opcode::VectorCompare, HALVES, [first, second], Comparison::Greater);
    ir.emit(Opcode::BitSelect, HALVES, [is_later, first, second], ())
}

fn call(
    ir: &mut Builder,
    kind: EventKind,
    size: Size,
    order: MemoryOrder,
    args: [Value; 3],
) -> Value {
    ir.emit(Opcode::Execute, Type::I64, args, Event { kind, size, order }.routine())
}

fn low_half(ir: &mut Builder, vector: Value) -> Value {
    ir.emit(Opcode::ExtractLane, HALVES, [vector], 0u8)
}

fn plus(ir: &mut Builder, base: Value, offset: i32) -> Value {
    let offset = ir.int(i64::from(offset) as u64);
    ir.binary(Opcode::Add, Type::I64, base, offset)
}
