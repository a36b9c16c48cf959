//! The table of encodings, joined from the rows that each file declares above its lifters.

use super::routines::{Machine, Output};
use super::{Lifted, Lifter};
use crate::guest::encoding::Row;

/// Declares a file's rows. It starts with `self`, and with the feature and traits that the rows
/// have unless they say more. Each row is a name, a diagram as `encoding.rs` describes them,
/// optional traits, an optional feature, and the call of its lifter:
///
/// ```text
/// Crc32 "x00 11010110 X 010xxx X =X" [Traps] if Crc32 => self.checksum();
/// ```
///
/// A word belongs to the first row that it matches and whose feature the CPU has. A lifter may
/// return a vector, which is then written to Vd, and may return `Err(Undefined)`.
macro_rules! encodings {
    ($this:ident, $default:ident, $common:tt;
        $($name:ident $diagram:literal $([$($traits:expr),*])? $(if $feature:ident)?
            => $lift:expr;)*) => {
        $crate::guest::lift::table::rows!($default, $common;
            $($diagram [$($($traits),*)?] [$($feature)?])*);

        #[inline]
        pub(in crate::guest::lift) fn lift(
            lifter: &mut $crate::guest::lift::Lifter,
            index: u8,
        ) -> $crate::guest::lift::Lifted {
            #[derive(Clone, Copy)]
            enum Form { $($name),* }

            trait Lift {
                fn lift_form(&mut self, form: Form) -> $crate::guest::lift::Lifted;
            }

            impl Lift for $crate::guest::lift::Lifter<'_> {
                #[inline]
                fn lift_form(&mut $this, form: Form) -> $crate::guest::lift::Lifted {
                    match form {
                        $(Form::$name => $crate::guest::lift::Outcome::finish($lift, $this)),*
                    }
                }
            }

            const FORMS: &[Form] = &[$(Form::$name),*];
            lifter.lift_form(FORMS[usize::from(index)])
        }
    };
}
pub(super) use encodings;

/// As `encodings`, for rows whose instructions run as calls to the [`Machine`]'s routines.
macro_rules! routine_rows {
    ($this:ident, $default:ident;
        $($name:ident $diagram:literal $([$($traits:expr),*])? $(if $feature:ident)?
            => $run:expr;)*) => {
        $crate::guest::lift::table::rows!($default, [];
            $($diagram [$($($traits),*)?] [$($feature)?])*);

        pub(in crate::guest::lift) fn run(machine: &Machine, index: u8) -> Output {
            #[derive(Clone, Copy)]
            enum Form { $($name),* }

            trait Run {
                fn run_form(&self, form: Form) -> Output;
            }

            impl Run for Machine<'_> {
                fn run_form(&$this, form: Form) -> Output {
                    match form {
                        $(Form::$name => $run),*
                    }
                }
            }

            const FORMS: &[Form] = &[$(Form::$name),*];
            machine.run_form(FORMS[usize::from(index)])
        }
    };
}
pub(super) use routine_rows;

macro_rules! rows {
    ($default:ident, $common:tt; $($diagram:literal $traits:tt [$($feature:ident)?])*) => {
        pub(in crate::guest::lift) const ROWS: &[$crate::guest::encoding::Row] = {
            #[allow(unused_imports)]
            use $crate::guest::{branch::Control::*, encoding::Trait::*, relative::Offset};
            use $crate::guest::{encoding::Row, model::Feature};
            &[$(
                Row::new($diagram, [$(Feature::$feature,)? Feature::$default][0])
                    .with(&$common)
                    .with(&$traits)
            ),*]
        };
    };
}
pub(super) use rows;

macro_rules! groups {
    (routines { $($routines:ident $file:ident,)* }
        lifted { $($group:ident $($path:ident)::+,)* }) => {
        #[derive(Clone, Copy)]
        enum Group { $($routines,)* $($group),* }

        const ALL: &[Group] = &[$(Group::$routines,)* $(Group::$group),*];
        const GROUPS: &[&[Row]] =
            &[$(super::routines::$file::ROWS,)* $(super::$($path)::+::ROWS),*];

        #[inline]
        pub(super) fn lift(lifter: &mut Lifter, row: &Row) -> Lifted {
            match ALL[usize::from(row.group)] {
                $(Group::$routines)|* => lifter.call_routine(),
                $(Group::$group => super::$($path)::+::lift(lifter, row.index)),*
            }
        }

        pub(super) fn run(machine: &Machine, group: u8, index: u8) -> Output {
            match ALL[usize::from(group)] {
                $(Group::$routines => super::routines::$file::run(machine, index),)*
                $(Group::$group)|* => unreachable!("only a row with a routine is lifted to a call"),
            }
        }
    };
}

groups! {
    routines {
        IntegerRoutines integer,
        WideningRoutines widening,
        LaneRoutines lanes,
        PredicateRoutines predicates,
        FloatRoutines float,
        LongFloatRoutines long_float,
        CryptoRoutines crypto,
    }
    lifted {
        Immediate immediate,
        Register register,
        LoadStore load_store,
        Branch branch,
        Authentication authentication,
        System system,
        Atomic atomic,
        Flags flags,
        ShortSequences short_sequences,
        MemoryCopy memory_copy,
        Structures simd::structures,
        ScalarFloat float::scalar,
        Conversion float::conversion,
        SimdExtensions simd::extensions,
        VectorFloat float::advanced_simd,
        Simd simd,
        SveInteger sve::integer,
        SveMultiply sve::multiply,
        SveShifts sve::shifts,
        SveLengths sve::lengths,
        SveCrypto sve::crypto,
        SveFloat sve::float,
        SveMoves sve::moves,
        SveBounded sve::bounded,
        SveWidening sve::widening,
        SveReductions sve::reductions,
        SvePredicates sve::predicates,
        SveCompares sve::compares,
        SveLoopControl sve::loop_control,
        SvePrefetches sve::memory,
        SveSpills sve::memory::spills,
        SveContiguous sve::memory::contiguous,
        SveScattered sve::memory::scattered,
        Unallocated unallocated,
    }
}

pub const ROW_COUNT: usize = {
    let (mut count, mut group) = (0, 0);
    while group < GROUPS.len() {
        count += GROUPS[group].len();
        group += 1;
    }
    count
};

pub static ROWS: [Row; ROW_COUNT] = {
    let (mut rows, mut filled, mut group) = ([GROUPS[0][0]; ROW_COUNT], 0, 0);
    while group < GROUPS.len() {
        let mut index = 0;
        while index < GROUPS[group].len() {
            assert!(index <= u8::MAX as usize, "a file has at most 256 rows");
            rows[filled] = GROUPS[group][index];
            (rows[filled].group, rows[filled].index) = (group as u8, index as u8);
            (filled, index) = (filled + 1, index + 1);
        }
        group += 1;
    }
    rows
};
