//! The table of encodings, joined from the rows that each file declares above its lifters.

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
        pub(in crate::guest::lift) const ROWS: &[$crate::guest::encoding::Row] = {
            #[allow(unused_imports)]
            use $crate::guest::{branch::Control::*, encoding::Trait::*};
            use $crate::guest::{encoding::Row, model::Feature};
            &[$(
                Row::new($diagram, [$(Feature::$feature,)? Feature::$default][0])
                    .with(&$common)$(.with(&[$($traits),*]))?
            ),*]
        };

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

macro_rules! groups {
    ($($group:ident $($path:ident)::+,)*) => {
        #[derive(Clone, Copy)]
        enum Group { $($group),* }

        const GROUPS: &[&[Row]] = &[$(super::$($path)::+::ROWS),*];

        #[inline]
        pub(super) fn lift(lifter: &mut Lifter, row: &Row) -> Lifted {
            const ALL: &[Group] = &[$(Group::$group),*];
            match ALL[usize::from(row.group)] {
                $(Group::$group => super::$($path)::+::lift(lifter, row.index)),*
            }
        }
    };
}

groups! {
    Immediate immediate,
    Register register,
    LoadStore load_store,
    Branch branch,
    System system,
    Atomic atomic,
    Structures simd::structures,
    ScalarFloat float::scalar,
    Conversion float::conversion,
    VectorFloat float::advanced_simd,
    Simd simd,
    Unallocated unallocated,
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
