//! The few instructions that hold random ones together. Distances are in words.

pub type Words = Vec<u32>;

/// Changed freely by the sequences here.
pub const SCRATCH: u32 = 9;
pub const LINK: u32 = 30;
pub const CLREX: u32 = 0xd503_3f5f;
pub const RET: u32 = 0xd65f_03c0;

fn field(distance: isize, bits: u32) -> u32 {
    distance as u32 & ((1 << bits) - 1)
}

/// A 64-bit logical operation whose immediate has `ones` bits set, from bit `lowest` up.
fn logical(operation: u32, to: u32, from: u32, lowest: u32, ones: u32) -> u32 {
    operation | ((64 - lowest) % 64) << 16 | (ones - 1) << 10 | from << 5 | to
}

/// Points a register or sp into the data window, at an offset that depends on the state.
pub fn aim(base: u32, aligned: bool, tagged: bool) -> Words {
    const AND: u32 = 0x9240_0000;
    const ORR: u32 = 0xb240_0000;
    let via = if base == 31 { SCRATCH } else { base };
    let lowest = if aligned { 4 } else { 0 };
    let mut words = vec![logical(AND, via, via, lowest, 7 - lowest)];
    words.extend(tagged.then(|| logical(ORR, via, via, 57, 5)));
    words.push(logical(ORR, base, via, 30, 1));
    words
}

/// Makes small as much of the index register as `access` reads, and leaves noise in the rest.
pub fn make_index_small(index: u32, access: u32) -> Words {
    const SBFX_5_BITS: u32 = 0x9340_1000;
    const UBFX_5_BITS: u32 = 0xd340_1000;
    const MOVK_TOP: u32 = 0xf2e2_4680;
    let (is_whole, is_signed) = (access >> 13 & 1 != 0, access >> 15 & 1 != 0);
    let shrink = if is_whole || is_signed { SBFX_5_BITS } else { UBFX_5_BITS } | index << 5 | index;
    if is_whole { vec![shrink] } else { vec![shrink, MOVK_TOP | index] }
}

pub fn b(distance: isize) -> u32 {
    0x1400_0000 | field(distance, 26)
}

pub fn bl(distance: isize) -> u32 {
    0x9400_0000 | field(distance, 26)
}

pub fn b_cond(condition: u32, distance: isize) -> u32 {
    0x5400_0000 | field(distance, 19) << 5 | condition
}

pub fn cbz(wide: bool, negated: bool, register: u32, distance: isize) -> u32 {
    0x3400_0000
        | u32::from(wide) << 31
        | u32::from(negated) << 24
        | field(distance, 19) << 5
        | register
}

pub fn tbz(bit: u32, negated: bool, register: u32, distance: isize) -> u32 {
    0x3600_0000
        | (bit / 32) << 31
        | u32::from(negated) << 24
        | (bit % 32) << 19
        | field(distance, 14) << 5
        | register
}

pub fn adr(register: u32, distance: isize) -> u32 {
    0x1000_0000 | field(distance, 19) << 5 | register
}

pub fn br(register: u32) -> u32 {
    0xd61f_0000 | register << 5
}

pub fn blr(register: u32) -> u32 {
    0xd63f_0000 | register << 5
}

/// Repeats `body` while the budget in the thread pointer lasts. Leaves the flags alone.
pub fn counted_loop(mut body: Words) -> Words {
    const MRS_TPIDR: u32 = 0xd53b_d040;
    const MSR_TPIDR: u32 = 0xd51b_d040;
    const SUB_ONE: u32 = 0xd100_0400;
    body.extend([MRS_TPIDR | SCRATCH, SUB_ONE | SCRATCH << 5 | SCRATCH, MSR_TPIDR | SCRATCH]);
    body.push(tbz(63, false, SCRATCH, -(body.len() as isize)));
    body
}
