//! What discovery makes of small pieces of code.

use expect_test::expect;

use super::*;
use crate::ir::{Block, GuestReg, GuestSet, Region};

const START: GuestAddr = GuestAddr(0x1000);

/// Every block of it has run this often, and every branch has gone both ways.
struct Listing<'a>(&'a [u32], u32);

impl CodeSource for Listing<'_> {
    fn word(&self, pc: GuestAddr) -> Option<Word> {
        self.0.get(((pc - START) / INSTRUCTION_BYTES) as usize).copied().map(Word)
    }

    fn is_constant(&self) -> bool {
        true
    }
}

impl Profile for Listing<'_> {
    fn runs(&self, _: GuestAddr) -> u32 {
        self.1
    }

    fn outcomes(&self, _: GuestAddr) -> [u32; 2] {
        [self.1; 2]
    }

    /// An indirect call at the start has always gone to the instruction after the next.
    fn favourite(&self, pc: GuestAddr) -> Option<Favourite> {
        (pc == START).then_some(Favourite { distance: 8, hits: self.1, runs: self.1 })
    }

    fn starts_region(&self, _: GuestAddr) -> bool {
        true
    }
}

impl Listing<'_> {
    fn region_at(&self, index: u64) -> Region {
        let request = Request {
            entry: START + index * INSTRUCTION_BYTES,
            mode: Mode::DEFAULT,
            scope: Scope::Optimized(self),
            source: self,
            relocatable: true,
            precise_faults: false,
        };
        let mut builder = Builder::default();
        Discovery::default().build(&request, self, CpuModel::DEFAULT, &mut builder);
        builder.region
    }
}

const NOP: u32 = Word::NOP.0;
const RET: u32 = 0xd65f_03c0;

const SWITCH: [u32; 11] = [
    NOP,
    0x7100_081f, // cmp w0, #2
    0x5400_00e8, // b.hi, to the ret
    0x1000_00e2, // adr x2, the table
    0x3860_4841, // ldrb w1, [x2, w0, uxtw]
    0x1000_0062, // adr x2, the first case
    0x8b21_8841, // add x1, x2, w1, sxtb #2
    0xd61f_0020, // br x1
    0x5280_00e0, // mov w0, #7
    RET,
    0x0001_0001, // the table
];

#[test]
fn a_hot_jump_table_starts_a_region_and_becomes_a_switch() {
    let listing = Listing(&SWITCH, 1000);
    expect![[r#"
        block0: 0x1000, runs 1.00
            Poll
            Exit @0x1004
    "#]]
    .assert_eq(&listing.region_at(0).to_string());
    expect![[r#"
        block0: 0x1004, runs 1.00
            Poll
            Compare.32 x0, 2
            BranchIf Hi -> block1 else block2
        block2: 0x100c, runs 0.50
            x2 = Move @0x1028
            Switch.32 x0 -> block4, block5, block4 else block3
        block5: 0x1010, runs 0.25
            x1 = Move 0
            x2 = Move @0x1020
            x1 = Move @0x1020
            x0 = Move 7
            Jump -> block1
        block4: 0x1010, runs 0.25
            x1 = Move 1
            x2 = Move @0x1020
            x1 = Move @0x1024
            Jump -> block1
        block3: 0x1010, runs 0.00
            x1 = Load.8 [x2 + x0 Uxtw 0]
            x2 = Move @0x1020
            x1 = Add.64 @0x1020, x1 Sxtb 2
            Exit x1
        block1: 0x1024, runs 1.00
            Return
    "#]]
    .assert_eq(&listing.region_at(1).to_string());
}

#[test]
fn a_cold_jump_table_is_left_to_the_lookup() {
    assert!(!Listing(&SWITCH, 1).region_at(1).to_string().contains("Switch"));
}

#[test]
fn an_inlined_function_that_reloads_x30_tests_where_it_returns() {
    const CODE: [u32; 4] = [
        0x9400_0002, // bl, past the next
        RET,
        0xf940_03fe, // ldr x30, [sp]
        RET,
    ];
    expect![[r#"
        block0: 0x1000, runs 1.00
            Poll
            x30 = Move @0x1004
            x30 = Load.64 [sp]
            BranchIfEqual.64 x30, @0x1004 -> block1 else block2
        block1: 0x100c, runs 1.00
            Return
        block2: 0x100c, runs 0.00
            Exit x30
    "#]]
    .assert_eq(&Listing(&CODE, 1000).region_at(0).to_string());
    assert!(Listing(&CODE, 100).region_at(0).to_string().contains("Call"));
}

/// Packed code may roll back to the start of its block, and run that unfolded.
#[test]
fn a_block_keeps_the_operands_of_an_instruction_that_was_folded_away() {
    const BLR_X9: u32 = 0xd63f_0120;
    let keeps = |region: Region, index: u64, number: u32| {
        let pc = START + index * INSTRUCTION_BYTES;
        let is_folded = |block: &&Block| block.pc == pc && block.frequency > 0.1;
        let mut blocks = region.blocks.iter().skip(1).filter(is_folded).peekable();
        blocks.peek().is_some() && blocks.all(|block| block.reads.contains(GuestReg::x(number)))
    };
    assert!(keeps(Listing(&SWITCH, 1000).region_at(1), 4, 2));
    assert!(keeps(Listing(&[BLR_X9, RET, NOP, RET], 1000).region_at(0), 0, 9));
}

/// The registers that are dead after a jump to this code.
fn dead_before(code: &[u32]) -> GuestSet {
    const JUMP_TO_NEXT: u32 = Word::BRANCH.0 + 1;
    Listing(&[&[JUMP_TO_NEXT], code].concat(), 1).region_at(0).blocks[0].dead_after
}

#[test]
fn a_register_is_dead_only_if_every_path_overwrites_it_unread() {
    const SET_X9: u32 = 0xd280_0009; // mov x9, #0
    const READ_X9: u32 = 0xf900_0009; // str x9, [x0]
    const SKIP_ONE: u32 = 0xb400_0040; // cbz x0, past the next
    const CALL: u32 = 0x9400_0003; // bl, past the next two
    const ISB: u32 = 0xd503_3fdf;
    let [x9, x30] = [9, 30].map(|number| GuestSet::of(GuestReg::x(number)));
    for (code, dead) in [
        (&[SET_X9, READ_X9, RET][..], x9),
        (&[READ_X9, SET_X9, RET], GuestSet::EMPTY),
        (&[SKIP_ONE, SET_X9, RET], GuestSet::EMPTY),
        (&[SKIP_ONE, NOP, SET_X9, RET], x9),
        (&[CALL, SET_X9, RET, RET], x9 | x30),
        (&[CALL, SET_X9, RET, READ_X9, RET], x30),
        (&[Word::SYSCALL.0, SET_X9, RET], GuestSet::EMPTY),
        (&[ISB, SET_X9, RET], GuestSet::EMPTY),
        (&[Word::BRANCH.0], GuestSet::EMPTY),
    ] {
        assert_eq!(dead_before(code), dead, "{code:08x?}");
    }
}
