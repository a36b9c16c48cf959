//! The scalar integer operations.

use crate::ir::{BitField, Modifier, Op, Opcode, Size};

/// The polynomials have their bits reversed, and leave out the highest power.
pub const CRC32_POLYNOMIAL: u32 = 0xedb8_8320;
const CRC32C_POLYNOMIAL: u32 = 0x82f6_3b78;

const CRC32_TABLE: [u32; 256] = crc_table(CRC32_POLYNOMIAL);
const CRC32C_TABLE: [u32; 256] = crc_table(CRC32C_POLYNOMIAL);

/// Computes an operation of the integer family.
pub fn integer(op: &Op, args: [u64; 3]) -> u64 {
    let size = op.ty.width();
    let [a, b, c] = args.map(|arg| arg & size.mask());
    let (signed_a, signed_b) = (size.sign_extend(a), size.sign_extend(b));
    let modified = || op.modifier().apply(size, b);
    let field = || op.detail::<BitField>();
    let result = match op.opcode {
        Opcode::Move => return args[0],
        Opcode::Add => a.wrapping_add(modified()),
        Opcode::Sub => a.wrapping_sub(modified()),
        Opcode::And => a & modified(),
        Opcode::Or => a | modified(),
        Opcode::Xor => a ^ modified(),
        Opcode::AndNot => a & !modified(),
        Opcode::OrNot => a | !modified(),
        Opcode::XorNot => a ^ !modified(),
        Opcode::Modify => op.modifier().apply(size, a),
        Opcode::ShiftBy => Modifier::new(op.detail(), b as u32 % size.bits()).apply(size, a),
        Opcode::Mul => a.wrapping_mul(b),
        Opcode::MulAdd => c.wrapping_add(a.wrapping_mul(b)),
        Opcode::MulSub => c.wrapping_sub(a.wrapping_mul(b)),
        Opcode::MulHighSigned => {
            ((i128::from(signed_a) * i128::from(signed_b)) >> size.bits()) as u64
        }
        Opcode::MulHighUnsigned => ((u128::from(a) * u128::from(b)) >> size.bits()) as u64,
        Opcode::DivSigned if b == 0 => 0,
        Opcode::DivSigned => signed_a.wrapping_div(signed_b) as u64,
        Opcode::DivUnsigned => a.checked_div(b).unwrap_or(0),
        Opcode::ExtractUnsigned => (a & field().mask()) >> field().lsb,
        Opcode::ExtractSigned => {
            ((a << (64 - field().lsb - field().width)) as i64 >> (64 - field().width)) as u64
        }
        Opcode::Insert => a & !field().mask() | b << field().lsb & field().mask(),
        Opcode::Funnel => ((u128::from(a) << size.bits() | u128::from(b)) >> op.detail) as u64,
        Opcode::LeadingZeros => (a.leading_zeros() - (64 - size.bits())).into(),
        Opcode::TrailingZeros => a.trailing_zeros().min(size.bits()).into(),
        Opcode::ReverseBits => a.reverse_bits() >> (64 - size.bits()),
        Opcode::ReverseBytes => {
            let (bytes, last) = (a.to_le_bytes(), op.detail::<Size>().bytes() as usize - 1);
            u64::from_le_bytes(std::array::from_fn(|index| bytes[index ^ last]))
        }
        Opcode::Crc32 => crc(&CRC32_TABLE, a as u32, args[1], op.detail()),
        Opcode::Crc32c => crc(&CRC32C_TABLE, a as u32, args[1], op.detail()),
        other => unreachable!("{other:?} is not an integer operation"),
    };
    result & size.mask()
}

/// What shifting out each value of the low byte adds to a checksum.
const fn crc_table(polynomial: u32) -> [u32; 256] {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        let (mut state, mut bit) = (byte as u32, 0);
        while bit < u8::BITS {
            (state, bit) = ((state >> 1) ^ ((state & 1) * polynomial), bit + 1);
        }
        table[byte] = state;
        byte += 1;
    }
    table
}

fn crc(table: &[u32; 256], checksum: u32, data: u64, size: Size) -> u64 {
    let step = |state: u32, byte: u8| (state >> 8) ^ table[usize::from(state as u8 ^ byte)];
    data.to_le_bytes().into_iter().take(size.bytes() as usize).fold(checksum, step).into()
}

/// The NZCV, in bits 31 to 28, that a `Compare`, `CompareNegated` or `Test` sets.
pub fn compare_flags(op: &Op, a: u64, b: u64) -> u64 {
    let size = op.ty.width();
    let (a, b) = (a & size.mask(), op.modifier().apply(size, b));
    let sum = |b: u64, carry: u8| {
        let unsigned = u128::from(a) + u128::from(b) + u128::from(carry);
        let signed =
            i128::from(size.sign_extend(a)) + i128::from(size.sign_extend(b)) + i128::from(carry);
        let result = unsigned as u64 & size.mask();
        (result, unsigned != result.into(), signed != size.sign_extend(result).into())
    };
    let (result, carry, overflow) = match op.opcode {
        Opcode::Compare => sum(!b & size.mask(), 1),
        Opcode::CompareNegated => sum(b, 0),
        _ => (a & b, false, false),
    };
    let flags = [size.sign_extend(result) < 0, result == 0, carry, overflow];
    flags.into_iter().fold(0, |nzcv, flag| nzcv << 1 | u64::from(flag)) << super::NZCV_SHIFT
}
