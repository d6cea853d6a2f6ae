//! The timings of an experiment's runs, which are kept beside each variant's captures.

use serde::{Deserialize, Serialize};

/// One variant's `runs.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunLog {
    /// When the experiment began. Logs that agree in this have their rounds in common.
    pub started_ns: u64,
    pub variant: String,
    pub settings: Vec<(String, String)>,
    pub margin: Margin,
    pub measure: MeasureChoice,
    /// The command's `application_name`, if other clients' queries are to be left out.
    pub application: Option<String>,
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// From 1.
    pub round: u32,
    pub traced: bool,
    pub elapsed_ns: u64,
    /// As pgbench printed it.
    pub tps: Option<f64>,
    /// By the server's count. `None` where other clients' would be among them.
    pub transactions: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum MeasureChoice {
    /// Throughput for pgbench and for a command that runs for a fixed time, else duration
    #[default]
    Auto,
    /// How long the command takes
    Duration,
    /// The transactions that it completes each second
    Throughput,
}

/// The largest change that counts as no difference, as a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Margin(f64);

impl Margin {
    pub fn fraction(self) -> f64 {
        self.0
    }
}

impl Default for Margin {
    fn default() -> Self {
        Self(0.05)
    }
}

impl TryFrom<f64> for Margin {
    type Error = &'static str;

    fn try_from(fraction: f64) -> Result<Self, Self::Error> {
        match (0.001..=1.0).contains(&fraction) {
            true => Ok(Self(fraction)),
            false => Err("give a percentage from 0.1% to 100%, such as 5%"),
        }
    }
}

impl std::str::FromStr for Margin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.trim_end_matches('%').parse().unwrap_or(f64::NAN);
        Self::try_from(percent / 100.0)
    }
}

impl std::fmt::Display for Margin {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}%", (self.0 * 1e4).round() / 100.0)
    }
}
