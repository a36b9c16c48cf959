//! Once its buffers have grown, the translator leaves the heap alone.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;

use super::random_code::{RandomCode, unchecked_translator};
use crate::host::{Backend, arm64, x64};
use crate::ir::Builder;
use crate::regalloc::Policy;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

// SAFETY: each method has the contract of the one that it calls. The trait's `realloc` goes through
// `alloc`.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

fn allocates_nothing_when_warm<B: Backend>() {
    let (mut rng, mut scratch) = (Rng::with_seed(0), Builder::default());
    let sources: Vec<_> = (0..400).map(|_| RandomCode::new(&mut rng, &mut scratch)).collect();
    let requests: Vec<_> = sources.iter().map(|source| source.request(&mut rng)).collect();
    let mut translator =
        unchecked_translator(Policy::LastUse, B::new(None, Policy::LastUse).unwrap());
    // Buffers that trade places need a second round.
    let [cold, _, warm] = std::array::from_fn(|_| {
        let before = ALLOCATIONS.get();
        for request in &requests {
            translator.translate(request);
        }
        ALLOCATIONS.get() - before
    });
    assert_ne!(cold, 0);
    assert_eq!(warm, 0);
}

#[test]
fn for_x86() {
    allocates_nothing_when_warm::<x64::Backend>();
}

#[test]
fn for_arm64() {
    allocates_nothing_when_warm::<arm64::Backend>();
}
