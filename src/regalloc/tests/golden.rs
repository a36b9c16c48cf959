//! What the allocator makes of small regions, on a machine with four registers of each class.

use super::allocate;
use crate::ir::testing::{golden, parse, random_region};
use crate::ir::{Class, Combine, FlagsPass, Graph, GuestReg, Hoist, Idioms, Op, Region, Value};
use crate::regalloc::*;

/// x0 and x1 are its residents. A second operand can be a constant or in memory.
pub struct Small(Convention);

impl Small {
    pub fn new() -> Self {
        let of_class = |class| (0..4).map(move |number| HostReg::new(class, number));
        let residents: Vec<_> = (0..2).map(GuestReg::x).zip(of_class(Class::Int)).collect();
        let registers = of_class(Class::Int).chain(of_class(Class::Vector)).collect();
        Self(Convention::new(registers, HostReg::new(Class::Int, 9), &residents))
    }
}

impl Machine for Small {
    fn convention(&self) -> &Convention {
        &self.0
    }

    fn constraints(&self, _: &Region, _: &Op) -> Constraints {
        let second = Operands::SECOND;
        Constraints {
            constants: second,
            memory: second,
            reuses: Operands::FIRST,
            ..Constraints::PLAIN
        }
    }

    fn stores_constant(&self, _: &Region, constant: Value) -> bool {
        constant.class() == Class::Int
    }
}

fn checked_allocation(region: &Region) -> Allocation {
    let machine = Small::new();
    let allocation = allocate(&mut Allocator::default(), region, &machine, Policy::LastUse);
    assert_eq!(check(region, &machine, &allocation), Ok(()), "{region:#}");
    allocation
}

#[test]
fn small_regions() {
    golden("regalloc/tests/golden.ir", |region| {
        checked_allocation(&region).display(&region, |reg| format!("{reg:?}")).to_string()
    });
}

/// These regions have locals, and temporaries that are read far from where they are set.
#[test]
fn optimized_regions_are_allocated_rightly() {
    for seed in 0..crate::fuzz::cases(500) {
        let (mut region, mut graph) = (parse(&random_region(seed)), Graph::default());
        graph.compute(&region);
        Combine::default().run(&mut region, Idioms::all());
        Hoist::default().run(&mut region, &mut graph);
        FlagsPass::default().run(&mut region, &mut graph, |_, _| true);
        checked_allocation(&region);
    }
}
