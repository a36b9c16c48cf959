//! The parser under damaged text. A slip in a golden file must be named, and never read as
//! something else.

use fastrand::Rng;

use super::parse::try_parse;
use super::random_region;
use crate::fuzz;

const STRAY_WORDS: &str = "0 3 -1 64 256 4294967296 -2147483648 0x1ffffffffffffffff t0 t9 t40000 l0 \
    l32 x0 v0 @0 <0x1> block0 block9 block4000000000 -> else = + - Move Jump Return Add.24 Add.8x0 \
    Add.32x4*0 Add.64x4294967295 Load.128 Lsl bits 3..300 é";

/// Drops, repeats or replaces a line or a word.
fn mutate(text: &str, random: &mut Rng) -> String {
    let separator = random.choice(["\n", " ", " ", " "]).unwrap();
    let mut pieces = Vec::from_iter(text.split(separator));
    let (at, other) = (random.usize(..pieces.len()), *random.choice(&pieces).unwrap());
    match random.u8(..4) {
        0 => _ = pieces.remove(at),
        1 => pieces.insert(at, other),
        2 => pieces[at] = other,
        _ => pieces[at] = random.choice(Vec::from_iter(STRAY_WORDS.split(' '))).unwrap(),
    }
    pieces.join(separator)
}

#[test]
fn damaged_text_is_refused_or_reads_back_as_it_prints() {
    fuzz::run(500, |random| {
        let text = random_region(random.u64(..));
        let text = (0..random.u8(1..3)).fold(text, |text, _| mutate(&text, random));
        let Ok(printed) = try_parse(&text).map(|region| region.to_string()) else { return false };
        assert_eq!(try_parse(&printed).map(|region| region.to_string()).as_ref(), Ok(&printed));
        true
    });
}

#[test]
fn a_number_that_does_not_fit_is_refused() {
    let is_read = |line: &str| try_parse(&format!("block0: 0x1000\n{line}\nReturn")).is_ok();
    for (right, wrong) in [
        ("x0 = Add.64 x1, x2 Lsl 1", "x0 = Add.64 x1, x2 Lsl 257"),
        ("x0 = Add.32 x1, x2", "x0 = Add.48 x1, x2"),
        ("x0 = Move 0x1", "x0 = Move 0x10000000000000001"),
        ("x0 = Load.64 [x1 - 2147483648]", "x0 = Load.64 [x1 + 2147483648]"),
        ("x0 = Load.64 [x1 + x2]", "x0 = Load.64 [x1 - x2]"),
        ("t0 = Move 1", "t32768 = Move 1"),
        ("x0 = ExtractUnsigned.64 x1 bits 0..8", "x0 = ExtractUnsigned.64 x1 bits 256..264"),
    ] {
        assert!(is_read(right) && !is_read(wrong), "{wrong}");
    }
}
