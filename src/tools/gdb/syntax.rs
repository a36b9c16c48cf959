//! How gdb's remote protocol spells numbers, bytes, threads and orders.

use super::inferior::Order;
use super::signals;

/// The longest packet that either side sends.
pub const PACKET_BYTES: usize = 1 << 17;

bitflags::bitflags! {
    /// The optional parts of the protocol that gdb has agreed to.
    #[derive(Clone, Copy, Default)]
    pub struct Dialect: u32 {
        const NO_ACKS = 1;
        const MULTIPROCESS = 1 << 1;
        const BREAKPOINT_REASON = 1 << 2;
        /// gdb wants to hear of forks and execs.
        const FOLLOWS = 1 << 3;
    }
}

impl Dialect {
    /// Reads the list in `qSupported`.
    pub fn offered(features: &str) -> Self {
        let has = |name| features.split(';').any(|feature| feature == name);
        let mut dialect = Self::empty();
        dialect.set(Self::MULTIPROCESS, has("multiprocess+"));
        dialect.set(Self::BREAKPOINT_REASON, has("swbreak+"));
        dialect.set(
            Self::FOLLOWS,
            ["multiprocess+", "fork-events+", "exec-events+"].map(has) == [true; 3],
        );
        dialect
    }

    pub fn thread(self, pid: i32, tid: i32) -> String {
        if self.contains(Self::MULTIPROCESS) {
            format!("p{pid:x}.{tid:x}")
        } else {
            format!("{tid:x}")
        }
    }
}

/// Some threads. `None` stands for any, or for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Threads {
    pub pid: Option<i32>,
    pub tid: Option<i32>,
}

impl Threads {
    /// Reads `TID`, `pPID` or `pPID.TID`, where 0 and -1 are wildcards.
    pub fn parse(text: &str) -> Option<Self> {
        let (pid, tid) = match text.strip_prefix('p') {
            Some(ids) => ids.split_once('.').unwrap_or((ids, "-1")),
            None => ("-1", text),
        };
        let id = |text| i32::from_str_radix(text, 16).ok().map(|id| (id > 0).then_some(id));
        Some(Self { pid: id(pid)?, tid: id(tid)? })
    }

    pub fn contains(self, pid: i32, tid: i32) -> bool {
        self.pid.is_none_or(|own| own == pid) && self.tid.is_none_or(|own| own == tid)
    }
}

/// One part of a `vCont` packet.
#[derive(Clone, Copy)]
pub struct Action {
    pub order: Order,
    pub signal: Option<i32>,
    pub threads: Threads,
}

impl Action {
    /// Reads `c`, `s`, `CSIGNAL` or `SSIGNAL`, and then `:THREADS` if that is there.
    pub fn parse(text: &str) -> Option<Self> {
        let (action, threads) = text.split_once(':').unwrap_or((text, "-1"));
        let (letter, signal) = action.split_at_checked(1)?;
        let order = match letter {
            "c" | "C" => Order::Run,
            "s" | "S" => Order::Step,
            _ => return None,
        };
        let signal = match letter {
            "C" | "S" => signals::to_linux(number(signal)?.try_into().ok()?),
            _ if signal.is_empty() => None,
            _ => return None,
        };
        Some(Self { order, signal, threads: Threads::parse(threads)? })
    }
}

pub fn number(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// Reads exactly `N` numbers with commas between them.
pub fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    text.split(',').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// `prefix`, and then binary data with the bytes that would end a packet escaped.
pub fn binary(prefix: &str, data: &[u8]) -> Vec<u8> {
    let mut reply = Vec::from(prefix);
    for &byte in data {
        match byte {
            b'#' | b'$' | b'}' | b'*' => reply.extend([b'}', byte ^ 0x20]),
            _ => reply.push(byte),
        }
    }
    reply
}

/// The reply to a `qXfer` for the `OFFSET,LENGTH` of `whole`. It starts with `l` if it has the last
/// byte, and else with `m`.
pub fn window(whole: &[u8], range: &str) -> Option<Vec<u8>> {
    let [offset, length] = numbers(range)?;
    let rest = whole.get(offset as usize..).unwrap_or_default();
    let part = &rest[..rest.len().min(length as usize)];
    Some(binary(if part.len() == rest.len() { "l" } else { "m" }, part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_may_be_wildcards_but_not_nonsense() {
        let ids = |text| Threads::parse(text).map(|threads| (threads.pid, threads.tid));
        assert_eq!(ids("p1f.20"), Some((Some(31), Some(32))));
        assert_eq!(["p1f.-1", "p1f.0", "p1f"].map(ids), [Some((Some(31), None)); 3]);
        assert_eq!(ids("20"), Some((None, Some(32))));
        assert_eq!(["", "p", "p1.", "x", "100000000"].map(ids), [None; 5]);
    }

    #[test]
    fn a_window_is_escaped_and_says_whether_more_follows() {
        assert_eq!(window(b"a#bc", "0,2").unwrap(), b"ma}\x03");
        assert_eq!(window(b"a#bc", "2,ffffffffffffffff").unwrap(), b"lbc");
        assert_eq!(window(b"a#bc", "9,1").unwrap(), b"l");
    }
}
