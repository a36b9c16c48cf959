//! What words lift to, which are refused, and whether each row tells the truth about its effects.
//! The results of instructions are compared with QEMU's in `guest-tests`.

use super::Undefined;
use super::table::ROWS;
use crate::address::GuestAddr;
use crate::guest::branch::Flow;
use crate::guest::decode::{Instruction, Word, decode};
use crate::guest::encoding::{Effects, Row};
use crate::guest::model::{CpuModel, MODELS};
use crate::guest::scalable::VectorLength;
use crate::ir::{self, Builder, GuestReg, Mode, Op, Opcode, Trap, Type, verify};

const PC: GuestAddr = GuestAddr(0x40_1234);

/// Builds a region of one instruction, and gives its trap.
fn lift(
    ir: &mut Builder,
    cpu: &CpuModel,
    word: u32,
) -> Result<Option<(Trap, GuestAddr)>, Undefined> {
    ir.begin_region(PC, Mode::DEFAULT, false);
    let block = ir.new_block(PC, 1.0);
    ir.begin_block(block, false);
    let (instruction, mut trap) = (decode(Word(word), cpu), None);
    let flow = instruction.flow(PC);
    match flow {
        Flow::Next | Flow::Stop => trap = instruction.lift(ir, cpu, PC),
        Flow::Branch(test, _) => {
            let (branch, _) = instruction.test(ir, cpu, PC, test);
            ir.end_block(branch, &[]);
            return Ok(None);
        }
        Flow::JumpTo { .. } | Flow::CallTo { .. } | Flow::Return => {
            _ = instruction.target(ir, cpu, PC)
        }
        Flow::Jump(_) | Flow::Call(_) => {}
    }
    if !matches!(flow, Flow::Next | Flow::Stop) {
        if matches!(flow, Flow::Call(_) | Flow::CallTo { .. }) {
            ir.write(GuestReg::LINK, ir::Value::ZERO);
        }
        ir.end_instruction();
    }
    ir.end_block(Op::new(Opcode::Return, Type::I64, [], ()), &[]);
    if matches!(trap, Some((Trap::Undefined, _))) { Err(Undefined) } else { Ok(trap) }
}

/// What a word's IR does, or `None` if it is undefined.
fn lifted_effects(ir: &mut Builder, word: Word) -> Option<Effects> {
    let trap = lift(ir, &CpuModel::EVERYTHING, word.0).ok()?;
    let (block, ops) = (&ir.region.blocks[0], &ir.region.ops);
    let any = |effect| ops.iter().any(|op| op.has(effect));
    let first_on_flags =
        ops.iter().find(|op| op.has(ir::Effects::READS_FLAGS | ir::Effects::WRITES_FLAGS));
    Some(Effects {
        reads: block.reads,
        writes: block.writes,
        reads_flags: first_on_flags.is_some_and(|op| op.has(ir::Effects::READS_FLAGS)),
        sets_flags: any(ir::Effects::WRITES_FLAGS),
        may_trap: trap.is_some() || any(ir::Effects::SAFEPOINT),
    })
}

/// Compares what `claim` declares with the IR of some words of `row`.
fn check_effects(row: &'static Row, claim: &'static Row, ir: &mut Builder) -> Result<(), String> {
    let mut rng = fastrand::Rng::with_seed(row.pattern.bits.into());
    let words = (0..crate::fuzz::cases(300))
        .map(|_| Word(rng.u32(..) & !row.pattern.mask | row.pattern.bits));
    let (mut is_reached, mut most_seen, mut most_declared) = (false, 0, 0);
    let reads = |effects: Effects| effects.reads.len() + usize::from(effects.reads_flags);
    for word in words.filter(|word| decode(*word, &CpuModel::EVERYTHING).row == row) {
        let instruction = Instruction { word, row: claim };
        let declared = instruction.effects();
        let is_true = match lifted_effects(ir, word) {
            None => declared.may_trap,
            Some(seen) => {
                most_seen = most_seen.max(reads(seen));
                (seen.reads - declared.reads).is_empty()
                    && seen.writes == declared.writes
                    && seen.reads_flags <= declared.reads_flags
                    && seen.sets_flags == declared.sets_flags
                    && seen.may_trap <= declared.may_trap
            }
        };
        if !is_true {
            return Err(format!("{:08x} declares {declared:?} but is\n{}", word.0, ir.region));
        }
        is_reached = true;
        most_declared = most_declared.max(reads(declared));
    }
    match (is_reached, most_seen == most_declared) {
        (false, _) => Err(format!("earlier rows hide {:08x?}", row.pattern)),
        (_, false) => Err(format!("{:08x?} declares a read that no word makes", row.pattern)),
        (true, true) => Ok(()),
    }
}

#[test]
fn every_row_declares_the_effects_of_its_ir() {
    let mut ir = Builder::default();
    let wrong: Vec<_> =
        ROWS.iter().filter_map(|row| check_effects(row, row, &mut ir).err()).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_row_lifts_to_sound_ir_at_the_shortest_and_the_longest_length() {
    let (mut rng, mut ir, max) =
        (fastrand::Rng::with_seed(1), Builder::default(), CpuModel::named("max").unwrap());
    for length in [VectorLength::SHORTEST, VectorLength::LONGEST] {
        let cpu = max.with_lengths(Some(length), None);
        for row in ROWS.iter().flat_map(|row| [row; 8]) {
            let word = rng.u32(..) & !row.pattern.mask | row.pattern.bits;
            if decode(Word(word), cpu).flow(PC) == Flow::Next && lift(&mut ir, cpu, word).is_ok() {
                assert_eq!(verify(&ir.region), Ok(()), "{word:08x}\n{}", ir.region);
            }
        }
    }
}

#[test]
fn a_wrong_claim_of_effects_is_caught() {
    use crate::guest::encoding::Trait::{self, ReadsFlags, SetsFlags};
    let adcs = decode(Word(0xba02_0020), CpuModel::DEFAULT).row;
    let holds = |diagram, traits: &[Trait]| {
        let claim = Box::leak(Box::new(Row::new(diagram, adcs.feature).with(traits)));
        check_effects(adcs, claim, &mut Builder::default()).is_ok()
    };
    assert!(holds("x01 11010000 X 000000 X =X", &[ReadsFlags, SetsFlags]));
    assert!(!holds("x01 11010000 X 000000 X =X", &[SetsFlags]));
    assert!(!holds("x01 11010000 X 000000 X =X", &[ReadsFlags]));
    for registers in ["xxxxx 000000 X =X", "X 000000 X X", "X 000000 X +X", "X 000000 X =S"] {
        assert!(!holds(format!("x01 11010000 {registers}").leak(), &[ReadsFlags, SetsFlags]));
    }
}

fn text_on(cpu: &'static CpuModel, word: u32) -> Result<String, Undefined> {
    let mut ir = Builder::default();
    lift(&mut ir, cpu, word)?;
    let (_, ops) = ir.region.ops.split_last().unwrap();
    Ok(ops.iter().map(|op| ir.region.display_op(op).to_string()).collect::<Vec<_>>().join("; "))
}

#[track_caller]
fn lifts_to(word: u32, expected: &str) {
    assert_eq!(text_on(CpuModel::DEFAULT, word).as_deref(), Ok(expected), "{word:08x}");
}

#[track_caller]
fn all_refused(words: &[u32]) {
    for &word in words {
        assert_eq!(text_on(CpuModel::DEFAULT, word), Err(Undefined), "{word:08x}");
    }
}

#[test]
fn an_alias_is_one_operation() {
    lifts_to(0xaa0103e0, "x0 = Move x1"); // mov x0, x1
    lifts_to(0x910003fd, "x29 = Move sp"); // mov x29, sp
    lifts_to(0x2a0103e0, "x0 = Modify.64 x1 Uxtw 0"); // mov w0, w1
    lifts_to(0x12800000, "x0 = Move 0xffffffff"); // mov w0, #-1
    lifts_to(0xd37df020, "x0 = Modify.64 x1 Lsl 3"); // lsl x0, x1, #3
    lifts_to(0x53001c20, "x0 = Modify.32 x1 Uxtb 0"); // uxtb w0, w1
    lifts_to(0x93407c20, "x0 = Modify.64 x1 Sxtw 0"); // sxtw x0, w1
    lifts_to(0x937e7c20, "x0 = Modify.64 x1 Sxtw 2"); // sbfiz x0, x1, #2, #32
    lifts_to(0x93c11420, "x0 = Modify.64 x1 Ror 5"); // ror x0, x1, #5
    lifts_to(0xeb01001f, "Compare.64 x0, x1"); // cmp x0, x1
    lifts_to(0x7200001f, "Test.32 x0, 1"); // tst w0, #1
    lifts_to(0x9b027c20, "x0 = Mul.64 x1, x2"); // mul x0, x1, x2
    lifts_to(0x1a9f17e0, "x0 = Select.32 0, 0 (Ne, Increment)"); // cset w0, eq
}

#[test]
fn a_base_register_changes_only_after_the_last_access() {
    // ldp x29, x30, [sp], #16
    lifts_to(0xa8c17bfd, "x29 = Load.64 [sp]; x30 = Load.64 [sp + 8]; sp = Add.64 sp, 16");
    // ldp x0, x1, [x0]
    lifts_to(0xa9400400, "t0 = Load.64 [x0]; x1 = Load.64 [x0 + 8]; x0 = Move t0");
}

#[test]
fn a_moved_base_is_told_from_a_loaded_one() {
    let base = |word| decode(Word(word), CpuModel::DEFAULT).written_back();
    assert_eq!(base(0xf8408401), Some(GuestReg::x(0))); // ldr x1, [x0], #8
    assert_eq!(base(0xa8c17bfd), Some(GuestReg::SP)); // ldp x29, x30, [sp], #16
    assert_eq!(base(0xf9400000), None); // ldr x0, [x0]
    assert_eq!(base(0xc8a07c01), None); // cas x0, x1, [x0]
    assert_eq!(base(0x910043ff), None); // add sp, sp, #16
}

#[test]
fn under_lse2_a_pair_of_words_is_one_access() {
    let text = |word| text_on(CpuModel::named("neoverse-v1").unwrap(), word).unwrap();
    // ldp w0, w1, [x2], and stp w0, w1, [x2]
    assert_eq!(
        text(0x29400440),
        "t0 = Load.64 [x2]; x0 = Modify.64 t0 Uxtw 0; x1 = Modify.64 t0 Lsr 32"
    );
    assert!(text(0x29000440).ends_with("; Store.64 [x2], t0"), "{}", text(0x29000440));
}

#[test]
fn msr_keeps_all_of_its_register_number() {
    lifts_to(0xd51bd053, "StoreState.64 x19 Tpidr");
}

#[test]
fn every_hint_does_nothing() {
    (0..128).for_each(|hint| lifts_to(0xd503201f | hint << 5, ""));
}

#[test]
fn a_shifted_uxtw_is_an_extension() {
    lifts_to(0x8b224882, "x2 = Add.64 x4, x2 Uxtw 2");
}

#[test]
fn undefined_words_that_the_decoder_accepts_are_refused() {
    all_refused(&[0x4ac0b127, 0x4ee29fbf, 0x52c00000, 0x32800000]);
}

#[test]
fn every_vector_or_float_word_that_lifts_is_known_to_the_disassembler() {
    use capstone::arch::{BuildsCapstone, arm64::ArchMode};
    let capstone = capstone::Capstone::new().arm64().mode(ArchMode::Arm).build().unwrap();
    let is_known = |word: u32| {
        capstone.disasm_count(&word.to_le_bytes(), 0, 1).is_ok_and(|found| !found.is_empty())
    };
    let mut ir = Builder::default();
    let words = (0..1 << 22).map(|high| high << 10).filter(|word| word >> 25 & 7 == 7);
    let lifted = words.filter(|word| lift(&mut ir, CpuModel::DEFAULT, *word).is_ok());
    let unknown: Vec<_> = lifted.filter(|word| !is_known(*word)).collect();
    assert!(unknown.is_empty(), "{unknown:08x?}");
}

#[test]
fn privileged_and_newer_instructions_are_refused() {
    // hvc, hlt, tlbi vmalle1, dc ivac, msr daifset, mrs sctlr_el1, msr tpidrro_el0, mrs cntpct_el0
    all_refused(&[
        0xd4000002, 0xd4400020, 0xd508871f, 0xd5087621, 0xd50342df, 0xd5381003, 0xd51bd063,
        0xd53be020,
    ]);
    // sb, cfinv, pacia, ldapur, ldraa, stgp, irg
    all_refused(&[
        0xd50330ff, 0xd500401f, 0xdac10020, 0xd9400020, 0xf8200420, 0x69000440, 0x9adf1020,
    ]);
}

#[test]
fn some_instructions_need_the_engine() {
    let trap = |word| lift(&mut Builder::default(), CpuModel::DEFAULT, word).unwrap();
    assert_eq!(trap(0xd4000001), Some((Trap::Syscall, PC + 4)));
    assert_eq!(trap(0xd42000e0), Some((Trap::Breakpoint(7), PC)));
    assert_eq!(trap(0xd50b7520), Some((Trap::InvalidateCode, PC + 4)));
    assert_eq!(trap(0xd51b4400), Some((Trap::SwitchMode, PC + 4)));
}

#[test]
fn random_words_lift_to_sound_ir_or_are_refused() {
    let (mut rng, mut ir, mut lifted) = (fastrand::Rng::with_seed(1), Builder::default(), 0);
    let words = crate::fuzz::cases(2_000_000);
    for _ in 0..words {
        let (word, cpu) = (rng.u32(..), &MODELS[rng.usize(..2)]);
        if decode(Word(word), cpu).flow(PC) == Flow::Next && lift(&mut ir, cpu, word).is_ok() {
            assert_eq!(verify(&ir.region), Ok(()), "{word:08x}\n{}", ir.region);
            lifted += 1;
        }
    }
    assert!((words / 5..words / 3).contains(&lifted), "{lifted} of {words}");
}
