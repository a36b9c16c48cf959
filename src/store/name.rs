//! What the store's files are called. A file with any other name is not dbt's, and is never
//! touched.

use std::fmt;

use xxhash_rust::xxh3::xxh3_128;

/// A 128-bit XXH3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes))
    }

    fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Stands for all that decides an image's host code, besides its bytes, its profile and the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Profile,
    Code(Variant),
    /// The store's one table of notes.
    Notes,
    /// This and the next are symbolic links in which dbt 0.1 kept its notes. They are only removed.
    Seal(Variant),
    Seen,
}

impl Kind {
    pub fn is_obsolete(self) -> bool {
        matches!(self, Self::Seal(_) | Self::Seen)
    }

    pub fn is_of_an_image(self) -> bool {
        matches!(self, Self::Profile | Self::Code(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub digest: Digest,
    pub kind: Kind,
    pub is_draft: bool,
}

const DRAFT_SUFFIX: &str = ".draft";
const NOTES_FILE: &str = "dbt.notes";

impl Name {
    pub const NOTES: Self = Self { digest: Digest(0), kind: Kind::Notes, is_draft: false };

    pub fn new(digest: Digest, kind: Kind) -> Self {
        Self { digest, kind, is_draft: false }
    }

    pub fn draft(self) -> Self {
        Self { is_draft: true, ..self }
    }

    /// The profile of the same image.
    pub fn profile(self) -> Self {
        Self::new(self.digest, Kind::Profile)
    }

    pub fn hash(self) -> Digest {
        Digest::of(self.to_string().as_bytes())
    }

    pub fn parse(text: &str) -> Option<Self> {
        if text == NOTES_FILE {
            return Some(Self::NOTES);
        }
        let finished = text.strip_suffix(DRAFT_SUFFIX);
        let (stem, extension) = finished.unwrap_or(text).split_once('.')?;
        let (digest, variant) = stem.split_once('-').unwrap_or((stem, ""));
        let variant = || u64::from_str_radix(variant, 16).ok().map(Variant);
        let kind = match extension {
            "profile" => Kind::Profile,
            "code" => Kind::Code(variant()?),
            "seal" => Kind::Seal(variant()?),
            "seen" => Kind::Seen,
            _ => return None,
        };
        Some(Self { digest: Digest::parse(digest)?, kind, is_draft: finished.is_some() })
            .filter(|name| name.to_string() == text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { digest, kind, is_draft } = self;
        match kind {
            Kind::Profile => write!(f, "{digest}.profile"),
            Kind::Code(Variant(variant)) => write!(f, "{digest}-{variant:016x}.code"),
            Kind::Seal(Variant(variant)) => write!(f, "{digest}-{variant:016x}.seal"),
            Kind::Notes => f.write_str(NOTES_FILE),
            Kind::Seen => write!(f, "{digest}.seen"),
        }?;
        f.write_str(if *is_draft { DRAFT_SUFFIX } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_dbt_gives_are_parsed() {
        for kind in
            [Kind::Profile, Kind::Code(Variant(7)), Kind::Seal(Variant(u64::MAX)), Kind::Seen]
        {
            for name in [Name::new(Digest(0xabc), kind), Name::new(Digest(u128::MAX), kind).draft()]
            {
                assert_eq!(Name::parse(&name.to_string()), Some(name));
                assert_eq!(Name::parse(&format!("{name}.bak")), None);
                assert_eq!(Name::parse(&name.to_string()[1..]), None);
            }
        }
        assert_eq!([".profile", "cafe.profile", "a-b.code"].map(Name::parse), [None; 3]);
    }
}
