//! The socket to gdb.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, fs};

use crate::tools::descriptor;

/// From `asm-generic/fcntl.h`.
const F_SETSIG: i32 = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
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

/// One descriptor, which listens first and is then the connection.
pub struct Link {
    endpoint: Endpoint,
    /// Either kind of socket reads and writes alike. This type sends without raising SIGPIPE.
    socket: TcpStream,
    output: Vec<u8>,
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
        Ok(Self { endpoint, socket: socket.into(), output: Vec::new() })
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub fn accept(&mut self) -> io::Result<()> {
        let _ = writeln!(io::stderr(), "dbt: waiting for gdb on {}", self.endpoint);
        let listener = OwnedFd::from(self.socket.try_clone()?);
        let connection: OwnedFd = match &self.endpoint {
            Endpoint::Tcp(_) => {
                let (stream, _) = TcpListener::from(listener).accept()?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            Endpoint::Unix(path) => {
                let (stream, _) = UnixListener::from(listener).accept()?;
                fs::remove_file(path)?;
                stream.into()
            }
        };
        // SAFETY: both descriptors are owned here, and no call takes a pointer.
        unsafe {
            check(libc::dup3(connection.as_raw_fd(), self.descriptor(), libc::O_CLOEXEC))?;
            check(libc::fcntl(self.descriptor(), F_SETSIG, libc::SIGTRAP))?;
            check(libc::fcntl(self.descriptor(), libc::F_SETOWN, libc::getpid()))
        }
    }

    /// Whether input is to pause a guest thread.
    pub fn signal_input(&self, enabled: bool) -> io::Result<()> {
        // SAFETY: the descriptor is owned here, and F_SETFL takes no pointer.
        check(unsafe {
            libc::fcntl(self.descriptor(), libc::F_SETFL, if enabled { libc::O_ASYNC } else { 0 })
        })
    }

    pub fn has_input(&self) -> bool {
        descriptor::is_readable(self.descriptor())
    }

    /// All that gdb sends to a running guest is Ctrl-C, which any stop answers.
    pub fn discard_input(&mut self) -> io::Result<()> {
        while self.has_input() {
            self.read()?;
        }
        Ok(())
    }

    pub fn read(&mut self) -> io::Result<u8> {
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
        Write::write_all(&mut self.socket, &self.output)?;
        self.output.clear();
        Ok(())
    }
}

fn check(result: i32) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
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
