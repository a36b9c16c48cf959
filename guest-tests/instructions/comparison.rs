//! Runs sequences under QEMU and under dbt, and explains the first ones that differ.

use capstone::prelude::*;

use super::assemble::Words;
use crate::harness::{Run, guest};

const EXPLAINED: usize = 3;
const LISTED: usize = 60;

#[derive(Clone, Copy)]
pub struct Plan {
    /// How many states each sequence starts from.
    pub runs: u32,
    pub varies_mode: bool,
    /// Whether a timer's signals keep arriving.
    pub interrupted: bool,
    /// Whether the code is mapped from a file, so that dbt may store its translation.
    pub in_library: bool,
}

/// One way to run dbt.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub policy: &'static str,
    pub floor: bool,
    pub hot_threshold: &'static str,
}

/// Where a sequence led.
#[derive(Clone, PartialEq)]
pub struct Answer {
    /// SIGTRAP, unless some run ended early.
    pub signal: i32,
    digest: String,
}

/// Sequences, each with QEMU's answer.
pub struct Cases {
    plan: Plan,
    pub answered: Vec<(Words, Answer)>,
}

impl Cases {
    pub fn new(plan: Plan, sequences: Vec<Words>) -> Self {
        let answers = answers(&output(None, plan, &sequences, false));
        assert_eq!(answers.len(), sequences.len());
        Self { plan, answered: sequences.into_iter().zip(answers).collect() }
    }

    pub fn ending_in(self, signal: i32) -> Vec<Words> {
        self.answered
            .into_iter()
            .filter(|(_, answer)| answer.signal == signal)
            .map(|(words, _)| words)
            .collect()
    }

    pub fn agree_under(&self, setup: Setup) {
        self.agree_when(setup, |run| run);
    }

    /// Gives dbt's stderr.
    pub fn agree_when(&self, setup: Setup, adjust: impl Fn(Run) -> Run) -> String {
        let sequences: Vec<_> = self.answered.iter().map(|(words, _)| words.clone()).collect();
        let outcome = adjust(runner(Some(setup), self.plan, &sequences, false)).finish().succeeds();
        let ours = answers(&outcome.stdout);
        assert_eq!(ours.len(), sequences.len());
        let wrong = self.answered.iter().zip(ours).filter(|((_, theirs), ours)| theirs != ours);
        let mut wrong: Vec<_> = wrong.map(|((words, _), _)| words).collect();
        wrong.sort_by_key(|words| words.len());
        let explained: String =
            wrong.iter().take(EXPLAINED).map(|words| self.explain(setup, words)).collect();
        let listed: String =
            wrong.iter().take(LISTED).map(|words| listing(&words[words.len() - 1..])).collect();
        assert!(
            wrong.is_empty(),
            "{} of {} differ under {setup:?}\n{explained}They end in\n{listed}",
            wrong.len(),
            sequences.len()
        );
        outcome.stderr
    }

    fn explain(&self, setup: Setup, words: &Words) -> String {
        let [ours, theirs] = [Some(setup), None]
            .map(|setup| output(setup, self.plan, std::slice::from_ref(words), true));
        let Some((index, (got, want))) =
            ours.lines().zip(theirs.lines()).enumerate().find(|(_, (a, b))| a != b)
        else {
            return format!("{}differs only among the others\n\n", listing(words));
        };
        let earlier: Vec<_> = theirs.lines().take(index).collect();
        let start = earlier
            .rsplit(|line| *line == "from")
            .next()
            .unwrap()
            .iter()
            .take_while(|line| **line != "to");
        let start: Vec<_> = start.map(|line| line.split_once(": ").unwrap().1).collect();
        format!("{}from {}\ndbt:  {got}\nQEMU: {want}\n\n", listing(words), start.join(", "))
    }
}

/// The runner under dbt, or with no setup under QEMU.
fn runner(setup: Option<Setup>, plan: Plan, sequences: &[Words], verbose: bool) -> Run {
    let runner = guest("instructions/runner.c");
    let run = match setup {
        Some(Setup { policy, floor, hot_threshold }) => {
            let run =
                Run::dbt(runner).options(["--regalloc", policy, "--hot-threshold", hot_threshold]);
            if floor { run.env("DBT_HOST_FEATURES", "baseline") } else { run }
        }
        None => Run::qemu(runner),
    };
    let mut input = vec![sequences.len() as u32, plan.runs];
    input.extend([plan.varies_mode, plan.interrupted, plan.in_library, verbose].map(u32::from));
    for words in sequences {
        input.push(words.len() as u32);
        input.extend(words);
    }
    run.stdin(bytes(&input)).timeout(900).jailed()
}

fn output(setup: Option<Setup>, plan: Plan, sequences: &[Words], verbose: bool) -> String {
    runner(setup, plan, sequences, verbose).finish().succeeds().stdout
}

fn answers(output: &str) -> Vec<Answer> {
    let parts = output.lines().map(|line| line.split_once(' ').unwrap());
    parts
        .map(|(signal, digest)| Answer { signal: signal.parse().unwrap(), digest: digest.into() })
        .collect()
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn listing(words: &[u32]) -> String {
    let capstone = Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build().unwrap();
    let line = |(index, word): (usize, &u32)| {
        let decoded = capstone.disasm_all(&word.to_le_bytes(), 4 * index as u64).unwrap();
        format!("  {word:08x} {}\n", decoded.first().map_or("unknown".into(), ToString::to_string))
    };
    words.iter().enumerate().map(line).collect()
}
