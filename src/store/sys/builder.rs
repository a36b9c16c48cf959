//! Starts the builder: a fork of a run that is about to exit or exec.
//!
//! In a process of its own, a build that runs out of memory or stack cannot change how the run
//! ends. The guest must see nothing of it. So the builder sends no signal when it ends, an ordinary
//! `wait` does not find it, and no tracer follows it. One that outlives the run first lets go of
//! the guest's descriptors, mappings, terminal and working folder, and the run waits for that.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;

use rustix::process::{self, DumpableBehavior, Signal};

use crate::address::GuestRange;
use crate::store::work::Work;

/// A builder in the background yields to other work, but is not starved by it.
const NICENESS: i32 = 5;

/// Blocks every signal for as long as it lives. The builder never unblocks them, so that none of
/// the guest's handlers runs there, and a fault just kills it.
struct SignalsBlocked(u64);

impl SignalsBlocked {
    fn new() -> Self {
        Self(Self::set_mask(u64::MAX))
    }

    /// Returns the old mask. libc's own call would leave two signals out.
    fn set_mask(mask: u64) -> u64 {
        let (mut old, how) = (0u64, libc::SIG_SETMASK);
        // SAFETY: both sets have the kernel's size.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &mask, &mut old, size_of::<u64>()) };
        old
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        Self::set_mask(self.0);
    }
}

/// Returns the child's id, which is zero in the child and negative if there is none.
fn fork<G>(hold_heap: impl FnOnce() -> G) -> i32 {
    let _heap = hold_heap();
    // SAFETY: the child has a copy of all memory, and the one lock that it will take is ours.
    unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_UNTRACED, 0, 0, 0, 0) as i32 }
}

fn exit() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(0) }
}

fn build(work: Work) -> ! {
    // If memory runs out, the kernel should take the builder first, and it should leave no core.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    work.build();
    exit()
}

/// Does the work in a builder, and returns when that has ended.
pub fn wait_for<G>(work: Work, hold_heap: impl FnOnce() -> G) {
    let _blocked = SignalsBlocked::new();
    match fork(hold_heap) {
        0 => {
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            // A builder that aborts must not tell of it in the guest's output.
            if !work.descriptors().contains(&libc::STDERR_FILENO) {
                // SAFETY: nothing in the builder owns the descriptor.
                unsafe { libc::close(libc::STDERR_FILENO) };
            }
            build(work)
        }
        // SAFETY: it takes no pointer but a null one.
        child @ 1.. => _ = unsafe { libc::waitpid(child, ptr::null_mut(), libc::__WCLONE) },
        _ => {}
    }
}

/// Leaves the work to a builder, and returns when that holds nothing of the guest's.
pub fn detach<G>(mut work: Work, guest_memory: &[GuestRange], hold_heap: impl FnOnce() -> G) {
    let Ok((mut reader, writer)) = io::pipe() else { return };
    let _blocked = SignalsBlocked::new();
    match fork(hold_heap) {
        0 => {
            let _ = (process::setsid(), process::chdir("/"));
            let mut texts = work.copy_foreign_texts();
            texts.sort_by_key(|text| text.start);
            guest_memory.iter().for_each(|range| unmap_except(range, &texts));
            let mut kept = work.descriptors();
            kept.push(writer.as_raw_fd());
            kept.sort_unstable();
            if close_all_except(&kept).is_err() {
                exit();
            }
            drop(writer);
            let _ = process::nice(NICENESS);
            build(work)
        }
        1.. => {
            drop(writer);
            let _ = reader.read(&mut [0]);
            // Dropping the work would unlock its files for the builder too.
            std::mem::forget(work);
        }
        _ => {}
    }
}

/// Unmaps the pages of `range` that hold no part of `texts`, which are in order.
fn unmap_except(range: &GuestRange, texts: &[GuestRange]) {
    let unmap = |start: u64, end: u64| {
        // SAFETY: the memory is the guest's, of which the builder reads only the texts.
        (start < end).then(|| unsafe { libc::munmap(start as _, (end - start) as usize) })
    };
    let (page, mut start) = (super::page_size(), range.start.0);
    for text in texts.iter().filter(|text| text.start < range.end && range.start < text.end) {
        unmap(start, text.start.align_down(page).0);
        start = text.end.0.next_multiple_of(page);
    }
    unmap(start, range.end.0);
}

/// Closes every descriptor but those in `kept`, which are in order.
fn close_all_except(kept: &[RawFd]) -> io::Result<()> {
    let firsts = [0].into_iter().chain(kept.iter().map(|kept| kept + 1));
    let gaps = firsts.zip(kept.iter().map(|kept| kept - 1).chain([RawFd::MAX]));
    let close = |(first, last): (RawFd, RawFd)| {
        // SAFETY: what owns these descriptors is never used or dropped in the builder.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) == 0 }
    };
    if gaps.filter(|(first, last)| first <= last).all(close) {
        return Ok(());
    }
    // Linux before 5.9 has no such call.
    let entries = std::fs::read_dir("/proc/self/fd")?;
    let open = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in Vec::from_iter(open).into_iter().filter(|open| !kept.contains(open)) {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
