//! The unprivileged user that a child process runs as.

use std::{ffi::CString, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    /// `None` for a uid with no entry in the user database.
    user: Option<User>,
}

impl Account {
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

    /// Who can own a server: this user, or for root the user behind sudo or else `nobody`.
    pub fn for_server() -> Result<Self> {
        if let Some(account) = Self::behind_sudo() {
            return Ok(account);
        }
        let user = match Uid::effective() {
            uid if uid.is_root() => User::from_name("nobody")?,
            uid => User::from_uid(uid)?,
        };
        let user = user.context("there is no unprivileged user to run PostgreSQL as")?;
        Ok(Self {
            uid: user.uid,
            gid: user.gid,
            user: Some(user),
        })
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
