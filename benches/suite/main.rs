//! `cargo bench [-- WORD...]`. Each word picks a section or a workload. `DBT_*` variables reach
//! dbt.
//!
//! Tables go to stdout as Markdown, and the figures to a JSON file from which `benches/chart`
//! draws.

mod allocators;
mod growth;
mod measure;
mod programs;
mod roots;
mod scale;
mod table;
mod workloads;

use std::path::Path;
use std::{env, fs};

use serde_json::{Map, Value};

use self::workloads::{JITS, JOBS, LONG, SHORT, UNSEEN, WIDER, Workload};

/// What is kept from one benchmark to the next: the programs and the results.
const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench");

struct Section {
    name: &'static str,
    workloads: &'static [Workload],
    run: fn(&[&Workload]) -> Value,
}

const SECTIONS: [Section; 9] = [
    Section { name: "programs", workloads: &LONG, run: |chosen| programs::run(chosen, 3) },
    Section { name: "wider", workloads: &WIDER, run: |chosen| programs::run(chosen, 3) },
    Section { name: "unseen", workloads: &UNSEEN, run: |chosen| programs::run(chosen, 3) },
    Section { name: "start", workloads: &SHORT, run: |chosen| programs::run(chosen, 21) },
    Section { name: "jobs", workloads: &JOBS, run: roots::run },
    Section { name: "jit", workloads: &JITS, run: roots::run },
    Section {
        name: "allocators",
        workloads: LONG.split_at(workloads::STATIC_COUNT).0,
        run: allocators::run,
    },
    Section { name: "translation", workloads: &[], run: |_| growth::run() },
    Section { name: "scale", workloads: &[], run: |_| scale::run() },
];

fn main() {
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let is_section = |word: &String| SECTIONS.iter().any(|section| section.name == word);
    let (sections, names): (Vec<_>, Vec<_>) = words.into_iter().partition(is_section);
    for name in &names {
        assert!(
            SECTIONS.iter().flat_map(|section| section.workloads).any(|known| known.name == name),
            "no section or workload is {name:?}"
        );
    }
    let picks =
        |list: &[String], name: &str| list.is_empty() || list.iter().any(|word| word == name);

    fs::create_dir_all(FOLDER).unwrap();
    let path = Path::new(FOLDER).join("results.json");
    let mut results: Map<_, _> =
        fs::read(&path).map_or_else(|_| Map::new(), |old| serde_json::from_slice(&old).unwrap());
    for section in SECTIONS.iter().filter(|section| picks(&sections, section.name)) {
        let chosen: Vec<_> =
            section.workloads.iter().filter(|workload| picks(&names, workload.name)).collect();
        if names.is_empty() || !chosen.is_empty() {
            println!("\n## {}\n", section.name);
            results.insert(section.name.into(), (section.run)(&chosen));
            fs::write(&path, format!("{:#}\n", Value::from(results.clone()))).unwrap();
        }
    }
    println!("\nThe figures are in {}", path.display());
}
