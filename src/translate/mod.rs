//! From guest code to relocatable host code and its tables. The result depends on the request and the settings alone.

#[cfg(test)]
mod heap_use;
#[cfg(test)]
mod random_code;
mod safepoints;
mod stats;

pub use self::safepoints::{Cause, HostState, Safepoint, SafepointTable};
use self::stats::Phase;
pub use self::stats::TranslationStats;
use crate::guest::discover::Discovery;
pub use crate::guest::discover::{CodeSource, Origin, Profile, Request, Scope};
use crate::guest::model::CpuModel;
use crate::host::code::Code;
use crate::host::{Backend, FeatureError};
use crate::ir::{self, Builder, FlagsPass, Graph, Layout, Liveness, Region};
use crate::regalloc::{self, Allocation, Allocator, Policy};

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
}

#[derive(Default)]
struct Buffers {
    discovery: Discovery,
    builder: Builder,
    graph: Graph,
    flags: FlagsPass,
    liveness: Liveness,
    allocator: Allocator,
    layout: Layout,
    code: Code,
    safepoints: safepoints::Writer,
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
        if self.buffers.builder.region.ops.len() > OUTSIZED_OPS {
            *self.buffers = Buffers::default();
        }
        let Buffers {
            discovery,
            builder,
            graph,
            flags,
            liveness,
            allocator,
            layout,
            code,
            safepoints,
        } = &mut *self.buffers;
        let (backend, checks) = (&mut self.backend, cfg!(debug_assertions) && self.checks_itself);
        let mut clock = stats::Clock::start(self.stats.as_mut());

        discovery.build(request, self.cpu, builder);
        clock.lap(Phase::Lift);

        let region = &mut builder.region;
        graph.compute(region);
        if !B::HOLDS_GUEST_FLAGS {
            flags.run(region, graph, |region, op| backend.clobbers_flags(region, op));
        }
        liveness.compute(region);
        if checks && let Err(fault) = ir::verify(region) {
            panic!("{fault}, in\n{region}");
        }
        clock.lap(Phase::Analyse);

        let allocation = allocator.allocate(region, graph, liveness, backend, self.policy);
        if checks && let Err(fault) = regalloc::check(region, backend, allocation) {
            panic!("{fault}, in\n{region}");
        }
        clock.lap(Phase::Allocate);

        backend.emit(region, allocation, layout.compute(region, graph), code);
        let safepoints =
            safepoints.write(region, allocation, backend.convention(), &code.safepoints);
        clock.lap(Phase::Emit);

        let translation =
            Translation { code, safepoints, origin: discovery.origin(), region, allocation };
        if let Some(stats) = &mut self.stats {
            stats.add(request.scope, &translation);
        }
        translation
    }
}
