//! Each pass has golden cases, and must keep the meaning of those and of random regions.

use super::*;
use crate::ir::testing::{Conditions, Event, golden, interpret, parse, random_region};
use crate::ir::{Effects, Family, GuestSet, Op, Opcode, Region, verify};

/// As on x86, most integer operations and all tests of a register destroy the host's flags.
fn clobbers_flags(op: &Op) -> bool {
    use Opcode::*;
    match op.opcode {
        Move | Add | ShiftBy => false,
        AddCarry | SubCarry | ReadFlags | Atomic => true,
        Poll | BranchIfZero | BranchIfBitClear | Switch => true,
        opcode => opcode.family() == Family::Integer,
    }
}

fn graph_of(region: &Region) -> Graph {
    let mut graph = Graph::default();
    graph.compute(region);
    graph
}

fn combine(region: &mut Region) {
    Combine::default().run(region, Idioms::all());
}

fn hoist(region: &mut Region) {
    Hoist::default().run(region, &mut graph_of(region));
}

fn place_flags(region: &mut Region, is_exact: bool) {
    let (mut pass, mut graph) = (FlagsPass::default(), graph_of(region));
    pass.is_exact = is_exact;
    pass.run(region, &mut graph, |_, op| clobbers_flags(op));
}

fn liveness_of(region: &Region) -> Liveness {
    let mut liveness = Liveness::default();
    liveness.compute(region);
    liveness
}

/// What a safepoint must show.
#[derive(Clone, Copy, PartialEq)]
enum Faults {
    Exact,
    /// Dead registers and flags may be stale.
    Inexact,
}

const PLACED: Conditions = Conditions { clobbers_flags: Some(&clobbers_flags), liveness: None };

/// The first event at which two runs differ, as each has it.
fn difference(
    before: &Region,
    after: &Region,
    conditions: Conditions,
    faults: Faults,
) -> Option<(Option<Event>, Option<Event>)> {
    let events = |region, conditions, seed| {
        let events = interpret(region, conditions, seed).into_iter().map(|event| match faults {
            Faults::Inexact if !event.is_exit => Event { registers: vec![], flags: None, ..event },
            _ => event,
        });
        events.map(Some).chain([None])
    };
    let both =
        |seed| events(before, Conditions::default(), seed).zip(events(after, conditions, seed));
    (0..4).flat_map(both).find(|(expected, actual)| expected != actual)
}

#[track_caller]
fn assert_same(before: &Region, after: &Region, conditions: Conditions, faults: Faults) {
    assert_eq!(verify(after), Ok(()), "{before:#}\nbecame\n{after:#}");
    if let Some((expected, actual)) = difference(before, after, conditions, faults) {
        panic!("{before:#}\nbecame\n{after:#}\nwhich gives {actual:x?},\nnot {expected:x?}");
    }
}

fn random_regions() -> impl Iterator<Item = Region> {
    (0..crate::fuzz::cases(1500)).map(|seed| parse(&random_region(seed)))
}

/// Tries a pass on a golden file, and on random regions, of which it must change some.
fn check_rewrite(file: &str, conditions: Conditions, faults: Faults, pass: impl Fn(&mut Region)) {
    let rewritten = |before: &Region| {
        let mut after = before.clone();
        pass(&mut after);
        assert_same(before, &after, conditions, faults);
        after
    };
    golden(&format!("ir/passes/golden/{file}.ir"), |region| format!("{:#}", rewritten(&region)));
    let changed = random_regions().filter(|region| rewritten(region).ops != region.ops).count();
    assert!(changed >= 20, "the pass changed only {changed} regions");
}

#[test]
fn combining() {
    check_rewrite("combine", Conditions::default(), Faults::Exact, combine);
}

#[test]
fn hoisting() {
    check_rewrite("hoist", Conditions::default(), Faults::Exact, |region| {
        combine(region);
        hoist(region);
    });
}

#[test]
fn placing_flags() {
    check_rewrite("flags", PLACED, Faults::Inexact, |region| place_flags(region, false));
}

#[test]
fn placing_flags_for_exact_faults() {
    check_rewrite("exact_flags", PLACED, Faults::Exact, |region| place_flags(region, true));
}

/// Each reader takes the compare's operands back into four temporaries, of which a block has only
/// so many.
#[test]
fn placing_flags_for_very_many_readers() {
    let readers = "x1 = Xor.64 x1, x2\nx3 = Select.64 x3, x3 (Mi, Increment)\n".repeat(1100);
    let before = parse(&format!(
        "block0: 0x1000
            FloatCompare.64 v0, v1 false
            v0 = Move v2
            v1 = Move v2
            BranchIfBitClear.64 x0 0 -> block1 else block2
        block1: 0x2000
            {readers}
            Return
        block2: 0x8000, flags dead after
            Exit x0"
    ));
    let mut after = before.clone();
    place_flags(&mut after, false);
    assert_same(&before, &after, PLACED, Faults::Inexact);
}

#[test]
fn folding_in_the_builder() {
    check_rewrite("fold", Conditions::default(), Faults::Exact, |region| {
        *region = region.rebuilt()
    });
}

#[test]
fn finding_dead_code() {
    golden("ir/passes/golden/liveness.ir", |region| {
        let (liveness, mut text) = (liveness_of(&region), String::new());
        for &block in &region.order {
            text += &format!("{block}: dead on entry {:?}\n", !liveness.live_in(block));
            for index in region[block].op_range().filter(|index| liveness.op(*index).dead) {
                text += &format!("    dead: {}\n", region.display_op(&region.ops[index]));
            }
        }
        text
    });
    for mut region in random_regions() {
        for faults in [Faults::Inexact, Faults::Exact] {
            if faults == Faults::Exact {
                region.sites.iter_mut().for_each(|site| site.reads = GuestSet::ALL);
                region.blocks.iter_mut().for_each(|block| block.reads = GuestSet::ALL);
            }
            let liveness = Some(&liveness_of(&region));
            assert_same(&region, &region, Conditions { liveness, clobbers_flags: None }, faults);
        }
    }
}

#[test]
fn laying_out_blocks() {
    let layout = |region: &Region| Layout::default().compute(region, &graph_of(region)).to_vec();
    golden("ir/passes/golden/layout.ir", |region| {
        layout(&region).iter().map(|block| format!("{block}\n")).collect()
    });
    for region in random_regions() {
        let mut blocks = layout(&region);
        assert_eq!(blocks[0], region.order[0], "{region:#}");
        blocks.sort();
        assert_eq!(blocks, region.order, "{region:#}");
    }
}

#[test]
fn the_printed_form_reads_back() {
    for region in random_regions() {
        let again = parse(&format!("{region:#}"));
        assert_eq!((&again.ops, format!("{again:#}")), (&region.ops, format!("{region:#}")));
    }
}

#[test]
fn division_by_every_kind_of_constant() {
    let near_powers =
        (1..64).flat_map(|log| [-1, 0, 1].map(|by| (1u64 << log).wrapping_add_signed(by)));
    for divisor in near_powers.chain([7, 10, 641, 1_000_000_007, u64::MAX]) {
        let mut text = String::from("block0: 0x0\n");
        // The dividends are made up, and also at each edge where a reciprocal could err.
        let last_multiple = |most: u64| most / divisor * divisor;
        let edges =
            [u32::MAX >> 1, u32::MAX].map(u64::from).into_iter().chain([u64::MAX >> 1, u64::MAX]);
        let edges =
            edges.flat_map(|most| [most, !most, last_multiple(most), !last_multiple(most) | 1]);
        for edge in edges.flat_map(|edge| [edge, edge.wrapping_sub(1)]) {
            for (result, op) in ["DivSigned.32", "DivUnsigned.32", "DivSigned.64", "DivUnsigned.64"]
                .into_iter()
                .enumerate()
            {
                text += &format!("x{result} = {op} x9, {divisor:#x}\n");
            }
            text += &format!("Poll\nx9 = Move {edge:#x}\n");
        }
        let before = parse(&(text + "Return"));
        let mut after = before.clone();
        combine(&mut after);
        assert_same(&before, &after, Conditions::default(), Faults::Exact);
    }
}

/// Each fault is one that a pass could make, and must show in some random region.
#[test]
fn planted_faults_are_caught() {
    type Plant = fn(&mut Op);
    let plants: [(&str, Plant); 5] = [
        ("a lost save", |op| {
            if op.opcode == Opcode::SaveFlags {
                *op = Op::new(Opcode::Fence, op.ty, [], ());
            }
        }),
        ("wrong known flags", |op| op.detail ^= u32::from(op.opcode == Opcode::SaveKnownFlags)),
        ("a wrong sign", |op| op.detail ^= u32::from(op.opcode == Opcode::MulEvenLanes)),
        ("a wrong rotation", |op| op.detail |= u32::from(op.opcode == Opcode::VectorRotateLeft)),
        ("a moved access", |op| {
            op.detail ^= u32::from(op.has(Effects::ADDRESSED) && op.args[1].is_none())
        }),
    ];
    for (name, plant) in plants {
        let shows = |before: Region| {
            let mut after = before.clone();
            combine(&mut after);
            place_flags(&mut after, true);
            after.ops.iter_mut().for_each(plant);
            difference(&before, &after, PLACED, Faults::Exact).is_some()
        };
        assert!(random_regions().any(shows), "{name} went unseen");
    }
}
