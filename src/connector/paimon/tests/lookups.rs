//! A lookup in a table that changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, StringArray};
use windrow_udtf::{Change, Lookup, LookupFunction, LookupSource};

use super::*;
use crate::connector::paimon::read;

/// Looks the table up by its column `v`, as a join does.
struct Join {
    function: Box<dyn LookupFunction>,
    rows: Option<RecordBatch>,
}

impl Join {
    async fn new(fixture: &Fixture) -> Self {
        let (handle, state) = (fixture.table().await.handle, SessionContext::new().state());
        let hints = to_options(&[("continuous.discovery-interval", "10 ms")]);
        let table = read::dimension(&handle, hints, &state).unwrap();
        Self { function: table.open(Lookup::new(vec![0, 1], vec![1], true)).unwrap(), rows: None }
    }

    /// Waits until the rows with `value` are the `expected` ones.
    async fn finds(&mut self, value: &str, expected: &[&str]) {
        let keys: ArrayRef = Arc::new(StringArray::from(vec![value]));
        let (began, ending) = (std::time::Instant::now(), format!(" {value}"));
        loop {
            let rows = self.function.find(std::slice::from_ref(&keys)).await.unwrap();
            self.rows = rows.or(self.rows.take());
            let mut found = lines(self.rows.as_slice());
            found.retain(|line| line.ends_with(&ending));
            found.sort();
            if found == expected {
                return;
            }
            assert!(began.elapsed().as_secs() < 60, "{found:?}");
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }
}

impl Fixture {
    fn remove_data_files(&self) {
        let is_data = |file: &PathBuf| file.extension().is_some_and(|it| it == "parquet");
        self.files().into_iter().filter(is_data).for_each(|it| std::fs::remove_file(it).unwrap());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_reads_only_what_is_new() {
    for (key, count) in [(&["k"][..], 10), (&["k"], 70_000), (&[], 10), (&[], 70_000)] {
        let mut options = vec![WRITE_ONLY];
        options.extend(key.first().map(|_| ("bucket", "2")));
        let fixture = Fixture::with(&pairs(key, &options)).await;
        let value = "CASE WHEN value < 4 THEN 'a' ELSE 'z' END";
        fixture.insert(&format!("SELECT value, {value} FROM generate_series(1, {count})")).await;
        let mut join = Join::new(&fixture).await;
        join.finds("a", &["1 a", "2 a", "3 a"]).await;

        fixture.remove_data_files();
        fixture.insert("VALUES (0, 'a'), (2, 'b')").await;
        join.finds("b", &["2 b"]).await;
        if key.is_empty() {
            join.finds("a", &["0 a", "1 a", "2 a", "3 a"]).await;
            continue;
        }
        let (mut sink, rows) =
            (fixture.sink().await, fixture.rows("VALUES (1, 'x')").await.remove(0));
        sink.write_changes(rows, Int8Array::from(vec![Change::Delete as i8])).await.unwrap();
        finish(&mut sink).await.unwrap();
        join.finds("a", &["0 a", "3 a"]).await;
        assert_eq!(join.rows.unwrap().num_rows(), if count == 10 { 10 } else { 2 });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overwrite_and_expired_snapshots_are_read_whole() {
    for key in [&["k"][..], &[]] {
        let fixture = Fixture::with(&pairs(key, &[])).await;
        let mut join = Join::new(&fixture).await;
        join.finds("a", &[]).await;
        fixture.insert("VALUES (1, 'a'), (2, 'a')").await;
        join.finds("a", &["1 a", "2 a"]).await;

        let mut sink = fixture.table().await.sink(Some(&Vec::new())).await.unwrap();
        fixture.write(&mut sink, "VALUES (3, 'a'), (9, 'z'), (8, 'z')").await;
        finish(&mut sink).await.unwrap();
        join.finds("a", &["3 a"]).await;

        fixture.insert("VALUES (4, 'a')").await;
        fixture.insert("VALUES (5, 'a')").await;
        fixture.expire().await;
        join.finds("a", &["3 a", "4 a", "5 a"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_gives_the_rows_that_the_merge_engine_makes() {
    let options = [("merge-engine", "aggregation"), ("fields.v.aggregate-function", "max")];
    let fixture = Fixture::with(&pairs(&["k"], &options)).await;
    fixture.insert("VALUES (1, 'a'), (2, 'c'), (3, 'a')").await;
    let mut join = Join::new(&fixture).await;
    join.finds("a", &["1 a", "3 a"]).await;
    fixture.insert("VALUES (1, 'b'), (2, 'b')").await;
    join.finds("b", &["1 b"]).await;
    join.finds("c", &["2 c"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_dropped_keeps_its_rows_in_the_join() {
    let fixture = Fixture::with(&pairs(&["k"], &[])).await;
    fixture.insert("VALUES (1, 'a')").await;
    let (handle, state) = (fixture.table().await.handle, SessionContext::new().state());
    let table = read::dimension(&handle, to_options(&[]), &state).unwrap();
    let mut reader = table.versions.reader(vec![0, 1], state);
    reader.refresh().await.unwrap();
    std::fs::remove_dir_all(fixture.table_path()).unwrap();
    assert!(failure(reader.refresh().await).contains("dropped"));
}
