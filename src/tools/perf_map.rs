//! Names translated code for `perf`, which looks for `/tmp/perf-PID.map`.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;

use super::symbols::Symbols;
use crate::engine::CodeSpan;
use crate::linux;

pub fn write(spans: &[CodeSpan]) {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    if let Err(error) = append(&path, spans) {
        let _ = writeln!(io::stderr(), "dbt: {path}: {error}");
    }
}

/// The programs that a process runs one after another share the file.
fn append(path: &str, spans: &[CodeSpan]) -> io::Result<()> {
    let mut out = BufWriter::new(
        OpenOptions::new().append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(path)?,
    );
    let symbols = Symbols::new(linux::images());
    for span in spans {
        let name = symbols
            .locate(span.entry)
            .map_or_else(|| span.entry.to_string(), |place| place.to_string());
        writeln!(
            out,
            "{:x} {:x} {name}{}",
            span.start.0,
            span.bytes,
            if span.is_optimized { "" } else { " [first]" }
        )?;
    }
    out.flush()
}
