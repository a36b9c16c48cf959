//! Jobs at two sizes, one ten times the other. Time and memory should grow no faster than that.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{self, median};
use crate::table::Table;

const FACTOR: u32 = 10;
const RUNS: usize = 3;

/// The jobs of `scale.c`, each with its smaller size.
const JOBS: [(&str, u32); 6] = [
    ("threads", 1000),
    ("mappings", 5000),
    ("views", 2000),
    ("shared-files", 2000),
    ("processes", 30),
    ("libraries", LIBRARIES),
];
const LIBRARIES: u32 = 150;

/// The smaller text has this many functions of 650 bytes.
const FUNCTIONS: u32 = 2000;

/// Of a process and of all that it has waited for: milliseconds of CPU time, and the largest peak
/// of memory in MiB.
type Cost = [f64; 2];

#[expect(clippy::zombie_processes, reason = "wait4 also tells what the child has used")]
fn cost_of(command: &mut Command) -> Cost {
    let child = command.stdout(Stdio::null()).spawn().unwrap();
    // SAFETY: zeros are a valid `rusage`, and the kernel writes only the two results.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert!(status == 0, "{command:?} failed");
    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    [milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime), usage.ru_maxrss as f64 / 1024.0]
}

fn median_cost(mut run: impl FnMut() -> Cost) -> Cost {
    let costs = [(); RUNS].map(|()| run());
    [0, 1].map(|field| median(costs.iter().map(|cost| cost[field]).collect()))
}

/// A folder with the programs, the libraries and a store.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(TempDir::new().unwrap());
        for (side, compiler) in [("guest", "aarch64-linux-gnu-gcc"), ("native", "gcc")] {
            let folder = bench.path(side);
            fs::create_dir(&folder).unwrap();
            compile(compiler, &[], &folder.join("scale"));
            let flags = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-z,max-page-size=4096"];
            compile(compiler, &flags, &folder.join("library"));
            let mut library = fs::read(folder.join("library")).unwrap();
            let mark = library.windows(8).position(|bytes| bytes == b"COPY0000").unwrap();
            for number in 0..LIBRARIES * FACTOR {
                library[mark..][..4].copy_from_slice(&number.to_le_bytes());
                fs::write(folder.join(format!("{number}.so")), &library).unwrap();
            }
        }
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn dbt(&self, words: &[&str]) -> Cost {
        let mut dbt = measure::dbt();
        dbt.env("DBT_CACHE_DIR", self.path("store")).env("DBT_CACHE_BUILD", "at-exit");
        cost_of(dbt.current_dir(self.path("guest")).args(words))
    }

    /// A run on an empty store, which includes the build of its code.
    fn cold(&self, words: &[&str]) -> Cost {
        median_cost(|| {
            _ = fs::remove_dir_all(self.path("store"));
            self.dbt(words)
        })
    }

    /// A run on the store that earlier ones have left.
    fn warm(&self, words: &[&str]) -> Cost {
        (0..RUNS).for_each(|_| _ = self.dbt(words));
        median_cost(|| self.dbt(words))
    }

    /// Every row's name, size and cost, at the smaller size times `factor`.
    fn measure(&self, factor: u32) -> Vec<(String, u32, Cost)> {
        let (mut rows, functions) = (Vec::new(), FUNCTIONS * factor);
        let text = crate::growth::assemble(self.0.path(), functions, 20);
        let words = [text.to_str().unwrap()];
        rows.push(("text, cold".into(), functions, self.cold(&words)));
        rows.push(("text, warm".into(), functions, self.warm(&words)));
        for (job, size) in JOBS.map(|(job, size)| (job, size * factor)) {
            let words = ["./scale", job, &size.to_string()];
            let mut native = measure::plain(words[0]);
            native.current_dir(self.path("native")).args(&words[1..]);
            rows.push((format!("{job}, native"), size, median_cost(|| cost_of(&mut native))));
            rows.push((format!("{job}, cold"), size, self.cold(&words)));
            rows.push((format!("{job}, warm"), size, self.warm(&words)));
        }
        // The last job has left a profile and code for each library.
        let files = 2 * LIBRARIES * factor;
        rows.push(("files, a start".into(), files, self.warm(&["./scale", "threads", "1"])));
        for words in [&["list"][..], &["verify"], &["prune"], &["export", "exported"]] {
            let cost = median_cost(|| self.dbt(&[&["cache"], words].concat()));
            rows.push((format!("files, {}", words[0]), files, cost));
        }
        rows.push(("files, import".into(), files, self.cold(&["cache", "import", "exported"])));
        rows
    }
}

fn compile(compiler: &str, flags: &[&str], output: &Path) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads/scale.c");
    let mut gcc = Command::new(compiler);
    gcc.args(["-O2", "-pthread", source]).args(flags).arg("-o").arg(output);
    assert!(gcc.status().expect("guest-tests/install brings the compilers").success());
}

pub fn run() -> Value {
    let bench = Bench::new();
    let (small, large) = (bench.measure(1), bench.measure(FACTOR));
    let columns = ["CPU ms", "CPU ms at 10N", "time grows", "MiB", "MiB at 10N", "memory grows"];
    let table = Table::new([("N", 0)].into_iter().chain(columns.map(|name| (name, 1))));
    let row = |((name, size, small), (.., large)): ((String, u32, Cost), (String, u32, Cost))| {
        let [time, memory] = [0, 1].map(|at| [small[at], large[at], large[at] / small[at]]);
        table.row(&name, &[&[size.into()][..], &time, &memory].concat())
    };
    small.into_iter().zip(large).map(row).collect()
}
