//! Recognises a server that another program starts and stops, and would fight over.

use std::{fs, path::Path};

use super::discovery::Cluster;
use crate::host::process::{FileIdentity, HostPid};

/// As `/proc/PID/comm` has them.
const SUPERVISORS: [&str; 5] = [
    "supervisord",
    "runsv",
    "s6-supervise",
    "supervise",
    "pg_autoctl",
];

#[derive(Debug, PartialEq)]
pub enum Supervisor {
    Patroni,
    Container,
    /// With the unit.
    Systemd(String),
    Other(String),
}

impl Supervisor {
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let pid = cluster.postmaster;
        let differs = |namespace: &str| {
            let own = FileIdentity::of(&Path::new("/proc/self").join(namespace));
            FileIdentity::of(&pid.path(namespace)).is_some_and(|its| Some(its) != own)
        };
        let parent = pid.stat().and_then(|stat| HostPid(stat.ppid).stat());
        let cgroups = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        Self::judge(&Signs {
            parent: parent.map(|stat| stat.comm).unwrap_or_default(),
            has_patroni_file: pid.path("cwd/patroni.dynamic.json").exists(),
            is_in_container: differs("ns/pid") || pid.in_own_namespace() == Some(1),
            has_own_namespaces: ["ns/mnt", "ns/net", "ns/ipc", "ns/user"]
                .into_iter()
                .any(differs),
            cgroups: cgroups(&pid.path("cgroup")),
            own_cgroups: cgroups("/proc/self/cgroup".as_ref()),
        })
    }

    fn judge(signs: &Signs) -> Option<Self> {
        // A server that was started by hand within a service, such as a CI job, shares its unit.
        let unit =
            service(&signs.cgroups).filter(|&unit| Some(unit) != service(&signs.own_cgroups));
        if signs.has_patroni_file || signs.parent == "patroni" {
            Some(Self::Patroni)
        } else if signs.is_in_container {
            Some(Self::Container)
        } else if let Some(unit) = unit {
            Some(Self::Systemd(unit.into()))
        } else if signs.has_own_namespaces {
            Some(Self::Container)
        } else {
            (SUPERVISORS.contains(&signs.parent.as_str()))
                .then(|| Self::Other(signs.parent.clone()))
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Patroni => "Patroni".into(),
            Self::Container => "a container runtime".into(),
            Self::Systemd(unit) => format!("systemd, as {unit},"),
            Self::Other(name) => name.clone(),
        }
    }

    /// For an example of `--prepare`.
    pub fn restart_command(&self) -> String {
        match self {
            Self::Patroni => "patronictl restart --force CLUSTER".into(),
            Self::Container => "docker restart CONTAINER".into(),
            Self::Systemd(unit) => {
                format!(
                    "sudo systemctl restart {}",
                    shlex::try_quote(unit).unwrap_or_default()
                )
            }
            Self::Other(_) => "RESTART_COMMAND".into(),
        }
    }
}

#[derive(Default)]
struct Signs {
    parent: String,
    has_patroni_file: bool,
    is_in_container: bool,
    has_own_namespaces: bool,
    cgroups: String,
    own_cgroups: String,
}

/// The innermost unit in `/proc/PID/cgroup`, if it is a service. A login session is a scope.
fn service(cgroups: &str) -> Option<&str> {
    let mut paths = cgroups.lines().filter_map(|line| {
        line.strip_prefix("0::")
            .or_else(|| Some(line.split_once(":name=systemd:")?.1))
    });
    paths.find_map(|path| {
        let mut units = path.rsplit('/');
        let unit = units.find(|name| name.ends_with(".service") || name.ends_with(".scope"));
        unit.filter(|unit| unit.ends_with(".service"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_managed_and_a_login_session_is_not() {
        let judge = |cgroups: &str, own: &str| {
            Supervisor::judge(&Signs {
                cgroups: cgroups.into(),
                own_cgroups: own.into(),
                ..Signs::default()
            })
        };
        let unit = Some(Supervisor::Systemd("postgresql@18-main.service".into()));
        let v2 = "0::/system.slice/system-postgresql.slice/postgresql@18-main.service\n";
        let v1 = "2:cpu:/\n1:name=systemd:/system.slice/postgresql@18-main.service\n0::/\n";
        let terminal = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-1.scope\n";
        assert_eq!(judge(v2, terminal), unit);
        assert_eq!(judge(v1, terminal), unit);
        assert_eq!(judge(terminal, "0::/\n"), None);
        assert_eq!(judge(v2, v2), None);
    }

    #[test]
    fn namespaces_and_parents_show_the_others() {
        let judge = |change: fn(&mut Signs)| {
            let mut signs = Signs::default();
            change(&mut signs);
            Supervisor::judge(&signs)
        };
        assert_eq!(
            judge(|signs| signs.is_in_container = true),
            Some(Supervisor::Container)
        );
        assert_eq!(
            judge(|signs| signs.has_own_namespaces = true),
            Some(Supervisor::Container)
        );
        assert_eq!(
            judge(|signs| signs.parent = "patroni".into()),
            Some(Supervisor::Patroni)
        );
        assert_eq!(
            judge(|signs| signs.parent = "runsv".into()),
            Some(Supervisor::Other("runsv".into()))
        );
        assert_eq!(judge(|signs| signs.parent = "bash".into()), None);
    }
}
