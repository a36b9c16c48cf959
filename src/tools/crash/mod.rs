//! What dbt says when a guest dies of a fault or aborts.

mod backtrace;
mod rules;

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};

use super::symbols::Symbols;
use super::{disassemble, names};
use crate::address::GuestAddr;
use crate::engine::StaleRegisters;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::decode::{Word, extension_of};
use crate::guest::model::CpuModel;
use crate::guest::state::CpuState;
use crate::ir::GuestReg;
use crate::linux::{self, CrashReporter, Rule, SigInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Detail {
    /// The fault, the instruction, the registers and a backtrace
    Full,
    /// One line with the fault and the instruction
    Brief,
    /// Nothing
    Off,
}

impl Detail {
    pub fn reporter(self) -> &'static dyn CrashReporter {
        match self {
            Self::Full => &Self::Full,
            Self::Brief => &Self::Brief,
            Self::Off => &Self::Off,
        }
    }

    fn describe(
        self,
        text: &mut String,
        info: &SigInfo,
        state: &CpuState,
        stale: StaleRegisters,
        cpu: &CpuModel,
    ) -> fmt::Result {
        if self != Self::Off {
            headline(text, info, state, cpu)?;
        }
        if self == Self::Full {
            registers(text, state, stale)?;
            let mut known = state.clone();
            if stale.has_x(GuestReg::LINK.number()) {
                known.set(GuestReg::LINK, 0);
            }
            frames(text, &known)?;
        }
        Ok(())
    }
}

impl CrashReporter for Detail {
    fn report(&self, info: &SigInfo, state: &CpuState, stale: StaleRegisters, cpu: &CpuModel) {
        let mut text = String::new();
        // A single write keeps other processes' output from splitting the report.
        if self.describe(&mut text, info, state, stale, cpu).is_ok() {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }

    fn report_rule(&self, pc: GuestAddr, rule: Rule) {
        let _ = io::stderr().write_all(rules::describe(pc, rule).as_bytes());
    }
}

fn headline(text: &mut String, info: &SigInfo, state: &CpuState, cpu: &CpuModel) -> fmt::Result {
    let program = linux::executable_path();
    write!(
        text,
        "dbt: {}: {}",
        program.to_string_lossy().escape_debug(),
        names::signal(info.signal)
    )?;
    let has_missed_pad = info.signal == libc::SIGILL && state.branch_kind().is_some();
    match names::fault(info) {
        Some(_) if has_missed_pad => write!(text, " (indirect branch to no landing pad)")?,
        Some(cause) if info.address() == state.pc => write!(text, " ({cause})")?,
        Some(cause) => write!(text, " ({cause}: {})", info.address())?,
        None if info.signal == libc::SIGABRT => write!(text, " (aborted)")?,
        None => {}
    }
    write!(text, " at {}", instruction_at(state.pc))?;
    let extension = linux::peek_value(state.pc).and_then(|word| extension_of(Word(word)));
    let lacking = extension.filter(|(feature, _)| !cpu.has(*feature));
    if let Some((feature, model)) = lacking.filter(|_| info.signal == libc::SIGILL) {
        let (name, model) = (format!("{feature:?}").to_uppercase(), model.name);
        write!(text, " (needs {name}: try --cpu {model})")?;
    }
    writeln!(text)
}

/// The pc, and as much as is known of the instruction there: its word, and then its text.
fn instruction_at(pc: GuestAddr) -> String {
    let mut text = format!("pc {pc}");
    if let Some(word) = linux::peek_value(pc).filter(|_| pc.0.is_multiple_of(INSTRUCTION_BYTES)) {
        text += &format!(": {word:08x}");
        text.extend(disassemble::guest_instruction(word, pc).map(|known| format!("  {known}")));
    }
    text
}

fn registers(text: &mut String, state: &CpuState, stale: StaleRegisters) -> fmt::Result {
    const PER_LINE: usize = 4;
    let numbered = state
        .x
        .iter()
        .enumerate()
        .map(|(number, &value)| (format!("x{number}"), value, stale.has_x(number)));
    let named = [
        ("sp", state.sp),
        ("nzcv", state.nzcv),
        ("fpcr", state.fpcr),
        ("fpsr", state.fpsr),
        ("tls", state.tpidr),
    ];
    let all: Vec<_> = numbered
        .chain(named.map(|(name, value)| (name.into(), value, name == "nzcv" && stale.has_flags())))
        .collect();
    for line in all.chunks(PER_LINE) {
        for (name, value, is_stale) in line {
            match is_stale {
                true => write!(text, "{name:>6} {:>16}", "optimized out")?,
                false => write!(text, "{name:>6} {value:016x}")?,
            }
        }
        writeln!(text)?;
    }
    Ok(())
}

fn frames(text: &mut String, state: &CpuState) -> fmt::Result {
    let symbols = Symbols::new(linux::images());
    writeln!(text, "backtrace:")?;
    for (depth, address) in backtrace::walk(state, &symbols).into_iter().enumerate() {
        write!(text, "{:>6} {:016x}", format!("#{depth}"), address.0)?;
        if let Some(place) = symbols.locate(address) {
            write!(text, "  {place}")?;
        }
        writeln!(text)?;
    }
    Ok(())
}
