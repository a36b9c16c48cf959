//! The socket to gdb.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, fs};

use rustix::io::DupFlags;

use crate::linux;
use crate::tools::descriptor;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// The value of `--gdb`: an endpoint, and optionally `,suspend=y` or `,suspend=n`.
#[derive(Clone, Debug)]
pub struct Options {
    pub endpoint: Endpoint,
    /// Whether the guest waits for gdb before its first instruction.
    pub suspends: bool,
}

impl FromStr for Options {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (endpoint, suspend) = text.rsplit_once(",suspend=").unwrap_or((text, "y"));
        let suspends = match suspend {
            "y" | "yes" | "on" | "true" => true,
            "n" | "no" | "off" | "false" => false,
            _ => return Err("expected suspend=y or suspend=n"),
        };
        Ok(Self { endpoint: endpoint.parse()?, suspends })
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    /// A bare port is on loopback, since whoever connects controls the process.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            let port = text.parse().map_err(|_| "expected a port up to 65535")?;
            Ok(Self::Tcp((Ipv4Addr::LOCALHOST, port).into()))
        } else if text.contains(':') && !text.contains('/') {
            text.parse()
                .map(Self::Tcp)
                .map_err(|_| "expected a numeric address and a port, such as 127.0.0.1:1234")
        } else {
            Ok(Self::Unix(text.into()))
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// The listener and then the connection. Both have the same number, which the guest cannot close.
pub struct Link {
    endpoint: Endpoint,
    /// Either kind of socket reads and writes alike. This type sends without raising SIGPIPE.
    socket: TcpStream,
    output: Vec<u8>,
    /// What to add to the reply that gdbstub is writing.
    pub reply_suffix: &'static [u8],
}

impl Link {
    pub fn listen(mut endpoint: Endpoint) -> io::Result<Self> {
        let socket = match &mut endpoint {
            Endpoint::Tcp(address) => {
                let listener = TcpListener::bind(*address)?;
                *address = listener.local_addr()?;
                descriptor::out_of_the_way(listener)?
            }
            Endpoint::Unix(path) => descriptor::out_of_the_way(UnixListener::bind(path)?)?,
        };

        let _ = writeln!(io::stderr(), "dbt: waiting for gdb on {endpoint}");
        if let Endpoint::Unix(path) = &mut endpoint {
            // The guest may change its working folder before the file is removed.
            *path = std::path::absolute(&*path)?;
        }
        Ok(Self { endpoint, socket: socket.into(), output: Vec::new(), reply_suffix: b"" })
    }

    /// Removes the socket's file, if gdb never came.
    pub fn abandon(self) {
        if let Endpoint::Unix(path) = self.endpoint {
            let _ = fs::remove_file(path);
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub fn accept(&mut self) -> io::Result<()> {
        self.signal_input(false)?;
        let listener = OwnedFd::from(self.socket.try_clone()?);
        let connection: OwnedFd = match &self.endpoint {
            Endpoint::Tcp(_) => {
                let (stream, _) = TcpListener::from(listener).accept()?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            Endpoint::Unix(path) => {
                let (stream, _) = UnixListener::from(listener).accept()?;
                // The guest may have changed its root or its user by now.
                let _ = fs::remove_file(path);
                stream.into()
            }
        };
        let mut own = OwnedFd::from(std::mem::replace(&mut self.socket, connection.into()));
        let moved = rustix::io::dup3(&self.socket, &mut own, DupFlags::CLOEXEC);
        self.socket = own.into();
        Ok(moved?)
    }

    /// Sets whether input, or a connection to the listener, pauses a guest thread.
    pub fn signal_input(&self, enabled: bool) -> io::Result<()> {
        linux::pause_on_input(self.socket.as_fd(), enabled)
    }

    pub fn has_input(&self) -> bool {
        linux::is_readable(self.descriptor())
    }

    /// Drops what gdb sent while the guest ran. That can only be Ctrl-C, and any stop answers it.
    pub fn discard_input(&mut self) -> io::Result<()> {
        while self.has_input() {
            self.read()?;
        }
        Ok(())
    }

    /// A whole packet with its frame, or one byte that is outside any packet.
    pub fn read_message(&mut self) -> io::Result<Vec<u8>> {
        const MAX_BYTES: usize = 1 << 20;
        let mut message = vec![self.read()?];
        while message[0] == b'$' && body(&message).is_none() && message.len() < MAX_BYTES {
            message.push(self.read()?);
        }
        Ok(message)
    }

    /// Queues bytes that do not come from gdbstub.
    pub fn send(&mut self, bytes: &[u8]) {
        self.output.extend(bytes);
    }

    fn read(&mut self) -> io::Result<u8> {
        gdbstub::conn::Connection::flush(self)?;
        let mut byte = [0];
        match self.socket.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(io::Error::other("it closed the connection"))
            }
            result => result.map(|()| byte[0]),
        }
    }
}

impl gdbstub::conn::Connection for Link {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.output.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(start) = self.output.iter().position(|&byte| byte == b'$')
            && let Some(reply) =
                body(&self.output[start..]).filter(|_| !self.reply_suffix.is_empty())
        {
            let longer = frame(&[reply, std::mem::take(&mut self.reply_suffix)].concat());
            self.output.splice(start.., longer);
        }

        Write::write_all(&mut self.socket, &self.output)?;
        self.output.clear();
        Ok(())
    }
}

/// `$BODY#CHECKSUM`.
pub fn frame(body: &[u8]) -> Vec<u8> {
    let checksum = body.iter().fold(0, |sum: u8, &byte| sum.wrapping_add(byte));
    [b"$", body, format!("#{checksum:02x}").as_bytes()].concat()
}

/// What is inside the frame, if `message` is a whole packet.
pub fn body(message: &[u8]) -> Option<&[u8]> {
    match message {
        [b'$', body @ .., b'#', _, _] => Some(body),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn only_an_explicit_address_leaves_loopback() {
        let parse = |text: &str| text.parse::<Endpoint>().ok();
        let tcp = |text: &str| Some(Endpoint::Tcp(text.parse().unwrap()));
        assert_eq!(parse("1234"), tcp("127.0.0.1:1234"));
        assert_eq!(parse("0.0.0.0:1234"), tcp("0.0.0.0:1234"));
        assert_eq!(parse("run/a:b"), Some(Endpoint::Unix("run/a:b".into())));
        assert_eq!(["", "65536", ":1234", "localhost:1234"].map(parse), [None, None, None, None]);
    }
}
