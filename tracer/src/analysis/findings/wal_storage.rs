//! What `commit-flush` says of the filesystem and the block devices under the WAL.

use crate::{
    analysis::summary::{Summary, wal::Wal},
    model::storage::Volume,
    units,
};

/// An overwrite needs a write and a flush. Beyond this, the filesystem adds writes of its own.
const MANY_OPERATIONS: f64 = 3.5;

/// Whether ext4 or XFS would need fewer operations. A mirror's copies and the pieces of a large
/// write are not the filesystem's doing.
pub fn blames_file_system(volume: Option<&Volume>, wal: &Wal) -> bool {
    let is_advised = volume.is_some_and(|volume| ["ext4", "xfs"].contains(&&*volume.file_system));
    // Older captures have only the disks' count.
    !is_advised && wal.file_system_ops_per_sync.or(wal.device_ops_per_sync) > Some(MANY_OPERATIONS)
}

/// The advice for syncs that spent `share` of their time neither at a disk nor waiting for a CPU.
pub fn when_held(volume: Option<&Volume>, share: f64) -> String {
    let share = units::percent(share);
    let layers = volume.map_or(&[][..], Volume::layers);
    let layers = Vec::from_iter(layers.iter().map(ToString::to_string));
    match layers[..] {
        [] => format!("{share} of a sync is spent before the device: look for an I/O limit."),
        _ => format!(
            "{share} of a sync is spent above the disks, which includes {}: look for an I/O \
             limit, and without one try the WAL directly on a disk.",
            layers.join(", ")
        ),
    }
}

/// Says which layer the count of device operations is from, where there are several.
pub fn layers_of_operations(summary: &Summary, wal: &Wal) -> Option<String> {
    let volume = summary.header.storage.wal.as_ref()?;
    let disks = volume.stack.as_ref()?.disks.join(", ");
    let asked = wal.device_ops_per_sync.and(wal.file_system_ops_per_sync)?;
    Some(format!(
        " The device operations are those of {disks}; {} asked for {} in a sync.",
        volume.file_system,
        units::number(asked)
    ))
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Conclusion, commit_flush::RULE, example::*},
        *,
    };
    use crate::model::{
        measure::{CommitKind, Measure, SyncTiming},
        part::Part,
    };

    /// 20 syncs take a second, and the disks do eight operations for each.
    fn conclude(volume: Volume, asked: Option<u64>, at_device_ms: u64) -> Conclusion {
        let each = |amount: u64| moving(20 * amount, timed(20, 0));
        let mut example = (Example::new().second_with(&[(Part::WalSync, SECOND)]))
            .measure(Measure::Commit(CommitKind::Leader), timed(20, 50 * MS))
            .measure(Measure::WalSync(SyncTiming::Alone), timed(20, 50 * MS))
            .time(Measure::SyncAtDevice, at_device_ms * MS)
            .measure(Measure::SyncWrites, each(8));
        if let Some(asked) = asked {
            example = example.measure(Measure::SyncSubmitted, each(asked));
        }
        example.0.header.storage.wal = Some(volume);
        example.conclusion(&RULE).unwrap()
    }

    #[test]
    fn another_filesystem_is_advised_only_for_what_this_one_asked_for() {
        for (file_system, asked, is_blamed) in [
            ("btrfs", Some(4), true),
            ("btrfs", Some(3), false),
            ("btrfs", None, true),
            ("ext4", Some(8), false),
            ("xfs", None, false),
        ] {
            let advice = conclude(mirror(file_system), asked, 1000).advice;
            assert_eq!(
                advice.contains("ext4 or XFS"),
                is_blamed,
                "{file_system} {asked:?}"
            );
        }
    }

    #[test]
    fn layers_are_named_only_where_there_are_some() {
        let [stacked, plain] = [mirror("xfs"), volume()].map(|volume| conclude(volume, Some(2), 0));
        let words = "those of sda, sdb; xfs asked for 2 in a sync.";
        assert!(
            stacked.observation.contains(words),
            "{}",
            stacked.observation
        );
        assert!(stacked.advice.contains("includes md0 (md raid1):"));
        assert!(!plain.observation.contains("asked") && plain.advice.contains("before the device"));
    }
}
