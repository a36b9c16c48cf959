//! The conversation with gdb, from its connection to its departure.

use std::collections::VecDeque;
use std::error::Error;
use std::io::{self, Write};
use std::mem;

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason};

use super::arch::gdb_signal;
use super::extensions::{self, Extensions};
use super::inferior::{Event, Inferior};
use super::link::{self, Link};
use crate::address::GuestAddr;
use crate::linux::{self, SigInfo, ThreadView};

type Stub = GdbStubStateMachine<'static, Inferior, Link>;
type StopReason = MultiThreadStopReason<u64>;

/// gdbstub acknowledges `vKill` only in its extended mode, but gdb always waits for this.
const OK_PACKET: &[u8] = b"$OK#9a";

pub struct Session {
    pub inferior: Inferior,
    phase: Phase,
    extensions: Extensions,
    /// What gdb has sent and gdbstub has yet to be given.
    input: VecDeque<u8>,
}

enum Phase {
    /// The guest has not started, and is to run until gdb connects.
    Starting(Link),
    /// The guest runs, and a connection will stop it.
    Listening(Link),
    /// The next thread to run waits for the connection.
    Accepting(Link),
    /// Between conversations the stub is in its running state.
    Attached(Stub),
    Over,
}

impl Session {
    pub fn new(link: Link, suspends: bool) -> Self {
        let phase = if suspends { Phase::Accepting(link) } else { Phase::Starting(link) };
        Self {
            inferior: Inferior::default(),
            phase,
            extensions: Extensions::default(),
            input: VecDeque::new(),
        }
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.phase, Phase::Attached(_))
    }

    /// The event, if any, that this thread must report before it runs.
    pub fn next_event(&mut self, thread: &ThreadView) -> Option<Event> {
        match &mut self.phase {
            Phase::Starting(_) => {
                self.start_listening();
                self.next_event(thread)
            }
            Phase::Listening(link) => link.has_input().then_some(Event::Trap),
            Phase::Accepting(_) => Some(Event::Trap),
            Phase::Attached(Stub::Running(stub)) => {
                let link = stub.borrow_conn();

                self.inferior.event(thread).or_else(|| link.has_input().then_some(Event::Interrupt))
            }
            _ => None,
        }
    }

    /// This waits for the guest's first thread, since no signal can pause a thread before that.
    fn start_listening(&mut self) {
        if let Phase::Starting(link) = mem::replace(&mut self.phase, Phase::Over) {
            match link.signal_input(true) {
                Ok(()) => self.phase = Phase::Listening(link),
                Err(error) => drop(writeln!(io::stderr(), "dbt: going on without gdb: {error}")),
            }
        }
    }

    /// Reports `event` and serves gdb until it resumes the guest or leaves. Every thread is parked.
    pub fn converse(&mut self, tid: i32, event: Event) {
        match self.announce(tid, event).and_then(|stub| self.serve(stub)) {
            Ok(Some(stub)) => return self.phase = Phase::Attached(stub),
            Ok(None) => {}
            Err(error) => drop(writeln!(io::stderr(), "dbt: going on without gdb: {error}")),
        }
        self.inferior.release();
    }

    pub fn report_exit(&mut self, wait_status: i32) {
        let reason = match libc::WIFSIGNALED(wait_status) {
            true => StopReason::Terminated(gdb_signal(libc::WTERMSIG(wait_status))),
            false => StopReason::Exited(libc::WEXITSTATUS(wait_status) as u8),
        };
        match mem::replace(&mut self.phase, Phase::Over) {
            Phase::Attached(Stub::Running(mut stub)) => {
                // If gdb is gone, there is nobody left to tell.
                let _ = stub.borrow_conn().signal_input(false);
                let _ = stub.report_stop(&mut self.inferior, reason);
            }
            Phase::Listening(link) => link.abandon(),
            _ => {}
        }
    }

    fn announce(&mut self, tid: i32, event: Event) -> Result<Stub, Box<dyn Error>> {
        let pc = self.inferior.parked(tid).map_or(GuestAddr(0), |state| state.pc);
        self.extensions.note_stop(tid, signal_info(event, pc));
        match mem::replace(&mut self.phase, Phase::Over) {
            Phase::Listening(mut link) | Phase::Accepting(mut link) => {
                link.accept()?;
                Ok(GdbStub::new(link).run_state_machine(&mut self.inferior)?)
            }
            Phase::Attached(Stub::Running(mut stub)) => {
                stub.borrow_conn().signal_input(false)?;
                stub.borrow_conn().discard_input()?;
                let tid = Tid::new(tid as usize).ok_or("a thread has no id")?;
                Ok(stub.report_stop(&mut self.inferior, stop_reason(tid, event))?)
            }
            _ => Err("the session is over".into()),
        }
    }

    /// The next byte for gdbstub. On the way, this answers the packets that gdbstub does not know.
    fn next_byte(&mut self, link: &mut Link) -> io::Result<u8> {
        loop {
            if let Some(byte) = self.input.pop_front() {
                return Ok(byte);
            }
            let message = link.read_message()?;
            let packet = link::body(&message).unwrap_or_default();
            if let Some(reply) = self.extensions.answer(packet, &self.inferior) {
                link.send(if self.extensions.skips_acks { b"" } else { b"+" });
                link.send(&link::frame(&reply));
                continue;
            }
            if packet.starts_with(b"qSupported") {
                link.reply_suffix = extensions::FEATURES;
            }
            self.input = message.into();
        }
    }

    /// Returns the stub once the guest is to run, or `None` if gdb detached.
    fn serve(&mut self, mut stub: Stub) -> Result<Option<Stub>, Box<dyn Error>> {
        loop {
            stub = match stub {
                Stub::Idle(mut stub) => {
                    let byte = self.next_byte(stub.borrow_conn())?;
                    stub.incoming_data(&mut self.inferior, byte)?
                }
                // gdb sent Ctrl-C before it saw the stop reply, so the guest is stopped already.
                Stub::CtrlCInterrupt(stub) => {
                    stub.interrupt_handled(&mut self.inferior, None::<StopReason>)?
                }
                Stub::Running(mut stub) => {
                    stub.borrow_conn().flush()?;
                    stub.borrow_conn().signal_input(true)?;
                    return Ok(Some(stub.into()));
                }
                Stub::Disconnected(mut stub) if stub.get_reason() == DisconnectReason::Kill => {
                    kill(stub.borrow_conn())
                }
                Stub::Disconnected(_) => return Ok(None),
            };
        }
    }
}

fn stop_reason(tid: Tid, event: Event) -> StopReason {
    let signal = match event {
        Event::Breakpoint => return StopReason::SwBreak(tid),
        Event::Trap => Signal::SIGTRAP,
        Event::Interrupt => Signal::SIGINT,
        Event::Signal(info) => gdb_signal(info.signal),
    };
    StopReason::SignalWithThread { tid, signal }
}

/// What `$_siginfo` shows after an event.
fn signal_info(event: Event, pc: GuestAddr) -> SigInfo {
    match event {
        Event::Signal(info) => info,
        Event::Breakpoint => SigInfo::new(libc::SIGTRAP, libc::TRAP_BRKPT, pc),
        Event::Trap => SigInfo::new(libc::SIGTRAP, libc::TRAP_TRACE, pc),
        Event::Interrupt => SigInfo::new(libc::SIGINT, libc::SI_USER, GuestAddr(0)),
    }
}

fn kill(link: &mut Link) -> ! {
    let _ = link.write_all(OK_PACKET).and_then(|()| link.flush());
    linux::kill_process()
}
