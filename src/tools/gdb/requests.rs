//! The answer to each of gdb's packets, while every thread is parked.

use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, Signal, kill_process};
use zerocopy::IntoBytes;

use super::child::Child;
use super::files::Files;
use super::inferior::{Breakpoint, Event, Inferior};
use super::registers::Registers;
use super::syntax::{self, Action, Dialect, PACKET_BYTES, Threads};
use super::{description, signals, thread_local};
use crate::address::GuestAddr;
use crate::linux::{self, SigInfo};

const FEATURES: &str = "QStartNoAckMode+;vContSupported+;multiprocess+;swbreak+;\
    qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:siginfo:read+";

/// What the session must do after a packet.
pub enum Outcome {
    Reply(Vec<u8>),
    /// The threads have their orders. The reply is the next stop.
    Resume,
    /// gdb has resumed the child, which is to have the connection.
    Follow(Child),
    /// Reply `OK` and hang up.
    Detach,
    /// Reply `OK` and die.
    Kill,
}

/// One stop of the guest, from its report until gdb resumes a process.
pub struct Conversation<'a> {
    inferior: &'a mut Inferior,
    files: &'a mut Files,
    pub dialect: Dialect,
    pid: i32,
    /// The thread that has stopped the guest, and why.
    tid: i32,
    event: Event,
    /// The child that the event reports, while gdb may still follow it.
    child: Option<Child>,
    /// gdb has detached from this process, which stays only to answer for its child.
    is_detached: bool,
    /// The threads that `Hg` has chosen for looking at, and `Hc` for stepping.
    viewed: Threads,
    stepped: Threads,
}

impl<'a> Conversation<'a> {
    pub fn new(
        inferior: &'a mut Inferior,
        files: &'a mut Files,
        dialect: Dialect,
        tid: i32,
        event: Event,
    ) -> Self {
        let child = inferior.thread(tid).child.take_if(|_| matches!(event, Event::Fork(_)));
        let (pid, any) = (std::process::id() as i32, Threads::default());
        Self {
            inferior,
            files,
            dialect,
            pid,
            tid,
            event,
            child,
            is_detached: false,
            viewed: any,
            stepped: any,
        }
    }

    pub fn stop_reply(&self) -> Vec<u8> {
        let reason = match self.event {
            Event::Breakpoint(Breakpoint::Software)
                if self.dialect.contains(Dialect::BREAKPOINT_REASON) =>
            {
                "swbreak:;".into()
            }
            Event::Fork(pid) => format!("fork:{};", self.dialect.thread(pid, pid)),
            Event::Exec => {
                format!("exec:{};", hex::encode(linux::executable_path().as_os_str().as_bytes()))
            }
            _ => String::new(),
        };
        let signal = signals::to_gdb(self.signal_info().signal);
        format!("T{signal:02x}{reason}thread:{};", self.dialect.thread(self.pid, self.tid)).into()
    }

    pub fn answer(&mut self, packet: &str) -> Outcome {
        self.obey(packet).unwrap_or_else(|| Outcome::Reply("E01".into()))
    }

    /// Serves the packets that can end the conversation. `None` is an error, here and below.
    fn obey(&mut self, packet: &str) -> Option<Outcome> {
        let (name, arguments) = packet.split_once(';').unwrap_or((packet, ""));
        let names_child =
            self.is_child(Threads::parse(&format!("p{arguments}")).unwrap_or_default());
        match name {
            "vCont" => {
                let actions =
                    arguments.split(';').map(Action::parse).collect::<Option<Vec<_>>>()?;
                self.resume(packet, &actions)
            }
            "D" | "vKill" if names_child => {
                let child = self.child.take()?;
                if name == "vKill" {
                    let _ = kill_process(Pid::from_raw(child.pid)?, Signal::KILL);
                }
                child.release();
                Some(if self.is_detached { Outcome::Detach } else { Outcome::Reply(ok()) })
            }
            "D" if self.child.is_some() && !arguments.is_empty() => {
                self.is_detached = true;
                Some(Outcome::Reply(ok()))
            }
            "D" => Some(Outcome::Detach),
            "vKill" | "k" => Some(Outcome::Kill),
            _ if packet.starts_with(['c', 'C', 's', 'S']) => {
                let threads = Threads { pid: None, tid: self.stepped.tid.or(Some(self.tid)) };
                let own = Action { threads, ..Action::parse(packet)? };
                self.resume(packet, &[own, Action::parse("c")?])
            }
            _ => self.reply(packet).map(Outcome::Reply),
        }
    }

    /// Only one process can go on with gdb. It is the parent, unless gdb has no orders for that.
    fn resume(&mut self, packet: &str, actions: &[Action]) -> Option<Outcome> {
        let is_childs =
            self.is_detached || actions.iter().all(|action| self.is_child(action.threads));
        if let Some(mut child) = self.child.take_if(|_| is_childs) {
            child.keep(packet);
            return Some(Outcome::Follow(child));
        }
        self.inferior.is_named_by(self.pid, actions).then(|| {
            self.inferior.give_orders(self.pid, actions);
            Outcome::Resume
        })
    }

    /// An empty reply says that the packet is not known.
    fn reply(&mut self, packet: &str) -> Option<Vec<u8>> {
        let (letter, rest) = packet.split_at_checked(1).unwrap_or_default();
        match letter {
            "?" => Some(self.stop_reply()),
            "H" => {
                let (purpose, threads) = rest.split_at_checked(1)?;
                let chosen = if purpose == "g" { &mut self.viewed } else { &mut self.stepped };
                *chosen = Threads::parse(threads)?;
                Some(ok())
            }
            "T" => self.registers(Threads::parse(rest)?).map(|_| ok()),
            "g" => Some(hex::encode(self.registers(self.viewed)?.packet()).into()),
            "m" => {
                let [address, length] = syntax::numbers(rest)?;
                let mut bytes = vec![0; (length as usize).min(PACKET_BYTES / 2)];
                linux::peek(GuestAddr(address), &mut bytes).then(|| hex::encode(&bytes).into())
            }
            "G" | "M" if self.is_child(self.viewed) => None,
            "G" => {
                let changed = self.registers(self.viewed)?.changed_by(&hex::decode(rest).ok()?)?;
                self.inferior.thread(self.viewed.tid.unwrap_or(self.tid)).parked = Some(changed);
                Some(ok())
            }
            "M" => {
                let (range, digits) = rest.split_once(':')?;
                let [address, _] = syntax::numbers(range)?;
                linux::poke(GuestAddr(address), &hex::decode(digits).ok()?).then(ok)
            }
            "Z" | "z" => self.change_breakpoint(packet),
            _ => self.query(packet),
        }
    }

    /// `ZKIND,ADDRESS,LENGTH` sets a breakpoint, and `z` clears it. The other kinds are watchpoints.
    fn change_breakpoint(&mut self, packet: &str) -> Option<Vec<u8>> {
        let (kind, address) = match syntax::numbers(&packet[1..])? {
            [0, address, _] => (Breakpoint::Software, GuestAddr(address)),
            [1, address, _] => (Breakpoint::Hardware, GuestAddr(address)),
            _ => return Some(Vec::new()),
        };
        if self.is_child(self.viewed) {
            self.child.as_mut()?.keep(packet);
        } else if packet.starts_with('z') {
            self.inferior.clear_breakpoint(address, kind);
        } else if !self.inferior.set_breakpoint(address, kind) {
            return None;
        }
        Some(ok())
    }

    fn query(&mut self, packet: &str) -> Option<Vec<u8>> {
        let text = match packet.split(':').collect::<Vec<_>>()[..] {
            ["qSupported", ref features @ ..] => {
                let offered = Dialect::offered(&features.concat());
                self.dialect = offered | self.dialect & Dialect::NO_ACKS;
                let follows = self.dialect.contains(Dialect::FOLLOWS);
                let events = if follows { ";fork-events+;exec-events+" } else { "" };
                format!("PacketSize={PACKET_BYTES:x};{FEATURES}{events}")
            }
            ["QStartNoAckMode"] => {
                self.dialect |= Dialect::NO_ACKS;
                return Some(ok());
            }
            ["vCont?"] => "vCont;c;C;s;S".into(),
            // This says that gdb has attached to the process, so it detaches when it quits.
            ["qAttached", ..] => "1".into(),
            ["qC"] => format!("QC{}", self.dialect.thread(self.pid, self.tid)),
            ["qfThreadInfo"] => format!("m{}", self.thread_names().join(",")),
            ["qsThreadInfo"] => "l".into(),
            ["qGetTLSAddr", arguments] => format!("{:x}", self.variable_address(arguments)?),
            ["qXfer", object, "read", _, range] => return self.transfer(object, range),
            ["vFile", operation, arguments] => return self.files.answer(operation, arguments),
            _ => String::new(),
        };
        Some(text.into())
    }

    fn transfer(&self, object: &str, range: &str) -> Option<Vec<u8>> {
        let is_viewing_stop = self.viewed.contains(self.pid, self.tid);
        let whole: Vec<u8> = match object {
            "features" => description::xml(self.inferior.parked(self.tid)?.cpu).into(),
            // This tells gdb where a PIE and its loader are.
            "auxv" => linux::auxv().as_bytes().into(),
            "exec-file" => linux::executable_path().as_os_str().as_bytes().into(),
            "siginfo" => is_viewing_stop.then(|| self.signal_info().as_bytes().into())?,
            _ => return Some(Vec::new()),
        };
        syntax::window(&whole, range)
    }

    fn is_child(&self, threads: Threads) -> bool {
        self.child.as_ref().is_some_and(|child| threads.pid == Some(child.pid))
    }

    fn thread_names(&self) -> Vec<String> {
        let own = self.inferior.tids().filter(|_| !self.is_detached).map(|tid| (self.pid, tid));
        let child = self.child.iter().map(|child| (child.pid, child.pid));
        own.chain(child).map(|(pid, tid)| self.dialect.thread(pid, tid)).collect()
    }

    /// The child's are those of the thread that made it, but for the result of the call.
    fn registers(&self, threads: Threads) -> Option<Registers> {
        if !self.is_child(threads) {
            return self.inferior.parked(threads.tid.unwrap_or(self.tid)).cloned();
        }
        let mut registers = self.inferior.parked(self.tid)?.clone();
        registers.state.x[0] = 0;
        Some(registers)
    }

    /// `arguments` are `THREAD,OFFSET,LINK_MAP`.
    fn variable_address(&self, arguments: &str) -> Option<u64> {
        let (thread, rest) = arguments.split_once(',')?;
        let [offset, module] = syntax::numbers(rest)?;
        let pointer = self.registers(Threads::parse(thread)?)?.state.tpidr;
        Some(thread_local::block(pointer, module)?.wrapping_add(offset))
    }

    /// What `$_siginfo` shows.
    fn signal_info(&self) -> SigInfo {
        let pc = self.inferior.parked(self.tid).map_or(GuestAddr(0), |parked| parked.state.pc);
        match self.event {
            Event::Signal(info) => info,
            Event::Breakpoint(_) => SigInfo::new(libc::SIGTRAP, libc::TRAP_BRKPT, pc),
            Event::Trap | Event::Fork(_) | Event::Exec => {
                SigInfo::new(libc::SIGTRAP, libc::TRAP_TRACE, pc)
            }
            Event::Interrupt => SigInfo::new(libc::SIGINT, libc::SI_USER, GuestAddr(0)),
        }
    }
}

impl Drop for Conversation<'_> {
    fn drop(&mut self) {
        self.child.take().into_iter().for_each(Child::release);
    }
}

pub fn ok() -> Vec<u8> {
    "OK".into()
}
