//! Spells a syscall's arguments. Pointers come from the guest, so any of them may be bad.

use zerocopy::{FromBytes, IntoBytes};

use super::flags;
use crate::address::GuestAddr;
use crate::linux::{self, Arg, Call};
use crate::tools::names;

const SHOWN_PATH_BYTES: usize = libc::PATH_MAX as usize;
const SHOWN_STRING_BYTES: usize = 256;
const SHOWN_DATA_BYTES: u64 = 48;
const SHOWN_ELEMENTS: usize = 32;

/// `name(arguments)`. Buffers that the call fills are shown once there is a `result`.
pub fn spell(call: &Call, result: Option<i64>) -> String {
    let Some(signature) = call.signature else {
        return format!("syscall_{}({})", call.number, call.args.map(hex).join(", "));
    };
    let arguments =
        signature.args.iter().zip(call.args).enumerate().map(|(index, (&kind, value))| {
            let next = call.args.get(index + 1).copied().unwrap_or_default();
            decode(kind, value, next, result).unwrap_or_else(|| pointer(value))
        });
    format!("{}({})", signature.name, arguments.collect::<Vec<_>>().join(", "))
}

/// `None` for a pointer that cannot or need not be followed.
fn decode(kind: Arg, value: u64, next: u64, result: Option<i64>) -> Option<String> {
    let address = GuestAddr(value);
    Some(match kind {
        Arg::Dir if value as i32 == libc::AT_FDCWD => "AT_FDCWD".into(),
        Arg::Int | Arg::Fd | Arg::Dir => (value as i32).to_string(),
        Arg::Long => (value as i64).to_string(),
        Arg::Size => value.to_string(),
        Arg::Hex => hex(value),
        Arg::Mode => format!("0{:02o}", value as u32),
        Arg::Signal => names::signal(value as i32),
        Arg::OpenFlags => flags::open(value),
        Arg::Prot => flags::protection(value),
        Arg::MapFlags => flags::map(value),
        Arg::CloneFlags => flags::clone(value),
        Arg::Addr | Arg::Ptr => return None,
        Arg::Path => string(address, SHOWN_PATH_BYTES)?,
        Arg::Str => string(address, SHOWN_STRING_BYTES)?,
        Arg::Strs => strings(address)?,
        Arg::In => data(address, next)?,
        Arg::Out => data(address, result?.try_into().ok()?)?,
        Arg::Iov => buffers(address, next, result?.try_into().ok()?)?,
    })
}

fn hex(value: u64) -> String {
    if value == 0 { "0".into() } else { format!("{value:#x}") }
}

fn pointer(value: u64) -> String {
    if value == 0 { "NULL".into() } else { hex(value) }
}

fn string(address: GuestAddr, limit: usize) -> Option<String> {
    let bytes = elements::<u8>(address).take_while(|&byte| byte != Some(0)).take(limit + 1);
    let bytes = bytes.collect::<Option<Vec<_>>>()?;
    Some(quote(&bytes[..bytes.len().min(limit)], bytes.len() > limit))
}

fn data(address: GuestAddr, length: u64) -> Option<String> {
    let mut bytes = vec![0; length.min(SHOWN_DATA_BYTES) as usize];
    linux::peek(address, &mut bytes).then(|| quote(&bytes, length > SHOWN_DATA_BYTES))
}

fn strings(address: GuestAddr) -> Option<String> {
    let pointers = elements::<u64>(address).take_while(|&element| element != Some(0));
    list(pointers.map(|element| {
        element.map(|at| string(GuestAddr(at), SHOWN_STRING_BYTES).unwrap_or_else(|| hex(at)))
    }))
}

/// An array of `iovec`, of which the call moved the first `moved` bytes.
fn buffers(address: GuestAddr, count: u64, mut moved: u64) -> Option<String> {
    list(elements::<[u64; 2]>(address).take(count as usize).map(|element| {
        let [base, length] = element?;
        let used = length.min(moved);
        moved -= used;
        Some(format!(
            "{{{}, {length}}}",
            data(GuestAddr(base), used).unwrap_or_else(|| pointer(base))
        ))
    }))
}

fn list(items: impl Iterator<Item = Option<String>>) -> Option<String> {
    let mut items = items.take(SHOWN_ELEMENTS + 1).collect::<Option<Vec<_>>>()?;
    if let Some(first_hidden) = items.get_mut(SHOWN_ELEMENTS) {
        *first_hidden = "...".into();
    }
    Some(format!("[{}]", items.join(", ")))
}

/// An array with no known end. An element that cannot be read is `None`.
fn elements<T: FromBytes + IntoBytes>(address: GuestAddr) -> impl Iterator<Item = Option<T>> {
    (0..).step_by(size_of::<T>()).map(move |offset| linux::peek_value(address + offset))
}

fn quote(bytes: &[u8], has_more: bool) -> String {
    format!("\"{}\"{}", bytes.escape_ascii(), if has_more { "..." } else { "" })
}
