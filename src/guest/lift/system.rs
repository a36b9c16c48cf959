//! Exceptions, hints, barriers, cache upkeep and system registers, as Linux lets a process see
//! them.

use super::{Lifted, Lifter, Undefined, encodings};
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::model::Feature;
use crate::guest::state::CpuState;
use crate::guest::word::Field;
use crate::ir::typed::{Address, Int, Operation, op};
use crate::ir::{Fence, Mode, Modifier, Shift, Size, StateField, Trap, Type};

/// The bytes that `dc zva` clears.
const ZERO_BLOCK: u32 = 64;
/// CTR_EL0: lines of 64 bytes. New code needs no cleaning of the data cache (IDC is 1), but does
/// need `ic ivau` (DIC is 0).
const CACHE_TYPE: u64 = 0x9444_c004;
/// The virtual counter counts nanoseconds.
const COUNTER_HERTZ: u64 = 1_000_000_000;
const FPCR_FZ16: u32 = 1 << Mode::FZ16_SHIFT;

// After `L`, a system register or instruction is named by `op0`, `op1`, `CRn`, `CRm` and `op2`.
encodings! { self, Base, [];
    // dbt's vDSO reads a clock with `svc #0xdb7c`, so that it need not leave translated code.
    SvcClock "11010100 000 1101101101111100 000 01" [Reads(0), Writes(2)] => self.read_clock();
    Svc "11010100 000 xxxxxxxxxxxxxxxx 000 01" [Goes(Stop)] => self.trap_after(Trap::Syscall);
    Brk "11010100 001 xxxxxxxxxxxxxxxx 000 00" [Goes(Stop)] => self.breakpoint();

    Hint "1101010100 0 00 011 0010 xxxx xxx 11111" => ();
    Clrex "1101010100 0 00 011 0011 xxxx 010 11111"
        => self.set_state(StateField::ExclusiveAddress, Int::ZERO);
    DsbDmb "1101010100 0 00 011 0011 xxxx 10x 11111" => self.data_barrier();
    Isb "1101010100 0 00 011 0011 xxxx 110 11111" [Traps]
        => self.ir.apply(op::Synchronize, Type::I64, ());

    Sb "1101010100 0 00 011 0011 0000 111 11111" if Sb => ();
    // A wait may end at any time.
    WfetWfit "1101010100 0 00 011 0001 0000 00x xxxxx" if Wfxt => ();

    DcZva "1101010100 0 01 011 0111 0100 001 X" [Traps] => self.zero_block();
    IcIvau "1101010100 0 01 011 0111 0101 001 X" [Traps] => self.invalidate_code();
    DcCvacCvau "1101010100 0 01 011 0111 101x 001 X" [Traps] => self.clean_line();
    DcCvap "1101010100 0 01 011 0111 1100 001 X" [Traps] if Dpb => self.clean_line();
    DcCvadp "1101010100 0 01 011 0111 1101 001 X" [Traps] if Dpb2 => self.clean_line();
    DcCivac "1101010100 0 01 011 0111 1110 001 X" [Traps] => self.clean_line();

    MrsTpidr "1101010100 1 11 011 1101 0000 010 =X"
        => self.read_register(op::LoadState(StateField::Tpidr), Type::I64);
    MrsTpidrro "1101010100 1 11 011 1101 0000 011 =X" => self.read_constant(0);
    MrsId "1101010100 1 11 000 0000 0xxx xxx =X" [Traps] => self.read_id_register();
    MrsCtr "1101010100 1 11 011 0000 0000 001 =X" => self.read_constant(CACHE_TYPE);
    MrsDczid "1101010100 1 11 011 0000 0000 111 =X"
        => self.read_constant((ZERO_BLOCK / 4).ilog2().into());
    MrsNzcv "1101010100 1 11 011 0100 0010 000 =X" [ReadsFlags]
        => self.read_register(op::ReadFlags, Type::I32);
    MrsFpcr "1101010100 1 11 011 0100 0100 000 =X"
        => self.read_constant(self.ir.mode().fpcr().into());
    MrsFpsr "1101010100 1 11 011 0100 0100 001 =X" => self.read_register(op::ReadFpsr, Type::I32);
    MrsCntfrq "1101010100 1 11 011 1110 0000 000 =X" => self.read_constant(COUNTER_HERTZ);
    MrsCntvct "1101010100 1 11 011 1110 0000 010 =X" => self.read_counter();

    MsrTpidr "1101010100 0 11 011 1101 0000 010 X" => self.write_state(StateField::Tpidr);
    MsrNzcv "1101010100 0 11 011 0100 0010 000 X" [SetsFlags] => self.write_flags();
    MsrFpcr "1101010100 0 11 011 0100 0100 000 X" [Traps] => self.write_fpcr();
    MsrFpsr "1101010100 0 11 011 0100 0100 001 X" => self.write_fpsr();

    MrsDit "1101010100 1 11 011 0100 0010 101 =X" if Dit => self.read_pstate(CpuState::DIT);
    MsrDit "1101010100 0 11 011 0100 0010 101 X" if Dit => self.write_pstate(CpuState::DIT);
    SetDit "1101010100 0 00 011 0100 xxxx 010 11111" if Dit => self.write_pstate(CpuState::DIT);
    MrsSsbs "1101010100 1 11 011 0100 0010 110 =X" if Ssbs => self.read_pstate(CpuState::SSBS);
    MsrSsbs "1101010100 0 11 011 0100 0010 110 X" if Ssbs => self.write_pstate(CpuState::SSBS);
    SetSsbs "1101010100 0 00 011 0100 xxxx 001 11111" if Ssbs => self.write_pstate(CpuState::SSBS);
}

impl Lifter<'_> {
    fn breakpoint(&mut self) {
        const IMM16: Field = Field::bits(20, 5);
        self.trap = Some((Trap::Breakpoint(self.word.get(IMM16) as u16), self.pc));
    }

    fn data_barrier(&mut self) {
        const ACCESS_TYPES: Field = Field::bits(9, 8);
        let by_types = [Fence::Full, Fence::Loads, Fence::Stores, Fence::Full];
        self.ir.apply(op::Fence(by_types[self.word.get(ACCESS_TYPES) as usize]), Type::I64, ());
    }

    fn zero_block(&mut self) {
        let address = self.x(self.word.rd());
        let block = self.masked(address, !u64::from(ZERO_BLOCK - 1));
        if self.ir.watch.is_none() {
            let block = self.ir.aligned_address(Size::B8, block, true);
            return self.ir.apply(op::StoreZeros(ZERO_BLOCK as u8), Type::I64, block);
        }
        // The model of weak memory takes one access at a time.
        let zero = self.ir.vector(0);
        for offset in (0..ZERO_BLOCK as i32).step_by(Size::Q128.bytes() as usize) {
            self.ir.store(Size::Q128, Address::Offset(block, offset), zero);
        }
    }

    fn invalidate_code(&mut self) {
        self.write_state(StateField::Subject);
        self.trap_after(Trap::InvalidateCode);
    }

    /// The host's caches are coherent, so a clean only has to fault on an unreadable address.
    fn clean_line(&mut self) {
        let address = self.x(self.word.rd());
        self.ir.load(op::Load, Size::B8, Address::Offset(address, 0));
    }

    fn read_register(&mut self, read: Operation<(), Int>, ty: Type) {
        let value = self.ir.apply(read, ty, ());
        self.set_x(self.word.rd(), Type::I64, value);
    }

    fn read_counter(&mut self) {
        const CLOCK_MONOTONIC_RAW: u64 = 4;
        let clock = self.ir.int(CLOCK_MONOTONIC_RAW);
        let time = self.ir.apply(op::ReadClock, Type::I64, clock);
        self.set_x(self.word.rd(), Type::I64, time);
    }

    /// Sets x2 to the time by the clock that x0 names.
    fn read_clock(&mut self) {
        let clock = self.x(0);
        let time = self.ir.apply(op::ReadClock, Type::I64, clock);
        self.set_x(2, Type::I64, time);
    }

    pub(super) fn read_constant(&mut self, bits: u64) {
        let value = self.ir.int(bits);
        self.set_x(self.word.rd(), Type::I64, value);
    }

    fn read_id_register(&mut self) -> Lifted {
        const CRM: Field = Field::bits(11, 8);
        const OP2: Field = Field::bits(7, 5);
        let bits = self.cpu.id_register(self.word.get(CRM), self.word.get(OP2)).ok_or(Undefined)?;
        self.read_constant(bits);
        Ok(())
    }

    fn write_state(&mut self, field: StateField) {
        let value = self.x(self.word.rd());
        self.set_state(field, value);
    }

    fn read_pstate(&mut self, bit: u64) {
        let pstate = self.ir.apply(op::LoadState(StateField::Pstate), Type::I64, ());
        let value = self.masked(pstate, bit);
        self.set_x(self.word.rd(), Type::I64, value);
    }

    /// Sets one bit from a register, or from an immediate.
    fn write_pstate(&mut self, bit: u64) {
        const FROM_REGISTER: Field = Field::bit(20);
        const IMMEDIATE: Field = Field::bit(8);
        let source = match self.word.has(FROM_REGISTER) {
            true => self.x(self.word.rd()),
            false => self.ir.int(u64::from(self.word.get(IMMEDIATE)) * bit),
        };
        let old = self.ir.apply(op::LoadState(StateField::Pstate), Type::I64, ());
        let parts = (self.masked(old, !bit), self.masked(source, bit));
        let new = self.ir.apply(op::Or(Modifier::NONE), Type::I64, parts);
        self.set_state(StateField::Pstate, new);
    }

    fn write_flags(&mut self) {
        let value = self.x(self.word.rd());
        self.ir.apply(op::WriteFlags, Type::I32, value);
    }

    fn write_fpsr(&mut self) {
        let value = self.x(self.word.rd());
        let status = self.masked(value, CpuState::FPSR_BITS.into());
        self.ir.apply(op::WriteFpsr, Type::I32, status);
    }

    /// Code is translated for one value of the FPCR, so the region ends here.
    fn write_fpcr(&mut self) {
        let absent = if self.cpu.has(Feature::Fp16) { 0 } else { FPCR_FZ16 };
        let value = self.x(self.word.rd());
        let control = self.masked(value, (Mode::from_fpcr(u64::MAX).fpcr() & !absent).into());
        self.set_state(StateField::Fpcr, control);
        // The routine that switches the mode takes its bits as `Mode` packs them, with FZ16 lowest.
        let right = |amount| op::Modify(Modifier::new(Shift::Lsr, amount));
        let adjacent = self.ir.apply(right(Mode::RMODE_SHIFT - 1), Type::I64, control);
        let fz16 = self.ir.apply(right(Mode::FZ16_SHIFT), Type::I64, control);
        let parts = (adjacent, self.masked(fz16, 1));
        let bits = self.ir.apply(op::Or(Modifier::NONE), Type::I64, parts);
        self.set_state(StateField::Subject, bits);
        self.trap_after(Trap::SwitchMode);
    }

    pub(super) fn set_state(&mut self, field: StateField, value: Int) {
        self.ir.apply(op::StoreState(field), Type::I64, value.into());
    }

    fn trap_after(&mut self, trap: Trap) {
        self.trap = Some((trap, self.pc + INSTRUCTION_BYTES));
    }
}
