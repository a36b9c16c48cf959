//! What the seeded tests share.

use std::time::{Duration, Instant};

use fastrand::Rng;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is a whole number")))
}

/// How many cases a seeded test tries: its usual number, times `DBT_TEST_EFFORT` if that is set.
pub fn cases(usual: u64) -> u64 {
    usual * setting("DBT_TEST_EFFORT").unwrap_or(1)
}

/// Tries [`cases`] seeds from `DBT_TEST_SEED` on, and then more until `DBT_TEST_SECONDS` have
/// passed. `case` returns whether its input was accepted, which some must be and some not.
pub fn run(usual: u64, mut case: impl FnMut(&mut Rng) -> bool) {
    struct NameOnFailure(u64);
    impl Drop for NameOnFailure {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("the seed was {}", self.0);
            }
        }
    }
    let [first, seconds] =
        ["DBT_TEST_SEED", "DBT_TEST_SECONDS"].map(|name| setting(name).unwrap_or(0));
    let (least, deadline) = (cases(usual), Instant::now() + Duration::from_secs(seconds));
    let (mut accepted, mut refused) = (0, 0);
    while accepted + refused < least || Instant::now() < deadline {
        let seed = NameOnFailure(first + accepted + refused);
        *if case(&mut Rng::with_seed(seed.0)) { &mut accepted } else { &mut refused } += 1;
    }
    let thread = std::thread::current();
    println!(
        "\n{}\n{accepted:>12}  accepted\n{refused:>12}  refused",
        thread.name().unwrap_or_default()
    );
    assert!(accepted > 0 && refused > 0);
}
