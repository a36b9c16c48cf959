//! Runs the host code of every operation that the lifter makes, wherever its operands may be,
//! against `ir::eval`.

#![allow(unsafe_code)]

use fastrand::Rng;

use super::instructions::Source;
use super::{Earlier, Lowering, needs, ones_in};
use crate::host::code::Code;
use crate::host::context::Context;
use crate::host::x64::Features;
use crate::host::x64::encode::integer::{MOV, MOV_STORE, RET};
use crate::host::x64::encode::{Assembler, Gpr, Mem, Xmm};
use crate::host::x64::lower::samples::{assert_disassembles, lifted_operations};
use crate::host::x64::registers::{CONTEXT, CONTEXT_BIAS, VECTOR_SCRATCH, in_context};
use crate::ir::lanes::{Cipher, FPSR_QC};
use crate::ir::{Class, Detail, Family, GuestReg, Op, Opcode, Size, Type, eval};
use crate::regalloc::{Constraints, HostReg};

/// Few, so that operands and results often share one. The last needs AVX-512.
const VECTORS: [u8; 5] = [0, 1, 7, 12, 21];
const INTS: [u8; 2] = [Gpr::RSI.0, Gpr::R9.0];

fn vector_operations() -> Vec<Op> {
    let found = lifted_operations(Family::Vector);
    // These take two instructions.
    let round = found.iter().copied().find(|op| op.opcode == Opcode::AesRound).unwrap();
    let mixed_rounds =
        Cipher::ALL.iter().map(|cipher| Op { detail: (*cipher, true).pack(), ..round });
    // Only the combine pass makes these.
    let combined = crate::ir::testing::parse(
        "block0: 0x0
            v0 = DotPairs.32x4 v1, v2
            v0 = MulEvenLanes.64x2 v1, v2 Signed
            v0 = MulEvenLanes.64x2 v1, v2 Unsigned
            v0 = VectorRotateLeft.32x4 v1 7
            v0 = VectorRotateLeft.64x2 v1 41
            v0 = ShuffleIndices.8x8 v1
            v0 = ShuffleIndices.8x16 v1
            v0 = ShuffleBytes.8x16 v1, v2
            x0 = SignBits.8x16 v1
            Return",
    );
    let combined = combined.ops.into_iter().filter(|op| op.opcode.family() == Family::Vector);
    found.into_iter().chain(mixed_rounds).chain(combined).collect()
}

/// Lanes of one size, most of them at an edge: of the range, of half of it, or of the amounts that
/// shift.
fn edgy(rng: &mut Rng, ty: Type) -> u128 {
    let lane = [ty.lane().halved(), ty.lane(), ty.lane(), ty.lane().doubled()][rng.usize(..4)]
        .min(Size::D64);
    let (bits, is_tame) = (lane.bits(), rng.u8(..4) == 0);
    (0..128 / bits).fold(0, |vector, _| {
        let edge = [
            0,
            1 << (bits - 1),
            1 << rng.u32(..bits),
            u64::from(rng.u32(..=bits)),
            rng.u64(..),
            rng.u64(..),
        ];
        let value = edge[if is_tame { 3 } else { rng.usize(..edge.len()) }]
            .wrapping_add(rng.i64(-1..=1) as u64);
        vector << bits
            | u128::from(if rng.bool() { value } else { value.wrapping_neg() } & lane.mask())
    })
}

/// Where a register's value lies before and after a run.
fn home(class: Class, number: u8) -> GuestReg {
    if class == Class::Int { GuestReg::x(number.into()) } else { GuestReg::v(number.into()) }
}

fn memory(reg: GuestReg) -> Mem {
    in_context(Context::home_offset(reg))
}

/// An operation with its places chosen.
#[derive(Debug)]
struct Trial {
    op: Op,
    args: [Source; 3],
    /// Of the operands that are not constants.
    homes: [Option<GuestReg>; 3],
    result: u8,
}

impl Trial {
    fn new(rng: &mut Rng, mut op: Op, constraints: &Constraints, vectors: &[u8]) -> Self {
        let register = |rng: &mut Rng, class| {
            let numbers = if class == Class::Int { &INTS[..] } else { vectors };
            let allowed: Vec<_> = numbers
                .iter()
                .filter(|number| constraints.allowed.contains(HostReg::new(class, **number)))
                .collect();
            *allowed[rng.usize(..allowed.len())]
        };
        op.aux = rng.u16(..8);
        let (mut args, mut homes, in_memory) = ([Source::Literal(0); 3], [None; 3], rng.usize(..4));
        for (index, value) in op.args.into_iter().enumerate() {
            let class = value.class();
            (args[index], homes[index]) = if value.is_none() {
                op.aux |= 1 << index;
                continue;
            } else if index == in_memory && constraints.memory.has(index) {
                (Source::Rm(memory(home(class, 30)).into()), Some(home(class, 30)))
            } else if constraints.constants.has(index) && rng.u8(..4) == 0 {
                let bits = if rng.bool() { 0 } else { edgy(rng, op.ty) };
                (
                    Source::Literal(if op.is_clean(index) { bits & ones_in(op.ty) } else { bits }),
                    None,
                )
            } else {
                let number = register(rng, class);
                (Xmm(number).into(), Some(home(class, number)))
            };
        }
        Self { op, args, homes, result: register(rng, op.result.class()) }
    }

    /// A function of the biased context, which moves the registers from their homes and back.
    fn assemble(&self, features: Features, vectors: &[u8]) -> Code {
        let (mut asm, mut code, op) = (Assembler::default(), Code::default(), self.op);
        asm.op(MOV, Size::D64, Gpr::RDX, CONTEXT);
        asm.op(MOV, Size::D64, CONTEXT, Gpr::RDI);
        for number in vectors.iter().copied().chain(VECTOR_SCRATCH.map(|reg| reg.0)) {
            asm.vector_move(Xmm(number), memory(home(Class::Vector, number)));
        }
        INTS.iter().for_each(|number| {
            asm.op(MOV, Size::D64, Gpr(*number), memory(home(Class::Int, *number)))
        });
        Lowering {
            asm: &mut asm,
            features,
            op,
            lane: op.ty.lane(),
            args: self.args,
            result: Xmm(self.result),
            earlier: Earlier::default(),
        }
        .lower();
        vectors.iter().for_each(|number| {
            asm.vector_store(Size::Q128, memory(home(Class::Vector, *number)), Xmm(*number))
        });
        INTS.iter().for_each(|number| {
            asm.op(MOV_STORE, Size::D64, Gpr(*number), memory(home(Class::Int, *number)))
        });
        asm.op(MOV, Size::D64, CONTEXT, Gpr::RDX);
        asm.fixed(RET);
        asm.finish(&mut code);
        code
    }
}

fn each_trial(features: Features, placements: u64, mut visit: impl FnMut(&mut Rng, &Trial, Code)) {
    let vectors = &VECTORS[..if features.contains(Features::AVX512) { 5 } else { 4 }];
    let mut rng = Rng::with_seed(1);
    for op in vector_operations() {
        let Some(needs) = needs(features, &op) else { continue };
        for _ in 0..placements {
            let trial = Trial::new(&mut rng, op, &needs.constraints, vectors);
            visit(&mut rng, &trial, trial.assemble(features, vectors));
        }
    }
}

/// The encoder refuses a high register in a form that has no EVEX.
#[test]
fn every_allowed_register_can_be_encoded() {
    each_trial(Features::all(), 4, |_, trial, code| assert_disassembles(&code, trial));
}

#[cfg(target_arch = "x86_64")]
fn agrees_with_evaluation(features: Features) {
    use crate::guest::state::CpuState;
    // SAFETY: all zeros is a valid context.
    let mut context = unsafe { Box::<Context>::new_zeroed().assume_init() };
    each_trial(features, crate::fuzz::cases(12), |rng, trial, code| {
        let mut pages = memmap2::MmapMut::map_anon(code.bytes.len()).unwrap();
        pages.copy_from_slice(&code.bytes);
        let pages = pages.make_exec().unwrap();
        // SAFETY: the code is a System V function of one pointer, as `assemble` wrote it.
        let function: unsafe extern "C" fn(*mut u8) =
            unsafe { std::mem::transmute(pages.as_ptr()) };
        let op = &trial.op;
        context.cpu.v = std::array::from_fn(|_| rng.u128(..));
        for _ in 0..16 {
            let state = &mut context.cpu;
            state.fpsr = if rng.u8(..4) == 0 { FPSR_QC.into() } else { 0 };
            for (index, reg) in
                trial.homes.iter().enumerate().filter_map(|(index, reg)| Some((index, (*reg)?)))
            {
                let is_clean = (0..3)
                    .any(|other| trial.homes[other] == trial.homes[index] && op.is_clean(other));
                let bits = edgy(rng, op.ty) & if is_clean { ones_in(op.ty) } else { u128::MAX };
                set(state, reg, bits);
            }
            let args = std::array::from_fn(|index| match (trial.args[index], trial.homes[index]) {
                (_, Some(reg)) if reg.class() == Class::Int => state.x[reg.number()].into(),
                (_, Some(reg)) => state.v[reg.number()],
                (Source::Literal(bits), _) => bits,
                _ => unreachable!("only a constant has no home"),
            });
            let (mut expected, mut fpsr) = (state.clone(), state.fpsr as u32);
            set(
                &mut expected,
                home(op.result.class(), trial.result),
                eval::evaluate(op, args, 0, &mut fpsr),
            );
            expected.fpsr = fpsr.into();
            // SAFETY: the code touches only the context.
            unsafe {
                function((&raw mut *context).cast::<u8>().wrapping_offset(CONTEXT_BIAS as isize))
            };
            let state = &context.cpu;
            let result = |state: &CpuState| (state.v[usize::from(trial.result)], state.fpsr);
            assert!(
                *state == expected,
                "{trial:x?} of {args:x?}: {:x?}, not {:x?}",
                result(state),
                result(&expected)
            );
        }
    });

    fn set(state: &mut CpuState, reg: GuestReg, bits: u128) {
        match reg.class() {
            Class::Int => state.x[reg.number()] = bits as u64,
            Class::Vector => state.v[reg.number()] = bits,
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_floor_agrees_with_evaluation() {
    agrees_with_evaluation(Features::empty());
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_hosts_extensions_agree_with_evaluation() {
    agrees_with_evaluation(Features::available().unwrap());
}

/// Tries each operation at every width that the back end offers for it.
#[cfg(target_arch = "x86_64")]
fn wide_forms_agree_with_evaluation(features: Features) {
    use crate::ir::WideHost;
    let vectors = &VECTORS[..if features.contains(Features::AVX512) { 5 } else { 4 }];
    // SAFETY: all zeros is a valid context.
    let mut context = unsafe { Box::<Context>::new_zeroed().assume_init() };
    let mut rng = Rng::with_seed(1);
    // Each register comes from four granules of the context, and the result goes back to those.
    let place = |number: usize| in_context(Context::granule_offset(4 * number as u32));
    let sizes = |op: Op| {
        [2, 4]
            .into_iter()
            .filter(move |size| *size <= features.most_granules(&op))
            .map(move |size| (op, size as usize))
    };
    for (narrow, granules) in vector_operations().into_iter().flat_map(sizes) {
        let wide = Op { ty: narrow.ty.times(granules), ..narrow };
        let constraints = needs(features, &wide).unwrap().constraints;
        for _ in 0..crate::fuzz::cases(4) {
            let Trial { op, args, homes, result } =
                Trial::new(&mut rng, wide, &constraints, vectors);
            let args =
                args.map(|arg| if arg.is_memory() { Source::Rm(place(30).into()) } else { arg });
            let (mut asm, mut code) = (Assembler::default(), Code::default());
            asm.op(MOV, Size::D64, Gpr::RDX, CONTEXT);
            asm.op(MOV, Size::D64, CONTEXT, Gpr::RDI);
            asm.set_granules(granules);
            vectors
                .iter()
                .for_each(|number| asm.vector_move(Xmm(*number), place((*number).into())));
            let (lane, earlier) = (op.ty.lane(), Earlier::default());
            Lowering { asm: &mut asm, features, op, lane, args, result: Xmm(result), earlier }
                .lower();
            asm.vector_store(Size::Q128, place(31), Xmm(result));
            asm.zero_upper_granules();
            asm.op(MOV, Size::D64, CONTEXT, Gpr::RDX);
            asm.fixed(RET);
            asm.finish(&mut code);

            let (mut expected, mut fpsr) = (Vec::new(), 0);
            for granule in 0..granules {
                for reg in homes.into_iter().flatten() {
                    let is_clean =
                        (0..3).any(|other| homes[other] == Some(reg) && op.is_clean(other));
                    context.granules[4 * reg.number() + granule] =
                        edgy(&mut rng, op.ty) & if is_clean { ones_in(op.ty) } else { u128::MAX };
                }
                let operands = std::array::from_fn(|index| match (args[index], homes[index]) {
                    (Source::Literal(bits), _) => bits,
                    (_, reg) => context.granules[4 * reg.unwrap().number() + granule],
                });
                expected.push(eval::evaluate(&narrow, operands, 0, &mut fpsr));
            }
            context.cpu.fpsr = 0;
            let mut pages = memmap2::MmapMut::map_anon(code.bytes.len()).unwrap();
            pages.copy_from_slice(&code.bytes);
            let pages = pages.make_exec().unwrap();
            // SAFETY: the code is a System V function of one pointer, and touches only the context.
            unsafe {
                let function: unsafe extern "C" fn(*mut u8) = std::mem::transmute(pages.as_ptr());
                function((&raw mut *context).cast::<u8>().wrapping_offset(CONTEXT_BIAS as isize));
            }
            let actual = (&context.granules[4 * 31..][..granules], context.cpu.fpsr);
            assert_eq!(actual, (&expected[..], fpsr.into()), "{op:?} of {args:x?} in {result}");
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn wide_operations_agree_with_evaluation() {
    wide_forms_agree_with_evaluation(Features::empty());
    wide_forms_agree_with_evaluation(Features::available().unwrap());
}
