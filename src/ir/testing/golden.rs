//! Golden tests: files of regions in text, each followed by what a pass makes of it.

use std::path::Path;

use super::parse;
use crate::ir::Region;

const BETWEEN_CASES: &str = "\n---\n";
const BEFORE_OUTPUT: &str = "=>\n";

/// Checks each case of a file under `src/`. With `UPDATE_EXPECT=1`, rewrites their outputs instead.
pub fn golden(file: &str, mut pass: impl FnMut(Region) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file);
    let text = std::fs::read_to_string(&path).unwrap();
    let redo = |case: &str| {
        let input = case.split_once(BEFORE_OUTPUT).map_or(case, |(input, _)| input);
        format!("{}\n{BEFORE_OUTPUT}{}", input.trim_end(), pass(parse(input)))
    };
    let cases: Vec<_> = text.split(BETWEEN_CASES).map(redo).collect();
    expect_test::expect_file![path].assert_eq(&cases.join(BETWEEN_CASES));
}
