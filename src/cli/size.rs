//! Sizes as users write them.

/// Parses a number of bytes, with an optional binary unit: `4096`, `64K`, `256MiB`.
pub fn parse(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit {
        "" => Some(0),
        "k" | "K" | "KiB" => Some(10),
        "m" | "M" | "MiB" => Some(20),
        "g" | "G" | "GiB" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift));
    bytes.ok_or_else(|| "expected a size such as 4096, 64K, 256M or 2G".into())
}

/// Parses one of the page sizes that arm64 has.
pub fn parse_page(text: &str) -> Result<u64, &'static str> {
    let bytes = parse(text).ok().filter(|bytes| [4 << 10, 16 << 10, 64 << 10].contains(bytes));
    bytes.ok_or("expected 4K, 16K or 64K")
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn units_are_binary() {
        assert_eq!(
            ["4096", "64K", "256MiB", "2g"].map(parse),
            [4096, 64 << 10, 256 << 20, 2 << 30].map(Ok)
        );
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "M", "-1", "1.5G", "1T", "1 M", "99999999999999999999", "17179869184G"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
