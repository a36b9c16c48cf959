//! From guest code to relocatable host code and its tables. The result depends on the request and
//! the settings alone.

#[cfg(test)]
mod heap_use;
mod polls;
#[cfg(test)]
mod random_code;
mod safepoints;
mod stats;

pub use self::safepoints::{Cause, SafepointTable, StaleRegisters};
use self::stats::Phase;
pub use self::stats::TranslationStats;
use crate::guest::discover::Discovery;
pub use crate::guest::discover::{CodeSource, Origin, Profile, Request, Scope};
use crate::guest::model::CpuModel;
use crate::host::code::Code;
use crate::host::{Backend, FeatureError};
use crate::ir::{
    self, Builder, Combine, FlagsPass, Graph, GuestSet, Hoist, Layout, Liveness, Region,
};
use crate::regalloc::{self, Allocation, Allocator, Policy, QuickAllocator};

/// After a region of more operations than this, the buffers are given back.
const OUTSIZED_OPS: usize = 1 << 14;

/// What decides the code, besides the request.
#[derive(Clone, Debug)]
pub struct Options {
    pub cpu: &'static CpuModel,
    pub policy: Policy,
    /// As `DBT_HOST_FEATURES` spells it.
    pub host_features: Option<String>,
}

/// One region's translation, which lasts until the next is made.
#[derive(Clone, Copy)]
pub struct Translation<'a> {
    pub code: &'a Code,
    /// For [`SafepointTable`].
    pub safepoints: &'a [u8],
    pub origin: &'a Origin,
    pub region: &'a Region,
    pub allocation: &'a Allocation,
    /// Whether a thread can stay in the region, or come back to it, while other code changes.
    pub holds_threads: bool,
}

#[derive(Default)]
struct Buffers {
    discovery: Discovery,
    builder: Builder,
    graph: Graph,
    combine: Combine,
    hoist: Hoist,
    flags: FlagsPass,
    liveness: Liveness,
    allocator: Allocator,
    quick_allocator: QuickAllocator,
    layout: Layout,
    code: Code,
    safepoints: safepoints::Writer,
    is_optimized: bool,
    holds_threads: bool,
}

pub struct Translator<B> {
    cpu: &'static CpuModel,
    policy: Policy,
    backend: B,
    buffers: Box<Buffers>,
    /// Whether a debug build runs the verifier and the allocator's checker.
    checks_itself: bool,
    /// Kept only if someone has put it here, since it reads the clock.
    pub stats: Option<TranslationStats>,
}

impl<B: Backend> Translator<B> {
    pub fn new(options: &Options) -> Result<Self, FeatureError> {
        Ok(Self::with_backend(
            options.cpu,
            options.policy,
            B::new(options.host_features.as_deref(), options.policy)?,
        ))
    }

    fn with_backend(cpu: &'static CpuModel, policy: Policy, backend: B) -> Self {
        Self { cpu, policy, backend, buffers: Box::default(), checks_itself: true, stats: None }
    }

    pub fn backend(&self) -> &B {
        &self.backend
    }

    pub fn translate(&mut self, request: &Request) -> Translation<'_> {
        self.lift(request);
        self.complete();
        self.translation()
    }

    /// The first part of a translation, which alone reads the guest's code and its profile.
    pub fn lift(&mut self, request: &Request) {
        if self.buffers.builder.region.ops.len() > OUTSIZED_OPS {
            *self.buffers = Buffers::default();
        }
        let buffers = &mut *self.buffers;
        let mut clock = stats::Clock::start(self.stats.as_mut());
        buffers.discovery.build(request, self.cpu, &mut buffers.builder);
        buffers.is_optimized = matches!(request.scope, Scope::Optimized(_));
        buffers.flags.is_exact = request.precise_faults;
        if request.precise_faults && buffers.is_optimized {
            keep_dead_state(&mut buffers.builder.region);
        }
        clock.lap(Phase::Lift);
    }

    /// What the lifted region was made from.
    pub fn origin(&self) -> &Origin {
        self.buffers.discovery.origin()
    }

    /// Turns the lifted region into host code.
    pub fn complete(&mut self) {
        if self.buffers.is_optimized {
            self.optimize()
        } else {
            self.complete_quickly()
        }
        if let Some(stats) = &mut self.stats {
            stats.add(self.buffers.is_optimized, &self.buffers.translation());
        }
    }

    /// The first tier analyses nothing, and emits its blocks in the order in which they were
    /// lifted.
    fn complete_quickly(&mut self) {
        let Buffers { builder, flags, quick_allocator, code, safepoints, holds_threads, .. } =
            &mut *self.buffers;
        let (backend, region) = (&mut self.backend, &mut builder.region);
        let mut clock = stats::Clock::start(self.stats.as_mut());

        *holds_threads = polls::is_left_and_resumed(region);
        if !B::HOLDS_GUEST_FLAGS {
            flags.run_eagerly(region, |region, op| backend.clobbers_flags(region, op));
        }
        let allocation = quick_allocator.allocate(region, backend);
        if cfg!(debug_assertions) && self.checks_itself {
            keep_dead_state(region);
            check(region, backend, allocation);
        }
        backend.emit(region, allocation, &region.order, code);
        safepoints.write(region, allocation, None, backend.convention(), &code.safepoints);
        clock.lap(Phase::Emit);
    }

    fn optimize(&mut self) {
        let buffers = &mut *self.buffers;
        let Buffers { builder, graph, flags, liveness, allocator, layout, code, .. } = buffers;
        let (backend, checks) = (&mut self.backend, cfg!(debug_assertions) && self.checks_itself);
        let mut clock = stats::Clock::start(self.stats.as_mut());

        let region = &mut builder.region;
        graph.compute(region);
        buffers.holds_threads = graph.has_loops() || polls::is_left_and_resumed(region);
        polls::drop_needless_entry_poll(region, graph);
        buffers.combine.run(region, backend.idioms());
        buffers.hoist.run(region, graph);
        if !B::HOLDS_GUEST_FLAGS {
            flags.run(region, graph, |region, op| backend.clobbers_flags(region, op));
        }
        liveness.compute(region);
        clock.lap(Phase::Analyse);

        let allocation = allocator.allocate(region, graph, liveness, backend, self.policy);
        if checks {
            check(region, backend, allocation);
        }
        clock.lap(Phase::Allocate);

        backend.emit(region, allocation, layout.compute(region, graph), code);
        let liveness = (!flags.is_exact).then_some(&*liveness);
        buffers.safepoints.write(
            region,
            allocation,
            liveness,
            backend.convention(),
            &code.safepoints,
        );
        clock.lap(Phase::Emit);
    }

    pub fn translation(&self) -> Translation<'_> {
        self.buffers.translation()
    }
}

/// Has the verifier and the allocator's checker judge a translation.
fn check(region: &Region, backend: &impl Backend, allocation: &Allocation) {
    ir::verify(region).unwrap_or_else(|flaw| panic!("{flaw}, in\n{region}"));
    regalloc::check(region, backend, allocation)
        .unwrap_or_else(|fault| panic!("{fault}, in\n{region}"));
}

/// Makes every safepoint a use of every register, since a handler may go on at code that reads it.
fn keep_dead_state(region: &mut Region) {
    region.sites.iter_mut().for_each(|site| site.reads = GuestSet::ALL);
    region.blocks.iter_mut().for_each(|block| block.reads = GuestSet::ALL);
}

impl Buffers {
    fn translation(&self) -> Translation<'_> {
        Translation {
            code: &self.code,
            safepoints: self.safepoints.bytes(),
            origin: self.discovery.origin(),
            region: &self.builder.region,
            allocation: match self.is_optimized {
                true => self.allocator.allocation(),
                false => self.quick_allocator.allocation(),
            },
            holds_threads: self.holds_threads,
        }
    }
}
