//! Keeps a program running when a file of code that it has mapped is overwritten or cut short.
//!
//! dbt never changes such a file, but `cp` over a store does. Truncating a file takes its pages
//! from every mapping, and a thread in the middle of a region could not go on. So a run takes a
//! read lease on each file, which lasts as long as the mapping. The kernel then holds back whoever
//! opens the file for writing, and sends the run a signal. The handler moves a private copy over
//! the mapping, which ends the lease and lets the writer go on.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use crate::address::HostAddr;
use crate::host::runtime;
use crate::host::sys::OWN_SIGNAL;

/// The `si_code` that tells a lease's signal from any other.
const POLL_MSG: i32 = 3;
const F_SETSIG: i32 = 10;

const VACANT: u8 = 0;
/// One thread is filling the node in, or copying its mapping.
const BUSY: u8 = 1;
const LEASED: u8 = 2;
const COPIED: u8 = 3;

/// Nodes are reused but never freed, so a signal handler can walk the list with no lock.
static NODES: AtomicPtr<Node> = AtomicPtr::new(ptr::null_mut());

/// How many nodes are vacant. It saves a program with thousands of libraries a search for each.
static VACANCIES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Node {
    state: AtomicU8,
    start: AtomicUsize,
    bytes: AtomicUsize,
    next: AtomicPtr<Node>,
}

impl Node {
    fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: every pointer in the list is null or a leaked node.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        std::iter::successors(follow(&NODES), move |node| follow(&node.next))
    }

    fn shift(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, AcqRel, Acquire).is_ok()
    }

    fn claim() -> &'static Self {
        let vacancy = VACANCIES.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)).ok();
        let vacant = vacancy.and_then(|_| Self::all().find(|node| node.shift(VACANT, BUSY)));
        vacant.unwrap_or_else(|| {
            let node: &Self = Box::leak(Box::new(Self { state: BUSY.into(), ..Self::default() }));
            let _ = NODES.fetch_update(AcqRel, Acquire, |first| {
                node.next.store(first, Relaxed);
                Some(ptr::from_ref(node).cast_mut())
            });
            node
        })
    }
}

pub struct Lease(&'static Node);

impl Lease {
    /// Guards a mapping of `file`. Only root and the file's owner can, and only if nobody has the
    /// file open for writing.
    ///
    /// # Safety
    /// The range is a private mapping of all of `file`, and stays mapped until this is dropped.
    pub unsafe fn take(file: &File, start: HostAddr, bytes: usize) -> io::Result<Self> {
        let lease = Self(Node::claim());
        lease.0.start.store(start.0, Relaxed);
        lease.0.bytes.store(bytes, Relaxed);
        lease.0.state.store(LEASED, Release);
        // SAFETY: neither request takes a pointer.
        let set =
            |request, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), request, value) } == 0;
        let is_taken = set(F_SETSIG, OWN_SIGNAL) && set(libc::F_SETLEASE, libc::F_RDLCK);
        if is_taken { Ok(lease) } else { Err(io::Error::last_os_error()) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        while !self.0.shift(LEASED, VACANT) && !self.0.shift(COPIED, VACANT) {
            std::thread::yield_now();
        }
        VACANCIES.fetch_add(1, Release);
    }
}

/// For a forked child. Another thread of its parent may have been copying a mapping, and nothing
/// would ever free that node here.
pub fn adopt_leases() {
    Node::all().filter(|node| node.state.load(Relaxed) == BUSY).for_each(|node| {
        node.state.store(LEASED, Release);
    });
}

/// Returns true if a signal tells of a broken lease, which has then been dealt with. It is safe to
/// call in a signal handler.
pub fn claim_lease_signal(signal: i32, code: i32) -> bool {
    if signal != OWN_SIGNAL || code != POLL_MSG {
        return false;
    }
    // The signal names only a descriptor that was closed long ago, so every mapping is copied.
    for node in Node::all().filter(|node| node.shift(LEASED, BUSY)) {
        // SAFETY: the node's lease cannot be dropped while it is busy, so its range is mapped.
        unsafe { make_private(HostAddr(node.start.load(Relaxed)), node.bytes.load(Relaxed)) };
        node.state.store(COPIED, Release);
    }
    true
}

/// Replaces mapped code with the same bytes in anonymous memory, in one step that other threads
/// cannot notice. If memory is short, the mapping stays.
///
/// # Safety
/// The range is mapped and readable.
unsafe fn make_private(start: HostAddr, bytes: usize) {
    use libc::{MREMAP_FIXED, MREMAP_MAYMOVE, PROT_EXEC, PROT_READ, PROT_WRITE};
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the copy is new memory of the same size, and replaces only what it is equal to.
    unsafe {
        let copy = libc::mmap(ptr::null_mut(), bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
        if copy == libc::MAP_FAILED {
            return;
        }
        ptr::copy_nonoverlapping(start.0 as *const u8, copy.cast(), bytes);
        runtime::code_written(HostAddr(copy as usize), bytes);
        let moving = MREMAP_MAYMOVE | MREMAP_FIXED;
        if libc::mprotect(copy, bytes, PROT_READ | PROT_EXEC) != 0
            || libc::mremap(copy, bytes, bytes, moving, start.0) == libc::MAP_FAILED
        {
            libc::munmap(copy, bytes);
        }
    }
}
