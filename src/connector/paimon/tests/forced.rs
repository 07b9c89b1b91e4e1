//! The compactions that make a commit's rows show: their watermarks, their cost and their files.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use paimon::spec::CommitKind;

use super::*;
use crate::connector::paimon::log::{Change, Ledger};

const LOOKUP: (&str, &str) = ("changelog-producer", "lookup");
const VECTORS: (&str, &str) = ("deletion-vectors.enabled", "true");
const ONE_BUCKET: (&str, &str) = ("bucket", "1");

/// `count` keys from zero, `step` apart, with a value that compresses badly.
fn many(count: i64, step: i64, tag: &str) -> String {
    format!(
        "SELECT value * {step}, '{tag}' || CAST(value * 2654435761 % 1000003 AS VARCHAR)
         FROM generate_series(0, {count} - 1)"
    )
}

impl Fixture {
    /// Commits rows, and leaves them at level 0.
    async fn append(&self, sql: &str) {
        let table = self.table().await.tuned(&to_options(&[WRITE_ONLY])).unwrap();
        let mut sink = table.sink(None).await.unwrap();
        self.write(&mut sink, sql).await;
        finish(&mut sink).await.unwrap();
    }

    /// Makes a snapshot with no rows, as of a writer whose rows so far are complete up to `ms`.
    async fn raise_watermark(&self, ms: i64) {
        let (handle, mut ledger) = (self.table().await.handle, Ledger::default());
        ledger.catch_up(&handle).await.unwrap();
        let change =
            Change { watermark_ms: Some(ms), ..Change::new(CommitKind::APPEND, "other", ms) };
        assert!(change.publish(&handle, &mut ledger).await.unwrap());
    }

    async fn snapshots(&self) -> Vec<String> {
        let sql =
            "SELECT commit_kind, changelog_record_count, watermark FROM t ORDER BY snapshot_id";
        self.query_of("t$snapshots", sql).await
    }
}

#[tokio::test]
async fn the_watermark_waits_for_the_full_compaction_with_its_changes() {
    let options =
        [("changelog-producer", "full-compaction"), ("full-compaction.delta-commits", "3")];
    let fixture = Fixture::with(&pairs(&["k"], &options)).await;
    let mut sink = fixture.resumed("job", None).await.unwrap();
    for number in 1..=4 {
        fixture.write(&mut sink, &format!("VALUES (1, 'v{number}')")).await;
        let pending = sink.prepare(number).await.unwrap();
        sink.commit(pending).await.unwrap();
        if number != 3 {
            fixture.raise_watermark(number as i64 * 10).await;
        }
    }
    sink.confirm().await.unwrap();
    let mut snapshots = fixture.snapshots().await;
    snapshots.dedup();
    assert_eq!(snapshots, ["APPEND NULL NULL", "COMPACT 1 20", "APPEND NULL 20", "COMPACT 2 40"]);
}

#[tokio::test]
async fn the_watermark_waits_for_the_last_partition() {
    let fixture = Fixture::with(&partitioned(&["p", "k"], &[LOOKUP, WRITE_ONLY])).await;
    fixture.insert("VALUES ('x', 1, 'a'), ('y', 1, 'a')").await;
    fixture.raise_watermark(10).await;
    for partition in ["x", "y"] {
        let value: ArrayRef = Arc::new(StringViewArray::from(vec![partition]));
        let values = vec![("p".to_owned(), value)];
        fixture.table().await.compact(&[values], Effort::Needed).await.unwrap();
    }
    assert_eq!(fixture.snapshots().await[2..], ["COMPACT 1 NULL", "COMPACT 1 10"]);
}

#[tokio::test]
async fn a_small_commit_neither_rewrites_nor_rereads_a_large_table() {
    for option in [LOOKUP, VECTORS] {
        let fixture = Fixture::with(&pairs(&["k"], &[option, ONE_BUCKET])).await;
        fixture.insert(&many(30_000, 1, "old")).await;
        let [large] = &fixture.live_files().await[..] else { panic!("there should be one file") };
        let large =
            fixture.files().into_iter().find(|it| it.ends_with(large.rsplit('/').next().unwrap()));
        let (large, aside) = (large.unwrap(), fixture.folder.path().join("aside"));

        let mut sink = fixture.resumed("job", None).await.unwrap();
        for number in 1..=6 {
            fixture.write(&mut sink, &many(4, 9_000 + number, "new")).await;
            let pending = sink.prepare(number as u64).await.unwrap();
            sink.commit(pending).await.unwrap();
            if number == 1 {
                std::fs::rename(&large, &aside).unwrap();
            }
        }
        sink.finish().await;
        std::fs::rename(&aside, &large).unwrap();
        let counts = "SELECT COUNT(*), COUNT(*) FILTER (WHERE v LIKE 'new%') FROM t";
        assert_eq!(fixture.query(counts).await, ["30000 19"]);
        if option == LOOKUP {
            assert_eq!(fixture.snapshots().await.last().unwrap(), "COMPACT 8 NULL");
        }
    }
}

#[tokio::test]
async fn many_uncompacted_files_of_several_batches_are_merged_in_passes() {
    let options = [
        LOOKUP,
        ONE_BUCKET,
        ("merge-engine", "aggregation"),
        ("fields.n.aggregate-function", "sum"),
    ];
    let columns = [("k", SqlType::BigInt), ("n", SqlType::BigInt)];
    let fixture = Fixture::with(&spec(&columns, &["k"], &options)).await;
    let ones = |last, step| format!("SELECT value, 1 FROM generate_series(0, {last}, {step})");
    fixture.insert(&ones(59_999, 2)).await;
    for step in [3, 5].into_iter().chain([30_000; 66]) {
        fixture.append(&ones(59_999, step)).await;
    }
    let totals = "SELECT COUNT(*), SUM(n), MAX(n) FROM t";
    assert_eq!(fixture.query(totals).await, ["44000 62132 69"]);
    fixture.insert("VALUES (-1, 1)").await;
    assert_eq!(fixture.query(totals).await, ["44001 62133 69"]);
    assert!(fixture.query_of("t$files", "SELECT * FROM t WHERE level = 0").await.is_empty());
}

#[tokio::test]
async fn expiry_removes_old_vectors_and_changelogs_and_spares_the_live_ones() {
    let fixture = Fixture::with(&pairs(&["k"], &[LOOKUP, VECTORS, ONE_BUCKET])).await;
    let named = |start: &str| {
        let names = fixture.files().into_iter().map(|it| it.file_name().unwrap().to_owned());
        let is_it = |name: &str| name.starts_with(start) && !name.contains("manifest");
        names.filter(|name| is_it(name.to_str().unwrap())).count()
    };
    fixture.insert(&many(5000, 1, "old")).await;
    for key in 1..=3 {
        fixture.insert(&format!("VALUES ({key}, 'new')")).await;
    }
    assert_eq!((named("index-"), named("changelog-")), (3, 4));
    assert_eq!(fixture.remove_orphans().await, 0);
    fixture.expire().await;
    assert_eq!((named("index-"), named("changelog-"), fixture.remove_orphans().await), (1, 1, 0));
    assert_eq!(fixture.query("SELECT COUNT(*) FROM t WHERE v = 'new' OR k < 5").await, ["5"]);

    fixture.compact().await;
    fixture.expire().await;
    assert_eq!((named("index-"), named("changelog-"), fixture.remove_orphans().await), (0, 0, 0));
    assert_eq!(fixture.query("SELECT COUNT(*), SUM(k) FROM t").await, ["5000 12497500"]);
}

#[tokio::test]
async fn an_overwrite_shows_in_its_own_snapshot_and_has_no_changelog() {
    let small = ("write-buffer-size", "1 kb");
    let fixture = Fixture::with(&pairs(&["k"], &[LOOKUP, VECTORS, ONE_BUCKET, small])).await;
    fixture.insert(&many(5000, 1, "old")).await;
    fixture.insert("VALUES (1, 'replaced')").await;
    let mut sink = fixture.table().await.sink(Some(&Default::default())).await.unwrap();
    for tag in ["first", "second"] {
        fixture.write(&mut sink, &many(200, 1, tag)).await;
    }
    finish(&mut sink).await.unwrap();
    assert_eq!(fixture.snapshots().await.last().unwrap(), "OVERWRITE NULL NULL");
    assert_eq!(fixture.query("SELECT COUNT(*), MIN(v) > 'second' FROM t").await, ["200 true"]);
    assert_eq!(fixture.remove_orphans().await, 0);
}

#[tokio::test]
async fn a_damaged_vector_is_named_and_the_commit_shows_once_it_is_mended() {
    let fixture = Fixture::with(&pairs(&["k"], &[VECTORS, ONE_BUCKET])).await;
    fixture.insert(&many(5000, 1, "old")).await;
    fixture.insert("VALUES (1, 'new')").await;
    let [index] = &files_under(&fixture.table_path().join("index"))[..] else { panic!() };
    let whole = std::fs::read(index).unwrap();
    std::fs::write(index, &whole[..whole.len() - 1]).unwrap();
    let mut sink = fixture.sink().await;
    fixture.write(&mut sink, "VALUES (2, 'new')").await;
    let message = failure(finish(&mut sink).await);
    assert!(
        message.contains("committed, but not compacted") && message.contains("is damaged"),
        "{message}"
    );
    sink.abort().await;

    std::fs::write(index, whole).unwrap();
    fixture.insert("VALUES (3, 'new')").await;
    assert_eq!(fixture.query("SELECT k FROM t WHERE v = 'new' ORDER BY k").await, ["1", "2", "3"]);
}
