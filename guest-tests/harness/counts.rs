//! What a stress test or a fuzzer has covered.

use std::collections::BTreeMap;
use std::fmt::Write;

#[derive(Debug, Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    pub fn add(&mut self, name: impl Into<String>, count: u64) {
        *self.0.entry(name.into()).or_default() += count;
    }

    /// Adds each line of the form `NAME: COUNT`.
    pub fn add_lines(&mut self, text: &str) {
        let rows = text.lines().filter_map(|line| line.rsplit_once(": "));
        for (name, count) in rows.filter_map(|(name, count)| Some((name, count.parse().ok()?))) {
            self.add(name, count);
        }
    }

    /// Prints the counts under the name of the test, and checks that none of `expected` is zero.
    #[track_caller]
    pub fn report(&self, expected: &[&str]) {
        let mut text = format!("\n{}\n", std::thread::current().name().unwrap_or_default());
        self.0.iter().for_each(|(name, count)| writeln!(text, "{count:>12}  {name}").unwrap());
        print!("{text}");
        for name in expected {
            assert!(self.0.get(*name).is_some_and(|count| *count > 0), "no {name}");
        }
    }
}
