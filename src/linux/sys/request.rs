//! A guest's syscall on its way to the host's kernel.

use std::marker::PhantomData;

use super::inbox;
use super::kernel::{Argument, SysResult, Sysno};
use crate::address::GuestAddr;
use crate::linux::observe::Signature;

/// The call's arguments, some of which a handler may have replaced by references that last for
/// `'a`.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub signature: &'static Signature,
    /// The host's number for the call.
    pub host: Sysno,
    pub args: [u64; 6],
    borrowed: PhantomData<&'a ()>,
}

impl<'a> Request<'a> {
    pub fn new(signature: &'static Signature, host: Sysno, args: [u64; 6]) -> Self {
        Self { signature, host, args, borrowed: PhantomData }
    }

    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    pub fn address(&self, index: usize) -> GuestAddr {
        GuestAddr(self.args[index])
    }

    /// Replaces an argument. A reference must be to what the host's kernel expects there.
    pub fn with(mut self, index: usize, argument: impl Argument + 'a) -> Self {
        self.args[index] = argument.register();
        self
    }

    /// Makes the call on the host, or fails with [`RESTART`] if a signal must be delivered first.
    #[inline]
    pub fn forward(&self) -> SysResult {
        // SAFETY: dbt's buffers are still borrowed, and all other arguments are the guest's. A call
        // that could unmap dbt, or take its signals or threads, has a handler that does not
        // forward it.
        unsafe { inbox::call_unless_signalled(self.host, &self.args) }
    }
}
