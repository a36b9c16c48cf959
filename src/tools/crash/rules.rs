//! The reports of `--strict`.

use crate::address::GuestAddr;
use crate::linux::{self, Rule};
use crate::tools::symbols::Symbols;

/// Names the rule, and the instruction at `pc` that broke it.
pub fn describe(pc: GuestAddr, rule: Rule) -> String {
    let rule = match rule {
        Rule::AlignedSp(sp) => {
            format!("sp must be a multiple of 16 in a load or store, and is {sp}")
        }
        Rule::AlignedAtomic { address, has_lse2 } => {
            let demand =
                if has_lse2 { "lie within 16 aligned bytes" } else { "be aligned to its size" };
            format!("an exclusive, ordered or atomic access must {demand}, and is at {address}")
        }
        Rule::AlignedPc => "pc must be a multiple of 4".into(),
        Rule::FlushedCode => {
            "changed code must be flushed before it runs (ic ivau, as in __builtin___clear_cache)"
                .into()
        }
    };
    let mut text = format!("dbt: --strict: {rule}\n  at {}\n", super::instruction_at(pc));
    text.extend(Symbols::new(linux::images()).locate(pc).map(|place| format!("  in {place}\n")));
    text
}
