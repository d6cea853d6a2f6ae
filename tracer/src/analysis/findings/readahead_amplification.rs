//! The kernel fetched far more from storage than the query asked for.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule, Severity};
use crate::{
    analysis::{coverage::Need, summary::files},
    units,
};

pub const RULE: Rule = Rule {
    id: "readahead-amplification",
    needs: &[Need::EveryRead, Need::DeviceBytes],
    find: Find::InQuery(find),
    ..Rule::DEFAULT
};

const AMPLIFIED: f64 = 2.0;

/// One window of read-ahead past the end of a short scan is no waste to speak of.
const FEWEST_EXTRA_BYTES: u64 = 4 << 20;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let reads = case.reads()?;
    let (factor, device_bytes) = (reads.device_ratio()?, reads.all.device_bytes?);
    if factor < AMPLIFIED || device_bytes - reads.bytes < FEWEST_EXTRA_BYTES {
        return None;
    }
    let busiest = files::of(case.summary, case.query).into_iter().next();
    let volume = busiest.and_then(|file| case.summary.header.storage.under(&file.path));
    let read_ahead_kb = volume.and_then(|volume| volume.read_ahead_kb);
    let device = volume
        .and_then(|volume| volume.device.as_deref())
        .unwrap_or("Its storage");
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::warning_if(case.reads_are_capped),
        observation: format!(
            "This {noun} asked for {} and the kernel fetched {}, {} times as much.{}",
            units::bytes(reads.bytes),
            units::bytes(device_bytes),
            units::number(factor),
            read_ahead_kb.map_or(String::new(), |kb| format!(
                " {device} has read_ahead_kb={kb}."
            )),
        ),
        advice: match read_ahead_kb {
            Some(0) => {
                "Read-ahead is off, so look at the filesystem's block or extent size.".into()
            }
            _ if !case.reads_are_capped => {
                "A smaller read-ahead would fetch less, but saves time only on storage that is at its limit.".into()
            }
            _ => format!(
                "Unless later queries use the rest, try read_ahead_kb={}, and check that \
                 sequential scans stay fast.",
                read_ahead_kb.map_or(128, |kb| (kb / 4).min(256))
            ),
        },
        evidence: json!({
            "requested_bytes": reads.bytes,
            "device_bytes": device_bytes,
            "read_ahead_kb": read_ahead_kb,
        }),
        stake_ns: match case.reads_are_capped {
 true => (case.fetch_ns() as f64 * (1.0 - 1.0 / factor)) as u64,
 false => 0,
},
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn it_takes_twice_the_bytes_and_4_mb_more() {
        let fires = |reads, blocks_fetched| {
            let example = Example::new()
                .reads(SCATTERED, reads)
                .fetched(blocks_fetched * BLOCK);
            example.conclusion(&RULE).is_some()
        };
        assert!(fires(1000, 2000) && !fires(1000, 1999));
        assert!(fires(100, 612) && !fires(100, 611));
        assert!(!fires(99, 2000));
    }
}
