//! Tagged pointers in syscalls.
//!
//! An address that names memory may always have a tag. One that the kernel reads or writes through
//! may have one only once its thread has asked for the tagged address ABI. Until then the host
//! refuses it, just as arm64 does. In a folded address space, bit 47 goes the same way as a tag,
//! but with no need to ask.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Handler;
use crate::address::{GuestAddr, is_address_space_folded};
use crate::linux::abi::{IoVector, MessageHeader};
use crate::linux::observe::Arg;
use crate::linux::sys::kernel::{Argument, Errno, SysResult, Sysno};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

/// Strips the tags that the kernel would, and calls the handler.
pub fn handle(task: &mut Task, mut request: Request, handler: Handler) -> SysResult {
    for (arg, &kind) in request.args.iter_mut().zip(request.signature.args) {
        if kind == Arg::Addr {
            *arg = GuestAddr(*arg).without_user_tag().folded().0;
        }
    }
    if task.takes_tagged_pointers || is_address_space_folded() {
        handle_pointers(task, request, handler)
    } else {
        handler(task, request)
    }
}

/// Strips every pointer, those inside `iovec` and `msghdr` structures too.
#[cold]
fn handle_pointers(task: &mut Task, mut request: Request, handler: Handler) -> SysResult {
    for (arg, &kind) in request.args.iter_mut().zip(request.signature.args) {
        if let Arg::Ptr | Arg::Path | Arg::Str | Arg::Strs | Arg::In | Arg::Out | Arg::Iov = kind {
            *arg = task.pointer(*arg).0;
        }
    }
    match request.host {
        Sysno::sendmsg | Sysno::recvmsg => return forward_message(task, request),
        Sysno::sendmmsg | Sysno::recvmmsg => return forward_messages(task, request),
        _ => {}
    }
    let Some(index) = request.signature.args.iter().position(|&kind| kind == Arg::Iov) else {
        return handler(task, request);
    };
    let (array, count) = (request.args[index], request.args[index + 1]);
    let vectors = stripped_vectors(task, array, count, Errno::EINVAL)?;
    handler(task, request.with(index, &vectors[..]))
}

fn stripped_vectors(
    task: &Task,
    array: u64,
    count: u64,
    too_many: Errno,
) -> SysResult<Vec<IoVector>> {
    if count > libc::UIO_MAXIOV as u64 {
        return Err(too_many);
    }
    let mut vectors: Vec<IoVector> = user::read_array(task.pointer(array), count as usize)?;
    vectors.iter_mut().for_each(|vector| vector.iov_base = task.pointer(vector.iov_base).0);
    Ok(vectors)
}

/// A header for the host, and the vectors that it points to.
fn stripped_header(task: &Task, guest: MessageHeader) -> SysResult<(MessageHeader, Vec<IoVector>)> {
    let vectors = stripped_vectors(task, guest.msg_iov, guest.msg_iovlen, Errno::EMSGSIZE)?;
    let host = MessageHeader {
        msg_name: task.pointer(guest.msg_name).0,
        msg_iov: (&vectors[..]).register(),
        msg_control: task.pointer(guest.msg_control).0,
        ..guest
    };
    Ok((host, vectors))
}

/// What the host has left in a header, with the guest's own pointers.
fn restored_header(host: MessageHeader, guest: MessageHeader) -> MessageHeader {
    let MessageHeader { msg_name, msg_iov, msg_control, .. } = guest;
    MessageHeader { msg_name, msg_iov, msg_control, ..host }
}

fn forward_message(task: &Task, request: Request) -> SysResult {
    let guest = user::read(request.address(1))?;
    let (mut host, _vectors) = stripped_header(task, guest)?;
    let length = request.with(1, &mut host).forward()?;
    if request.host == Sysno::recvmsg {
        user::write(request.address(1), &restored_header(host, guest))?;
    }
    Ok(length)
}

/// `struct mmsghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    header: MessageHeader,
    length: u64,
}

fn forward_messages(task: &Task, request: Request) -> SysResult {
    let count = (request.int(2) as u32).min(libc::UIO_MAXIOV as u32);
    let mut guests: Vec<Message> = user::read_array(request.address(1), count as usize)?;
    let strip = |guest: &Message| {
        let (header, vectors) = stripped_header(task, guest.header)?;
        Ok((Message { header, ..*guest }, vectors))
    };
    let (mut hosts, _vectors): (Vec<_>, Vec<_>) =
        guests.iter().map(strip).collect::<SysResult<_>>()?;
    let done = request.with(1, &mut hosts[..]).with(2, count).forward()?;
    for (guest, host) in guests.iter_mut().zip(hosts) {
        *guest = Message { header: restored_header(host.header, guest.header), ..host };
    }
    user::write(request.address(1), &guests[..done as usize]).map(|()| done)
}
