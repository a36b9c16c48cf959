//! Skips the zeroing of scalable vectors that are zero already.
//!
//! A write to a V register zeroes the rest of its Z register, and that is in memory. So with long
//! vectors, scalar floating point would spend much of its time on storing zeros over zeros. Instead
//! the granule [`KNOWN_ZERO`] has a bit for each register that is known to be zero there. A block
//! that only zeroes tests those bits as it starts, and zeroes in a side block if any is clear.
//!
//! That zeroes a little early. The block never reads those granules, so only a fault could show it,
//! and the pass does not run where faults must show dead state.

use super::Graph;
use crate::ir::granules::{KNOWN_ZERO, upper_part_of};
use crate::ir::{Block, BlockId, Class, GuestSet, Op, Opcode, Region, Size, Type, Value};

/// The test costs about as much as this many stores.
const LEAST_STORES: usize = 4;
/// The share of runs that find a bit clear.
const STALE_SHARE: f32 = 0.001;

const WORDS: Type = Type::vector(Size::S32, Size::Q128);

/// The number of the register whose upper part an operation reads or writes.
fn accessed_register(op: &Op) -> Option<usize> {
    op.granule().and_then(upper_part_of)
}

/// The registers that a block zeroes, as bits, if it does nothing else to any upper part.
fn zeroed_registers(region: &Region, block: BlockId) -> Option<u32> {
    let (mut registers, mut stores) = (0, 0);
    for op in region.ops_of(block) {
        match accessed_register(op) {
            Some(number) if region.number(op.args[0]) == Some(0) => {
                (registers, stores) = (registers | 1 << number, stores + 1);
            }
            Some(_) => return None,
            // A routine may read or write any granule.
            None if op.opcode == Opcode::Execute => return None,
            None => {}
        }
    }
    (stores >= LEAST_STORES).then_some(registers)
}

pub fn test_before_zeroing(region: &mut Region, graph: &mut Graph) {
    let count = region.order.len();
    // From the last block back, since new blocks shift only those after them.
    for position in (0..count).rev() {
        if region.has_room_for_constants()
            && let Some(registers) = zeroed_registers(region, region.order[position])
        {
            split(region, position, registers);
        }
    }
    if region.order.len() > count {
        graph.compute(region);
    }
}

/// The test takes the block's number and its poll. The zeroing and the rest become new blocks.
fn split(region: &mut Region, position: usize, registers: u32) {
    let (head, jump) = (region.order[position], Op::new(Opcode::Jump, Type::I64, [], ()));
    let [zeroing, rest] = [0, 1].map(|more| BlockId((region.blocks.len() + more) as u32));
    let (old, &Block { pc, frequency, reads, .. }) = (region[head].op_range(), &region[head]);
    let body = old.start + usize::from(region.ops[old.start].opcode == Opcode::Poll)..old.end;
    let new_block = |frequency, reads| Block { pc, frequency, reads, ..Block::default() };
    let original = std::mem::replace(&mut region[head], new_block(frequency, reads));
    region.blocks.push(new_block(frequency * STALE_SHARE, GuestSet::EMPTY));
    region.blocks.push(Block { is_side_exit: false, ..original });
    region.order.splice(position + 1..position + 1, [zeroing, rest]);
    let load_known = Op::new(Opcode::LoadGranule, WORDS, [], KNOWN_ZERO);

    let start = region.ops.len();
    region.ops.extend_from_within(old.start..body.start);
    let wanted = region.add_int(registers.into());
    let known = append(region, head, load_known, Class::Vector);
    let known = append(region, head, Op::new(Opcode::ExtractLane, WORDS, [known], 0u8), Class::Int);
    let stale =
        append(region, head, Op::new(Opcode::AndNot, Type::I32, [wanted, known], ()), Class::Int);
    region.ops.push(Op::new(Opcode::BranchIfZero, Type::I32, [stale], ()));
    region[head].set_successors(&[rest, zeroing]);
    region[head].first_share = 1.0 - STALE_SHARE;
    let start = finish(region, head, start);

    copy_ops(region, body.clone(), true);
    let wanted = region.add_vector(registers.into());
    let known = append(region, zeroing, load_known, Class::Vector);
    let known = append(
        region,
        zeroing,
        Op::new(Opcode::VectorOr, WORDS, [known, wanted], ()),
        Class::Vector,
    );
    region.ops.extend([Op::new(Opcode::StoreGranule, WORDS, [known], KNOWN_ZERO), jump]);
    region[zeroing].set_successors(&[rest]);
    let start = finish(region, zeroing, start);

    copy_ops(region, body, false);
    finish(region, rest, start);
    // What is left behind belongs to no block, and must mean nothing.
    region.ops[old].fill(jump);
}

fn append(region: &mut Region, block: BlockId, op: Op, class: Class) -> Value {
    let result = region[block].new_temp(class);
    region.ops.push(op.with_result(result));
    result
}

/// Appends either the zeroing stores of a range, or all the rest.
fn copy_ops(region: &mut Region, range: std::ops::Range<usize>, takes_stores: bool) {
    for index in range {
        let op = region.ops[index];
        if accessed_register(&op).is_some() == takes_stores {
            region.ops.push(op);
        }
    }
}

/// Gives a block the operations from `start` on, and returns where the next block's begin.
fn finish(region: &mut Region, block: BlockId, start: usize) -> usize {
    region[block].ops = start as u32..region.ops.len() as u32;
    region.ops.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::testing::{Conditions, Place, golden, interpret};
    use crate::ir::verify;

    /// The interpreter makes up the bits of what is known, so a skipped zeroing leaves no store.
    #[test]
    fn a_register_is_zeroed_unless_it_is_known_to_be() {
        golden("ir/passes/golden/zeroing.ir", |before| {
            let (mut after, mut graph) = (before.clone(), Graph::default());
            test_before_zeroing(&mut after, &mut graph);
            assert_eq!(verify(&after), Ok(()));
            let mut skips = 0;
            for seed in 0..32 {
                let [expected, mut actual] = [&before, &after]
                    .map(|region| interpret(region, Conditions::default(), seed).pop().unwrap());
                if let Some(known) = actual.stored.remove(&Place::Granule(KNOWN_ZERO)) {
                    let wanted = zeroed_registers(&before, BlockId::ENTRY).unwrap();
                    assert_eq!(known as u32 & wanted, wanted);
                } else if actual.stored.is_empty() {
                    (skips, actual.stored) = (skips + 1, expected.stored.clone());
                }
                assert_eq!(actual, expected);
            }
            assert_eq!(skips > 0, after.order.len() > before.order.len());
            format!("{after:#}")
        });
    }
}
