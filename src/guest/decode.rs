//! The one step that says what a word is: it finds the word's row in the table of encodings.
//!
//! The table has hundreds of rows, and the first tier decodes every instruction that a program
//! runs, so a search must be short. The top 11 bits of a word decide most of its encoding. They
//! index a list of the rows that could match, which for common instructions has one or two. The
//! lists are built at compile time, from integers alone.

use super::branch::Flow;
pub use super::encoding::Instruction;
use super::encoding::Row;
use super::lift::table::{ROW_COUNT, ROWS};
use super::model::{CpuModel, Feature, MODELS};
#[cfg(test)]
pub use super::word::Pattern;
pub use super::word::Word;
use crate::address::GuestAddr;

const KEY_BITS: u32 = 11;
const KEYS: usize = 1 << KEY_BITS;

/// The bits of a key that a row fixes, and those that it leaves free.
const fn key_bits(row: &Row) -> (usize, usize) {
    let shift = u32::BITS - KEY_BITS;
    ((row.pattern.bits >> shift) as usize, (!row.pattern.mask >> shift) as usize)
}

/// Runs a block for each row and each key that it can match, from the last row to the first.
macro_rules! for_each_candidate {
    ($row:ident, $key:ident, $body:block) => {
        let mut $row = ROW_COUNT;
        while $row > 0 {
            $row -= 1;
            let (fixed, free) = key_bits(&ROWS[$row]);
            let mut subset = free;
            loop {
                let $key = fixed | subset;
                $body
                if subset == 0 {
                    break;
                }
                subset = (subset - 1) & free;
            }
        }
    };
}

/// For each key, where its list ends in [`Lookup::rows`].
const ENDS: [u16; KEYS] = {
    let mut ends = [0; KEYS];
    for_each_candidate!(row, key, { ends[key] += 1 });
    let mut key = 1;
    while key < KEYS {
        ends[key] += ends[key - 1];
        key += 1;
    }
    ends
};

struct Lookup {
    /// For each key, where its list starts in `rows`.
    starts: [u16; KEYS],
    /// Indices of rows. Each list is in the order of the table, so it ends with the table's last
    /// row, which matches every word.
    rows: [u16; ENDS[KEYS - 1] as usize],
}

static LOOKUP: Lookup = {
    let mut lookup = Lookup { starts: ENDS, rows: [0; _] };
    for_each_candidate!(row, key, {
        lookup.starts[key] -= 1;
        lookup.rows[lookup.starts[key] as usize] = row as u16;
    });
    lookup
};

/// Finds the first row that matches the word and whose feature the CPU has.
#[inline]
pub fn decode(word: Word, cpu: &CpuModel) -> Instruction {
    let mut candidate = usize::from(LOOKUP.starts[(word.0 >> (u32::BITS - KEY_BITS)) as usize]);
    loop {
        let row = &ROWS[usize::from(LOOKUP.rows[candidate])];
        if row.matches(word) && cpu.has(row.feature) {
            return Instruction { word, row };
        }
        candidate += 1;
    }
}

/// The extension that a word belongs to, and the first model in [`MODELS`] that has it, unless
/// every CPU has it or the word is undefined.
pub fn extension_of(word: Word) -> Option<(Feature, &'static CpuModel)> {
    let feature = decode(word, &CpuModel::EVERYTHING).row.feature;
    let model = MODELS.iter().find(|model| model.has(feature))?;
    (feature != Feature::Base).then_some((feature, model))
}

/// The fixed bits of every row.
#[cfg(test)]
pub fn patterns() -> impl Iterator<Item = Pattern> {
    ROWS.iter().map(|row| row.pattern)
}

impl Flow {
    /// The flow on a CPU that has every feature, for profiles and guesses, which all models share.
    pub fn of(word: Word, pc: GuestAddr) -> Self {
        decode(word, &CpuModel::EVERYTHING).flow(pc)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lookup_finds_what_a_search_of_the_whole_table_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for row in ROWS.iter().flat_map(|row| [row; 20]) {
            let word = Word(rng.u32(..) & !row.pattern.mask | row.pattern.bits);
            for cpu in [CpuModel::DEFAULT, &CpuModel::EVERYTHING] {
                let first = ROWS.iter().find(|row| row.matches(word) && cpu.has(row.feature));
                assert_eq!(Some(decode(word, cpu).row), first, "{word:08x?}");
            }
        }
    }
}
