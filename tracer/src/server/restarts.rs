//! Watches a server for crashes and stops, and finds it again once it has been restarted.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use super::{discovery, discovery::Cluster};
use crate::{
    host::process::{FileIdentity, Handle},
    model::role::Role,
    pg::title::Titles,
};

/// A search reads all of `/proc`, so searches that find nothing grow rarer.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Incident {
    /// The postmaster ended all its children, and has started them anew.
    Recovered,
    Stopped,
}

pub struct Vigil {
    cluster: Cluster,
    directory: Option<FileIdentity>,
    is_at_its_path: bool,
    started: Option<SystemTime>,
    /// `None` once its end has been reported.
    postmaster: Option<Handle>,
    /// Nothing but a crash replaces it.
    checkpointer: Option<Handle>,
    has_lost_checkpointer: bool,
    /// Since when there has been no checkpointer, and when to look for one.
    search: (Instant, Instant),
}

impl Vigil {
    pub fn over(cluster: &Cluster) -> Self {
        let mut vigil = Self {
            cluster: cluster.clone(),
            directory: FileIdentity::of(&cluster.postmaster.path("cwd")),
            is_at_its_path: cluster.is_at_its_path(),
            started: last_start(&cluster.postmaster.path("cwd")),
            postmaster: Handle::of(cluster.postmaster),
            checkpointer: None,
            has_lost_checkpointer: false,
            search: (Instant::now(), Instant::now()),
        };
        vigil.seek_checkpointer();
        vigil
    }

    /// What has happened since the last look.
    pub fn look(&mut self) -> Option<Incident> {
        if !self.postmaster.as_ref()?.is_running() {
            self.postmaster = None;
            return Some(Incident::Stopped);
        }
        if self.checkpointer.take_if(|it| !it.is_running()).is_some() {
            self.has_lost_checkpointer = true;
            self.search = (Instant::now(), Instant::now());
        }
        if self.checkpointer.is_none() && Instant::now() >= self.search.1 {
            self.seek_checkpointer();
        }
        let is_back =
            self.checkpointer.is_some() && std::mem::take(&mut self.has_lost_checkpointer);
        is_back.then_some(Incident::Recovered)
    }

    fn seek_checkpointer(&mut self) {
        let titles = Titles::default();
        let mut children = self.cluster.postmaster.children().into_iter();
        let found = children.find(|child| {
            let title = child.title().and_then(|text| titles.parse(&text));
            title.is_some_and(|title| title.role.0 == Role::CHECKPOINTER)
        });
        self.checkpointer = found.and_then(Handle::of);
        self.search.1 = Instant::now() + (self.search.0.elapsed() / 10).min(LONGEST_PAUSE);
    }

    /// Whether it has stopped, although `look` may not have said so yet.
    pub fn has_stopped(&self) -> bool {
        !self.postmaster.as_ref().is_some_and(Handle::is_running)
    }

    /// Whether its data directory shows that no server has started there since the one watched.
    pub fn has_had_no_successor(&self) -> bool {
        let now = self
            .is_at_its_path
            .then(|| last_start(&self.cluster.data_directory));
        self.started.is_some() && now.flatten() == self.started
    }

    /// The server that now runs in the same data directory, if the one that was watched has stopped.
    pub fn successor(&self) -> Option<Cluster> {
        if self.postmaster.is_some() {
            return None;
        }
        // Containers share paths, and a restore makes a new directory under the old path.
        discovery::running().into_iter().find(|it| {
            it.data_directory == self.cluster.data_directory
                && (self.is_at_its_path && it.is_at_its_path()
                    || FileIdentity::of(&it.postmaster.path("cwd")) == self.directory)
        })
    }
}

/// Each postmaster writes this file as it starts.
fn last_start(directory: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(directory.join("postmaster.opts"))
        .ok()?
        .modified()
        .ok()
}
