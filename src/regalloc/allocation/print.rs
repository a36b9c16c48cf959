//! An allocation as text, for `dbt dump` and for golden tests.

use std::fmt::{self, Display};

use super::{Allocation, HostReg, Location, Step};
use crate::ir::Region;

impl Allocation {
    /// Each operation is followed by the location of its result, and then of each operand.
    pub fn display(&self, region: &Region, name: fn(HostReg) -> String) -> impl Display {
        fmt::from_fn(move |f| {
            for &block in &region.order {
                writeln!(f, "{block}:")?;
                for step in self.body(block) {
                    writeln!(f, "    {}", step_text(region, step, name))?;
                }
                for (edge, successor) in region[block].successors().iter().enumerate() {
                    for step in self.edge(block, edge) {
                        writeln!(f, "    to {successor}: {}", step_text(region, step, name))?;
                    }
                }
            }
            Ok(())
        })
    }
}

fn step_text(region: &Region, step: &Step, name: fn(HostReg) -> String) -> String {
    let place = |location: Location| match location {
        Location::Reg(reg) => name(reg),
        Location::Constant(value) => region.display_value(value).to_string(),
        other => format!("{other:?}"),
    };
    match *step {
        Step::Move { to, from, .. } => format!("{} <- {}", place(to), place(from)),
        Step::Op { index, result, args } => {
            let used = [result].into_iter().chain(args).filter(|used| *used != Location::None);
            let op = region.display_op(&region.ops[index as usize]).to_string();
            let places: Vec<_> = used.map(place).collect();
            format!("{op:<47} {}", places.join(", ")).trim_end().to_owned()
        }
    }
}
