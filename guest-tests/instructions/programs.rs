//! Random programs: instructions on every register, joined by skips, choices, loops and calls, with
//! flags alive.

use fastrand::Rng;

use super::assemble::*;
use super::encodings::{Operands, draw};

const DEEPEST: u32 = 3;
const VECTOR_MOV: u32 = 0x4ea0_1c00;

/// `parts` has a list of sequences for each kind of instruction. The kinds are drawn equally often.
pub fn program(rng: &mut Rng, parts: &[Vec<Words>]) -> Words {
    Writer { rng, parts }.run(0)
}

/// A loop through which all the vector registers are alive, since it begins and ends by adding each
/// to another.
pub fn crowded_loop(rng: &mut Rng, parts: &[Vec<Words>]) -> Words {
    const VECTOR_ADD: u32 = 0x4ee0_8400;
    let stir: Words = (0..32)
        .map(|number| VECTOR_ADD | ((number + 7) % 32) << 16 | number << 5 | number)
        .collect();
    let mut writer = Writer { rng, parts };
    let body = (0..24).flat_map(|_| writer.part()).collect();
    counted_loop([stir.clone(), body, stir].concat())
}

struct Writer<'a> {
    rng: &'a mut Rng,
    parts: &'a [Vec<Words>],
}

impl Writer<'_> {
    fn run(&mut self, depth: u32) -> Words {
        (0..self.rng.u8(1..12)).flat_map(|_| self.statement(depth)).collect()
    }

    fn statement(&mut self, depth: u32) -> Words {
        let shape = self.rng.u8(..24);
        if shape == 7 {
            return self.leaf_called_twice();
        }
        if depth == DEEPEST || shape > 7 {
            return self.part();
        }
        let body = self.run(depth + 1);
        let length = body.len() as isize;
        match shape {
            0 | 1 => [vec![self.branch(length + 1)], body].concat(),
            2 => {
                let other = self.run(depth + 1);
                [vec![self.branch(length + 2)], body, vec![b(other.len() as isize + 1)], other]
                    .concat()
            }
            3 => counted_loop(body),
            // A loop that can also be entered at its count.
            4 => [vec![self.branch(length + 1)], counted_loop(body)].concat(),
            // The body may change the link register, so it is set again: mostly to the right return
            // address.
            5 => {
                let call =
                    if self.rng.bool() { vec![bl(2)] } else { vec![adr(SCRATCH, 3), blr(SCRATCH)] };
                let back = if self.rng.u8(..4) == 0 { 2 } else { -length - 1 };
                [call, vec![b(length + 3)], body, vec![adr(LINK, back), RET]].concat()
            }
            _ => [vec![adr(SCRATCH, 2), br(SCRATCH)], body].concat(),
        }
    }

    fn part(&mut self) -> Words {
        let kind = &self.parts[self.rng.usize(..self.parts.len())];
        kind[self.rng.usize(..kind.len())].clone()
    }

    /// A function that leaves the link register alone and may return early, as the translator likes
    /// to inline.
    fn leaf_called_twice(&mut self) -> Words {
        let names_link = |word: &u32| [0, 5, 10, 16].iter().any(|field| word >> field & 31 == LINK);
        let mut safe_part = || {
            std::iter::repeat_with(|| self.part())
                .find(|part| !part.iter().any(names_link))
                .unwrap()
        };
        let (first, second, between) = (safe_part(), safe_part(), self.part());
        let leaf = [first, vec![self.branch(2), RET], second, vec![RET]].concat();
        let (calls, over) = ([bl(between.len() as isize + 3), bl(2)], b(leaf.len() as isize + 1));
        [vec![calls[0]], between, vec![calls[1], over], leaf].concat()
    }

    fn branch(&mut self, distance: isize) -> u32 {
        let (register, negated) = (self.rng.u32(..32), self.rng.bool());
        match self.rng.u8(..4) {
            0 => cbz(self.rng.bool(), negated, register, distance),
            1 => tbz(self.rng.u32(..64), negated, register, distance),
            _ => b_cond(self.rng.u32(..16), distance),
        }
    }
}

/// A load-exclusive and a store-exclusive of any size, in one of the shapes that compilers write,
/// or with no retry.
pub fn exclusive_sequence(rng: &mut Rng) -> Words {
    const EXCLUSIVE: u32 = 0x0800_0000;
    const LOAD: u32 = 1 << 22 | 31 << 16;
    const ADD_SUBS_ORR_EOR_BIC: [u32; 5] =
        [0x0b00_0000, 0x6b00_0000, 0x2a00_0000, 0x4a00_0000, 0x0a20_0000];
    const NE: u32 = 1;
    let mut numbers: Vec<u32> = (0..31).collect();
    rng.shuffle(&mut numbers);
    let [base, status, old, new, operand, second] = numbers[..6].try_into().unwrap();
    let size = rng.u32(..4);
    let pair = if size >= 2 && rng.bool() { 1 << 21 | second << 10 } else { 31 << 10 };
    let mut access = |rest| EXCLUSIVE | size << 30 | pair | rng.u32(..2) << 15 | base << 5 | rest;
    let (load, store) = (access(LOAD | old), access(status << 16 | new));
    let arithmetic =
        |operation: u32, to| operation | u32::from(size == 3) << 31 | operand << 16 | old << 5 | to;
    let retry = |distance| cbz(false, true, status, distance);
    let body = match rng.usize(..9) {
        index @ ..5 => vec![load, arithmetic(ADD_SUBS_ORR_EOR_BIC[index], new), store, retry(-3)],
        5 => vec![load, store, retry(-2)],
        6 => vec![
            load,
            arithmetic(ADD_SUBS_ORR_EOR_BIC[1], 31),
            b_cond(NE, 3),
            store,
            retry(-4),
            CLREX,
        ],
        7 => vec![load, CLREX, store],
        _ => vec![load, store, retry(-2), store],
    };
    [aim(base, true, false), body].concat()
}

/// `rbit` and `clz` of few registers, which count trailing zeros where one feeds the other.
pub fn bit_scans(rng: &mut Rng) -> Words {
    const RBIT_CLZ_REV16: [u32; 3] = [0x5ac0_0000, 0x5ac0_1000, 0x5ac0_0400];
    let mut draw = |opcode: u32| opcode | rng.u32(..2) << 31 | rng.u32(..2) << 5 | rng.u32(..2);
    [0, 1, 0, 2, 1, 0, 0, 1, 1].map(|which| draw(RBIT_CLZ_REV16[which])).into()
}

/// Copies among four vector registers, between instructions that read and write one or several of
/// them.
pub fn copied_vectors(rng: &mut Rng) -> Words {
    const MLA_TBX_LD2_ST2: [&str; 4] = [
        "0x0 01110 00 1 000xx 100101 000xx 000xx",
        "0x0 01110 00 0 000xx 0xx100 000xx 000xx",
        "0x 0011010 11 00000 00xx xx Base 000xx",
        "0x 0011000 x 000000 1000 0x Base 000xx",
    ];
    let step = |_| match rng.usize(..8) {
        which @ ..4 => draw(rng, MLA_TBX_LD2_ST2[which], Operands { registers: 32, tagged: false }),
        _ => vec![VECTOR_MOV | (rng.u32(..4) * (1 << 16 | 1 << 5)) | rng.u32(..4)],
    };
    (0..12).flat_map(step).collect()
}

/// Rounds of SHA-256 and AES as libraries write them, which are joined, with slips that must keep
/// them apart.
pub fn cipher_rounds(rng: &mut Rng) -> Words {
    const SHA256H: [u32; 2] = [0x5e00_4000, 0x5e00_5000];
    const AES: [u32; 4] = [0x4e28_4800, 0x4e28_5800, 0x4e28_6800, 0x4e28_7800];
    const SU1_ADD_MUL_PMUL: [u32; 4] = [0x5e00_6000, 0x4ea0_8400, 0x4e20_9c00, 0x6e20_9c00];
    const SU0_REV32: [u32; 2] = [0x5e28_2800, 0x6e20_0800];
    let mut numbers: Vec<u32> = (0..8).collect();
    rng.shuffle(&mut numbers);
    let [abcd, efgh, copy, words, other] = numbers[..5].try_into().unwrap();
    let mut program = Words::new();
    for _ in 0..rng.u8(1..6) {
        let round = [
            (VECTOR_MOV, [copy, abcd, abcd]),
            (SHA256H[0], [abcd, efgh, words]),
            (SHA256H[1], [efgh, copy, words]),
        ];
        let between = match rng.u8(..4) {
            0 => vec![
                (AES[rng.usize(..2)], [other, words, 0]),
                (AES[rng.usize(2..4)], [other, other, 0]),
            ],
            1 => vec![(SU0_REV32[rng.usize(..2)], [words, other, 0])],
            _ => vec![(SU1_ADD_MUL_PMUL[rng.usize(..4)], [words, other, words])],
        };
        let at = rng.usize(..=round.len());
        for (opcode, mut registers) in [&round[..at], &between, &round[at..]].concat() {
            if rng.u8(..8) == 0 {
                registers[rng.usize(..2)] = rng.u32(..8);
            }
            program.push(opcode | registers[0] | registers[1] << 5 | registers[2] << 16);
        }
    }
    program
}
