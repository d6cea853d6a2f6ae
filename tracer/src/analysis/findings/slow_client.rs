//! The backend waited for its client in the middle of a statement.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule};
use crate::{
    analysis::coverage::Need,
    model::{calls::FileClass, part::Part},
    units,
};

pub const RULE: Rule = Rule {
    id: "slow-client",
    needs: &[Need::ServerState, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Client],
    apart_by: Some("wait_event"),
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.2;
const SLOW_NS: u64 = 10_000_000;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (event, waits) = case.longest(|row| {
        let event = row.wait_event.as_ref().filter(|_| row.syscall.polls())?;
        (event.is("Client:ClientWrite") || event.is("Client:ClientRead")).then_some(event)
    })?;
    let wait_ns = case.net_of(Part::Client, waits.time_ns);
    case.notable_share(wait_ns, NOTABLE)?;
    let is_sending = event.is("Client:ClientWrite");
    let moved = case.spent(|row| {
        row.file_class == Some(FileClass::Socket) && row.syscall.writes() == is_sending
    });
    let (size, bytes) = (case.size(wait_ns), units::bytes(moved.bytes));
    let (observation, advice) = match is_sending {
        true => (
            format!(
                "Waiting for the client to take its rows took {size}. The backend sent {bytes}, and had to wait whenever the socket was full."
            ),
            "The server is not the limit. Return fewer rows or columns, or look at the client and the network.",
        ),
        false => (
            format!(
                "Waiting for the client to send its data took {size}. The backend received {bytes}, and had nothing to do in between."
            ),
            "The server is not the limit. Look at what produces the data, and at the network.",
        ),
    };
    Some(Conclusion {
        severity: case.warning_from(SLOW_NS, wait_ns),
        observation,
        advice: advice.into(),
        evidence: json!({ "wait_ns": wait_ns, "wait_event": event.0, "bytes": moved.bytes }),
        stake_ns: wait_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Severity, example::*},
        *,
    };

    #[test]
    fn it_takes_a_fifth_of_the_time_in_waits_and_warns_at_10_ms_a_trip() {
        let severity = |call, ms, trips| {
            let example = Example::new()
                .second_with(&[(Part::Client, ms * MS)])
                .trips(trips);
            example.in_calls(call, None, 10, ms * MS).severity(&RULE)
        };
        for wait in [
            "epoll_wait Client:ClientWrite",
            "epoll_pwait Client:ClientRead",
        ] {
            assert_eq!(severity(wait, 200, 20), Some(Severity::Warning));
            assert_eq!(severity(wait, 200, 21), Some(Severity::Info));
            assert_eq!(severity(wait, 199, 1), None);
        }
        assert_eq!(severity("sendto", 900, 1), None);
    }
}
