//! Imports point one way: a module names only those that `src/main.rs` lists above it, and a part
//! of the Linux layer only those that `src/linux/mod.rs` lists above it.

use std::fs;
use std::path::Path;

use crate::harness::repository;

fn leading_name(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// What follows each path to a root module, in a file that is `depth` modules below that root and
/// may end in its tests. `root` is the absolute path, such as `crate::`.
fn named_from_root<'a>(source: &'a str, root: &str, depth: usize) -> Vec<&'a str> {
    let mut is_in_tests = false;
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.flat_map(|line| {
        is_in_tests |= line == "mod tests {";
        let climb = "super::".repeat(depth + usize::from(is_in_tests));
        let paths: Vec<_> = line.split(root).skip(1).chain(line.split(&climb).skip(1)).collect();
        paths.into_iter().map(leading_name)
    })
    .collect()
}

fn check(path: &Path, root: &str, depth: usize, allowed: &[&str]) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            check(&entry.path(), root, depth + usize::from(entry.file_name() != "mod.rs"), allowed);
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        for name in named_from_root(&fs::read_to_string(path).unwrap(), root, depth) {
            assert!(
                allowed.contains(&name),
                "{} names {name:?}, and may name only {allowed:?}",
                path.display()
            );
        }
    }
}

/// Checks each module beside `listing` against the order in which that file declares them.
fn check_order(listing: &str, root: &str) {
    let listing = repository(listing);
    let source = fs::read_to_string(&listing).unwrap();
    let modules: Vec<_> =
        source.lines().filter_map(|line| line.strip_prefix("mod ")).map(leading_name).collect();
    for entry in fs::read_dir(listing.parent().unwrap()).unwrap() {
        let path = entry.unwrap().path();
        if path != listing {
            let position = modules.iter().position(|module| path.file_stem().unwrap() == *module);
            check(&path, root, 1, &modules[..=position.expect("every module is listed")]);
        }
    }
}

#[test]
fn imports_point_one_way() {
    check_order("src/main.rs", "crate::");
}

#[test]
fn imports_point_one_way_inside_the_linux_layer() {
    check_order("src/linux/mod.rs", "crate::linux::");
}

#[test]
fn every_way_to_the_root_is_seen() {
    let source =
        "use crate::cli::Args;\nuse super::super::linux;\nuse super::sibling;\nuse crate::{a, b};";
    assert_eq!(named_from_root(source, "crate::", 2), ["cli", "linux", ""]);
}
