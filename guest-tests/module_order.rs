//! Imports point one way: a module names only those that `src/main.rs` lists above it.

use std::fs;
use std::path::Path;

use crate::harness::repository;

fn leading_name(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// What follows each path to the crate's root, in a file that is `depth` modules below it and may end in its tests.
fn named_from_root(source: &str, depth: usize) -> impl Iterator<Item = &str> {
    let mut is_in_tests = false;
    source.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(move |line| {
        is_in_tests |= line == "mod tests {";
        let climb = "super::".repeat(depth + usize::from(is_in_tests));
        let paths: Vec<_> =
            line.split("crate::").skip(1).chain(line.split(&climb).skip(1)).collect();
        paths.into_iter().map(leading_name)
    })
}

fn check(path: &Path, depth: usize, allowed: &[&str]) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            check(&entry.path(), depth + usize::from(entry.file_name() != "mod.rs"), allowed);
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        for name in named_from_root(&fs::read_to_string(path).unwrap(), depth) {
            assert!(
                allowed.contains(&name),
                "{} names {name:?}, and may name only {allowed:?}",
                path.display()
            );
        }
    }
}

#[test]
fn imports_point_one_way() {
    let main = fs::read_to_string(repository("src/main.rs")).unwrap();
    let modules: Vec<_> =
        main.lines().filter_map(|line| line.strip_prefix("mod ")).map(leading_name).collect();
    for path in fs::read_dir(repository("src")).unwrap().map(|entry| entry.unwrap().path()) {
        if !path.ends_with("main.rs") {
            let position = modules.iter().position(|module| path.file_stem().unwrap() == *module);
            check(&path, 1, &modules[..=position.expect("main.rs lists every module")]);
        }
    }
}

#[test]
fn every_way_to_the_root_is_seen() {
    let source =
        "use crate::cli::Args;\nuse super::super::linux;\nuse super::sibling;\nuse crate::{a, b};";
    assert_eq!(named_from_root(source, 2).collect::<Vec<_>>(), ["cli", "linux", ""]);
}
