//! Builds a region, one guest instruction at a time.
//!
//! An instruction's register writes take effect together when it ends. So a lifter reads the state
//! from before the instruction whatever order it works in, and an instruction that faults has
//! changed nothing that it needs to start again. Where it is safe, the operation that computed a
//! value then writes the register directly.

mod constants;
mod copies;
mod fold;
mod memory;

pub use memory::Address;

use super::detail::Detail;
use super::opcode::{Effects, Operand};
use super::{
    Block, BlockId, Class, GuestReg, GuestSet, Mode, Op, Opcode, Region, Site, Type, Value,
    ValueKind,
};
use crate::address::GuestAddr;

/// For each guest register, how many of its low bits can be other than zero.
type Widths = [u8; GuestReg::COUNT];

const UNKNOWN_WIDTHS: Widths = [u8::MAX; GuestReg::COUNT];

/// Leaves room for what the passes add, below the 16 bits that count a block's operations.
const MOST_BLOCK_OPS: usize = 1 << 14;

/// A block ends once its temporaries are within this many of half their limit. The rest are for its
/// last instruction, which on long vectors may make a thousand, and for what the passes add.
const INSTRUCTION_RESERVE: usize = 256;

#[derive(Clone, Copy)]
struct Temp {
    /// Index of the operation that defines it.
    definition: u32,
    width: u8,
}

pub struct Builder {
    pub region: Region,
    /// Whether the code must work wherever its image is loaded.
    relocatable: bool,
    /// Whether data addresses may carry a tag that the host would not ignore.
    pub untag_addresses: bool,
    /// Whether no other thread or process can see the guest's memory, so no access need be atomic.
    pub is_unobserved: bool,
    interned: constants::Recent,
    block: BlockId,
    copies: copies::Copies,
    temps: Vec<Temp>,
    /// For each guest register, the constant that it is known to hold, or `Value::NONE`.
    constants: [Value; GuestReg::COUNT],
    widths: Widths,
    /// For each block, the greatest widths on the edges into it that have been seen so far.
    entry_widths: Vec<Widths>,
    pc: GuestAddr,
    first_op: usize,
    first_site: usize,
    reads: GuestSet,
    writes: Vec<(GuestReg, Value)>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            region: Region::default(),
            relocatable: false,
            untag_addresses: false,
            is_unobserved: false,
            interned: constants::Recent::default(),
            block: BlockId::ENTRY,
            copies: copies::Copies::NONE,
            temps: Vec::new(),
            constants: [Value::NONE; GuestReg::COUNT],
            widths: UNKNOWN_WIDTHS,
            entry_widths: Vec::new(),
            pc: GuestAddr(0),
            first_op: 0,
            first_site: 0,
            reads: GuestSet::EMPTY,
            writes: Vec::new(),
        }
    }
}

impl Builder {
    pub fn begin_region(&mut self, entry: GuestAddr, mode: Mode, relocatable: bool) {
        let region = &mut self.region;
        (region.entry, region.mode, self.relocatable) = (entry, mode, relocatable);
        region.is_stencil = false;
        region.blocks.clear();
        region.order.clear();
        region.ops.clear();
        region.sites.clear();
        region.ints.clear();
        region.vectors.clear();
        self.entry_widths.clear();
        self.untag_addresses = false;
    }

    pub fn mode(&self) -> Mode {
        self.region.mode
    }

    /// The first block made is the entry.
    pub fn new_block(&mut self, pc: GuestAddr, frequency: f32) -> BlockId {
        self.region.blocks.push(Block { pc, frequency, first_share: 0.5, ..Block::default() });
        self.entry_widths.push([0; GuestReg::COUNT]);
        BlockId(self.region.blocks.len() as u32 - 1)
    }

    /// Starts a block. Blocks are built in reverse postorder, and `open` says that a back edge into
    /// this one is still to come, so that nothing can be assumed about its registers.
    pub fn begin_block(&mut self, block: BlockId, open: bool) {
        self.block = block;
        self.copies.clear();
        self.region.order.push(block);
        self.region[block].ops.start = self.region.ops.len() as u32;
        self.temps.clear();
        self.constants = [Value::NONE; GuestReg::COUNT];
        self.widths = if open || block == BlockId::ENTRY {
            UNKNOWN_WIDTHS
        } else {
            self.entry_widths[block.index()]
        };
        self.first_site = self.region.sites.len();
        self.begin_instruction(self.region[block].pc);
    }

    /// Ends the block with a control operation, whose operands were read in the last instruction.
    pub fn end_block(&mut self, control: Op, successors: &[BlockId]) {
        self.region.ops.push(control);
        if control.has(Effects::LEAVES) {
            self.widths = UNKNOWN_WIDTHS;
        }
        for successor in successors {
            let merged = &mut self.entry_widths[successor.index()];
            *merged = std::array::from_fn(|index| merged[index].max(self.widths[index]));
        }
        let end = self.region.ops.len() as u32;
        let block = &mut self.region[self.block];
        (block.ops.end, block.temps) = (end, self.temps.len() as u16);
        block.set_successors(successors);
    }

    /// Whether one more instruction is sure to fit the 16-bit operands.
    pub fn has_room(&self) -> bool {
        let pooled =
            self.region.ints.len().max(self.region.vectors.len()).max(self.region.sites.len());
        let block_ops = self.region.ops.len() - self.region[self.block].ops.start as usize;
        block_ops < MOST_BLOCK_OPS
            && self.temps.len() + INSTRUCTION_RESERVE < Value::TEMP_LIMIT / 2
            && pooled < Value::POOL_LIMIT / 2
    }

    pub fn begin_instruction(&mut self, pc: GuestAddr) {
        self.pc = pc;
        self.first_op = self.region.ops.len();
        self.reads = GuestSet::EMPTY;
        self.writes.clear();
    }

    /// Takes back all that was built for an instruction that turned out to be undefined.
    pub fn abandon_instruction(&mut self) {
        let sites =
            self.region.ops.drain(self.first_op..).filter(|op| op.has(Effects::SAFEPOINT)).count();
        self.region.sites.truncate(self.region.sites.len() - sites);
        self.begin_instruction(self.pc);
    }

    /// The value that a register had before this instruction.
    pub fn read(&mut self, reg: GuestReg) -> Value {
        self.reads.insert(reg);
        let known = self.constants[reg.index()];
        if known.is_none() { Value::guest(self.copies.original(reg)) } else { known }
    }

    /// Sets the whole of a register when this instruction ends. Of two writes, the later wins.
    pub fn write(&mut self, reg: GuestReg, value: Value) {
        self.writes.retain(|(earlier, _)| *earlier != reg);
        self.writes.push((reg, value));
    }

    pub fn end_instruction(&mut self) {
        let written: GuestSet = self.writes.iter().map(|(reg, _)| *reg).collect();
        for index in 0..self.writes.len() {
            let (reg, value) = self.writes[index];
            if self.writes.len() > 1
                && value != Value::guest(reg)
                && !(value.guest_set() & written).is_empty()
            {
                self.writes[index].1 = self.copy(value);
            }
        }
        for index in 0..self.writes.len() {
            let (reg, value) = self.writes[index];
            let width = self.width(value);
            if value != Value::guest(reg) && !self.retarget(reg, value) {
                self.region.ops.push(Op::copy(Value::guest(reg), value));
            }
            self.copies.note_write(reg, value);
            self.widths[reg.index()] = width as u8;
            self.constants[reg.index()] = if value.is_constant() { value } else { Value::NONE };
        }
        let block = &mut self.region.blocks[self.block.index()];
        block.reads |= self.reads - block.writes;
        block.writes |= written;
        if let Some(site) = self.region.sites[self.first_site..].last_mut() {
            site.reads |= self.reads - site.writes;
            site.writes |= written;
        }
    }

    /// Makes the operation that computed `value` write `reg` itself, unless the old contents are
    /// needed after it.
    fn retarget(&mut self, reg: GuestReg, value: Value) -> bool {
        let (ValueKind::Temp(number), target) = (value.kind(), Value::guest(reg)) else {
            return false;
        };
        let Some((definition, later)) =
            self.region.ops[self.temps[number].definition as usize..].split_first_mut()
        else {
            return false;
        };
        let needs_old = |op: &Op| {
            op.args.contains(&target) || op.has(Effects::SAFEPOINT) && self.reads.contains(reg)
        };
        if self.writes.iter().filter(|(_, other)| *other == value).count() > 1
            || later.iter().any(needs_old)
        {
            return false;
        }
        definition.result = target;
        later
            .iter_mut()
            .flat_map(|op| &mut op.args)
            .filter(|arg| **arg == value)
            .for_each(|arg| *arg = target);
        true
    }

    /// The block's last operation, if it wrote `reg`. An instruction that would only rework that
    /// register may change the operation instead, since nothing has seen its result.
    pub fn just_wrote(&mut self, reg: GuestReg) -> Option<&mut Op> {
        let first = self.region[self.block].ops.start as usize;
        self.region.ops[first..].last_mut().filter(|op| op.result == Value::guest(reg))
    }

    /// A temporary that keeps a value beyond this instruction's writes.
    pub fn copy(&mut self, value: Value) -> Value {
        self.push(Op::new(Opcode::Move, Type::I64, [value], ()))
    }

    /// Adds an operation, or what it folds to, and returns its result, if it has one.
    pub fn emit<const N: usize>(
        &mut self,
        opcode: Opcode,
        ty: Type,
        args: [Value; N],
        detail: impl Detail,
    ) -> Value {
        let op = Op::new(opcode, ty, args, detail);
        if let Opcode::LoadMasked | Opcode::StoreMasked = opcode {
            let [base, mask, value] = op.args;
            return self.masked_access(opcode, ty, (base, op.detail()), [mask, value]);
        }
        self.fold(op)
    }

    pub fn unary(&mut self, opcode: Opcode, ty: Type, operand: Value) -> Value {
        self.emit(opcode, ty, [operand], ())
    }

    /// An operation with no parameter, or with no modifier.
    pub fn binary(&mut self, opcode: Opcode, ty: Type, first: Value, second: Value) -> Value {
        self.emit(opcode, ty, [first, second], ())
    }

    /// How many low bits of a value can be other than zero.
    pub fn width(&self, value: Value) -> u32 {
        let full = if value.class() == Class::Int { 64 } else { 128 };
        match value.kind() {
            ValueKind::Guest(reg) => u32::from(self.widths[reg.index()]).min(full),
            ValueKind::Temp(number) => self.temps[number].width.into(),
            _ => self.region.constant(value).map_or(0, |constant| match constant {
                super::Constant::Address(_) => full,
                _ => 128 - constant.bits().leading_zeros(),
            }),
        }
    }

    fn push(&mut self, mut op: Op) -> Value {
        if op.has(Effects::SAFEPOINT) {
            op.aux = self.region.sites.len() as u16;
            self.region.sites.push(Site { pc: self.pc, ..Site::default() });
        } else if op.opcode >= Opcode::IntToVector && !op.has(Effects::READS_FLAGS) {
            // A bit for each operand that is known to be zero above the operation's width.
            op.aux = (0..3)
                .map(|index| u16::from(self.width(op.args[index]) <= op.ty.bits()) << index)
                .sum();
        }
        if let Some(result) = op.opcode.result() {
            let class = if result == Operand::Any {
                op.args[0].class()
            } else {
                result.class().unwrap_or(Class::Int)
            };
            op.result = Value::temp(self.temps.len(), class);
            let width = self.result_width(&op) as u8;
            self.temps.push(Temp { definition: self.region.ops.len() as u32, width });
        }
        self.region.ops.push(op);
        op.result
    }
}
