//! The lists of extensions that `--host-features` takes.

use bitflags::Flags;

use super::FeatureError;

/// Reads a list of `levels` and extensions, with commas between. An extension after a minus sign is
/// taken away.
pub fn parse<F: Flags + Copy>(list: &str, levels: &[(&'static str, F)]) -> Result<F, FeatureError> {
    let of_any_host = [("baseline", F::empty()), ("native", F::all())];
    let known = || levels.iter().copied().chain(of_any_host).chain(F::all().iter_names());
    let mut features = if list.starts_with('-') { F::all() } else { F::empty() };
    for item in list.split(',').map(str::trim) {
        let (name, wanted) = item.strip_prefix('-').map_or((item, true), |name| (name, false));
        let (_, named) =
            known().find(|(known, _)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known: Vec<_> = known().map(|(name, _)| name.to_lowercase()).collect();
                FeatureError::Unknown { name: name.to_owned(), known: known.join(", ") }
            })?;
        features.set(named, wanted);
    }
    Ok(features)
}
