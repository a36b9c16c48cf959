//! The options of the checking modes.

use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};

use clap::builder::{FalseyValueParser, TypedValueParser};
use clap::parser::ValueSource;

use crate::guest::model::{Checks, Seed};

/// The option's value if it is given none.
const RANDOM: &str = "random";

#[derive(clap::Args)]
#[command(next_help_heading = "Checking")]
pub struct CheckOptions {
    /// Fault on a misaligned sp, and report code that was changed with no cache flush
    #[arg(long, env = "DBT_STRICT", value_parser = FalseyValueParser::new())]
    strict: bool,
    /// Reorder loads and stores as Arm allows, by choices that follow from SEED
    #[arg(long, env = "DBT_WEAK_MEMORY", value_name = "SEED", value_parser = SettingParser)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = RANDOM)]
    weak_memory: Option<Setting>,
}

/// The seed, unless the mode is off.
#[derive(Clone, Copy)]
struct Setting(Option<Seed>);

#[derive(Clone)]
struct SettingParser;

impl TypedValueParser for SettingParser {
    type Value = Setting;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<Setting, clap::Error> {
        parse.parse_ref(command, arg, value)
    }

    /// A variable that is `0` is off, as that of any switch is.
    fn parse_ref_(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
        source: ValueSource,
    ) -> Result<Setting, clap::Error> {
        let is_off = source == ValueSource::EnvVariable && value == "0";
        if is_off { Ok(Setting(None)) } else { self.parse_ref(command, arg, value) }
    }
}

/// After an exec the seed is followed by `@` and the id of the process that was first given it.
fn parse(text: &str) -> Result<Setting, &'static str> {
    const EXPECTED: &str = "expected a number, on or off";
    let (number, owner) = text.split_once('@').map_or((text, None), |(seed, id)| (seed, Some(id)));
    let number = match number.to_lowercase().as_str() {
        "off" | "no" | "false" => return Ok(Setting(None)),
        RANDOM | "on" | "yes" | "true" => u64::from(RandomState::new().hash_one(()) as u32).max(1),
        digits => digits.parse().or(Err(EXPECTED))?,
    };
    let owner = owner.map_or(Ok(std::process::id()), str::parse).or(Err(EXPECTED))?;
    Ok(Setting(Some(Seed { number, owner })))
}

impl CheckOptions {
    pub fn checks(&self) -> Checks {
        Checks { is_strict: self.strict, weak_memory: self.weak_memory.and_then(|seed| seed.0) }
    }

    /// The option that gives the next dbt the same seed. It overrides the user's own spelling.
    pub fn inherited_seed(&self) -> Option<CString> {
        let value = match self.weak_memory?.0 {
            Some(Seed { number, owner }) => format!("{number}@{owner}"),
            None => "off".into(),
        };
        CString::new(format!("--weak-memory={value}")).ok()
    }
}
