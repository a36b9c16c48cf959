//! Translates the regions that a file of code lacks, on one thread or on several.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;
use std::thread;

use rustc_hash::{FxHashMap, FxHashSet};

use super::assembly::Assembly;
use super::plan::Plan;
use super::profile::{ImageProfile, Place, WARM_RUNS};
use super::text::Contents;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::model::{CpuModel, Dependence, Feature, Recorder};
use crate::host::NativeBackend;
use crate::host::code::{Link, Relocation};
use crate::ir::Region;
use crate::translate::{Guarantees, Options, Request, Scope, Translator};

/// A thread is worth starting for this many regions that are known to be wanted.
const ROOTS_PER_THREAD: usize = 16;

/// A region's code, yet to be placed.
pub struct Built {
    pub entry: Place,
    pub dependence: Dependence,
    /// As in [`super::code::Provenance`].
    pub speculation: [u32; 2],
    pub is_hot: bool,
    pub code: Vec<u8>,
    pub relocations: Vec<Relocation>,
    pub links: Vec<Link>,
    pub safepoints: Vec<u8>,
}

/// The means for a build, and how far it may go.
#[derive(Clone)]
pub struct Workshop {
    pub options: Options,
    pub threads: usize,
    /// The guest instructions that may be translated for one image. The rest wait for a later
    /// build.
    pub most_instructions: u64,
}

/// Which of the regions that a file has already are translated again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replace {
    /// Those that leave for a warm path, or for several paths, that have run since.
    Outgrown,
    /// All that have run.
    Counted,
}

/// The work that the threads share.
struct Queue {
    /// By [`Plan::turn_of`].
    pending: BTreeSet<(bool, Place)>,
    /// The entries that have code or are being given it.
    claimed: FxHashSet<Place>,
    instructions_left: u64,
}

impl Queue {
    fn new(plan: &Plan, assembly: &Assembly, replace: Replace, workshop: &Workshop) -> Self {
        let is_kept = |entry: &Place| replace == Replace::Outgrown || plan.runs(*entry) == 0;
        let mut claimed: FxHashSet<_> = assembly.entries().filter(is_kept).collect();
        let mut wanted = Vec::from_iter(plan.roots());
        // Regions for this CPU start where those of others do, since shared regions lead there. A
        // guessed region has no counts to be built from.
        let (foreign, is_guessed) = (assembly.foreign_entries(), assembly.header.is_guessed());
        wanted.extend(foreign.iter().filter(|entry| !is_guessed || plan.runs(**entry) > 0));
        let is_new_path = |target| plan.runs(target) > 0 && !foreign.contains(&target);
        let mut new_paths = FxHashMap::<_, Vec<_>>::default();
        for (owner, target) in assembly.loose_ends().filter(|(_, target)| is_new_path(*target)) {
            if plan.is_function(target) {
                wanted.push(target);
            } else {
                new_paths.entry(owner).or_default().push(target);
            }
        }
        // A region for a new path repeats the rest of the function. So building the owner again
        // is no more work than two of those, and gives better code.
        for (owner, targets) in new_paths {
            let entry = match targets[..] {
                [target] if plan.runs(target) < WARM_RUNS => target,
                _ => owner,
            };
            claimed.remove(&entry);
            wanted.push(entry);
        }
        for (entry, range) in assembly.speculations(plan.text) {
            if plan.has_rolled_back(&range) {
                claimed.remove(&entry);
                wanted.push(entry);
            }
        }
        wanted.retain(|entry| !claimed.contains(entry) && can_reach(workshop.options.cpu, *entry));
        Self {
            pending: wanted.into_iter().map(|entry| plan.turn_of(entry)).collect(),
            claimed,
            instructions_left: workshop.most_instructions,
        }
    }

    fn next(&mut self) -> Option<Place> {
        let (_, entry) = (self.instructions_left > 0).then(|| self.pending.pop_first())??;
        self.claimed.insert(entry);
        Some(entry)
    }
}

/// A profile has the places of every CPU, and only one with SVE can change its vector length.
fn can_reach(cpu: &CpuModel, place: Place) -> bool {
    place.mode.granules().is_none() || cpu.has(Feature::Sve)
}

impl Workshop {
    /// Adds to `assembly` what `profile` calls for. Returns whether all of that is now in it.
    pub fn extend(
        &self,
        assembly: &mut Assembly,
        text: &Contents,
        profile: &ImageProfile,
        replace: Replace,
    ) -> io::Result<bool> {
        let plan = Plan::new(text, profile);
        let queue = Queue::new(&plan, assembly, replace, self);
        let helpers = (queue.pending.len() / ROOTS_PER_THREAD).min(self.threads - 1);
        let (queue, guarantees) = (Mutex::new(queue), assembly.header.guarantees());
        let work = || translate_queued(&queue, &plan, &self.options, guarantees);
        let regions = thread::scope(|scope| {
            // The work gets done with however many threads the system allows.
            let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..helpers).map_while(start).collect();
            let mut regions = work()?;
            for helper in helpers {
                regions.append(&mut helper.join().expect("a panic aborts")?);
            }
            io::Result::Ok(regions)
        })?;
        assembly.add(text, regions);
        assembly.header.profile_blocks = profile.blocks.len() as u64;
        Ok(queue.into_inner().expect("a panic aborts").pending.is_empty())
    }
}

/// The start and the end of the text that a region can roll back to.
fn speculation_of(region: &Region, text: &Contents) -> [u32; 2] {
    let speculative = region.ops.iter().filter(|op| op.is_speculative());
    let offsets = speculative.filter_map(|op| text.offset(region.sites[op.site()].pc));
    let spans = offsets.map(|offset| [offset, offset + INSTRUCTION_BYTES as u32]);
    spans.reduce(|all, span| [all[0].min(span[0]), all[1].max(span[1])]).unwrap_or_default()
}

fn translate_queued(
    queue: &Mutex<Queue>,
    plan: &Plan,
    options: &Options,
    guarantees: Guarantees,
) -> io::Result<Vec<Built>> {
    let recorder = Recorder::new(options.cpu);
    let options = Options { cpu: recorder.cpu, ..options.clone() };
    let mut translator = Translator::<NativeBackend>::new(&options).map_err(io::Error::other)?;
    translator.atomic_pairs = guarantees.contains(Guarantees::ATOMIC_PAIRS);
    let (text, mut built) = (plan.text, Vec::new());
    let lock = || queue.lock().expect("a panic aborts");
    let next = || lock().next();
    while let Some(entry) = next() {
        translator.lift(&Request {
            entry: text.address(entry.offset),
            mode: entry.mode,
            scope: Scope::Optimized(&plan.advice_for(entry)),
            source: text,
            relocatable: !text.is_fixed,
            precise_faults: guarantees.contains(Guarantees::EXACT_FAULTS),
        });
        let lifted = translator.origin().lifted();
        translator.packs = !lifted.iter().any(|range| plan.has_rolled_back(range));
        translator.complete();
        let translation = translator.translation();
        let (code, origin) = (translation.code, translation.origin);
        let (region, _) = translation.optimized.expect("that was the scope");
        plan.note_region(origin);
        built.push(Built {
            entry,
            dependence: recorder.take(),
            speculation: speculation_of(region, text),
            is_hot: plan.is_hot(entry, region.blocks.iter().map(|block| block.pc)),
            code: code.bytes.clone(),
            relocations: code.relocations.clone(),
            links: code.links.clone(),
            safepoints: translation.safepoints.to_vec(),
        });
        let place = |link: &Link| Some(Place { offset: text.offset(link.target)?, ..entry });
        let targets = code.links.iter().filter_map(place);
        let Queue { pending, claimed, instructions_left } = &mut *lock();
        *instructions_left = instructions_left.saturating_sub(origin.instructions.into());
        let wanted = targets.filter(|to| !claimed.contains(to) && plan.follows(*to, origin));
        pending.extend(wanted.map(|target| plan.turn_of(target)));
    }
    Ok(built)
}
