//! The boundary with the host. With `memory::pages`, it holds all `unsafe` code of the Linux layer.
//!
//! A guest shares dbt's address space and descriptor table, and can harm either with a plain store
//! or a `close`. So these functions do not defend dbt against the guest: an address or descriptor
//! that the guest names is taken to be the guest's. What they do guarantee is that dbt's own
//! buffers, stacks and descriptors are valid for as long as the kernel uses them.

pub mod exec;
pub mod heap;
pub mod inbox;
pub mod kernel;
pub mod pinned;
pub mod request;
pub mod startup;
pub mod threads;
pub mod tracing;
pub mod user;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic aborts the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
