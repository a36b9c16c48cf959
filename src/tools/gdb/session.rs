//! The connection to gdb, from its start to its end, and how it passes to a child or a new program.

use std::io::{self, Write};
use std::mem;

use super::files::Files;
use super::inferior::{Event, Inferior};
use super::link::{Link, Listener};
use super::requests::{self, Conversation, Outcome};
use super::signals;
use super::syntax::Dialect;
use crate::linux::{self, ThreadView};

#[derive(Default)]
pub struct Session {
    pub inferior: Inferior,
    files: Files,
    phase: Phase,
}

#[derive(Default)]
pub enum Phase {
    /// The guest has not started, and is to run until gdb connects.
    Starting(Listener),
    /// The guest runs, and a connection will stop it.
    Listening(Listener),
    /// The next thread to run waits for the connection.
    Accepting(Listener),
    /// The last program has left the connection to this one, which has yet to tell gdb.
    Inherited(Link),
    Attached(Link),
    #[default]
    Over,
}

impl Session {
    pub fn new(phase: Phase) -> Self {
        Self { phase, ..Self::default() }
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.phase, Phase::Attached(_))
    }

    /// The connection, if gdb wants to hear of forks and execs.
    pub fn follower(&self) -> Option<&Link> {
        match &self.phase {
            Phase::Attached(link) if link.dialect.contains(Dialect::FOLLOWS) => Some(link),
            _ => None,
        }
    }

    /// Sleeps until gdb connects, if the guest is to wait for that. False if a signal such as
    /// Ctrl-C comes first.
    pub fn await_connection(&self) -> bool {
        let Phase::Accepting(listener) = &self.phase else { return true };
        linux::await_input(listener.socket.descriptor())
    }

    /// The event, if any, that this thread must report before it runs.
    pub fn next_event(&mut self, thread: &ThreadView) -> Option<Event> {
        match &self.phase {
            Phase::Starting(_) => {
                self.start_listening();
                self.next_event(thread)
            }
            Phase::Listening(listener) => listener.socket.has_input().then_some(Event::Trap),
            Phase::Accepting(_) => Some(Event::Trap),
            Phase::Inherited(_) => Some(Event::Exec),
            Phase::Attached(link) => {
                let interrupt = || link.socket.has_input().then_some(Event::Interrupt);
                self.inferior.event(thread).or_else(interrupt)
            }
            Phase::Over => None,
        }
    }

    /// Has a connection pause the guest. That takes a signal, so the guest's first thread must exist.
    fn start_listening(&mut self) {
        if let Phase::Starting(listener) = mem::take(&mut self.phase) {
            match listener.socket.signal_input(true) {
                Ok(()) => self.phase = Phase::Listening(listener),
                Err(error) => report(&error),
            }
        }
    }

    /// Reports `event` and serves gdb until it resumes the guest or leaves. Every thread is parked.
    pub fn converse(&mut self, tid: i32, event: Event) {
        match self.serve(tid, event).inspect_err(report) {
            Ok(Some(link)) => self.phase = Phase::Attached(link),
            Ok(None) | Err(_) => self.inferior.release(),
        }
    }

    /// Returns the connection, unless gdb has left this process.
    fn serve(&mut self, tid: i32, event: Event) -> io::Result<Option<Link>> {
        let (mut link, awaits_stop) = match mem::take(&mut self.phase) {
            Phase::Listening(listener) | Phase::Accepting(listener) => (listener.accept()?, false),
            Phase::Inherited(link) | Phase::Attached(link) => (link, true),
            Phase::Starting(_) | Phase::Over => return Ok(None),
        };
        let mut conversation =
            Conversation::new(&mut self.inferior, &mut self.files, link.dialect, tid, event);
        if awaits_stop {
            link.socket.signal_input(false)?;
            link.discard_input()?;
            link.send(&conversation.stop_reply())?;
        }
        loop {
            let outcome = conversation.answer(&link.receive()?);
            link.dialect = conversation.dialect;
            match outcome {
                Outcome::Reply(reply) => link.send(&reply)?,
                Outcome::Resume => return link.socket.signal_input(true).map(|()| Some(link)),
                Outcome::Follow(child) => return child.follow().map(|()| None),
                Outcome::Detach => return link.send(&requests::ok()).map(|()| None),
                Outcome::Kill => {
                    let _ = link.send(&requests::ok());
                    linux::kill_process()
                }
            }
        }
    }

    /// Starts afresh in the child of a fork, which has only the thread `tid`. It keeps the
    /// connection if there are `packets` for it to obey.
    pub fn enter_child(&mut self, tid: i32, packets: Option<String>) {
        self.inferior = Inferior::default();
        let (Phase::Attached(link), Some(packets)) = (mem::take(&mut self.phase), packets) else {
            return;
        };
        let mut conversation =
            Conversation::new(&mut self.inferior, &mut self.files, link.dialect, tid, Event::Trap);
        // The parent has replied to these.
        packets.lines().for_each(|packet| drop(conversation.answer(packet)));
        drop(conversation);
        match link.socket.signal_input(true) {
            Ok(()) => self.phase = Phase::Attached(link),
            Err(_) => self.inferior.release(),
        }
    }

    pub fn report_exit(&mut self, wait_status: i32) {
        let reply = match libc::WIFSIGNALED(wait_status) {
            true => format!("X{:02x}", signals::to_gdb(libc::WTERMSIG(wait_status))),
            false => format!("W{:02x}", libc::WEXITSTATUS(wait_status)),
        };
        match mem::take(&mut self.phase) {
            Phase::Inherited(mut link) | Phase::Attached(mut link) => {
                let names_process = link.dialect.contains(Dialect::MULTIPROCESS);
                let process = names_process.then(|| format!(";process:{:x}", std::process::id()));
                // If gdb is gone, there is nobody left to tell.
                let _ = link.socket.signal_input(false);
                let _ = link.send((reply + &process.unwrap_or_default()).as_bytes());
            }
            Phase::Starting(listener) | Phase::Listening(listener) | Phase::Accepting(listener) => {
                listener.remove_file()
            }
            Phase::Over => {}
        }
    }
}

fn report(error: &io::Error) {
    let _ = writeln!(io::stderr(), "dbt: going on without gdb: {error}");
}
