//! The list of stored code that a thread searches, with no lock, when it leaves from a safepoint.
//!
//! A library can be closed while other threads are searching the list. So its node is only
//! unlinked, and is freed later, when no thread is in translated code. A search reads a node's
//! records only if its pc lies in that node's code, and the engine never drops code that a thread
//! is in.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::threads::Threads;
use crate::address::HostAddr;
use crate::cache::{CodeMap, Located};

/// When this many nodes are waiting to be freed, all threads are sent out.
const MOST_UNLINKED: usize = 1024;

#[derive(Default)]
pub struct StoredMaps(AtomicPtr<Node>);

struct Node {
    code: Range<HostAddr>,
    map: CodeMap,
    next: AtomicPtr<Node>,
}

impl StoredMaps {
    /// # Safety
    /// The calling thread counts as being in translated code for as long as it uses the result, and
    /// `pc` is where it is, or where it has just left from.
    pub unsafe fn locate(&self, pc: HostAddr) -> Option<Located<'_>> {
        // SAFETY: by the contract no node is freed meanwhile.
        let node = |link: &AtomicPtr<Node>| unsafe { link.load(Acquire).as_ref() };
        let mut nodes = std::iter::successors(node(&self.0), |last| node(&last.next));
        nodes.find(|node| node.code.contains(&pc))?.map.locate(pc)
    }
}

/// The one right to change a list. It lives under the engine's lock.
pub struct MapsEditor {
    maps: &'static StoredMaps,
    unlinked: Vec<AtomicPtr<Node>>,
}

impl MapsEditor {
    pub fn new() -> Self {
        Self { maps: Box::leak(Box::default()), unlinked: Vec::new() }
    }

    pub fn maps(&self) -> &'static StoredMaps {
        self.maps
    }

    pub fn insert(&mut self, map: &CodeMap) {
        let records = map.records();
        let end = records.last().map_or(0, |last| last.code as usize + last.code_bytes as usize);
        let (code, start) =
            (map.host_base..map.host_base + end, HostAddr(records.as_ptr() as usize));
        // SAFETY: the records are read only by a thread in this code, which is then still mapped.
        let map = unsafe { CodeMap::new(map.host_base, map.guest_base, start, records.len()) };
        let next = AtomicPtr::new(self.maps.0.load(Relaxed));
        self.maps.0.store(Box::into_raw(Box::new(Node { code, map, next })), Release);
    }

    pub fn remove(&mut self, map: &CodeMap, threads: &mut Threads) {
        let mut link = &self.maps.0;
        // SAFETY: only this editor frees nodes, and only unlinked ones.
        while let Some(node) = unsafe { link.load(Relaxed).as_ref() } {
            if node.code.start == map.host_base {
                self.unlinked.push(link.swap(node.next.load(Relaxed), Release).into());
                break;
            }
            link = &node.next;
        }
        if self.unlinked.len() >= MOST_UNLINKED {
            threads.send_out();
            for node in self.unlinked.drain(..) {
                // SAFETY: `insert` made it, no later search can reach it, and none is under way.
                drop(unsafe { Box::from_raw(node.into_inner()) });
            }
        }
    }
}
