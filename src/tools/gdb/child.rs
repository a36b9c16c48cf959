//! A new process, until gdb has chosen between it and its parent.
//!
//! There is one connection, and only one process may read it. So the child waits on a *line* to its
//! parent, which reports the fork and answers for the child, whose memory is a copy of its own. If
//! gdb resumes the child, the parent sends down the line the packets that the child must obey, and
//! leaves the connection to it. If nothing comes, the child runs alone.
//!
//! A `vfork` child cannot wait while it has its parent's memory. It waits after its `execve`, and
//! its parent reports it only then.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use crate::tools::descriptor;

/// The parent's view of the child.
pub struct Child {
    pub pid: i32,
    line: UnixStream,
    /// What gdb has told it so far, one packet to a line.
    packets: String,
}

/// The two ends of a new line.
pub fn line() -> io::Result<(UnixStream, UnixStream)> {
    let (one, other) = UnixStream::pair()?;
    Ok((descriptor::out_of_the_way(one)?.into(), descriptor::out_of_the_way(other)?.into()))
}

/// Waits for the parent's word. Returns the packets to obey, or `None` if gdb has not followed.
pub fn await_packets(mut line: UnixStream) -> Option<String> {
    let mut packets = String::new();
    line.read_to_string(&mut packets).ok().filter(|&length| length > 0).map(|_| packets)
}

impl Child {
    pub fn new(pid: i32, line: UnixStream) -> Self {
        Self { pid, line, packets: String::new() }
    }

    pub fn keep(&mut self, packet: &str) {
        self.packets.extend([packet, "\n"]);
    }

    /// Gives the child the connection.
    pub fn follow(mut self) -> io::Result<()> {
        self.line.write_all(self.packets.as_bytes())?;
        self.release();
        Ok(())
    }

    /// Lets the child go on. Closing the line would not do, since a sibling may have a copy of it.
    pub fn release(self) {
        let _ = self.line.shutdown(Shutdown::Both);
    }
}
