//! `dbt cache warm`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use indicatif::{ProgressBar, ProgressStyle};

use super::Failure;
use super::cache::{StoreOptions, no_folder};
use super::options::TranslationOptions;
use crate::host::NativeBackend;
use crate::linux;
use crate::store::{self, Folder, Store};
use crate::translate::Translator;

/// Translate programs and libraries now, on all cores, so that even their first run is warm
#[derive(clap::Args)]
pub struct Args {
    /// AArch64 programs or libraries, with the libraries that they name, or folders to search for such files
    #[arg(required = true, value_name = "PROGRAM|DIR")]
    paths: Vec<PathBuf>,

    /// Look for the libraries of each PROGRAM in DIR first
    #[arg(short = 'L', long, env = "DBT_SYSROOT", value_name = "DIR", value_hint = ValueHint::DirPath)]
    sysroot: Option<PathBuf>,

    #[command(flatten)]
    store: StoreOptions,

    #[command(flatten)]
    translation: TranslationOptions,
}

/// A file with code, and how many bytes of it.
type Found = (PathBuf, u64);

impl Args {
    pub fn execute(self) -> Result<(), Failure> {
        let mut found = Vec::new();
        for path in &self.paths {
            search(path, &mut found).map_err(Failure::about(format!("{path:?}")))?;
            for library in linux::libraries_of(path, self.sysroot.as_deref()) {
                found.extend(with_code(library)?);
            }
        }
        let mut seen = HashSet::new();
        found.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        let (settings, options) =
            (self.store.settings(true).ok_or_else(no_folder)?, self.translation.into());
        let folder =
            Folder::create(&settings.folder).map_err(Failure::about(settings.folder.display()))?;
        let translators =
            (0..std::thread::available_parallelism()?.get()).map(|_| Translator::new(&options));
        let mut translators: Vec<Translator<NativeBackend>> =
            translators.collect::<Result<_, _>>().map_err(Failure::new)?;
        let store = Store::new(settings, &options, translators[0].backend());

        let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {wide_msg}")
            .expect("it is well formed");
        let bar = ProgressBar::new(found.iter().map(|(_, bytes)| bytes).sum()).with_style(style);
        let (mut regions, mut failures) = (0, 0);
        for (path, bytes) in &found {
            bar.set_message(format!("{path:?}"));
            match File::open(path).and_then(|file| store.warm(&folder, &file, &mut translators)) {
                Ok(count) => regions += count,
                Err(error) => {
                    failures += 1;
                    bar.suspend(|| writeln!(io::stderr(), "dbt: {path:?}: {error}"))?;
                }
            }
            bar.inc(*bytes);
        }
        bar.finish_and_clear();
        writeln!(io::stdout(), "translated {regions} regions in {} files", found.len() - failures)?;
        if failures == 0 {
            Ok(())
        } else {
            Err(Failure::new(format_args!("{failures} files were not translated")))
        }
    }
}

fn search(path: &Path, found: &mut Vec<Found>) -> io::Result<()> {
    let (metadata, before) = (path.metadata()?, found.len());
    if metadata.is_dir() {
        search_folder(path, found)?;
    } else if metadata.is_file() {
        found.extend(with_code(path.into())?);
    }
    let complaint = if metadata.is_dir() { "holds no" } else { "is not an" };
    if found.len() > before {
        Ok(())
    } else {
        Err(io::Error::other(format!("{complaint} AArch64 program or library")))
    }
}

/// Follows no link, since one in a sysroot may lead out of it. What the user cannot read, the user cannot run.
fn search_folder(folder: &Path, found: &mut Vec<Found>) -> io::Result<()> {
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
