//! Pointer authentication, as FEAT_PAuth2 has it.
//!
//! With 48-bit addresses and an ignored top byte, a signature has the seven bits from 48 to 54.
//! Signing and authenticating both XOR it into the pointer. The architecture leaves the algorithm
//! to the implementation. Ours is one keyed multiplication, since most functions of a hardened
//! distribution sign their return address. It finds mistakes, and is no defence against an
//! attacker.

use super::{Lifter, encodings};
use crate::guest::model::Feature;
use crate::guest::state::{PointerKey, SIGNATURE_BITS};
use crate::guest::word::Field;
use crate::ir::typed::{Address, Int, op};
use crate::ir::{BitField, GuestReg, Modifier, Shift, Size, Type};

const LINK: u32 = GuestReg::LINK.number() as u32;
const SP: u32 = GuestReg::SP.number() as u32;
const ADDRESS_BITS: u32 = SIGNATURE_BITS.trailing_zeros();
const KEY: Field = Field::bits(11, 10);
const BRANCH_KEY: Field = Field::bit(10);
const HINT_KEY: Field = Field::bit(6);

encodings! { self, PAuth, [];
    Pac "110 11010110 00001 0000kk S +X"
        => self.toggle_signature(KEY, self.word.rd(), Some(self.word.rn()), false);
    Aut "110 11010110 00001 0001kk S +X" [Traps]
        => self.toggle_signature(KEY, self.word.rd(), Some(self.word.rn()), true);
    PacZero "110 11010110 00001 0010kk 11111 +X"
        => self.toggle_signature(KEY, self.word.rd(), None, false);
    AutZero "110 11010110 00001 0011kk 11111 +X" [Traps]
        => self.toggle_signature(KEY, self.word.rd(), None, true);
    Xpac "110 11010110 00001 01000x 11111 +X" => self.strip_signature(self.word.rd());
    Pacga "100 11010110 S 001100 X =X" => self.sign_generic();

    // On a CPU without the feature, these are hints that do nothing.
    Xpaclri "1101010100 0 00 011 0010 0000 111 11111" [Reads(30), Writes(30)]
        => self.strip_signature(LINK);
    Pac1716 "1101010100 0 00 011 0010 0001 0k0 11111" [Reads(16), Reads(17), Writes(17)]
        => self.toggle_signature(HINT_KEY, 17, Some(16), false);
    Aut1716 "1101010100 0 00 011 0010 0001 1k0 11111" [Reads(16), Reads(17), Writes(17), Traps]
        => self.toggle_signature(HINT_KEY, 17, Some(16), true);
    Paciz "1101010100 0 00 011 0010 0011 0k0 11111" [Reads(30), Writes(30)]
        => self.toggle_signature(HINT_KEY, LINK, None, false);
    Pacisp "1101010100 0 00 011 0010 0011 0k1 11111" [Reads(30), Reads(31), Writes(30)]
        => self.toggle_signature(HINT_KEY, LINK, Some(SP), false);
    Autiz "1101010100 0 00 011 0010 0011 1k0 11111" [Reads(30), Writes(30), Traps]
        => self.toggle_signature(HINT_KEY, LINK, None, true);
    Autisp "1101010100 0 00 011 0010 0011 1k1 11111" [Reads(30), Reads(31), Writes(30), Traps]
        => self.toggle_signature(HINT_KEY, LINK, Some(SP), true);

    Braz "1101011 0000 11111 00001k X 11111" [Goes(JumpTo), Traps] => self.signed_branch(None);
    Bra "1101011 1000 11111 00001k X S" [Goes(JumpTo), Traps]
        => self.signed_branch(Some(self.word.rd()));
    Blraz "1101011 0001 11111 00001k X 11111" [Goes(CallTo), Writes(30), Traps]
        => self.signed_branch(None);
    Blra "1101011 1001 11111 00001k X S" [Goes(CallTo), Writes(30), Traps]
        => self.signed_branch(Some(self.word.rd()));
    // x30 keeps its signature, so the caller's check of a return would fail. This is a jump.
    Reta "1101011 0010 11111 00001k 11111 11111" [Goes(JumpTo), Reads(30), Reads(31), Traps]
        => self.target = self.signed_target(LINK, Some(SP));

    Ldra "11 111000 kx 1 xxxxxxxxx 01 S =X" [Traps] => self.load_authenticated(false);
    LdraIndexed "11 111000 kx 1 xxxxxxxxx 11 +S =X" [Traps] => self.load_authenticated(true);
}

impl Lifter<'_> {
    fn key(&mut self, key: PointerKey) -> Int {
        self.ir.apply(op::LoadState(key.field()), Type::I64, ())
    }

    /// Puts a signature on a pointer, or takes it off. With FEAT_FPAC, `checks` faults unless that
    /// leaves a valid pointer. A disabled key is zero, so it changes nothing and never faults.
    fn toggled(&mut self, key: PointerKey, pointer: Int, modifier: Int, checks: bool) -> Int {
        if checks && self.cpu.has(Feature::Fpac) {
            self.ir.apply(op::AuthenticatePointer(key.field()), Type::I64, (pointer, modifier))
        } else {
            self.ir.apply(op::SignPointer(key.field()), Type::I64, (pointer, modifier))
        }
    }

    /// A signature covers 48 bits of a modifier, so any above are first folded onto those. A stack
    /// pointer has none.
    fn modifier_in(&mut self, number: u32) -> Int {
        let whole = self.x_or_sp(number);
        if number == SP {
            return whole;
        }
        self.ir.apply(op::Xor(Modifier::new(Shift::Lsr, ADDRESS_BITS)), Type::I64, (whole, whole))
    }

    fn toggled_register(
        &mut self,
        key: Field,
        register: u32,
        modifier: Option<u32>,
        checks: bool,
    ) -> Int {
        let (pointer, modifier) =
            (self.x(register), modifier.map_or(Int::ZERO, |number| self.modifier_in(number)));
        self.toggled(PointerKey::ALL[self.word.get(key) as usize], pointer, modifier, checks)
    }

    fn toggle_signature(&mut self, key: Field, register: u32, modifier: Option<u32>, checks: bool) {
        let result = self.toggled_register(key, register, modifier, checks);
        self.set_x(register, Type::I64, result);
    }

    fn strip_signature(&mut self, register: u32) {
        let (pointer, field) =
            (self.x(register), BitField::new(ADDRESS_BITS, SIGNATURE_BITS.count_ones()));
        let above = BitField::new((field.lsb + field.width).into(), 1);
        let extension = self.ir.apply(op::ExtractSigned(above), Type::I64, pointer);
        let stripped = self.ir.apply(op::Insert(field), Type::I64, (pointer, extension));
        self.set_x(register, Type::I64, stripped);
    }

    fn sign_generic(&mut self) {
        let (key, data, modifier) =
            (self.key(PointerKey::Generic), self.x(self.word.rn()), self.x_or_sp(self.word.rm()));
        let odd_key = self.ir.apply(op::Or(Modifier::NONE), Type::I64, (key, Int::ONE));
        let hash = [data, modifier].into_iter().fold(key, |hash, word| {
            let mixed =
                self.ir.apply(op::Xor(Modifier::new(Shift::Ror, 32)), Type::I64, (word, hash));
            self.ir.apply(op::Mul, Type::I64, (mixed, odd_key))
        });
        let signature = self.masked(hash, u64::MAX << 32);
        self.set_x(self.word.rd(), Type::I64, signature);
    }

    fn signed_target(&mut self, register: u32, modifier: Option<u32>) -> Int {
        self.toggled_register(BRANCH_KEY, register, modifier, true)
    }

    fn signed_branch(&mut self, modifier: Option<u32>) {
        let target = self.signed_target(self.word.rn(), modifier);
        self.branch_to(target);
    }

    fn load_authenticated(&mut self, writes_back: bool) {
        const M: Field = Field::bit(23);
        const SIGN: Field = Field::bit(22);
        const IMM9: Field = Field::bits(20, 12);
        let offset =
            (self.word.signed(SIGN) << 9 | self.word.get(IMM9) as i32) * Size::D64.bytes() as i32;
        let (key, base) = (
            if self.word.has(M) { PointerKey::DataB } else { PointerKey::DataA },
            self.x_or_sp(self.word.rn()),
        );
        let base = self.toggled(key, base, Int::ZERO, true);
        let value = self.ir.load(op::Load, Size::D64, Address::Offset(base, offset));
        self.set_x(self.word.rd(), Type::I64, value);
        if writes_back {
            let moved = self.plus(base, offset.into());
            self.set_x_or_sp(self.word.rn(), Type::I64, moved);
        }
    }
}
