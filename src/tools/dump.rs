//! Shows each stage of one function's translation: guest code, IR, allocation and host code.

use std::io::{self, Write};

use super::disassemble;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::image::{ElfImage, function_at};
use crate::host::Backend;
use crate::ir::Mode;
use crate::translate::{CodeSource, Profile, Request, Scope, Translation, Translator};

/// A guessed profile for code that has not run. Every branch goes both ways, a backward branch is
/// usually taken, and the region stays inside one function.
struct Unmeasured<'a> {
    image: &'a ElfImage<'a>,
    function: Option<GuestRange>,
}

impl Profile for Unmeasured<'_> {
    fn runs(&self, _: GuestAddr) -> u32 {
        1
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        match self.image.word(pc).map(|word| Flow::of(word, pc)) {
            Some(Flow::Branch(_, target)) if target <= pc => [9, 1],
            _ => [1, 1],
        }
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        self.function
            .as_ref()
            .is_some_and(|function| !function.is_empty() && !function.contains(&pc))
    }
}

pub fn write<B: Backend>(
    out: &mut impl Write,
    translator: &mut Translator<B>,
    image: &ElfImage,
    entry: GuestAddr,
) -> io::Result<()> {
    let profile = Unmeasured {
        image,
        function: function_at(&image.functions, entry).map(|function| function.range.clone()),
    };
    let scope = Scope::Optimized(&profile);
    let request = Request {
        entry,
        mode: Mode::DEFAULT,
        scope,
        source: image,
        relocatable: true,
        precise_faults: false,
    };
    let translation = translator.translate(&request);
    write_guest_code(out, image, &translation)?;
    let (region, allocation) = translation.optimized.expect("that was the scope");
    writeln!(out, "\n== IR\n{region}")?;
    let allocation = allocation.display(region, B::register_name);
    write!(out, "== Allocation\n{allocation}")?;
    write_host_code::<B>(out, &translation)
}

fn write_guest_code(
    out: &mut impl Write,
    image: &ElfImage,
    translation: &Translation,
) -> io::Result<()> {
    writeln!(out, "== Guest code")?;
    let addresses = |range: &GuestRange| {
        (range.start.0..range.end.0).step_by(INSTRUCTION_BYTES as usize).map(GuestAddr)
    };
    let addresses: std::collections::BTreeSet<_> =
        translation.origin.lifted().iter().flat_map(addresses).collect();
    for (pc, word) in addresses.into_iter().filter_map(|pc| Some((pc, image.word(pc)?.0))) {
        let text = disassemble::guest_instruction(word, pc);
        writeln!(out, "{pc}  {word:08x}  {}", text.as_deref().unwrap_or("(undefined)"))?;
    }
    Ok(())
}

fn write_host_code<B: Backend>(out: &mut impl Write, translation: &Translation) -> io::Result<()> {
    let code = translation.code;
    let (hot, guest) = (code.hot_instructions, translation.origin.instructions);
    writeln!(
        out,
        "\n== Host code: {} bytes, {hot} hot instructions for {guest} of the guest's",
        code.bytes.len()
    )?;
    let disassembler = B::disassembler().map_err(io::Error::other)?;
    let mut offset = 0;
    while offset < code.literals_start {
        let rest = &code.bytes[offset as usize..code.literals_start as usize];
        let instructions =
            disassembler.disasm_count(rest, offset.into(), 1).map_err(io::Error::other)?;
        let (length, text) = match instructions.first() {
            Some(one) => (
                one.len(),
                format!(
                    "{} {}",
                    one.mnemonic().unwrap_or_default(),
                    one.op_str().unwrap_or_default()
                ),
            ),
            None => (1, format!("(byte {:#x})", rest[0])),
        };
        let span = offset..offset + length as u32;
        let link = code
            .links
            .iter()
            .find(|link| span.contains(&link.offset))
            .map(|link| format!("  ; linked to {}", link.target));
        let symbol = code.relocations.iter().find(|relocation| span.contains(&relocation.offset));
        let note = link
            .or(symbol.map(|relocation| format!("  ; {:?}", relocation.symbol)))
            .unwrap_or_default();
        if offset == code.cold_start {
            writeln!(out, "cold:")?;
        }
        writeln!(out, "{offset:6x}  {}{note}", text.trim_end())?;
        offset = span.end;
    }
    Ok(())
}
