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

mod arch;
mod description;
mod extensions;
mod files;
mod inferior;
mod link;
mod registers;
mod session;
mod thread_local;

use std::io;
use std::os::fd::RawFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use self::inferior::{Event, Order};
use self::link::Link;
pub use self::link::Options;
use self::registers::Registers;
use self::session::Session;
use crate::linux::{Debugger, Resume, SigInfo, ThreadView};

pub struct Gdb {
    session: Mutex<Session>,
    /// Notified when a thread parks or exits, and when gdb has given its orders.
    changed: Condvar,
    descriptor: RawFd,
}

type Locked<'a> = MutexGuard<'a, Session>;

impl Gdb {
    pub fn listen(Options { endpoint, suspends }: Options) -> io::Result<Self> {
        let link = Link::listen(endpoint)?;
        Ok(Self {
            descriptor: link.descriptor(),
            session: Mutex::new(Session::new(link, suspends)),
            changed: Condvar::new(),
        })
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

    fn descriptor(&self) -> RawFd {
        self.descriptor
    }
}
