//! The places that the flags can be in, and the compares that give them again.

use crate::ir::{
    Condition, Effects, FlagsForm, FlagsRecipe, GuestSet, Op, Opcode, Region, Type, Value,
};

#[derive(Clone, Copy, PartialEq)]
pub struct Places {
    pub home: bool,
    pub host: Option<FlagsForm>,
    pub recipe: Option<FlagsRecipe>,
}

impl Places {
    /// The flags are only in their home. Dead flags are treated as being here, since that needs no
    /// code.
    pub const HOME: Self = Self { home: true, host: None, recipe: None };

    pub fn is_only_home(&self) -> bool {
        matches!(self, Self { home: true, host: None, recipe: None })
    }

    /// The form that the host's flags have, or would have after the recipe was run.
    pub fn form(self) -> Option<FlagsForm> {
        self.host.or(self.recipe.map(|recipe| form_of(&recipe.compare)))
    }

    pub fn recipe_registers(self) -> GuestSet {
        self.recipe.map_or(GuestSet::EMPTY, |recipe| {
            recipe.compare.args[0].guest_set() | recipe.compare.args[1].guest_set()
        })
    }

    pub fn common(self, other: Self) -> Self {
        Self {
            home: self.home && other.home,
            host: self.host.filter(|_| self.host == other.host),
            recipe: self.recipe.filter(|_| self.recipe == other.recipe),
        }
    }
}

pub fn form_of(op: &Op) -> FlagsForm {
    match op.opcode {
        Opcode::CompareNegated | Opcode::AddFlags | Opcode::AddCarryFlags => FlagsForm::Add,
        Opcode::Test | Opcode::AndFlags => FlagsForm::Logic,
        Opcode::FloatCompare => FlagsForm::Float,
        _ => FlagsForm::Subtract,
    }
}

/// Whether the flags that `op` sets follow from the guest register that it writes.
fn result_tells_flags(op: &Op) -> bool {
    op.opcode == Opcode::AndFlags && op.result.as_guest().is_some()
}

/// The compare that sets the same flags as `op`, if its operands outlive it.
pub fn recipe_of(op: &Op) -> Option<FlagsRecipe> {
    if result_tells_flags(op) {
        return Some(FlagsRecipe { compare: Op::new(Opcode::Test, op.ty, [op.result; 2], ()) });
    }
    let opcode = match op.opcode {
        Opcode::Compare | Opcode::SubFlags => Opcode::Compare,
        Opcode::CompareNegated | Opcode::AddFlags => Opcode::CompareNegated,
        Opcode::Test | Opcode::AndFlags => Opcode::Test,
        // Repeating a floating-point compare raises no exception that the first one did not.
        Opcode::FloatCompare => Opcode::FloatCompare,
        _ => return None,
    };
    let lasts = op.args[..2].iter().all(|arg| !arg.is_temp() && *arg != op.result);
    lasts.then_some(FlagsRecipe { compare: Op { opcode, result: Value::NONE, ..*op } })
}

/// If taking this edge proves what the flags are, a compare of constants that gives them. After
/// `cmp; b.eq`, for one, the taken edge has Z and C set.
pub fn known_on_edge(region: &Region, ops: &[Op], edge: usize) -> Option<FlagsRecipe> {
    let branch = ops.last().filter(|op| op.opcode == Opcode::BranchIf)?;
    let condition =
        if edge == 0 { branch.detail() } else { branch.detail::<Condition>().inverse() };
    let setter = ops.iter().rfind(|op| op.has(Effects::WRITES_FLAGS))?;
    let is_positive = |mask: u64| setter.ty.width().sign_extend(mask) > 0;
    let (opcode, operand) = match (setter.opcode, condition) {
        (Opcode::Compare | Opcode::SubFlags, Condition::Eq) => (Opcode::Compare, Value::ZERO),
        (Opcode::Test | Opcode::AndFlags, Condition::Eq) => (Opcode::Test, Value::ZERO),
        (Opcode::Test | Opcode::AndFlags, Condition::Ne)
            if region.int(setter.args[1]).is_some_and(is_positive) =>
        {
            (Opcode::Test, Value::ONE)
        }
        _ => return None,
    };
    Some(FlagsRecipe { compare: Op::new(opcode, Type::I64, [operand; 2], ()) })
}

/// Splits an operation that sets the flags and overwrites one of its own operands into a compare
/// and the same operation without flags.
pub fn split(op: Op) -> Option<(Op, Op)> {
    let recipe = recipe_of(&Op { result: Value::NONE, ..op })
        .filter(|_| op.args[..2].contains(&op.result) && !result_tells_flags(&op))?;
    Some((recipe.compare, without_flags(op)?))
}

/// The operation to use in place of one whose flags nothing reads, or `None` if nothing is left of
/// it.
pub fn without_flags(op: Op) -> Option<Op> {
    let opcode = match op.opcode {
        Opcode::AddFlags => Opcode::Add,
        Opcode::SubFlags => Opcode::Sub,
        Opcode::AndFlags => Opcode::And,
        Opcode::AddCarryFlags => Opcode::AddCarry,
        Opcode::SubCarryFlags => Opcode::SubCarry,
        _ => return op.has(Effects::KEEP).then_some(op),
    };
    Some(Op { opcode, ..op })
}
