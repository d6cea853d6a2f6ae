//! Watches a server for crashes and stops, and finds it again once it has been restarted.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use log::debug;

use super::{discovery, discovery::Cluster};
use crate::{
    host::process::{FileIdentity, Handle},
    model::role::Role,
    pg::title::Titles,
};

/// A search for the checkpointer reads all of `/proc`, so failed searches back off, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum ServerEvent {
    /// The postmaster killed all its children, and has started new ones.
    RecoveredFromCrash,
    Stopped,
}

pub struct RestartWatcher {
    cluster: Cluster,
    directory: Option<FileIdentity>,
    has_same_path_here: bool,
    started: Option<SystemTime>,
    /// `None` once `poll` has reported its exit.
    postmaster: Option<Handle>,
    /// Only a crash replaces the checkpointer, so a new one shows that there was a crash.
    checkpointer: Option<Handle>,
    has_lost_checkpointer: bool,
    searching_since: Instant,
    next_search: Instant,
}

impl RestartWatcher {
    pub fn new(cluster: &Cluster) -> Self {
        let mut watcher = Self {
            cluster: cluster.clone(),
            directory: FileIdentity::of(&cluster.postmaster.path("cwd")),
            has_same_path_here: cluster.has_same_path_here(),
            started: last_start(&cluster.postmaster.path("cwd")),
            postmaster: Handle::of(cluster.postmaster),
            checkpointer: None,
            has_lost_checkpointer: false,
            searching_since: Instant::now(),
            next_search: Instant::now(),
        };
        watcher.find_checkpointer();
        watcher
    }

    /// What has happened since the previous call.
    pub fn poll(&mut self) -> Option<ServerEvent> {
        let pid = self.cluster.postmaster;
        if self
            .postmaster
            .take_if(|process| !process.is_running())
            .is_some()
        {
            debug!("restart: postmaster {pid} has exited");
            return Some(ServerEvent::Stopped);
        }
        self.postmaster.as_ref()?;
        if self
            .checkpointer
            .take_if(|process| !process.is_running())
            .is_some()
        {
            debug!(
                "restart: the checkpointer has exited, so the server is stopping or has crashed"
            );
            self.has_lost_checkpointer = true;
            (self.searching_since, self.next_search) = (Instant::now(), Instant::now());
        }
        if self.checkpointer.is_none() && Instant::now() >= self.next_search {
            self.find_checkpointer();
        }
        if self.checkpointer.is_none() || !std::mem::take(&mut self.has_lost_checkpointer) {
            return None;
        }
        debug!(
            "restart: postmaster {pid} has a new checkpointer, so it has recovered from a crash"
        );
        Some(ServerEvent::RecoveredFromCrash)
    }

    fn find_checkpointer(&mut self) {
        let titles = Titles::default();
        let mut children = self.cluster.postmaster.children();
        let found = children.find(|child| {
            let title = child.title().and_then(|text| titles.parse(&text));
            title.is_some_and(|title| title.role.0 == Role::CHECKPOINTER)
        });
        self.checkpointer = found.and_then(Handle::of);
        let pause = (self.searching_since.elapsed() / 10).min(LONGEST_PAUSE);
        self.next_search = Instant::now() + pause;
    }

    /// Whether the postmaster has exited, even if `poll` has not reported that yet.
    pub fn has_stopped(&self) -> bool {
        !self.postmaster.as_ref().is_some_and(Handle::is_running)
    }

    /// Whether the data directory proves that no server has started in it since the watched one.
    pub fn has_stayed_down(&self) -> bool {
        self.has_same_path_here
            && self.started.is_some()
            && last_start(&self.cluster.data_directory) == self.started
    }

    /// The server that now runs in the same data directory, once `poll` has reported a stop.
    pub fn restarted_cluster(&self) -> Option<Cluster> {
        if self.postmaster.is_some() {
            return None;
        }
        // Outside containers the path is enough, and still matches a directory that was restored
        // from a backup. Two containers can use the same path, so there the inode must match too.
        discovery::running_unlogged().find(|cluster| {
            cluster.data_directory == self.cluster.data_directory
                && (self.has_same_path_here && cluster.has_same_path_here()
                    || FileIdentity::of(&cluster.postmaster.path("cwd")) == self.directory)
        })
    }
}

/// When a server last started in `directory`: every postmaster rewrites `postmaster.opts`.
fn last_start(directory: &Path) -> Option<SystemTime> {
    let options = fs::symlink_metadata(directory.join("postmaster.opts"));
    options.ok()?.modified().ok()
}
