//! Lowers floating point into the registers that only AVX-512 has, on any machine.

use fastrand::Rng;

use super::needs;
use crate::host::code::Code;
use crate::host::x64::Features;
use crate::host::x64::lower::samples::{assert_disassembles, lifted_operations};
use crate::host::x64::lower::{Buffers, Emitter, Placed};
use crate::host::x64::registers::convention;
use crate::ir::{Class, Effects, Family, FlagsForm, Mode, Op, Region, Value};
use crate::regalloc::{Constraints, HostReg, Location};

/// Few registers, so that operands and results often share one. They are high ones wherever those
/// are allowed.
fn place(rng: &mut Rng, op: Op, constraints: &Constraints) -> Placed {
    let mut locate = |value: Value| {
        if value.is_none() {
            return Location::None;
        }
        let low = HostReg::new(value.class(), rng.u8(6..9));
        let high = HostReg::new(Class::Vector, rng.u8(23..26));
        let goes_high = value.class() == Class::Vector
            && constraints.allowed.contains(high)
            && rng.u8(..4) != 0;
        Location::Reg(if goes_high { high } else { low })
    };
    let (result, args) = (locate(op.result), op.args.map(locate));
    let aux = rng.u16(..if op.has(Effects::READS_FLAGS) { FlagsForm::ALL.len() as u16 } else { 8 });
    Placed { op: Op { aux, ..op }, result, args }
}

/// The encoder refuses a high register in a form that has no EVEX.
#[test]
fn every_allowed_register_can_be_encoded_in_every_mode() {
    let (features, mut rng, mut buffers) = (Features::all(), Rng::with_seed(1), Buffers::default());
    let (convention, mut region) = (convention(features, true), Region::default());
    for op in lifted_operations(Family::Float) {
        for mode in (0..=u8::MAX).map(Mode::from_bits) {
            region.mode = mode;
            let Some(needs) = needs(&region, &op) else { continue };
            let (placed, mut code) = (place(&mut rng, op, &needs.constraints), Code::default());
            let mut emitter = Emitter::new(&mut buffers, &region, features, &convention, false);
            emitter.lower_float(&placed);
            emitter.end_run_with(&[], |_| {}, |_, _| {});
            emitter.asm.finish(&mut code);
            assert_disassembles(&code, (mode, placed));
        }
    }
}
