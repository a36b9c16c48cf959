//! Tagged pointers in syscalls.
//!
//! An address that names memory may always have a tag. One that the kernel reads or writes through
//! may have one only once its thread has asked for the tagged address ABI. Until then the host
//! refuses it, just as arm64 does.

use super::Handler;
use crate::address::GuestAddr;
use crate::linux::abi::{IoVector, MessageHeader};
use crate::linux::observe::Arg;
use crate::linux::sys::kernel::{Argument, Errno, SysResult, Sysno};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

/// Strips the tags that the kernel would, and calls the handler.
pub fn handle(task: &mut Task, mut request: Request, handler: Handler) -> SysResult {
    for (arg, &kind) in request.args.iter_mut().zip(request.signature.args) {
        let is_pointer = matches!(
            kind,
            Arg::Ptr | Arg::Path | Arg::Str | Arg::Strs | Arg::In | Arg::Out | Arg::Iov
        );
        if kind == Arg::Addr || (is_pointer && task.takes_tagged_pointers) {
            *arg = strip(*arg);
        }
    }
    if task.takes_tagged_pointers {
        handle_nested(task, request, handler)
    } else {
        handler(task, request)
    }
}

fn strip(pointer: u64) -> u64 {
    GuestAddr(pointer).without_user_tag().0
}

/// Strips the tags inside `iovec` and `msghdr` structures too.
#[cold]
fn handle_nested(task: &mut Task, request: Request, handler: Handler) -> SysResult {
    if matches!(request.host, Sysno::sendmsg | Sysno::recvmsg) {
        return forward_message(request);
    }
    let Some(index) = request.signature.args.iter().position(|&kind| kind == Arg::Iov) else {
        return handler(task, request);
    };
    let vectors = stripped_vectors(request.args[index], request.args[index + 1], Errno::EINVAL)?;
    handler(task, request.with(index, &vectors[..]))
}

fn stripped_vectors(array: u64, count: u64, too_many: Errno) -> SysResult<Vec<IoVector>> {
    if count > libc::UIO_MAXIOV as u64 {
        return Err(too_many);
    }
    let read = |index| {
        user::read::<IoVector>(GuestAddr(strip(array)) + index * size_of::<IoVector>() as u64)
    };
    (0..count)
        .map(|index| {
            read(index).map(|vector| IoVector { iov_base: strip(vector.iov_base), ..vector })
        })
        .collect()
}

fn forward_message(request: Request) -> SysResult {
    let guest: MessageHeader = user::read(request.address(1))?;
    let vectors = stripped_vectors(guest.msg_iov, guest.msg_iovlen, Errno::EMSGSIZE)?;
    let MessageHeader { msg_name, msg_iov, msg_control, .. } = guest;
    let mut host = MessageHeader {
        msg_name: strip(msg_name),
        msg_iov: (&vectors[..]).register(),
        msg_control: strip(msg_control),
        ..guest
    };
    let length = request.with(1, &mut host).forward()?;
    if request.host == Sysno::recvmsg {
        user::write(request.address(1), &MessageHeader { msg_name, msg_iov, msg_control, ..host })?;
    }
    Ok(length)
}
