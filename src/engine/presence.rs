//! Whether a thread is in translated code, and how another waits for it to leave.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use rustix::thread::futex::{self, Timespec};

const OUTSIDE: u32 = 0;
const INSIDE: u32 = 1;
/// Inside, while the holder of the engine's lock waits.
const AWAITED: u32 = 2;

/// A thread that is running reaches its next poll within about this many looks.
const SPINS: u32 = 100;

/// How long a thread that may be stalled has to leave by itself.
const STALL_PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// All zeros is outside.
pub struct Presence(AtomicU32);

impl Presence {
    pub fn is_inside(&self) -> bool {
        self.0.load(SeqCst) != OUTSIDE
    }

    pub fn enter(&self) {
        self.0.store(INSIDE, SeqCst);
    }

    pub fn leave(&self) {
        if self.0.swap(OUTSIDE, SeqCst) == AWAITED {
            // Waking cannot fail for a valid word.
            let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
        }
    }

    /// Soon sleeps, since on a busy machine the thread may need this CPU in order to leave.
    /// `id` is the thread's.
    pub fn wait(&self, id: i32) {
        (0..SPINS).take_while(|_| self.is_inside()).for_each(|_| std::hint::spin_loop());
        if self.0.compare_exchange(INSIDE, AWAITED, SeqCst, SeqCst).is_ok() {
            while self.0.load(SeqCst) == AWAITED {
                let waker = super::signals::waker();
                let patience = waker.map(|_| &STALL_PATIENCE);
                // A signal or a change of the word ends the wait early, and the loop looks again.
                let waited = futex::wait(&self.0, futex::Flags::PRIVATE, AWAITED, patience);
                if let (Some(wake), Err(rustix::io::Errno::TIMEDOUT)) = (waker, waited) {
                    wake(id);
                }
            }
        }
    }
}
