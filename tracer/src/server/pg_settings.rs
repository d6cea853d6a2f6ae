//! `pg_settings`: what a setting is, which values it takes, and which may be written down.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::psql::Psql;

/// Parts of the names of text settings that can hold a password, a key or a shell command.
const SECRET_NAMES: [&str; 7] = ["conninfo", "command", "pass", "secret", "token", "key", "."];

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Setting {
    /// In lower case.
    pub name: String,
    /// As `SHOW` spells it.
    pub shown: String,
    /// In the setting's own unit, before any `SET`.
    pub value: String,
    context: String,
    vartype: String,
    unit: Option<String>,
    min_val: Option<String>,
    max_val: Option<String>,
    enumvals: Option<Vec<String>>,
}

/// What it takes to change a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Session,
    Reload,
    Restart,
    Rebuild,
}

/// What pgstrace's own session has set is given as it was before.
pub(super) fn read(psql: &mut Psql) -> Result<Vec<Setting>> {
    psql.query(
        "select jsonb_agg(s) from (select lower(name) as name, coalesce(reset_val, '') as value, \
         coalesce(case source when 'session' then reset_val else current_setting(name) end, '') as shown, \
         context, vartype, unit, min_val, max_val, enumvals from pg_settings order by 1) as s",
    )
}

/// The names and values that a capture may hold.
pub fn without_secrets(settings: &[Setting]) -> Vec<(String, String)> {
    let kept = settings
        .iter()
        .filter(|setting| !setting.may_be_secret() && setting.name != "application_name");
    kept.map(|setting| (setting.name.clone(), setting.shown.clone()))
        .collect()
}

impl Setting {
    /// Any text setting of an extension counts, since nothing says what it holds.
    pub fn may_be_secret(&self) -> bool {
        self.vartype == "string"
            && (SECRET_NAMES.iter().any(|part| self.name.contains(part))
                || self.shown.to_lowercase().contains("password"))
    }

    pub fn needs(&self) -> Needs {
        match self.context.as_str() {
            "sighup" => Needs::Reload,
            "postmaster" => Needs::Restart,
            "internal" => Needs::Rebuild,
            _ => Needs::Session,
        }
    }

    /// Checks a value as the server would, and returns it as `value` would then be. `None` for text,
    /// which the server may spell in its own way.
    pub fn parse(&self, text: &str) -> Result<Option<String>> {
        let lower = text.trim().to_lowercase();
        let truth = match lower.as_str() {
            "on" | "true" | "yes" | "1" => Some("on"),
            "off" | "false" | "no" | "0" => Some("off"),
            _ => None,
        };
        Ok(Some(match self.vartype.as_str() {
            "bool" => truth.context("it takes on or off")?.into(),
            "enum" => {
                let choices = self.enumvals.as_deref().unwrap_or_default();
                let is_meant = |choice: &&String| {
                    choice.to_lowercase() == lower || Some(choice.as_str()) == truth
                };
                let choice = choices.iter().find(is_meant);
                choice
                    .with_context(|| format!("it takes {}", choices.join(", ")))?
                    .clone()
            }
            "integer" | "real" => self.number(text.trim())?.to_string(),
            _ => return Ok(None),
        }))
    }

    fn number(&self, text: &str) -> Result<f64> {
        let unit = self.unit.as_deref().unwrap_or_default();
        let mut number = match (text.parse::<f64>(), with_unit(text), with_unit(unit)) {
            (Ok(number), ..) => number,
            (_, Some((amount, kind)), Some((base, wanted))) if kind == wanted => amount / base,
            (.., Some((_, kind))) => bail!("it takes a number, with a unit such as {kind}"),
            _ => bail!("it takes a number"),
        };
        if self.vartype == "integer" {
            number = number.round_ties_even();
        }
        let [least, most] = [&self.min_val, &self.max_val].map(|end| end.as_deref().unwrap_or("?"));
        ensure!(
            number.is_finite()
                && least.parse().map_or(true, |least: f64| number >= least)
                && most.parse().map_or(true, |most: f64| number <= most),
            "it takes {least} to {most}{}",
            self.unit
                .as_ref()
                .map_or(String::new(), |unit| format!(", in units of {unit}"))
        );
        Ok(number)
    }

    /// `expected` is spelt as `value` is.
    pub fn has(&self, expected: &str) -> bool {
        match (self.value.parse::<f64>(), expected.parse::<f64>()) {
            // With -1 the server picks a value at its start, as for wal_buffers.
            (_, Ok(-1.0)) if self.needs() == Needs::Restart => true,
            // The server prints six digits of a real number.
            (Ok(value), Ok(expected)) if self.vartype == "real" => {
                (value - expected).abs() <= value.abs() * 1e-5
            }
            _ => self.value == expected,
        }
    }
}

/// In bytes or microseconds, with an example of a unit of the same kind.
fn with_unit(text: &str) -> Option<(f64, &'static str)> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let number: f64 = if number.is_empty() {
        1.0
    } else {
        number.trim().parse().ok()?
    };
    let size = ["B", "kB", "MB", "GB", "TB"]
        .iter()
        .position(|&name| name == unit);
    let times = [
        ("us", 1.0),
        ("ms", 1e3),
        ("s", 1e6),
        ("min", 6e7),
        ("h", 3.6e9),
        ("d", 8.64e10),
    ];
    match size {
        Some(power) => Some((number * 1024f64.powi(power as i32), "MB")),
        None => Some((number * times.iter().find(|time| time.0 == unit)?.1, "ms")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(name: &str, vartype: &str) -> Setting {
        Setting {
            name: name.into(),
            vartype: vartype.into(),
            ..Setting::default()
        }
    }

    #[test]
    fn values_are_read_as_the_server_reads_them() {
        let buffers = Setting {
            unit: Some("8kB".into()),
            min_val: Some("16".into()),
            max_val: Some("1073741823".into()),
            ..setting("shared_buffers", "integer")
        };
        let level = Setting {
            enumvals: Some(vec!["local".into(), "on".into()]),
            ..setting("synchronous_commit", "enum")
        };
        for (setting, text, expected) in [
            (&buffers, "128MB", Some("16384")),
            (&buffers, "1.5 GB", Some("196608")),
            (&buffers, "100", Some("100")),
            (&buffers, "8kB", None),
            (&buffers, "128mb", None),
            (&buffers, "5min", None),
            (&buffers, "NaN", None),
            (&level, "LOCAL", Some("local")),
            (&level, "true", Some("on")),
            (&level, "off", None),
            (&setting("fsync", "bool"), "0", Some("off")),
        ] {
            assert_eq!(
                setting.parse(text).ok().flatten().as_deref(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn what_could_hold_a_secret_is_left_out() {
        let texts = [
            "primary_conninfo",
            "archive_command",
            "ssl_passphrase_command",
            "vault.url",
            "search_path",
        ];
        let mut all = Vec::from(texts.map(|name| setting(name, "string")));
        all.extend([
            setting("password_encryption", "enum"),
            setting("auto_explain.log_analyze", "bool"),
        ]);
        let kept = Vec::from_iter(without_secrets(&all).into_iter().map(|setting| setting.0));
        assert_eq!(
            kept,
            [
                "search_path",
                "password_encryption",
                "auto_explain.log_analyze"
            ]
        );
    }
}
