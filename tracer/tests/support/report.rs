use std::{collections::BTreeMap, ops::Deref};

use serde_json::{Value, json};

/// A JSON report whose parts add up.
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
        let outside = report["outside_queries"].as_object().unwrap().values();
        let of_queries = report.list("queries").iter().map(|it| &it["syscalls"]);
        let charged = Rows::in_lists(of_queries.chain(outside));
        assert_eq!(charged.counts(), report.totals().counts());
        if charged.0.iter().any(|it| it["max_ns"].is_null()) {
            assert_eq!(report["scope"]["imported"], true);
            return report;
        }
        assert_eq!(charged.sum("total_ns"), report.totals().sum("total_ns"));
        for row in &charged.0 {
            let buckets = row["histogram"].as_array().unwrap().iter();
            let count: u64 = buckets.map(|it| it[1].as_u64().unwrap()).sum();
            assert_eq!(row["count"], count, "{row}");
        }
        report
    }

    /// Checks that nothing was lost or unattributed, and that the processes add up too.
    #[track_caller]
    pub fn flawless(self) -> Self {
        let quality = &self["quality"];
        let summary = json!([quality["complete"], quality["unattributed_calls"]]);
        let unattributed = &self["outside_queries"]["unattributed"];
        assert_eq!(summary, json!([true, 0]), "{quality} {unattributed}");
        let processes = self.list("processes").iter().map(|it| &it["syscalls"]);
        assert_eq!(Rows::in_lists(processes).counts(), self.totals().counts());
        self
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().unwrap()
    }

    pub fn totals(&self) -> Rows<'_> {
        Rows::in_lists([&self["totals"]])
    }

    pub fn outside(&self, account: &str) -> Rows<'_> {
        Rows::in_lists([&self["outside_queries"][account]])
    }

    pub fn texts(&self) -> Vec<&str> {
        let queries = self.list("queries").iter();
        queries.map(|it| it["text"].as_str().unwrap()).collect()
    }

    /// The one query whose text contains `part`.
    #[track_caller]
    pub fn query(&self, part: &str) -> &Value {
        let queries = self.list("queries").iter().zip(self.texts());
        let found: Vec<_> = queries.filter(|it| it.1.contains(part)).collect();
        assert_eq!(found.len(), 1, "{part:?} in {:#?}", self.texts());
        found[0].0
    }

    #[track_caller]
    pub fn rows(&self, part: &str) -> Rows<'_> {
        Rows::in_lists([&self.query(part)["syscalls"]])
    }

    pub fn process(&self, pid: u32) -> Rows<'_> {
        let processes = self.list("processes").iter().filter(|it| it["pid"] == pid);
        Rows::in_lists(processes.map(|it| &it["syscalls"]))
    }

    /// Each as its pid and its role.
    pub fn process_names(&self) -> Vec<String> {
        let name = |it: &Value| format!("{} {}", it["pid"], it["role"].as_str().unwrap());
        self.list("processes").iter().map(name).collect()
    }

    /// The blocks of tables and indexes that were read for a query.
    #[track_caller]
    pub fn blocks(&self, part: &str) -> u64 {
        let bytes = self.rows(part).relation_reads().sum("bytes");
        assert_eq!(bytes % 8192, 0);
        bytes / 8192
    }

    pub fn finding_ids(&self) -> Vec<&str> {
        let findings = self.list("findings").iter();
        findings.map(|it| it["id"].as_str().unwrap()).collect()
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
        let found = self.list("findings").iter().find(|it| it["id"] == id);
        let first = &self["queries"][0];
        let figures = json!([first["budget"]["parts_ns"], first["reads"]["device_bytes"]]);
        found.unwrap_or_else(|| panic!("no {id} in {:#}\n{figures}", self["findings"]))
    }

    /// Checks that a finding was looked for, and not made.
    #[track_caller]
    pub fn assert_lacks(&self, id: &str) {
        assert_eq!(self["findings_withheld"], Value::Null);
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
        Self(lists.flat_map(|it| it.as_array().unwrap()).collect())
    }

    /// The rows in which `key` has one of the values, which are separated by `|`.
    pub fn with(&self, key: &str, values: &str) -> Self {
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
