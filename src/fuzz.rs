//! What the seeded tests share.

/// How many cases a seeded test tries: its usual number, times `DBT_TEST_EFFORT` if that is set.
pub fn cases(usual: u64) -> u64 {
    let effort = std::env::var("DBT_TEST_EFFORT")
        .map(|text| text.parse().expect("DBT_TEST_EFFORT is a whole number"));
    usual * effort.unwrap_or(1u64)
}
