//! The server under experiment: puts it in a variant's state, checks that, and puts it back.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    Plan, Stop,
    command::Running,
    routes::{self, Name, Route},
    template,
    variants::{Values, Variant},
};
use crate::{
    host::sudo,
    output::progress,
    run::Signals,
    server::{
        connection::{self, Address, Connection, Variables},
        control::Control,
        discovery::{self, Cluster},
        eviction,
        pg_settings::Setting,
        supervisor::Supervisor,
    },
};

/// For a server to come up after `--prepare`, and for a reload to arrive.
const TIME_TO_START: Duration = Duration::from_secs(60);
const TIME_TO_RELOAD: Duration = Duration::from_secs(5);

/// A crash under one of these can damage the data, or its backups and standbys.
const RISKY: [(&str, &str); 5] = [
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("wal_level", "minimal"),
    ("archive_mode", "off"),
    ("zero_damaged_pages", "on"),
];

pub struct Subject<'a> {
    plan: &'a Plan,
    pub cluster: Cluster,
    pub names: Vec<Name>,
    /// For each variant, the values that the server must show.
    pub expected: Vec<Values>,
    pub has_other_clients: bool,
    address: Address,
    variables: Variables,
    /// `None` unless the experiment restarts the server.
    control: Option<Control>,
    has_prepared: bool,
}

impl<'a> Subject<'a> {
    /// Checks all that can be checked, and changes nothing.
    pub fn examine(plan: &'a Plan) -> Result<Self> {
        let cluster = discovery::choose(plan.directory.as_deref(), &[])?.cluster;
        let variables = connection::variables_for(&cluster);
        let (address, mut connection) = connect(plan.address.as_ref(), &cluster, &variables)?;
        let mut subject = Self {
            names: routes::choose(plan, &connection.settings()?)?,
            expected: Vec::new(),
            has_other_clients: false,
            control: None,
            has_prepared: false,
            plan,
            cluster,
            address,
            variables,
        };
        if plan.cold {
            eviction::check(&subject.cluster)?;
        }
        if plan.restart && (plan.cold || subject.routed(Route::CommandLine).next().is_some()) {
            subject.require_unmanaged()?;
            subject.require_no_clients(&mut connection)?;
            let control = Control::of(&subject.cluster).context("cannot restart this server")?;
            subject.control = Some(control);
        }
        subject.has_other_clients = !connection.read()?.clients.is_empty();
        let expected = plan
            .variants
            .iter()
            .map(|variant| subject.check_values(variant));
        subject.expected = expected.collect::<Result<_>>()?;
        Ok(subject)
    }

    pub fn routed(&self, route: Route) -> impl Iterator<Item = &Name> {
        self.names.iter().filter(move |name| name.route == route)
    }

    pub fn restarts(&self) -> bool {
        self.control.is_some()
    }

    fn example_of_prepare(&self, restart: &str) -> String {
        let alter =
            |Name { name, .. }: &Name| format!(" -c \"alter system set {name} = '{{{name}}}'\"");
        let script = match String::from_iter(self.routed(Route::CommandLine).map(alter)) {
            none if none.is_empty() => restart.into(),
            statements => format!("psql{statements} && {restart}"),
        };
        let script = script.replace('\\', "\\\\").replace('"', "\\\"");
        format!(
            "In place of --restart, apply each variant yourself, as in:\n  --prepare \"{script}\""
        )
    }

    fn require_unmanaged(&self) -> Result<()> {
        let Some(supervisor) = Supervisor::of(&self.cluster) else {
            return Ok(());
        };
        let example = self.example_of_prepare(&supervisor.restart_command());
        bail!(
            "{} manages this server, so pgstrace will not restart it. {example}",
            supervisor.name()
        )
    }

    fn require_no_clients(&self, connection: &mut Connection) -> Result<()> {
        let clients = connection.read_when_settled(0)?.clients;
        ensure!(
            clients.is_empty(),
            "the server has other clients, so pgstrace will not restart it: {}{}. Disconnect them. {}",
            clients[..clients.len().min(3)].join(", "),
            if clients.len() > 3 { " and more" } else { "" },
            self.example_of_prepare("pg_ctl -D DATA -l LOG restart")
        );
        Ok(())
    }

    fn assignments(&self, variant: &Variant, route: Route) -> Vec<String> {
        let assign =
            |Name { name, .. }: &Name| Some(format!("{name}={}", variant.values.get(name)?));
        self.routed(route).filter_map(assign).collect()
    }

    /// The variant's values, with the server's own for the names that it leaves out.
    pub fn values(&self, variant: &Variant) -> Values {
        let value = |Name { name, setting, .. }: &Name| {
            let value = variant
                .values
                .get(name)
                .or(setting.as_ref().map(|own| own.shown.as_str()));
            Some((name.clone(), value?.into()))
        };
        Values(self.names.iter().filter_map(value).collect())
    }

    /// For the command, and for the connection that checks what the command will get.
    pub fn variables(&self, variant: &Variant) -> Variables {
        let mut options = sudo::variable("PGOPTIONS").unwrap_or_default();
        for assignment in self.assignments(variant, Route::Options) {
            let escaped = assignment.replace('\\', "\\\\").replace(' ', "\\ ");
            options.push(format!(" -c {escaped}"));
        }
        let own = (!options.is_empty()).then_some(("PGOPTIONS", options));
        self.variables.iter().cloned().chain(own).collect()
    }

    fn check_values(&self, variant: &Variant) -> Result<Values> {
        let wrong =
            |error: anyhow::Error| anyhow!("the server will not take {}: {error}", variant.label);
        let mut connection =
            Connection::open(&self.address, &self.cluster, &self.variables(variant)).map_err(
                |error| {
                    let text = error.to_string();
                    wrong(anyhow!(
                        "{}",
                        text.rsplit("FATAL: ").next().unwrap_or_default()
                    ))
                },
            )?;
        let (settings, values) = (connection.settings()?, self.values(variant));
        let mut expected = Vec::new();
        for Name {
            name,
            route,
            setting,
        } in &self.names
        {
            let Some(value) = values.get(name) else {
                continue;
            };
            let value = match (route, setting, &self.control) {
                (Route::Options, None, _) => connection.custom_setting(name)?,
                (Route::Options, ..) => find(&settings, name).map(|setting| setting.value.clone()),
                (Route::CommandLine, _, Some(control)) => Some(
                    control
                        .check(name, &self.assignments(variant, *route))
                        .map_err(wrong)?,
                ),
                (Route::Prepare | Route::Argument, Some(setting), _) => setting
                    .parse(value)
                    .map_err(|error| anyhow!("{name}={value} is wrong: {error}"))?,
                _ => None,
            };
            expected.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(Values(expected))
    }

    /// Says what will be done to the server, and how to undo it by hand.
    pub fn announce(&self) {
        if let Some(control) = &self.control {
            let names = Vec::from_iter(
                self.routed(Route::CommandLine)
                    .map(|name| name.name.as_str()),
            );
            let with = match names.join(" and ") {
                none if none.is_empty() => none,
                names => format!(", with {names} on its command line"),
            };
            progress(&format!(
                "The server in {} (pid {}) will be restarted many times{with}. No file of its configuration is changed.",
                self.cluster.data_directory.display(),
                self.cluster.postmaster
            ));
            progress("It is put back at the end. If pgstrace is killed first, restore it with:");
            progress(&format!("  {}", control.command_to_restore()));
        }
        if let Some(script) = self.script_to_restore() {
            progress(
                "--prepare runs before each run. At the end it runs once more, to put things back:",
            );
            progress(&format!("  {script}"));
        }
        for (name, value) in RISKY {
            if self
                .expected
                .iter()
                .any(|values| values.get(name) == Some(value))
                && self
                    .names
                    .iter()
                    .flat_map(|name| &name.setting)
                    .any(|own| own.name == name && own.value != value)
            {
                progress(&format!(
                    "Warning: {name}={value} can cost you this cluster's data or its backups. Use it only on a copy."
                ));
            }
        }
    }

    /// With the server's own values, and the first variant's for names that the server lacks.
    fn script_to_restore(&self) -> Option<String> {
        let mut values = self.values(self.plan.variants.first()?);
        for (name, value) in &mut values.0 {
            let own = self
                .names
                .iter()
                .flat_map(|name| &name.setting)
                .find(|own| own.name == *name);
            own.inspect(|own| value.clone_from(&own.shown));
        }
        self.routed(Route::Prepare).next()?;
        Some(template::in_script(self.plan.prepare.as_ref()?, &values))
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = sudo::command_as_invoker("/bin/sh".as_ref(), "PG");
        shell
            .arg("-c")
            .arg(script)
            .envs(self.variables.iter().cloned());
        shell
    }

    /// Returns whether the server was restarted, by this or by `--prepare`.
    pub async fn apply(
        &mut self,
        variant: &Variant,
        restart: bool,
        signals: &mut Signals,
    ) -> Result<bool, Stop> {
        let before = self.cluster.postmaster;
        if let Some(script) = &self.plan.prepare {
            self.has_prepared = true;
            let shell = self.shell(&template::in_script(script, &self.values(variant)));
            if let Some((_, failure)) = Running::spawn(shell)?.wait(signals, None).await?.failure()
            {
                return Err(anyhow!("--prepare for {} {failure}", variant.label).into());
            }
            self.wait_until_up(signals).await?;
        }
        if restart && self.restarts() {
            self.require_no_clients(&mut Connection::open(
                &self.address,
                &self.cluster,
                &self.variables,
            )?)?;
            let settings = self.assignments(variant, Route::CommandLine);
            (self
                .control
                .iter_mut()
                .try_for_each(|control| control.restart(&settings)))
            .with_context(|| format!("the server will not start with {}", variant.label))?;
            self.wait_until_up(signals).await?;
        }
        if self.plan.cold {
            eviction::evict(&self.cluster)?;
        }
        Ok(self.cluster.postmaster != before)
    }

    async fn wait_until_up(&mut self, signals: &mut Signals) -> Result<(), Stop> {
        let deadline = Instant::now() + TIME_TO_START;
        let directory = self
            .plan
            .directory
            .clone()
            .unwrap_or(self.cluster.data_directory.clone());
        loop {
            let found = discovery::choose(Some(&directory), &[]).and_then(|target| {
                Connection::open(&self.address, &target.cluster, &self.variables)?;
                Ok(target.cluster)
            });
            match found {
                Ok(cluster) => {
                    self.cluster = cluster;
                    return Ok(());
                }
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("the server did not come up").into());
                }
                Err(_) => pause(signals).await?,
            }
        }
    }

    /// Connects as the command will, and checks that the variant's values are in force.
    pub async fn confirm(
        &self,
        index: usize,
        signals: &mut Signals,
    ) -> Result<(Connection, Vec<Setting>), Stop> {
        let (variant, deadline) = (&self.plan.variants[index], Instant::now() + TIME_TO_RELOAD);
        loop {
            let mut connection =
                Connection::open(&self.address, &self.cluster, &self.variables(variant))?;
            let settings = connection.settings()?;
            let mut names = self
                .names
                .iter()
                .filter(|name| name.route != Route::Argument);
            let wrong = names.find_map(|Name { name, route, .. }| {
                let expected = self.expected[index].get(name)?;
                Some((
                    find(&settings, name).filter(|setting| !setting.has(expected))?,
                    route,
                ))
            });
            match wrong {
                None => return Ok((connection, settings)),
                Some((_, Route::Prepare)) if Instant::now() < deadline => pause(signals).await?,
                Some((Setting { name, shown, .. }, route)) => {
                    let advice = match route {
                        Route::Prepare => {
                            "--prepare must set it, and then reload or restart the server"
                        }
                        _ => "the server has overruled it",
                    };
                    let label = &variant.label;
                    return Err(anyhow!(
                        "{label} is not in force: the server has {name}={shown}; {advice}"
                    )
                    .into());
                }
            }
        }
    }

    /// No signal cuts this short.
    pub fn restore(&mut self) -> Result<()> {
        let script = self.script_to_restore().filter(|_| self.has_prepared);
        let prepared = script.map_or(Ok(()), |script| {
            let mut shell = self.shell(&script);
            // Not a pipe, which a server that the script starts would hold open.
            let status = shell.stdin(Stdio::null()).stdout(Stdio::null()).status()?;
            ensure!(
                status.success(),
                "--prepare could not put things back ({status}). Run it by hand:\n  {script}"
            );
            Ok(())
        });
        if let Some(control) = &mut self.control {
            let restored = control.restore().map_err(|error| {
                anyhow!(
                    "THE SERVER IS NOT PUT BACK: {error:#}. Start it by hand:\n  {}",
                    control.command_to_restore()
                )
            });
            if restored? {
                progress("The server is running as it was before.");
            }
        }
        prepared
    }
}

fn find<'a>(settings: &'a [Setting], name: &str) -> Option<&'a Setting> {
    settings.iter().find(|setting| setting.name == name)
}

async fn pause(signals: &mut Signals) -> Result<(), Stop> {
    match tokio::time::timeout(Duration::from_millis(100), signals.next()).await {
        Ok(()) => Err(Stop::Interrupted),
        Err(_) => Ok(()),
    }
}

/// Without `--dsn`: the user's own database, or else `postgres`.
fn connect(
    given: Option<&Address>,
    cluster: &Cluster,
    variables: &Variables,
) -> Result<(Address, Connection)> {
    let guesses = ["", "dbname=postgres"].map(|conninfo| Address {
        conninfo: conninfo.into(),
        psql: None,
    });
    let mut first_error = None;
    for address in given.map_or(&guesses[..], std::slice::from_ref) {
        match Connection::open(address, cluster, variables) {
            Ok(connection) => return Ok((address.clone(), connection)),
            Err(error) => first_error = first_error.or(Some(error.to_string())),
        }
    }
    bail!(
        "cannot connect to check the settings: {}\nSet PGUSER and the other PG* variables as for psql, or give --dsn. A password goes in PGPASSWORD or ~/.pgpass.",
        first_error.unwrap_or_default()
    )
}
