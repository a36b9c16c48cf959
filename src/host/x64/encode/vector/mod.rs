//! Vector instructions, in their VEX and EVEX encodings.
//!
//! One form stands for both. The shorter VEX is written unless a register above xmm15 calls for
//! EVEX, so a lowering need not know which registers it was given, as long as it restricts them for
//! forms that have no EVEX. [`Assembler::set_granules`] chooses the length, and only EVEX has 512
//! bits.

pub mod float;
pub mod forms;
mod moves;

use super::{Assembler, Gpr, Rm, Xmm};

/// A register of whichever class a form has in that place.
pub trait Register: Copy {
    fn number(self) -> u8;
}

macro_rules! registers {
    ($($class:ty),*) => {$(
        impl Register for $class {
            fn number(self) -> u8 {
                self.0
            }
        }
    )*};
}
registers!(Gpr, Xmm, Mask);

/// One of AVX-512's mask registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask(pub u8);

impl Mask {
    /// It belongs to whichever operation is being lowered.
    pub const SCRATCH: Self = Self(1);
}

/// What an EVEX instruction does to the lanes whose bit in a mask register is clear.
#[derive(Clone, Copy, Debug)]
pub enum Masking {
    Merging(Mask),
    Zeroing(Mask),
}

/// The encodings that an instruction has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encodings {
    Both,
    Vex,
    Evex,
    /// Two operands and no prefix, as the SHA instructions have.
    Legacy,
}

/// The implied prefix, in the order of the `pp` field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    None,
    P66,
    F3,
    F2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    W0,
    W1,
    /// W1 under EVEX. VEX ignores the bit, and is shorter without it.
    E1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorForm {
    pub encodings: Encodings,
    prefix: Prefix,
    /// 1 for 0F, then 0F 38 and 0F 3A.
    map: u8,
    width: Width,
    opcode: u8,
    /// How many bytes a memory operand has, which is the unit of EVEX's short displacement. 0 if
    /// there can be none.
    pub memory_bytes: u8,
    /// What the reg field holds, for an instruction that has no register there.
    extension: u8,
}

impl VectorForm {
    pub const fn new(
        encodings: Encodings,
        prefix: Prefix,
        map: u8,
        width: Width,
        opcode: u8,
        memory_bytes: u8,
    ) -> Self {
        Self { encodings, prefix, map, width, opcode, memory_bytes, extension: 0 }
    }

    /// The same instruction, in its EVEX encoding whatever its registers.
    fn evex(self) -> Self {
        assert!(
            matches!(self.encodings, Encodings::Both | Encodings::Evex),
            "{self:x?} has no EVEX"
        );
        Self { encodings: Encodings::Evex, ..self }
    }

    /// What EVEX multiplies a short displacement by.
    fn displacement_unit(self, granules: usize) -> i32 {
        use forms::{VINSERTI128, VPBROADCASTB, VPBROADCASTD, VPBROADCASTQ, VPBROADCASTW};
        let has_fixed_size = || {
            [VINSERTI128, VPBROADCASTB, VPBROADCASTW, VPBROADCASTD, VPBROADCASTQ].contains(&self)
        };
        i32::from(self.memory_bytes)
            * if granules > 1 && !has_fixed_size() { granules as i32 } else { 1 }
    }

    pub const fn extension(self, extension: u8) -> Self {
        Self { extension, ..self }
    }
}

/// Declares forms, in groups that share a list of operands, and a test that checks each of them.
///
/// A row is `NAME = encodings prefix map width opcode memory_bytes`, then any of the form's `const`
/// modifiers, then `as "mnemonic"` if EVEX gives it another. The mnemonic is the name up to its
/// first underscore.
///
/// The operands are in Intel's order. Each is a field (`R`eg, `V`vvv, r/`M`, `S`elector in the
/// immediate) and a class (`x`mm, `y`mm, mas`k`, `d`word, `q`word), or `I` for an immediate byte,
/// or `0` for an implied xmm0.
macro_rules! vector_forms {
    ($test:ident: $($operands:literal { $(
        $name:ident = $encodings:ident $prefix:ident $map:literal $width:ident
            $opcode:literal $bytes:literal $(.$modifier:ident($($argument:expr)?))*
            $(as $evex_name:literal)?;
    )* })*) => {
        $($(
            pub const $name: $crate::host::x64::encode::VectorForm = {
                use $crate::host::x64::encode::vector::{Encodings, Prefix, VectorForm, Width};
                let (encodings, prefix) = (Encodings::$encodings, Prefix::$prefix);
                VectorForm::new(encodings, prefix, $map, Width::$width, $opcode, $bytes)
                    $(.$modifier($($argument)?))*
            };
        )*)*

        #[test]
        fn $test() {
            $($(
                let names = [stringify!($name) $(, $evex_name)?];
                $crate::host::x64::encode::tests::check_vector_form(&names, $operands, $name);
            )*)*
        }
    };
}
pub(in crate::host::x64) use vector_forms;

/// The first register that only EVEX can name.
const HIGH: u8 = 16;

impl Xmm {
    pub fn needs_evex(self) -> bool {
        self.0 >= HIGH
    }
}

impl Assembler {
    pub fn vector(
        &mut self,
        form: VectorForm,
        reg: impl Register,
        first: impl Register,
        second: impl Into<Rm>,
    ) {
        self.encode_vector(form, reg.number(), first.number(), second.into(), None);
    }

    pub fn vector_imm(
        &mut self,
        form: VectorForm,
        reg: impl Register,
        first: Xmm,
        second: impl Into<Rm>,
        immediate: u8,
    ) {
        self.encode_vector(form, reg.number(), first.0, second.into(), Some(immediate));
    }

    /// An instruction with two operands. For a store or an extraction, `rm` is the destination.
    pub fn vector_unary(&mut self, form: VectorForm, reg: impl Register, rm: impl Into<Rm>) {
        self.encode_vector(form, reg.number(), 0, rm.into(), None);
    }

    pub fn vector_unary_imm(
        &mut self,
        form: VectorForm,
        reg: impl Register,
        rm: impl Into<Rm>,
        immediate: u8,
    ) {
        self.encode_vector(form, reg.number(), 0, rm.into(), Some(immediate));
    }

    pub fn vector_shift(&mut self, form: VectorForm, result: Xmm, source: Xmm, amount: u8) {
        self.encode_vector(form, form.extension, result.0, source.into(), Some(amount));
    }

    /// Takes `if_set` in the lanes where the selector's top bit is set.
    pub fn vector_blend(
        &mut self,
        form: VectorForm,
        result: Xmm,
        if_clear: Xmm,
        if_set: impl Into<Rm>,
        selector: Xmm,
    ) {
        assert!(selector.0 < HIGH, "a blend has no EVEX");
        self.vector_imm(form, result, if_clear, if_set, selector.0 << 4);
    }

    /// An instruction that works only on some lanes. With two operands, `first` is xmm0.
    pub fn vector_masked(
        &mut self,
        form: VectorForm,
        masking: Masking,
        reg: impl Register,
        first: Xmm,
        second: impl Into<Rm>,
        immediate: Option<u8>,
    ) {
        const ZEROING: u8 = 1 << 7;
        let last_prefix_byte = self.bytes.len() + 3;
        self.encode_vector(form.evex(), reg.number(), first.0, second.into(), immediate);
        self.bytes[last_prefix_byte] |= match masking {
            Masking::Merging(mask) => mask.0,
            Masking::Zeroing(mask) => mask.0 | ZEROING,
        };
    }

    pub(super) fn encode_vector(
        &mut self,
        form: VectorForm,
        reg: u8,
        vvvv: u8,
        rm: Rm,
        immediate: Option<u8>,
    ) {
        let beyond_vex = (reg | vvvv) >= HIGH || matches!(rm, Rm::Reg(HIGH..)) || self.length > 1;
        debug_assert!(
            form.memory_bytes != 0 || matches!(rm, Rm::Reg(_)),
            "{form:x?} takes no memory"
        );
        self.begin();
        let rxb = (reg >> 3 & 1) << 2 | rm.extension_bits();
        let mut unit = 1;
        if beyond_vex || form.encodings == Encodings::Evex {
            // Under EVEX the opcode could be another instruction, which would run and give a wrong
            // result.
            assert!(
                matches!(form.encodings, Encodings::Both | Encodings::Evex),
                "{form:x?} has no EVEX"
            );
            self.evex_prefix(form, rxb, reg, vvvv);
            unit = form.displacement_unit(self.granules());
        } else if form.encodings == Encodings::Legacy {
            self.legacy_prefix(form, rxb);
        } else {
            self.vex_prefix(form, rxb, vvvv);
        }
        self.byte(form.opcode);
        self.modrm(reg, rm, unit, immediate.is_some().into());
        self.bytes.extend(immediate);
    }

    /// `vzeroupper`.
    pub fn zero_upper_granules(&mut self) {
        self.begin();
        self.bytes.extend_from_slice(&[0xc5, 0xf8, 0x77]);
    }

    fn legacy_prefix(&mut self, form: VectorForm, rxb: u8) {
        const REX: u8 = 0x40;
        if rxb != 0 {
            self.byte(REX | rxb);
        }
        self.bytes.extend_from_slice(&[0x0f, if form.map == 2 { 0x38 } else { 0x3a }]);
    }

    fn vex_prefix(&mut self, form: VectorForm, rxb: u8, vvvv: u8) {
        const VEX2: u8 = 0xc5;
        const VEX3: u8 = 0xc4;
        let (w, is_256_bits) =
            (form.width == Width::W1, form.memory_bytes == 32 || self.length == 1);
        let last = (!vvvv & 15) << 3 | u8::from(is_256_bits) << 2 | form.prefix as u8;
        if form.map == 1 && !w && rxb & 3 == 0 {
            self.bytes.extend_from_slice(&[VEX2, !rxb >> 2 << 7 | last]);
        } else {
            self.bytes.extend_from_slice(&[VEX3, !rxb << 5 | form.map, u8::from(w) << 7 | last]);
        }
    }

    fn evex_prefix(&mut self, form: VectorForm, rxb: u8, reg: u8, vvvv: u8) {
        const EVEX: u8 = 0x62;
        const FIXED_ONE: u8 = 1 << 2;
        self.bytes.extend_from_slice(&[
            EVEX,
            !rxb << 5 | !reg & HIGH | form.map,
            u8::from(form.width != Width::W0) << 7
                | (!vvvv & 15) << 3
                | FIXED_ONE
                | form.prefix as u8,
            (!vvvv & HIGH) >> 1 | self.length << 5,
        ]);
    }
}
