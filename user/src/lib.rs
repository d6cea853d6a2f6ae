//! Runs a child process as another Unix user. Shared by pgstrace and its sandbox.

use std::{ffi::CString, os::unix::process::CommandExt, process::Command};

use nix::unistd::{self, Gid, Uid, User};

#[derive(Clone, Debug)]
pub struct UnixUser {
    pub uid: Uid,
    pub gid: Gid,
    /// `None` for a uid with no entry in the user database.
    user: Option<User>,
}

impl From<User> for UnixUser {
    fn from(user: User) -> Self {
        let (uid, gid, user) = (user.uid, user.gid, Some(user));
        Self { uid, gid, user }
    }
}

impl UnixUser {
    /// The user who ran sudo, if this process is root because of that.
    pub fn behind_sudo() -> Option<Self> {
        let id = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
        let uid = Uid::from_raw(id("SUDO_UID")?);
        if !Uid::effective().is_root() || uid.is_root() {
            return None;
        }
        let user = User::from_uid(uid).ok().flatten();
        let gid = id("SUDO_GID").map(Gid::from_raw);
        let gid = gid.or(user.as_ref().map(|user| user.gid))?;
        Some(Self { uid, gid, user })
    }

    /// `None` if the user database has no such name.
    pub fn named(name: &str) -> Option<Self> {
        Some(User::from_name(name).ok()??.into())
    }

    pub fn effective() -> Option<Self> {
        Some(User::from_uid(Uid::effective()).ok()??.into())
    }

    /// Makes `command` run as this user, with the user's groups and home.
    pub fn impersonate(&self, command: &mut Command) {
        if self.uid == Uid::effective() {
            return;
        }
        let (uid, gid) = (self.uid, self.gid);
        let mut groups = vec![gid];
        if let Some(user) = &self.user {
            command.env("HOME", &user.dir);
            command.env("USER", &user.name).env("LOGNAME", &user.name);
            let name = CString::new(user.name.as_str()).ok();
            let all = name.and_then(|name| unistd::getgrouplist(&name, gid).ok());
            groups = all.unwrap_or(groups);
        }
        // SAFETY: the closure only makes syscalls, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(move || {
                unistd::setgroups(&groups)?;
                unistd::setgid(gid)?;
                Ok(unistd::setuid(uid)?)
            });
        }
    }
}
