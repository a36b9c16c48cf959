//! General-purpose and branch instructions.

use super::{Assembler, Fixup, Gpr, Label, Mem, Position, Referent, Rm};
use crate::address::GuestAddr;
use crate::host::code::Symbol;
use crate::ir::Size;
use crate::ir::detail::detail_enum;

detail_enum! {
    /// A condition code, in the order of its encoding.
    pub enum Cc { O, No, B, Ae, E, Ne, Be, A, S, Ns, P, Np, L, Ge, Le, G }
}

impl Cc {
    pub fn inverse(self) -> Self {
        Self::ALL[self as usize ^ 1]
    }
}

detail_enum! {
    /// The arithmetic group, in the order of its encoding.
    pub enum Alu { Add, Or, Adc, Sbb, And, Sub, Xor, Cmp }
}

/// An instruction with a ModRM byte.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    prefix: u8,
    /// 0 for none, then 0F, 0F 38 and 0F 3A.
    map: u8,
    opcode: u8,
    bytes: Bytes,
    /// What the reg field holds, for an instruction that has no register there.
    extension: u8,
}

/// How an instruction comes to work on single bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bytes {
    Never,
    /// Its byte form has the next lower opcode.
    Sized,
    /// Its r/m operand is always a byte.
    Source,
}

const fn form(prefix: u8, map: u8, opcode: u8, bytes: Bytes, extension: u8) -> Form {
    Form { prefix, map, opcode, bytes, extension }
}

macro_rules! forms {
    ($($(#[$doc:meta])* $group:ident { $(
        $name:ident = $prefix:literal $map:literal $opcode:literal $bytes:ident
            $(/$extension:literal)?;
    )* })*) => {
        $($(
            pub const $name: Form = form($prefix, $map, $opcode, Bytes::$bytes, 0 $(+ $extension)?);
        )*)*
        $(
            $(#[$doc])*
            #[cfg(test)]
            pub const $group: &[(&str, Form)] = &[$((stringify!($name), $name)),*];
        )*
    };
}

forms! {
    /// For [`Assembler::op`]: a register, then a register or memory.
    LOADING {
        MOV = 0 0 0x8b Sized;
        LEA = 0 0 0x8d Never;
        MOVSXD = 0 0 0x63 Never;
        MOVZX_BYTE = 0 1 0xb6 Source;
        MOVZX_WORD = 0 1 0xb7 Never;
        MOVSX_BYTE = 0 1 0xbe Source;
        MOVSX_WORD = 0 1 0xbf Never;
        IMUL = 0 1 0xaf Never;
        LZCNT = 0xf3 1 0xbd Never;
        TZCNT = 0xf3 1 0xbc Never;
        CRC32 = 0xf2 2 0xf1 Sized;
    }
    /// For [`Assembler::op`] too, but the register is the second operand.
    STORING {
        MOV_STORE = 0 0 0x89 Sized;
        TEST = 0 0 0x85 Sized;
        XCHG = 0 0 0x87 Sized;
        LOCK_XADD = 0xf0 1 0xc1 Sized;
        LOCK_CMPXCHG = 0xf0 1 0xb1 Sized;
    }
    /// For [`Assembler::unary`]. A jump, call or prefetch is given the size 32, and CMPXCHG16B the
    /// size 64.
    UNARY {
        NOT = 0 0 0xf7 Sized /2;
        NEG = 0 0 0xf7 Sized /3;
        MUL_WIDE = 0 0 0xf7 Sized /4;
        IMUL_WIDE = 0 0 0xf7 Sized /5;
        DIV = 0 0 0xf7 Sized /6;
        IDIV = 0 0 0xf7 Sized /7;
        INC = 0 0 0xff Sized /0;
        CALL = 0 0 0xff Never /2;
        JMP = 0 0 0xff Never /4;
        PREFETCHT0 = 0 1 0x18 Never /1;
        LOCK_CMPXCHG16B = 0xf0 1 0xc7 Never /1;
    }
    /// For [`Assembler::unary_imm8`].
    WITH_BYTE {
        SHL = 0 0 0xc1 Sized /4;
        SHR = 0 0 0xc1 Sized /5;
        SAR = 0 0 0xc1 Sized /7;
        BT = 0 1 0xba Never /4;
    }
    /// For [`Assembler::unary_imm`].
    WITH_IMMEDIATE {
        MOV_IMM = 0 0 0xc7 Sized /0;
        TEST_IMM = 0 0 0xf7 Sized /0;
    }
    /// For [`Assembler::bmi`].
    BMI {
        ANDN = 0 2 0xf2 Never;
        SHLX = 0x66 2 0xf7 Never;
        SHRX = 0xf2 2 0xf7 Never;
        SARX = 0xf3 2 0xf7 Never;
        PDEP = 0xf2 2 0xf5 Never;
        PEXT = 0xf3 2 0xf5 Never;
    }
}

const OPERAND_SIZE: u8 = 0x66;
const REX: u8 = 0x40;
const REX_W: u8 = 0x48;

impl Assembler {
    #[inline]
    fn encode(&mut self, form: Form, size: Size, reg: u8, rm: Rm, trailing: u8) {
        self.begin();
        if size == Size::H16 {
            self.byte(OPERAND_SIZE);
        }
        if form.prefix != 0 {
            self.byte(form.prefix);
        }
        // Without a REX prefix, byte registers 4 to 7 are ah to bh.
        let sized = form.bytes == Bytes::Sized && size == Size::B8;
        let byte_rm = (sized || form.bytes == Bytes::Source) && matches!(rm, Rm::Reg(4..));
        let rex = if size == Size::D64 { REX_W } else { REX } | reg >> 3 << 2 | rm.extension_bits();
        if rex != REX || byte_rm || sized && reg >= 4 && form.extension == 0 {
            self.byte(rex);
        }
        match form.map {
            0 => {}
            1 => self.byte(0x0f),
            _ => self.bytes.extend_from_slice(&[0x0f, 0x38]),
        }
        self.byte(form.opcode - u8::from(sized));
        self.modrm(reg, rm, 1, trailing);
    }

    pub fn op(&mut self, form: Form, size: Size, reg: Gpr, rm: impl Into<Rm>) {
        self.encode(form, size, reg.0, rm.into(), 0);
    }

    pub fn unary(&mut self, form: Form, size: Size, rm: impl Into<Rm>) {
        self.encode(form, size, form.extension, rm.into(), 0);
    }

    pub fn unary_imm8(&mut self, form: Form, size: Size, rm: impl Into<Rm>, immediate: u8) {
        self.encode(form, size, form.extension, rm.into(), 1);
        self.byte(immediate);
    }

    /// The immediate is as wide as the operand, or 32 bits extended by their sign.
    pub fn unary_imm(&mut self, form: Form, size: Size, rm: impl Into<Rm>, immediate: i32) {
        let length = size.bytes().min(4) as u8;
        self.encode(form, size, form.extension, rm.into(), length);
        self.bytes.extend_from_slice(&immediate.to_le_bytes()[..length.into()]);
    }

    pub fn alu(&mut self, alu: Alu, size: Size, reg: Gpr, rm: impl Into<Rm>) {
        self.op(form(0, 0, (alu as u8) << 3 | 3, Bytes::Sized, 0), size, reg, rm);
    }

    /// As [`Self::alu`], with the r/m operand as the destination.
    pub fn alu_reversed(&mut self, alu: Alu, size: Size, rm: impl Into<Rm>, reg: Gpr) {
        self.op(form(0, 0, (alu as u8) << 3 | 1, Bytes::Sized, 0), size, reg, rm);
    }

    pub fn alu_imm(&mut self, alu: Alu, size: Size, rm: impl Into<Rm>, immediate: i32) {
        match i8::try_from(immediate) {
            Ok(short) if size != Size::B8 => {
                self.unary_imm8(form(0, 0, 0x83, Bytes::Never, alu as u8), size, rm, short as u8);
            }
            _ => self.unary_imm(form(0, 0, 0x81, Bytes::Sized, alu as u8), size, rm, immediate),
        }
    }

    pub fn imul_imm(&mut self, size: Size, reg: Gpr, rm: impl Into<Rm>, immediate: i32) {
        self.encode(form(0, 0, 0x69, Bytes::Never, 0), size, reg.0, rm.into(), 4);
        self.dword(immediate);
    }

    /// Shifts `low` right, and fills it from `high`.
    pub fn shrd(&mut self, size: Size, low: Gpr, high: Gpr, amount: u8) {
        self.encode(form(0, 1, 0xac, Bytes::Never, 0), size, high.0, low.into(), 1);
        self.byte(amount);
    }

    pub fn cmov(&mut self, cc: Cc, size: Size, reg: Gpr, rm: impl Into<Rm>) {
        self.op(form(0, 1, 0x40 | cc as u8, Bytes::Never, 0), size, reg, rm);
    }

    pub fn setcc(&mut self, cc: Cc, rm: impl Into<Rm>) {
        self.unary(form(0, 1, 0x90 | cc as u8, Bytes::Source, 0), Size::S32, rm);
    }

    pub fn store_ah(&mut self, to: Mem) {
        self.move_ah(MOV_STORE, to);
    }

    pub fn load_ah(&mut self, from: Mem) {
        self.move_ah(MOV, from);
    }

    fn move_ah(&mut self, form: Form, memory: Mem) {
        const AH: u8 = 4;
        assert!(Rm::from(memory).extension_bits() == 0, "no instruction with a REX prefix has ah");
        self.begin();
        self.byte(form.opcode - 1);
        self.modrm(AH, memory.into(), 1, 0);
    }

    pub fn bswap(&mut self, size: Size, reg: Gpr) {
        self.register_prefix(size, reg);
        self.bytes.extend_from_slice(&[0x0f, 0xc8 | reg.0 & 7]);
    }

    /// The shortest move of a constant that leaves the flags alone.
    pub fn mov_imm(&mut self, reg: Gpr, bits: u64) {
        match (u32::try_from(bits), i32::try_from(bits as i64)) {
            (Err(_), Ok(signed)) => self.unary_imm(MOV_IMM, Size::D64, reg, signed),
            (unsigned, _) => {
                let size = if unsigned.is_ok() { Size::S32 } else { Size::D64 };
                self.register_prefix(size, reg);
                self.byte(0xb8 | reg.0 & 7);
                self.bytes.extend_from_slice(&bits.to_le_bytes()[..size.bytes() as usize]);
            }
        }
    }

    /// A move of all 64 bits of an address that is filled in later.
    pub fn mov_hole(&mut self, reg: Gpr, address: GuestAddr) {
        self.register_prefix(Size::D64, reg);
        self.byte(0xb8 | reg.0 & 7);
        self.displacement(Referent::Symbol(Symbol::Hole(address)), 0);
        self.dword(0);
    }

    /// Starts an instruction that has its register in the opcode.
    fn register_prefix(&mut self, size: Size, reg: Gpr) {
        self.begin();
        let rex = if size == Size::D64 { REX_W } else { REX } | reg.0 >> 3;
        if rex != REX {
            self.byte(rex);
        }
    }

    /// `extra` is the count of a shift, the inverted operand of ANDN, and the source of PDEP and
    /// PEXT.
    pub fn bmi(&mut self, form: Form, size: Size, reg: Gpr, rm: impl Into<Rm>, extra: Gpr) {
        self.encode_bmi(form, size, reg, rm.into(), extra, 0);
    }

    pub fn rorx(&mut self, size: Size, reg: Gpr, rm: impl Into<Rm>, amount: u8) {
        self.encode_bmi(form(0xf2, 3, 0xf0, Bytes::Never, 0), size, reg, rm.into(), Gpr(0), 1);
        self.byte(amount);
    }

    fn encode_bmi(&mut self, form: Form, size: Size, reg: Gpr, rm: Rm, extra: Gpr, trailing: u8) {
        const VEX3: u8 = 0xc4;
        self.begin();
        let prefix = [0, OPERAND_SIZE, 0xf3, 0xf2]
            .iter()
            .position(|prefix| *prefix == form.prefix)
            .unwrap_or(0) as u8;
        let extensions = !(reg.0 >> 3 << 2 | rm.extension_bits()) << 5;
        let last = u8::from(size == Size::D64) << 7 | (!extra.0 & 15) << 3 | prefix;
        self.bytes.extend_from_slice(&[VEX3, extensions | form.map, last, form.opcode]);
        self.modrm(reg.0, rm, 1, trailing);
    }
}

/// An instruction with no operand to choose.
#[derive(Clone, Copy, Debug)]
pub struct Fixed(&'static [u8]);

pub const CDQ: Fixed = Fixed(&[0x99]);
pub const CMC: Fixed = Fixed(&[0xf5]);
pub const CQO: Fixed = Fixed(&[REX_W, 0x99]);
pub const LAHF: Fixed = Fixed(&[0x9f]);
pub const RET: Fixed = Fixed(&[0xc3]);
pub const SAHF: Fixed = Fixed(&[0x9e]);
pub const UD2: Fixed = Fixed(&[0x0f, 0x0b]);

/// A branch with a displacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Always,
    If(Cc),
    Call,
}

impl Assembler {
    pub fn fixed(&mut self, instruction: Fixed) {
        self.begin();
        self.bytes.extend_from_slice(instruction.0);
    }

    pub fn jump(&mut self, target: Label) {
        self.branch(Branch::Always, target);
    }

    pub fn jump_if(&mut self, cc: Cc, target: Label) {
        self.branch(Branch::If(cc), target);
    }

    /// A branch of any reach. It is short if its target is already bound and near, or if a draft
    /// has shown that it will be.
    pub fn branch(&mut self, branch: Branch, target: Label) {
        let here = self.position();
        let is_near = match self.labels[target.0 as usize] {
            Some(bound) => bound.cold == here.cold && here.offset - bound.offset <= 126,
            None => self.relaxation.forward_jump(here, target),
        };
        if branch != Branch::Call && is_near {
            self.short_branch(branch, target);
        } else {
            self.long_branch(branch, target);
        }
    }

    /// A jump over fewer than 128 bytes of the same stream.
    pub fn short_branch(&mut self, branch: Branch, target: Label) {
        self.begin();
        self.byte(if let Branch::If(cc) = branch { 0x70 | cc as u8 } else { 0xeb });
        self.fixups.push(Fixup {
            field: self.position(),
            short: true,
            bias: 1,
            referent: Referent::Label(target),
        });
        self.byte(0);
    }

    /// Goes on after the finished code, past any cold code and literals. It must come last.
    pub fn fall_through(&mut self) {
        if !self.other.is_empty() || !self.literals.is_empty() {
            self.begin();
            self.byte(0xe9);
            self.displacement(Referent::End, 0);
        }
    }

    /// Loads the address of a table that gives the distance from itself to each label, in 32 bits.
    pub fn address_of_jump_table(&mut self, reg: Gpr, labels: &[Label]) {
        const RIP_RELATIVE: u8 = 5;
        self.begin();
        self.bytes.extend_from_slice(&[
            REX_W | reg.0 >> 3 << 2,
            LEA.opcode,
            (reg.0 & 7) << 3 | RIP_RELATIVE,
        ]);
        self.displacement(Referent::JumpTable(self.jump_tables.len() as u32), 0);
        self.jump_tables.push(labels.into());
    }

    /// A branch with a 32-bit displacement, however near its target is.
    pub fn long_branch(&mut self, branch: Branch, target: Label) {
        self.begin();
        match branch {
            Branch::Always => self.byte(0xe9),
            Branch::If(cc) => self.bytes.extend_from_slice(&[0x0f, 0x80 | cc as u8]),
            Branch::Call => self.byte(0xe8),
        }
        self.displacement(Referent::Label(target), 0);
    }

    /// A hot branch whose displacement, at the position returned, can be rewritten while other
    /// threads run it. For that it must not cross a 16-byte fetch block. Ignored prefixes push it
    /// along, and unlike a NOP they cost no µop.
    pub fn patchable_branch(&mut self, branch: Branch, target: Label) -> Position {
        const IGNORED_PREFIX: u8 = 0x2e;
        let opcode_length = if matches!(branch, Branch::If(_)) { 2 } else { 1 };
        let room = 16 - (self.bytes.len() + opcode_length) % 16;
        let padding = self.relaxation.padding(if room < 4 { room } else { 0 }, 3);
        self.bytes.extend(std::iter::repeat_n(IGNORED_PREFIX, padding));
        self.long_branch(branch, target);
        Position { offset: self.bytes.len() as u32 - 4, ..self.position() }
    }

    /// One NOP, of 1 to 15 bytes.
    pub fn nop(&mut self, length: usize) {
        self.begin();
        append_nop(&mut self.bytes, length);
    }

    /// Pads the hot stream to a multiple of 16 bytes.
    pub fn align(&mut self) {
        let gap = self.relaxation.padding(self.bytes.len().wrapping_neg() % 16, 15);
        if gap != 0 {
            self.nop(gap);
        }
    }
}

/// Writes what [`Assembler::nop`] does.
pub fn append_nop(bytes: &mut Vec<u8>, length: usize) {
    const NOPS: [&[u8]; 8] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];

    bytes.extend(std::iter::repeat_n(OPERAND_SIZE, length.saturating_sub(NOPS.len())));
    bytes.extend_from_slice(NOPS[length.min(NOPS.len()) - 1]);
}
