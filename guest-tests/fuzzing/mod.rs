//! Seeded bad input for each parser that a user, a guest or a debugger can reach.
//! `guest-tests/stress` runs these for longer, with the unit tests that are named `fuzzing`.

mod elf;
mod gdb_packets;
mod options;
mod profiles;
mod syscalls;

use fastrand::Rng;

/// Whether stderr tells of a fault in dbt itself.
fn is_dbts_fault(errors: &str) -> bool {
    ["panicked", "internal error", "memory allocation"].iter().any(|sign| errors.contains(sign))
}

/// Changes a text in one place: by a character, by a number at some edge, or by a piece of itself.
fn mutate(text: &str, random: &mut Rng) -> String {
    const EDGES: &str = "0 1 -1 7 fff 2048 7fffffff 80000000 ffffffff 4294967296 ffffffffffffffff \
        fffffffffffff000 800000000000 18446744073709551615 10000000000000000 +1 é";
    let mut letters = Vec::from_iter(text.chars());
    let start = random.usize(..=letters.len());
    let digits = letters[start..].iter().take_while(|letter| letter.is_ascii_hexdigit()).count();
    let (removed, added) = match random.u8(..8) {
        0 => (letters.len() - start, String::new()),
        1 => (1, String::new()),
        2 => (random.usize(..2), random.choice(*b",;:.=-p 0").map(char::from).unwrap().into()),
        3 => (0, String::from_iter(&letters[random.usize(..=start)..start])),
        _ => (digits, random.choice(Vec::from_iter(EDGES.split(' '))).unwrap().into()),
    };
    letters.splice(start..letters.len().min(start + removed), added.chars());
    String::from_iter(letters)
}
