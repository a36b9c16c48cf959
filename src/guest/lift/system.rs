//! Exceptions, hints, barriers, cache upkeep and system registers, as Linux lets a process see them.
//!
//! The decoder misreads some of these, so they are all taken from the raw word.

use super::{Lifted, Lifter, Undefined, encodings};
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::decode::{Field, Word};
use crate::guest::model::{Feature, IdRegister};
use crate::guest::state::CpuState;
use crate::ir::{Address, Fence, Mode, Opcode, Size, StateField, Trap, Type, Value};

const CRM: Field = Field::bits(11, 8);

/// `op0`, `op1`, `CRn`, `CRm` and `op2`, which name a system register or instruction.
type Name = (u32, u32, u32, u32, u32);

const MIDR_EL1: Name = (3, 0, 0, 0, 0);
const MPIDR_EL1: Name = (3, 0, 0, 0, 5);
const REVIDR_EL1: Name = (3, 0, 0, 0, 6);
const ID_AA64PFR0_EL1: Name = (3, 0, 0, 4, 0);
const ID_AA64DFR0_EL1: Name = (3, 0, 0, 5, 0);
const ID_AA64ISAR0_EL1: Name = (3, 0, 0, 6, 0);
const ID_AA64ISAR1_EL1: Name = (3, 0, 0, 6, 1);
const ID_AA64MMFR0_EL1: Name = (3, 0, 0, 7, 0);
const CTR_EL0: Name = (3, 3, 0, 0, 1);
const DCZID_EL0: Name = (3, 3, 0, 0, 7);
const NZCV: Name = (3, 3, 4, 2, 0);
const FPCR: Name = (3, 3, 4, 4, 0);
const FPSR: Name = (3, 3, 4, 4, 1);
const TPIDR_EL0: Name = (3, 3, 13, 0, 2);
const TPIDRRO_EL0: Name = (3, 3, 13, 0, 3);
const CNTFRQ_EL0: Name = (3, 3, 14, 0, 0);
const CNTVCT_EL0: Name = (3, 3, 14, 0, 2);

const DC_ZVA: Name = (1, 3, 7, 4, 1);
const IC_IVAU: Name = (1, 3, 7, 5, 1);
const DC_CVAC: Name = (1, 3, 7, 10, 1);
const DC_CVAU: Name = (1, 3, 7, 11, 1);
const DC_CVAP: Name = (1, 3, 7, 12, 1);
const DC_CIVAC: Name = (1, 3, 7, 14, 1);

/// The bytes that `dc zva` clears.
const ZERO_BLOCK: u32 = 64;
/// Lines of 64 bytes. New code needs no cleaning of the data cache (IDC is 1), but does need `ic ivau` (DIC is 0).
const CACHE_TYPE: u64 = 0x9444_c004;
/// The virtual counter counts nanoseconds.
const COUNTER_HERTZ: u64 = 1_000_000_000;

// What Linux puts in the fields that it hides from a process.
const SAFE_MPIDR: u64 = 1 << 31;
const AARCH64_AT_EL0_AND_EL1: u64 = 0x11;
const ARMV8_DEBUG: u64 = 6;
const NO_GRANULES: u64 = 0xff00_0000;

const FPCR_FZ16: u32 = 1 << 19;

fn name(word: Word) -> Name {
    let [op0, op1, crn, op2] =
        [Field::bits(20, 19), Field::bits(18, 16), Field::bits(15, 12), Field::bits(7, 5)];
    (word.get(op0), word.get(op1), word.get(crn), word.get(CRM), word.get(op2))
}

impl Lifter<'_> {
    pub(super) fn exception_or_system(&mut self) -> Lifted {
        const IMM16: Field = Field::bits(20, 5);
        encodings! { self.word,
            // Every hint does nothing, pointer authentication and branch targets among them.
            "1101010100 0 00 011 0010 xxxx xxx 11111" => Ok(()),
            "1101010100 1 1x xxx xxxx xxxx xxx xxxxx" => self.read_system_register(),
            "1101010100 0 1x xxx xxxx xxxx xxx xxxxx" => self.write_system_register(),
            "1101010100 0 01 xxx xxxx xxxx xxx xxxxx" => self.cache_upkeep(),
            "1101010100 0 00 011 0011 xxxx 010 11111" => self.set_state(StateField::ExclusiveAddress, Value::ZERO),
            "1101010100 0 00 011 0011 xxxx 10x 11111" => self.data_barrier(),
            "1101010100 0 00 011 0011 xxxx 110 11111" => self.trap_after(Trap::Dispatch),
            "11010100 000 xxxxxxxxxxxxxxxx 000 01" => self.trap_after(Trap::Syscall),
            "11010100 001 xxxxxxxxxxxxxxxx 000 00" => {
                self.trap = Some((Trap::Breakpoint(self.word.get(IMM16) as u16), self.pc));
                Ok(())
            },
        }
    }

    fn data_barrier(&mut self) -> Lifted {
        const ACCESS_TYPES: Field = Field::bits(9, 8);
        let fence = match self.word.get(ACCESS_TYPES) {
            0b01 => Fence::Loads,
            0b10 => Fence::Stores,
            _ => Fence::Full,
        };
        self.ir.emit(Opcode::Fence, Type::I64, [], fence);
        Ok(())
    }

    fn cache_upkeep(&mut self) -> Lifted {
        let address = self.x(self.word.rd());
        match name(self.word) {
            DC_ZVA => self.zero_block(address),
            IC_IVAU => self
                .set_state(StateField::Subject, address)
                .and_then(|()| self.trap_after(Trap::InvalidateCode)),
            DC_CVAC | DC_CVAU | DC_CIVAC => self.clean_line(address),
            DC_CVAP => self.require(Feature::Dpb).and_then(|()| self.clean_line(address)),
            _ => Err(Undefined),
        }
    }

    fn zero_block(&mut self, address: Value) -> Lifted {
        let (mask, zero) = (self.ir.int(!u64::from(ZERO_BLOCK - 1)), self.ir.vector(0));
        let block = self.ir.binary(Opcode::And, Type::I64, address, mask);
        for offset in (0..ZERO_BLOCK as i32).step_by(Size::Q128.bytes() as usize) {
            self.ir.store(Size::Q128, Address::Offset(block, offset), zero);
        }
        Ok(())
    }

    /// The host's caches are coherent, so all that is left of a clean is its fault on an unreadable address.
    fn clean_line(&mut self, address: Value) -> Lifted {
        self.ir.load(Opcode::Load, Size::B8, Address::Offset(address, 0));
        Ok(())
    }

    fn read_system_register(&mut self) -> Lifted {
        let value = match name(self.word) {
            TPIDR_EL0 => self.ir.emit(Opcode::LoadState, Type::I64, [], StateField::Tpidr),
            NZCV => self.ir.emit(Opcode::ReadFlags, Type::I32, [], ()),
            FPSR => self.ir.emit(Opcode::ReadFpsr, Type::I32, [], ()),
            CNTVCT_EL0 => self.ir.emit(Opcode::ReadClock, Type::I64, [], ()),
            fixed => self.ir.int(self.fixed_register(fixed).ok_or(Undefined)?),
        };
        self.set_x(self.word.rd(), Type::I64, value);
        Ok(())
    }

    /// The value of a register that is known at translation.
    fn fixed_register(&self, name: Name) -> Option<u64> {
        Some(match name {
            FPCR => self.ir.mode().fpcr().into(),
            CTR_EL0 => CACHE_TYPE,
            DCZID_EL0 => (ZERO_BLOCK / 4).ilog2().into(),
            CNTFRQ_EL0 => COUNTER_HERTZ,
            MIDR_EL1 => self.cpu.midr.into(),
            MPIDR_EL1 => SAFE_MPIDR,
            ID_AA64PFR0_EL1 => self.cpu.id_register(IdRegister::Pfr0) | AARCH64_AT_EL0_AND_EL1,
            ID_AA64DFR0_EL1 => ARMV8_DEBUG,
            ID_AA64ISAR0_EL1 => self.cpu.id_register(IdRegister::Isar0),
            ID_AA64ISAR1_EL1 => self.cpu.id_register(IdRegister::Isar1),
            ID_AA64MMFR0_EL1 => NO_GRANULES,
            // The last pattern is the rest of the ID registers.
            TPIDRRO_EL0 | REVIDR_EL1 | (3, 0, 0, 4..=7, _) => 0,
            _ => return None,
        })
    }

    fn write_system_register(&mut self) -> Lifted {
        let value = self.x(self.word.rd());
        match name(self.word) {
            TPIDR_EL0 => self.set_state(StateField::Tpidr, value)?,
            NZCV => _ = self.ir.unary(Opcode::WriteFlags, Type::I32, value),
            FPSR => {
                let status = self.masked(value, CpuState::FPSR_BITS);
                self.ir.unary(Opcode::WriteFpsr, Type::I32, status);
            }
            FPCR => {
                let absent = if self.cpu.has(Feature::Fp16) { 0 } else { FPCR_FZ16 };
                let control = self.masked(value, Mode::from_fpcr(u64::MAX).fpcr() & !absent);
                self.set_state(StateField::Fpcr, control)?;
                self.trap_after(Trap::Dispatch)?;
            }
            _ => return Err(Undefined),
        }
        Ok(())
    }

    fn masked(&mut self, value: Value, mask: u32) -> Value {
        let mask = self.ir.int(mask.into());
        self.ir.binary(Opcode::And, Type::I32, value, mask)
    }

    fn set_state(&mut self, field: StateField, value: Value) -> Lifted {
        self.ir.emit(Opcode::StoreState, Type::I64, [value], field);
        Ok(())
    }

    fn trap_after(&mut self, trap: Trap) -> Lifted {
        self.trap = Some((trap, self.pc + INSTRUCTION_BYTES));
        Ok(())
    }
}
