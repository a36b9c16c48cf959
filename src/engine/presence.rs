//! Whether a thread is in translated code, and how another waits for it to leave.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

const OUTSIDE: u32 = 0;
const INSIDE: u32 = 1;
/// Inside, while the holder of the engine's lock waits.
const AWAITED: u32 = 2;

/// All zeros is outside.
pub struct Presence(AtomicU32);

impl Presence {
    pub fn is_inside(&self) -> bool {
        self.0.load(SeqCst) != OUTSIDE
    }

    pub fn enter(&self) {
        self.0.store(INSIDE, SeqCst);
    }

    /// Returns whether it was awaited.
    pub fn leave(&self) -> bool {
        let was_awaited = self.0.swap(OUTSIDE, SeqCst) == AWAITED;
        if was_awaited {
            self.futex(libc::FUTEX_WAKE, 1);
        }
        was_awaited
    }

    /// Returns whether the thread is inside. If so, [`Self::wait`] will wait for it.
    pub fn summon(&self) -> bool {
        self.0.compare_exchange(INSIDE, AWAITED, SeqCst, SeqCst).is_ok()
    }

    /// Sleeps, since on a busy machine the thread may need this CPU in order to leave.
    pub fn wait(&self) {
        while self.0.load(SeqCst) == AWAITED {
            self.futex(libc::FUTEX_WAIT, AWAITED);
        }
    }

    fn futex(&self, operation: i32, value: u32) {
        let no_timeout = std::ptr::null::<libc::timespec>();
        // SAFETY: the kernel only reads the word.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                &self.0,
                operation | libc::FUTEX_PRIVATE_FLAG,
                value,
                no_timeout,
            )
        };
    }
}
