use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use super::{Background, Server, pgstrace, wait_until};

/// A running `pgstrace serve`.
pub struct Service {
    pub child: Background,
    pub address: String,
    last: Samples,
}

/// The values of one scrape, by the series' name and labels as they are written.
#[derive(Clone, Default)]
pub struct Samples(pub BTreeMap<String, f64>);

impl Samples {
    /// Sums the series of a metric whose labels have all of `parts`. `None` if there is none.
    pub fn sum(&self, name: &str, parts: &[&str]) -> Option<f64> {
        let name = format!("pgstrace_{name}");
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(&name)
                && parts.iter().all(|part| series.contains(part))
        };
        self.0
            .iter()
            .filter(|(series, _)| is_wanted(series))
            .map(|(_, value)| *value)
            .reduce(|a, b| a + b)
    }
}

impl Service {
    pub fn start(server: &Server, arguments: &[&str]) -> Self {
        Self::spawn(
            pgstrace()
                .args(["serve", "-D"])
                .arg(server.data_directory())
                .args(arguments),
        )
    }

    pub fn spawn(command: &mut Command) -> Self {
        let command = command
            .args(["--listen", "127.0.0.1:0"])
            .stderr(Stdio::piped());
        let mut child = Background(command.spawn().unwrap());
        let mut said = String::new();
        BufReader::new(child.0.stderr.as_mut().unwrap())
            .read_line(&mut said)
            .unwrap();
        let address = said
            .split_once("http://")
            .expect(&said)
            .1
            .trim()
            .trim_end_matches("/metrics")
            .into();
        Self {
            child,
            address,
            last: Samples::default(),
        }
    }

    /// Returns the head and the body.
    pub fn request(&self, method: &str, path: &str) -> (String, String) {
        request(&self.address, method, path)
    }

    /// Checks that no counter has fallen since the last scrape that had it.
    pub fn scrape(&mut self) -> Samples {
        let body = self.request("GET", "/metrics").1;
        let lines = body.lines().filter(|line| !line.starts_with('#'));
        let sample = |line: &str| {
            line.rsplit_once(' ')
                .map(|(series, value)| (series.to_owned(), value.parse::<f64>().unwrap()))
        };
        let samples = Samples(lines.clone().filter_map(sample).collect());
        assert_eq!(samples.0.len(), lines.count(), "a series is there twice");
        for (series, &value) in &samples.0 {
            let name = series.split('{').next().unwrap();
            let before = self.last.0.insert(series.clone(), value);
            assert!(
                !is_counter(name) || before <= Some(value),
                "{series} fell from {before:?} to {value}"
            );
        }
        samples
    }

    /// Scrapes until a sum has reached a value, and checks that it has not passed it. A counter's
    /// sum includes the last values of series that have since gone, as Prometheus keeps them.
    #[track_caller]
    pub fn reaches(&mut self, name: &str, parts: &[&str], value: u64) -> Samples {
        let (mut samples, mut sum) = (Samples::default(), None);
        wait_until(&format!("{name} {parts:?} is {value}"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            samples = self.scrape();
            sum = if is_counter(name) {
                &self.last
            } else {
                &samples
            }
            .sum(name, parts);
            sum >= Some(value as f64)
        });
        assert_eq!(sum, Some(value as f64), "{name} {parts:?}");
        samples
    }
}

fn is_counter(name: &str) -> bool {
    let suffixes = ["_total", "_bucket", "_sum", "_count"];
    suffixes.iter().any(|suffix| name.ends_with(suffix))
}

/// Returns the head and the body.
pub fn request(address: &str, method: &str, path: &str) -> (String, String) {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{method} {path} HTTP/1.0\r\nHost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.into(), body.into())
}
