//! Compiles guests from C, C++ or assembly, once for each distinct source and command.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{kept, repository};

const SOURCES: &str = "guest-tests/guests";

/// A static AArch64 program from a file in `guest-tests/guests`.
pub fn guest(source: &str) -> PathBuf {
    Build::file(source).finish()
}

/// By default a static AArch64 program, built with `-O2 -pthread -lm`. The source's extension picks
/// the language.
pub struct Build {
    name: PathBuf,
    text: String,
    compiler_prefix: &'static str,
    linking: &'static [&'static str],
    flags: Vec<OsString>,
}

impl Build {
    /// `source` is relative to `guest-tests/guests`. It may include headers from its own folder and from that one.
    pub fn file(source: &str) -> Self {
        let path = repository(SOURCES).join(source);
        Self::text(
            source,
            fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())),
        )
    }

    /// A source that the test made, as if it were the file `name`.
    pub fn text(name: &str, text: impl Into<String>) -> Self {
        let compiler_prefix = "aarch64-linux-gnu-";
        Self {
            name: name.into(),
            text: text.into(),
            compiler_prefix,
            linking: &["-static"],
            flags: Vec::new(),
        }
    }

    /// For the machine that runs the tests.
    pub fn native(self) -> Self {
        Self { compiler_prefix: "", ..self }
    }

    pub fn static_pie(self) -> Self {
        Self { linking: &["-static-pie"], ..self }
    }

    /// A PIE that needs the libraries in [`super::SYSROOT`].
    pub fn dynamic(self) -> Self {
        Self { linking: &["-pie"], ..self }
    }

    pub fn shared_library(self) -> Self {
        Self { linking: &["-shared", "-fPIC"], ..self }
    }

    /// They follow the source, so they may name libraries.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// The built file, which is named like its source without the extension. Other tests share it:
    /// change only a copy.
    pub fn finish(self) -> PathBuf {
        let folder = kept(&format!("guests/{:016x}", self.fingerprint()));
        let program = folder.join(self.name.file_stem().unwrap());
        let lock = fs::File::open(&folder).unwrap();
        lock.lock().unwrap();
        if !program.exists() {
            let partial = folder.join("partial");
            self.compile(&folder, &partial);
            fs::rename(partial, &program).unwrap();
        }
        lock.unlock().unwrap();
        program
    }

    fn compile(&self, folder: &Path, output: &Path) {
        let source = folder.join(self.name.file_name().unwrap());
        fs::write(&source, &self.text).unwrap();
        let is_cpp =
            self.name.extension().is_some_and(|extension| extension == "cpp" || extension == "cc");
        let mut command =
            Command::new(format!("{}{}", self.compiler_prefix, if is_cpp { "g++" } else { "gcc" }));
        command.args(["-O2", "-pthread"]).args(self.linking);
        for include in self.include_folders() {
            command.arg("-iquote").arg(include);
        }
        command.arg(source).args(&self.flags).args(["-lm", "-o"]).arg(output);
        let result = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}; see guest-tests/run"));
        assert!(
            result.status.success(),
            "{command:?}\n{}",
            String::from_utf8_lossy(&result.stderr)
        );
    }

    fn include_folders(&self) -> [PathBuf; 2] {
        [repository(SOURCES).join(self.name.parent().unwrap()), repository(SOURCES)]
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.name, &self.text, self.compiler_prefix, self.linking, &self.flags).hash(&mut hasher);
        let mut headers: Vec<_> = (self.include_folders().iter().flat_map(fs::read_dir).flatten())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "h"))
            .collect();
        headers.sort();
        headers.iter().for_each(|header| fs::read(header).unwrap().hash(&mut hasher));
        hasher.finish()
    }
}
