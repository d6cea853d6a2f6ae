//! The keys `variants` and `comparisons`, which `diff` and `experiment` share.

use serde_json::{Map, Value, json};

use crate::{
    analysis::comparison::{Comparison, Explanation, Ratio, Verdicts, typical},
    model::part::Part,
    output::escape,
};

pub fn variants(verdicts: &Verdicts) -> Vec<Value> {
    let entries = verdicts.variants.iter().map(|variant| {
        let log = variant.log.as_ref();
        let setting =
            |(name, value): &(String, String)| (escape::line(name), escape::line(value).into());
        json!({
            "variant": escape::line(&variant.label),
            "settings": log.map(|log| Map::from_iter(log.settings.iter().map(setting))),
            "time_ns": typical(variant.times_ns(verdicts.basis)),
            "untraced_ns": log.map(|_| Vec::from_iter(variant.untraced_ns.values())),
            "traced_ns": Vec::from_iter(variant.traced_ns.values()),
            "tracing_ratio": variant.tracing_ratio(),
            "runs": log.map(|log| &log.runs),
        })
    });
    entries.collect()
}

pub fn comparisons(verdicts: &Verdicts) -> Vec<Value> {
    let entry = |comparison: &Comparison| {
        let explanation = comparison.explanation.as_ref();
        let whole = |amount: f64| amount.round() as i64;
        let parts = |explanation: &Explanation| {
            Map::from_iter(Part::ALL.map(|part| {
                let found = explanation.parts.iter().find(|entry| entry.0 == part);
                (
                    part.key().into(),
                    json!(found.map(|entry| whole(entry.1.amount()))),
                )
            }))
        };
        let syscalls = |explanation: &Explanation| {
            let counts = explanation.syscalls.iter();
            Map::from_iter(
                counts.map(|(name, count)| (escape::line(&name.0), json!(count.amount()))),
            )
        };
        let mut entry = ratio(comparison.result);
        entry["variant"] = json!(escape::line(&comparison.variant));
        entry["baseline"] = json!(escape::line(&comparison.baseline));
        entry["summary"] = json!(escape::line(&verdicts.sentences(comparison).join(" ")));
        entry["rounds_needed"] = json!(comparison.rounds_needed);
        entry["traced"] = json!(comparison.traced.map(ratio));
        entry["tracing_disagrees"] = json!(comparison.tracing_disagrees);
        entry["wall_change_ns"] = json!(explanation.map(|found| whole(found.wall.amount())));
        entry["parts_change_ns"] = json!(explanation.map(parts));
        entry["run_queue_change_ns"] =
            json!(explanation.and_then(|found| Some(whole(found.run_queue?.amount()))));
        entry["syscalls_change"] = json!(explanation.map(syscalls));
        entry
    };
    verdicts.comparisons.iter().map(entry).collect()
}

fn ratio(found: Ratio) -> Value {
    let (low, high) = found.interval.unzip();
    json!({ "verdict": found.verdict, "ratio": found.ratio, "ratio_low": low, "ratio_high": high })
}
