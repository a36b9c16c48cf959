//! `dbt cache`.

mod settings;

use std::cmp::Reverse;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use clap::ValueHint;
use indicatif::{HumanBytes, HumanDuration};
use tempfile::NamedTempFile;

use self::settings::user_settings;
pub use self::settings::{FOLDER_VARIABLE, Size, Starter, StoreOptions};
use super::{Failure, warm};
use crate::store::pack::Pack;
use crate::store::places::Location;
use crate::store::travel::{self, Moved};
use crate::store::upkeep::{self, Removed, Summary};
use crate::store::{Folder, Settings};

const EXAMPLES: &str = "\
Examples:
  dbt cache warm /usr/aarch64-linux-gnu/lib    translate a folder of libraries now
  dbt cache status
  dbt cache prune --cache-size 100M
  dbt cache export store.dbt                   and on another machine: dbt cache import store.dbt

`warm` translates for one CPU model at a time. For runs as qemu-aarch64 or through binfmt, give it
--cpu neoverse-v2.

The store is in $DBT_CACHE_DIR, or else in dbt under $XDG_CACHE_HOME or ~/.cache.
Each command first waits for any code that is being built in the background.";

/// Manage the translations that dbt keeps between runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say which stores are in use, and exit with 1 if yours is refused
    Status,
    /// Translate programs and libraries now, on all cores, so that even their first run is warm
    Warm(warm::Warm),
    /// Make a copy of dbt that carries translations into every container, for `binfmt install`
    Prepare(warm::Prepare),
    /// Show the programs and libraries in the store, the most recently used first
    List,
    /// Write the store to one file
    Export {
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Add an exported file, or another store's folder, to the store. Trust it as you would a
    /// program
    Import {
        #[arg(value_name = "FILE|DIR", value_hint = ValueHint::AnyPath)]
        source: PathBuf,
        #[command(flatten)]
        size: Size,
    },
    /// Read all of the store, remove damaged code, and exit with 1 if anything was damaged
    Verify,
    /// Remove what was least recently used until the store is within its size
    Prune(Size),
    /// Remove all that dbt has put in the store
    Clear,
}

impl Args {
    pub fn execute(self) -> Result<(), Failure> {
        match self.action {
            Action::Status => status(),
            Action::Warm(args) => args.execute(),
            Action::Prepare(args) => args.execute(),
            Action::List => list(),
            Action::Export { file } => export(&file),
            Action::Import { source, size } => import(&source, &size.settings()),
            Action::Verify => verify(),
            Action::Prune(size) => prune(size.cache_size),
            Action::Clear => prune(0),
        }
    }
}

fn path_of(settings: &Settings) -> Result<&Path, Failure> {
    let advice = format_args!("set {FOLDER_VARIABLE}, or HOME to your own");
    let none =
        || Failure::new(format_args!("there is no folder for the translation store: {advice}"));
    settings.folder.as_deref().ok_or_else(none)
}

/// Opens the user's store in order to add to it.
pub fn create(settings: &Settings) -> Result<Folder, Failure> {
    let about = Failure::about(path_of(settings)?.display());
    let is_own = |folder: &Folder| folder.is_own;
    let roots = || io::Error::other("it belongs to root, so you can only read it");
    let folder = settings.open_folder().and_then(|at| Some(at).filter(is_own).ok_or_else(roots));
    folder.and_then(|folder| upkeep::wait_for_builders(&folder).map(|_| folder)).map_err(about)
}

/// Opens the user's store, unless it has not been made yet.
pub fn open() -> Result<Option<Folder>, Failure> {
    let settings = user_settings();
    let path = path_of(&settings)?;
    match Folder::open(path).and_then(|at| upkeep::wait_for_builders(&at).map(|_| at)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).map_err(Failure::about(path.display())),
    }
}

/// A store that has not been made yet counts as an empty one.
fn on_store<T: Default>(action: impl FnOnce(&Folder) -> io::Result<T>) -> Result<T, Failure> {
    let (done, path) = (open()?.as_ref().map(action), user_settings().folder.unwrap_or_default());
    done.unwrap_or_else(|| Ok(T::default())).map_err(Failure::about(path.display()))
}

/// Writes a file under another name, and renames it when it is whole. If `path` is a symbolic link,
/// as `/dev/stdout` is, the file that it leads to is replaced and the link stays.
pub fn write_whole<T>(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&std::fs::File) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let about = || Failure::about(path.display());
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(about()(io::Error::other("not a regular file")));
    }
    let target = if path.is_symlink() { path.canonicalize() } else { path::absolute(path) };
    let target = target.map_err(about())?;
    let folder = target.with_file_name("");
    let mut builder = tempfile::Builder::new();
    let draft: NamedTempFile =
        builder.permissions(PermissionsExt::from_mode(mode)).tempfile_in(folder).map_err(about())?;
    let result = write(draft.as_file())?;
    draft.persist(target).map(|_| result).map_err(|failure| about()(failure.error))
}

/// How much a store holds. Also gives the reasons why files in it are refused.
fn describe(folder: &Folder) -> io::Result<(String, Vec<String>)> {
    let builders = upkeep::wait_for_builders(folder)?;
    let images = Vec::from_iter(upkeep::list(folder)?.into_values());
    let built = images.iter().filter(|image| image.regions > 0).count();
    let bytes = HumanBytes(images.iter().map(|image| image.bytes).sum());
    let busy = if builders > 0 { format!(", {builders} still being built") } else { String::new() };
    let text = format!("{} images, {built} with code{busy}, {bytes}", images.len());
    Ok((text, images.into_iter().filter_map(|image| image.refusal).collect()))
}

fn status() -> Result<(), Failure> {
    let (mut out, mut refusals) = (io::stdout().lock(), Vec::new());
    if let Some(path) = user_settings().folder {
        let state = match Folder::open(&path).and_then(|at| Ok((at.is_own, describe(&at)?))) {
            Ok((is_own, (contents, refused))) => {
                refusals = refused;
                let access = if is_own { "" } else { ", read-only since it belongs to root" };
                format!("in use{access}: {contents}")
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => "not made yet".into(),
            Err(error) => {
                writeln!(out, "store      {}: not used: {error}", path.display())?;
                return Err(Failure::new("the translation store is refused"));
            }
        };
        writeln!(out, "store      {}: {state}", path.display())?;
        refusals.iter().try_for_each(|refusal| writeln!(out, "  not used: {refusal}"))?;
    } else {
        writeln!(out, "store      none: set {FOLDER_VARIABLE}, or HOME to your own")?;
    }
    let purpose = "for runs through binfmt that have no store, and beside a store of root's";
    match Location::in_memory() {
        Some(memory) => {
            let (contents, _) = describe(&memory.open()?)?;
            writeln!(out, "in memory  {}: {purpose}: {contents}", memory.path().display())?;
        }
        None => writeln!(out, "in memory  none yet; it is {purpose}")?,
    }
    match Pack::of_own_file().map(|layer| layer.members()).transpose()? {
        Some(members) => {
            let bytes = HumanBytes(members.iter().map(|(_, place)| place.end - place.start).sum());
            let count = members.len();
            writeln!(
                out,
                "prepared   in this dbt, for runs through binfmt: {count} images, {bytes}"
            )?;
        }
        None => writeln!(out, "prepared   none in this dbt")?,
    }
    let refused = || Failure::new("some files of the translation store are refused");
    if refusals.is_empty() { Ok(()) } else { Err(refused()) }
}

fn export(path: &Path) -> Result<(), Failure> {
    let folder = open()?;
    let write =
        |file: &_| travel::export(folder.as_ref(), file).map_err(Failure::about(path.display()));
    let is_public = folder.as_ref().map_or(Ok(true), travel::is_public)?;
    let moved = write_whole(path, if is_public { 0o644 } else { 0o600 }, write)?;
    report("exported", &moved)
}

fn import(source: &Path, settings: &Settings) -> Result<(), Failure> {
    let moved = travel::import(source, &create(settings)?, settings.most_bytes);
    let moved = moved.map_err(Failure::about(source.display()))?;
    report("imported", &moved)?;
    let damage = || Failure::new(format_args!("{} files were not whole", moved.damaged.len()));
    if moved.damaged.is_empty() { Ok(()) } else { Err(damage()) }
}

fn report(verb: &str, Moved { files, bytes, damaged }: &Moved) -> Result<(), Failure> {
    damaged
        .iter()
        .try_for_each(|name| writeln!(io::stderr(), "dbt: {name}: damaged, and left out"))?;
    Ok(writeln!(io::stdout(), "{verb} {files} files, {}", HumanBytes(*bytes))?)
}

fn list() -> Result<(), Failure> {
    let (mut out, mut images) =
        (io::stdout().lock(), Vec::from_iter(on_store(upkeep::list)?.into_values()));
    images.sort_by_key(|image| Reverse(image.last_use));
    writeln!(out, "{:>11} {:>9} {:>9} {:>12}  IMAGE", "SIZE", "BLOCKS", "REGIONS", "LAST USE")?;
    for Summary { path, blocks, regions, bytes, last_use, .. } in &images {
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
        user_settings().folder.unwrap_or_default().display()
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
