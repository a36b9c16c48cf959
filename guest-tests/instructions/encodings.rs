//! The Arm manual's encoding classes, from which random words are drawn. Most include some
//! unallocated words.
//!
//! In a diagram, `x` is a random bit. `R` is any register, and `Own` one that the word names
//! nowhere else. `Base` is aimed at the data window, as is `Line`, which is never sp. `Aligned` is
//! a multiple of 16 there. `Index` is small.

use fastrand::Rng;

use super::assemble::{self, Words};

pub const INTEGER: &[&str] = &[
    "xxx 10000 xxxxxxxxxxxxxxxxxxx R",
    "xxx 100010 x xxxxxxxxxxxx R R",
    "xxx 100010 x 00000000000x R R",
    "xxx 100100 x xxxxxx xxxxxx R R",
    "xxx 100101 xx xxxxxxxxxxxxxxxx R",
    "0xx 100110 0 0xxxxx 0xxxxx R R",
    "1xx 100110 1 xxxxxx xxxxxx R R",
    "0xx 100110 0 0xx000 0xx111 R R",
    "1xx 100110 1 xxxxxx 0xx111 R R",
    "000 100111 00 R 0xxxxx R R",
    "100 100111 10 R xxxxxx R R",
    "xxx 0101x xxx R xxxxxx R R",
    "xxx 0101x xxx R 0000xx R R",
    "xxx 01011 001 R xxx xxx R R",
    "xx0 11010110 00000 000xxx R R",
    "x00 11010110 R 00x0xx R R",
    "x00 11010110 R 010xxx R R",
    "x00 11011 000 R x R R R",
    "100 11011 x01 R x R R R",
    "100 11011 x10 R 0 11111 R R",
];

/// What the translator can fold: constants, and values known to be narrow.
pub const FOLDABLE: &[&str] = &[
    "xxx 100101 xx xxxxxxxxxxxxxxxx R",
    "xx0 100101 00 00000000000xxxxx R",
    "xx0 100101 xx x00000000000000x R",
    "x01 01010 000 R 000000 11111 R",
    "0x0 100110 0 000000 00x111 R R",
    "xxx 10000 000000000000000000x R",
];

pub const FLAGS: &[&str] = &[
    "xx1 01011 000 R 000000 R 11111",
    "xx1 100010 0 0000000xxxxx R R",
    "x11 01010 00x R 000000 R R",
    "xxx 11010000 R 000000 R R",
    "xx1 11010010 R xxxx x0 R 0 xxxx",
    "xx0 11010100 R xxxx 0x R R",
    "xx0 11010100 11111 xxxx 0x 11111 R",
    "1101010100 x 11 011 0100 0010 000 R",
];

pub const MEMORY: &[&str] = &[
    "xx 011x00 000000000000000000x R",
    "xx 101x0 x0 1 xxxxxxx Own Base R",
    "xx 101x0 x0 1 xxxxxxx R Base Own",
    "xx 101x0 x0 0 xxxxxxx R Base R",
    "xx 101x0 x1 x xxxxxxx Own Base Own",
    "xx 111x00 xx 0 xxxxxxxxx x0 Base R",
    "xx 111x00 xx 0 xxxxxxxxx x1 Base Own",
    "xx 111x00 xx 1 Index x1x x 10 Base R",
    "xx 111x01 xx 00000xxxxxxx Base R",
];

pub const ATOMICS: &[&str] = &[
    "xx 111000 xx 1 R 0xxx 00 Aligned R",
    "xx 111000 xx 1 R 1000 00 Aligned R",
    "xx 111000 10 1 11111 1100 00 Aligned R",
    "xx 001000 1x0 11111 x 11111 Aligned R",
    "xx 001000 1x1 R x 11111 Aligned R",
    "0x 001000 0x1 xxxx0 x 11111 Aligned xxxx0",
];

/// Each of these may fault, and nothing can follow it in a program.
pub const FAULTING: &[&str] = &[
    "xx 111x01 xx xxxxxxxxxxxx Aligned R",
    "xx 111000 xx 1 R 0xxx 00 Base R",
    "xx 001000 110 11111 x 11111 Base R",
    "xx 001000 010 11111 x 11111 Base R",
    "11010100 001 xxxxxxxxxxxxxxxx 00000",
];

pub const STRUCTURES: &[&str] = &[
    "0x 0011000 x 000000 xxxx xx Base R",
    "0x 0011001 x 0 R xxxx xx Base R",
    "0x 0011010 xx 00000 xxxx xx Base R",
    "0x 0011011 xx R xxxx xx Base R",
];

pub const SYSTEM: &[&str] = &[
    "1101010100 0 00 011 0010 xxxx xxx 11111",
    "1101010100 0 00 011 0011 xxxx xxx 11111",
    "1101010100 0 01 011 0111 0100 001 Line",
    "1101010100 0 01 011 0111 1x1x 001 Line",
    "1101010100 0 01 011 0111 0101 001 Line",
    "1101010100 x 11 011 1101 0000 01x R",
    "1101010100 1 11 011 0100 0100 00x R",
    "1101010100 1 11 011 0000 0000 111 R",
];

pub const FLOAT: &[&str] = &[
    "x00 11110 xx 0 xx 0xx xxxxxx R R",
    "x00 11110 xx 1 xx xxx 000000 R R",
    "x00 11110 xx 1 00 xxx 000000 R R",
    "000 11110 xx 1 00xxxx 10000 R R",
    "000 11110 xx 1 R 00 1000 R x0000",
    "000 11110 xx 1 00000 00 1000 R x1000",
    "000 11110 xx 1 xxxxxxxx 100 00000 R",
    "000 11110 xx 1 R xxxx x1 R R",
    "000 11110 xx 1 R xxxx 10 R R",
    "000 11111 xx x R x R R R",
];

/// Advanced SIMD in floating point, vector and scalar.
pub const VECTOR_FLOAT: &[&str] = &[
    "0xx 01110 xx 1 R 11xxx 1 R R",
    "01x 11110 xx 1 R 11xxx 1 R R",
    "0xx 01110 x1 0 R 00xxx 1 R R",
    "01x 11110 x1 0 R 00xxx 1 R R",
    "0xx 01110 xx 10000 x1xxx 10 R R",
    "0xx 01110 0x 10000 1011x 10 R R",
    "01x 11110 xx 10000 xxxxx 10 R R",
    "0xx 01110 x1 11100 x1xxx 10 R R",
    "01x 11110 x1 11100 x1xxx 10 R R",
    "0xx x1110 xx 11000 011xx 10 R R",
    "0xx x1111 xx x R xx01 x 0 R R",
    "0xx x1111 0 xxxxxxx 111xx 1 R R",
];

/// The rest of Advanced SIMD, and cryptography.
pub const VECTOR: &[&str] = &[
    "0xx 01110 xx 1 R 0xxxx 1 R R",
    "0xx 01110 xx 1 R 10xxx 1 R R",
    "01x 11110 xx 1 R xxxxx 1 R R",
    "0xx x1110 xx 1 R xxxx 00 R R",
    "0xx 01110 xx 1 R xxxx 00 R R",
    "0xx 01110 xx 10000 xxxxx 10 R R",
    "0xx x1110 xx 11000 xx01x 10 R R",
    "0xx x1110 xx 0 R 100xx 1 R R",
    "0xx x1110 000 xxxxx 00xxx 1 R R",
    "0x0 01110 xx 0 R 0xxx 10 R R",
    "0x1 01110 00 0 R 0xxxx 0 R R",
    "0x0 01110 00 0 R 0xxx 00 R R",
    "0xx 0111100000 xxx xxxx 01 xxxxx R",
    "0xx 01111 0 xxxxxxx xxxxx 1 R R",
    "0xx 01111 0 00xxxxx xxxxx 1 R R",
    "01x 11111 0 xxxxxxx xxxxx 1 R R",
    "0xx 01111 xx x R xxxx x 0 R R",
    "01x 11111 xx x R xxxx x 0 R R",
    "010 x1110 00 10100 00xxx 10 R R",
    "010 11110 00 0 R 0xxx 00 R R",
];

/// All of the encoding space but direct branches and `svc`, and again more densely where it is
/// finely divided.
pub const ANYTHING: &[&str] = &[
    "xxx 00xx xxxxxxxxxxxxxxx R R",
    "xxx 100x xxxxxxxxxxxxxxx R R",
    "xxx x101 xxxxxxxxxxxxxxx R R",
    "xxx x111 xxxxxxxxxxxxxxx R R",
    "0xx x111 xxxxxxxxxxxxxxx R R",
    "xxx x1x0 xxxxxxxxxxxxxxx Aligned R",
    "xx 111x00 xx 1 R xxxxxx Aligned R",
    "xx 001000 xxx R x 11111 Aligned R",
    "xxx 11010110 0000x 0xxxxx R R",
    "11010100 xx1 xxxxxxxxxxxxxxxx 000xx",
    "11010100 x1x xxxxxxxxxxxxxxxx 000xx",
    "11010100 000 xxxxxxxxxxxxxxxx 0001x",
    "1101010100 x xx xxx xxxx xxxx xxx R",
    "1101010100 0 00 0xx 0xxx xxxx xxx 11111",
    "1101011 xxxx 11111 0000xx R 0000x",
    "0101010 x 0000000000000000001 x xxxx",
];

#[derive(Clone, Copy)]
pub struct Operands {
    /// How many registers are used, besides number 31. With few, most results feed a later
    /// instruction.
    pub registers: u32,
    /// Whether pointers have noise in their top byte.
    pub tagged: bool,
}

/// One instruction of the class, after those that prepare its address.
pub fn draw(
    rng: &mut Rng,
    diagram: &str,
    Operands { registers: count, tagged }: Operands,
) -> Words {
    const SP: u32 = 31;
    let tokens: Vec<_> = diagram.split(' ').collect();
    let is_register = |token: &&str| token.starts_with(char::is_uppercase);
    let registers = loop {
        // Operands collide often, and are often number 31.
        let favourites = [rng.u32(..count), rng.u32(..count), SP];
        let mut pick =
            || favourites.get(rng.usize(..8)).copied().unwrap_or_else(|| rng.u32(..count));
        let picks: Vec<_> =
            tokens.iter().copied().filter(is_register).map(|token| (token, pick())).collect();
        let is_alone = |number| picks.iter().filter(|(_, other)| *other == number).count() == 1;
        let fits = |&(token, number): &(&str, u32)| match token {
            "Own" | "Index" => is_alone(number),
            "Line" => number != SP,
            _ => true,
        };
        if picks.iter().all(fits) {
            break picks;
        }
    };
    let (mut word, mut width, mut numbers) = (0u32, 0, registers.iter().map(|(_, number)| *number));
    for token in &tokens {
        if is_register(token) {
            (word, width) = (word << 5 | numbers.next().unwrap(), width + 5);
            continue;
        }
        for bit in token.chars() {
            (word, width) =
                (word << 1 | bit.to_digit(2).unwrap_or_else(|| rng.u32(..2)), width + 1);
        }
    }
    assert_eq!(width, 32, "{diagram}");
    // A base comes first, since aiming sp changes another register.
    let preparation = registers.iter().rev().flat_map(|&(token, number)| match token {
        "Aligned" => assemble::aim(number, true, tagged),
        "Base" | "Line" => assemble::aim(number, number == SP, tagged),
        "Index" => assemble::make_index_small(number, word),
        _ => Vec::new(),
    });
    preparation.chain([word]).collect()
}
