//! A stream that is enriched from files and Paimon tables.

use crate::sandbox::Sandbox;

const TABLES: &str = "
CREATE TABLE lands (city STRING, land STRING, code AS UPPER(land))
WITH ('connector' = 'filesystem', 'path' = 'lands.csv', 'format' = 'csv');
CREATE VIEW o AS SELECT *, PROCTIME() AS pt FROM orders;";

const VISITS: &str = "
CREATE TABLE visits (id INT, pt AS PROCTIME())
WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lands.csv", "上海,cn\nBergen,no\n");
    sandbox
}

#[test]
fn rows_keep_their_order_and_a_left_join_pads_them() {
    let sandbox = sandbox();
    let join = |kind, more| {
        sandbox.rows(&format!(
            "{TABLES} SELECT id, code FROM o {kind} JOIN lands FOR SYSTEM_TIME AS OF o.pt AS l
             ON o.city = l.city {more}"
        ))
    };
    assert_eq!(join("", ""), "1,CN 3,CN 5,CN");
    assert_eq!(join("LEFT", "AND id > 1"), "1, 2, 3,CN 4, 5,CN 6,");
    assert_eq!(join("LEFT", "AND code = 'NO'"), "1, 2, 3, 4, 5, 6,");
    assert_eq!(join("LEFT", "WHERE land IS NULL"), "2, 4, 6,");
}

#[test]
fn a_window_after_a_join_drops_the_same_late_row() {
    let sandbox = sandbox();
    sandbox.csv(&format!("{TABLES} CREATE TABLE stored AS SELECT * FROM lands"));
    for table in ["lands", "stored"] {
        for when in ["", "FOR SYSTEM_TIME AS OF o.pt"] {
            let run = sandbox.run(
                &format!(
                    "{TABLES} CREATE VIEW rich AS SELECT ts, amount, code FROM o LEFT JOIN {table} {when} l ON o.city = l.city;
                     SELECT code, SUM(amount) AS total FROM TABLE(TUMBLE(TABLE rich, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
                     GROUP BY window_start, window_end, code HAVING code = 'CN'"
                ),
                &["--format", "csv"],
            );
            assert!(
                run.out == "code,total\nCN,14.75\n" && run.err.contains("1 late"),
                "{table} {when}: {run:?}"
            );
        }
    }
}

#[cfg(unix)]
#[test]
fn a_paimon_table_and_a_file_are_read_again() {
    let sandbox = Sandbox::new();
    sandbox.write("names.csv", "1,old\n");
    sandbox.csv(
        "CREATE TABLE stored (id INT PRIMARY KEY NOT ENFORCED, name STRING)
         WITH ('continuous.discovery-interval' = '10 ms', 'lookup.cache' = 'FULL');
         INSERT INTO stored VALUES (1, 'old')",
    );
    sandbox.deliver("0.csv", "1\n");
    let job = format!(
        "{VISITS} CREATE TABLE names (id INT, name STRING) WITH (
           'connector' = 'filesystem', 'path' = 'names.csv', 'format' = 'csv',
           'lookup.cache' = 'FULL', 'lookup.full-cache.periodic-reload.interval' = '10 ms');
         CREATE TABLE shown (a STRING, b STRING) WITH ('connector' = 'print', 'standard-error' = 'true');
         INSERT INTO shown SELECT s.name, n.name FROM visits v
         JOIN stored FOR SYSTEM_TIME AS OF v.pt s ON v.id = s.id
         JOIN names FOR SYSTEM_TIME AS OF v.pt n ON v.id = n.id"
    );
    let visits = std::cell::Cell::new(0);
    let visit_until = |job: crate::running::Running, words: &str| {
        job.until(|job| {
            sandbox.deliver(&format!("{}.csv", visits.replace(visits.get() + 1) + 1), "1\n");
            job.log().contains(words)
        })
    };
    let job = sandbox.start(&job, &[]).until_it_says("[old, old]");
    sandbox.csv("ALTER TABLE stored ADD more INT; INSERT INTO stored VALUES (1, 'new', 0)");
    let job = visit_until(job, "[new, old]");
    sandbox.write("names.csv", "one,broken\n");
    let job = visit_until(job, "cannot refresh `names`");
    sandbox.write("names.csv", "1,new\n");
    visit_until(job, "[new, new]").stop("TERM");
}

#[test]
fn what_cannot_be_looked_up_is_refused() {
    let sandbox = sandbox();
    for (from, words) in [
        ("o JOIN lands FOR SYSTEM_TIME AS OF o.ts l ON o.city = l.city", "needs processing time"),
        (
            "o RIGHT JOIN lands FOR SYSTEM_TIME AS OF o.pt l ON o.city = l.city",
            "cannot be looked up",
        ),
        ("o JOIN lands FOR SYSTEM_TIME AS OF o.pt l USING (city)", "cannot be looked up"),
        ("lands FOR SYSTEM_TIME AS OF PROCTIME()", "cannot be looked up"),
        ("o JOIN visits FOR SYSTEM_TIME AS OF o.pt v ON o.id = v.id", "`visits` never ends"),
        (
            "visits v JOIN o FOR SYSTEM_TIME AS OF v.pt ON o.id = v.id",
            "with a view by processing time",
        ),
    ] {
        sandbox.refuses(&format!("{TABLES} {VISITS} SELECT 1 FROM {from}"), words);
    }
}
