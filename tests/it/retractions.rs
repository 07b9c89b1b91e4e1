//! A retraction finds its row, even if a column would now be computed otherwise.

use std::time::Duration;

use windrow::Rows;

use crate::live::{LiveTable, RunningInsert, next_lines, rows_of, session};

const COUNTS: &str = "SELECT k, COUNT(*) AS n, CURRENT_TIMESTAMP AS at_time FROM live GROUP BY k";

/// The rows that a changelog has left so far.
#[derive(Default)]
struct Table(Vec<String>);

impl Table {
    /// Applies changes until a row begins with `wanted`. Each retraction must equal a row.
    async fn follow(&mut self, rows: &mut Rows, wanted: &str) {
        while !self.0.iter().any(|row| row.starts_with(wanted)) {
            for line in next_lines(rows).await {
                let (op, row) = line.split_once(',').unwrap();
                if op.starts_with('+') {
                    self.0.push(row.to_owned());
                } else {
                    let at = self.0.iter().position(|it| it == row);
                    self.0.remove(at.unwrap_or_else(|| panic!("{line} is not in {:?}", self.0)));
                }
            }
        }
    }

    /// The first two columns of each row.
    fn pairs(&self) -> String {
        let mut pairs = Vec::from_iter(
            self.0.iter().map(|row| Vec::from_iter(row.split(',').take(2)).join(" ")),
        );
        pairs.sort();
        pairs.join(", ")
    }
}

/// Counts `a` four times, each at another time, and then `b`.
async fn after_four_updates(query: &str) -> String {
    let ((mut session, _warehouse), mut table) = (session(), Table::default());
    let live = LiveTable::register(&mut session, "live");
    let mut rows = session.sql(query).await.unwrap();
    for (key, wanted) in [("a", "a,1"), ("a", "a,2"), ("a", "a,3"), ("a", "a,4"), ("b", "b,1")] {
        live.send(&[(0, key, 0)]);
        table.follow(&mut rows, wanted).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    table.pairs()
}

#[tokio::test]
async fn a_top_n_over_rows_that_have_the_current_time() {
    for order in ["n DESC", "at_time DESC"] {
        let query = format!(
            "SELECT k, n, at_time FROM (
               SELECT *, ROW_NUMBER() OVER (ORDER BY {order}) AS place FROM ({COUNTS})
             ) WHERE place <= 9"
        );
        assert_eq!(after_four_updates(&query).await, "a 4, b 1", "{order}");
    }
}

#[tokio::test]
async fn a_top_n_over_rows_that_have_no_key() {
    let query = "SELECT k, n, id FROM (
          SELECT *, ROW_NUMBER() OVER (ORDER BY n DESC) AS place FROM (
            SELECT LOWER(k) AS k, COUNT(*) AS n, UUID() AS id FROM live GROUP BY k)
        ) WHERE place <= 9";
    assert_eq!(after_four_updates(query).await, "a 4, b 1");
}

#[tokio::test]
async fn a_group_by_on_a_column_that_is_drawn_by_chance() {
    let query =
        "SELECT MAX(k), SUM(n) FROM (SELECT k, COUNT(*) AS n, UUID() AS id FROM live GROUP BY k)
                 GROUP BY id";
    assert_eq!(after_four_updates(query).await, "a 4, b 1");
}

#[tokio::test]
async fn rows_that_have_a_map_and_no_key() {
    let query = "SELECT k, n, m, UUID() FROM (
                   SELECT LOWER(k) AS k, COUNT(*) AS n, MAP[k, COUNT(*)] AS m FROM live GROUP BY k)";
    assert_eq!(after_four_updates(query).await, "a 4, b 1");
}

#[tokio::test]
async fn totals_after_a_lookup_that_changes() {
    let ((mut session, _warehouse), mut table) = (session(), Table::default());
    let live = LiveTable::register(&mut session, "live");
    let ddl = "CREATE TABLE teams (k STRING PRIMARY KEY NOT ENFORCED, team STRING)
               WITH ('continuous.discovery-interval' = '1 ms', 'lookup.cache' = 'FULL');
               INSERT INTO teams VALUES ('a', 'old')";
    session.sql(ddl).await.unwrap();
    let query = "SELECT team, SUM(n) FROM (SELECT k, COUNT(*) AS n, PROCTIME() AS pt FROM live GROUP BY k) c
                 JOIN teams FOR SYSTEM_TIME AS OF c.pt t ON c.k = t.k GROUP BY team";
    let mut rows = session.sql(query).await.unwrap();
    live.send(&[(0, "a", 0)]);
    table.follow(&mut rows, "old,1").await;
    session.sql("INSERT INTO teams VALUES ('a', 'new'), ('b', 'other')").await.unwrap();

    // The table is read again in the background, so `b` is counted until it has a team.
    let count_b = async {
        loop {
            live.send(&[(0, "b", 0)]);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = table.follow(&mut rows, "other,") => {}
        () = count_b => {}
    }
    live.send(&[(0, "a", 0)]);
    table.follow(&mut rows, "new,2").await;
    live.send(&[(0, "a", 0)]);
    table.follow(&mut rows, "new,3").await;
    table.0.retain(|row| !row.starts_with("other,"));
    assert_eq!(table.pairs(), "new 3");
}

#[tokio::test]
async fn a_table_with_another_key_keeps_no_old_row_across_a_restart() {
    for key in ["n", "at_time"] {
        let (mut session, _warehouse) = session();
        let ddl = format!(
            "CREATE TABLE latest (k STRING, n BIGINT, at_time TIMESTAMP_LTZ(3), PRIMARY KEY ({key}) NOT ENFORCED)"
        );
        session.sql(&ddl).await.unwrap();
        for keys in [&["a", "a"][..], &["a", "a", "b"]] {
            let live = LiveTable::register(&mut session, "live");
            let insert =
                RunningInsert::start(&mut session, &format!("INSERT INTO latest {COUNTS}")).await;
            for key in keys {
                live.send_step(&insert.job, &[(0, key, 0)]).await;
            }
            insert.stop().await.unwrap();
        }
        assert_eq!(rows_of(&mut session, "SELECT k, n FROM latest ORDER BY k").await, "a,4 b,1");
    }
}
