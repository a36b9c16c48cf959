//! Reads the printed form of a region, without folding anything.
//!
//! Each operation is taken to be a guest instruction of its own, four bytes after the last. Text
//! from `;` to the end of its line is a comment, which is where the printer puts what passes
//! derive.

use std::fmt::Debug;
use std::iter::Peekable;

use crate::address::GuestAddr;
use crate::ir::float::Conversion;
use crate::ir::opcode::Operand;
use crate::ir::*;
use crate::softfloat::Rounding;

/// The words of a line, without its punctuation and the names of fields.
pub struct Words<'a>(Peekable<std::vec::IntoIter<&'a str>>);

impl<'a> Words<'a> {
    fn of(text: &'a str) -> Self {
        let words = text.split(|letter| " ,()[]{}".contains(letter));
        let words: Vec<_> = words.filter(|word| !word.is_empty() && !word.ends_with(':')).collect();
        Self(words.into_iter().peekable())
    }

    fn next(&mut self) -> Option<&'a str> {
        self.0.next()
    }

    fn take(&mut self, word: &str) -> bool {
        self.0.next_if_eq(&word).is_some()
    }

    fn is_finished(&mut self) -> bool {
        self.0.peek().is_none()
    }

    /// Takes the next word if it is how one of these prints.
    pub fn one_of<T: Debug>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let word = *self.0.peek()?;
        choices
            .into_iter()
            .find(|choice| format!("{choice:?}") == word)
            .inspect(|_| _ = self.next())
    }
}

/// A parameter that can be read back from how it prints.
pub trait Parse: Sized {
    fn parse(words: &mut Words) -> Option<Self>;
}

macro_rules! parsers {
    ($($kind:ty: |$words:ident| $body:expr;)*) => {$(
        impl Parse for $kind {
            fn parse($words: &mut Words) -> Option<Self> {
                $body
            }
        }
    )*};
}

parsers! {
    (): |_words| Some(());
    u8: |words| words.next()?.parse().ok();
    u32: |words| words.next()?.parse().ok();
    i32: |words| words.next()?.parse().ok();
    bool: |words| words.next()?.parse().ok();
    Size: |words| words.one_of((0..5).map(Size::from_log2));
    Rounding: |words| words.one_of(Rounding::ALL.iter().copied());
    Modifier: |words| match Shift::parse(words) {
        Some(shift) => Some(Modifier::new(shift, u8::parse(words)?.into())),
        None => Some(Modifier::NONE),
    };
    BitField: |words| {
        let (lsb, end) = words.take("bits").then(|| words.next())??.split_once("..")?;
        let (lsb, end): (u8, u8) = (lsb.parse().ok()?, end.parse().ok()?);
        Some(BitField::new(lsb.into(), end.checked_sub(lsb)?.into()))
    };
    Conversion: |words| {
        let (to, (signed, (rounding, fraction_bits))) =
            words.take("Conversion").then(|| Parse::parse(words))??;
        Some(Conversion { to, signed, rounding, fraction_bits })
    };
    Trap: |words| match words.take("Breakpoint") {
        true => Some(Trap::Breakpoint(words.next()?.parse().ok()?)),
        false => words.one_of((0..=u8::MAX.into()).map(Trap::unpack)),
    };
}

impl<A: Parse, B: Parse> Parse for (A, B) {
    fn parse(words: &mut Words) -> Option<Self> {
        Some((A::parse(words)?, B::parse(words)?))
    }
}

/// Panics, naming the line, on text that is not a well-formed region.
pub fn parse(text: &str) -> Region {
    try_parse(text).unwrap_or_else(|error| panic!("{error}, in\n{text}"))
}

pub fn try_parse(text: &str) -> Result<Region, String> {
    let mut parser = Parser::default();
    for line in text.lines() {
        let code = line.split(';').next().unwrap_or_default().trim();
        if !code.is_empty() {
            parser.line(code).ok_or_else(|| format!("cannot parse {code:?}"))?;
        }
    }
    verify(&parser.region).map_err(|fault| fault.to_string())?;
    Ok(parser.region)
}

#[derive(Default)]
struct Parser {
    region: Region,
    block: BlockId,
    pc: GuestAddr,
    /// By number, the block's temporaries so far.
    temps: Vec<Value>,
    /// The block's latest site.
    site: Option<usize>,
    locals: Vec<Value>,
}

fn number(word: &str) -> Option<u128> {
    match word.strip_prefix("0x") {
        Some(digits) => u128::from_str_radix(digits, 16).ok(),
        None => word.parse::<i64>().ok().map(|signed| u128::from(signed as u64)),
    }
}

fn integer(word: &str) -> Option<u64> {
    number(word)?.try_into().ok()
}

fn block_id(word: &str) -> Option<BlockId> {
    word.strip_prefix("block")?.parse::<u16>().ok().map(|number| BlockId(number.into()))
}

fn parse_type(text: &str) -> Option<Type> {
    let (text, granules) = text.split_once('*').unwrap_or((text, "1"));
    let (lane, lanes) = text.split_once('x').unwrap_or((text, "1"));
    let (lane, lanes): (u32, u32) = (lane.parse().ok()?, lanes.parse().ok()?);
    let size = |bits: u32| (0..5).map(Size::from_log2).find(|size| size.bits() == bits);
    let granules = granules.parse().ok().filter(|count| [1, 2, 4].contains(count))?;
    Some(Type::vector(size(lane)?, size(lane.checked_mul(lanes)?)?).times(granules))
}

impl Parser {
    fn line(&mut self, line: &str) -> Option<()> {
        if let Some((block, rest)) = line.split_once(':').filter(|_| line.starts_with("block")) {
            return self.header(block_id(block)?, Words::of(rest));
        }
        // An operation belongs to a block.
        self.region.order.last()?;
        let (operation, edges) = line.split_once("->").unwrap_or((line, ""));
        let (result, operation) = operation.split_once(" = ").unwrap_or(("", operation));
        let mut words = Words::of(operation);
        let mut op = self.operation(&mut words).filter(|_| words.is_finished())?;
        if let Some(kind) = op.opcode.result() {
            op.result = self.result(result, kind.class().unwrap_or(op.args[0].class()))?;
        }
        self.push(op);
        self.edges(Words::of(edges))
    }

    /// `block1: 0x1008, runs 2.00`, and perhaps `, flags dead after` and `, {x1} dead after`.
    fn header(&mut self, id: BlockId, mut words: Words) -> Option<()> {
        self.pc = GuestAddr(integer(words.next()?)?);
        let frequency = if words.take("runs") { words.next()?.parse().ok()? } else { 1.0 };
        let flags_dead_after = ["flags", "dead", "after"].into_iter().all(|word| words.take(word));
        let dead_after: GuestSet =
            std::iter::from_fn(|| words.one_of(GuestSet::ALL.iter())).collect();
        (dead_after.is_empty() || words.take("dead") && words.take("after")).then_some(())?;
        let (start, region) = (self.region.ops.len() as u32, &mut self.region);
        region.blocks.resize(region.blocks.len().max(id.index() + 1), Block::default());
        region[id] = Block {
            pc: self.pc,
            ops: start..start,
            frequency,
            flags_dead_after,
            dead_after,
            ..Block::default()
        };
        region.order.push(id);
        (region.entry, region.is_hot) = (region[BlockId::ENTRY].pc, true);
        (self.block, self.site) = (id, None);
        self.temps.clear();
        words.is_finished().then_some(())
    }

    /// `block1 90% else block2`.
    fn edges(&mut self, mut words: Words) -> Option<()> {
        let (mut successors, mut first_share) = (Vec::new(), 0.5);
        while let Some(word) = words.next() {
            match word.strip_suffix('%') {
                Some(percent) => first_share = percent.parse::<f32>().ok()? / 100.0,
                None if word == "else" => {}
                None => successors.push(block_id(word)?),
            }
        }
        self.region[self.block].set_successors(&successors);
        self.region[self.block].first_share = first_share;
        Some(())
    }

    fn operation(&mut self, words: &mut Words) -> Option<Op> {
        let word = words.next()?;
        let (name, ty) = word.split_once('.').unwrap_or((word, "64"));
        let opcode = Words::of(name).one_of(Opcode::ALL.iter().copied())?;
        let mut op = Op::new(opcode, parse_type(ty)?, [], ());
        for (index, operand) in opcode.signature().operands.iter().enumerate() {
            match operand {
                Operand::OptionalInt => {
                    (op.args[index], op.detail) = self.index_or_offset(words)?
                }
                _ => op.args[index] = self.value(words.next()?)?,
            }
        }
        if !op.has(Effects::ADDRESSED) {
            op.detail = opcode.parse_detail(words)?;
        }
        Some(op)
    }

    /// What follows the base of an address. A decimal number is an offset.
    fn index_or_offset(&mut self, words: &mut Words) -> Option<(Value, u32)> {
        let is_negative = words.take("-");
        if !is_negative && !words.take("+") {
            return Some((Value::NONE, 0));
        }
        let word = words.next()?;
        Some(match word.parse::<u32>().map(i64::from) {
            Ok(distance) => {
                let offset = i32::try_from(if is_negative { -distance } else { distance }).ok()?;
                (Value::NONE, offset.pack())
            }
            Err(_) if is_negative || !word.starts_with("0x") && number(word).is_some() => {
                return None;
            }
            Err(_) => (self.value(word)?, Modifier::parse(words)?.pack()),
        })
    }

    fn value(&mut self, word: &str) -> Option<Value> {
        let defined = |values: &[Value], number: &str| {
            values.get(number.parse::<usize>().ok()?).copied().filter(|value| !value.is_none())
        };
        match word.split_at_checked(1)? {
            ("@", address) => Some(self.region.add_address(GuestAddr(integer(address)?))),
            ("<", bits) => Some(self.region.add_vector(number(bits.strip_suffix('>')?)?)),
            ("t", number) => defined(&self.temps, number),
            ("l", number) => defined(&self.locals, number),
            ("x" | "v" | "s", _) => Words::of(word).one_of(GuestSet::ALL.iter()).map(Value::guest),
            _ => Some(self.region.add_int(integer(word)?)),
        }
    }

    fn result(&mut self, word: &str, class: Class) -> Option<Value> {
        let below = |limit, number: &str| number.parse().ok().filter(|number| *number < limit);
        let (values, number, make): (_, usize, fn(usize, Class) -> Value) = match word
            .split_at_checked(1)?
        {
            ("t", number) => (&mut self.temps, below(Value::TEMP_LIMIT, number)?, Value::temp),
            ("l", number) => (&mut self.locals, below(Value::LOCAL_LIMIT, number)?, Value::local),
            _ => return self.value(word),
        };
        values.resize(values.len().max(number + 1), Value::NONE);
        values[number] = make(number, class);
        Some(values[number])
    }

    fn push(&mut self, mut op: Op) {
        let region = &mut self.region;
        if op.has(Effects::SAFEPOINT) {
            (op.aux, self.site) = (region.sites.len() as u16, Some(region.sites.len()));
            region.sites.push(Site { pc: self.pc, ..Site::default() });
        }
        let reads = op.args.iter().fold(GuestSet::EMPTY, |reads, arg| reads | arg.guest_set());
        if let Some(site) = self.site.map(|site| &mut region.sites[site]) {
            site.reads |= reads - site.writes;
            site.writes |= op.result.guest_set();
        }
        region.ops.push(op);
        let block = &mut region[self.block];
        block.reads |= reads - block.writes;
        block.writes |= op.result.guest_set();
        (block.ops.end, block.temps) = (block.ops.end + 1, self.temps.len() as u16);
        self.pc = self.pc + 4;
    }
}
