//! One traced run of the command.

use std::{process::Command, time::Duration};

use super::{
    Stop,
    command::{Finished, Running},
};
use crate::{
    aggregate::{profile::Profile, recorder::Recorder},
    capture::CaptureFile,
    host::process::HostPid,
    model::record::Record,
    run::{ClusterTracer, Signals},
    server::discovery::Cluster,
    source::{Method, Options, ebpf::Limits},
};

/// A backend may still be inside the call that sent the last reply.
const LAST_REPLY_DELAY: Duration = Duration::from_millis(50);

pub struct Tracing<'a> {
    pub cluster: &'a Cluster,
    pub own_backend: HostPid,
    pub capture: CaptureFile,
    pub settings: Vec<(String, String)>,
}

impl Tracing<'_> {
    pub async fn run(
        self,
        command: Command,
        signals: &mut Signals,
    ) -> Result<(Finished, Profile), Stop> {
        let method = Method::Ebpf(Limits::DEFAULT);
        let options = Options {
            ignored: Some(self.own_backend),
            ..Options::default()
        };
        let mut tracer = ClusterTracer::start(
            method,
            method.prepare(self.cluster.clone())?,
            options,
            || Ok(()),
        )?;
        let mut recorder = Recorder::new(Some(self.capture));
        let mut poll = || recorder.push(tracer.poll()?);
        let finished = Running::spawn(command)?
            .wait(signals, Some(&mut poll))
            .await?;
        tokio::time::sleep(LAST_REPLY_DELAY).await;
        recorder.push(tracer.finish()?)?;
        recorder.push(vec![Record::Settings(self.settings), Record::End])?;
        recorder.capture?;
        Ok((finished, recorder.fold.finish()?))
    }
}
