//! Proof that a filter was installed by someone who was allowed to.
//!
//! Filters cross an `execve` in the environment, where anyone can write one. That is harmless
//! unless the program gains privileges, which it can do only without `no_new_privs`. A thread
//! without that needs `CAP_SYS_ADMIN` to add a filter, on the host as in the guest. So dbt then also
//! gives the host a filter, a *voucher*, that answers one unassigned syscall if its arguments are
//! the SHA-256 of the guest's filter. The next dbt makes that call.

use libc::*;
use zerocopy::IntoBytes;

use super::Filter;
use super::bpf::Encoded;
use crate::linux::sys::inbox;
use crate::linux::sys::kernel::{self, Errno};

const NUMBER: u32 = 0x0db8_0000;
const ANSWER: i32 = 0xdb7;

fn digest(filter: &Filter) -> [u32; 8] {
    zerocopy::transmute!(hmac_sha256::Hash::hash(filter.code.as_bytes()))
}

/// With `syncs`, every thread gets the voucher. If the host refuses it, a program that gains
/// privileges does not inherit the filter.
pub fn issue(filter: &Filter, syncs: bool) {
    let offsets = (std::mem::offset_of!(seccomp_data, args) as u32..).step_by(size_of::<u32>());
    let tests: Vec<_> = [(0, NUMBER)].into_iter().chain(offsets.zip(digest(filter))).collect();
    let mut code = Vec::new();
    for (index, &(offset, value)) in tests.iter().enumerate() {
        let to_last = 2 * (tests.len() - index) as u8 - 1;
        code.push(Encoded::new(BPF_LD | BPF_ABS, offset, [0, 0]));
        code.push(Encoded::new(BPF_JMP | BPF_JEQ, value, [0, to_last]));
    }
    code.push(Encoded::new(BPF_RET, SECCOMP_RET_ERRNO | ANSWER as u32, [0, 0]));
    code.push(Encoded::new(BPF_RET, SECCOMP_RET_ALLOW, [0, 0]));
    let flags = if syncs { SECCOMP_FILTER_FLAG_TSYNC } else { 0 };
    let _ = kernel::add_filter(flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &code);
}

pub fn exists(filter: &Filter) -> bool {
    let words: [u64; 4] = zerocopy::transmute!(digest(filter));
    inbox::call_unassigned(NUMBER, &kernel::registers(words)) == Err(Errno::new(ANSWER))
}
