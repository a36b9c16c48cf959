//! The vector instructions that work on floating point.

use super::{Encodings, Prefix, VectorForm, Width};
use crate::host::x64::encode::{Assembler, Mem};
use crate::ir::float::Negated;
use crate::ir::{Size, Type};

/// An instruction that comes in the four shapes `ps`, `pd`, `ss` and `sd`.
#[derive(Clone, Copy, Debug)]
pub enum Shaped {
    /// The prefix gives the shape.
    Classic(Encodings, u8),
    /// The opcode of its packed shapes.
    Fused(u8),
    Round,
}

pub const VSQRT: Shaped = Shaped::Classic(Encodings::Both, 0x51);
pub const VADD: Shaped = Shaped::Classic(Encodings::Both, 0x58);
pub const VMUL: Shaped = Shaped::Classic(Encodings::Both, 0x59);
pub const VSUB: Shaped = Shaped::Classic(Encodings::Both, 0x5c);
pub const VMIN: Shaped = Shaped::Classic(Encodings::Both, 0x5d);
pub const VDIV: Shaped = Shaped::Classic(Encodings::Both, 0x5e);
pub const VMAX: Shaped = Shaped::Classic(Encodings::Both, 0x5f);
pub const VCMP: Shaped = Shaped::Classic(Encodings::Vex, 0xc2);
pub const VCMP_TO_MASK: Shaped = Shaped::Classic(Encodings::Evex, 0xc2);
pub const VROUND: Shaped = Shaped::Round;

/// The immediate of `VCMP`. The orderings signal on a quiet NaN, unless they say otherwise.
#[derive(Clone, Copy, Debug)]
pub enum Predicate {
    Equal = 0x00,
    Unordered = 0x03,
    Ordered = 0x07,
    EqualOrUnordered = 0x08,
    GreaterOrEqual = 0x0d,
    Greater = 0x0e,
    QuietlyLess = 0x11,
}

/// Which operand of a fused multiply-add is the addend. The other two are multiplied, and the first
/// is overwritten.
#[derive(Clone, Copy, Debug)]
pub enum Addend {
    Second = 0x00,
    Third = 0x10,
    First = 0x20,
}

impl Shaped {
    pub const fn fused(negated: Negated, addend: Addend) -> Self {
        let opcode = match negated {
            Negated::Neither => 0x98,
            Negated::Addend => 0x9a,
            Negated::Product => 0x9c,
            Negated::Both => 0x9e,
        };
        Self::Fused(opcode + addend as u8)
    }

    /// The shape for lanes of single or double precision. A packed one works on the whole register.
    pub fn of(self, ty: Type) -> VectorForm {
        let (double, scalar) = (ty.lane() == Size::D64, ty.is_scalar());
        let bytes = if scalar { ty.lane() } else { Size::Q128 }.bytes() as u8;
        let shape = 2 * u8::from(scalar) + u8::from(double);
        match self {
            Self::Classic(encodings, opcode) => {
                let prefix =
                    [Prefix::None, Prefix::P66, Prefix::F3, Prefix::F2][usize::from(shape)];
                VectorForm::new(
                    encodings,
                    prefix,
                    1,
                    if double { Width::E1 } else { Width::W0 },
                    opcode,
                    bytes,
                )
            }
            Self::Fused(opcode) => {
                let width = if double { Width::W1 } else { Width::W0 };
                VectorForm::new(
                    Encodings::Both,
                    Prefix::P66,
                    2,
                    width,
                    opcode + u8::from(scalar),
                    bytes,
                )
            }
            Self::Round => {
                VectorForm::new(Encodings::Vex, Prefix::P66, 3, Width::W0, 0x08 + shape, bytes)
            }
        }
    }
}

super::vector_forms! {
    float_vector_forms_disassemble:

    "Rx Mx" {
        VUCOMISS = Both None 1 W0 0x2e 4;
        VUCOMISD = Both P66 1 E1 0x2e 8;
        VCOMISS = Both None 1 W0 0x2f 4;
        VCOMISD = Both P66 1 E1 0x2f 8;
        VRSQRTPS = Vex None 1 W0 0x52 16;
        VRCPPS = Vex None 1 W0 0x53 16;
        VCVTPS2PD = Both None 1 W0 0x5a 8;
        VCVTPD2PS = Vex P66 1 W0 0x5a 16;
        VCVTDQ2PS = Both None 1 W0 0x5b 16;
        VCVTTPS2DQ = Both F3 1 W0 0x5b 16;
        VCVTPH2PS = Both P66 2 W0 0x13 8;
    }
    "Mx Rx I" {
        VCVTPS2PH = Both P66 3 W0 0x1d 8;
    }
    "Rx Vx Md" {
        VCVTSI2SS = Vex F3 1 W0 0x2a 4;
        VCVTSI2SD = Vex F2 1 W0 0x2a 4;
    }
    "Rx Vx Mq" {
        VCVTSI2SS_64 = Vex F3 1 W1 0x2a 8;
        VCVTSI2SD_64 = Vex F2 1 W1 0x2a 8;
    }
    "Rd Mx" {
        VMOVMSKPS = Vex None 1 W0 0x50 0;
        VMOVMSKPD = Vex P66 1 W0 0x50 0;
        VCVTTSS2SI = Vex F3 1 W0 0x2c 4;
        VCVTTSD2SI = Vex F2 1 W0 0x2c 8;
    }
    "Rq Mx" {
        VCVTTSS2SI_64 = Vex F3 1 W1 0x2c 4;
        VCVTTSD2SI_64 = Vex F2 1 W1 0x2c 8;
    }
}

const MXCSR_ACCESS: VectorForm =
    VectorForm::new(Encodings::Vex, Prefix::None, 1, Width::W0, 0xae, 4);

impl Assembler {
    pub fn load_mxcsr(&mut self, from: Mem) {
        self.encode_vector(MXCSR_ACCESS, 2, 0, from.into(), None);
    }

    pub fn store_mxcsr(&mut self, to: Mem) {
        self.encode_vector(MXCSR_ACCESS, 3, 0, to.into(), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::x64::encode::tests::check_vector_form;

    const SHAPES: [(&str, Type); 4] = [
        ("PS", Type::vector(Size::S32, Size::Q128)),
        ("PD", Type::vector(Size::D64, Size::Q128)),
        ("SS", Type::I32),
        ("SD", Type::I64),
    ];

    #[test]
    fn every_shape_disassembles() {
        for (suffix, ty) in SHAPES {
            let check = |stem: &str, operands: &str, shaped: Shaped| {
                check_vector_form(&[&format!("{stem}{suffix}")], operands, shaped.of(ty));
            };
            let binary = [
                ("VADD", VADD),
                ("VSUB", VSUB),
                ("VMUL", VMUL),
                ("VDIV", VDIV),
                ("VMIN", VMIN),
                ("VMAX", VMAX),
            ];
            binary.into_iter().for_each(|(stem, shaped)| check(stem, "Rx Vx Mx", shaped));
            let unary = if ty.is_scalar() { "Rx Vx Mx" } else { "Rx Mx" };
            check("VSQRT", unary, VSQRT);
            check("VROUND", &format!("{unary} I"), VROUND);
            for (stem, negated) in
                ["VFMADD", "VFNMADD", "VFNMSUB", "VFMSUB"].into_iter().zip(Negated::ALL)
            {
                for (order, addend) in
                    [(132, Addend::Second), (213, Addend::Third), (231, Addend::First)]
                {
                    check(&format!("{stem}{order}"), "Rx Vx Mx", Shaped::fused(*negated, addend));
                }
            }
        }
    }
}
