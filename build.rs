//! Names this build by its sources, so that the store never gives it code that another build made.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    path.hash(hasher);
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut children =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| hash_tree(child, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for input in ["src", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
        hash_tree(Path::new(input), &mut hasher)?;
    }
    Command::new(env::var_os("RUSTC").expect("cargo sets it"))
        .arg("-V")
        .output()?
        .stdout
        .hash(&mut hasher);
    ["TARGET", "PROFILE"].map(env::var_os).hash(&mut hasher);
    println!("cargo::rustc-env=DBT_BUILD={:016x}", hasher.finish());
    Ok(())
}
