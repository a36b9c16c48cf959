//! Short processes that learn, rebuild and use one store at the same time, while it is now and then
//! emptied.

use fastrand::Rng;

use super::{Store, subject};
use crate::harness::{Counts, Run, SYSROOT, seeds};

const AT_ONCE: usize = 10;
const ACTIONS: [&str; 7] = ["paths", "thread", "fork", "patch", "clock", "signals", "round"];

#[test]
fn short_processes_share_one_store() {
    let (programs, store) = ([subject().finish(), subject().dynamic().finish()], Store::new());
    let expected = ACTIONS.map(|action| {
        Run::dbt(&programs[0]).options(["--cache=off"]).args([action, "A"]).finish().stdout
    });
    let mut counts = Counts::default();
    for seed in seeds(8) {
        let mut random = Rng::with_seed(seed);
        let start = |()| {
            let (action, letter) =
                (random.usize(..ACTIONS.len()), random.char('A'..='Z').to_string());
            let run = store.run(&programs[random.usize(..programs.len())]).options(["-L", SYSROOT]);
            (action, run.args([ACTIONS[action], &letter]).start())
        };
        let running = [(); AT_ONCE].map(start);
        if seed % 8 == 5 {
            store.command(["cache", "clear"]).finish().succeeds();
        }
        for (action, run) in running {
            run.finish().succeeds().prints(&expected[action]);
        }
        store.command(["cache", "verify"]).finish().succeeds();
        counts.add("processes", AT_ONCE as u64);
    }
    counts.report(&["processes"]);
}
