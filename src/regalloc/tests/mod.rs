//! The allocator is judged by the checker, and the checker by faults planted in right allocations.

mod golden;
mod planted;
mod random;

use fastrand::Rng;
use random::{FEWEST_REGISTERS, RandomMachine, random_region};

use super::{Allocation, Allocator, Machine, Policy, check};
use crate::ir::{FlagsPass, Graph, Liveness, Region, verify};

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
