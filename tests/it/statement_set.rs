//! `EXECUTE STATEMENT SET`

use crate::sandbox::{BY_MINUTE, Sandbox};

const TABLES: &str = "CREATE TABLE minutes (city STRING, n BIGINT);
                      CREATE TABLE totals (city STRING PRIMARY KEY NOT ENFORCED, n TINYINT);";

fn inserts(total: &str) -> String {
    format!(
        "INSERT INTO minutes SELECT city, COUNT(*) {BY_MINUTE};
         INSERT INTO totals SELECT city, CAST({total} AS TINYINT) FROM orders GROUP BY city;"
    )
}

fn rows(sandbox: &Sandbox) -> String {
    sandbox.csv("SELECT * FROM minutes ORDER BY city, n; SELECT * FROM totals ORDER BY city")
}

#[test]
fn a_set_reads_its_source_once_however_it_is_spelled() {
    for begin in ["EXECUTE STATEMENT SET BEGIN", "BEGIN STATEMENT SET;"] {
        let sandbox = Sandbox::new();
        let run = sandbox.run(&format!("{TABLES} {begin} {} END;", inserts("COUNT(*)")), &[]);
        assert!(run.err.starts_with("6 rows read, 1 late, 0 rejected, 5 written"), "{}", run.err);
        assert_eq!(rows(&sandbox), "city,n\nOslo,1\nOslo,2\n上海,2\ncity,n\nOslo,3\n上海,3\n");
    }
}

#[test]
fn if_one_query_fails_no_table_gets_rows() {
    let (sandbox, inserts) = (Sandbox::new(), inserts("COUNT(*) / (MAX(id) - 6)"));
    sandbox.refuses(&format!("{TABLES} EXECUTE STATEMENT SET BEGIN {inserts} END"), "zero");
    assert_eq!(rows(&sandbox), "city,n\ncity,n\n");
}

#[test]
fn a_set_that_cannot_run_is_refused() {
    let (sandbox, insert) = (Sandbox::new(), "INSERT INTO minutes VALUES ('a', 1);");
    for (statements, words) in
        [(format!("{insert} SELECT 1;"), "INSERT"), (String::new(), "INSERT")]
    {
        sandbox.refuses(&format!("{TABLES} EXECUTE STATEMENT SET BEGIN {statements} END"), words);
    }
}

#[test]
fn a_set_with_checkpoints_shares_a_table_with_a_query_that_also_reads_values() {
    let script = "SET 'execution.checkpointing.interval' = '1 s';
        CREATE TABLE ids (id INT); CREATE TABLE counts (n BIGINT);
        CREATE VIEW more AS SELECT id, PROCTIME() AS pt FROM (SELECT id FROM orders UNION ALL VALUES (7));
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO ids SELECT id FROM orders;
          INSERT INTO counts SELECT COUNT(*) OVER (ORDER BY pt) FROM more;
        END;
        SELECT (SELECT COUNT(*) FROM ids), COUNT(*), MAX(n) FROM counts";
    assert_eq!(Sandbox::new().rows(script), "6,7,7");
}
