//! Jobs that earlier releases left in `tests/released` go on, and end as if never stopped.

use std::fs;
use std::path::Path;

use crate::sandbox::Sandbox;

#[test]
fn format_1_is_restored() {
    goes_on("checkpoint-1", 1, &["groups", "hops", "over", "sessions", "tumbles", "files"]);
}

#[test]
fn format_1_with_ranks_and_joins_is_restored() {
    goes_on(
        "checkpoint-1-joins",
        2,
        &["tops", "leaders", "firsts", "pairs", "intervals", "unions"],
    );
}

#[test]
fn format_1_with_state_on_disk_is_restored() {
    goes_on("checkpoint-1-spilled", 1, &["groups", "hops", "over", "sessions", "tumbles", "files"]);
}

#[test]
fn format_1_with_percentiles_is_restored() {
    goes_on("checkpoint-1-percentiles", 1, &["frames", "totals", "regrouped", "windows"]);
}

/// The job in `folder` has this many `sources`, which all read the same files.
fn goes_on(folder: &str, sources: usize, tables: &[&str]) {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    let text = |name: &str| fs::read_to_string(released.join("checkpoint-1").join(name)).unwrap();
    let sql = fs::read_to_string(released.join(folder).join("job.sql")).unwrap();
    let (resumed, whole) = (Sandbox::new(), Sandbox::new());
    resumed.copy_in(&released.join(folder).join("disk"), "");
    for name in ["1.csv", "2.csv", "3.csv"] {
        resumed.deliver(name, &text(name));
    }
    let log = resumed.start(&sql, &["--drain"]).until_it_says("going on from").stop("TERM").err;
    let unread = sources * text("3.csv").lines().count();
    assert!(log.contains(&format!("{unread} rows read")), "{log}");

    whole.deliver("all.csv", &(text("1.csv") + &text("2.csv") + &text("3.csv")));
    whole.csv(&sql.replace(", 'source.monitor-interval' = '20 ms'", ""));
    let (ddl, _) = sql.split_once("EXECUTE").unwrap();
    for table in tables {
        let query = format!("{ddl} SELECT * FROM `{table}` ORDER BY ts, k, a, b");
        let expected = whole.csv(&query);
        assert!(expected.lines().count() > 3, "{table}: {expected}");
        assert_eq!(resumed.csv(&query), expected, "{table}");
    }
}
