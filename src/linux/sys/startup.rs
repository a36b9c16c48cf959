//! What the kernel gave dbt when it started, and what dbt tells the kernel about the guest.

use std::ffi::{CStr, c_char};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use super::kernel::{self, Argument, page_size, syscall};
use crate::address::{GuestAddr, GuestRange};

pub struct StartVectors {
    pub argv: Vec<&'static CStr>,
    pub envp: Vec<&'static CStr>,
    adopted: Vec<RawFd>,
}

impl StartVectors {
    /// # Safety
    /// The arguments are those of C's `main`. This is called once, and no descriptor is opened
    /// before the last call of [`Self::adopt`].
    pub unsafe fn new(argv: *const *const c_char, envp: *const *const c_char) -> Self {
        let strings = |vector: *const *const c_char| {
            // SAFETY: the vector ends with a null pointer.
            let pointers = (0..).map(|index| unsafe { *vector.add(index) });
            let pointers = pointers.take_while(|string| !string.is_null());
            // SAFETY: the kernel's strings last as long as the process.
            pointers.map(|string| unsafe { CStr::from_ptr(string) }).collect()
        };
        Self { argv: strings(argv), envp: strings(envp), adopted: Vec::new() }
    }

    /// Takes over a descriptor that the kernel or the last dbt left open for this one.
    pub(in crate::linux) fn adopt(&mut self, number: RawFd) -> Option<OwnedFd> {
        if self.adopted.contains(&number) || kernel::status(number.max(-1), c"").is_err() {
            return None;
        }
        self.adopted.push(number);
        // SAFETY: the descriptor is open and inherited, and this is its first owner.
        Some(unsafe { OwnedFd::from_raw_fd(number) })
    }
}

/// An entry of dbt's own auxiliary vector. Only errno tells a missing entry from a zero.
pub fn auxiliary(kind: libc::c_ulong) -> Option<u64> {
    // SAFETY: errno is this thread's own, and getauxval has no preconditions.
    unsafe {
        *libc::__errno_location() = 0;
        Some(libc::getauxval(kind)).filter(|_| *libc::__errno_location() == 0)
    }
}

/// The path that was given to the execve that started dbt.
pub fn started_as() -> &'static CStr {
    // SAFETY: the kernel points this entry at a string that lasts as long as the process.
    auxiliary(libc::AT_EXECFN).map_or(c"", |name| unsafe { CStr::from_ptr(name as *const c_char) })
}

/// The top of the stack that the kernel made. The path that started dbt is the last thing on it.
pub fn stack_top() -> GuestAddr {
    let path = started_as();
    GuestAddr((path.register() + path.count_bytes() as u64 + 1).next_multiple_of(page_size()))
}

/// Other processes tell a guest by the last word of its auxiliary vector in /proc, the unused value
/// of `AT_NULL`. It holds this mark, and below that the address of dbt's own program break.
pub const GUEST_MARK: u64 = 0xdb7a << 48;

/// What /proc shows of a program's memory: `struct prctl_mm_map`.
#[repr(C)]
struct MemoryMap<'a> {
    code: [GuestAddr; 2],
    data: [GuestAddr; 2],
    heap: [u64; 2],
    stack: GuestAddr,
    arguments: [GuestAddr; 2],
    environment: [GuestAddr; 2],
    auxv: &'a [u64; 2],
    auxv_bytes: u32,
    executable: i32,
}

/// The guest's first stack, once it has been written.
pub struct Stack {
    pub sp: GuestAddr,
    pub arguments: GuestRange,
    pub environment: GuestRange,
    pub auxv: Vec<[u64; 2]>,
}

impl Stack {
    /// Has the kernel show the guest's command line, environment and auxiliary vector in /proc, to
    /// every process. False if the kernel was built without `CONFIG_CHECKPOINT_RESTORE`.
    pub fn publish(&self, program: &GuestRange) -> bool {
        let bounds = |range: &GuestRange| [range.start, range.end];
        let mut auxv = self.auxv.clone();
        auxv.last_mut()
            .into_iter()
            .for_each(|[_, value]| *value = GUEST_MARK | kernel::host_break());
        let map = MemoryMap {
            code: bounds(program),
            data: [program.end; 2],
            heap: [kernel::host_break(); 2],
            stack: self.sp,
            arguments: bounds(&self.arguments),
            environment: bounds(&self.environment),
            auxv: &auxv[0],
            auxv_bytes: size_of_val(&self.auxv[..]) as u32,
            executable: -1,
        };
        let (option, size) = (libc::PR_SET_MM_MAP, size_of_val(&map));
        // SAFETY: the break stays where it is, and the kernel only displays the other values.
        unsafe { syscall!(prctl, libc::PR_SET_MM, option, &map, size) }.is_ok()
    }
}
