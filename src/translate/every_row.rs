//! Words of every row of the table of encodings go through both back ends, on the newest CPU.
//!
//! `random_code.rs` has only a Neoverse N1's instructions. These are short runs whose registers
//! collide and often hold constants, since a back end has special cases for both.

use fastrand::Rng;

use super::{CodeSource, Options, Profile, Request, Scope, Translator};
use crate::address::GuestAddr;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::decode::{self, Pattern, Word};
use crate::guest::model::CpuModel;
use crate::guest::scalable::VectorLength;
use crate::host::{Backend, arm64, x64};
use crate::ir::Mode;
use crate::regalloc::Policy;

const START: GuestAddr = GuestAddr(0x40_0000);

/// `movz` or `movn`, `adr`, `movi`, `ptrue` and `pfalse`, to one of the first two registers.
const CONSTANTS: [Pattern; 6] = [
    Pattern::new("1x0 100101 00 0000000000000000 0000x"),
    Pattern::new("1x0 100101 xx xxxxxxxxxxxxxxxx 0000x"),
    Pattern::new("000 10000 xxxxxxxxxxxxxxxxxxx 0000x"),
    Pattern::new("010 0111100000 000 1110 01 0000x 0000x"),
    Pattern::new("00100101 xx 011000 111000 11111 0 000x"),
    Pattern::new("00100101 00 011000 111001 000000 000x"),
];

/// Clearing these bits leaves the fields of Rm, Ra, Rn and Rd at 0 or 1.
const HIGH_REGISTER_BITS: u32 = 0b11110 << 16 | 0b11110 << 10 | 0b11110 << 5 | 0b11110;

struct Run {
    words: [Word; 4],
    uses_tags: bool,
}

impl Run {
    fn new(row: Pattern, rng: &mut Rng) -> Self {
        let fill = |pattern: Pattern, bits: u32| Word(bits & !pattern.mask | pattern.bits);
        let mut words = [(); 4].map(|()| fill(rng.choice(CONSTANTS).unwrap(), rng.u32(..)));
        let cleared = if rng.bool() { HIGH_REGISTER_BITS } else { 0 };
        words[3] = fill(row, rng.u32(..) & !cleared);
        Self { words, uses_tags: rng.u8(..8) == 0 }
    }
}

impl CodeSource for Run {
    fn word(&self, pc: GuestAddr) -> Option<Word> {
        self.words.get(((pc - START) / INSTRUCTION_BYTES) as usize).copied()
    }

    fn uses_tags(&self, _: GuestAddr) -> bool {
        self.uses_tags
    }
}

impl Profile for Run {
    fn runs(&self, _: GuestAddr) -> u32 {
        1000
    }

    fn outcomes(&self, _: GuestAddr) -> [u32; 2] {
        [1000; 2]
    }

    fn starts_region(&self, _: GuestAddr) -> bool {
        false
    }
}

/// The translator checks its own IR and allocation. Most fields of a host instruction are filled in
/// without a check, so the code must also disassemble.
fn translates_every_row<B: Backend>() {
    let disassembler = B::disassembler().unwrap();
    let max = CpuModel::named("max").unwrap();
    let mut translators = Vec::new();
    for length in [VectorLength::SHORTEST, VectorLength::at_most(32)] {
        for host_features in [None, Some("baseline".into())] {
            let cpu = max.with_lengths(Some(length), None);
            let options =
                Options { cpu, policy: Policy::LastUse, host_features, counts_spills: false };
            translators.push(Translator::<B>::new(&options).unwrap());
        }
    }
    let mut rng = Rng::with_seed(1);
    for row in decode::patterns() {
        for _ in 0..crate::fuzz::cases(8) {
            let (run, is_optimized) = (Run::new(row, &mut rng), rng.u8(..4) != 0);
            let request = Request {
                entry: START,
                mode: Mode::DEFAULT,
                scope: if is_optimized { Scope::Optimized(&run) } else { Scope::First },
                source: &run,
                relocatable: rng.bool(),
                precise_faults: rng.bool(),
            };
            let code = rng.choice(&mut translators).unwrap().translate(&request).code;
            // The first tier's code has literals between its stencils.
            if is_optimized {
                let bytes = &code.bytes[..code.literals_start as usize];
                let decoded = disassembler.disasm_all(bytes, 0).unwrap();
                let length: usize = decoded.iter().map(|instruction| instruction.len()).sum();
                assert_eq!(length, bytes.len(), "{:08x?} became\n{decoded}", run.words);
            }
        }
    }
}

#[test]
fn for_x86() {
    translates_every_row::<x64::Backend>();
}

#[test]
fn for_arm64() {
    translates_every_row::<arm64::Backend>();
}
