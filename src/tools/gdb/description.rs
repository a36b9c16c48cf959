//! The target description, which tells gdb the registers of a CPU model and their types.

use crate::guest::model::{CpuModel, Feature};

/// gdb's name for each size of lane, its bits, and its floating-point type if it has one.
const LANES: [(char, usize, Option<&str>); 5] = [
    ('q', 128, None),
    ('d', 64, Some("ieee_double")),
    ('s', 32, Some("ieee_single")),
    ('h', 16, Some("ieee_half")),
    ('b', 8, None),
];

/// With no features listed, gdb assumes the general and the V registers.
pub fn xml(cpu: &CpuModel) -> String {
    let mut features = String::new();
    if cpu.has(Feature::Sve) {
        features += &feature("core", &general_registers());
        features += &feature("sve", &scalable_registers(cpu.longest_vectors.bytes() * 8));
    }
    // With these masks, gdb takes the signatures off the return addresses in a backtrace.
    if cpu.has(Feature::PAuth) {
        let masks = ["pauth_dmask", "pauth_cmask"].map(|name| register(name, 64, "uint64"));
        features += &feature("pauth", &masks.concat());
    }
    format!(
        "<target version='1.0'>\
            <architecture>aarch64</architecture><osabi>GNU/Linux</osabi>{features}\
        </target>"
    )
}

fn feature(name: &str, contents: &str) -> String {
    format!("<feature name='org.gnu.gdb.aarch64.{name}'>{contents}</feature>")
}

fn register(name: &str, bits: usize, ty: &str) -> String {
    format!("<reg name='{name}' bitsize='{bits}' type='{ty}'/>")
}

fn numbered(letter: char, count: u32, bits: usize, ty: &str) -> String {
    (0..count).map(|number| register(&format!("{letter}{number}"), bits, ty)).collect()
}

fn general_registers() -> String {
    [
        numbered('x', 31, 64, "int"),
        register("sp", 64, "data_ptr"),
        register("pc", 64, "code_ptr"),
        register("cpsr", 32, "int"),
    ]
    .concat()
}

fn scalable_registers(bits: usize) -> String {
    [
        vector_types(bits),
        format!("<vector id='predicate' type='uint8' count='{}'/>", bits / 64),
        numbered('z', 32, bits, "scalable"),
        register("fpsr", 32, "int"),
        register("fpcr", 32, "int"),
        numbered('p', 16, bits / 8, "predicate"),
        register("ffr", bits / 8, "predicate"),
        register("vg", 64, "int"),
    ]
    .concat()
}

/// Declares the union `scalable`, through which `$z0.s.f` is a register's lanes as floats.
fn vector_types(bits: usize) -> String {
    let (mut types, mut sizes) = (String::new(), String::new());
    for (size, lane_bits, float) in LANES {
        let integers = [('u', format!("uint{lane_bits}")), ('s', format!("int{lane_bits}"))];
        let (count, mut views) = (bits / lane_bits, String::new());
        for (view, lane) in float.map(|name| ('f', name.into())).into_iter().chain(integers) {
            types += &format!("<vector id='lanes_{size}{view}' type='{lane}' count='{count}'/>");
            views += &format!("<field name='{view}' type='lanes_{size}{view}'/>");
        }
        types += &format!("<union id='lanes_{size}'>{views}</union>");
        sizes += &format!("<field name='{size}' type='lanes_{size}'/>");
    }
    format!("{types}<union id='scalable'>{sizes}</union>")
}
