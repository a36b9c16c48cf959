//! dbt runs AArch64 Linux programs by translating them to host code. See `docs/architecture.md`.
//!
//! The modules are listed in pipeline order, and each imports only from those above it.

#![cfg_attr(not(test), no_main)]
#![deny(unsafe_code)]

#[cfg(test)]
mod fuzz;

mod address;

mod softfloat;

mod ir;

mod guest;

mod weak;

mod regalloc;

mod host;

mod translate;

mod cache;

mod store;

mod engine;

mod linux;

mod tools;

mod cli;

use std::ffi::{c_char, c_int};

#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, allow(dead_code))]
static HEAP: linux::Heap = linux::Heap;

/// C's `main` in place of Rust's, which would change what a guest inherits: it ignores SIGPIPE,
/// opens missing standard descriptors and installs handlers.
#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn main(
    _argc: c_int,
    argv: *const *const c_char,
    envp: *const *const c_char,
) -> c_int {
    // A panic must not unwind through translated code, even in a profile that would let it.
    if cfg!(panic = "unwind") {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("dbt {panic}");
            std::process::abort();
        }));
    }
    // SAFETY: these are the arguments of C's `main`.
    let invocation = cli::Invocation::new(unsafe { linux::StartVectors::new(argv, envp) });
    for change in invocation.variable_changes() {
        // SAFETY: there is no other thread yet.
        unsafe {
            match change {
                cli::Change::Clear => _ = libc::clearenv(),
                cli::Change::Remove(name) => std::env::remove_var(name),
                cli::Change::Set(name, value) => std::env::set_var(name, value),
            }
        }
    }
    invocation.execute()
}
