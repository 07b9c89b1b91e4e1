//! The changes that a follower reads of a table with a primary key, against the table's own rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int8Array, Int64Array, StringArray};
use fastrand::Rng;
use futures::TryStreamExt;
use windrow_udtf::{Change, ChangelogMode, Scan};

use super::*;
use crate::connector::paimon::log::Consumer;
use crate::connector::paimon::read;
use crate::connector::paimon::rows::TableView;

const FROM_FIRST: [(&str, &str); 2] = [("scan.mode", "from-snapshot"), ("scan.snapshot-id", "1")];
const COMPLETE: (&str, &str) = ("scan.remove-normalize", "true");
const OVERWRITES: (&str, &str) = ("streaming-read-overwrite", "true");

/// A change, with the snapshot that it is of.
type Followed = (i64, Change, String);

impl Fixture {
    /// All that a follower with `hints` reads of the `columns` until the latest snapshot.
    async fn follow(
        &self,
        columns: &[usize],
        hints: &[(&str, &str)],
    ) -> Result<(ChangelogMode, Vec<Followed>)> {
        let handle = self.table().await.handle;
        let source = read::source(&handle, TableView::Rows, to_options(hints), None)?;
        let scan = Scan::new(columns.to_vec(), Arc::new(source.schema().project(columns)?), 8192);
        let enumerator = source.enumerator(&scan, &SessionContext::new().state())?.unwrap();
        enumerator.finish();
        let split = enumerator.splits(None).try_next().await?.unwrap().remove(0);
        let mut changes = Vec::new();
        for batch in split.read().try_flatten().try_collect::<Vec<_>>().await? {
            let (offsets, kinds) = (batch.offsets.unwrap(), batch.changes);
            for (row, line) in lines(&[batch.rows]).into_iter().enumerate() {
                changes.push((offsets[row] / 2, Change::at(kinds.as_ref(), row), line));
            }
            assert!(changes.last().is_none_or(|last| last.1 != Change::UpdateBefore));
        }
        Ok((source.changelog_mode(), changes))
    }

    /// The same for a table of two columns, as text.
    async fn changes(&self, hints: &[(&str, &str)]) -> Result<String> {
        let changes = self.follow(&[0, 1], hints).await?.1.into_iter();
        Ok(Vec::from_iter(changes.map(|(_, kind, row)| format!("{} {row}", kind.sign())))
            .join(", "))
    }

    async fn overwrite(&self, sql: &str) {
        let mut sink = self.table().await.sink(Some(&Vec::new())).await.unwrap();
        self.write(&mut sink, sql).await;
        finish(&mut sink).await.unwrap();
    }
}

/// Writes a few random rows of `(p, k, s, v)` as one job.
async fn write_some(fixture: &Fixture, rng: &mut Rng, deletes: bool, overwrites: bool) {
    let (count, least) = (rng.usize(1..8), rng.i64(0..12));
    let values = (0..count).map(|_| rng.u8(..8)).map(|it| (it > 0).then_some(f64::from(it) / 10.0));
    let values = Float64Array::from_iter(values);
    let columns: [(_, ArrayRef); 4] = [
        (
            "p",
            Arc::new(StringArray::from_iter_values((0..count).map(|_| ["a", "b"][rng.usize(..2)]))),
        ),
        ("k", Arc::new(Int64Array::from_iter_values((0..count).map(|_| least + rng.i64(0..5))))),
        ("s", Arc::new(Int64Array::from_iter_values((0..count).map(|_| rng.i64(0..4))))),
        ("v", Arc::new(values)),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let partitions = Vec::new();
    let mut sink = fixture.table().await.sink(overwrites.then_some(&partitions)).await.unwrap();
    if deletes && !overwrites {
        let kinds = [Change::Insert, Change::UpdateAfter, Change::Delete];
        let kinds = (0..count).map(|_| kinds[rng.usize(..3)] as i8);
        sink.write_changes(rows, Int8Array::from_iter_values(kinds)).await.unwrap();
    } else {
        sink.write(rows).await.unwrap();
    }
    finish(&mut sink).await.unwrap();
}

/// Applies a change to rows by their key, and checks that it could follow the earlier ones.
fn apply(rows: &mut BTreeMap<String, String>, key: String, mode: ChangelogMode, change: &Followed) {
    let (_, kind, row) = change;
    match (mode, kind.is_retraction()) {
        (ChangelogMode::Upsert, true) => drop(rows.remove(&key)),
        (ChangelogMode::Upsert, false) => drop(rows.insert(key, row.clone())),
        (_, true) => assert_eq!(rows.remove(&key).as_ref(), Some(row), "{change:?}"),
        (_, false) => assert_eq!(rows.insert(key, row.clone()), None, "{change:?}"),
    }
}

async fn follows_random_commits(seed: u64, key: &[&str], options: &[(&str, &str)], deletes: bool) {
    eprintln!("seed {seed}: {key:?} {options:?}");
    let columns = [
        ("p", SqlType::STRING),
        ("k", SqlType::BigInt),
        ("s", SqlType::BigInt),
        ("v", SqlType::Double),
    ];
    let spec = TableSpec { partition_keys: vec!["p".into()], ..spec(&columns, key, options) };
    let (fixture, mut rng, mut states) = (Fixture::with(&spec).await, Rng::with_seed(seed), vec![]);
    let overwrites = key.len() > 1 && seed % 2 == 1;
    for step in 0..18 {
        match step % 9 {
            4 if overwrites => write_some(&fixture, &mut rng, deletes, true).await,
            7 => fixture.compact().await,
            _ => write_some(&fixture, &mut rng, deletes, false).await,
        }
        let id = fixture.table().await.handle.latest_id().await.unwrap();
        states.push((id, fixture.query("SELECT p, k, v FROM t").await));
    }
    let middle = states[5].0.to_string();
    let whole = [("scan.mode", "from-snapshot-full"), ("scan.snapshot-id", &middle)];
    for (start, skipped, removes) in
        [(FROM_FIRST, 0, "true"), (FROM_FIRST, 0, "false"), (whole, 5, "true")]
    {
        let mut hints = [&start[..], &[("scan.remove-normalize", removes)]].concat();
        hints.extend(overwrites.then_some(OVERWRITES));
        let (mode, changes) = fixture.follow(&[0, 1, 3], &hints).await.unwrap();
        let (mut changes, mut rows) = (changes.iter().peekable(), BTreeMap::new());
        for (id, expected) in &states[skipped..] {
            while let Some(change) = changes.next_if(|change| change.0 <= *id) {
                let key = change.2.split(' ').take(2).skip(2 - key.len()).collect();
                apply(&mut rows, key, mode, change);
            }
            let (mut found, mut expected) =
                (Vec::from_iter(rows.values().cloned()), expected.clone());
            found.sort();
            expected.sort();
            assert_eq!(found, expected, "snapshot {id}, {hints:?}");
        }
    }
}

/// `WINDROW_SEEDS=20` tries more.
#[tokio::test(flavor = "multi_thread")]
async fn the_changes_add_up_to_each_snapshot() {
    let (fixed, dynamic) = (("bucket", "2"), ("dynamic-bucket.target-row-num", "4"));
    let sum = [fixed, ("merge-engine", "aggregation"), ("fields.v.aggregate-function", "sum")];
    let (lookup, vectors) =
        (("changelog-producer", "lookup"), ("deletion-vectors.enabled", "true"));
    let tables: &[(&[_], &[_], bool)] = &[
        (&["p", "k"], &[fixed], true),
        (&["p", "k"], &[dynamic, ("changelog-producer", "input")], true),
        (&["p", "k"], &[fixed, ("sequence.field", "s")], true),
        (&["p", "k"], &[fixed, ("merge-engine", "partial-update")], false),
        (&["p", "k"], &sum, true),
        (&["p", "k"], &[&sum[..], &[lookup]].concat(), true),
        (&["p", "k"], &[fixed, ("changelog-producer", "full-compaction")], true),
        (&["p", "k"], &[fixed, vectors], true),
        (&["p", "k"], &[dynamic, vectors, ("sequence.field", "s")], true),
        (&["p", "k"], &[fixed, lookup, ("merge-engine", "first-row")], false),
        (&["k"], &[dynamic], false),
    ];
    for seed in 0..std::env::var("WINDROW_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        for (key, options, deletes) in tables {
            follows_random_commits(seed, key, options, *deletes).await;
        }
    }
}

#[tokio::test]
async fn a_snapshot_gives_the_same_changes_after_an_option_is_altered() {
    let fixture = Fixture::with(&pairs(&["k"], &[("changelog-producer", "lookup")])).await;
    fixture.insert("VALUES (1, 'a')").await;
    fixture.insert("VALUES (1, 'a')").await;
    fixture.alter("changelog-producer.row-deduplicate", "true");
    fixture.insert("VALUES (1, 'a')").await;
    assert_eq!(fixture.changes(&FROM_FIRST).await.unwrap(), "+I 1 a, -U 1 a, +U 1 a");
}

#[tokio::test]
async fn a_job_keeps_rows_only_where_flink_does() {
    use ChangelogMode::{Complete, Upsert};
    let input = ("changelog-producer", "input");
    let cases: [(&[_], &[_], _); 8] = [
        (&[], &[], Upsert),
        (&[], &[COMPLETE], Complete),
        (&[COMPLETE], &[], Complete),
        (&[OVERWRITES], &[], Complete),
        (&[], &[("consumer-id", "c")], Complete),
        (&[("sequence.field", "v")], &[], Complete),
        (&[input], &[], Complete),
        (&[input], &[("scan.remove-normalize", "false")], Upsert),
    ];
    for (options, hints, expected) in cases {
        let fixture = Fixture::with(&pairs(&["k"], options)).await;
        assert_eq!(fixture.follow(&[0], hints).await.unwrap().0, expected, "{options:?} {hints:?}");
    }
}

#[tokio::test]
async fn a_commit_reads_only_the_files_that_may_have_its_keys() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1"), WRITE_ONLY])).await;
    fixture.insert("VALUES (10, 'a'), (19, 'a')").await;
    let apart = fixture.live_files().await.remove(0);
    fixture.insert("SELECT value, 'a' FROM generate_series(100, 50099)").await;
    fixture.insert("VALUES (1, 'b'), (100, 'b'), (30000, 'a'), (60000, 'b')").await;
    let name = apart.rsplit('/').next().unwrap();
    std::fs::remove_file(fixture.files().iter().find(|it| it.ends_with(name)).unwrap()).unwrap();

    let third = [("scan.mode", "from-snapshot"), ("scan.snapshot-id", "3"), COMPLETE];
    let expected = "+I 1 b, -U 100 a, +U 100 b, -U 30000 a, +U 30000 a, +I 60000 b";
    assert_eq!(fixture.changes(&third).await.unwrap(), expected);
}

#[tokio::test]
async fn a_large_commit_gives_each_key_once_and_in_order() {
    for options in [&[("bucket", "1")][..], &[("bucket", "1"), ("sequence.field", "v")]] {
        let fixture = Fixture::with(&pairs(&["k"], options)).await;
        fixture.insert("SELECT value * 2, 'a' FROM generate_series(1, 10000)").await;
        fixture.insert("SELECT value * 3, 'b' FROM generate_series(1, 10000)").await;
        let changes = |k: i64| match k % 2 == 0 && k <= 20_000 {
            true => format!("-U {k} a, +U {k} b"),
            false => format!("+I {k} b"),
        };
        let second = [("scan.mode", "from-snapshot"), ("scan.snapshot-id", "2"), COMPLETE];
        let expected = Vec::from_iter((1..=10_000).map(|it| changes(it * 3))).join(", ");
        assert!(fixture.changes(&second).await.unwrap() == expected, "{options:?}");
    }
}

#[tokio::test]
async fn an_overwrite_is_read_or_passed_over_and_no_unknown_row_is_taken_back() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1")])).await;
    fixture.insert("VALUES (1, 'a'), (2, 'a'), (3, 'a')").await;
    fixture.overwrite("VALUES (1, 'a'), (2, 'b'), (4, 'b')").await;
    fixture.insert("VALUES (5, 'c')").await;
    let with = |hints: &[(&'static str, &'static str)]| [&FROM_FIRST[..], hints].concat();
    let first = "+I 1 a, +I 2 a, +I 3 a";
    let read = format!("{first}, -U 2 a, +U 2 b, -D 3 a, +I 4 b, +I 5 c");
    assert_eq!(fixture.changes(&with(&[OVERWRITES])).await.unwrap(), read);
    assert_eq!(fixture.changes(&with(&[COMPLETE])).await.unwrap(), format!("{first}, +I 5 c"));

    fixture.insert("VALUES (2, 'c')").await;
    assert_eq!(fixture.changes(&with(&[])).await.unwrap(), format!("{first}, +I 5 c, +I 2 c"));
    let error = failure(fixture.changes(&with(&[COMPLETE])).await);
    assert!(error.contains("passed over the overwrite in snapshot 2"), "{error}");
    let goes_on = with(&[COMPLETE, ("windrow.on-data-loss", "continue")]);
    assert!(fixture.changes(&goes_on).await.unwrap().ends_with("-U 2 b, +U 2 c"));
}

#[tokio::test]
async fn other_buckets_change_no_row() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1")])).await;
    let rows = "VALUES (1, 'a'), (2, 'a'), (3, 'a'), (4, NULL)";
    fixture.insert(rows).await;
    fixture.alter("bucket", "3");
    fixture.overwrite(rows).await;
    fixture.insert("VALUES (3, 'b')").await;
    for hint in [OVERWRITES, COMPLETE] {
        let changes = fixture.changes(&[&FROM_FIRST[..], &[hint]].concat()).await.unwrap();
        assert_eq!(changes, "+I 1 a, +I 2 a, +I 3 a, +I 4 NULL, -U 3 a, +U 3 b");
    }
}

#[tokio::test]
async fn an_append_table_gives_the_rows_of_an_overwrite_if_it_is_asked_to() {
    let option = ("streaming-read-append-overwrite", "true");
    let fixture = Fixture::with(&pairs(&[], &[option])).await;
    fixture.insert("VALUES (1, 'a')").await;
    fixture.overwrite("VALUES (2, 'b')").await;
    assert_eq!(fixture.changes(&FROM_FIRST).await.unwrap(), "+I 1 a, +I 2 b");
    let hints = [&FROM_FIRST[..], &[(option.0, "false"), OVERWRITES]].concat();
    assert_eq!(fixture.changes(&hints).await.unwrap(), "+I 1 a");
}

#[tokio::test]
async fn an_overwrite_whose_old_rows_have_expired_is_a_loss() {
    let fixture = Fixture::with(&pairs(&["k"], &[OVERWRITES])).await;
    fixture.insert("VALUES (1, 'a')").await;
    fixture.overwrite("VALUES (2, 'b')").await;
    fixture.expire().await;
    let error = failure(fixture.changes(&[FROM_FIRST[0], ("scan.snapshot-id", "2")]).await);
    assert!(error.contains("the rows that snapshot 2 has replaced have expired"), "{error}");
}

#[tokio::test]
async fn another_engines_consumer_is_taken_over_only_after_a_compaction() {
    let options = [("bucket", "1"), ("changelog-producer", "lookup")];
    let fixture = Fixture::with(&pairs(&["k"], &options)).await;
    fixture.insert("VALUES (1, 'a')").await;
    fixture.insert("VALUES (1, 'b')").await;
    let handle = fixture.table().await.handle;
    let from = async |ids: &[&str], next_snapshot| {
        for id in ids {
            let consumer = Consumer { next_snapshot, ..Consumer::default() };
            handle.put_consumer(id, &consumer).await.unwrap();
        }
        fixture.changes(&[("consumer-id", "c")]).await
    };
    assert!(failure(from(&["c"], 2).await).contains("another engine left the consumer `c`"));
    assert_eq!(from(&["c"], 3).await.unwrap(), "-U 1 a, +U 1 b");
    assert_eq!(from(&["c", "windrow-c"], 2).await.unwrap(), "-U 1 a, +U 1 b");
}
