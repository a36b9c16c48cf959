//! Classic BPF, in the subset that seccomp accepts.
//!
//! A program is decoded and checked once. Jumps only go forward and the last instruction returns,
//! so every run ends and stays inside the program.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_INSTRUCTIONS: usize = 4096;
const SCRATCH_WORDS: usize = 16;
/// The length of `struct seccomp_data`.
pub const INPUT_WORDS: usize = 16;

/// `struct sock_filter`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Encoded {
    pub code: u16,
    /// How many instructions a branch skips if its test holds, and if it fails.
    pub skips: [u8; 2],
    pub constant: u32,
}

impl Encoded {
    /// `code` is a sum of libc's `BPF_` constants.
    pub fn new(code: u32, constant: u32, skips: [u8; 2]) -> Self {
        Self { code: code as u16, skips, constant }
    }
}

#[derive(Clone, Copy)]
enum Value {
    Constant(u32),
    Accumulator,
    Index,
    Scratch(usize),
    Input(usize),
}

#[derive(Clone, Copy)]
enum Instruction {
    SetAccumulator(Value),
    SetIndex(Value),
    Store(usize, Value),
    /// The operation gives `None` for a division by zero.
    Compute(fn(u32, u32) -> Option<u32>, Value),
    Branch(fn(u32, u32) -> bool, Value, [usize; 2]),
    Return(Value),
}

pub struct Program(Vec<Instruction>);

impl Program {
    /// `None` if the kernel would refuse the program.
    pub fn decode(code: &[Encoded]) -> Option<Self> {
        let program = Self(code.iter().map(decode).collect::<Option<_>>()?);
        let returns = matches!(program.0.last(), Some(Instruction::Return(_)));
        (returns && code.len() <= MAX_INSTRUCTIONS && program.is_sound()).then_some(program)
    }

    /// Whether all jumps land inside, and every path stores a scratch word before it loads it.
    fn is_sound(&self) -> bool {
        let mut stored_at = vec![u16::MAX; self.0.len()];
        let mut stored = 0;
        for (place, instruction) in self.0.iter().enumerate() {
            stored &= stored_at[place];
            match *instruction {
                Instruction::Store(word, _) => stored |= 1 << word,
                Instruction::SetAccumulator(Value::Scratch(word))
                | Instruction::SetIndex(Value::Scratch(word))
                    if stored & 1 << word == 0 =>
                {
                    return false;
                }
                Instruction::Branch(_, _, skips) => {
                    for skip in skips {
                        let Some(target) = stored_at.get_mut(place + 1 + skip) else {
                            return false;
                        };
                        *target &= stored;
                    }
                    stored = u16::MAX;
                }
                _ => {}
            }
        }
        true
    }

    pub fn run(&self, input: &[u32; INPUT_WORDS]) -> u32 {
        let (mut accumulator, mut index, mut scratch, mut next) = (0, 0, [0; SCRATCH_WORDS], 0);
        loop {
            let get = |value| match value {
                Value::Constant(constant) => constant,
                Value::Accumulator => accumulator,
                Value::Index => index,
                Value::Scratch(word) => scratch[word],
                Value::Input(word) => input[word],
            };
            match self.0[next] {
                Instruction::SetAccumulator(value) => accumulator = get(value),
                Instruction::SetIndex(value) => index = get(value),
                Instruction::Store(word, value) => scratch[word] = get(value),
                Instruction::Compute(operation, value) => {
                    let Some(result) = operation(accumulator, get(value)) else { return 0 };
                    accumulator = result;
                }
                Instruction::Branch(test, value, skips) => {
                    next += skips[usize::from(!test(accumulator, get(value)))];
                }
                Instruction::Return(value) => return get(value),
            }
            next += 1;
        }
    }
}

fn decode(&Encoded { code, skips, constant }: &Encoded) -> Option<Instruction> {
    use Instruction::*;
    use libc::*;
    const CLASS: u32 = 0x07;
    const OPERATION: u32 = 0xf0;
    const FROM_ACCUMULATOR: u32 = 0x10;
    const TO_ACCUMULATOR: u32 = 0x80;
    let code = u32::from(u8::try_from(code).ok()?);
    let word = || Some(constant as usize).filter(|&word| word < SCRATCH_WORDS);
    let is_input = constant.is_multiple_of(4) && (constant as usize) < 4 * INPUT_WORDS;
    let is_constant = code & BPF_X == 0;
    let operand = if is_constant { Value::Constant(constant) } else { Value::Index };
    let loaded = || match code & !CLASS {
        BPF_IMM => Some(Value::Constant(constant)),
        BPF_LEN => Some(Value::Constant(4 * INPUT_WORDS as u32)),
        BPF_MEM => word().map(Value::Scratch),
        _ => None,
    };
    let branch = |test| Branch(test, operand, skips.map(usize::from));
    Some(match (code & CLASS, code & !CLASS) {
        (BPF_LD, BPF_ABS) if is_input => SetAccumulator(Value::Input(constant as usize / 4)),
        (BPF_LD, _) => SetAccumulator(loaded()?),
        (BPF_LDX, _) => SetIndex(loaded()?),
        (BPF_ST, 0) => Store(word()?, Value::Accumulator),
        (BPF_STX, 0) => Store(word()?, Value::Index),
        (BPF_MISC, 0) => SetIndex(Value::Accumulator),
        (BPF_MISC, TO_ACCUMULATOR) => SetAccumulator(Value::Index),
        (BPF_RET, BPF_K) => Return(operand),
        (BPF_RET, FROM_ACCUMULATOR) => Return(Value::Accumulator),
        (BPF_JMP, BPF_JA) => Branch(|_, _| true, operand, [constant as usize; 2]),
        (BPF_JMP, _) => match code & OPERATION {
            BPF_JEQ => branch(|left, right| left == right),
            BPF_JGT => branch(|left, right| left > right),
            BPF_JGE => branch(|left, right| left >= right),
            BPF_JSET => branch(|left, right| left & right != 0),
            _ => return None,
        },
        (BPF_ALU, BPF_DIV) if constant == 0 => return None,
        (BPF_ALU, BPF_LSH | BPF_RSH) if constant >= u32::BITS => return None,
        (BPF_ALU, _) => Compute(
            match code & OPERATION {
                BPF_ADD => |left, right| Some(left.wrapping_add(right)),
                BPF_SUB => |left, right| Some(left.wrapping_sub(right)),
                BPF_MUL => |left, right| Some(left.wrapping_mul(right)),
                BPF_DIV => u32::checked_div,
                BPF_AND => |left, right| Some(left & right),
                BPF_OR => |left, right| Some(left | right),
                BPF_XOR => |left, right| Some(left ^ right),
                BPF_LSH => |left, right| Some(left.wrapping_shl(right)),
                BPF_RSH => |left, right| Some(left.wrapping_shr(right)),
                BPF_NEG if is_constant => |left, _| Some(left.wrapping_neg()),
                _ => return None,
            },
            operand,
        ),
        _ => return None,
    })
}
