//! The WAL on dm-crypt, LVM and md RAID, as `init.sh` stacks them.

use serde_json::json;

use crate::{
    counts::{FLUSHES, WRITES, rise},
    guest::{output, report},
    support::{assert_near, number},
};

const DISKS: [&str; 2] = ["nvme0n3", "nvme0n2"];

#[test]
fn every_layer_is_named() {
    output("stack", 0);
    let report = report("stacked");
    let storage = &report["server"]["storage"];
    let expected = json!({
        "layers": [
            {"device": "dm-1", "kind": "dm-crypt", "name": "secret"},
            {"device": "dm-0", "kind": "LVM", "name": "vg-wal"},
            {"device": "md0", "kind": "md raid1", "name": null},
            {"device": "md1", "kind": "md linear", "name": null},
        ],
        "disks": DISKS,
        "reads_counted_on": DISKS,
        "writes_counted_on": ["md0"],
    });
    assert_eq!(storage["wal"]["stack"], expected);
    assert_eq!(storage["wal"]["device"], "dm-1");
    assert!(storage["data"]["stack"].is_null());

    let text = Vec::from_iter(output("stacked-text", 0).split_whitespace()).join(" ");
    for words in [
        "ext4 on dm-1 (dm-crypt secret), over dm-0 (LVM vg-wal), over md0 (md raid1)",
        "md0 is limited to 12 writes a second",
        "summed over nvme0n3, nvme0n2",
        "writes and flushes that ext4 asked for: ",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    println!("{}", output("stacked-text", 0));
}

#[test]
fn the_disks_operations_are_counted_apart_from_the_filesystems() {
    let report = report("stacked").flawless();
    let wal = &report["wal"];
    assert_near(number(&wal["syncs"]["count"]), 37.0, 0.1);
    assert_near(number(&wal["file_system_ops_per_sync"]), 2.0, 0.1);

    let rise = |disk: &str, column| rise(disk, column) as f64;
    let flushes = DISKS.map(|disk| rise(disk, FLUSHES));
    // A disk counts a request that only asks for a flush among its writes.
    let writes = DISKS.map(|disk| rise(disk, WRITES) - rise(disk, FLUSHES));
    // The first disk does split each write.
    assert_near(writes[0], 2.0 * writes[1], 0.1);
    assert_near(number(&wal["device_writes"]), writes.iter().sum(), 0.1);
    assert_near(number(&wal["device_flushes"]), flushes.iter().sum(), 0.1);
    assert!(number(&wal["at_device_ns"]) > 0.0, "{wal}");
}

#[test]
fn ext4_is_not_blamed_for_a_mirrors_writes() {
    let report = report("stacked");
    let evidence = report.evidence("commit-flush");
    assert!(number(&evidence["device_ops_per_sync"]) > 4.5);
    assert_near(number(&evidence["file_system_ops_per_sync"]), 2.0, 0.1);
    assert!(!report["findings"].to_string().contains("ext4 or XFS"));
}

#[test]
fn a_limit_on_the_mirror_is_compared_with_the_mirrors_rate() {
    let report = report("stacked");
    let evidence = report.evidence("iops-ceiling");
    let found = ["source", "counted_on", "ops_per_second"].map(|key| &evidence[key]);
    assert_eq!(json!(found), json!(["cgroup", ["md0"], 12.0]));
    assert_near(number(&evidence["measured_ops_per_second"]), 12.0, 0.2);
    // Each sync is a write and a flush.
    assert_near(number(&evidence["syncs_per_second"]), 6.0, 0.25);
}
