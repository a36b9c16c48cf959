//! Whose files dbt may take code from.
//!
//! Whoever can write to a store can make its users run anything. So a folder or a file is trusted
//! only if nobody can change it but the user and root.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::geteuid;

/// Why nothing may be loaded from a folder or a file.
#[derive(Debug, thiserror::Error)]
pub enum Exposure {
    #[error("it belongs to another user (uid {0}); `dbt cache import` copies it into your own")]
    Owner(u32),
    #[error("other users can write to it (mode {0:o}); `chmod go-w` makes it private")]
    Writable(u32),
    #[error("it belongs to another user (uid {0}), who has not let you read it")]
    Closed(u32),
}

impl From<Exposure> for io::Error {
    fn from(exposure: Exposure) -> Self {
        Self::new(ErrorKind::PermissionDenied, exposure)
    }
}

impl Exposure {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

pub fn user() -> u32 {
    geteuid().as_raw()
}

/// Fails with an [`Exposure`] unless only `user` and root can change the file or folder.
pub fn check(file: &File, metadata: &Metadata, user: u32) -> io::Result<()> {
    let (owner, mode) = (metadata.uid(), metadata.mode());
    let group_may_harm = || mode & libc::S_IWGRP != 0 && !has_private_group(file, metadata);
    if owner != user && owner != 0 {
        Err(Exposure::Owner(owner).into())
    } else if mode & libc::S_IWOTH != 0 || group_may_harm() {
        Err(Exposure::Writable(mode & !libc::S_IFMT).into())
    } else {
        Ok(())
    }
}

/// Whether the file's group holds its owner alone, as on systems that give users a umask of 002.
fn has_private_group(file: &File, metadata: &Metadata) -> bool {
    // With an access control list, the group's bits also stand for other users and groups.
    let list = rustix::fs::fgetxattr(file, c"system.posix_acl_access", &mut [0; 0]);
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    matches!(list, Err(Errno::NODATA | Errno::NOTSUP))
        && metadata.gid() == metadata.uid()
        && is_alone_in_group(metadata.uid(), &read("/etc/passwd"), &read("/etc/group"))
}

/// Whether the two databases put nobody but user `id` in group `id`.
fn is_alone_in_group(id: u32, passwd: &str, groups: &str) -> bool {
    /// The name, the id, and the user's group or the group's members.
    fn rows(database: &str) -> impl Iterator<Item = [&str; 3]> {
        database.lines().filter_map(|line| {
            let mut fields = line.split(':');
            Some([fields.next()?, fields.nth(1)?, fields.next()?])
        })
    }
    let id = id.to_string();
    let is_owner = |member| rows(passwd).any(|[name, user, _]| name == member && user == id);
    let mut members =
        rows(groups).filter(|[_, group, _]| *group == id).flat_map(|[.., list]| list.split(','));
    rows(passwd).all(|[_, user, group]| group != id || user == id)
        && members.all(|member| member.is_empty() || is_owner(member))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_private_only_with_no_other_member() {
        let passwd = "a:x:1:1::/:\nb:x:2:2::/:\nc:x:3:3::/:\nd:x:4:3::/:\n";
        let groups = "a:x:1:a\nb:x:2:b,a\nc:x:3:\n";
        let verdicts = [1, 2, 3, 5].map(|id| is_alone_in_group(id, passwd, groups));
        assert_eq!(verdicts, [true, false, false, true]);
    }
}
