//! The socket to gdb.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, fs};

use rustix::io::DupFlags;

use super::syntax::{Dialect, PACKET_BYTES};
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
/// Either kind of socket reads and writes alike, and this type sends without raising SIGPIPE.
pub struct Socket(TcpStream);

impl Socket {
    pub fn new(socket: impl AsFd) -> io::Result<Self> {
        Ok(Self(descriptor::out_of_the_way(socket)?.into()))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Sets whether input, or a connection to the listener, pauses a guest thread.
    pub fn signal_input(&self, enabled: bool) -> io::Result<()> {
        linux::pause_on_input(self.0.as_fd(), enabled)
    }

    pub fn has_input(&self) -> bool {
        linux::is_readable(self.descriptor())
    }
}

pub struct Listener {
    endpoint: Endpoint,
    pub socket: Socket,
}

impl Listener {
    pub fn bind(mut endpoint: Endpoint) -> io::Result<Self> {
        let socket = match &mut endpoint {
            Endpoint::Tcp(address) => {
                let listener = TcpListener::bind(*address)?;
                *address = listener.local_addr()?;
                Socket::new(listener)?
            }
            Endpoint::Unix(path) => Socket::new(UnixListener::bind(path)?)?,
        };

        let _ = writeln!(io::stderr(), "dbt: waiting for gdb on {endpoint}");
        if let Endpoint::Unix(path) = &mut endpoint {
            // The guest may change its working folder before the file is removed.
            *path = std::path::absolute(&*path)?;
        }
        Ok(Self { endpoint, socket })
    }

    /// This can fail, since the guest may have changed its root or its user by now.
    pub fn remove_file(&self) {
        if let Endpoint::Unix(path) = &self.endpoint {
            let _ = fs::remove_file(path);
        }
    }

    pub fn accept(self) -> io::Result<Link> {
        self.socket.signal_input(false)?;
        let listener = OwnedFd::from(self.socket.0.try_clone()?);
        let connection: OwnedFd = match &self.endpoint {
            Endpoint::Tcp(_) => {
                let (stream, _) = TcpListener::from(listener).accept()?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            Endpoint::Unix(_) => UnixListener::from(listener).accept()?.0.into(),
        };
        self.remove_file();
        let mut own = OwnedFd::from(self.socket.0);
        rustix::io::dup3(connection, &mut own, DupFlags::CLOEXEC)?;
        Ok(Link { socket: Socket(own.into()), dialect: Dialect::empty() })
    }
}

/// The connection. It reads no byte ahead, since another process may take it over.
pub struct Link {
    pub socket: Socket,
    pub dialect: Dialect,
}

impl Link {
    /// Drops what gdb sent while the guest ran. That can only be Ctrl-C, and any stop answers it.
    pub fn discard_input(&mut self) -> io::Result<()> {
        while self.socket.has_input() {
            self.read()?;
        }
        Ok(())
    }

    /// The body of the next packet, which is framed as `$BODY#CHECKSUM`.
    pub fn receive(&mut self) -> io::Result<String> {
        loop {
            // Between packets come acknowledgements, and a Ctrl-C that crossed the stop reply.
            while self.read()? != b'$' {}
            let mut body = Vec::new();
            loop {
                match self.read()? {
                    b'#' => break,
                    _ if body.len() == PACKET_BYTES => {
                        return Err(io::Error::other("it sent an overlong packet"));
                    }
                    byte => body.push(byte),
                }
            }
            let digits = [self.read()?, self.read()?];
            let is_intact = digits.eq_ignore_ascii_case(checksum(&body).as_bytes());
            if !self.dialect.contains(Dialect::NO_ACKS) {
                self.socket.0.write_all(if is_intact { b"+" } else { b"-" })?;
            }
            if is_intact {
                return Ok(String::from_utf8_lossy(&body).into());
            }
        }
    }

    pub fn send(&mut self, body: &[u8]) -> io::Result<()> {
        self.socket.0.write_all(&[b"$", body, b"#", checksum(body).as_bytes()].concat())
    }

    fn read(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        match self.socket.0.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(io::Error::other("it closed the connection"))
            }
            result => result.map(|()| byte[0]),
        }
    }
}

fn checksum(body: &[u8]) -> String {
    hex::encode([body.iter().fold(0, |sum: u8, &byte| sum.wrapping_add(byte))])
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
