//! Checks that a region keeps the rules that the passes, the allocator and the back ends rely on.

use super::opcode::Operand;
use super::{
    BitField, BlockId, Class, Effects, Family, GuestSet, Modifier, Op, Opcode, Region, Type, Value,
    ValueKind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error(
        "the order must start at the entry, name each block once, and put a predecessor before each"
    )]
    Order,
    #[error("an edge goes to the entry, or to a block that is not in the order")]
    Edge,
    #[error("a block's last operation, and only that one, must be a control operation")]
    Control,
    #[error("the control operation has the wrong number of successors")]
    Successors,
    #[error("operand {0} does not fit the signature")]
    Operand(usize),
    #[error("the result does not fit the signature")]
    Result,
    #[error("the parameter does not fit the type")]
    Parameter,
    #[error("{0:?} is not defined")]
    Undefined(Value),
    #[error("{0:?} is defined twice, or is not among the block's temporaries")]
    Temporary(Value),
    #[error("the block does not declare its use of {0:?}")]
    Undeclared(Value),
    #[error("the safepoint has no site of its own")]
    Site,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed IR in {block}, at operation {position}: {flaw}")]
pub struct Malformed {
    pub block: BlockId,
    pub position: usize,
    pub flaw: Flaw,
}

fn ensure(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}

pub fn verify(region: &Region) -> Result<(), Malformed> {
    verify_graph(region).map_err(|(block, flaw)| Malformed { block, position: 0, flaw })?;
    let mut sites_taken = vec![false; region.sites.len()];
    for &block in &region.order {
        let temps = vec![Value::NONE; region[block].temps.into()];
        let mut verifier = BlockVerifier { region, block, temps, readable: region[block].reads };
        for (position, op) in region.ops_of(block).iter().enumerate() {
            verifier.verify(op, &mut sites_taken).map_err(|flaw| Malformed {
                block,
                position,
                flaw,
            })?;
        }
    }
    Ok(())
}

fn verify_graph(region: &Region) -> Result<(), (BlockId, Flaw)> {
    let (mut listed, mut reached) =
        (vec![false; region.blocks.len()], vec![false; region.blocks.len()]);
    ensure(!region.order.is_empty(), Flaw::Order).map_err(|flaw| (BlockId::ENTRY, flaw))?;
    for &block in &region.order {
        let is_new =
            listed.get_mut(block.index()).is_some_and(|seen| !std::mem::replace(seen, true));
        ensure(is_new, Flaw::Order).map_err(|flaw| (block, flaw))?;
    }
    reached[BlockId::ENTRY.index()] = true;
    let mut visit = |block: BlockId| {
        ensure(reached[block.index()], Flaw::Order)?;
        for next in region[block].successors() {
            ensure(*next != BlockId::ENTRY && listed.get(next.index()) == Some(&true), Flaw::Edge)?;
            reached[next.index()] = true;
        }
        let (last, rest) = region
            .ops
            .get(region[block].op_range())
            .and_then(<[_]>::split_last)
            .ok_or(Flaw::Control)?;
        ensure(
            last.has(Effects::CONTROL) && !rest.iter().any(|op| op.has(Effects::CONTROL)),
            Flaw::Control,
        )?;
        let expected = match last.opcode {
            Opcode::Call => 0..=1,
            Opcode::Jump => 1..=1,
            Opcode::Switch => 2..=usize::from(u8::MAX) + 1,
            _ if last.has(Effects::LEAVES) => 0..=0,
            _ => 2..=2,
        };
        ensure(expected.contains(&region[block].successors().len()), Flaw::Successors)
    };
    region.order.iter().try_for_each(|&block| visit(block).map_err(|flaw| (block, flaw)))
}

struct BlockVerifier<'a> {
    region: &'a Region,
    block: BlockId,
    /// The temporaries that have been defined so far, by number.
    temps: Vec<Value>,
    /// The guest registers that are live on entry or written since.
    readable: GuestSet,
}

impl BlockVerifier<'_> {
    fn verify(&mut self, op: &Op, sites_taken: &mut [bool]) -> Result<(), Flaw> {
        verify_signature(op)?;
        ensure(parameter_fits(op), Flaw::Parameter)?;
        if op.has(Effects::SAFEPOINT) {
            ensure(
                sites_taken.get_mut(op.site()).is_some_and(|taken| !std::mem::replace(taken, true)),
                Flaw::Site,
            )?;
        }
        op.args.iter().try_for_each(|arg| self.read(*arg))?;
        self.define(op.result)
    }

    fn read(&self, value: Value) -> Result<(), Flaw> {
        let is_defined = match value.kind() {
            ValueKind::Guest(reg) => {
                return ensure(self.readable.contains(reg), Flaw::Undeclared(value));
            }
            ValueKind::Temp(number) => self.temps.get(number) == Some(&value),
            ValueKind::Address(index) | ValueKind::PooledInt(index) => {
                index < self.region.ints.len()
            }
            ValueKind::PooledVector(index) => index < self.region.vectors.len(),
            // The allocator's checker proves that each local is set on every path.
            ValueKind::SmallInt(_) | ValueKind::Local(_) | ValueKind::None => true,
        };
        ensure(is_defined, Flaw::Undefined(value))
    }

    fn define(&mut self, value: Value) -> Result<(), Flaw> {
        match value.kind() {
            ValueKind::Guest(reg) => {
                self.readable.insert(reg);
                ensure(self.region[self.block].writes.contains(reg), Flaw::Undeclared(value))
            }
            ValueKind::Temp(number) => {
                let earlier = self.temps.get_mut(number).map(|temp| std::mem::replace(temp, value));
                ensure(earlier == Some(Value::NONE), Flaw::Temporary(value))
            }
            _ => ensure(!value.is_constant(), Flaw::Result),
        }
    }
}

fn verify_signature(op: &Op) -> Result<(), Flaw> {
    let fits = |value: Value, operand: Option<Operand>, any: Option<Class>| match operand {
        None => value.is_none(),
        Some(operand) if value.is_none() => operand == Operand::OptionalInt,
        Some(operand) => operand.class().or(any).is_none_or(|class| class == value.class()),
    };
    let signature = op.opcode.signature();
    for (index, arg) in op.args.into_iter().enumerate() {
        let must_be_constant = op.opcode == Opcode::Call && index == 1;
        ensure(fits(arg, signature.operands.get(index).copied(), None), Flaw::Operand(index))?;
        ensure(arg.is_constant() || !must_be_constant, Flaw::Operand(index))?;
    }
    ensure(!op.result.is_local() || op.opcode == Opcode::Move, Flaw::Result)?;
    ensure(fits(op.result, signature.result, Some(op.args[0].class())), Flaw::Result)
}

fn parameter_fits(op: &Op) -> bool {
    use Opcode::*;
    let bits = op.ty.bits();
    let is_integer = op.ty == Type::I32 || op.ty == Type::I64;
    match op.opcode {
        Move => true,
        ExtractUnsigned | ExtractSigned | Insert => {
            let BitField { lsb, width } = op.detail();
            is_integer && width > 0 && u32::from(lsb) + u32::from(width) <= bits
        }
        Funnel => is_integer && (1..bits).contains(&op.detail),
        Switch => is_integer,
        BranchIfBitClear => op.detail < bits,
        Add | Sub | And | Or | Xor | AndNot | OrNot | XorNot | Modify | Compare
        | CompareNegated | Test | AddFlags | SubFlags | AndFlags => {
            is_integer && u32::from(op.detail::<Modifier>().amount) < bits
        }
        _ if op.has(Effects::ADDRESSED) && !op.args[1].is_none() => op.modifier().amount <= 4,
        _ => is_integer || op.opcode.family() != Family::Integer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::GuestAddr;
    use crate::ir::{Address, Builder, GuestReg, Mode, Shift, Size};

    /// `x0 = [x1] + x2`, then a second block that returns.
    fn sound_region() -> Region {
        let mut ir = Builder::default();
        ir.begin_region(GuestAddr(0x1000), Mode::DEFAULT, false);
        let [entry, exit] = [0x1000, 0x1004].map(|pc| ir.new_block(GuestAddr(pc), 1.0));
        ir.begin_block(entry, false);
        let [base, addend] = [1, 2].map(|number| ir.read(GuestReg::x(number)));
        let loaded = ir.load(Opcode::Load, Size::D64, Address::Offset(base, 8));
        let sum = ir.binary(Opcode::Add, Type::I64, loaded, addend);
        ir.write(GuestReg::x(0), sum);
        ir.end_instruction();
        ir.end_block(Op::new(Opcode::Jump, Type::I64, [], ()), &[exit]);
        ir.begin_block(exit, false);
        ir.end_block(Op::new(Opcode::Return, Type::I64, [], ()), &[]);
        ir.region
    }

    #[test]
    fn finds_each_kind_of_flaw() {
        use crate::ir::Detail;
        type Plant = fn(&mut Region);
        const X9: Value = Value::guest(GuestReg::x(9));
        const T0: Value = Value::temp(0, Class::Int);
        let plants: [(Plant, Flaw); 12] = [
            (|region| region.order.reverse(), Flaw::Order),
            (|region| region.blocks[0].set_successors(&[BlockId::ENTRY]), Flaw::Edge),
            (|region| region.blocks[0].ops.end -= 1, Flaw::Control),
            (|region| region.blocks[0].set_successors(&[BlockId(1); 2]), Flaw::Successors),
            (|region| region.ops[1].args[1] = Value::guest(GuestReg::v(2)), Flaw::Operand(1)),
            (|region| region.ops[1].result = Value::NONE, Flaw::Result),
            (|region| region.ops[1].detail = Modifier::new(Shift::Lsr, 64).pack(), Flaw::Parameter),
            (|region| region.ops.swap(0, 1), Flaw::Undefined(T0)),
            (|region| region.ops[1].result = T0, Flaw::Temporary(T0)),
            (|region| region.ops[1].args[1] = X9, Flaw::Undeclared(X9)),
            (|region| region.ops[1].result = X9, Flaw::Undeclared(X9)),
            (|region| region.sites.clear(), Flaw::Site),
        ];
        assert_eq!(verify(&sound_region()), Ok(()));
        for (plant, flaw) in plants {
            let mut region = sound_region();
            plant(&mut region);
            assert_eq!(verify(&region).map_err(|malformed| malformed.flaw), Err(flaw));
        }
    }

    #[test]
    fn a_region_prints_as_its_blocks() {
        let expected = "block0: 0x1000, runs 1.00\n    t0 = Load.64 [x1 + 8]\n    x0 = Add.64 t0, x2\n    \
                        Jump -> block1\nblock1: 0x1004, runs 1.00\n    Return\n";
        assert_eq!(sound_region().to_string(), expected);
    }
}
