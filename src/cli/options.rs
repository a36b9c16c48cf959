//! The settings of a run. Each has an option and a `DBT_*` variable, and the option wins.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use clap::builder::{FalseyValueParser, PossibleValuesParser, TypedValueParser};

use super::cache::StoreOptions;
use super::checks::CheckOptions;
use super::{Failure, size};
use crate::engine::{Settings, Tiers};
use crate::guest::model::{CpuModel, MODELS};
use crate::guest::scalable::VectorLength;
use crate::linux::{AddressBits, Debugger, InheritedSession, Observers};
use crate::regalloc::Policy;
use crate::tools::gdb::{self, Gdb};
use crate::tools::perf_map;
use crate::tools::strace::Strace;
use crate::tools::{crash, descriptor};
use crate::translate;

// What the guest is told about its system.
#[derive(clap::Args)]
#[command(next_help_heading = "System")]
pub struct SystemOptions {
    /// Look for the dynamic loader, libraries and other absolute paths in DIR first
    #[arg(short = 'L', long, env = "DBT_SYSROOT", value_name = "DIR")]
    #[arg(value_hint = ValueHint::DirPath)]
    pub sysroot: Option<PathBuf>,

    /// The kernel release that uname reports
    #[arg(long, env = "DBT_KERNEL_RELEASE", value_name = "TEXT")]
    pub kernel_release: Option<String>,

    /// The stack's size limit, in place of `ulimit -s`
    #[arg(long, env = "DBT_STACK_SIZE", value_name = "SIZE", value_parser = size::parse)]
    pub stack_size: Option<u64>,

    /// The size of a page of memory: 4K, 16K or 64K [default: this machine's]
    #[arg(long, env = "DBT_PAGE_SIZE", value_name = "SIZE", value_parser = size::parse_page)]
    pub page_size: Option<u64>,

    /// The size of the address space, for a race detector that dbt does not recognise
    #[arg(long, env = "DBT_ADDRESS_BITS", value_name = "BITS", value_enum)]
    pub address_bits: Option<AddressBits>,
}

// The settings that change translated code. `dump` and `cache warm` take these too.
#[derive(clap::Args)]
#[command(next_help_heading = "Translation")]
pub struct TranslationOptions {
    /// The CPU that the guest sees
    #[arg(long, env = "DBT_CPU", value_name = "MODEL", default_value = CpuModel::DEFAULT.name)]
    #[arg(value_parser = cpu_model())]
    cpu: &'static CpuModel,

    /// The length of SVE's vectors when the program starts: 128, 256, 512, 1024 or 2048
    #[arg(long, env = "DBT_SVE_BITS", value_name = "BITS", value_parser = vector_length)]
    sve_bits: Option<VectorLength>,

    /// The longest SVE vectors that the program can ask for
    #[arg(long, env = "DBT_SVE_MAX_BITS", value_name = "BITS", value_parser = vector_length)]
    sve_max_bits: Option<VectorLength>,

    /// Which value gives up its host register when none is free
    #[arg(
        long,
        env = "DBT_REGALLOC",
        value_name = "POLICY",
        value_enum,
        default_value = "last-use"
    )]
    pub regalloc: Policy,

    /// Make --stats count the spills and fills that are executed, which slows the guest
    #[arg(long, env = "DBT_COUNT_SPILLS", value_parser = FalseyValueParser::new())]
    count_spills: bool,

    /// Limit the host CPU features that translated code uses
    #[arg(long, env = "DBT_HOST_FEATURES", value_name = "LIST")]
    pub host_features: Option<String>,
    #[command(flatten)]
    pub checking: CheckOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineOptions {
    /// Room for translated code, which is flushed when it is full
    #[arg(long, env = "DBT_CODE_CACHE_SIZE", value_name = "SIZE", default_value = "256M")]
    #[arg(value_parser = size::parse)]
    code_cache_size: u64,

    /// How often a block runs before it is translated again as part of a larger region
    #[arg(long, env = "DBT_HOT_THRESHOLD", value_name = "COUNT", default_value = "1000")]
    hot_threshold: u32,

    /// Which tiers translate the code that the store lacks
    #[arg(long, env = "DBT_TIERS", value_name = "TIERS", default_value = "both")]
    tiers: Tiers,

    /// At exit, print what was translated and how long it took
    #[arg(long, env = "DBT_STATS", value_parser = FalseyValueParser::new())]
    stats: bool,

    /// Name translated code for perf, in /tmp/perf-PID.map
    #[arg(long, env = "DBT_PERF_MAP", value_parser = FalseyValueParser::new())]
    perf_map: bool,

    /// Whether to use translations from earlier runs, and to keep this run's
    #[arg(long, env = "DBT_CACHE", value_name = "MODE", value_enum, default_value = "on")]
    cache: CacheMode,

    #[command(flatten)]
    store: StoreOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum CacheMode {
    On,
    Off,
    ReadOnly,
}

fn vector_length(bits: &str) -> Result<VectorLength, &'static str> {
    let bits = bits.parse().ok().filter(|bits: &usize| bits.is_multiple_of(8));
    bits.and_then(|bits| VectorLength::of_bytes(bits / 8))
        .ok_or("expected 128, 256, 512, 1024 or 2048")
}

impl TranslationOptions {
    fn cpu(&self) -> &'static CpuModel {
        self.cpu.with_lengths(self.sve_bits, self.sve_max_bits).with_checks(self.checking.checks())
    }
}

impl From<TranslationOptions> for translate::Options {
    fn from(options: TranslationOptions) -> Self {
        Self {
            cpu: options.cpu(),
            policy: options.regalloc,
            host_features: options.host_features,
            counts_spills: options.count_spills,
        }
    }
}

impl EngineOptions {
    pub fn settings(self, translation: TranslationOptions) -> Settings {
        // A loop of the first tier must leave translated code in time, to perform delayed stores.
        let needs_optimizer = translation.checking.checks().weak_memory.is_some();
        Settings {
            translation: translation.into(),
            code_cache_bytes: self.code_cache_size as usize,
            hot_threshold: self.hot_threshold,
            tiers: if needs_optimizer && self.tiers == Tiers::First {
                Tiers::Both
            } else {
                self.tiers
            },
            perf_map: self.perf_map.then_some(perf_map::write),
            stats: self.stats.then(own_stderr).flatten(),
            store: (self.cache != CacheMode::Off)
                .then(|| self.store.settings(self.cache == CacheMode::On)),
        }
    }
}

/// A copy of stderr for `--stats`, since many programs close the original as they exit.
fn own_stderr() -> Option<&'static File> {
    Some(Box::leak(Box::new(descriptor::out_of_the_way(io::stderr()).ok()?.into())))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Debugging")]
pub struct DebugOptions {
    /// Wait for gdb on a loopback PORT, on ADDRESS:PORT or on a Unix socket; with ",suspend=n"
    /// after it, run until gdb connects
    #[arg(long, env = "DBT_GDB", value_name = "PORT|SOCKET")]
    gdb: Option<gdb::Options>,

    /// Print syscalls and signals to stderr
    #[arg(long, env = "DBT_STRACE", value_parser = FalseyValueParser::new())]
    strace: bool,

    /// Append syscalls and signals to FILE
    #[arg(long, env = "DBT_STRACE_FILE", value_name = "FILE", value_hint = ValueHint::FilePath)]
    strace_file: Option<PathBuf>,

    /// What to print when the guest dies of a fault or aborts
    #[arg(
        long,
        env = "DBT_CRASH_REPORT",
        value_name = "DETAIL",
        value_enum,
        default_value = "full"
    )]
    crash_report: crash::Detail,
}

impl DebugOptions {
    pub fn observers(self, inherited: Option<InheritedSession>) -> Result<Observers, Failure> {
        let mut observers = Observers {
            crash_reporter: Some(self.crash_report.reporter()),
            ..Observers::default()
        };
        if self.strace || self.strace_file.is_some() {
            let file = self.strace_file.as_deref();
            let strace = Strace::new(file)
                .map_err(Failure::about(file.unwrap_or(Path::new("stderr")).display()))?;
            observers.descriptors.push(strace.descriptor());
            observers.tracer = Some(Box::leak(Box::new(strace)));
        }
        let listen = |options: gdb::Options| {
            let failure = Failure::about(format!("cannot listen for gdb on {}", options.endpoint));
            Gdb::listen(options).map_err(failure)
        };
        let gdb = inherited.and_then(Gdb::inherit).map(Ok).or_else(|| self.gdb.map(listen));
        if let Some(gdb) = gdb.transpose()? {
            observers.descriptors.push(gdb.descriptor());
            observers.debugger = Some(Box::leak(Box::new(gdb)));
        }
        Ok(observers)
    }
}

pub fn cpu_model() -> impl TypedValueParser<Value = &'static CpuModel> {
    PossibleValuesParser::new(MODELS.iter().map(|model| model.name))
        .try_map(|name| CpuModel::named(&name).ok_or("no such model"))
}
