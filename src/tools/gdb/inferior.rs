//! The guest as gdb sees it: threads with their orders, memory and breakpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::os::unix::ffi::OsStrExt;

use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::target_description_xml_override::{
    TargetDescriptionXmlOverride, TargetDescriptionXmlOverrideOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::arch::{AArch64, linux_signal};
use super::description;
use super::files::Files;
use super::registers::{Packet, Registers};
use crate::address::GuestAddr;
use crate::guest::state::CpuState;
use crate::linux::{self, Resume, SigInfo, ThreadView};

/// Why a thread stops the guest.
#[derive(Clone, Copy)]
pub enum Event {
    /// The program has been loaded, or a step is complete.
    Trap,
    Breakpoint,
    Signal(SigInfo),
    /// gdb sent something while the guest ran.
    Interrupt,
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
    /// What gdb wants delivered when the thread goes on.
    signal: Option<i32>,
    /// A signal of gdb's that is on its way to the thread, and must not be reported back.
    raised: Option<i32>,
}

#[derive(Default)]
pub struct Inferior {
    threads: BTreeMap<i32, Thread>,
    breakpoints: BTreeSet<GuestAddr>,
    /// The order for threads that gdb did not name, new ones included.
    others: Order,
    pub files: Files,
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
    pub fn parked(&self, tid: i32) -> Option<&CpuState> {
        Some(&self.threads.get(&tid)?.parked.as_ref()?.state)
    }

    pub fn all_parked(&self) -> bool {
        self.threads.values().all(|thread| thread.parked.is_some())
    }

    pub fn unpark(&mut self, view: &mut ThreadView) {
        if let Some(registers) = self.thread(view.tid).parked.take() {
            registers.restore(view);
        }
    }

    /// The event that a running thread must report: a finished step or a breakpoint.
    pub fn event(&mut self, view: &ThreadView) -> Option<Event> {
        let order = self.thread(view.tid).order;
        match order {
            Order::Stepped => Some(Event::Trap),
            Order::Run if self.breakpoints.contains(&view.state.pc) => Some(Event::Breakpoint),
            _ => None,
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
        std::mem::take(&mut self.breakpoints).into_iter().for_each(linux::clear_breakpoint);
        self.order_all(Order::Run);
    }

    fn order_all(&mut self, order: Order) {
        self.others = order;
        self.threads.values_mut().for_each(|thread| thread.order = order);
    }

    fn order(&mut self, tid: Tid, order: Order, signal: Option<Signal>) {
        if let Some(thread) = self.threads.get_mut(&(tid.get() as i32)) {
            thread.order = order;
            thread.signal = signal.and_then(linux_signal);
        }
    }

    fn registers(&mut self, tid: Tid) -> TargetResult<&mut Registers, Self> {
        let thread = self.threads.get_mut(&(tid.get() as i32));
        thread
            .and_then(|thread| thread.parked.as_mut())
            .ok_or(TargetError::Errno(libc::ESRCH as u8))
    }
}

impl Target for Inferior {
    type Arch = AArch64;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, AArch64, Infallible> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    /// The auxiliary vector tells gdb where a PIE and its loader are.
    fn support_auxv(&mut self) -> Option<AuxvOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<ExecFileOps<'_, Self>> {
        Some(self)
    }

    fn support_host_io(&mut self) -> Option<HostIoOps<'_, Self>> {
        Some(self)
    }

    fn support_target_description_xml_override(
        &mut self,
    ) -> Option<TargetDescriptionXmlOverrideOps<'_, Self>> {
        Some(self)
    }

    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }
}

impl MultiThreadBase for Inferior {
    fn read_registers(&mut self, packet: &mut Packet, tid: Tid) -> TargetResult<(), Self> {
        self.registers(tid).map(|registers| *packet = registers.packet())
    }

    fn write_registers(&mut self, packet: &Packet, tid: Tid) -> TargetResult<(), Self> {
        let registers = self.registers(tid)?;
        *registers = registers.changed_by(packet).ok_or(TargetError::Errno(libc::EINVAL as u8))?;
        Ok(())
    }

    fn read_addrs(&mut self, address: u64, bytes: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        accessed(linux::peek(GuestAddr(address), bytes)).map(|()| bytes.len())
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        accessed(linux::poke(GuestAddr(address), bytes))
    }

    fn list_active_threads(&mut self, visit: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        self.threads.keys().filter_map(|&tid| Tid::new(tid as usize)).for_each(visit);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadResume for Inferior {
    fn clear_resume_actions(&mut self) -> Result<(), Infallible> {
        self.order_all(Order::Hold);
        self.others = Order::Run;
        Ok(())
    }

    fn set_resume_action_continue(
        &mut self,
        tid: Tid,
        signal: Option<Signal>,
    ) -> Result<(), Infallible> {
        self.order(tid, Order::Run, signal);
        Ok(())
    }

    fn resume(&mut self) -> Result<(), Infallible> {
        let unnamed = self.threads.values_mut().filter(|thread| thread.order == Order::Hold);
        unnamed.for_each(|thread| thread.order = self.others);
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Inferior {
    fn set_resume_action_step(
        &mut self,
        tid: Tid,
        signal: Option<Signal>,
    ) -> Result<(), Infallible> {
        self.order(tid, Order::Step, signal);
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Inferior {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Infallible> {
        self.others = Order::Hold;
        Ok(())
    }
}

impl Breakpoints for Inferior {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Inferior {
    fn add_sw_breakpoint(&mut self, address: u64, _kind: usize) -> TargetResult<bool, Self> {
        accessed(linux::set_breakpoint(GuestAddr(address)))?;
        self.breakpoints.insert(GuestAddr(address));
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _kind: usize) -> TargetResult<bool, Self> {
        linux::clear_breakpoint(GuestAddr(address));
        Ok(self.breakpoints.remove(&GuestAddr(address)))
    }
}

impl Auxv for Inferior {
    fn get_auxv(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_window(linux::auxv(), offset, length, buffer))
    }
}

impl TargetDescriptionXmlOverride for Inferior {
    fn target_description_xml(
        &self,
        _annex: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let any = self.threads.values().find_map(|thread| thread.parked.as_ref());
        let xml = description::xml(any.ok_or(TargetError::NonFatal)?.cpu);
        Ok(copy_window(xml.as_bytes(), offset, length, buffer))
    }
}

impl ExecFile for Inferior {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_window(linux::executable_path().as_os_str().as_bytes(), offset, length, buffer))
    }
}

fn accessed(succeeded: bool) -> TargetResult<(), Inferior> {
    if succeeded { Ok(()) } else { Err(TargetError::Errno(libc::EFAULT as u8)) }
}

fn copy_window(bytes: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let count = rest.len().min(length).min(buffer.len());
    buffer[..count].copy_from_slice(&rest[..count]);
    count
}
