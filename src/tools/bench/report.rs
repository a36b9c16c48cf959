//! A benchmark's results, for people and as JSON.

use std::io::{self, Write};
use std::process::ExitStatus;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::sample::Sample;
use super::{Results, Runner, Series};

const MIB: f64 = (1 << 20) as f64;

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

impl Series {
    /// The least, the median and the greatest.
    fn spread(&self, measure: impl Fn(&Sample) -> f64) -> [f64; 3] {
        let mut values: Vec<_> = self.samples.iter().map(measure).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        [values[0], values[last / 2].midpoint(values[last.div_ceil(2)]), values[last]]
    }

    fn wall(&self) -> [f64; 3] {
        self.spread(|sample| milliseconds(sample.wall))
    }

    /// The median user time, system time and peak memory.
    fn usage(&self) -> [f64; 3] {
        let measures: [fn(&Sample) -> f64; 3] = [
            |run| milliseconds(run.user),
            |run| milliseconds(run.system),
            |run| run.peak_bytes as f64 / MIB,
        ];
        measures.map(|measure| self.spread(measure)[1])
    }
}

impl Results {
    fn median(&self, runner: Runner) -> Option<f64> {
        self.series.iter().find(|series| series.runner == runner).map(|series| series.wall()[1])
    }

    /// Its time over the native twin's, and QEMU's time over its own.
    fn ratios(&self, series: &Series) -> [Option<f64>; 2] {
        let own = series.wall()[1];
        [
            self.median(Runner::Native).map(|native| own / native),
            self.median(Runner::Qemu).map(|qemu| qemu / own),
        ]
    }

    /// How the first run ended.
    pub fn status(&self) -> ExitStatus {
        self.series[0].samples[0].behaviour.status
    }

    /// The runners that had a run whose stdout or exit status differed from the very first run's.
    pub fn dissenters(&self) -> Vec<&'static str> {
        let expected = self.series[0].samples[0].behaviour;
        let differs =
            |series: &&Series| series.samples.iter().any(|sample| sample.behaviour != expected);
        self.series.iter().filter(differs).map(|series| series.runner.name()).collect()
    }

    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let headings = [
            "median ms",
            "least",
            "most",
            "/ native",
            "QEMU /",
            "user ms",
            "system ms",
            "translating",
            "peak MiB",
        ];
        writeln!(out, "{:6}{}", "", headings.map(|heading| format!("{heading:>12}")).concat())?;
        for series in &self.series {
            let ([least, median, most], [user, system, peak]) =
                (series.wall().map(Some), series.usage().map(Some));
            let ([over_native, qemu_over], translating) = (self.ratios(series), series.translating);
            let translating = translating.map(|translating| translating.milliseconds);
            let cells =
                [median, least, most, over_native, qemu_over, user, system, translating, peak];
            let cell = |value: Option<f64>| {
                value.map_or_else(|| format!("{:>12}", "-"), |value| format!("{value:>12.2}"))
            };
            writeln!(out, "{:6}{}", series.runner.name(), cells.map(cell).concat())?;
        }
        let built = milliseconds(self.build_time);
        writeln!(out, "The store had its code {built:.0} ms after a cold run ended.")?;
        if self.dissenters().is_empty() {
            writeln!(out, "Every run printed the same, and ended with {}.", self.status())?;
        }
        Ok(())
    }

    pub fn to_json(&self) -> Value {
        let runner = |series: &Series| {
            let ([least, median, most], [user, system, peak]) = (series.wall(), series.usage());
            let [over_native, qemu_over] = self.ratios(series);
            let first = series.samples[0].behaviour;
            let is_steady = series.samples.iter().all(|sample| sample.behaviour == first);
            let fields = json!({
                "output": is_steady.then(|| first.digest()),
                "median_ms": median, "min_ms": least, "max_ms": most,
                "over_native": over_native, "qemu_over": qemu_over,
                "user_ms": user, "system_ms": system, "peak_mib": peak,
                "translation_ms": series.translating.map(|translating| translating.milliseconds),
                "regions_translated": series.translating.map(|translating| translating.regions),
            });
            (series.runner.name().to_owned(), fields)
        };
        json!({
            "runs": self.series[0].samples.len(),
            "outputs_agree": self.dissenters().is_empty(),
            "build_ms": milliseconds(self.build_time),
            "exit_code": self.status().code(),
            "runners": self.series.iter().map(runner).collect::<Map<_, _>>(),
        })
    }
}
