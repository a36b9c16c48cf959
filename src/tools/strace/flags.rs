//! Flag words by name, with arm64's values.
//!
//! Each set of names is one string. A table of pointers would be relocated at every start of dbt.

use crate::tools::names;

/// Names for consecutive bits, with `-` for a bit that has none.
struct Bits {
    prefix: &'static str,
    first: u32,
    names: &'static str,
}

const OPEN: Bits = Bits {
    prefix: "O_",
    first: 6,
    names: "CREAT EXCL NOCTTY TRUNC APPEND NONBLOCK DSYNC ASYNC DIRECTORY NOFOLLOW DIRECT \
        LARGEFILE NOATIME CLOEXEC SYNC PATH TMPFILE",
};

const PROTECTION: Bits = Bits { prefix: "PROT_", first: 0, names: "READ WRITE EXEC SEM BTI MTE" };

const MAP: Bits = Bits {
    prefix: "MAP_",
    first: 0,
    names: "SHARED PRIVATE - - FIXED ANONYMOUS - - GROWSDOWN - - DENYWRITE EXECUTABLE LOCKED \
        NORESERVE POPULATE NONBLOCK STACK HUGETLB SYNC FIXED_NOREPLACE",
};

const CLONE: Bits = Bits {
    prefix: "CLONE_",
    first: 8,
    names: "VM FS FILES SIGHAND PIDFD PTRACE VFORK PARENT THREAD NEWNS SYSVSEM SETTLS \
        PARENT_SETTID CHILD_CLEARTID DETACHED UNTRACED CHILD_SETTID NEWCGROUP NEWUTS NEWIPC \
        NEWUSER NEWPID NEWNET IO",
};

impl Bits {
    /// Joins `field`, the names of the bits that are set, and any unnamed bits in hex. `field`
    /// spells the bits below `first`.
    fn spell(&self, field: Option<String>, mut bits: u64) -> String {
        let mut parts = Vec::from_iter(field);
        for (bit, name) in (self.first..).zip(self.names.split(' ')) {
            if bits & 1 << bit != 0 && name != "-" {
                parts.push(format!("{}{name}", self.prefix));
                bits ^= 1 << bit;
            }
        }
        if bits != 0 || parts.is_empty() {
            parts.push(format!("{bits:#x}"));
        }
        parts.join("|")
    }
}

pub fn open(flags: u64) -> String {
    const ACCESS_MODE: u32 = 3;
    let mode = match (flags as u32 & ACCESS_MODE) as i32 {
        libc::O_RDONLY => "O_RDONLY",
        libc::O_WRONLY => "O_WRONLY",
        libc::O_RDWR => "O_RDWR",
        _ => "O_ACCMODE",
    };
    OPEN.spell(Some(mode.into()), (flags as u32 & !ACCESS_MODE).into())
}

pub fn protection(flags: u64) -> String {
    PROTECTION.spell((flags == 0).then(|| "PROT_NONE".into()), flags)
}

pub fn map(flags: u64) -> String {
    MAP.spell(None, flags)
}

pub fn clone(flags: u64) -> String {
    const EXIT_SIGNAL: u64 = libc::CSIGNAL as u64;
    let signal = (flags & EXIT_SIGNAL) as i32;
    CLONE.spell((signal != 0).then(|| names::signal(signal)), flags & !EXIT_SIGNAL)
}
