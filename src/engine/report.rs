//! What the engine tells of a run when it ends: `--stats`, and the code for `--perf-map`.

use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};
use std::time::Duration;

use super::regions::Regions;
use crate::address::{GuestAddr, HostAddr};
use crate::regalloc::Tally;
use crate::translate::TranslationStats;

/// One region's host code.
#[derive(Clone, Copy, Debug)]
pub struct CodeSpan {
    pub start: HostAddr,
    pub bytes: usize,
    pub entry: GuestAddr,
    pub is_optimized: bool,
}

impl Regions {
    pub fn report(&self) {
        if let Some(write) = self.settings.perf_map {
            write(&self.spans.iter().copied().chain(self.stored.spans()).collect::<Vec<_>>());
        }
        if let Some(mut output) = self.settings.stats {
            let text = self.stats_text(&self.translators.stats());
            // If both fail, there is nobody to tell.
            let _ = output
                .write_all(text.as_bytes())
                .or_else(|_| io::stderr().write_all(text.as_bytes()));
        }
    }

    fn stats_text(&self, stats: &TranslationStats) -> String {
        let mut text = String::new();
        let mut row = |name: &str, value: &dyn Display| {
            writeln!(text, "dbt: {name:<44}{value:>12}").expect("a string has room")
        };
        let (first, optimized) = (stats.first, stats.optimized);
        let events = self.threads.events();
        let guest_instructions = first.guest_instructions + optimized.guest_instructions;
        let expansion = stats.host_instructions as f64 / optimized.guest_instructions.max(1) as f64;
        let time: Duration = stats.phases().map(|(_, time)| time).sum();
        let milliseconds = |time: Duration| format!("{:.3}", time.as_secs_f64() * 1e3);

        row("images loaded from the store", &self.stored.images_loaded);
        row("regions loaded from the store", &self.stored.regions_loaded);
        row("regions translated", &(first.regions + optimized.regions));
        row("regions optimized", &optimized.regions);
        row("guest instructions translated", &guest_instructions);
        row("guest instructions optimized", &optimized.guest_instructions);
        row("stencils made", &stats.stencils);
        row("host bytes", &(first.host_bytes + optimized.host_bytes));
        row("host instructions per optimized guest one", &format!("{expansion:.2}"));
        row("spills", &stats.spills);
        row("fills", &stats.fills);
        if self.settings.translation.counts_spills {
            for (name, sum) in Tally::NAMES.into_iter().zip(events.tallies) {
                row(name, &(sum / u64::from(Tally::ONE)));
            }
        }
        stats
            .phases()
            .for_each(|(phase, time)| row(&format!("ms to {phase}"), &milliseconds(time)));
        row("ms to translate", &milliseconds(time));
        row(
            "guest instructions translated per second",
            &((guest_instructions as f64 / time.as_secs_f64()) as u64),
        );
        row("dispatcher entries", &events.dispatches);
        row("lookup misses", &events.lookup_misses);
        row("return mismatches", &events.return_mismatches);
        row("helper calls", &events.evaluations);
        row("regions invalidated", &self.cache.discarded);
        row("cache flushes", &self.cache.flushes);
        text
    }
}
