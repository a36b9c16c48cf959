//! `--gdb`: an all-stop stub for gdb's remote protocol.
//!
//! A guest must see no thread of dbt's, so there is no server thread. A guest thread that has an
//! event to report becomes the server. It pauses the other threads, waits until each has *parked*
//! (saved its registers where gdb can read them, and gone to sleep), and talks to gdb until gdb
//! resumes them. If another thread reaches a breakpoint at the same moment, it parks too and
//! reaches the breakpoint again afterwards, so no hit is lost.
//!
//! While the guest runs, input on the socket raises a signal that brings some thread to
//! [`Debugger::before_resume`]. That is how Ctrl-C and a late connection are noticed.
//!
//! The connection outlasts an `execve`, and passes to a [`child`] if gdb follows that.

mod child;
mod description;
mod files;
mod inferior;
mod link;
mod registers;
mod requests;
mod session;
mod signals;
mod syntax;
mod thread_local;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use self::child::Child;
use self::inferior::{Event, Order};
pub use self::link::Options;
use self::link::{Link, Listener, Socket};
use self::registers::Registers;
use self::session::{Phase, Session};
use self::syntax::Dialect;
use crate::linux::{self, Bequest, Debugger, InheritedSession, Resume, SigInfo, ThreadView};

pub struct Gdb {
    session: Mutex<Session>,
    /// Notified when a thread parks or exits, and when gdb has given its orders.
    changed: Condvar,
    descriptor: RawFd,
}

type Locked<'a> = MutexGuard<'a, Session>;

impl Gdb {
    pub fn listen(Options { endpoint, suspends }: Options) -> io::Result<Self> {
        let listener = Listener::bind(endpoint)?;
        let phase = if suspends { Phase::Accepting } else { Phase::Starting };
        Ok(Self::new(listener.socket.descriptor(), phase(listener)))
    }

    /// Takes over from the last program. `None` if this is a child that gdb has not followed.
    pub fn inherit(InheritedSession { connection, line, state }: InheritedSession) -> Option<Self> {
        // Whatever gdb told the child concerns the last program, and is void after an exec.
        if let Some(line) = line {
            child::await_packets(line.into())?;
        }
        let link =
            Link { socket: Socket::new(connection).ok()?, dialect: Dialect::from_bits(state)? };
        Some(Self::new(link.socket.descriptor(), Phase::Inherited(link)))
    }

    fn new(descriptor: RawFd, phase: Phase) -> Self {
        Self { session: Mutex::new(Session::new(phase)), changed: Condvar::new(), descriptor }
    }

    fn lock(&self) -> Locked<'_> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while<'a>(
        &self,
        session: Locked<'a>,
        condition: impl FnMut(&mut Session) -> bool,
    ) -> Locked<'a> {
        self.changed.wait_while(session, condition).unwrap_or_else(PoisonError::into_inner)
    }

    /// Saves the thread's registers for gdb, and sleeps until gdb resumes the thread.
    fn park<'a>(&self, mut session: Locked<'a>, thread: &mut ThreadView) -> Locked<'a> {
        session.inferior.thread(thread.tid).parked = Some(Registers::of(thread));
        self.changed.notify_all();
        session = self.wait_while(session, |session| {
            session.inferior.thread(thread.tid).order == Order::Hold
        });
        session.inferior.unpark(thread);
        session
    }

    /// Stops every thread, reports `event` and serves gdb. gdb may leave this thread held.
    fn serve<'a>(
        &self,
        mut session: Locked<'a>,
        thread: &mut ThreadView,
        event: Event,
    ) -> Locked<'a> {
        session.inferior.thread(thread.tid).parked = Some(Registers::of(thread));
        session.inferior.hold_all();
        session = self.wait_while(session, |session| !session.inferior.all_parked());
        session.converse(thread.tid, event);
        session.inferior.unpark(thread);
        self.changed.notify_all();
        session
    }

    /// Parks the thread if it is held.
    fn obey<'a>(&self, mut session: Locked<'a>, thread: &mut ThreadView) -> Locked<'a> {
        if session.inferior.thread(thread.tid).order == Order::Hold {
            self.park(session, thread)
        } else {
            session
        }
    }
}

impl Debugger for Gdb {
    fn thread_started(&self, tid: i32) {
        self.lock().inferior.thread(tid);
    }

    fn thread_exiting(&self, tid: i32) {
        self.lock().inferior.remove(tid);
        self.changed.notify_all();
    }

    fn before_resume(&self, mut thread: ThreadView) -> Resume {
        let mut session = self.obey(self.lock(), &mut thread);
        if !session.await_connection() {
            return Resume::AfterSignals;
        }
        while let Some(event) = session.next_event(&thread) {
            session = self.obey(self.serve(session, &mut thread, event), &mut thread);
        }
        session.inferior.resume(thread.tid)
    }

    fn signal(&self, mut thread: ThreadView, info: &SigInfo) -> Option<i32> {
        let mut session = self.lock();
        if session.inferior.take_raised(thread.tid, info.signal) {
            return Some(info.signal);
        }
        session = self.obey(session, &mut thread);
        if !session.is_attached() {
            return Some(info.signal);
        }
        session = self.obey(self.serve(session, &mut thread, Event::Signal(*info)), &mut thread);
        let chosen = session.inferior.deliver(thread.tid);
        if session.is_attached() { chosen } else { chosen.or(Some(info.signal)) }
    }

    fn process_exiting(&self, wait_status: i32) {
        self.lock().report_exit(wait_status);
    }

    fn fork(&self, make: &mut dyn FnMut() -> Option<i32>) -> bool {
        // The child must not find the session half changed.
        let mut session = self.lock();
        let (parents_end, childs_end) = session.follower().and_then(|_| child::line().ok()).unzip();
        let (pid, tid) = (make(), linux::thread_id());
        if pid == Some(0) {
            drop(parents_end);
            session.enter_child(tid, childs_end.and_then(child::await_packets));
            return session.is_attached();
        }
        session.inferior.thread(tid).child =
            pid.zip(parents_end).map(|(pid, line)| Child::new(pid, line));
        true
    }

    fn vfork(&self, make: &mut dyn FnMut(Option<Bequest>) -> Option<i32>) {
        let bequest = self.lock().follower().map(bequest);
        let Some((bequest, Ok((parents_end, childs_end)))) =
            bequest.map(|bequest| (bequest, child::line()))
        else {
            make(None);
            return;
        };
        let heir = make(Some(Bequest { line: childs_end.as_raw_fd(), ..bequest }));
        self.lock().inferior.thread(linux::thread_id()).child =
            heir.map(|pid| Child::new(pid, parents_end));
    }

    fn exec(&self, attempt: &mut dyn FnMut(Option<Bequest>)) {
        // The lock keeps other threads from starting a conversation that the exec would cut short.
        let mut session = self.lock();
        if session.inferior.thread(linux::thread_id()).order == Order::Hold {
            return;
        }
        // The signal for input would kill the next dbt before it had a handler.
        let link = session.follower().filter(|link| link.socket.signal_input(false).is_ok());
        attempt(link.map(bequest));
        let _ = link.map(|link| link.socket.signal_input(true));
    }

    fn descriptor(&self) -> RawFd {
        self.descriptor
    }
}

fn bequest(link: &Link) -> Bequest {
    Bequest { connection: link.socket.descriptor(), line: -1, state: link.dialect.bits() }
}
