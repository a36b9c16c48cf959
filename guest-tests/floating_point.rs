//! Results and FPSR flags in every FPCR mode, against the architecture and against QEMU.

use std::fmt::Write;

use crate::harness::{Build, Run, dbt_runner, guest};

/// A way to write registers, and the size of their lanes.
#[derive(Clone, Copy)]
struct Shape(&'static str, u32);

const SCALARS: [Shape; 3] = [Shape("h#", 16), Shape("s#", 32), Shape("d#", 64)];
const VECTORS: [Shape; 5] = [
    Shape("v#.4h", 16),
    Shape("v#.8h", 16),
    Shape("v#.2s", 32),
    Shape("v#.4s", 32),
    Shape("v#.2d", 64),
];
const CONVERSIONS: &str = "fcvtzs fcvtzu fcvtas fcvtau fcvtns fcvtmu fcvtps fcvtpu";

/// The source of a guest built on `cases.h`.
struct Cases(String);

impl Cases {
    fn new() -> Self {
        Self("#include \"cases.h\"\n".into())
    }

    /// In the text, `$2` is register 2 in that shape.
    fn add(&mut self, Shape(register, bits): Shape, text: &str) {
        let name = |text: String, number| {
            text.replace(&format!("${number}"), &register.replace('#', number))
        };
        let text = ["0", "1", "2", "3", "4", "5"].into_iter().fold(text.into(), name);
        writeln!(self.0, r#"asm("case {bits}, \"{text}\"");"#).unwrap();
    }

    fn each(&mut self, shapes: &[Shape], mnemonics: &str, operands: &str) {
        for shape in shapes {
            mnemonics
                .split(' ')
                .for_each(|mnemonic| self.add(*shape, &format!("{mnemonic} {operands}")));
        }
    }

    fn agree_with_qemu(self, name: &str) {
        self.agree_with_qemu_under(name, &[&[]]);
    }

    /// Only hot code has its own routines for NaNs, and each host level checks for them its own
    /// way.
    fn agree_with_qemu_in_hot_code(self, name: &str) {
        let hot = ("DBT_HOT_THRESHOLD", "150");
        let floor = if dbt_runner().is_empty() && cfg!(target_arch = "x86_64") {
            "x86-64-v3"
        } else {
            "baseline"
        };
        self.agree_with_qemu_under(name, &[&[hot], &[hot, ("DBT_HOST_FEATURES", floor)]]);
    }

    fn agree_with_qemu_under(self, name: &str, settings: &[&[(&str, &str)]]) {
        let program = Build::text(&format!("float/{name}.c"), self.0.as_str()).finish();
        let expected = Run::qemu(&program).jailed().finish().stdout;
        assert_eq!(expected.lines().count(), self.0.lines().count() - 1);
        for variables in settings {
            let run = Run::dbt(&program).jailed();
            let run = variables.iter().fold(run, |run, (name, value)| run.env(name, value));
            let outcome = run.finish();
            let wrong: Vec<_> =
                expected.lines().filter(|line| !outcome.stdout.contains(line)).collect();
            let (program, errors) = (program.display(), &outcome.stderr);
            assert!(
                wrong.is_empty(),
                "{program} differs in {wrong:#?} under {variables:?}\n{errors}"
            );
        }
    }
}

fn all_shapes() -> Vec<Shape> {
    [&SCALARS[..], &VECTORS].concat()
}

#[test]
fn known_answers() {
    let program = guest("float/known_answers.c");
    assert_eq!(Run::dbt(program).finish().stdout, "done\n");
}

#[test]
fn arithmetic_and_compares() {
    let (mut cases, all) = (Cases::new(), all_shapes());
    cases.each(
        &all,
        "fadd fsub fmul fdiv fmax fminnm fcmeq fcmge facgt frecps frsqrts fmulx",
        "$0, $1, $2",
    );
    cases.each(&all, "fsqrt fneg fabs frecpe frsqrte", "$1, $1");
    cases.each(&VECTORS, "fmla fmls faddp fmaxp", "$0, $1, $2");
    cases.each(&SCALARS, "fmadd fmsub fnmadd fnmsub", "$0, $1, $2, $3");
    cases.each(&SCALARS, "fcmp fcmpe", "$1, $2");
    cases.each(&SCALARS, "fccmp fccmpe", "$1, $2, #9, gt");
    for condition in "eq ne cs cc mi pl vs vc hi ls ge lt gt le".split(' ') {
        cases.add(
            SCALARS[1],
            &format!("fcsel $3, $4, $3, {condition}; fcmp $1, $2; fcsel $0, $0, $2, {condition}"),
        );
    }
    cases.agree_with_qemu_in_hot_code("arithmetic");
}

#[test]
fn roundings_and_conversions() {
    let (mut cases, all) = (Cases::new(), all_shapes());
    cases.each(&all, "frinta frintn frintm frintp frintz frintx frinti scvtf ucvtf", "$1, $1");
    cases.each(&all, CONVERSIONS, "$0, $1");
    cases.each(&all, "scvtf ucvtf fcvtzu", "$0, $1, #7");
    for integer in ["w9", "x9"] {
        cases.each(&SCALARS, CONVERSIONS, &format!("{integer}, $1"));
        cases.each(&SCALARS, "fcvtzs fcvtzu", &format!("{integer}, $1, #31"));
        cases.each(&SCALARS, "scvtf ucvtf", &format!("$0, {integer}"));
        cases.each(&SCALARS, "scvtf ucvtf", &format!("$0, {integer}, #32"));
    }
    for (from, to) in SCALARS
        .into_iter()
        .flat_map(|from| SCALARS.map(|to| (from, to)))
        .filter(|(a, b)| a.1 != b.1)
    {
        cases.add(from, &format!("fcvt {}, $1", to.0.replace('#', "1")));
    }
    let [four_halves, _, two_singles, singles, doubles] = VECTORS;
    cases.add(four_halves, "fcvtl v0.4s, $1");
    cases.add(two_singles, "fcvtl v0.2d, $1");
    cases.add(singles, "fcvtn v0.4h, $1");
    cases.each(&[doubles], "fcvtn fcvtxn", "v0.2s, $1");
    cases.agree_with_qemu("conversions");
}

/// Few registers make operations overwrite their own and one another's inputs, which a shared NaN
/// check must undo.
#[test]
fn random_runs_of_arithmetic() {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let (mut cases, shapes) = (Cases::new(), [&SCALARS[1..], &VECTORS[2..]].concat());
    for _ in 0..200 {
        let (shape, registers) = (shapes[below(shapes.len())], 2 + below(5));
        let is_vector = shape.0.contains('.');
        let fused: &[_] =
            if is_vector { &[("fmla", 3), ("fmls", 3)] } else { &[("fmadd", 4), ("fnmsub", 4)] };
        let mnemonics = [
            &[("fadd", 3), ("fsub", 3), ("fmul", 3), ("fdiv", 3), ("fsqrt", 2), ("fneg", 2)],
            fused,
        ]
        .concat();
        let lines = (0..2 + below(14)).map(|_| match below(24) {
            0 => "add x9, x9, x9, lsr #3".into(),
            2 if !is_vector => format!("fcmp ${}, ${}", below(registers), below(registers)),
            3 if !is_vector => format!("fcvtzs x9, ${}", below(registers)),
            4 => format!("fcvtzu ${}, ${}", below(registers), below(registers)),
            5 => "cinc x9, x9, mi".into(),
            6..9 => {
                let (lane, index) = if shape.1 == 64 { ('d', below(2)) } else { ('s', below(4)) };
                let [to, first, second] = [(); 3].map(|()| below(registers));
                format!("{} ${to}, ${first}, v{second}.{lane}[{index}]", ["fmla", "fmul"][below(2)])
            }
            10 => "adr x10, 1f; eor x10, x10, x9; eor x10, x10, x9; br x10; 1:".into(),
            9 => format!("fmov ${}, #{}.5", below(registers), below(3)),
            1 => format!("mov v{}.16b, v{}.16b", below(registers), below(registers)),
            _ => {
                let (mnemonic, count) = mnemonics[below(mnemonics.len())];
                let operands: Vec<_> =
                    (0..count).map(|_| format!("${}", below(registers))).collect();
                format!("{mnemonic} {}", operands.join(", "))
            }
        });
        cases.add(shape, &lines.collect::<Vec<String>>().join("; "));
    }
    cases.agree_with_qemu_in_hot_code("runs");
}
