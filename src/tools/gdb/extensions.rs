//! The packets that gdbstub does not know: `$_siginfo` and thread-local variables.
//!
//! Each packet from gdb is offered to [`Extensions::answer`] before gdbstub sees it.

use zerocopy::IntoBytes;

use super::inferior::Inferior;
use super::thread_local;
use crate::linux::SigInfo;

/// What dbt adds to gdbstub's reply to `qSupported`.
pub const FEATURES: &[u8] = b";qXfer:siginfo:read+";

const ERROR: &[u8] = b"E01";

#[derive(Default)]
pub struct Extensions {
    pub skips_acks: bool,
    /// The thread that stopped last, and its signal.
    stop: Option<(i32, SigInfo)>,
    /// The thread that gdb is looking at.
    selected: Option<i32>,
}

impl Extensions {
    pub fn note_stop(&mut self, tid: i32, info: SigInfo) {
        (self.stop, self.selected) = (Some((tid, info)), Some(tid));
    }

    /// The reply to a packet, or `None` if it is gdbstub's to answer.
    pub fn answer(&mut self, packet: &[u8], inferior: &Inferior) -> Option<Vec<u8>> {
        let packet = str::from_utf8(packet).ok()?;
        let reply = if let Some(window) = packet.strip_prefix("qXfer:siginfo:read::") {
            self.signal_info(window)
        } else if let Some(request) = packet.strip_prefix("qGetTLSAddr:") {
            variable_address(request, inferior)
        } else {
            self.overhear(packet);
            return None;
        };
        Some(reply.unwrap_or_else(|| ERROR.into()))
    }

    fn overhear(&mut self, packet: &str) {
        if let Some(thread) = packet.strip_prefix("Hg") {
            self.selected = thread_id(thread).filter(|&tid| tid != 0).or(self.selected);
        }
        self.skips_acks |= packet == "QStartNoAckMode";
    }

    /// `window` is `OFFSET,LENGTH`. A reply starts with `l` if it has the last byte, and else `m`.
    fn signal_info(&self, window: &str) -> Option<Vec<u8>> {
        let (_, info) = self.stop.filter(|&(tid, _)| Some(tid) == self.selected)?;
        let (offset, length) = window.split_once(',')?;
        let rest = info.as_bytes().get(hex(offset)? as usize..)?;
        let part = &rest[..rest.len().min(hex(length)? as usize)];
        let mut reply = vec![if part.len() == rest.len() { b'l' } else { b'm' }];
        for &byte in part {
            match byte {
                b'#' | b'$' | b'}' | b'*' => reply.extend([b'}', byte ^ 0x20]),
                _ => reply.push(byte),
            }
        }
        Some(reply)
    }
}

/// `request` is `THREAD,OFFSET,LINK_MAP`.
fn variable_address(request: &str, inferior: &Inferior) -> Option<Vec<u8>> {
    let [thread, offset, module] = request.split(',').collect::<Vec<_>>().try_into().ok()?;
    let pointer = inferior.parked(thread_id(thread)?)?.tpidr;
    let block = thread_local::block(pointer, hex(module)?)?;
    Some(format!("{:x}", block.wrapping_add(hex(offset)?)).into())
}

/// Reads `TID` or `pPID.TID`.
fn thread_id(text: &str) -> Option<i32> {
    hex(text.rsplit('.').next()?)?.try_into().ok()
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}
