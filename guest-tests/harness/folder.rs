//! A scratch folder in which dbt goes by a name, as it does for a user who has installed it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use super::{Run, dbt_binary, dbt_runner, repository};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One that a jailed command can write to.
    pub fn open_to_all() -> Self {
        let folder = Self::new();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        folder
    }

    /// Starts as a copy of the folder `original`.
    pub fn copy_of(original: &Path) -> Self {
        let folder = Self::new();
        Run::native("cp")
            .args(["-RPp"])
            .args([&original.join("."), folder.path()])
            .finish()
            .succeeds();
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Runs a shell script here, with `dbt` in `PATH`.
    pub fn shell(&self, script: &str) -> Run {
        let path = format!("{}:{}", self.commands().display(), env::var("PATH").unwrap());
        Run::native("sh").args(["-ec", script]).folder(self.path()).env("PATH", path)
    }

    /// As [`Self::shell`], for a script that the manual must have word for word.
    #[track_caller]
    pub fn documented(&self, script: &str) -> Run {
        let pages = ["docs/usage.md", "docs/containers.md"];
        let manual = pages.map(|page| fs::read_to_string(repository(page)).unwrap()).concat();
        assert!(manual.contains(script), "none of {pages:?} has:\n{script}");
        self.shell(script)
    }

    fn commands(&self) -> PathBuf {
        let folder = self.join(".commands");
        if fs::create_dir(&folder).is_ok() {
            let words = dbt_runner().into_iter().chain([dbt_binary().into()]);
            let words: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
            // A child writes the script, so that no fork of this process holds it open when it is
            // run.
            let script = format!("#!/bin/sh\nexec {} \"$@\"\n", words.join(" "));
            Run::native("sh")
                .args(["-c", "cat >dbt && chmod +x dbt"])
                .stdin(script)
                .folder(&folder)
                .finish()
                .succeeds();
        }
        folder
    }
}
