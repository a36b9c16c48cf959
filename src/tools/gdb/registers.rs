//! A thread's registers in the order of gdb's packets. `description.rs` tells gdb that order.

use zerocopy::IntoBytes;

use crate::guest::model::{CpuModel, Feature};
use crate::guest::scalable::{self, Granules};
use crate::guest::state::{CpuState, SIGNATURE_BITS};
use crate::linux::{GeneralRegisters, ThreadView};

/// A copy of the registers of a thread that is parked.
///
/// gdb learns their sizes once, but each thread can change its vector length. So SVE's have the
/// longest length, with zeros past the thread's own, which `vg` gives.
#[derive(Clone)]
pub struct Registers {
    pub state: CpuState,
    granules: Box<Granules>,
    pub cpu: &'static CpuModel,
}

impl Registers {
    pub fn of(thread: &ThreadView) -> Self {
        Self { state: thread.state.clone(), granules: Box::new(*thread.granules), cpu: thread.cpu }
    }

    pub fn restore(self, thread: &mut ThreadView) {
        (*thread.state, *thread.granules) = (self.state, *self.granules);
    }

    /// The contents of a `g` or `G` packet.
    pub fn packet(&self) -> Vec<u8> {
        let mut copy = self.clone();
        let (mut general, mut vectors) = (GeneralRegisters::of(&self.state), self.vector_image());
        let mut bytes =
            copy.writable_fields(&mut general, &mut vectors).map(|field| &*field).concat();
        if self.cpu.has(Feature::Sve) {
            let length = self.cpu.vector_length_in(self.state.mode());
            bytes.extend((length.bytes() as u64 / 8).as_bytes());
        }
        if self.cpu.has(Feature::PAuth) {
            bytes.extend([SIGNATURE_BITS; 2].as_bytes());
        }
        bytes
    }

    /// These registers with gdb's changes, or `None` if the packet is too short.
    pub fn changed_by(&self, bytes: &[u8]) -> Option<Self> {
        let (mut new, mut vectors, mut rest) = (self.clone(), self.vector_image(), bytes);
        let mut general = GeneralRegisters::of(&self.state);
        for field in new.writable_fields(&mut general, &mut vectors) {
            field.copy_from_slice(rest.split_off(..field.len())?);
        }
        general.store(&mut new.state, self.cpu);
        scalable::unpack(&vectors, &mut new.state.v, &mut new.granules, self.cpu.longest_vectors);
        scalable::truncate(&mut new.granules, self.cpu.vector_length_in(self.state.mode()));
        Some(Self { state: new.state.without_reserved_bits(), ..new })
    }

    /// The V registers, or with SVE the Z registers, the predicates and FFR.
    fn vector_image(&self) -> Vec<u8> {
        match self.cpu.has(Feature::Sve) {
            true => scalable::pack(&self.state.v, &self.granules, self.cpu.longest_vectors),
            false => self.state.v.as_bytes().into(),
        }
    }

    /// In the widths of gdb's packets. Both hosts are little-endian, like the guest.
    fn writable_fields<'a>(
        &'a mut self,
        general: &'a mut GeneralRegisters,
        image: &'a mut [u8],
    ) -> [&'a mut [u8]; 8] {
        let (vectors, predicates) = image.split_at_mut(32 * self.cpu.longest_vectors.bytes());
        let GeneralRegisters { x, sp, pc, pstate } = general;
        let CpuState { fpsr, fpcr, .. } = &mut self.state;
        let [pstate, fpsr, fpcr] =
            [pstate, fpsr, fpcr].map(|register| &mut register.as_mut_bytes()[..size_of::<u32>()]);
        let (x, sp, pc) = (x.as_mut_bytes(), sp.as_mut_bytes(), pc.as_mut_bytes());
        [x, sp, pc, pstate, vectors, fpsr, fpcr, predicates]
    }
}
