//! `dbt cache`, and where the translation store is.

use std::cmp::Reverse;
use std::env;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{self, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use indicatif::{HumanBytes, HumanDuration};

use super::{Failure, size, warm};
use crate::store::upkeep::{self, Removed, Summary};
use crate::store::{self, Folder};

pub const FOLDER_VARIABLE: &str = "DBT_CACHE_DIR";

#[derive(clap::Args)]
pub struct StoreOptions {
    /// How large the translation store may grow before what was least recently used is dropped
    #[arg(long, env = "DBT_CACHE_SIZE", value_name = "SIZE", default_value = "2G", value_parser = size::parse)]
    cache_size: u64,
}

impl StoreOptions {
    pub fn settings(&self, may_write: bool) -> Option<store::Settings> {
        Some(store::Settings { folder: folder()?, may_write, most_bytes: self.cache_size })
    }
}

fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(named) = variable(FOLDER_VARIABLE) {
        return path::absolute(named).ok();
    }
    // `sudo` may keep a user's HOME, where a store of root's would be in the way of that user's own.
    // SAFETY: geteuid has no preconditions.
    let is_root = unsafe { libc::geteuid() } == 0;
    let is_usable = |home: &PathBuf| home.metadata().is_ok_and(|home| !is_root || home.uid() == 0);
    let in_home = || {
        Some(variable("HOME").filter(|home| home.is_absolute() && is_usable(home))?.join(".cache"))
    };
    Some(
        variable("XDG_CACHE_HOME")
            .filter(|cache| cache.is_absolute())
            .or_else(in_home)?
            .join("dbt"),
    )
}

const EXAMPLES: &str = "\
Examples:
  dbt cache warm /usr/aarch64-linux-gnu/lib    translate a folder of libraries now
  dbt cache list
  dbt cache prune --cache-size 100M

The store is in $DBT_CACHE_DIR, or else in dbt under $XDG_CACHE_HOME or ~/.cache.";

/// Manage the translations that dbt keeps between runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Warm(warm::Args),
    /// Show the programs and libraries in the store, the most recently used first
    List,
    /// Read all of the store, remove damaged code, and exit with 1 if anything was damaged
    Verify,
    /// Remove what was least recently used until the store is within its size
    Prune(StoreOptions),
    /// Remove all that dbt has put in the store
    Clear,
}

impl Args {
    pub fn execute(self) -> Result<(), Failure> {
        match self.action {
            Action::Warm(args) => args.execute(),
            Action::List => list(),
            Action::Verify => verify(),
            Action::Prune(options) => prune(options.cache_size),
            Action::Clear => prune(0),
        }
    }
}

pub fn no_folder() -> Failure {
    Failure::new(format_args!(
        "there is no folder for the translation store: set {FOLDER_VARIABLE}, or HOME to your own"
    ))
}

/// A store that has not been made yet counts as an empty one.
fn on_store<T: Default>(action: impl FnOnce(&Folder) -> io::Result<T>) -> Result<T, Failure> {
    let path = folder().ok_or_else(no_folder)?;
    match Folder::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        opened => opened.and_then(|folder| action(&folder)).map_err(Failure::about(path.display())),
    }
}

fn list() -> Result<(), Failure> {
    let (mut out, mut images) =
        (io::stdout().lock(), Vec::from_iter(on_store(upkeep::list)?.into_values()));
    images.sort_by_key(|image| Reverse(image.last_use));
    writeln!(out, "{:>11} {:>9} {:>9} {:>12}  IMAGE", "SIZE", "BLOCKS", "REGIONS", "LAST USE")?;
    for Summary { path, blocks, regions, bytes, last_use } in &images {
        let age = (UNIX_EPOCH + Duration::from_secs(last_use.max(&0).cast_unsigned()))
            .elapsed()
            .unwrap_or_default();
        let (size, age) = (HumanBytes(*bytes).to_string(), format!("{:#} ago", HumanDuration(age)));
        writeln!(out, "{size:>11} {blocks:>9} {regions:>9} {age:>12}  {}", path.escape_debug())?;
    }
    let total = HumanBytes(images.iter().map(|image| image.bytes).sum());
    Ok(writeln!(
        out,
        "{} images, {total}, in {}",
        images.len(),
        folder().unwrap_or_default().display()
    )?)
}

fn verify() -> Result<(), Failure> {
    let files = on_store(upkeep::verify)?;
    let faults: Vec<_> =
        files.iter().filter_map(|(name, result)| Some((name, result.as_ref().err()?))).collect();
    faults.iter().try_for_each(|(name, fault)| writeln!(io::stdout(), "{name}: {fault}"))?;
    match faults.len() {
        0 => Ok(writeln!(io::stdout(), "{} files are whole", files.len())?),
        count => Err(Failure::new(format_args!("{count} of {} files were not whole", files.len()))),
    }
}

fn prune(limit: u64) -> Result<(), Failure> {
    let Removed { files, bytes } = on_store(|folder| upkeep::prune(folder, limit))?;
    Ok(writeln!(io::stdout(), "removed {files} files, {}", HumanBytes(bytes))?)
}
