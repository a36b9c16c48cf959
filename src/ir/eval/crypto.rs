//! Carry-less multiplication, and the steps of AES (FIPS 197), SHA-1 and SHA-256 (FIPS 180).

use std::array::from_fn;

use zerocopy::transmute;

use crate::ir::lanes::{Cipher, Half, Sha1Function, Sha256Part};
use crate::ir::{Op, Opcode, Size};

type Bytes = [u8; 16];
type Words = [u32; 4];

pub(super) fn evaluate(op: &Op, args @ [a, b, _]: [u128; 3]) -> u128 {
    let [first, second, third]: [Words; 3] = transmute!(args);
    match op.opcode {
        Opcode::PolynomialMul => {
            let byte = |bits: u128, index: usize| u64::from(bits.to_le_bytes()[index]);
            u128::from_le_bytes(from_fn(|index| carryless(byte(a, index), byte(b, index)) as u8))
        }
        Opcode::PolynomialMulLong => {
            let [a, b] = [a, b].map(|bits| (bits >> (64 * op.detail::<Half>() as u32)) as u64);
            if op.ty.lane() == Size::Q128 {
                return carryless(a, b);
            }
            (0..8)
                .map(|lane| {
                    carryless(a >> (8 * lane) & 0xff, b >> (8 * lane) & 0xff) << (16 * lane)
                })
                .sum()
        }
        Opcode::AesRound => {
            let (cipher, mixed) = op.detail();
            let state = shift_and_substitute(cipher, (a ^ b).to_le_bytes());
            u128::from_le_bytes(if mixed { mix_columns(cipher, state) } else { state })
        }
        Opcode::AesMixColumns => u128::from_le_bytes(mix_columns(op.detail(), a.to_le_bytes())),
        Opcode::Sha1Rounds => transmute!(sha1_rounds(op.detail(), first, second[0], third)),
        Opcode::Sha1Schedule => {
            let mut words: Words = transmute!(a ^ b >> 32);
            words[3] ^= words[0].rotate_left(1);
            transmute!(words.map(|word| word.rotate_left(1)))
        }
        Opcode::Sha256Rounds => {
            transmute!(sha256_rounds(first, second, third)[op.detail::<Sha256Part>() as usize])
        }
        Opcode::Sha256Schedule0 => {
            let next: Words = transmute!(a >> 32 | b << 96);
            let words: Words =
                from_fn(|index| first[index].wrapping_add(small_sigma(next[index], [7, 18, 3])));
            transmute!(words)
        }
        Opcode::Sha256Schedule1 => {
            let (seventh_last, mut words): (Words, _) =
                (transmute!(b >> 32 | args[2] << 96), first);
            for index in 0..4 {
                let second_last = if index < 2 { third[index + 2] } else { words[index - 2] };
                words[index] = sum([
                    words[index],
                    seventh_last[index],
                    small_sigma(second_last, [17, 19, 10]),
                ]);
            }
            transmute!(words)
        }
        other => unreachable!("{other:?} is not cryptographic"),
    }
}

pub fn carryless(a: u64, b: u64) -> u128 {
    let set_bits = (0..u64::BITS - b.leading_zeros()).filter(|bit| b >> bit & 1 != 0);
    set_bits.fold(0, |product, bit| product ^ u128::from(a) << bit)
}

/// Multiplies by x in AES's field.
const fn doubled(byte: u8) -> u8 {
    const REDUCTION: u8 = 0x1b;
    (byte << 1) ^ ((byte >> 7) * REDUCTION)
}

/// The S-box and its inverse. x + 1 generates the field, so the inverse of its `n`th power is its
/// `255 - n`th.
const SUBSTITUTIONS: [[u8; 256]; 2] = {
    const AFFINE_CONSTANT: u8 = 0x63;
    let (mut powers, mut exponent) = ([1; 256], 1);
    while exponent < 256 {
        powers[exponent] = powers[exponent - 1] ^ doubled(powers[exponent - 1]);
        exponent += 1;
    }
    let mut boxes = [[AFFINE_CONSTANT; 256], [0; 256]];
    while exponent > 0 {
        exponent -= 1;
        let (byte, inverse) = (powers[exponent], powers[255 - exponent]);
        let rotations = inverse.rotate_left(1)
            ^ inverse.rotate_left(2)
            ^ inverse.rotate_left(3)
            ^ inverse.rotate_left(4);
        let substitute = inverse ^ rotations ^ AFFINE_CONSTANT;
        boxes[0][byte as usize] = substitute;
        boxes[1][substitute as usize] = byte;
    }
    boxes
};

fn shift_and_substitute(cipher: Cipher, state: Bytes) -> Bytes {
    // Row r turns by r columns, which are four bytes apart.
    let stride = if cipher == Cipher::Encrypt { 5 } else { 13 };
    from_fn(|index| SUBSTITUTIONS[cipher as usize][usize::from(state[index * stride % 16])])
}

fn mix_columns(cipher: Cipher, mut state: Bytes) -> Bytes {
    let below =
        |state: &Bytes, index: usize, rows: usize| state[index / 4 * 4 + (index + rows) % 4];
    if cipher == Cipher::Decrypt {
        // The inverse polynomial is the forward one times 4x² + 5.
        state = from_fn(|index| {
            state[index] ^ doubled(doubled(state[index] ^ below(&state, index, 2)))
        });
    }
    from_fn(|index| {
        let [first, second, third] = [1, 2, 3].map(|rows| below(&state, index, rows));
        doubled(state[index] ^ first) ^ first ^ second ^ third
    })
}

fn sum<const N: usize>(words: [u32; N]) -> u32 {
    words.into_iter().fold(0, u32::wrapping_add)
}

fn choose(x: u32, y: u32, z: u32) -> u32 {
    x & y | !x & z
}

fn majority(x: u32, y: u32, z: u32) -> u32 {
    x & y | (x | y) & z
}

fn small_sigma(word: u32, [first, second, shift]: [u32; 3]) -> u32 {
    word.rotate_right(first) ^ word.rotate_right(second) ^ word >> shift
}

fn big_sigma(word: u32, rotations: [u32; 3]) -> u32 {
    rotations.into_iter().fold(0, |mixed, rotation| mixed ^ word.rotate_right(rotation))
}

fn sha1_rounds(
    function: Sha1Function,
    [mut a, mut b, mut c, mut d]: Words,
    mut e: u32,
    schedule: Words,
) -> Words {
    for word in schedule {
        let mixed = match function {
            Sha1Function::Choose => choose(b, c, d),
            Sha1Function::Parity => b ^ c ^ d,
            Sha1Function::Majority => majority(b, c, d),
        };
        [a, b, c, d, e] = [sum([a.rotate_left(5), mixed, e, word]), a, b.rotate_left(30), c, d];
    }
    [a, b, c, d]
}

fn sha256_rounds(abcd: Words, efgh: Words, schedule: Words) -> [Words; 2] {
    schedule.into_iter().fold([abcd, efgh], |[[a, b, c, d], [e, f, g, h]], word| {
        let shared = sum([h, big_sigma(e, [6, 11, 25]), choose(e, f, g), word]);
        [
            [sum([shared, big_sigma(a, [2, 13, 22]), majority(a, b, c)]), a, b, c],
            [sum([shared, d]), e, f, g],
        ]
    })
}
