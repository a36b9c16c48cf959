//! Default settings that reach every root and container.
//!
//! A binfmt_misc entry cannot pass options, and dbt cannot count on any file in the guest's root.
//! The one thing that always arrives is the registered file itself. So `install --set` registers a
//! copy of dbt, with the settings written into an array that every dbt has room for. The copy is a
//! sealed memfd, which no process can change and which goes away with the entry.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::path::Path;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::cli::Failure;

const ROOM_BYTES: usize = 4064;

#[repr(C)]
struct Slot {
    /// Finds the slot in dbt's file, where these bytes occur only here.
    marker: [u8; 32],
    /// `VARIABLE=VALUE` strings, each ended by a zero byte, and then zeros.
    assignments: [u8; ROOM_BYTES],
}

/// `black_box` keeps the compiler from assuming that the slot is still empty.
fn slot() -> &'static Slot {
    static SLOT: Slot =
        Slot { marker: *b"dbt's default settings follow:\x01\x02", assignments: [0; _] };
    black_box(&SLOT)
}

/// The names and values of the variables that this dbt was registered with.
pub fn defaults() -> impl Iterator<Item = (&'static str, &'static str)> {
    let assignments = slot().assignments.split(|&byte| byte == 0);
    assignments.map_while(|assignment| str::from_utf8(assignment).ok()?.split_once('='))
}

/// Makes a copy of the dbt in `original` whose [`defaults`] are `assignments`.
pub fn make(original: &Path, assignments: &[String]) -> Result<File, Failure> {
    let text = assignments.join("\0") + "\0";
    if text.len() > ROOM_BYTES {
        return Err(Failure::new(format_args!("the settings are over {ROOM_BYTES} bytes long")));
    }
    let mut bytes = fs::read(original).map_err(Failure::about(original.display()))?;
    let marker = &slot().marker;
    let start = (bytes.windows(marker.len()).position(|window| window == marker))
        .ok_or_else(|| Failure::new("dbt's file has no room for settings; is it compressed?"))?;
    bytes[start + marker.len()..][..text.len()].copy_from_slice(text.as_bytes());
    sealed(&bytes).map_err(Failure::about("cannot make a copy of dbt"))
}

fn sealed(bytes: &[u8]) -> std::io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create("dbt", flags)?);
    file.write_all(bytes)?;
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    fcntl_add_seals(&file, seals)?;
    Ok(file)
}
