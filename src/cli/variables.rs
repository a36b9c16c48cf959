//! Environment variables that are settings of dbt's.
//!
//! The option parser reads dbt's own environment, which is prepared once, before anything else
//! runs. The guest has a copy from before that, so it sees none of the changes.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

/// An edit of dbt's own environment.
pub enum Change {
    Clear,
    Remove(&'static OsStr),
    Set(&'static str, &'static str),
}

/// Removes each empty `DBT_*` variable, since that counts as unset.
pub fn drop_empty(envp: &[&'static CStr]) -> Vec<Change> {
    let names = envp.iter().filter_map(|entry| entry.to_bytes().strip_suffix(b"="));
    names
        .filter(|name| name.starts_with(b"DBT_") && !name.contains(&b'='))
        .map(|name| Change::Remove(OsStr::from_bytes(name)))
        .collect()
}

/// Whether `envp` gives the variable a value that is not empty.
pub fn is_set(envp: &[&CStr], name: &str) -> bool {
    envp.iter().any(|entry| name_of(entry) == name.as_bytes() && !value_of(entry).is_empty())
}

pub fn is_setting(entry: &CStr) -> bool {
    [&b"DBT_"[..], b"QEMU_"].iter().any(|prefix| entry.to_bytes().starts_with(prefix))
}

/// The variable of an option of `dbt run`, such as `DBT_STACK_SIZE` for `--stack-size=8M`.
pub fn of_option(option: &CStr) -> String {
    let name = String::from_utf8_lossy(name_of(option));
    format!("DBT_{}", name.trim_start_matches('-').replace('-', "_").to_uppercase())
}

/// What comes before the first `=`.
pub fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

pub fn value_of(entry: &CStr) -> &CStr {
    &entry[entry.count_bytes().min(name_of(entry).len() + 1)..]
}
