//! The tree of lock waits in the JSON report.

use serde_json::{Value, json};

use crate::{analysis::summary::Summary, model::locks::TreeEntry, output::escape, units};

pub fn tree(summary: &Summary) -> Option<Value> {
    let tree = summary.lock_waits.worst.as_ref()?;
    let entry = |entry: &TreeEntry| {
        let (session, lock) = (&entry.session, entry.waits_for.as_ref());
        let client = session.client.as_deref().cloned().unwrap_or_default();
        json!({
            "pid": session.pid,
            "depth": entry.depth,
            "state": session.state.to_string(),
            "transaction_age_ns": session.transaction_age_ns,
            "application": client.application.as_deref().map(escape::line),
            "user": client.user.as_deref().map(escape::line),
            "host": client.host.as_deref().map(escape::line),
            "query": session.statement.as_ref().map(|statement| escape::lines(&statement.text)),
            "lock": lock.map(|lock| escape::line(&lock.kind)),
            "lock_mode": lock.map(|lock| lock.mode),
            "lock_object": lock.map(|lock| escape::line(&summary.locked_object(lock))),
            "blocked_by": entry.blocked_by,
        })
    };
    Some(json!({
        "time": units::timestamp(tree.unix_ns),
        "waiting": tree.waiting,
        "sessions": Vec::from_iter(tree.sessions.iter().map(entry)),
    }))
}
