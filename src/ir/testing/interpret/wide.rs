//! Interprets what the pack pass makes: wide operations, unchecked ones, and their checks.
//!
//! Wherever the IR leaves a result open, this gives a wrong one, so that a missing check shows.

use super::Machine;
use crate::ir::float::Suspect;
use crate::ir::granules::TOGETHER;
use crate::ir::lanes::{Half, Sign};
use crate::ir::*;

pub type Granules = [u128; TOGETHER];

const GARBAGE: u128 = 0xbad;

fn lanes(ty: Type, bits: u128) -> impl Iterator<Item = u64> {
    (0..ty.lanes()).map(move |lane| (bits >> (lane * ty.lane().bits())) as u64 & ty.lane().mask())
}

fn magnitude(ty: Type, lane: u64) -> u64 {
    lane & ty.lane().format().magnitude_mask()
}

fn is_nan(ty: Type, lane: u64) -> bool {
    magnitude(ty, lane) > ty.lane().format().infinity(false)
}

/// What a host might give for an unchecked operation, given what Arm does.
fn as_the_host_might(op: &Op, [first, second, _]: [u128; 3], exact: u128) -> u128 {
    let (ty, format) = (op.ty, op.ty.lane().format());
    let operands = lanes(ty, first).zip(lanes(ty, second));
    let each = lanes(ty, exact).zip(operands).map(|(lane, (a, b))| match op.opcode {
        Opcode::FloatToLanes if magnitude(ty, a) >= format.power_of_two(31) => format.sign_bit(),
        Opcode::FloatToLanes => lane,
        Opcode::FloatExtremum if is_nan(ty, a) || is_nan(ty, b) => 1,
        _ if is_nan(ty, lane) => !lane & format.sign_bit() | format.magnitude_mask(),
        _ => lane,
    });
    (0..).zip(each).map(|(index, lane)| u128::from(lane) << (index * ty.lane().bits())).sum()
}

impl Machine<'_> {
    fn granules_of(&self, value: Value) -> Granules {
        let rest = if value.is_constant() { self.get(value) } else { GARBAGE };
        let narrow = std::array::from_fn(|index| if index == 0 { self.get(value) } else { rest });
        self.wide.get(&value).copied().unwrap_or(narrow)
    }

    /// Gives the first granule of the result, or `None` if a check fails.
    pub(super) fn execute_granules(&mut self, op: &Op) -> Option<u128> {
        let args = op.args.map(|arg| match arg.class() {
            Class::Vector => self.granules_of(arg),
            Class::Int => [self.get(arg); TOGETHER],
        });
        let mut result = [GARBAGE; TOGETHER];
        for (index, granule) in result.iter_mut().enumerate().take(op.ty.granules()) {
            *granule = self.granule(op, &args, index)?;
        }
        if op.opcode == Opcode::Move && op.result.as_guest().is_none() {
            result = args[0];
        }
        if op.result.is_temp() || op.result.is_local() {
            self.wide.insert(op.result, result);
        }
        Some(result[0])
    }

    fn granule(&mut self, op: &Op, args: &[Granules; 3], index: usize) -> Option<u128> {
        use Opcode::*;
        let (ty, own) = (op.ty.times(1), args.map(|arg| arg[index]));
        let broadcast = Op::new(BroadcastLane, ty, [], ());
        Some(match op.opcode {
            InsertGranule if op.detail == index as u32 => args[1][0],
            InsertGranule => own[0],
            ExtractGranules => {
                let (first, count) = op.detail::<(u8, u8)>();
                if index < count.into() { args[0][usize::from(first) + index] } else { GARBAGE }
            }
            PickGranules => {
                args[2 * index / op.ty.granules()][op.detail as usize >> (2 * index) & 3]
            }
            RepeatGranule => args[0][0],
            RepeatLane => self.execute(&broadcast, [args[0][0], 0, 0]),
            WidenAll => {
                let how: (Sign, Half) = (op.detail(), Half::ALL[index % 2]);
                self.execute(&Op::new(Widen, ty, [], how), [args[0][index / 2], 0, 0])
            }
            LoadRepeated => {
                let (load, count) = (Type::scalar(ty.lane()), self.accessed.len());
                let lane = self.execute(&Op { opcode: LoadVector, ty: load, ..*op }, own);
                // The host loads it only once.
                self.accessed.truncate(if index == 0 { usize::MAX } else { count });
                self.execute(&broadcast, [lane, 0, 0])
            }
            CheckLanes => {
                let is_suspect = |lane| match op.detail() {
                    Suspect::Nan => is_nan(ty, lane),
                    Suspect::LowestInteger => lane == ty.lane().format().sign_bit(),
                };
                (!lanes(ty, own[0]).chain(lanes(ty, own[1])).any(is_suspect)).then_some(0)?
            }
            _ if op.is_unchecked() => {
                as_the_host_might(op, own, self.execute(&Op { ty, ..*op }, own))
            }
            opcode => {
                let step = match opcode {
                    LoadGranule | StoreGranule => 1,
                    _ if op.has(Effects::SAFEPOINT) => Size::Q128.bytes(),
                    _ => 0,
                };
                let detail = op.detail.wrapping_add(index as u32 * step);
                self.execute(&Op { ty, detail, ..*op }, own)
            }
        })
    }
}
