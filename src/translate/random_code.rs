//! Random code goes through the whole pipeline, under every setting, and is judged by the verifier
//! and the checker.

use fastrand::Rng;

use super::{
    CodeSource, Favourite, Profile, Request, SafepointTable, Scope, Translation, Translator,
};
use crate::address::GuestAddr;
use crate::guest::branch::Flow;
use crate::guest::decode::{Pattern, Word, decode};
use crate::guest::model::{CpuModel, MODELS, Recorder};
use crate::guest::scalable::VectorLength;
use crate::host::{Backend, arm64, x64};
use crate::ir::{self, Builder, Class, Mode};
use crate::regalloc::{self, Allocation, HostReg, Location, Policy, RegMask, Step};

const START: GuestAddr = GuestAddr(0x40_0000);
/// From these, no `adrp` reaches below zero.
const FAR_STARTS: [GuestAddr; 2] = [GuestAddr(0x100_0000_0000), GuestAddr(0x5a5a_5a5a_0000)];

/// Branches, with the position and width of their offsets.
const BRANCHES: [(Pattern, u32, u32); 6] = [
    (Pattern::new("x00101 00000000000000000000000000"), 0, 26),
    (Pattern::new("01010100 0000000000000000000 0 xxxx"), 5, 19),
    (Pattern::new("x011010 x 0000000000000000000 xxxxx"), 5, 19),
    (Pattern::new("x011011 x xxxxx 00000000000000 xxxxx"), 5, 14),
    (Pattern::new("1101011 00 0x 11111 000000 xxxxx 00000"), 0, 0),
    (Pattern::new("1101011 00 10 11111 000000 11110 00000"), 0, 0),
];

const ANY: Pattern = Pattern { mask: 0, bits: 0 };

/// Words that are rare by chance, and those that give folding and the flags pass work.
const FAVOURED: [Pattern; 12] = [
    Pattern::new("x10 100101 0x xxxxxxxxxxxxxxxx 00xxx"),
    Pattern::new("x00 10000 xxxxxxxxxxxxxxxxxxx 00xxx"),
    Pattern::new("xxx xxxx xxxx 00xxx xxxxxx 00xxx 00xxx"),
    Pattern::new("xx1 01011 000 00xxx 000000 00xxx 11111"),
    Pattern::new("xxx 11010 xx0 00xxx xxxx 00 00xxx 00xxx"),
    Pattern::new("000 11110 xx 1 00xxx xxxxxx 00xxx 00xxx"),
    Pattern::new("0xx x111x xxx 00xxx xxxxxx 00xxx 00xxx"),
    Pattern::new("x00 11110 xx 1 0x xxx 000000 00xxx 00xxx"),
    Pattern::new("0x0 01110 000 xxxxx 0 00x1 1 00xxx 00xxx"),
    Pattern::new("xx 001000 xxx xxxxx x 11111 xxxxx xxxxx"),
    Pattern::new("1101010100 x 11 011 0100 0xx0 00x xxxxx"),
    Pattern::new("1101010100 x xx 011 xxxx xxxx xxx xxxxx"),
];

/// Vector and floating-point instructions, and their loads and stores. Code of these alone crowds
/// the vector registers.
const ON_VECTORS: [Pattern; 3] = [
    Pattern::new("0xx 0111 xxxxxxxxxxxxxxxxxxxxxxxxx"),
    Pattern::new("xxx 1111 xxxxxxxxxxxxxxxxxxxxxxxxx"),
    Pattern::new("xxx x11x xxxxxxxxxxxxxxxxxxxxxxxxx"),
];

/// Code, and a profile that is made up from each address.
pub(super) struct RandomCode {
    start: GuestAddr,
    words: Vec<Word>,
    seed: u64,
    uses_tags: bool,
}

impl RandomCode {
    pub fn new(rng: &mut Rng, scratch: &mut Builder) -> Self {
        let (length, branch_odds) = (1 << rng.u32(2..9), 1 << rng.u32(2..7));
        let crowds_vectors = rng.u8(..4) == 0;
        let word = |index: i32| match rng.u32(..branch_odds) {
            0 => {
                let (pattern, position, width) = BRANCHES[rng.usize(..BRANCHES.len())];
                let offset = (rng.i32(-1..=length) - index) as u32 & ((1 << width) - 1);
                Word(fill(rng, pattern).0 | offset << position)
            }
            _ if crowds_vectors => {
                plain_word(ON_VECTORS[rng.usize(..ON_VECTORS.len())], rng, scratch)
            }
            _ => plain_word(
                *FAVOURED.get(rng.usize(..2 * FAVOURED.len())).unwrap_or(&ANY),
                rng,
                scratch,
            ),
        };
        Self {
            start: START,
            words: (0..length).map(word).collect(),
            seed: rng.u64(..),
            uses_tags: rng.u8(..8) == 0,
        }
    }

    pub fn request(&self, rng: &mut Rng) -> Request<'_> {
        Request {
            entry: self.start,
            mode: Mode::from_bits(if rng.bool() { rng.u8(..) } else { 0 }),
            scope: [Scope::Step, Scope::First]
                .get(rng.usize(..8))
                .copied()
                .unwrap_or(Scope::Optimized(self)),
            source: self,
            relocatable: rng.bool(),
            precise_faults: rng.u8(..4) == 0,
        }
    }

    fn count(&self, pc: GuestAddr, salt: u64) -> u32 {
        [0, 1, 40, 1000, 1000, 1 << 30]
            [Rng::with_seed(self.seed ^ (pc - self.start) ^ salt).usize(..6)]
    }
}

fn fill(rng: &mut Rng, pattern: Pattern) -> Word {
    Word(rng.u32(..) & !pattern.mask | pattern.bits)
}

/// No direct branch, and only seldom an undefined word, since that ends its block.
fn plain_word(pattern: Pattern, rng: &mut Rng, ir: &mut Builder) -> Word {
    let may_be_undefined = rng.u8(..) == 0;
    loop {
        let word = fill(rng, pattern);
        ir.begin_region(START, Mode::DEFAULT, false);
        let block = ir.new_block(START, 1.0);
        ir.begin_block(block, false);
        let instruction = decode(word, CpuModel::DEFAULT);
        if !matches!(instruction.flow(START), Flow::Next | Flow::Stop) {
            continue;
        }
        let trap = instruction.lift(ir, CpuModel::DEFAULT, START);
        if may_be_undefined || trap != Some((crate::ir::Trap::Undefined, START)) {
            return word;
        }
    }
}

impl CodeSource for RandomCode {
    fn is_constant(&self) -> bool {
        true
    }

    fn word(&self, pc: GuestAddr) -> Option<Word> {
        self.words.get(((pc - self.start) / 4) as usize).copied()
    }

    fn uses_tags(&self, _: GuestAddr) -> bool {
        self.uses_tags
    }
}

impl Profile for RandomCode {
    fn runs(&self, pc: GuestAddr) -> u32 {
        self.count(pc, 0)
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        [self.count(pc, 1), self.count(pc, 2)]
    }

    fn favourite(&self, pc: GuestAddr) -> Option<Favourite> {
        let index = Rng::with_seed(self.seed ^ (pc - self.start)).u64(..=self.words.len() as u64);
        let (distance, runs) = ((self.start + 4 * index - pc) as i32, self.count(pc, 7));
        Some(Favourite { distance, hits: runs, runs })
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        self.count(pc, 3) == 0
    }
}

pub(super) fn unchecked_translator<B: Backend>(policy: Policy, backend: B) -> Translator<B> {
    Translator {
        checks_itself: false,
        ..Translator::with_backend(CpuModel::DEFAULT, policy, backend)
    }
}

fn results(allocation: &Allocation) -> RegMask {
    let result = |step: &Step| {
        if let Step::Op { result: Location::Reg(reg), .. } = step { Some(*reg) } else { None }
    };
    allocation.steps.iter().filter_map(result).collect()
}

/// Gives the host registers that operations wrote.
fn translates_random_code<B: Backend>(backend: impl Fn(Policy) -> B) -> RegMask {
    let mut tools = [Policy::LastUse, Policy::LastUse, Policy::NonLocal, Policy::BlockLocal]
        .map(|policy| (unchecked_translator(policy, backend(policy)), backend(policy)));
    let mut written = RegMask::EMPTY;
    let mut scratch = Builder::default();
    for seed in 0..crate::fuzz::cases(3000) {
        let mut rng = Rng::with_seed(seed);
        let mut source = RandomCode::new(&mut rng, &mut scratch);
        let choices = rng.fork();
        let request = source.request(&mut choices.clone());
        let (translator, backend) = &mut tools[rng.usize(..4)];
        // A stencil's IR is gone by the time that its region is complete.
        translator.checks_itself = !matches!(request.scope, Scope::Optimized(_));
        let Translation { code, safepoints, optimized, .. } = translator.translate(&request);
        let Some((region, allocation)) = optimized else { continue };
        assert_eq!(ir::verify(region), Ok(()), "seed {seed}\n{region}");
        assert_eq!(regalloc::check(region, backend, allocation), Ok(()), "seed {seed}\n{region}");
        let table = SafepointTable::new(safepoints, START, backend.convention());
        assert_eq!(table.count(), code.safepoints.len(), "seed {seed}\n{region}");
        written |= results(allocation);
        if request.relocatable && matches!(request.scope, Scope::Optimized(_)) {
            let [here, there] = FAR_STARTS.map(|start| {
                source.start = start;
                let moved = translator.translate(&source.request(&mut choices.clone()));
                (moved.code.bytes.clone(), moved.safepoints.to_vec())
            });
            assert!(here == there, "seed {seed}: relocatable code depends on its image's address");
        }
    }
    written
}

#[test]
fn for_the_best_x86() {
    let written =
        translates_random_code(|policy| x64::Backend::with_features(x64::Features::all(), policy));
    assert!(
        written.contains(HostReg::new(Class::Vector, 31)),
        "the code never needed all of AVX-512's registers"
    );
}

#[test]
fn for_the_least_x86() {
    translates_random_code(|policy| x64::Backend::with_features(x64::Features::empty(), policy));
}

#[test]
fn for_the_best_arm64() {
    translates_random_code(|policy| arm64::Backend::new(None, policy).unwrap());
}

#[test]
fn for_the_least_arm64() {
    translates_random_code(|policy| arm64::Backend::new(Some("baseline"), policy).unwrap());
}

/// A stencil's key must name all that its code depends on, or the first use would decide the rest.
fn stencils_serve_as_new_ones_would<B: Backend>() {
    let translator =
        || unchecked_translator(Policy::LastUse, B::new(None, Policy::LastUse).unwrap());
    let (mut used, mut scratch) = (translator(), Builder::default());
    for seed in 0..crate::fuzz::cases(300) {
        let mut rng = Rng::with_seed(seed);
        let mut source = RandomCode::new(&mut rng, &mut scratch);
        for _ in 0..4 {
            source.words.rotate_left(1);
            (source.start, source.uses_tags) = (START + 4 * rng.u64(..1 << 40), rng.bool());
            let request = Request { scope: Scope::First, ..source.request(&mut rng) };
            let [old, new] = [&mut used, &mut translator()].map(|translator| {
                let Translation { code, safepoints, .. } = translator.translate(&request);
                for link in &code.links {
                    assert!(link.offset % 16 <= 12, "seed {seed}: a link crosses a fetch block");
                }
                (code.bytes.clone(), code.links.clone(), safepoints.to_vec())
            });
            assert!(old == new, "seed {seed}");
        }
    }
}

#[test]
fn stencils_can_be_reused() {
    stencils_serve_as_new_ones_would::<x64::Backend>();
    stencils_serve_as_new_ones_would::<arm64::Backend>();
}

/// The store gives a region to every CPU that meets its recorded dependence.
#[test]
fn cpus_that_answer_alike_get_the_same_code() {
    const HINT: Pattern = Pattern::new("1101010100 0 00 011 0010 0xxx xxx 11111");
    const ID_REGISTER: Pattern = Pattern::new("1101010100 1 11 000 0000 0xxx xxx xxxxx");
    const SCALABLE: Pattern = Pattern::new("xxx 0010 xxxxxxxxxxxxxxxxxxxxxxxxx");
    let max = CpuModel::named("max").unwrap();
    let lengths = [16, 256].map(|bytes| max.with_lengths(VectorLength::of_bytes(bytes), None));
    let mut tools = Vec::from_iter(MODELS.iter().chain(lengths).map(|cpu| {
        let (recorder, policy) = (Recorder::new(cpu), Policy::LastUse);
        let unchecked = unchecked_translator(policy, x64::Backend::new(None, policy).unwrap());
        (Translator { cpu: recorder.cpu, ..unchecked }, recorder)
    }));
    let (mut scratch, mut shared, mut differing) = (Builder::default(), 0, 0);
    for seed in 0..crate::fuzz::cases(600) {
        let mut rng = Rng::with_seed(seed);
        let mut source = RandomCode::new(&mut rng, &mut scratch);
        // A long region depends on so much that it would hide a question that went unrecorded.
        source.words.truncate(rng.usize(1..=4));
        if let Some(pattern) = [HINT, ID_REGISTER, SCALABLE, ANY].get(rng.usize(..8)) {
            source.words[0] = fill(&mut rng, *pattern);
        }
        let mut request = Request { scope: Scope::Optimized(&source), ..source.request(&mut rng) };
        request.mode = request.mode.with_granules((rng.u8(..8) == 0).then_some(2));
        let results = Vec::from_iter(tools.iter_mut().map(|(translator, recorder)| {
            translator.atomic_pairs = seed % 2 == 0;
            let Translation { code, safepoints, .. } = translator.translate(&request);
            let made = (code.bytes.clone(), code.links.clone(), safepoints.to_vec());
            (made, recorder.take(), recorder.cpu)
        }));
        for (made, dependence, cpu) in &results {
            for (other_made, _, other) in results.iter().filter(|other| other.2.name != cpu.name) {
                shared += u32::from(dependence.is_met_by(other.answers()));
                differing += u32::from(made != other_made);
            }
            let mut served = results.iter().filter(|other| dependence.is_met_by(other.2.answers()));
            assert!(served.all(|other| other.0 == *made), "seed {seed}, on {}", cpu.name);
        }
    }
    assert!(differing > 0 && shared > differing, "{shared} shared, {differing} differ");
}

/// The passes' own tests use a few dozen operations. This tries all that the lifters make.
#[test]
fn lifted_code_reads_back_and_keeps_its_meaning() {
    use crate::ir::testing::{Conditions, interpret, parse};
    let backend = x64::Backend::with_features(x64::Features::all(), Policy::LastUse);
    let mut translator = unchecked_translator(Policy::LastUse, backend);
    for seed in 0..crate::fuzz::cases(1000) {
        let mut rng = Rng::with_seed(seed);
        let source = RandomCode::new(&mut rng, &mut Builder::default());
        translator.lift(&Request { scope: Scope::Optimized(&source), ..source.request(&mut rng) });
        let lifted = &translator.buffers.builder.region;
        assert_eq!(parse(&lifted.to_string()).to_string(), lifted.to_string(), "seed {seed}");

        let (mut optimized, mut graph) = (lifted.clone(), ir::Graph::default());
        graph.compute(&optimized);
        ir::Combine::default().run(&mut optimized, ir::Idioms::all());
        ir::Hoist::default().run(&mut optimized, &mut graph);
        let [before, after] =
            [lifted, &optimized].map(|region| interpret(region, Conditions::default(), seed));
        assert!(before == after, "seed {seed}\n{lifted}\nbecame\n{optimized}");
    }
}
