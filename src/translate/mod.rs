//! From guest code to relocatable host code and its tables. The result depends on the request and
//! the settings alone.

#[cfg(test)]
mod every_row;
mod first_tier;
mod guarantees;
#[cfg(test)]
mod heap_use;
mod polls;
#[cfg(test)]
mod random_code;
mod safepoints;
mod single;
mod stats;
mod stencils;

use self::first_tier::FirstTier;
pub use self::guarantees::Guarantees;
pub use self::safepoints::{Cause, SafepointTable, StaleRegisters};
use self::single::SingleCompiler;
use self::stats::Phase;
pub use self::stats::TranslationStats;
use crate::address::GuestAddr;
use crate::guest::discover::Discovery;
pub use crate::guest::discover::{
    CodeSource, Favourite, Origin, Profile, Request, Scope, unsaved_registers,
};
use crate::guest::model::CpuModel;
use crate::guest::single::{Setting, Single};
use crate::host::code::Code;
use crate::host::{Backend, FeatureError};
use crate::ir::{
    self, Builder, Combine, FlagsPass, Graph, GuestSet, Hoist, Layout, Liveness, Mode, Pack, Region,
};
use crate::regalloc::{self, Allocation, Allocator, Policy, QuickAllocator};

/// After a region of more operations than this, the buffers are given back.
const OUTSIZED_OPS: usize = 1 << 14;

/// After a rollback, the page of this size around it is no longer packed.
pub const UNPACKED_BYTES: u64 = 4096;

/// What decides the code, besides the request.
#[derive(Clone, Debug)]
pub struct Options {
    pub cpu: &'static CpuModel,
    pub policy: Policy,
    /// As `DBT_HOST_FEATURES` spells it.
    pub host_features: Option<String>,
    /// Whether optimized code counts the spills and fills that it executes.
    pub counts_spills: bool,
}

/// One region's translation, which lasts until the next is made.
#[derive(Clone, Copy)]
pub struct Translation<'a> {
    pub entry: GuestAddr,
    pub mode: Mode,
    pub code: &'a Code,
    /// For [`SafepointTable`].
    pub safepoints: &'a [u8],
    pub origin: &'a Origin,
    /// What an optimized region was compiled from.
    pub optimized: Option<(&'a Region, &'a Allocation)>,
    /// Whether a thread can stay in the region, or come back to it, while other code changes.
    pub holds_threads: bool,
    /// The indirect branches whose targets a first translation counts.
    pub voting_branches: &'a [GuestAddr],
}

#[derive(Default)]
struct Output {
    code: Code,
    safepoints: safepoints::Writer,
    holds_threads: bool,
    voting_branches: Vec<GuestAddr>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Kind {
    Step,
    #[default]
    First,
    Optimized,
}

#[derive(Default)]
struct Buffers {
    kind: Kind,
    entry: GuestAddr,
    mode: Mode,
    /// Of a region that is not optimized.
    straight: Origin,
    discovery: Discovery,
    builder: Builder,
    graph: Graph,
    combine: Combine,
    pack: Pack,
    hoist: Hoist,
    flags: FlagsPass,
    liveness: Liveness,
    allocator: Allocator,
    quick_allocator: QuickAllocator,
    layout: Layout,
    output: Output,
}

pub struct Translator<B> {
    cpu: &'static CpuModel,
    policy: Policy,
    counts_spills: bool,
    backend: B,
    buffers: Box<Buffers>,
    first_tier: FirstTier,
    /// Whether optimized code may be packed into wide registers. Such code can roll back.
    pub packs: bool,
    /// Whether a debug build runs the verifier and the allocator's checker.
    checks_itself: bool,
    /// Whether optimized code keeps the pairs of FEAT_LSE2 atomic, because another thread or
    /// process can see the guest's memory.
    pub atomic_pairs: bool,
    /// Kept only if someone has put it here, since it reads the clock.
    pub stats: Option<TranslationStats>,
}

impl<B: Backend> Translator<B> {
    pub fn new(options: &Options) -> Result<Self, FeatureError> {
        let Options { cpu, policy, counts_spills, .. } = *options;
        let backend = B::new(options.host_features.as_deref(), policy)?;
        Ok(Self { counts_spills, ..Self::with_backend(cpu, policy, backend) })
    }

    fn with_backend(cpu: &'static CpuModel, policy: Policy, backend: B) -> Self {
        Self {
            cpu,
            policy,
            counts_spills: false,
            backend,
            buffers: Box::default(),
            first_tier: FirstTier::default(),
            packs: true,
            checks_itself: true,
            atomic_pairs: false,
            stats: None,
        }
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
        let Request { entry, mode, source, scope, precise_faults, .. } = *request;
        (buffers.entry, buffers.mode) = (entry, mode);
        buffers.kind = match scope {
            Scope::Step => Kind::Step,
            Scope::First => Kind::First,
            Scope::Optimized(_) => Kind::Optimized,
        };
        buffers.builder.is_unobserved = buffers.kind == Kind::Optimized && !self.atomic_pairs;
        if let Scope::Optimized(profile) = scope {
            buffers.discovery.build(request, profile, self.cpu, &mut buffers.builder);
            buffers.flags.is_exact = precise_faults;
            if precise_faults {
                keep_dead_state(&mut buffers.builder.region);
            }
            clock.lap(Phase::Lift);
        } else {
            let is_step = buffers.kind == Kind::Step;
            self.first_tier.read(source, self.cpu, entry, is_step, &mut buffers.straight);
            clock.lap(Phase::FirstTier);
        }
    }

    /// What the lifted region was made from.
    pub fn origin(&self) -> &Origin {
        self.buffers.origin()
    }

    /// Turns the lifted region into host code.
    pub fn complete(&mut self) {
        self.buffers.output.voting_branches.clear();
        if self.buffers.kind == Kind::Optimized {
            self.optimize()
        } else {
            self.complete_quickly()
        }
        if let Some(stats) = &mut self.stats {
            stats.add(&self.buffers.translation());
            stats.stencils = self.first_tier.made;
        }
    }

    fn complete_quickly(&mut self) {
        let Buffers {
            kind, entry, mode, straight, builder, flags, quick_allocator, output, ..
        } = &mut *self.buffers;
        let mut clock = stats::Clock::start(self.stats.as_mut());
        let (cpu, backend, checks_itself) = (self.cpu, &mut self.backend, self.checks_itself);
        let mut compiler = SingleCompiler {
            cpu,
            backend,
            builder,
            flags,
            allocator: quick_allocator,
            checks_itself,
        };
        match self.first_tier.first_instruction().filter(|_| *kind == Kind::Step) {
            Some(instruction) => {
                let setting = Setting {
                    pc: *entry,
                    mode: *mode,
                    untags_addresses: straight.untags_addresses,
                };
                compiler.compile(Single::Step(instruction), setting, None, output);
            }
            None => self.first_tier.assemble(&mut compiler, (*entry, *mode), straight, output),
        }
        clock.lap(Phase::FirstTier);
    }

    fn optimize(&mut self) {
        let buffers = &mut *self.buffers;
        let Buffers { builder, graph, flags, liveness, allocator, layout, output, .. } = buffers;
        let Output { code, safepoints, holds_threads, .. } = output;
        let (backend, checks) = (&mut self.backend, cfg!(debug_assertions) && self.checks_itself);
        let mut clock = stats::Clock::start(self.stats.as_mut());

        let region = &mut builder.region;
        graph.compute(region);
        *holds_threads = graph.has_loops() || polls::is_left_and_resumed(region);
        polls::drop_needless_entry_poll(region);
        buffers.combine.run(region, backend.idioms());
        if !flags.is_exact {
            ir::test_before_zeroing(region, graph);
        }
        if let Some(host) = backend.wide_host().filter(|_| self.packs) {
            buffers.pack.run(region, liveness, host, flags.is_exact);
        }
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
        if self.counts_spills {
            allocation.add_tallies(region, liveness, backend.convention());
        }
        clock.lap(Phase::Allocate);

        backend.emit(region, allocation, layout.compute(region, graph), code);
        let liveness = (!flags.is_exact).then_some(&*liveness);
        safepoints.write(region, allocation, liveness, backend.convention(), &code.safepoints);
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
    fn origin(&self) -> &Origin {
        if self.kind == Kind::Optimized { self.discovery.origin() } else { &self.straight }
    }

    fn translation(&self) -> Translation<'_> {
        let optimized = (&self.builder.region, self.allocator.allocation());
        Translation {
            entry: self.entry,
            mode: self.mode,
            code: &self.output.code,
            safepoints: self.output.safepoints.bytes(),
            origin: self.origin(),
            optimized: (self.kind == Kind::Optimized).then_some(optimized),
            holds_threads: self.output.holds_threads,
            voting_branches: &self.output.voting_branches,
        }
    }
}
