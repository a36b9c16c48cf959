//! Compiles one instruction by itself. Nothing is analysed, so every safepoint is exact.

use super::stencils::Ending;
use super::{Output, check, keep_dead_state, polls};
use crate::guest::model::CpuModel;
use crate::guest::single::{Setting, Single};
use crate::host::Backend;
use crate::ir::{Builder, FlagsForm, FlagsPass};
use crate::regalloc::QuickAllocator;

pub struct SingleCompiler<'a, B> {
    pub cpu: &'a CpuModel,
    pub backend: &'a mut B,
    pub builder: &'a mut Builder,
    pub flags: &'a mut FlagsPass,
    pub allocator: &'a mut QuickAllocator,
    pub checks_itself: bool,
}

impl<B: Backend> SingleCompiler<'_, B> {
    /// `flags` is the form in which the host's flags hold the guest's at the start, if they do.
    pub fn compile(
        &mut self,
        single: Single,
        setting: Setting,
        mut flags: Option<FlagsForm>,
        output: &mut Output,
    ) -> Ending {
        single.lift(setting, self.cpu, self.builder);
        let (backend, region) = (&mut *self.backend, &mut self.builder.region);
        if !B::HOLDS_GUEST_FLAGS {
            flags = self
                .flags
                .run_eagerly(region, flags, |region, op| backend.clobbers_flags(region, op));
        }
        let allocation = self.allocator.allocate(region, backend);
        if cfg!(debug_assertions) && self.checks_itself {
            keep_dead_state(region);
            check(region, backend, allocation);
        }
        let Output { code, safepoints, holds_threads, .. } = output;
        backend.emit(region, allocation, &region.order, code);
        safepoints.write(region, allocation, None, backend.convention(), &code.safepoints);
        *holds_threads = polls::is_left_and_resumed(region);
        let falls_through = region.blocks.last().is_some_and(|block| block.falls_through);
        Ending { falls_through, flags, holds_threads: *holds_threads }
    }
}
