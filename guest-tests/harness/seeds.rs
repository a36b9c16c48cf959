//! Which seeds a stress test tries.

use std::env;
use std::time::{Duration, Instant};

fn setting(name: &str) -> u64 {
    env::var(name)
        .map_or(0, |text| text.parse().unwrap_or_else(|_| panic!("{name} is a whole number")))
}

pub fn extra_seconds() -> u64 {
    setting("DBT_TEST_SECONDS")
}

/// `usual` seeds from `DBT_TEST_SEED` on, and then more until `DBT_TEST_SECONDS` have passed.
pub fn seeds(usual: usize) -> impl Iterator<Item = u64> {
    let (first, deadline) =
        (setting("DBT_TEST_SEED"), Instant::now() + Duration::from_secs(extra_seconds()));
    (first..).take_while(move |seed| seed - first < usual as u64 || Instant::now() < deadline)
}
