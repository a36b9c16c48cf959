//! The table that rebuilds the guest's state from the host's, at each place where a region can
//! fault or be stopped.
//!
//! Entries are in the order of the code, and each gives only the registers whose holder differs
//! from the entry before. Guest addresses count from the region's entry, so a table holds wherever
//! its image is loaded. The first entry starts again from the convention, so tables can be joined.

use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::address::GuestAddr;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::state::CpuState;
use crate::host::context::HostRegisters;
use crate::ir::{
    Class, Constant, Detail, Effects, FlagsAt, FlagsForm, GuestReg, GuestSet, Liveness, Op, Opcode,
    Region, Size, Type, Value, eval,
};
use crate::regalloc::{Allocation, Convention, Holders, HostReg};

crate::ir::detail::detail_enum! {
    /// Why a place is a safepoint.
    pub enum Cause { Poll, Read, Write, MisalignedRead, MisalignedWrite, Unauthentic, Speculative }
}

/// The integer registers, and the flags, that may hold older values than the guest gave them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StaleRegisters(u32);

impl StaleRegisters {
    pub const NONE: Self = Self(0);
    pub const ONLY_FLAGS: Self = Self(Self::FLAGS);
    /// This bit would be sp's, which is never stale.
    const FLAGS: u32 = 1 << 31;

    pub fn and(self, registers: GuestSet) -> Self {
        Self(self.0 | registers.0 as u32 & !Self::FLAGS)
    }

    pub fn has_x(self, number: usize) -> bool {
        (self.0 & !Self::FLAGS) >> number & 1 != 0
    }

    pub fn has_flags(self) -> bool {
        self.0 & Self::FLAGS != 0
    }
}

/// Followed by its changes, its constants, and a [`Recipe`] if its flags have one.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Head {
    offset: U32,
    pc: I32,
    cause: u8,
    /// The bits of a [`StaleRegisters`].
    stale: U32,
    /// A [`FlagsForm`], or one of the constants below.
    flags: u8,
    changes: u8,
    constants: u8,
    /// Nonzero if the changes are from the convention, and not from the entry before.
    is_first: u8,
}

impl Head {
    fn trailing_bytes(&self) -> usize {
        usize::from(self.changes) * size_of::<Change>()
            + usize::from(self.constants) * size_of::<Term>()
            + usize::from(self.flags == FLAGS_RECIPE) * size_of::<Recipe>()
    }
}

const FLAGS_HOME: u8 = 0xfe;
const FLAGS_RECIPE: u8 = 0xff;

/// A host register, and the guest register that it now holds.
type Change = [u8; 2];

crate::ir::detail::detail_enum! {
    enum Kind { Int, Address, HighHalf, Guest, PutAside }
}

/// A guest register's constant, or an operand of a recipe.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Term {
    kind: u8,
    guest: u8,
    bits: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Recipe {
    opcode: u8,
    size: u8,
    detail: U32,
    operands: [Term; 2],
}

impl Term {
    fn new(kind: Kind, guest: usize, bits: u64) -> Self {
        Self { kind: kind as u8, guest: guest as u8, bits: bits.into() }
    }

    fn of(region: &Region, guest: usize, value: Value) -> Self {
        match (region.constant(value), value.as_guest()) {
            (Some(Constant::Address(address)), _) => {
                Self::new(Kind::Address, guest, address - region.entry)
            }
            (Some(constant), _) => Self::new(Kind::Int, guest, constant.bits() as u64),
            (None, Some(reg)) => Self::new(Kind::Guest, reg.index(), 0),
            (None, None) => Self::new(Kind::PutAside, guest, 0),
        }
    }

    fn value(self, entry: GuestAddr, cpu: &CpuState, put_aside: [u64; 2]) -> u64 {
        match Kind::unpack(self.kind.into()) {
            Kind::Int | Kind::HighHalf => self.bits.get(),
            Kind::Address => (entry + self.bits.get()).0,
            Kind::Guest => cpu.get(GuestReg::from_index(self.guest.into())) as u64,
            Kind::PutAside => put_aside[usize::from(self.guest)],
        }
    }
}

#[derive(Clone, Copy)]
struct SiteFacts {
    cause: Cause,
    /// Where the guest goes on.
    pc: GuestAddr,
    /// The registers that are sure to be true.
    live: GuestSet,
}

#[derive(Default)]
pub(super) struct Writer {
    bytes: Vec<u8>,
    sites: Vec<SiteFacts>,
}

impl Writer {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Appends the table of code that has been pasted at `offset`, for the guest code that lies
    /// `distance` bytes after the region's entry.
    #[inline]
    pub fn append(&mut self, table: &[u8], offset: u32, distance: i32) {
        if table.is_empty() {
            return;
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(table);
        let mut rest = &mut self.bytes[start..];
        while let Ok((head, after)) = Head::mut_from_prefix(rest) {
            head.offset += offset;
            head.pc += distance;
            rest = &mut after[head.trailing_bytes()..];
        }
    }

    /// `liveness` is given for a region that lets dead registers go stale.
    pub fn write(
        &mut self,
        region: &Region,
        allocation: &Allocation,
        liveness: Option<&Liveness>,
        convention: &Convention,
        places: &[(u32, u16)],
    ) {
        self.bytes.clear();
        let unset = SiteFacts { cause: Cause::Poll, pc: region.entry, live: GuestSet::ALL };
        self.sites.resize(region.sites.len(), unset);
        for (index, op) in
            region.ops.iter().enumerate().filter(|(_, op)| op.has(Effects::SAFEPOINT))
        {
            let cause = match op.opcode {
                _ if op.is_speculative() => Cause::Speculative,
                Opcode::Poll | Opcode::Synchronize => Cause::Poll,
                Opcode::CheckAlignment if op.detail() => Cause::MisalignedWrite,
                Opcode::CheckAlignment => Cause::MisalignedRead,
                Opcode::CheckZero | Opcode::AuthenticatePointer => Cause::Unauthentic,
                _ if op.has(Effects::WRITES_MEMORY) => Cause::Write,
                _ => Cause::Read,
            };
            let live = liveness.map_or(GuestSet::ALL, |liveness| {
                let outliving = liveness.op(index).live_after - op.result.guest_set();
                op.args.iter().fold(outliving, |live, arg| live | arg.guest_set())
            });
            let done = if op.opcode == Opcode::Synchronize { INSTRUCTION_BYTES } else { 0 };
            self.sites[op.site()] =
                SiteFacts { cause, pc: region.sites[op.site()].pc + done, live };
        }
        let mut holders = convention.holders();
        for &(offset, site) in places {
            self.write_entry(region, allocation, offset, site.into(), holders);
            holders = &allocation.snapshots[usize::from(site)].holders;
        }
    }

    fn write_entry(
        &mut self,
        region: &Region,
        allocation: &Allocation,
        offset: u32,
        index: usize,
        previous: &Holders,
    ) {
        let (site, snapshot, start) =
            (&region.sites[index], &allocation.snapshots[index], self.bytes.len());
        self.bytes.resize(start + size_of::<Head>(), 0);
        let (mut changes, mut constants) = (0, 0);
        for reg in previous.differences(&snapshot.holders).iter() {
            self.bytes
                .extend_from_slice(&[reg.index() as u8, Holders::pack(snapshot.holders.get(reg))]);
            changes += 1;
        }
        for &(guest, value) in allocation.constants_at(snapshot) {
            self.bytes.extend_from_slice(Term::of(region, guest.index(), value).as_bytes());
            constants += 1;
            if guest.class() == Class::Vector {
                let high = region.constant(value).map_or(0, Constant::bits) >> 64;
                self.bytes.extend_from_slice(
                    Term::new(Kind::HighHalf, guest.index(), high as u64).as_bytes(),
                );
                constants += 1;
            }
        }
        let flags = match site.flags {
            FlagsAt::Home => FLAGS_HOME,
            FlagsAt::Host(form) => form as u8,
            FlagsAt::Recomputed(recipe) => {
                let Op { opcode, ty, detail, args, .. } = recipe.compare;
                let operands = [0, 1].map(|index| Term::of(region, index, args[index]));
                let recipe = Recipe {
                    opcode: opcode as u8,
                    size: ty.width() as u8,
                    detail: detail.into(),
                    operands,
                };
                self.bytes.extend_from_slice(recipe.as_bytes());
                FLAGS_RECIPE
            }
        };
        let SiteFacts { cause, pc, live } = self.sites[index];
        // The region before this one may have left flags unsaved that it saw were dead.
        let stale_flags = if site.flags == FlagsAt::Home { StaleRegisters::FLAGS } else { 0 };
        let head = Head {
            offset: offset.into(),
            pc: ((pc - region.entry) as i32).into(),
            cause: cause as u8,
            stale: (!live.0 as u32 & !StaleRegisters::FLAGS | stale_flags).into(),
            flags,
            changes,
            constants,
            is_first: (start == 0).into(),
        };
        self.bytes[start..][..size_of::<Head>()].copy_from_slice(head.as_bytes());
    }
}

/// Reads the entries in order.
pub struct SafepointTable<'a> {
    rest: &'a [u8],
    entry: GuestAddr,
    conventional: Holders,
    holders: Holders,
}

pub struct Safepoint<'a> {
    head: &'a Head,
    entry: GuestAddr,
    holders: Holders,
    constants: &'a [Term],
    recipe: Option<&'a Recipe>,
}

impl<'a> SafepointTable<'a> {
    pub fn new(bytes: &'a [u8], entry: GuestAddr, convention: &Convention) -> Self {
        Self { rest: bytes, entry, conventional: *convention.holders(), holders: Holders::EMPTY }
    }

    /// Those at one offset in the code.
    pub fn at(self, offset: u32) -> impl Iterator<Item = Safepoint<'a>> {
        self.skip_while(move |point| point.head.offset < offset)
            .take_while(move |point| point.head.offset == offset)
    }
}

impl<'a> Iterator for SafepointTable<'a> {
    type Item = Safepoint<'a>;

    fn next(&mut self) -> Option<Safepoint<'a>> {
        let (head, rest) = Head::ref_from_prefix(self.rest).ok()?;
        let (changes, rest) =
            <[Change]>::ref_from_prefix_with_elems(rest, head.changes.into()).ok()?;
        let (constants, rest) =
            <[Term]>::ref_from_prefix_with_elems(rest, head.constants.into()).ok()?;
        let (recipe, rest) =
            <[Recipe]>::ref_from_prefix_with_elems(rest, (head.flags == FLAGS_RECIPE).into())
                .ok()?;
        if head.is_first != 0 {
            self.holders = self.conventional;
        }
        for &[host, guest] in changes {
            self.holders.set(HostReg::from_index(host.into()), Holders::unpack(guest));
        }
        self.rest = rest;
        Some(Safepoint {
            head,
            entry: self.entry,
            holders: self.holders,
            constants,
            recipe: recipe.first(),
        })
    }
}

impl Safepoint<'_> {
    pub fn cause(&self) -> Cause {
        Cause::unpack(self.head.cause.into())
    }

    pub fn stale_registers(&self) -> StaleRegisters {
        StaleRegisters(self.head.stale.get())
    }

    /// Brings `cpu`, which has what was in the homes, up to date. `nzcv_of` reads the host's flags.
    pub fn rebuild(
        &self,
        host: &HostRegisters,
        nzcv_of: fn(u64, FlagsForm) -> u64,
        put_aside: [u64; 2],
        cpu: &mut CpuState,
    ) {
        cpu.pc = self.entry.offset(self.head.pc.get().into());
        for (guest, reg) in self.holders.pairs() {
            cpu.set(guest, host.registers[reg.index()]);
        }
        for term in self.constants {
            let (guest, bits) = (
                GuestReg::from_index(term.guest.into()),
                u128::from(term.value(self.entry, cpu, put_aside)),
            );
            cpu.set(
                guest,
                if term.kind == Kind::HighHalf as u8 { cpu.get(guest) | bits << 64 } else { bits },
            );
        }
        let Some(Recipe { opcode, size, detail, operands }) = self.recipe else {
            if self.head.flags != FLAGS_HOME {
                cpu.nzcv = nzcv_of(host.flags, FlagsForm::unpack(self.head.flags.into()));
            }
            return;
        };
        let compare = Op::new(
            Opcode::ALL[usize::from(*opcode)],
            Type::scalar(Size::unpack((*size).into())),
            [],
            detail.get(),
        );
        let [first, second] = operands.map(|term| term.value(self.entry, cpu, put_aside));
        cpu.nzcv = match compare.opcode {
            Opcode::FloatCompare => {
                eval::evaluate(&compare, [first.into(), second.into(), 0], cpu.fpcr as u32, &mut 0)
                    as u64
            }
            _ => eval::compare_flags(&compare, first, second),
        };
    }
}
