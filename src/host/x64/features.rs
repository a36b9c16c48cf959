//! The x86-64 extensions, beyond x86-64-v3, that translated code may use.

use crate::host::{FeatureError, features};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u32 {
        /// F, VL, BW, DQ and CD together, as x86-64-v4 has them.
        const AVX512 = 1 << 0;
        const BITALG = 1 << 1;
        const GFNI = 1 << 2;
        const AES = 1 << 3;
        const SHA = 1 << 4;
        const PCLMUL = 1 << 5;
    }
}

const FLOOR: &str = "x86-64-v3";

impl Features {
    pub fn parse(list: &str) -> Result<Self, FeatureError> {
        let mut features =
            features::parse(list, &[(FLOOR, Self::empty()), ("x86-64-v4", Self::AVX512)])?;
        if !features.contains(Self::AVX512) {
            features -= Self::BITALG;
        }
        Ok(features)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn available() -> Result<Self, FeatureError> {
        macro_rules! detected {
            ($($name:tt),*) => { [$(($name, std::is_x86_feature_detected!($name))),*] };
        }
        let floor = detected!("avx2", "bmi1", "bmi2", "fma", "f16c", "lzcnt", "cmpxchg16b");
        if let Some((missing, _)) = floor.into_iter().find(|(_, present)| !present) {
            return Err(FeatureError::BelowFloor { missing, floor: FLOOR });
        }
        let extensions: [(Self, &[_]); 6] = [
            (Self::AVX512, &detected!("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")),
            (Self::BITALG, &detected!("avx512bitalg", "avx512vl")),
            (Self::GFNI, &detected!("gfni")),
            (Self::AES, &detected!("aes")),
            (Self::SHA, &detected!("sha")),
            (Self::PCLMUL, &detected!("pclmulqdq")),
        ];
        let present =
            extensions.into_iter().filter(|(_, parts)| parts.iter().all(|(_, present)| *present));
        Ok(present.map(|(feature, _)| feature).collect())
    }

    /// Code made on another machine is only ever read.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn available() -> Result<Self, FeatureError> {
        Ok(Self::all())
    }
}

#[cfg(test)]
mod tests {
    use super::Features;

    #[test]
    fn a_list_adds_and_takes_away() {
        assert_eq!(Features::parse("x86-64-v3").unwrap(), Features::empty());
        assert_eq!(Features::parse("x86-64-v3,aes, SHA").unwrap(), Features::AES | Features::SHA);
        assert_eq!(
            Features::parse("-avx512,-gfni").unwrap(),
            Features::AES | Features::SHA | Features::PCLMUL
        );
        assert!(
            Features::parse("avx9")
                .unwrap_err()
                .to_string()
                .contains("\"avx9\": the names are x86-64-v3, ")
        );
    }
}
