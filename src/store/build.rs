//! Translates the regions that a [`Plan`] chooses, on as many threads as there are translators.

use std::collections::BTreeSet;
use std::sync::Mutex;

use rustc_hash::FxHashSet;

use super::plan::{Copies, Plan};
use super::profile::Place;
use crate::host::NativeBackend;
use crate::host::code::{Link, Relocation};
use crate::translate::{Request, Scope, Translator};

/// A region's code, yet to be placed.
pub struct Built {
    pub entry: Place,
    pub is_hot: bool,
    pub code: Vec<u8>,
    pub relocations: Vec<Relocation>,
    pub links: Vec<Link>,
    pub safepoints: Vec<u8>,
}

pub fn build(plan: &Plan, translators: &mut [Translator<NativeBackend>]) -> Vec<Built> {
    let (roots, claimed) = (plan.roots(), &Mutex::default());
    if let [translator] = translators {
        return build_from(&roots, plan, translator, claimed);
    }
    let shares = roots.chunks(roots.len().div_ceil(translators.len()).max(1)).zip(translators);
    std::thread::scope(|scope| {
        let workers: Vec<_> = shares
            .map(|(roots, translator)| {
                scope.spawn(move || build_from(roots, plan, translator, claimed))
            })
            .collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a panic aborts")).collect()
    })
}

fn build_from(
    roots: &[Place],
    plan: &Plan,
    translator: &mut Translator<NativeBackend>,
    claimed: &Mutex<FxHashSet<Place>>,
) -> Vec<Built> {
    let (text, mut copies, mut built) = (plan.text, Copies::default(), Vec::new());
    let mut pending: BTreeSet<_> = roots.iter().map(|root| plan.turn_of(*root)).collect();
    while let Some((_, entry)) = pending.pop_first() {
        if !claimed.lock().expect("a panic aborts").insert(entry) {
            continue;
        }
        let translation = translator.translate(&Request {
            entry: text.address(entry.offset),
            mode: entry.mode,
            scope: Scope::Optimized(&plan.advice_for(entry, &copies)),
            source: text,
            relocatable: !text.is_fixed,
            precise_faults: false,
        });
        copies.add(text, translation.origin);
        let code = translation.code;
        let targets = code
            .links
            .iter()
            .filter_map(|link| Some(Place { offset: text.offset(link.target)?, ..entry }));
        pending.extend(
            targets
                .filter(|target| plan.follows(*target, translation.origin))
                .map(|target| plan.turn_of(target)),
        );
        built.push(Built {
            entry,
            is_hot: plan.is_hot(entry, translation.region.blocks.iter().map(|block| block.pc)),
            code: code.bytes.clone(),
            relocations: code.relocations.clone(),
            links: code.links.clone(),
            safepoints: translation.safepoints.to_vec(),
        });
    }
    built
}
