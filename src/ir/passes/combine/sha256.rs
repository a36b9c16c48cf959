//! SHA-256 in ordinary operations, for a host that has no instructions for it.
//!
//! The rounds are one long chain, so they run on integers. The message schedule runs on whole
//! vectors. The functions are those of FIPS 180-4.

use super::rules::whole;
use super::{Combiner, Rewrite};
use crate::ir::lanes::{Sha256Part, Sign};
use crate::ir::{Detail, Modifier, Op, Opcode, Shift, Size, Type, Value};

const WORD: Size = Size::S32;
const LANES: [u8; 4] = [0, 1, 2, 3];

impl Combiner<'_> {
    /// Computes both halves of the state, since the guest is about to ask for the other.
    pub(super) fn sha256_rounds(&mut self, op: &Op) -> Option<Rewrite> {
        if let Some(known) = self.values.find(self.region, op) {
            return Some(Rewrite::Value(known));
        }
        let [mut abcd, mut efgh] = [0, 1].map(|arg| LANES.map(|at| self.lane(op.args[arg], at)));
        for round in LANES {
            let ([a, b, c, d], [e, f, g, h]) = (abcd, efgh);
            let word = self.lane(op.args[2], round);
            let (choice, e_sigma) = (self.choose(e, f, g), self.big_sigma(e, [6, 11, 25]));
            let shared = self.sum(h, [word, choice, e_sigma]);
            efgh = [self.sum(d, [shared]), e, f, g];
            // Where `a` and `b` differ, `c` decides the majority.
            let differences = self.on_words(Opcode::Xor, a, b);
            let (majority, a_sigma) =
                (self.choose(differences, c, b), self.big_sigma(a, [2, 13, 22]));
            abcd = [self.sum(shared, [majority, a_sigma]), a, b, c];
        }
        let halves = [(Sha256Part::Abcd, abcd), (Sha256Part::Efgh, efgh)].map(|(part, words)| {
            let half = self.vector_of(words);
            self.values.equate(self.region, &Op { detail: part.pack(), ..*op }, half);
            half
        });
        Some(Rewrite::Value(halves[op.detail::<Sha256Part>() as usize]))
    }

    pub(super) fn sha256_schedule0(&mut self, op: &Op) -> Option<Rewrite> {
        let following = self.funnel(op.args[0], op.args[1], 1);
        let sigma = self.small_sigma(following, [7, 18], 3);
        Some(Rewrite::Op(whole(Opcode::VectorAdd, WORD, [op.args[0], sigma], ())))
    }

    /// The upper two words depend on the lower two. The sigma of zero is zero, so each step leaves
    /// the other two as they are.
    pub(super) fn sha256_schedule1(&mut self, op: &Op) -> Option<Rewrite> {
        let ([partial, third, fourth], zero) = (op.args, self.region.add_vector(0));
        let add = |a, b| whole(Opcode::VectorAdd, WORD, [a, b], ());
        let (earlier, latest) = (self.funnel(third, fourth, 1), self.funnel(fourth, zero, 2));
        let (sum, sigma) =
            (self.step(add(partial, earlier)), self.small_sigma(latest, [17, 19], 10));
        let sum = self.step(add(sum, sigma));
        let latest = self.funnel(zero, sum, 2);
        Some(Rewrite::Op(add(sum, self.small_sigma(latest, [17, 19], 10))))
    }

    fn lane(&mut self, vector: Value, lane: u8) -> Value {
        self.step(whole(Opcode::ExtractLane, WORD, [vector], lane))
    }

    fn vector_of(&mut self, words: [Value; 4]) -> Value {
        let first = self.step(Op::new(Opcode::IntToVector, Type::I32, [words[0]], ()));
        LANES[1..].iter().fold(first, |vector, &lane| {
            self.step(whole(Opcode::InsertLane, WORD, [vector, words[usize::from(lane)]], lane))
        })
    }

    fn on_words(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        self.step(Op::new(opcode, Type::I32, [a, b], Modifier::NONE))
    }

    fn sum<const N: usize>(&mut self, first: Value, rest: [Value; N]) -> Value {
        rest.into_iter().fold(first, |sum, term| self.on_words(Opcode::Add, sum, term))
    }

    /// The bits of `if_set` where `selector` has ones, and elsewhere those of `if_clear`.
    fn choose(&mut self, selector: Value, if_set: Value, if_clear: Value) -> Value {
        let differences = self.on_words(Opcode::Xor, if_set, if_clear);
        let chosen = self.on_words(Opcode::And, differences, selector);
        self.on_words(Opcode::Xor, chosen, if_clear)
    }

    fn big_sigma(&mut self, word: Value, rotations: [u32; 3]) -> Value {
        let [first, rest @ ..] = rotations.map(|amount| Modifier::new(Shift::Ror, amount));
        let first = self.step(Op::new(Opcode::Modify, Type::I32, [word], first));
        let mix = |sigma, by| self.step(Op::new(Opcode::Xor, Type::I32, [sigma, word], by));
        rest.into_iter().fold(first, mix)
    }

    /// The four words from this one on, of the eight in the two vectors.
    fn funnel(&mut self, low: Value, high: Value, first: u8) -> Value {
        self.step(whole(Opcode::VectorFunnel, Size::B8, [low, high], first * WORD.bytes() as u8))
    }

    fn small_sigma(&mut self, words: Value, rotations: [u8; 2], shift: u8) -> Value {
        let right = |by: u8| whole(Opcode::VectorShiftRight, WORD, [words], (Sign::Unsigned, by));
        let xor = |a, b| whole(Opcode::VectorXor, WORD, [a, b], ());
        let shifted = self.step(right(shift));
        rotations.into_iter().fold(shifted, |sigma, by| {
            let left = whole(Opcode::VectorShiftLeft, WORD, [words], WORD.bits() as u8 - by);
            let (left, right) = (self.step(left), self.step(right(by)));
            let rotated = self.step(xor(left, right));
            self.step(xor(sigma, rotated))
        })
    }
}
