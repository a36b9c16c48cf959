//! Random regions, in text, so that a failing one can be pasted into a golden file.

use fastrand::Rng;

use crate::ir::{Alternative, Condition};

/// What a guest instruction or two might be lifted to, with `|` between operations.
///
/// A capital letter after `$` is a hole to fill at random, and stands for the same text wherever
/// it comes in one row. `$0` and up are new temporaries.
const INSTRUCTIONS: &[&str] = &[
    "$X = Add.$S $Y, $Z$M",
    "$X = Sub.$S $Y, $Z$M",
    "$X = And.$S $Y, $K",
    "$X = Xor.$S $Y, $Z$M",
    "$X = Move $K",
    "$X = Move $Y",
    "$X = Modify.$S $Y Lsr 3",
    "$X = Modify.64 $Y Sxtw 0",
    "$X = Mul.$S $Y, $Z",
    "$X = ShiftBy.$S $Y, $Z Lsl",
    "$X = DivUnsigned.$S $Y, $K",
    "$X = DivSigned.$S $Y, $K",
    "$0 = ReverseBits.$S $Y | $X = LeadingZeros.$S $0",
    "Compare.$S $Y, $Z$M",
    "Compare.$S $Y, $K",
    "CompareNegated.$S $Y, $K",
    "Test.$S $Y, $K",
    "$X = SubFlags.$S $Y, $Z",
    "$X = AddFlags.$S $Y, $K",
    "$X = AndFlags.$S $Y, $Z",
    "$X = AddCarryFlags.$S $Y, $Z",
    "$X = SubCarry.$S $Y, $Z",
    "CompareIf.$S $Y, $Z ($C, 9)",
    "$X = Select.$S $Y, $Z ($C, $A)",
    "$X = ReadFlags.32",
    "FloatCompare.64 $V, $W false",
    "$U = FloatSelect.64 $V, $W $C",
    "$X = Load.$S [$Y + 8]",
    "$X = LoadSigned64.16 [$Y + $Z Sxtw 1]",
    "Store.$S [$Y - 4], $Z",
    "$X = Atomic.$S $Y, $Z (Add, AcquireRelease)",
    "$U = LoadVector.128 [$Y]",
    "Store.128 [$Y + 16], $V",
    "$U = Move $V",
    "$U = VectorAdd.32x4 $V, $W",
    "$U = SaturatingAdd.16x8 $V, $W $G",
    "$U = Widen.32x4 $V ($G, $H)",
    "$U = BroadcastLane.64 $V 1",
    "$U = VectorFunnel.8x16 $V, $W 5",
    "$0 = VectorAnd.8x16 $W, <0x1f8f1f1f0f1f0f1fff1f1f1f0f1f0f1f> | $U = TableLookup.8x8 $V, $0",
    "$0 = VectorShiftRight.8x16 $W (Unsigned, 3) | $U = TableLookup.8x16 $V, $0",
    "$U = ReverseLanes.8x16 $V S32",
    "$0 = Broadcast.16x8 $Y | $U = VectorMul.16x8 $V, $0",
    "$0 = BroadcastLane.32x4 $W $L | $U = FloatMulAdd.32x4 $V, $0, $U Neither",
    "$0 = MulLongByLane.32x4 $V, $W ($G, ($H, $L)) | $U = VectorAdd.32x4 $U, $0",
    "$U = MulLongByLane.64x2 $V, $W ($G, ($H, $L))",
    "$U = MulLong.16x8 $V, $W ($G, $H)",
    "$U = MulLong.64x2 $V, $W ($G, $H)",
    "$0 = Narrow.16x4 $V | $1 = Narrow.16x4 $W | $U = Permute.64x2 $0, $1 Zip1",
    "$U = VectorShiftRight.32x4 $V (Unsigned, $N) | $0 = VectorShiftLeft.32x4 $V $R \
        | $1 = VectorAnd.32x4 $U, $P | $U = VectorOr.32x4 $1, $0",
    "$0 = Sha256Rounds.32x4 $V, $W, $U Abcd | $U = Sha256Rounds.32x4 $V, $W, $U Efgh \
        | $U = VectorXor.8x16 $U, $0",
    "$U = Sha256Schedule0.32x4 $V, $W",
    "$U = Sha256Schedule1.32x4 $U, $V, $W",
    "StoreGranule $V $L",
    "StoreGranule $P $L",
    "$U = LoadGranule $L",
    "$X = Execute $Y, $Z, 0 $L",
    "$0 = LoadGranule $L | $U = BitSelect.8x16 $0, $V, $W",
    "StoreGranule $Q 9 | $0 = LoadGranule 9 | $U = LoadMasked.32x4 $Y, $0 16",
    "StoreGranule $Q 9 | $0 = LoadGranule 9 | StoreMasked.32x4 $Y, $0, $V 0",
];

/// Any graph, reducible or not. The last block leaves, and every block that a back edge can reach
/// starts with a poll.
pub fn random_region(seed: u64) -> String {
    let (mut rng, mut text) = (Rng::with_seed(seed), String::new());
    let (count, registers) = (rng.u32(2..8), rng.u32(2..8));
    // Few kinds of instruction in one region make them meet more often.
    let kinds: Vec<_> = (0..rng.usize(3..16)).filter_map(|_| rng.choice(INSTRUCTIONS)).collect();
    let others: Vec<_> = (0..count).map(|_| rng.u32(1..count)).collect();
    for block in 0..count {
        let (mut maker, other) =
            (Maker { rng: &mut rng, registers, temps: 0 }, others[block as usize]);
        let runs = if block == 0 { 1 } else { 1 << maker.rng.u32(..6) };
        let dead = if maker.rng.bool() { ", {$X, $U} dead after" } else { "" };
        let header = format!("block{block}: {:#x}, runs {runs}{dead}", 0x1000 * (block + 1));
        text += maker.fill(&header).trim_start();
        if others[block as usize..].contains(&block) {
            text += "    Poll\n";
        }
        for _ in 0..maker.rng.u8(..7) {
            let kind = kinds[maker.rng.usize(..kinds.len())];
            text += &maker.fill(kind);
        }
        let next = block + 1;
        let control = match maker.rng.u8(..8) {
            0..4 if next == count => "Return".to_owned(),
            _ if next == count => "Exit $X".to_owned(),
            0 => format!("Jump -> block{next}"),
            1 => format!("Call @0x9000, @0x9004 -> block{next}"),
            2 => format!("BranchIfZero.$S $X -> block{other} else block{next}"),
            3 => format!("BranchIfBitClear.64 $X $L -> block{next} else block{other}"),
            4 => {
                format!("Switch.32 $X -> block{other}, block{next}, block{other} else block{next}")
            }
            _ => format!("BranchIf $C -> block{other} 80% else block{next}"),
        };
        text += &maker.fill(&control);
    }
    text
}

struct Maker<'a> {
    rng: &'a mut Rng,
    registers: u32,
    temps: u32,
}

impl Maker<'_> {
    fn fill(&mut self, template: &str) -> String {
        let (mut text, amount) = (template.to_owned(), self.rng.u32(1..32));
        while let Some(at) = text.find('$') {
            let hole = text[at..at + 2].to_owned();
            text = text.replace(&hole, &self.filling(&hole[1..], amount));
        }
        text.split('|').map(|op| format!("    {}\n", op.trim())).collect()
    }

    fn filling(&mut self, hole: &str, amount: u32) -> String {
        let rng = &mut *self.rng;
        let mut one_of = |choices: &[&str]| choices[rng.usize(..choices.len())].to_owned();
        let in_lanes = |lanes: [u32; 4]| {
            format!("<{:#x}>", lanes.into_iter().fold(0, |all, lane| all << 32 | u128::from(lane)))
        };
        match hole {
            "S" => one_of(&["32", "64"]),
            "M" => one_of(&["", "", " Lsl 2", " Asr 7", " Uxtb 0"]),
            "G" => one_of(&["Signed", "Unsigned"]),
            "H" => one_of(&["Low", "High"]),
            "X" | "Y" | "Z" => format!("x{}", rng.u32(..self.registers)),
            "U" | "V" | "W" => format!("v{}", rng.u32(..self.registers)),
            "K" if rng.bool() => rng.i64(-2..12).to_string(),
            "K" => format!("{:#x}", rng.u64(..) >> rng.u32(..64)),
            "C" => format!("{:?}", Condition::ALL[rng.usize(..Condition::ALL.len())]),
            "A" => format!("{:?}", Alternative::ALL[rng.usize(..Alternative::ALL.len())]),
            "L" => rng.u8(..4).to_string(),
            "N" => amount.to_string(),
            "R" => (32 - amount - u32::from(rng.u8(..4) == 0)).to_string(),
            "P" => in_lanes([[u32::MAX >> amount, u32::MAX, 0, rng.u32(..)][rng.usize(..4)]; 4]),
            "Q" => in_lanes([(); 4].map(|()| if rng.u8(..4) == 0 { 0 } else { u32::MAX })),
            _ => {
                self.temps += 1;
                format!("t{}", self.temps - 1)
            }
        }
    }
}
