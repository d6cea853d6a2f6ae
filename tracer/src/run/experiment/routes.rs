//! Decides how each name is applied, and refuses what is wrong or unsafe before anything runs.

use anyhow::{Result, anyhow, bail, ensure};

use super::{Plan, template};
use crate::server::pg_settings::{Needs, Setting};

/// A variant with one of these would be another server, or out of reach.
const IMMOVABLE: [&str; 6] = [
    "port",
    "listen_addresses",
    "unix_socket_directories",
    "data_directory",
    "config_file",
    "application_name",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Options,
    CommandLine,
    Prepare,
    /// `{NAME}` in the command, which applies it in its own way.
    Argument,
}

impl Route {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Options => "PGOPTIONS",
            Self::CommandLine => "the server's command line",
            Self::Prepare => "--prepare",
            Self::Argument => "the command's arguments",
        }
    }
}

pub struct Name {
    pub name: String,
    pub route: Route,
    /// As it was before the experiment. `None` if `pg_settings` does not list it.
    pub setting: Option<Setting>,
}

pub fn choose(plan: &Plan, settings: &[Setting]) -> Result<Vec<Name>> {
    let mut names: Vec<Name> = Vec::new();
    for (name, _) in plan.variants.iter().flat_map(|variant| &variant.values.0) {
        if names.iter().any(|known| known.name == *name) {
            continue;
        }
        let setting = settings
            .iter()
            .find(|setting| setting.name == *name)
            .cloned();
        let route = route(plan, name, setting.as_ref(), settings)?;
        let is_in_all = plan
            .variants
            .iter()
            .all(|variant| variant.values.get(name).is_some());
        ensure!(
            is_in_all || setting.is_some() || route == Route::Options,
            "some variant has no value for {{{name}}}; give it one in each --variant"
        );
        names.push(Name {
            name: name.clone(),
            route,
            setting,
        });
    }
    Ok(names)
}

fn route(plan: &Plan, name: &str, setting: Option<&Setting>, all: &[Setting]) -> Result<Route> {
    let is_prepared =
        (plan.prepare.as_ref()).is_some_and(|script| template::mentions(script, name));
    let mut words = plan.command.iter().filter_map(|word| word.to_str());
    let is_argument = words.any(|word| template::mentions(word, name));
    let Some(setting) = setting else {
        let distance = |other: &&Setting| strsim::damerau_levenshtein(name, &other.name);
        let near = |most| {
            all.iter()
                .min_by_key(distance)
                .filter(|other| distance(other) <= most)
        };
        // A name of the user's own is allowed, unless it is so like a setting as to be a slip.
        let is_own = (is_prepared || is_argument || name.contains('.'))
            && near((name.len() / 6).min(2)).is_none();
        return match near(3.max(name.len() / 3)) {
            _ if is_own && is_prepared => Ok(Route::Prepare),
            _ if is_own && is_argument => Ok(Route::Argument),
            _ if is_own => Ok(Route::Options),
            Some(other) if name.len() > 4 => bail!(
                "this server has no setting {name}; did you mean {}?",
                other.name
            ),
            _ => bail!(
                "this server has no setting {name}, or none that this user may see. Look in pg_settings, \
                 or for a name of your own put {{{name}}} in the command or in --prepare."
            ),
        };
    };
    ensure!(
        !IMMOVABLE.contains(&name),
        "{name} cannot be varied, because pgstrace finds the server or its command by it"
    );
    let needs = match setting.needs() {
        Needs::Rebuild => bail!("{name} is fixed when the server is built or the cluster is made"),
        _ if is_prepared => return Ok(Route::Prepare),
        Needs::Session if is_argument => return Ok(Route::Argument),
        Needs::Session => return Ok(Route::Options),
        _ if plan.restart => return Ok(Route::CommandLine),
        Needs::Reload => "a reload",
        Needs::Restart => "a restart",
    };
    Err(anyhow!(
        "{name} cannot be set for one session: it needs {needs}. On a test server, give --restart, and \
         pgstrace restarts it for each run and puts it back afterwards. Or apply it yourself, with \
         {{{name}}} in --prepare CMD."
    ))
}
