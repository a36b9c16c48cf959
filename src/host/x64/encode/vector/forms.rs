//! The vector instructions that move bits or work on integers.

use super::{Encodings, Prefix, VectorForm, Width};

super::vector_forms! {
    integer_vector_forms_disassemble:

    "Rx Vx Mx" {
        VPAND = Both P66 1 W0 0xdb 16 as "vpandd";
        VPANDN = Both P66 1 W0 0xdf 16 as "vpandnd";
        VPOR = Both P66 1 W0 0xeb 16 as "vpord";
        VPXOR = Both P66 1 W0 0xef 16 as "vpxord";

        VPADDB = Both P66 1 W0 0xfc 16;
        VPADDW = Both P66 1 W0 0xfd 16;
        VPADDD = Both P66 1 W0 0xfe 16;
        VPADDQ = Both P66 1 E1 0xd4 16;
        VPSUBB = Both P66 1 W0 0xf8 16;
        VPSUBW = Both P66 1 W0 0xf9 16;
        VPSUBD = Both P66 1 W0 0xfa 16;
        VPSUBQ = Both P66 1 E1 0xfb 16;
        VPADDSB = Both P66 1 W0 0xec 16;
        VPADDSW = Both P66 1 W0 0xed 16;
        VPADDUSB = Both P66 1 W0 0xdc 16;
        VPADDUSW = Both P66 1 W0 0xdd 16;
        VPSUBSB = Both P66 1 W0 0xe8 16;
        VPSUBSW = Both P66 1 W0 0xe9 16;
        VPSUBUSB = Both P66 1 W0 0xd8 16;
        VPSUBUSW = Both P66 1 W0 0xd9 16;
        VPAVGB = Both P66 1 W0 0xe0 16;
        VPAVGW = Both P66 1 W0 0xe3 16;
        VPSADBW = Both P66 1 W0 0xf6 16;

        VPMINSB = Both P66 2 W0 0x38 16;
        VPMINSW = Both P66 1 W0 0xea 16;
        VPMINSD = Both P66 2 W0 0x39 16;
        VPMINUB = Both P66 1 W0 0xda 16;
        VPMINUW = Both P66 2 W0 0x3a 16;
        VPMINUD = Both P66 2 W0 0x3b 16;
        VPMAXSB = Both P66 2 W0 0x3c 16;
        VPMAXSW = Both P66 1 W0 0xee 16;
        VPMAXSD = Both P66 2 W0 0x3d 16;
        VPMAXUB = Both P66 1 W0 0xde 16;
        VPMAXUW = Both P66 2 W0 0x3e 16;
        VPMAXUD = Both P66 2 W0 0x3f 16;

        VPCMPEQB = Vex P66 1 W0 0x74 16;
        VPCMPEQW = Vex P66 1 W0 0x75 16;
        VPCMPEQD = Vex P66 1 W0 0x76 16;
        VPCMPEQQ = Vex P66 2 W0 0x29 16;
        VPCMPGTB = Vex P66 1 W0 0x64 16;
        VPCMPGTW = Vex P66 1 W0 0x65 16;
        VPCMPGTD = Vex P66 1 W0 0x66 16;
        VPCMPGTQ = Vex P66 2 W0 0x37 16;

        VPMULLW = Both P66 1 W0 0xd5 16;
        VPMULLD = Both P66 2 W0 0x40 16;
        VPMULHW = Both P66 1 W0 0xe5 16;
        VPMULHUW = Both P66 1 W0 0xe4 16;
        VPMULHRSW = Both P66 2 W0 0x0b 16;
        VPMULDQ = Both P66 2 E1 0x28 16;
        VPMULUDQ = Both P66 1 E1 0xf4 16;
        VPMADDWD = Both P66 1 W0 0xf5 16;
        VPMADDUBSW = Both P66 2 W0 0x04 16;

        VPSLLVW = Evex P66 2 W1 0x12 16;
        VPSRLVW = Evex P66 2 W1 0x10 16;
        VPSRAVW = Evex P66 2 W1 0x11 16;
        VPSLLVD = Both P66 2 W0 0x47 16;
        VPSLLVQ = Both P66 2 W1 0x47 16;
        VPSRLVD = Both P66 2 W0 0x45 16;
        VPSRLVQ = Both P66 2 W1 0x45 16;
        VPSRAVD = Both P66 2 W0 0x46 16;

        VPSHUFB = Both P66 2 W0 0x00 16;
        VPUNPCKLBW = Both P66 1 W0 0x60 16;
        VPUNPCKLWD = Both P66 1 W0 0x61 16;
        VPUNPCKLDQ = Both P66 1 W0 0x62 16;
        VPUNPCKLQDQ = Both P66 1 E1 0x6c 16;
        VPUNPCKHBW = Both P66 1 W0 0x68 16;
        VPUNPCKHWD = Both P66 1 W0 0x69 16;
        VPUNPCKHDQ = Both P66 1 W0 0x6a 16;
        VPUNPCKHQDQ = Both P66 1 E1 0x6d 16;
        VPACKSSWB = Both P66 1 W0 0x63 16;
        VPACKSSDW = Both P66 1 W0 0x6b 16;
        VPACKUSWB = Both P66 1 W0 0x67 16;
        VPACKUSDW = Both P66 2 W0 0x2b 16;

        VAESENC = Vex P66 2 W0 0xdc 16;
        VAESENCLAST = Vex P66 2 W0 0xdd 16;
        VAESDEC = Vex P66 2 W0 0xde 16;
        VAESDECLAST = Vex P66 2 W0 0xdf 16;
    }
    "Rx Vx Mx I" {
        VPTERNLOGD = Evex P66 3 W0 0x25 16;
        VPALIGNR = Both P66 3 W0 0x0f 16;
        VSHUFPS = Both None 1 W0 0xc6 16;
        VINSERTPS = Both P66 3 W0 0x21 4;
        VPBLENDW = Vex P66 3 W0 0x0e 16;
        VPBLENDD = Vex P66 3 W0 0x02 16;
        VPCLMULQDQ = Vex P66 3 W0 0x44 16;
        VGF2P8AFFINEQB = Both P66 3 W1 0xce 16;
    }
    "Rx Vx Mx Sx" {
        VPBLENDVB = Vex P66 3 W0 0x4c 16;
        VBLENDVPS = Vex P66 3 W0 0x4a 16;
        VBLENDVPD = Vex P66 3 W0 0x4b 16;
    }
    "Vx Mx I" {
        VPSLLW = Both P66 1 W0 0x71 0 .extension(6);
        VPSLLD = Both P66 1 W0 0x72 0 .extension(6);
        VPSLLQ = Both P66 1 E1 0x73 0 .extension(6);
        VPSRLW = Both P66 1 W0 0x71 0 .extension(2);
        VPSRLD = Both P66 1 W0 0x72 0 .extension(2);
        VPSRLQ = Both P66 1 E1 0x73 0 .extension(2);
        VPSRAW = Both P66 1 W0 0x71 0 .extension(4);
        VPSRAD = Both P66 1 W0 0x72 0 .extension(4);
        VPSRAQ = Evex P66 1 W1 0x72 0 .extension(4);
        VPROLD = Evex P66 1 W0 0x72 0 .extension(1);
        VPROLQ = Evex P66 1 W1 0x72 0 .extension(1);
        VPSLLDQ = Both P66 1 W0 0x73 0 .extension(7);
        VPSRLDQ = Both P66 1 W0 0x73 0 .extension(3);
    }
    "Rx Mx" {
        VMOVUPS = Both None 1 W0 0x10 16;
        VMOVQ = Both F3 1 E1 0x7e 8;
        VMOVDQU8 = Evex F2 1 W0 0x6f 16;
        VPBROADCASTB = Both P66 2 W0 0x78 1;
        VPBROADCASTW = Both P66 2 W0 0x79 2;
        VPBROADCASTD = Both P66 2 W0 0x58 4;
        VPBROADCASTQ = Both P66 2 E1 0x59 8;
        VPMOVSXBW = Both P66 2 W0 0x20 8;
        VPMOVSXWD = Both P66 2 W0 0x23 8;
        VPMOVSXDQ = Both P66 2 W0 0x25 8;
        VPMOVZXBW = Both P66 2 W0 0x30 8;
        VPMOVZXWD = Both P66 2 W0 0x33 8;
        VPMOVZXDQ = Both P66 2 W0 0x35 8;
        VPABSB = Both P66 2 W0 0x1c 16;
        VPABSW = Both P66 2 W0 0x1d 16;
        VPABSD = Both P66 2 W0 0x1e 16;
        VPABSQ = Evex P66 2 W1 0x1f 16;
        VPLZCNTD = Evex P66 2 W0 0x44 16;
        VPOPCNTB = Evex P66 2 W0 0x54 16;
        VPTEST = Vex P66 2 W0 0x17 16;
        VAESIMC = Vex P66 2 W0 0xdb 16;
        SHA1MSG2 = Legacy None 2 W0 0xca 16;
        SHA256MSG1 = Legacy None 2 W0 0xcc 16;
        SHA256MSG2 = Legacy None 2 W0 0xcd 16;
    }
    "Rx Mx 0" {
        SHA256RNDS2 = Legacy None 2 W0 0xcb 16;
    }
    "Rx Mx I" {
        VPSHUFD = Both P66 1 W0 0x70 16;
        SHA1RNDS4 = Legacy None 3 W0 0xcc 16;
    }
    "My Ry" {
        VMOVUPS_STORE_WIDE = Vex None 1 W0 0x11 32;
    }
    "Mx Rx" {
        VMOVUPS_STORE = Both None 1 W0 0x11 16;
        VMOVDQU8_STORE = Evex F2 1 W0 0x7f 16;
        VMOVQ_STORE = Both P66 1 E1 0xd6 8;
    }

    // To and from mask registers.
    "Rk Vx Mx" {
        VPTESTMB = Evex P66 2 W0 0x26 16;
        VPTESTMW = Evex P66 2 W1 0x26 16;
        VPTESTMD = Evex P66 2 W0 0x27 16;
        VPTESTMQ = Evex P66 2 W1 0x27 16;
    }
    "Rk Vx Mx I" {
        VPCMPB = Evex P66 3 W0 0x3f 16;
        VPCMPW = Evex P66 3 W1 0x3f 16;
        VPCMPD = Evex P66 3 W0 0x1f 16;
        VPCMPQ = Evex P66 3 W1 0x1f 16;
        VPCMPUB = Evex P66 3 W0 0x3e 16;
        VPCMPUW = Evex P66 3 W1 0x3e 16;
        VPCMPUD = Evex P66 3 W0 0x1e 16;
        VPCMPUQ = Evex P66 3 W1 0x1e 16;
    }
    "Rx Mk" {
        VPMOVM2B = Evex F3 2 W0 0x28 0;
        VPMOVM2W = Evex F3 2 W1 0x28 0;
        VPMOVM2D = Evex F3 2 W0 0x38 0;
        VPMOVM2Q = Evex F3 2 W1 0x38 0;
    }
    "Rk Mx" {
        VPMOVB2M = Evex F3 2 W0 0x29 0;
    }

    // To and from general registers.
    "Rd Mx" {
        VPMOVMSKB = Vex P66 1 W0 0xd7 0;
    }
    "Rd Mk" {
        KMOVW_TO_GPR = Vex None 1 W0 0x93 0;
    }
    "Rk Mk" {
        KORTESTW = Vex None 1 W0 0x98 0;
    }
    "Rx Md" {
        VMOVD = Both P66 1 W0 0x6e 4;
        VPBROADCASTB_GPR = Evex P66 2 W0 0x7a 0;
        VPBROADCASTW_GPR = Evex P66 2 W0 0x7b 0;
        VPBROADCASTD_GPR = Evex P66 2 W0 0x7c 0;
    }
    "Rx Mq" {
        VMOVQ_FROM_GPR = Both P66 1 W1 0x6e 0;
        VPBROADCASTQ_GPR = Evex P66 2 W1 0x7c 0;
    }
    "Md Rx" {
        VMOVD_STORE = Both P66 1 W0 0x7e 4;
    }
    "Mq Rx" {
        VMOVQ_TO_GPR = Both P66 1 W1 0x7e 0;
    }
    "Rx Vx Md I" {
        VPINSRB = Both P66 3 W0 0x20 1;
        VPINSRW = Both P66 1 W0 0xc4 2;
        VPINSRD = Both P66 3 W0 0x22 4;
    }
    "Rx Vx Mq I" {
        VPINSRQ = Both P66 3 W1 0x22 8;
    }
    "Md Rx I" {
        VPEXTRB = Both P66 3 W0 0x14 1;
        VPEXTRW = Both P66 3 W0 0x15 2;
        VPEXTRD = Both P66 3 W0 0x16 4;
    }
    "Mq Rx I" {
        VPEXTRQ = Both P66 3 W1 0x16 8;
    }
}

// These two take only memory, which the table cannot say.
pub const VPMASKMOVD: VectorForm = masked_move(0x8c);
pub const VPMASKMOVD_STORE: VectorForm = masked_move(0x8e);

const fn masked_move(opcode: u8) -> VectorForm {
    VectorForm::new(Encodings::Vex, Prefix::P66, 2, Width::W0, opcode, 16)
}

// These have no form of 128 bits, which is all that the table can test.
pub const VINSERTI128: VectorForm = across_granules(Encodings::Both, Width::W0, 0x38);
pub const VEXTRACTI128: VectorForm = across_granules(Encodings::Both, Width::W0, 0x39);
pub const VEXTRACTI64X4: VectorForm = across_granules(Encodings::Evex, Width::W1, 0x3b);
pub const VPERM2I128: VectorForm = across_granules(Encodings::Vex, Width::W0, 0x46);
pub const VSHUFI32X4: VectorForm = across_granules(Encodings::Evex, Width::W0, 0x43);

const fn across_granules(encodings: Encodings, width: Width, opcode: u8) -> VectorForm {
    VectorForm::new(encodings, Prefix::P66, 3, width, opcode, 16)
}
