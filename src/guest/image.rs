//! An ELF file's code and functions, at the addresses that the file gives them.

use goblin::elf::Elf;
use goblin::elf::header::EM_AARCH64;
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::sym::{STT_FUNC, STT_GNU_IFUNC, Sym};

use super::decode::Word;
use super::discover::CodeSource;
use crate::address::{GuestAddr, GuestRange};

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("not a readable ELF file: {0}")]
    Malformed(#[from] goblin::error::Error),
    #[error("not an AArch64 program or library")]
    Foreign,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub range: GuestRange,
    /// As the symbol table has it, so perhaps mangled.
    pub name: String,
}

pub struct ElfImage<'a> {
    pub entry: GuestAddr,
    /// The address of the file's first byte.
    pub base: GuestAddr,
    /// In the order of their addresses.
    pub functions: Vec<Function>,
    code: Vec<(GuestAddr, &'a [u8])>,
    /// The `.eh_frame` section, with its address.
    unwind_table: Option<(GuestAddr, &'a [u8])>,
}

impl<'a> ElfImage<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ImageError> {
        let elf = Elf::parse(bytes)?;
        let segments = || elf.program_headers.iter().filter(|header| header.p_type == PT_LOAD);
        let first = segments()
            .next()
            .filter(|_| elf.header.e_machine == EM_AARCH64)
            .ok_or(ImageError::Foreign)?;
        let contents = |offset: u64, size: u64| bytes.get(offset as usize..)?.get(..size as usize);
        let code = segments().filter(|header| header.is_executable());
        let code = code.filter_map(|header| {
            Some((GuestAddr(header.p_vaddr), contents(header.p_offset, header.p_filesz)?))
        });
        let is_code = |symbol: &Sym| {
            matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC) && symbol.st_value != 0
        };
        let mut functions = Vec::new();
        for (symbols, names) in [(&elf.syms, &elf.strtab), (&elf.dynsyms, &elf.dynstrtab)] {
            functions.extend(symbols.iter().filter(is_code).map(|symbol| {
                let start = GuestAddr(symbol.st_value);
                Function {
                    range: start..start + symbol.st_size,
                    name: names.get_at(symbol.st_name).unwrap_or_default().into(),
                }
            }));
        }
        functions.sort_by_key(|function| (function.range.start, function.range.end));
        let base = GuestAddr(first.p_vaddr.wrapping_sub(first.p_offset));
        let unwind_table = (elf.section_headers.iter())
            .find(|section| elf.shdr_strtab.get_at(section.sh_name) == Some(".eh_frame"))
            .and_then(|section| {
                Some((GuestAddr(section.sh_addr), contents(section.sh_offset, section.sh_size)?))
            });
        Ok(Self {
            entry: GuestAddr(elf.entry),
            base,
            functions,
            code: code.collect(),
            unwind_table,
        })
    }

    /// The functions that the unwind table describes, which a stripped file still has. This is only
    /// a hint: it assumes the encoding that compilers use, a relative start and a length of 32
    /// bits.
    pub fn unwound_ranges(&self) -> impl Iterator<Item = GuestRange> {
        const FIELD_BYTES: u64 = 4;
        let (base, table) = self.unwind_table.unwrap_or_default();
        let field = move |entry: u64, index: u64| {
            table
                .get((entry + index * FIELD_BYTES) as usize..)?
                .first_chunk()
                .copied()
                .map(u32::from_le_bytes)
        };
        let next = move |entry: &u64| {
            field(*entry, 0)
                .filter(|length| *length > 0)
                .map(|length| entry + FIELD_BYTES + u64::from(length))
        };
        let is_function =
            move |entry: &u64| field(*entry, 1).is_some_and(|common_part| common_part != 0);
        std::iter::successors(Some(0), next).filter(is_function).filter_map(move |entry| {
            let start =
                (base + entry + 2 * FIELD_BYTES).offset(field(entry, 2)?.cast_signed().into());
            Some(start..start + field(entry, 3)?.into())
        })
    }
}

/// The function that holds an address. `functions` must be sorted, as [`ElfImage`] has them.
pub fn function_at(functions: &[Function], address: GuestAddr) -> Option<&Function> {
    let before = functions.partition_point(|function| function.range.start <= address);
    functions[..before]
        .last()
        .filter(|function| function.range.start == address || address < function.range.end)
}

impl CodeSource for ElfImage<'_> {
    fn is_constant(&self) -> bool {
        true
    }

    fn word(&self, pc: GuestAddr) -> Option<Word> {
        let bytes = self
            .code
            .iter()
            .find_map(|(start, bytes)| bytes.get((pc - *start) as usize..)?.first_chunk())?;
        Some(Word(u32::from_le_bytes(*bytes)))
    }
}
