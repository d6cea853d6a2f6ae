use std::{collections::BTreeMap, ops::Deref};

use serde_json::{Value, json};

use super::{assert_null, number};

/// A JSON report whose histograms hold all of their rows' calls.
pub struct Report(Value);

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Report {
    pub fn parse(json: &str) -> Self {
        let report = Self(serde_json::from_str(json).unwrap());
        for row in report.attributed().0 {
            if row["max_ns"].is_null() {
                // Only a log can lack the durations of its calls.
                assert_eq!(report["scope"]["imported"], true, "{row}");
            } else {
                let buckets = row["histogram"].as_array().unwrap().iter();
                let count: u64 = buckets.map(|bucket| bucket[1].as_u64().unwrap()).sum();
                assert_eq!(row["count"], count, "{row}");
            }
        }
        report
    }

    /// Checks that nothing was lost or unattributed, and that the sums by process, which are kept
    /// apart from the sums by query, have the same calls and the same time.
    #[track_caller]
    pub fn flawless(self) -> Self {
        let quality = &self["quality"];
        let summary = json!([quality["complete"], quality["unattributed_calls"]]);
        let unattributed = &self["outside_queries"]["unattributed"];
        assert_eq!(summary, json!([true, 0]), "{quality} {unattributed}");
        let processes = self.list("processes").iter();
        let by_process = Rows::in_lists(processes.map(|process| &process["syscalls"]));
        for rows in [self.attributed(), self.totals()] {
            assert_eq!(rows.counts(), by_process.counts());
            assert_eq!(rows.total_ns(), by_process.total_ns());
        }
        self
    }

    /// The rows of every query, and of every kind of call outside queries.
    pub fn attributed(&self) -> Rows<'_> {
        let of_queries = self.list("queries").iter().map(|query| &query["syscalls"]);
        let non_query = self["outside_queries"].as_object().unwrap().values();
        Rows::in_lists(of_queries.chain(non_query))
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().unwrap()
    }

    pub fn totals(&self) -> Rows<'_> {
        Rows::in_lists([&self["totals"]])
    }

    pub fn outside(&self, kind: &str) -> Rows<'_> {
        Rows::in_lists([&self["outside_queries"][kind]])
    }

    pub fn texts(&self) -> Vec<&str> {
        let queries = self.list("queries").iter();
        queries
            .map(|query| query["text"].as_str().unwrap())
            .collect()
    }

    /// The one query whose text contains `part`.
    #[track_caller]
    pub fn query(&self, part: &str) -> &Value {
        let queries = self.list("queries").iter().zip(self.texts());
        let found: Vec<_> = queries.filter(|(_, text)| text.contains(part)).collect();
        assert_eq!(found.len(), 1, "{part:?} in {:#?}", self.texts());
        found[0].0
    }

    #[track_caller]
    pub fn application(&self, name: &str) -> &Value {
        let found = self
            .list("applications")
            .iter()
            .find(|entry| entry["name"] == name);
        found.unwrap_or_else(|| panic!("{name} is not in {}", self["applications"]))
    }

    pub fn rows(&self, part: &str) -> Rows<'_> {
        Rows::in_lists([&self.query(part)["syscalls"]])
    }

    pub fn process(&self, pid: u32) -> Rows<'_> {
        let processes = self
            .list("processes")
            .iter()
            .filter(|process| process["pid"] == pid);
        Rows::in_lists(processes.map(|process| &process["syscalls"]))
    }

    /// Each as its pid and its role.
    pub fn process_names(&self) -> Vec<String> {
        let name =
            |process: &Value| format!("{} {}", process["pid"], process["role"].as_str().unwrap());
        self.list("processes").iter().map(name).collect()
    }

    /// The blocks of tables and indexes that were read for a query, which must have read some.
    #[track_caller]
    pub fn blocks(&self, part: &str) -> u64 {
        let bytes = self.rows(part).relation_reads().sum("bytes");
        assert!(bytes > 0 && bytes.is_multiple_of(8192), "{bytes} bytes");
        bytes / 8192
    }

    #[track_caller]
    pub fn commits_of(&self, role: &str) -> &Value {
        let all = self.list("commits_by_role");
        let found = all.iter().find(|entry| entry["role"] == role);
        found.unwrap_or_else(|| panic!("no {role} in {all:?}"))
    }

    /// The time outside syscalls of all the queries whose text contains `part`.
    pub fn outside_ns(&self, part: &str) -> f64 {
        let queries = self.list("queries").iter().zip(self.texts());
        let found = queries.filter(|(_, text)| text.contains(part));
        found
            .map(|(query, _)| number(&query["budget"]["parts_ns"]["outside_syscalls"]))
            .sum()
    }

    /// Checks that the time for which `heavy` computed is its own or the pipeline row's, and not
    /// that of `light`, which followed it.
    #[track_caller]
    pub fn assert_placed(&self, heavy: &str, light: &str, heavy_ns: f64) {
        let found = [heavy, "[pipelines", light].map(|part| self.outside_ns(part));
        // The server's figure includes the statement's syscalls.
        let is_right = found[0] + found[1] > 0.8 * heavy_ns && found[2] < 0.3 * heavy_ns;
        assert!(is_right, "{found:?} for {heavy_ns} in {}", self["source"]);
    }

    pub fn finding_ids(&self) -> Vec<&str> {
        let findings = self.list("findings").iter();
        findings
            .map(|finding| finding["id"].as_str().unwrap())
            .collect()
    }

    /// The evidence of the first finding with this id.
    #[track_caller]
    pub fn evidence(&self, id: &str) -> &Value {
        &self.finding(id)["evidence"]
    }

    #[track_caller]
    pub fn summary(&self, id: &str) -> &str {
        self.finding(id)["summary"].as_str().unwrap()
    }

    #[track_caller]
    fn finding(&self, id: &str) -> &Value {
        let found = self
            .list("findings")
            .iter()
            .find(|finding| finding["id"] == id);
        let first = &self["queries"][0];
        let figures = json!([first["budget"]["parts_ns"], first["reads"]["device_bytes"]]);
        found.unwrap_or_else(|| panic!("no {id} in {:#}\n{figures}", self["findings"]))
    }

    /// Checks that a finding was looked for, and not made.
    #[track_caller]
    pub fn assert_lacks(&self, id: &str) {
        assert_null(self, "findings_withheld");
        assert!(!self.finding_ids().contains(&id), "{:#}", self["findings"]);
    }

    pub fn notes(&self) -> String {
        self["quality"]["notes"].to_string()
    }
}

#[derive(Clone, Debug)]
pub struct Rows<'a>(pub Vec<&'a Value>);

impl<'a> Rows<'a> {
    pub fn in_lists(lists: impl IntoIterator<Item = &'a Value>) -> Self {
        let lists = lists.into_iter();
        Self(lists.flat_map(|list| list.as_array().unwrap()).collect())
    }

    /// The rows in which `key` has one of the values, which are separated by `|`.
    pub fn with(&self, key: &str, values: &str) -> Self {
        // A wrong key or separator would match no row, and a count of 0 would pass for a result.
        assert!(!values.contains(','), "separate {values:?} with |");
        assert!(self.0.iter().all(|row| row.get(key).is_some()), "no {key}");
        let wanted = |row: &&Value| values.split('|').any(|value| row[key] == value);
        Self(self.0.iter().copied().filter(wanted).collect())
    }

    pub fn syscall(&self, names: &str) -> Self {
        self.with("syscall", names)
    }

    pub fn role(&self, roles: &str) -> Self {
        self.with("role", roles)
    }

    pub fn relation_reads(&self) -> Self {
        self.syscall("pread64|preadv")
            .with("file_class", "relation")
    }

    pub fn sum(&self, key: &str) -> u64 {
        self.0.iter().map(|row| row[key].as_u64().unwrap()).sum()
    }

    /// `None` if a row has no time, as in a log without durations.
    fn total_ns(&self) -> Option<u64> {
        self.0.iter().map(|row| row["total_ns"].as_u64()).sum()
    }

    pub fn count(&self) -> u64 {
        self.sum("count")
    }

    /// Calls by syscall.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for row in &self.0 {
            let name = row["syscall"].as_str().unwrap().to_owned();
            *counts.entry(name).or_default() += row["count"].as_u64().unwrap();
        }
        counts
    }
}
