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
    /// Dead flags are said to be here too, since then nothing needs doing.
    pub const HOME: Self = Self { home: true, host: None, recipe: None };

    pub fn is_only_home(&self) -> bool {
        matches!(self, Self { home: true, host: None, recipe: None })
    }

    /// The form that the host's flags have or would cheaply get.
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

/// The compare that sets the same flags as `op`, if its operands outlive it.
pub fn recipe_of(op: &Op) -> Option<FlagsRecipe> {
    let opcode = match op.opcode {
        Opcode::Compare | Opcode::SubFlags => Opcode::Compare,
        Opcode::CompareNegated | Opcode::AddFlags => Opcode::CompareNegated,
        Opcode::Test | Opcode::AndFlags => Opcode::Test,
        // Running it again raises no flag that the first time did not.
        Opcode::FloatCompare => Opcode::FloatCompare,
        _ => return None,
    };
    let lasts = op.args[..2].iter().all(|arg| !arg.is_temp() && *arg != op.result);
    lasts.then_some(FlagsRecipe { compare: Op { opcode, result: Value::NONE, ..*op } })
}

/// A compare of constants that gives the flags, if a block's branch going this way tells what they are.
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

/// An operation that overwrites one of its own operands and sets the flags, as a compare and the rest of it.
pub fn split(op: Op) -> Option<(Op, Op)> {
    let recipe = recipe_of(&Op { result: Value::NONE, ..op })
        .filter(|_| op.args[..2].contains(&op.result))?;
    Some((recipe.compare, without_flags(op)?))
}

/// What is left of an operation whose flags nothing reads.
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
