//! Where the translation store is, how large it may grow, and when its code is built.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{self, PathBuf};

use rustix::process::geteuid;

use crate::cli::size;
use crate::store::{Building, IfMissing, Settings};

pub const FOLDER_VARIABLE: &str = "DBT_CACHE_DIR";

#[derive(clap::Args)]
pub struct Size {
    /// How large the translation store may grow before what was least recently used is dropped
    #[arg(long, env = "DBT_CACHE_SIZE", value_name = "SIZE", default_value = "2G")]
    #[arg(value_parser = size::parse)]
    pub cache_size: u64,
}

#[derive(clap::Args)]
pub struct StoreOptions {
    #[command(flatten)]
    size: Size,

    /// When stored code is built from what a run has counted
    #[arg(long, env = "DBT_CACHE_BUILD", value_name = "WHEN", value_enum, default_value = "auto")]
    cache_build: BuildTime,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BuildTime {
    Auto,
    AtExit,
    Never,
}

/// Who started this dbt to run a guest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Starter {
    User,
    /// Another dbt, whose guest called exec.
    Guest,
    /// binfmt_misc.
    Kernel,
}

impl Size {
    /// The settings of a command that writes to the store.
    pub fn settings(&self) -> Settings {
        Settings { most_bytes: self.cache_size, ..user_settings() }
    }
}

impl StoreOptions {
    /// The settings of a run that the user started.
    pub fn settings(&self, may_write: bool) -> Settings {
        let building = match self.cache_build {
            BuildTime::Auto => Building::InBackground,
            BuildTime::AtExit => Building::Always,
            BuildTime::Never => Building::Never,
        };
        Settings { may_write, building, ..self.size.settings() }
    }
}

impl Starter {
    /// Fits a run's settings to the way that it was started.
    pub fn adapt(self, settings: &mut Settings) {
        // A builder that outlived the run could become the child of a guest further up, or keep a
        // container's root from being unmounted. And it would die with a namespace's first process.
        let may_outlive = || self == Self::User && std::process::id() != 1;
        if settings.building == Building::InBackground && !may_outlive() {
            settings.building = Building::WhenWorthWaiting;
        }
        settings.is_interpreter = self == Self::Kernel;
        if settings.is_interpreter && variable(FOLDER_VARIABLE).is_none() {
            settings.if_missing = IfMissing::Leave;
        }
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn user_settings() -> Settings {
    let (named, is_root) = (variable(FOLDER_VARIABLE), geteuid().is_root());
    // `sudo` may keep a user's HOME, where a store of root's would be in the way of the user's own.
    let is_usable = |home: &PathBuf| home.metadata().is_ok_and(|home| !is_root || home.uid() == 0);
    let home = || variable("HOME").filter(|home| home.is_absolute() && is_usable(home));
    let caches = || variable("XDG_CACHE_HOME").filter(|caches| caches.is_absolute());
    let usual = || Some(caches().or_else(|| Some(home()?.join(".cache")))?.join("dbt"));
    let is_for_all = is_root && named.is_some();
    Settings {
        folder: named.map_or_else(usual, |named| path::absolute(named).ok()),
        if_missing: if is_for_all { IfMissing::MakePublic } else { IfMissing::MakePrivate },
        is_interpreter: false,
        may_write: true,
        most_bytes: u64::MAX,
        building: Building::Never,
    }
}
