//! Checks every form against capstone, with every register in every place and each kind of address.

use capstone::arch::x86::ArchMode;
use capstone::prelude::*;

use super::integer::*;
use super::vector::Encodings;
use super::{Assembler, Base, Gpr, Mem, Rm, VectorForm, Xmm};
use crate::host::code::Code;
use crate::ir::Size;

const SIZES: [Size; 4] = [Size::B8, Size::H16, Size::S32, Size::D64];
const WORDS: [Size; 2] = [Size::S32, Size::D64];
const IMMEDIATE: u8 = 0x1b;

fn assemble(emit: impl FnOnce(&mut Assembler)) -> Vec<u8> {
    let (mut asm, mut code) = (Assembler::default(), Code::default());
    emit(&mut asm);
    asm.finish(&mut code);
    code.bytes[..code.literals_start as usize].to_vec()
}

/// Asserts that the code is exactly these instructions, divided by semicolons.
#[track_caller]
fn check(expected: &str, emit: impl FnOnce(&mut Assembler)) {
    thread_local! {
        static CAPSTONE: Capstone = Capstone::new().x86().mode(ArchMode::Mode64).build().unwrap();
    }
    let bytes = assemble(emit);
    CAPSTONE.with(|capstone| {
        let decoded = capstone.disasm_all(&bytes, 0).unwrap();
        let text =
            |one: &capstone::Insn| format!("{} {}", one.mnemonic().unwrap(), one.op_str().unwrap());
        let lines: Vec<_> = decoded.iter().map(|one| text(one).trim().to_owned()).collect();
        assert_eq!(lines.join("; "), expected, "{bytes:02x?}");
        assert_eq!(decoded.iter().map(|one| one.len()).sum::<usize>(), bytes.len(), "{expected}");
    });
}

fn gpr_name(size: Size, number: u8) -> String {
    let Some(stem) = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"].get(usize::from(number))
    else {
        return format!("r{number}{}", ["b", "w", "d", ""][size as usize]);
    };
    match size {
        Size::B8 => format!("{}l", stem.trim_end_matches('x')),
        _ => format!("{}{stem}", ["", "", "e", "r"][size as usize]),
    }
}

fn number(value: u64) -> String {
    if value < 10 { value.to_string() } else { format!("{value:#x}") }
}

fn address_name(mem: Mem) -> String {
    let base =
        if let Base::Reg(base) = mem.base { Some(gpr_name(Size::D64, base.0)) } else { None };
    let index = mem
        .index
        .map(|index| gpr_name(Size::D64, index.0) + ["", "*2", "*4", "*8"][usize::from(mem.scale)]);
    let registers = base.into_iter().chain(index).collect::<Vec<_>>().join(" + ");
    let sign = if mem.displacement < 0 { '-' } else { '+' };
    match mem.displacement.unsigned_abs() {
        0 => format!("[{registers}]"),
        distance => format!("[{registers} {sign} {}]", number(distance.into())),
    }
}

fn memory_name(bytes: u32, mem: Mem) -> String {
    let unit = ["byte", "word", "dword", "qword", "xmmword", "ymmword"][bytes.ilog2() as usize];
    format!("{unit} ptr {}", address_name(mem))
}

fn rm_name(size: Size, rm: Rm) -> String {
    match rm {
        Rm::Reg(number) => gpr_name(size, number),
        Rm::Mem(mem) => memory_name(size.bytes(), mem),
    }
}

/// Every base and index, and displacements on each side of every limit.
fn addresses() -> impl Iterator<Item = Mem> {
    let displacements =
        [1, -128, 127, 128, -129, 48, 254, 508, 1016, 2032, 2048, -2048, -2064, 0x1234_5678];
    let indices = (0..16).map(Gpr).filter(|index| *index != Gpr::RSP);
    (0..16)
        .map(|base| Mem::at(Gpr(base), 0))
        .chain(
            displacements
                .into_iter()
                .zip(3..)
                .map(|(distance, base)| Mem::at(Gpr(base % 16), distance)),
        )
        .chain(indices.map(|index| {
            Mem::at(Gpr(15 - index.0), i32::from(index.0 & 1) * 32).indexed(index, index.0 % 4)
        }))
        .chain([Mem::based(Base::None).indexed(Gpr::R9, 3).offset(64)])
}

/// Each r/m operand, with a register to go with it.
fn integer_operands() -> impl Iterator<Item = (Gpr, Rm)> {
    let all = (0..16).map(Rm::Reg).chain(addresses().map(Rm::Mem));
    all.zip(0u8..).map(|(rm, count)| (Gpr(count.wrapping_mul(7).wrapping_add(3) % 16), rm))
}

/// Checks an instruction in these sizes. In its text, `R` stands for the register and `M` for the
/// r/m operand.
#[track_caller]
fn check_integer(text: &str, sizes: &[Size], emit: impl Fn(&mut Assembler, Size, Gpr, Rm)) {
    for (size, (reg, rm)) in
        sizes.iter().flat_map(|size| integer_operands().map(|operands| (*size, operands)))
    {
        let expected = text.replace('R', &gpr_name(size, reg.0)).replace('M', &rm_name(size, rm));
        if !text.starts_with("lock") || matches!(rm, Rm::Mem(_)) {
            check(&expected, |asm| emit(asm, size, reg, rm));
        }
    }
}

fn mnemonic(name: &str) -> String {
    let lower = name.to_lowercase().replace("lock_", "lock ");
    lower.split('_').next().unwrap().to_owned()
}

#[test]
fn loading_forms_disassemble() {
    for (name, form) in LOADING {
        let (sizes, source): (&[Size], _) = match *name {
            "MOV" | "CRC32" => (&SIZES, None),
            "MOVSXD" => (&[Size::D64], Some(Size::S32)),
            "MOVZX_BYTE" | "MOVSX_BYTE" => (&WORDS, Some(Size::B8)),
            "MOVZX_WORD" | "MOVSX_WORD" => (&WORDS, Some(Size::H16)),
            _ => (&WORDS, None),
        };
        for (size, (reg, rm)) in
            sizes.iter().flat_map(|size| integer_operands().map(|operands| (*size, operands)))
        {
            let result = gpr_name(if *name == "CRC32" { size.max(Size::S32) } else { size }, reg.0);
            let source = match (*name, rm) {
                ("LEA", Rm::Reg(_)) => continue,
                ("LEA", Rm::Mem(mem)) => address_name(mem),
                _ => rm_name(source.unwrap_or(size), rm),
            };
            check(&format!("{} {result}, {source}", mnemonic(name)), |asm| {
                asm.op(*form, size, reg, rm)
            });
        }
    }
}

#[test]
fn storing_forms_disassemble() {
    for (name, form) in STORING {
        check_integer(&format!("{} M, R", mnemonic(name)), &SIZES, |asm, size, reg, rm| {
            asm.op(*form, size, reg, rm)
        });
    }
}

#[test]
fn unary_forms_disassemble() {
    for (name, form) in UNARY {
        let text = format!("{} M", mnemonic(name));
        match *name {
            "CALL" | "JMP" => {
                check_integer(&text, &[Size::D64], |asm, _, _, rm| asm.unary(*form, Size::S32, rm))
            }
            "PREFETCHT0" => addresses().for_each(|mem| {
                check(&text.replace('M', &memory_name(1, mem)), |asm| {
                    asm.unary(*form, Size::S32, mem)
                });
            }),
            "LOCK_CMPXCHG16B" => addresses().for_each(|mem| {
                check(&text.replace('M', &memory_name(16, mem)), |asm| {
                    asm.unary(*form, Size::D64, mem)
                });
            }),
            _ => check_integer(&text, &SIZES, |asm, size, _, rm| asm.unary(*form, size, rm)),
        }
    }
}

#[test]
fn forms_with_immediates_disassemble() {
    for (name, form) in WITH_BYTE {
        let sizes = if *name == "BT" { &SIZES[1..] } else { &SIZES };
        check_integer(&format!("{} M, 5", mnemonic(name)), sizes, |asm, size, _, rm| {
            asm.unary_imm8(*form, size, rm, 5)
        });
    }
    for (name, form) in WITH_IMMEDIATE {
        let text = format!("{} M, 0x7b", mnemonic(name));
        check_integer(&text, &SIZES, |asm, size, _, rm| asm.unary_imm(*form, size, rm, 0x7b));
    }
    check_integer("imul R, M, 0x12345", &WORDS, |asm, size, reg, rm| {
        asm.imul_imm(size, reg, rm, 0x12345)
    });
    check_integer("rorx R, M, 9", &WORDS, |asm, size, reg, rm| asm.rorx(size, reg, rm, 9));
}

#[test]
fn arithmetic_group_disassembles() {
    for alu in Alu::ALL.iter().copied() {
        let name = format!("{alu:?}").to_lowercase();
        check_integer(&format!("{name} R, M"), &SIZES, |asm, size, reg, rm| {
            asm.alu(alu, size, reg, rm)
        });
        check_integer(&format!("{name} M, R"), &SIZES, |asm, size, reg, rm| {
            asm.alu_reversed(alu, size, rm, reg)
        });
        check_integer(&format!("{name} M, 0x7f"), &SIZES, |asm, size, _, rm| {
            asm.alu_imm(alu, size, rm, 0x7f)
        });
        check_integer(&format!("{name} M, 0x80"), &SIZES, |asm, size, _, rm| {
            asm.alu_imm(alu, size, rm, 0x80)
        });
    }
}

#[test]
fn three_operand_forms_disassemble() {
    for ((name, form), extra) in BMI.iter().flat_map(|row| (0..16).map(move |extra| (row, extra))) {
        for size in WORDS {
            let operands =
                if matches!(*name, "ANDN" | "PDEP" | "PEXT") { "R, X, M" } else { "R, M, X" }
                    .replace('X', &gpr_name(size, extra));
            let emit =
                |asm: &mut Assembler, size, reg, rm| asm.bmi(*form, size, reg, rm, Gpr(extra));
            check_integer(&format!("{} {operands}", mnemonic(name)), &[size], emit);
        }
    }
}

#[test]
fn conditional_forms_disassemble() {
    for cc in Cc::ALL.iter().copied() {
        let name = format!("{cc:?}").to_lowercase();
        check_integer(&format!("cmov{name} R, M"), &WORDS, |asm, size, reg, rm| {
            asm.cmov(cc, size, reg, rm)
        });
        check_integer(&format!("set{name} M"), &[Size::B8], |asm, _, _, rm| asm.setcc(cc, rm));
        check(&format!("j{name} 0; j{name} 8"), |asm| {
            let (back, ahead) = (asm.here(), asm.label());
            asm.jump_if(cc, back);
            asm.jump_if(cc, ahead);
            asm.bind(ahead);
        });
    }
}

#[test]
fn register_only_forms_disassemble() {
    for reg in (0..16).map(Gpr) {
        let [word, whole] = WORDS.map(|size| gpr_name(size, reg.0));
        check(&format!("mov {word}, 0xfffffffe"), |asm| asm.mov_imm(reg, 0xffff_fffe));
        check(&format!("mov {whole}, 0xfffffffffffffffe"), |asm| asm.mov_imm(reg, u64::MAX - 1));
        check(&format!("movabs {whole}, 0x123456789a"), |asm| asm.mov_imm(reg, 0x12_3456_789a));
        for size in WORDS {
            let (name, other) = (gpr_name(size, reg.0), Gpr(15 - reg.0));
            check(&format!("bswap {name}"), |asm| asm.bswap(size, reg));
            check(&format!("shrd {name}, {}, 3", gpr_name(size, other.0)), |asm| {
                asm.shrd(size, reg, other, 3)
            });
        }
    }
}

#[test]
fn fixed_forms_disassemble() {
    check("cdq; cmc; cqo; lahf; ret; sahf; ud2", |asm| {
        [CDQ, CMC, CQO, LAHF, RET, SAHF, UD2].into_iter().for_each(|fixed| asm.fixed(fixed));
    });
}

#[test]
fn padding_is_one_nop() {
    let capstone = Capstone::new().x86().mode(ArchMode::Mode64).build().unwrap();
    for length in 1..16 {
        let decoded = capstone.disasm_all(&assemble(|asm| asm.nop(length)), 0).unwrap();
        assert_eq!((decoded[0].mnemonic(), decoded[0].len()), (Some("nop"), length));
    }
}

#[test]
fn branches_and_literals_reach_across_streams() {
    check("call 0xa; jmp 0xa; vpshufd xmm1, xmmword ptr [rip + 0xd], 2; jmp 0", |asm| {
        let (hot, cold) = (asm.here(), asm.label());
        asm.switch_streams();
        asm.bind(cold);
        let literal = asm.literal(1);
        asm.vector_unary_imm(super::vector::forms::VPSHUFD, Xmm(1), literal, 2);
        asm.jump(hot);
        asm.switch_streams();
        asm.branch(Branch::Call, cold);
        asm.patchable_branch(Branch::Always, cold);
    });
}

/// Checks one row of `vector_forms!`, which explains `operands`. The last of the names is EVEX's.
#[track_caller]
pub fn check_vector_form(names: &[&str], operands: &str, form: VectorForm) {
    let has_evex = matches!(form.encodings, Encodings::Both | Encodings::Evex);
    let memories = addresses().filter(|_| form.memory_bytes != 0).map(Some);
    for (memory, round) in std::iter::repeat_n(None, 32).chain(memories).zip(0u32..) {
        let (mut reg, mut vvvv, mut rm, mut immediate) = (None, 0, Rm::Reg(0), None);
        let mut evex = form.encodings == Encodings::Evex;
        let mut texts = Vec::new();
        for (operand, stride) in operands.split(' ').zip([1, 7, 13, 3]) {
            let (field, class) = operand.split_at(1);
            let number = ((round + 1) * stride % register_count(class, has_evex)) as u8;
            let mut text = register_name(class, number);
            match (field, memory) {
                ("R", _) => reg = Some(number),
                ("V", _) => vvvv = number,
                ("M", None) => rm = Rm::Reg(number),
                ("M", Some(mem)) => {
                    (rm, text) = (mem.into(), memory_name(form.memory_bytes.into(), mem))
                }
                ("S", _) => immediate = Some(number << 4),
                ("I", _) => (immediate, text) = (Some(IMMEDIATE), format!("{IMMEDIATE:#x}")),
                _ => text = "xmm0".to_owned(),
            }
            evex |= number >= 16 && !text.contains('[');
            texts.push(text);
        }
        let name = mnemonic(names[if evex { names.len() - 1 } else { 0 }]);
        check(&format!("{name} {}", texts.join(", ")), |asm| match (reg, rm) {
            (None, Rm::Reg(source)) => asm.vector_shift(form, Xmm(vvvv), Xmm(source), IMMEDIATE),
            _ => asm.encode_vector(form, reg.unwrap(), vvvv, rm, immediate),
        });
    }
}

fn register_count(class: &str, has_evex: bool) -> u32 {
    match class {
        "k" => 8,
        "x" | "y" if has_evex => 32,
        _ => 16,
    }
}

fn register_name(class: &str, number: u8) -> String {
    match class {
        "d" => gpr_name(Size::S32, number),
        "q" => gpr_name(Size::D64, number),
        "k" => format!("k{number}"),
        _ => format!("{class}mm{number}"),
    }
}

#[test]
fn masked_accesses_disassemble() {
    use super::vector::forms::{VMOVDQU8, VMOVDQU8_STORE, VPMASKMOVD, VPMASKMOVD_STORE};
    use super::vector::{Mask, Masking};
    let memory = Mem::at(Gpr::R9, 32);
    check("vpmaskmovd xmm3, xmm12, xmmword ptr [r9 + 0x20]", |asm| {
        asm.vector(VPMASKMOVD, Xmm(3), Xmm(12), memory)
    });
    check("vpmaskmovd xmmword ptr [r9 + 0x20], xmm12, xmm3", |asm| {
        asm.vector(VPMASKMOVD_STORE, Xmm(3), Xmm(12), memory)
    });
    check("vmovdqu8 xmm20 {k1} {z}, xmmword ptr [r9 + 0x20]", |asm| {
        asm.vector_masked(VMOVDQU8, Masking::Zeroing(Mask(1)), Xmm(20), Xmm(0), memory, None)
    });
    check("vmovdqu8 xmmword ptr [r9 + 0x20] {k2}, xmm2", |asm| {
        asm.vector_masked(VMOVDQU8_STORE, Masking::Merging(Mask(2)), Xmm(2), Xmm(0), memory, None)
    });
}

#[test]
fn moves_of_ah_disassemble() {
    check("mov byte ptr [rbp - 0x77], ah", |asm| asm.store_ah(Mem::at(Gpr::RBP, -0x77)));
    check("mov ah, byte ptr [rbp + 1]", |asm| asm.load_ah(Mem::at(Gpr::RBP, 1)));
}
