//! The value of QEMU's `-cpu`: a model, and properties that set SVE's lengths or remove features.

use std::ffi::CStr;

use super::leak;
use crate::cli::Failure;
use crate::guest::model::{CpuModel, Feature, MODELS};
use crate::guest::scalable::{GRANULE_BYTES, VectorLength};

/// Turns `MODEL[,PROPERTY...]` into options of `dbt run`.
pub fn options(choice: &CStr) -> Result<Vec<&'static CStr>, Failure> {
    let choice = choice.to_string_lossy();
    let mut words = choice.split(',');
    let name = words.next().unwrap_or_default();
    let mut model = CpuModel::named(if name == "any" { "max" } else { name }).ok_or_else(|| {
        Failure::new(format_args!("no CPU model {name:?}; dbt has {}", model_names().join(", ")))
    })?;
    let (mut first, mut longest_on, mut limit) = (None, None, None);
    for property in words {
        let refusal =
            || Failure::new(format_args!("dbt does not have the CPU property {property:?}"));
        let (key, value) = property.split_once('=').unwrap_or((property, "on"));
        let number =
            |unit: usize| value.parse::<usize>().ok().and_then(|count| count.checked_mul(unit));
        let named_bytes = key
            .strip_prefix("sve")
            .and_then(|bits| bits.parse::<usize>().ok())
            .map(|bits| bits / 8);
        let at_most =
            |bytes| Some(VectorLength::at_most(bytes).min(limit.unwrap_or(VectorLength::LONGEST)));
        match (key, value, named_bytes) {
            // The default is the newest model that has neither SVE nor pointer authentication.
            ("sve" | "pauth", "off", _) if model.has(Feature::Sve) => model = CpuModel::DEFAULT,
            ("sve" | "pauth", "on", _) if model.has(Feature::Sve) => {}
            (_, "on", Some(bytes)) if model.has(Feature::Sve) => {
                longest_on =
                    longest_on.max(Some(VectorLength::of_bytes(bytes).ok_or_else(refusal)?));
            }
            (_, "off", Some(bytes)) if bytes.is_power_of_two() => limit = at_most(bytes / 2),
            ("sve-max-vq", ..) => limit = at_most(number(GRANULE_BYTES).ok_or_else(refusal)?),
            ("sve-default-vector-length", "-1", _) => first = Some(VectorLength::LONGEST),
            ("sve-default-vector-length", ..) => {
                first = Some(VectorLength::at_most(number(1).ok_or_else(refusal)?))
            }
            // dbt has only one algorithm for signatures.
            _ if key.starts_with("pauth-") => {}
            // The model lacks these extensions already.
            (_, "off", _)
                if ["sve", "sme", "pauth", "lpa2"]
                    .iter()
                    .any(|lacking| key.starts_with(lacking)) => {}
            _ => return Err(refusal()),
        }
    }
    let longest = longest_on.into_iter().chain(limit).min();
    let lengths = [("--sve-bits", first), ("--sve-max-bits", longest)]
        .into_iter()
        .filter_map(|(option, length)| Some(format!("{option}={}", length?.bytes() * 8)));
    Ok(lengths
        .chain([format!("--cpu={}", model.name)])
        .map(|option| leak(option.as_bytes()))
        .collect())
}

pub fn model_names() -> Vec<&'static str> {
    MODELS.iter().map(|model| model.name).collect()
}
