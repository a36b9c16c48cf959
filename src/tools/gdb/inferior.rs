//! The guest as gdb sees it: threads with their orders, and breakpoints.

use std::collections::{BTreeMap, BTreeSet};

use super::child::Child;
use super::registers::Registers;
use super::syntax::Action;
use crate::address::GuestAddr;
use crate::linux::{self, Resume, SigInfo, ThreadView};

/// What gdb has asked for. dbt puts a `brk` in memory for either kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breakpoint {
    Software,
    Hardware,
}

/// Why a thread stops the guest.
#[derive(Clone, Copy)]
pub enum Event {
    /// The program has been loaded, or a step is complete.
    Trap,
    Breakpoint(Breakpoint),
    Signal(SigInfo),
    /// gdb sent something while the guest ran.
    Interrupt,
    /// The thread has made the process with this id.
    Fork(i32),
    /// This program has replaced the one that gdb knew.
    Exec,
}

/// What gdb has told a thread to do.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    Hold,
    #[default]
    Run,
    Step,
    /// The step has been taken and is not reported yet.
    Stepped,
}

#[derive(Default)]
pub struct Thread {
    pub order: Order,
    /// The registers, while the thread waits for orders.
    pub parked: Option<Registers>,
    /// A process that it has made, and has yet to report.
    pub child: Option<Child>,
    /// What gdb wants delivered when the thread goes on.
    signal: Option<i32>,
    /// A signal of gdb's that is on its way to the thread, and must not be reported back.
    raised: Option<i32>,
}

#[derive(Default)]
pub struct Inferior {
    threads: BTreeMap<i32, Thread>,
    breakpoints: BTreeSet<(GuestAddr, Breakpoint)>,
    /// The order for threads that gdb did not name, new ones included.
    others: Order,
}

impl Inferior {
    /// Adds the thread if it is new.
    pub fn thread(&mut self, tid: i32) -> &mut Thread {
        self.threads
            .entry(tid)
            .or_insert_with(|| Thread { order: self.others, ..Thread::default() })
    }

    /// Forgets a thread that has exited. If it was the only one that gdb let run, the others are
    /// resumed, since gdb would otherwise wait for ever.
    pub fn remove(&mut self, tid: i32) {
        let was_running =
            self.threads.remove(&tid).is_some_and(|thread| thread.order != Order::Hold);
        if was_running && self.threads.values().all(|thread| thread.order == Order::Hold) {
            self.order_all(Order::Run);
        }
    }

    pub fn hold_all(&mut self) {
        self.order_all(Order::Hold);
        self.threads
            .iter()
            .filter(|(_, thread)| thread.parked.is_none())
            .for_each(|(&tid, _)| linux::pause_thread(tid));
    }

    /// The registers of a thread that is parked.
    pub fn parked(&self, tid: i32) -> Option<&Registers> {
        self.threads.get(&tid)?.parked.as_ref()
    }

    pub fn tids(&self) -> impl Iterator<Item = i32> {
        self.threads.keys().copied()
    }

    pub fn all_parked(&self) -> bool {
        self.threads.values().all(|thread| thread.parked.is_some())
    }

    pub fn unpark(&mut self, view: &mut ThreadView) {
        if let Some(registers) = self.thread(view.tid).parked.take() {
            registers.restore(view);
        }
    }

    /// The event that a running thread must report: a child, a finished step or a breakpoint.
    pub fn event(&mut self, view: &ThreadView) -> Option<Event> {
        let Thread { order, ref child, .. } = *self.thread(view.tid);
        if let Some(child) = child {
            return Some(Event::Fork(child.pid));
        }
        match order {
            Order::Stepped => Some(Event::Trap),
            Order::Run => self.breakpoint_at(view.state.pc).map(Event::Breakpoint),
            Order::Hold | Order::Step => None,
        }
    }

    /// Starts to carry out the thread's order.
    pub fn resume(&mut self, tid: i32) -> Resume {
        let thread = self.thread(tid);
        if let Some(signal) = thread.signal.take() {
            thread.raised = Some(signal);
            linux::signal_thread(tid, signal);
        }
        if thread.order != Order::Step {
            return Resume::Run;
        }
        thread.order = Order::Stepped;
        Resume::Step
    }

    /// Takes the signal that gdb chose to deliver. Entering its handler completes a single step.
    pub fn deliver(&mut self, tid: i32) -> Option<i32> {
        let thread = self.thread(tid);
        if thread.signal.is_some() && thread.order == Order::Step {
            thread.order = Order::Stepped;
        }
        thread.signal.take()
    }

    /// Whether it was gdb that raised this signal.
    pub fn take_raised(&mut self, tid: i32, signal: i32) -> bool {
        self.thread(tid).raised.take_if(|raised| *raised == signal).is_some()
    }

    /// Lets the guest go on as if gdb had never been there.
    pub fn release(&mut self) {
        std::mem::take(&mut self.breakpoints)
            .into_iter()
            .for_each(|(address, _)| linux::clear_breakpoint(address));
        self.threads.values_mut().filter_map(|thread| thread.child.take()).for_each(Child::release);
        self.order_all(Order::Run);
    }

    fn order_all(&mut self, order: Order) {
        self.others = order;
        self.threads.values_mut().for_each(|thread| thread.order = order);
    }

    /// Whether any thread would run. If none did, none would notice gdb's next packet or Ctrl-C.
    pub fn is_named_by(&self, pid: i32, actions: &[Action]) -> bool {
        self.tids().any(|tid| actions.iter().any(|action| action.threads.contains(pid, tid)))
    }

    /// Each thread takes the first action that names it, and is held if none does.
    pub fn give_orders(&mut self, pid: i32, actions: &[Action]) {
        let action = |tid| actions.iter().find(|action| action.threads.contains(pid, tid));
        for (&tid, thread) in &mut self.threads {
            thread.order = action(tid).map_or(Order::Hold, |action| action.order);
            // Another thread may have stopped the guest before this one woke to take its last signal.
            thread.signal = action(tid).and_then(|action| action.signal).or(thread.signal);
        }
        let names_all = actions.iter().any(|action| action.threads.tid.is_none());
        self.others = if names_all { Order::Run } else { Order::Hold };
    }

    fn breakpoint_at(&self, address: GuestAddr) -> Option<Breakpoint> {
        let kinds = [Breakpoint::Software, Breakpoint::Hardware];
        kinds.into_iter().find(|&kind| self.breakpoints.contains(&(address, kind)))
    }

    /// False if the guest has no memory at `address`.
    pub fn set_breakpoint(&mut self, address: GuestAddr, kind: Breakpoint) -> bool {
        let is_set = linux::set_breakpoint(address);
        self.breakpoints.extend(is_set.then_some((address, kind)));
        is_set
    }

    pub fn clear_breakpoint(&mut self, address: GuestAddr, kind: Breakpoint) {
        self.breakpoints.remove(&(address, kind));
        if self.breakpoint_at(address).is_none() {
            linux::clear_breakpoint(address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Action, Inferior};

    #[test]
    fn a_signal_waits_for_a_thread_that_was_stopped_again_before_it_woke() {
        let mut inferior = Inferior::default();
        inferior.thread(2);
        for action in ["C0e:2", "c"] {
            inferior.give_orders(1, &[Action::parse(action).unwrap()]);
        }
        assert_eq!([inferior.deliver(2), inferior.deliver(2)], [Some(libc::SIGALRM), None]);
    }
}
