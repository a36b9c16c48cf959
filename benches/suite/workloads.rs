//! The real programs, which `benches/gather` fetches or builds on first use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{FOLDER, measure};

pub struct Workload {
    pub name: &'static str,
    /// Within each architecture's tree. Those outside `static` are linked dynamically.
    program: &'static str,
    arguments: &'static [&'static str],
}

const fn workload(
    name: &'static str,
    program: &'static str,
    arguments: &'static [&'static str],
) -> Workload {
    Workload { name, program, arguments }
}

/// How many of [`LONG`], from the first, are static and have one thread.
pub const STATIC_COUNT: usize = 6;

#[rustfmt::skip]
pub const LONG: [Workload; 15] = [
    workload("sqlite", "static/sqlite", &["queries.sql"]),
    workload("lua", "static/lua", &["mix.lua"]),
    workload("zstd", "static/zstd", &["text"]),
    workload("bzip2", "static/busybox", &["bzip2", "-c", "typescript.js"]),
    workload("awk", "static/busybox",
        &["awk", "{for(i=1;i<=NF;i++)n[$i]++}END{for(w in n)c++;print c}", "text"]),
    workload("numeric", "static/numeric", &[]),
    workload("esbuild", "static/esbuild", &["--minify", "--log-level=error", "typescript.js"]),
    workload("ruff", "static/ruff", &["check", "--isolated", "--no-cache", "--exit-zero",
        "--select=E,F,B,SIM", "--statistics", "python"]),
    workload("python", "usr/bin/python3.11", &["-B", "mix.py"]),
    workload("cc1", "usr/lib/gcc/CPU-linux-gnu/12/cc1",
        &["-quiet", "-O2", "-fpreprocessed", "unit.i", "-o", "-"]),
    workload("xz", "usr/bin/xz", &["-T1", "-6", "-c", "text-small"]),
    workload("luajit", "usr/bin/luajit", &["mix.lua"]),
    workload("lame", "usr/bin/lame", &["--quiet", "-t", "sound.wav", "-"]),
    workload("jpeg", "usr/bin/cjpeg", &["-quality", "60", "picture.ppm"]),
    workload("sha256", "usr/bin/openssl",
        &["dgst", "-sha256", "picture.ppm", "picture.ppm", "picture.ppm"]),
];

const GROUPING: &str = "group_by(.name) | map({(.[0].name): (map(.size) | add)}) | add | length";

/// Programs of other kinds, to tune on.
#[rustfmt::skip]
pub const WIDER: [Workload; 6] = [
    workload("perl", "usr/bin/perl",
        &["-ne", r"$n{lc $_}++ for /\w+/g; END { print scalar keys %n }", "text"]),
    workload("flac", "usr/bin/flac", &["--silent", "-8", "-e", "-c", "sound.wav"]),
    workload("jq", "usr/bin/jq", &[GROUPING, "records.json"]),
    workload("gdbm", "usr/bin/gdbmtool", &["-N", "-n", "-f", "commands.gdbm", "scratch.gdbm"]),
    workload("sassc", "usr/bin/sassc", &["style.scss"]),
    workload("gojq", "usr/bin/gojq", &[GROUPING, "records.json"]),
];

/// These stand for the programs that users bring. Never profile them, or tune for them.
#[rustfmt::skip]
pub const UNSEEN: [Workload; 6] = [
    workload("gawk", "usr/bin/gawk",
        &["{ gsub(/[0-9]+/, \"N\"); for (i = NF; i; i--) n += length($i) } END { print n }", "text"]),
    workload("vorbis", "usr/bin/oggenc", &["--quiet", "--serial=1", "-o", "-", "sound.wav"]),
    workload("xmllint", "usr/bin/xmllint", &["--format", "records.xml"]),
    workload("protoc", "usr/bin/protoc", &["-o/dev/stdout", "messages.proto"]),
    workload("shfmt", "usr/bin/shfmt", &["script.sh"]),
    workload("ripgrep", "usr/bin/rg",
        &["-j1", "-o", r"\w+\s\w+\s\w+", "text", "typescript.js"]),
];

pub const SHORT: [Workload; 6] = [
    workload("true", "static/busybox", &["true"]),
    workload("shell", "static/busybox", &["sh", "-c", "echo $((6*7))"]),
    workload("esbuild-v", "static/esbuild", &["--version"]),
    workload(
        "ruff-1",
        "static/ruff",
        &["check", "--isolated", "--no-cache", "--exit-zero", "python/this.py"],
    ),
    workload("bash", "bin/bash", &["-c", "echo $((6*7))"]),
    workload("python-0", "usr/bin/python3.11", &["-B", "-c", "import json"]),
];

pub const JOBS: [Workload; 2] = [
    workload("probes", "bin/bash", &["jobs.sh", "probes"]),
    workload("scripts", "bin/bash", &["jobs.sh", "scripts"]),
];

pub const JITS: [Workload; 2] = [
    workload("node", "usr/bin/node", &["transpile.js"]),
    workload("pypy", "usr/bin/pypy3", &["-B", "mix.py"]),
];

/// The folder of programs. It is gathered anew whenever the script that gathers it has changed.
pub fn corpus() -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gather");
    let folder = Path::new(FOLDER).join("programs");
    if fs::read(folder.join("gather")).ok() != fs::read(script).ok() {
        eprintln!("Gathering programs in {}", folder.display());
        let status = Command::new(script).arg(&folder).status();
        assert!(status.unwrap().success(), "benches/gather failed");
    }
    folder
}

impl Workload {
    /// The command line, inside the workload's own root.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let arguments = self.arguments.iter().map(|argument| argument.to_string());
        [format!("/{}", self.program)].into_iter().chain(arguments)
    }

    fn is_dynamic(&self) -> bool {
        !self.program.starts_with("static/")
    }

    /// dbt with `words`, and then this workload.
    pub fn under_dbt(&self, words: &[String]) -> Command {
        let (corpus, mut command) = (corpus(), measure::dbt());
        command.args(words).current_dir(corpus.join("data"));
        if self.is_dynamic() {
            command.arg("-L").arg(corpus.join("arm64"));
        }
        command
            .arg(corpus.join("arm64").join(self.program.replace("CPU", "aarch64")))
            .args(self.arguments);
        // Each Python must take the same paths, and find no module compiled.
        command.env("PYTHONHASHSEED", "1").env("PYTHONPYCACHEPREFIX", corpus.join("none"));
        command
    }

    /// The options that give `dbt bench` the x86-64 twin, with its own libraries.
    pub fn twin_options(&self) -> Vec<String> {
        let root = corpus().join("amd64").display().to_string();
        let program = format!("{root}/{}", self.program.replace("CPU", "x86_64"));
        if !self.is_dynamic() {
            return vec![format!("--native={program}")];
        }
        vec![
            format!("--native={root}/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"),
            "--native-arg=--library-path".into(),
            format!("--native-arg={root}/lib/x86_64-linux-gnu:{root}/usr/lib/x86_64-linux-gnu"),
            format!("--native-arg={program}"),
        ]
    }
}
