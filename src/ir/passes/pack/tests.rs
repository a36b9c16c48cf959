//! The pass must keep the meaning of its golden cases, and of random blocks with much to pack.

use fastrand::Rng;

use super::{Pack, WideHost};
use crate::ir::testing::{Conditions, Event, Place, golden, interpret, parse};
use crate::ir::{Class, Family, GuestSet, Liveness, Op, Opcode, Region, Size, granules, verify};

/// It has every whole operation on vectors in four granules.
struct PlainHost;

impl WideHost for PlainHost {
    fn most_granules(&self, op: &Op) -> u32 {
        let is_lanewise = match op.opcode.family() {
            Family::Vector | Family::Float => {
                op.args.iter().all(|arg| arg.is_none() || arg.class() == Class::Vector)
            }
            Family::Memory => true,
            _ => false,
        };
        if is_lanewise && op.ty.width() == Size::Q128 { 4 } else { 1 }
    }

    fn cost(&self, op: &Op) -> u32 {
        match op.opcode {
            Opcode::Move => 0,
            opcode if opcode.family() == Family::Float && !op.is_unchecked() => 4,
            _ => 2,
        }
    }
}

fn packed(region: &Region, is_exact: bool) -> Region {
    let mut after = region.clone();
    Pack::default().run(&mut after, &mut Liveness::default(), &PlainHost, is_exact);
    after
}

fn with_exact_faults(mut region: Region) -> Region {
    region.sites.iter_mut().for_each(|site| site.reads = GuestSet::ALL);
    region.blocks.iter_mut().for_each(|block| block.reads = GuestSet::ALL);
    region
}

/// The events, each with the number of bytes that were accessed before it.
fn record(region: &Region, seed: u64) -> (Vec<(usize, Event)>, Vec<u64>) {
    let (mut events, mut accessed) = (Vec::new(), Vec::new());
    for mut event in interpret(region, Conditions::default(), seed) {
        accessed.append(&mut event.accessed);
        let is_copy = |place: &Place| matches!(place, Place::Granule(index) if granules::copied_register(*index).is_some());
        event.stored.retain(|place, _| !is_copy(place));
        events.push((accessed.len(), event));
    }
    (events, accessed)
}

/// Says how a packed run departs from the original, if it does.
///
/// It must access the same bytes in the same order. Each safepoint must show a state that the
/// original had since the last store, and no flag in the FPSR that the original raised only after
/// that access. It must leave in the same state, unless a check has failed.
fn departure(before: &Region, after: &Region, seed: u64) -> Option<String> {
    let ((expected, all), (actual, accessed)) = (record(before, seed), record(after, seed));
    if !all.starts_with(&accessed) {
        return Some(format!("it accessed {accessed:x?}"));
    }
    let wrong = actual.iter().find(|(bytes, event)| {
        let Some((_, latest)) = expected.iter().rfind(|(earlier, _)| earlier <= bytes) else {
            return true;
        };
        let is_same = |(earlier, other): &(usize, Event)| {
            let fpsr = if event.is_speculative { other.fpsr } else { event.fpsr };
            let is_in_time = earlier == bytes || event.is_speculative && earlier < bytes;
            is_in_time && *other == Event { fpsr, is_speculative: false, ..event.clone() }
        };
        event.fpsr & !latest.fpsr != 0 || !expected.iter().any(is_same)
    });
    wrong.map(|(_, event)| format!("it showed {event:x?}"))
}

#[track_caller]
fn assert_same(before: &Region, after: &Region) {
    assert_eq!(verify(after), Ok(()), "{before:#}\nbecame\n{after:#}");
    if let Some(departure) = (0..4).find_map(|seed| departure(before, after, seed)) {
        panic!("{before:#}\nbecame\n{after:#}\nand {departure}");
    }
}

/// What one granule of an instruction might be lifted to. `$D`, `$N` and `$M` are read, `$W` is
/// written, `$R` is out of order, `$O` is an offset, and `$0` and up are new temporaries.
const LANEWISE: &[&str] = &[
    "$W = LoadVector.128 [$X + $O]",
    "$W = LoadVector.128 [$X + $O]",
    "Store.128 [$X + $O], $D",
    "$W = LoadMasked.32x4 $X, $N $O",
    "$W = Move $N",
    "$W = VectorSub.8x16 $D, $R",
    "$W = VectorAdd.32x4 $N, $M",
    "$W = VectorXor.8x16 $D, v7",
    "$W = VectorAnd.8x16 $N, <0x3fffffff3fffffff3fffffff3fffffff>",
    "$W = BitSelect.8x16 $D, $N, $M",
    "$W = SaturatingAdd.16x8 $N, $M Signed",
    "$0 = Widen.32x4 v6 (Unsigned, $H) | $W = VectorAdd.32x4 $D, $0",
    "$W = FloatAdd.32x4 $N, $M",
    "$W = FloatMul.64x2 $D, $M",
    "$0 = BroadcastLane.32x4 v5 $L | $W = FloatMulAdd.32x4 $N, $0, $D Neither",
    "$W = FloatExtremum.32x4 $N, $M MaxNumber",
    "$0 = VectorAnd.8x16 $N, <0xcfffffff3fffffff3fffffff3fffffff> \
        | $W = FloatToLanes.32x4 $0 Conversion S32 true TowardZero 0",
];

const OTHERS: &[&str] = &[
    "$X = Add.64 $X, 32",
    "$X = Load.64 [x2 + 8]",
    "Store.32 [x2], $X",
    "v5 = LoadVector.32 [$X + 4]",
    "v7 = FloatAdd.64 v7, v0",
    "v6 = Permute.32x4 v1, v2 Zip1",
    "$X = ExtractLane.32x4 v1 1",
    "Compare.64 $X, 3",
    "x2 = SubFlags.64 x2, 1",
    "v0 = FloatRound.32x4 v3 (TowardZero, false)",
];

/// One block, in which each instruction works on the granules of a scalable vector, or is repeated
/// on neighbouring registers.
fn random_block(seed: u64) -> String {
    let (mut rng, mut text) = (Rng::with_seed(seed), String::from("block0: 0x1000\nPoll\n"));
    let (count, is_scalable, mut temps) = (2 << rng.usize(..2), rng.bool(), 0..);
    let kinds: Vec<_> = (0..rng.usize(2..7)).filter_map(|_| rng.choice(LANEWISE)).collect();
    for _ in 0..rng.usize(3..12) {
        let (kind, [d, n, m]) = (kinds[rng.usize(..kinds.len())], [(); 3].map(|()| rng.u32(..4)));
        let (base, lane) = (format!("x{}", rng.u8(..2)), rng.u8(..2).to_string());
        for granule in 0..count {
            let mut line = kind.replace("$X", &base).replace("$L", &lane);
            line = line.replace("$O", &(16 * granule).to_string());
            line = line.replace("$R", &format!("v{}", n as usize * count + (granule ^ 1)));
            line = line.replace("$H", ["Low", "High"][granule % 2]);
            for (hole, number) in [("$D", d), ("$N", n), ("$M", m), ("$W", d), ("$0", 0)] {
                let index = granules::index(number, granule);
                let value = match hole {
                    _ if !line.contains(hole) => continue,
                    "$0" => format!("t{}", temps.next().unwrap()),
                    _ if !is_scalable => format!("v{}", number as usize * count + granule),
                    _ if granule == 0 => format!("v{number}"),
                    _ => format!("t{}", temps.next().unwrap()),
                };
                line = match hole {
                    _ if hole == "$0" || value.starts_with('v') => line,
                    "$W" => format!("{line} | StoreGranule.8x16 {value} {index}"),
                    _ => format!("{value} = LoadGranule.8x16 {index} | {line}"),
                }
                .replace(hole, &value);
            }
            if rng.u8(..12) == 0 {
                line += &format!("|{}", OTHERS[rng.usize(..OTHERS.len())].replace("$X", &base));
            }
            text += &(line.replace('|', "\n") + "\n");
        }
    }
    text + "Return"
}

fn random_blocks() -> impl Iterator<Item = Region> {
    (0..crate::fuzz::cases(300)).map(|seed| parse(&random_block(seed)))
}

fn is_packed(region: &Region) -> bool {
    region.ops.iter().any(|op| op.ty.is_wide())
}

#[test]
fn golden_cases() {
    golden("ir/passes/golden/pack.ir", |region| {
        let exact = with_exact_faults(region.clone());
        assert_same(&exact, &packed(&exact, true));
        format!("{:#}", packed(&region, false))
    });
}

#[test]
fn every_safepoint_shows_a_true_state() {
    let check = |region: &Region| {
        let before = with_exact_faults(region.clone());
        let after = packed(&before, true);
        assert_same(&before, &after);
        is_packed(&after)
    };
    let changed = random_blocks().filter(check).count();
    assert!(changed >= 100, "the pass changed only {changed} blocks");
}

#[test]
fn nothing_live_is_dropped() {
    let (mut liveness, mut compared) = (Liveness::default(), 0);
    for before in random_blocks() {
        let after = packed(&before, false);
        liveness.compute(&after);
        let conditions = Conditions { liveness: Some(&liveness), clobbers_flags: None };
        let exit = |region, conditions| {
            let last = interpret(region, conditions, 0).pop().filter(|event| event.is_exit);
            last.map(|event| (event.registers, event.flags, event.fpsr))
        };
        if let Some(actual) = exit(&after, conditions) {
            assert_eq!(Some(actual), exit(&before, Conditions::default()), "{before}\n{after}");
            compared += usize::from(is_packed(&after));
        }
    }
    assert!(compared >= 50, "only {compared} packed blocks ran to their end");
}

/// Each fault is one that the pass could make, and must show in some random block.
#[test]
fn planted_faults_are_caught() {
    type Plant = fn(&mut Region);
    let plants: [(&str, Plant); 3] = [
        ("a lost check", |region| {
            for op in region.ops.iter_mut().filter(|op| op.opcode == Opcode::CheckLanes) {
                *op = Op::new(Opcode::Fence, op.ty, [], ());
            }
        }),
        ("a wrong granule", |region| {
            for op in region.ops.iter_mut().filter(|op| op.opcode == Opcode::InsertGranule) {
                op.detail ^= 1;
            }
        }),
        ("a site that is not known to be speculative", |region| {
            for op in region.ops.iter_mut().filter(|op| op.is_speculative()) {
                *op = op.at_site(op.site(), false);
            }
        }),
    ];
    for (name, plant) in plants {
        let shows = |before: Region| {
            let before = with_exact_faults(before);
            let mut after = packed(&before, true);
            plant(&mut after);
            departure(&before, &after, 0).is_some()
        };
        assert!(random_blocks().any(shows), "{name} went unseen");
    }
}
