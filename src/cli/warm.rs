//! `dbt cache warm` and `dbt cache prepare`, which translate whole files ahead of time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::fs::{PROC_SUPER_MAGIC, statfs};

use super::Failure;
use super::cache::{self, Size};
use super::options::TranslationOptions;
use crate::guest::model::CpuModel;
use crate::host::{Backend, NativeBackend};
use crate::linux;
use crate::store::pack::{self, Pack};
use crate::store::{self, Settings, Store};
use crate::translate::Options;

#[derive(clap::Args)]
struct Inputs {
    /// AArch64 programs or libraries, with the libraries that they name, or folders to search for
    /// such files
    #[arg(required = true, value_name = "PROGRAM|DIR")]
    paths: Vec<PathBuf>,

    /// Look for the libraries of each PROGRAM in DIR first
    #[arg(short = 'L', long, env = "DBT_SYSROOT", value_name = "DIR")]
    #[arg(value_hint = ValueHint::DirPath)]
    sysroot: Option<PathBuf>,

    #[command(flatten)]
    size: Size,

    #[command(flatten)]
    translation: TranslationOptions,
}

#[derive(clap::Args)]
pub struct Warm {
    #[command(flatten)]
    inputs: Inputs,
}

// A layer serves runs through binfmt_misc, so it has their default CPU.
#[derive(clap::Args)]
#[command(mut_arg("cpu", |cpu| cpu.default_value(CpuModel::NEWEST_CORE.name)))]
pub struct Prepare {
    /// Where to write the copy of dbt
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: PathBuf,

    #[command(flatten)]
    inputs: Inputs,
}

/// A file with code, and how many bytes of it.
type Found = (PathBuf, u64);

impl Warm {
    pub fn execute(self) -> Result<(), Failure> {
        let (found, settings) = (self.inputs.find()?, self.inputs.size.settings());
        let folder = cache::create(&settings)?;
        let (most_bytes, store) = (settings.most_bytes, self.inputs.store(settings)?);
        let tally = translate_each(&found, |file| store.warm(&folder, file))?;
        store::upkeep::prune(&folder, most_bytes)?;
        tally.report()
    }
}

impl Prepare {
    pub fn execute(self) -> Result<(), Failure> {
        if Pack::of_own_file().is_some() {
            return Err(Failure::new("this dbt has a prepared layer already; use the plain one"));
        }
        let (found, settings) = (self.inputs.find()?, self.inputs.size.settings());
        // The user's store only adds real counts to the guesses.
        let profiles = settings.folder.is_some().then(cache::open).transpose()?.flatten();
        let (store, about) =
            (self.inputs.store(settings)?, || Failure::about(self.output.display()));
        let write = |mut copy: &File| {
            io::copy(&mut File::open(std::env::current_exe()?)?, &mut copy).map_err(about())?;
            let mut layer = pack::Writer::new(copy);
            let add = |file: &File| store.prepare(&mut layer, profiles.as_ref(), file);
            let tally = translate_each(&found, add)?;
            // Runs map the layer without checking it.
            layer.finish().and_then(|()| copy.sync_all()).map(|()| tally).map_err(about())
        };
        cache::write_whole(&self.output, 0o755, write)?.report()
    }
}

impl Inputs {
    fn find(&self) -> Result<Vec<Found>, Failure> {
        let mut found = Vec::new();
        for path in &self.paths {
            let path = &linux::file_in_sysroot(path, self.sysroot.as_deref());
            let first = found.len();
            search(path, &mut found).map_err(Failure::about(format!("{path:?}")))?;
            // Under a sysroot, the programs of a folder such as its `bin` bring their libraries
            // too.
            let follows = self.sysroot.is_some() || !path.is_dir();
            let programs =
                Vec::from_iter(found[first..].iter().map(|(program, _)| program.as_path()));
            let libraries =
                follows.then(|| linux::libraries_of(&programs, self.sysroot.as_deref()));
            for library in libraries.into_iter().flatten() {
                let about = Failure::about(format!("{library:?}"));
                found.extend(with_code(library).map_err(about)?);
            }
        }
        let mut seen = HashSet::new();
        found.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        Ok(found)
    }

    fn store(self, settings: Settings) -> Result<Store, Failure> {
        let options = Options::from(self.translation);
        let backend = NativeBackend::new(options.host_features.as_deref(), options.policy);
        Ok(Store::new(settings, &options, &backend.map_err(Failure::new)?))
    }
}

#[derive(Default)]
struct Tally {
    files: u64,
    regions: u64,
    failures: u64,
}

/// `translate` returns the number of regions. A file that it fails on is named and passed over.
fn translate_each(
    found: &[Found],
    mut translate: impl FnMut(&File) -> io::Result<u64>,
) -> io::Result<Tally> {
    let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {wide_msg}");
    let bar = ProgressBar::new(found.iter().map(|(_, bytes)| bytes).sum());
    bar.set_style(style.expect("it is well formed"));
    let mut tally = Tally::default();
    for (path, bytes) in found {
        bar.set_message(format!("{path:?}"));
        match File::open(path).and_then(|file| translate(&file)) {
            Ok(regions) => {
                (tally.files, tally.regions) = (tally.files + 1, tally.regions + regions)
            }
            Err(error) => {
                tally.failures += 1;
                bar.suspend(|| writeln!(io::stderr(), "dbt: {path:?}: {error}"))?;
            }
        }
        bar.inc(*bytes);
    }
    bar.finish_and_clear();
    Ok(tally)
}

impl Tally {
    fn report(self) -> Result<(), Failure> {
        let Self { files, regions, failures } = self;
        writeln!(io::stdout(), "translated {regions} regions in {files} files")?;
        let failure = || Failure::new(format_args!("{failures} files were not translated"));
        if failures == 0 { Ok(()) } else { Err(failure()) }
    }
}

fn search(path: &Path, found: &mut Vec<Found>) -> io::Result<()> {
    let (metadata, before) = (path.metadata()?, found.len());
    if metadata.is_dir() {
        search_folder(path, found)?;
    } else if metadata.is_file() {
        found.extend(with_code(path.into())?);
    }
    let complaint = match metadata.is_dir() {
        true => "holds no AArch64 program or library",
        false => "is not an AArch64 program or library with read-only code of under 512 MiB",
    };
    if found.len() > before { Ok(()) } else { Err(io::Error::other(complaint)) }
}

/// Follows no link, since one in a sysroot may lead out of it. It passes over what the user cannot
/// read, which the user cannot run with a store either.
fn search_folder(folder: &Path, found: &mut Vec<Found>) -> io::Result<()> {
    // A chroot often has these mounted. A read of a file in them can block, as one of `kmsg` does.
    if matches!(statfs(folder)?.f_type, PROC_SUPER_MAGIC | libc::SYSFS_MAGIC) {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let searched = match entry.file_type()? {
            kind if kind.is_dir() => search_folder(&entry.path(), found),
            kind if kind.is_file() => with_code(entry.path()).map(|file| found.extend(file)),
            _ => Ok(()),
        };
        searched.or_else(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) }
        })?;
    }
    Ok(())
}

fn with_code(path: PathBuf) -> io::Result<Option<Found>> {
    let bytes = store::text_bytes(&File::open(&path)?);
    Ok((bytes > 0).then_some((path, bytes)))
}
