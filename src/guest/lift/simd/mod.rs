//! Integer Advanced SIMD, cryptography, and the structure loads and stores.
//!
//! A row is an encoding class, which says where the operands are. The mnemonic says what is done
//! to them. In most classes the `U` bit gives the sign, and the `Q` bit the half. A class shares
//! its row with its scalar twin, which has bits 30 and 28 set. With bit 28 alone, a word is scalar
//! floating point, and `n` and `m` leave those out.

mod copy;
mod crypto;
pub(super) mod extensions;
mod indexed_element;
mod modified_immediate;
mod permute;
pub(super) mod shapes;
mod shift_by_immediate;
pub(super) mod structures;
mod three_different;
mod three_same;
mod two_register_misc;

use super::{Lifter, encodings};

encodings! { self, Base, [Traps];
    BslBitBif "0x1 01110 nn 1 V 00011 1 V +V" => self.named(Lifter::three_same);
    Aba "0xx 01110 xx 1 V 01111 1 V +V" => self.named(Lifter::three_same);
    MlaMls "0xx 01110 xx 1 V 10010 1 V +V" => self.named(Lifter::three_same);
    ThreeSame "0nx m1110 xx 1 V xxxxx 1 V =V" => self.named(Lifter::three_same);
    Rdm "0n1 m1110 xx 0 V 1000x 1 V +V" if Rdm => self.named(Lifter::three_same_extra);
    Dot "0xx 01110 10 0 V 10010 1 V +V" if DotProd => self.named(Lifter::three_same_extra);
    ThreeDifferent "0nx m1110 xx 1 V xxxx 00 V +V" => self.named(Lifter::three_different);

    AccumulatingMisc "0nx m1110 xx 10000 00x1x 10 V +V" => self.named(Lifter::two_register_misc);
    ResizingMisc "0nx m1110 xx 10000 10xxx 10 V +V" => self.named(Lifter::two_register_misc);
    Misc "0nx m1110 xx 10000 0xxxx 10 V =V" => self.named(Lifter::two_register_misc);
    AcrossLanes "0nx m1110 xx 11000 xxxxx 10 V =V" => self.named(Lifter::across_lanes);

    DupElement "0n0 m1110 000 xxxxx 0 0000 1 V =V" => self.duplicate_element();
    DupGeneral "0x0 01110 000 xxxxx 0 0001 1 X =V" => self.duplicate_general();
    InsGeneral "010 01110 000 xxxxx 0 0011 1 X +V" => self.insert_general();
    InsElement "011 01110 000 xxxxx 0 xxxx 1 V +V" => self.insert_element();
    Smov "0x0 01110 000 xxxxx 0 0101 1 V =X" => self.move_to_general(true);
    Umov "0x0 01110 000 xxxxx 0 0111 1 V =X" => self.move_to_general(false);

    OrrBicImmediate "0xx 01111 00000 xxx mmx1 0 1 xxxxx +V" => self.modified_immediate();
    Movi "0xx 01111 00000 xxx xxxx x 1 xxxxx =V" => self.modified_immediate();
    ShiftByImmediate "0nx m1111 0 xxxxxxx xxxxx 1 V +V" => self.named(Lifter::shift_by_immediate);
    ByHalfword "0nx m1111 01 xx V:4 xxxx x 0 V +V" => self.named(Lifter::indexed_element);
    ByWord "0nx m1111 10 x V xxxx x 0 V +V" => self.named(Lifter::indexed_element);

    Permute "0x0 01110 xx 0 V 0 xxx 10 V =V" => self.named(Lifter::permute);
    Ext "0x1 01110 00 0 V 0 xxxx 0 V =V" => self.extract();
    Tbl1 "0x0 01110 00 0 V 0 00 0 00 V =V" => self.table_lookup();
    Tbl2 "0x0 01110 00 0 V 0 01 0 00 V*2 =V" => self.table_lookup();
    Tbl3 "0x0 01110 00 0 V 0 10 0 00 V*3 =V" => self.table_lookup();
    Tbl4 "0x0 01110 00 0 V 0 11 0 00 V*4 =V" => self.table_lookup();
    Tbx1 "0x0 01110 00 0 V 0 00 1 00 V +V" => self.table_lookup();
    Tbx2 "0x0 01110 00 0 V 0 01 1 00 V*2 +V" => self.table_lookup();
    Tbx3 "0x0 01110 00 0 V 0 10 1 00 V*3 +V" => self.table_lookup();
    Tbx4 "0x0 01110 00 0 V 0 11 1 00 V*4 +V" => self.table_lookup();

    AesRound "010 01110 00 10100 0010x 10 V +V" if Aes => self.aes_round();
    AesMix "010 01110 00 10100 0011x 10 V =V" if Aes => self.mix_columns();
    Sha1 "010 11110 00 0 V 0 0xx 00 V +V" if Sha1 => self.named(Lifter::sha);
    Sha256 "010 11110 00 0 V 0 1mm 00 V +V" if Sha256 => self.named(Lifter::sha);
    Sha1h "010 11110 00 10100 00000 10 V =V" if Sha1 => self.named(Lifter::sha);
    Sha1su1 "010 11110 00 10100 00001 10 V +V" if Sha1 => self.named(Lifter::sha);
    Sha256su0 "010 11110 00 10100 00010 10 V +V" if Sha256 => self.named(Lifter::sha);
}
