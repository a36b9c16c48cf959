//! Loads and stores of one register or a pair.
//!
//! The hundred mnemonics of this class are the product of a few fields, so it is lifted from the fields.

use super::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::decode::Field;
use crate::ir::{Address, Modifier, Opcode, Size, Type};

/// `opc` in a pair or a literal load.
pub(super) const SIZE: Field = Field::bits(31, 30);
pub(super) const LOAD: Field = Field::bit(22);
const VECTOR: Field = Field::bit(26);

/// What happens to one register.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transfer {
    Store,
    StoreVector,
    /// By one of the IR's loads.
    Load(Opcode),
    Prefetch,
}

/// What is done with an immediate offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Indexing {
    Offset,
    /// An offset with a hint: unprivileged for one register, non-temporal for a pair.
    Hinted,
    Pre,
    Post,
}

impl Lifter<'_> {
    pub(super) fn load_store(&mut self) -> Lifted {
        encodings! { self.word,
            "xx 111x01 xx xxxxxxxxxxxx xxxxx xxxxx" => self.unsigned_offset(),
            "xx 101x0 xx x xxxxxxx xxxxx xxxxx xxxxx" => self.pair(),
            "xx 111x00 xx 0 xxxxxxxxx xx xxxxx xxxxx" => self.unscaled_offset(),
            "xx 111x00 xx 1 xxxxx x1x x 10 xxxxx xxxxx" => self.register_offset(),
            "xx 011x00 xxxxxxxxxxxxxxxxxxx xxxxx" => self.literal(),
            "0x 00110x xxxxxxxxxxxxxx xxxxx xxxxx" => self.load_store_structure(),
            "xx 001000 xxx xxxxx x xxxxx xxxxx xxxxx" => self.exclusive_or_ordered(),
            "xx 111000 xx 1 xxxxx xxxx 00 xxxxx xxxxx" => self.atomic_memory_operation(),
        }
    }

    fn unsigned_offset(&mut self) -> Lifted {
        const IMM12: Field = Field::bits(21, 10);
        let (transfer, size) = self.single_transfer()?;
        self.transfer_at_offset(
            transfer,
            size,
            (self.word.get(IMM12) * size.bytes()) as i32,
            Indexing::Offset,
            false,
        )
    }

    fn unscaled_offset(&mut self) -> Lifted {
        const IMM9: Field = Field::bits(20, 12);
        const INDEXING: Field = Field::bits(11, 10);
        let (transfer, size) = self.single_transfer()?;
        let indexing = [Indexing::Offset, Indexing::Post, Indexing::Hinted, Indexing::Pre]
            [self.word.get(INDEXING) as usize];
        defined_if(transfer != Transfer::Prefetch || indexing == Indexing::Offset)?;
        defined_if(indexing != Indexing::Hinted || !self.word.has(VECTOR))?;
        self.transfer_at_offset(transfer, size, self.word.signed(IMM9), indexing, false)
    }

    fn register_offset(&mut self) -> Lifted {
        const SCALED: Field = Field::bit(12);
        let (transfer, size) = self.single_transfer()?;
        let modifier =
            Modifier::new(self.extension(Type::I64), self.word.get(SCALED) * size.log2());
        let address =
            Address::Indexed(self.x_or_sp(self.word.rn()), self.x(self.word.rm()), modifier);
        self.transfer(transfer, size, self.word.rd(), address);
        Ok(())
    }

    fn literal(&mut self) -> Lifted {
        const IMM19: Field = Field::bits(23, 5);
        let (transfer, size) = match (self.word.has(VECTOR), self.word.get(SIZE)) {
            (false, opc @ (0 | 1)) => (Transfer::Load(Opcode::Load), Size::from_log2(2 + opc)),
            (false, 2) => (Transfer::Load(Opcode::LoadSigned64), Size::S32),
            (false, _) => (Transfer::Prefetch, Size::D64),
            (true, 3) => return Err(Undefined),
            (true, opc) => (Transfer::Load(Opcode::LoadVector), Size::from_log2(2 + opc)),
        };
        let address = self.ir.address(self.pc.offset(4 * i64::from(self.word.signed(IMM19))));
        self.transfer(transfer, size, self.word.rd(), Address::Offset(address, 0));
        Ok(())
    }

    fn pair(&mut self) -> Lifted {
        const INDEXING: Field = Field::bits(24, 23);
        const IMM7: Field = Field::bits(21, 15);
        let word = self.word;
        let indexing = [Indexing::Hinted, Indexing::Post, Indexing::Offset, Indexing::Pre]
            [word.get(INDEXING) as usize];
        let (transfer, size) = match (word.has(VECTOR), word.get(SIZE)) {
            (false, 0) => (self.plain_transfer(), Size::S32),
            (false, 1) if word.has(LOAD) && indexing != Indexing::Hinted => {
                (Transfer::Load(Opcode::LoadSigned64), Size::S32)
            }
            (false, 2) => (self.plain_transfer(), Size::D64),
            (true, opc @ 0..=2) => (self.plain_transfer(), Size::from_log2(2 + opc)),
            _ => return Err(Undefined),
        };
        self.transfer_at_offset(
            transfer,
            size,
            word.signed(IMM7) * size.bytes() as i32,
            indexing,
            true,
        )
    }

    /// Reads `size`, `V` and `opc`.
    fn single_transfer(&self) -> Result<(Transfer, Size), Undefined> {
        const OPC: Field = Field::bits(23, 22);
        let size = Size::from_log2(self.word.get(SIZE));
        Ok(match (self.word.has(VECTOR), self.word.get(OPC), size) {
            (_, 0 | 1, _) => (self.plain_transfer(), size),
            (true, _, Size::B8) => (self.plain_transfer(), Size::Q128),
            (false, 2, Size::D64) => (Transfer::Prefetch, size),
            (false, 2, _) => (Transfer::Load(Opcode::LoadSigned64), size),
            (false, _, Size::B8 | Size::H16) => (Transfer::Load(Opcode::LoadSigned32), size),
            _ => return Err(Undefined),
        })
    }

    fn plain_transfer(&self) -> Transfer {
        match (self.word.has(LOAD), self.word.has(VECTOR)) {
            (false, false) => Transfer::Store,
            (false, true) => Transfer::StoreVector,
            (true, false) => Transfer::Load(Opcode::Load),
            (true, true) => Transfer::Load(Opcode::LoadVector),
        }
    }

    /// The new base is computed after the last access, so that it can take the old one's place.
    fn transfer_at_offset(
        &mut self,
        transfer: Transfer,
        size: Size,
        offset: i32,
        how: Indexing,
        pair: bool,
    ) -> Lifted {
        let (word, base) = (self.word, self.x_or_sp(self.word.rn()));
        let start = if how == Indexing::Post { 0 } else { offset };
        self.transfer(transfer, size, word.rd(), Address::Offset(base, start));
        if pair {
            self.transfer(
                transfer,
                size,
                word.ra(),
                Address::Offset(base, start + size.bytes() as i32),
            );
        }
        if matches!(how, Indexing::Pre | Indexing::Post) {
            let offset = self.ir.int(i64::from(offset) as u64);
            let moved = self.ir.binary(Opcode::Add, Type::I64, base, offset);
            self.set_x_or_sp(word.rn(), Type::I64, moved);
        }
        Ok(())
    }

    fn transfer(&mut self, transfer: Transfer, size: Size, register: u32, address: Address) {
        match transfer {
            Transfer::Store | Transfer::StoreVector => {
                let value =
                    if transfer == Transfer::Store { self.x(register) } else { self.v(register) };
                self.ir.store(size, address, value);
            }
            Transfer::Load(opcode) => {
                let value = self.ir.load(opcode, size, address);
                match opcode {
                    Opcode::LoadVector => self.set_v(register, value),
                    _ => self.set_x(register, Type::I64, value),
                }
            }
            Transfer::Prefetch => {
                self.ir.load(Opcode::Prefetch, Size::B8, address);
            }
        }
    }
}
