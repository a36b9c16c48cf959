//! The allocator is judged by the checker, and the checker by faults planted in right allocations.

mod golden;
mod planted;
mod random;

use fastrand::Rng;
use random::{FEWEST_REGISTERS, RandomMachine, random_region};

use super::bound::least_traffic;
use super::traffic::Traffic;
use super::{Allocation, Allocator, Machine, Policy, check};
use crate::ir::testing::parse;
use crate::ir::{BlockId, FlagsPass, Graph, Liveness, Region, verify};

const POLICIES: [Policy; 3] = [Policy::LastUse, Policy::NonLocal, Policy::BlockLocal];

fn allocate(
    allocator: &mut Allocator,
    region: &Region,
    machine: &impl Machine,
    policy: Policy,
) -> Allocation {
    let (mut graph, mut liveness) = (Graph::default(), Liveness::default());
    graph.compute(region);
    liveness.compute(region);
    allocator.allocate(region, &graph, &liveness, machine, policy).clone()
}

fn random_case(seed: u64, registers: u8) -> (Region, RandomMachine) {
    let mut rng = Rng::with_seed(seed);
    let (mut region, machine) = (random_region(&mut rng), RandomMachine::new(&mut rng, registers));
    assert_eq!(verify(&region), Ok(()), "seed {seed}\n{region}");
    let mut graph = Graph::default();
    graph.compute(&region);
    FlagsPass::default().run(&mut region, &mut graph, |_, op| machine.clobbers_flags(op));
    assert_eq!(verify(&region), Ok(()), "seed {seed}, after the flags pass\n{region}");
    (region, machine)
}

fn random_graphs_are_allocated_rightly(registers: u8) {
    // One allocator serves every case, as it does in the translator.
    let mut allocator = Allocator::default();
    for seed in 0..crate::fuzz::cases(1000) {
        let (region, machine) = random_case(seed, registers);
        for policy in POLICIES {
            let allocation = allocate(&mut allocator, &region, &machine, policy);
            if let Err(error) = check(&region, &machine, &allocation) {
                let steps = allocation.display(&region, |reg| format!("{reg:?}"));
                panic!("seed {seed}, {policy:?}: {error}\n{region}\n{steps}");
            }
        }
    }
}

#[test]
fn random_graphs_with_the_fewest_registers() {
    random_graphs_are_allocated_rightly(FEWEST_REGISTERS);
}

#[test]
fn random_graphs_with_few_registers() {
    random_graphs_are_allocated_rightly(6);
}

#[test]
fn random_graphs_with_as_many_registers_as_x86() {
    random_graphs_are_allocated_rightly(13);
}

#[test]
fn random_graphs_with_as_many_registers_as_arm() {
    random_graphs_are_allocated_rightly(28);
}

#[test]
fn last_use_touches_memory_less_than_either_baseline() {
    let mut allocator = Allocator::default();
    let [last_use, non_local, block_local] = POLICIES.map(|policy| {
        let traffic = |seed| {
            let (region, machine) = random_case(seed, 13);
            let (spills, fills) =
                allocate(&mut allocator, &region, &machine, policy).spills_and_fills();
            spills + fills
        };
        (0..200).map(traffic).sum::<usize>()
    });
    assert!(
        last_use < non_local && non_local < block_local,
        "{last_use}, {non_local}, {block_local}"
    );
}

fn least_traffic_of(region: &Region, machine: &impl Machine) -> Vec<Traffic> {
    let mut liveness = Liveness::default();
    liveness.compute(region);
    least_traffic(region, &liveness, machine.convention())
}

#[test]
fn the_least_traffic_is_what_belady_would_have() {
    // With x0 and x1 resident, five values are live at once, on a machine that has room for four.
    let region = parse(
        "block0: 0x0
            t0 = Add.64 x0, x9
            t1 = Add.64 x0, 2
            t2 = Add.64 x0, 3
            t3 = Add.64 t0, t1
            x8 = Add.64 t2, t3
            Return",
    );
    let least = least_traffic_of(&region, &golden::Small::new());
    assert_eq!(least, [Traffic { spills: 2.0, fills: 2.0 }]);
}

/// A region of one block has only one trace, so there the bound is no estimate.
#[test]
fn no_allocation_has_less_than_the_least_traffic() {
    let (mut allocator, mut tried) = (Allocator::default(), 0);
    for seed in 0..crate::fuzz::cases(2000) {
        let (region, machine) = random_case(seed, 6);
        if region.order.len() == 1 {
            let allocation = allocate(&mut allocator, &region, &machine, Policy::LastUse);
            let real = Traffic::of(allocation.body(BlockId::ENTRY));
            let least = least_traffic_of(&region, &machine)[0];
            assert!(least.spills <= real.spills && least.fills <= real.fills, "seed {seed}");
            tried += 1;
        }
    }
    assert!(tried > 50, "{tried}");
}
