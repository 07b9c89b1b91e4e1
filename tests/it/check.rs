//! `windrow check`

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::sandbox::{BY_MINUTE, ORDERS_DDL, Run, Sandbox};

fn check(sandbox: &Sandbox, sql: &str) -> Run {
    sandbox.write("init.sql", ORDERS_DDL);
    sandbox.write("job.sql", sql);
    sandbox.call(&["check", "-i", "init.sql", "job.sql"])
}

#[test]
fn everything_is_listed_in_one_pass() {
    let sql = "\
SET 'taskmanager.numberOfTaskSlots' = '2';
CREATE FUNCTION f AS 'com.example.F';
CREATE TABLE broken (a MULTISET<INT>) WITH ('connector' = 'print');
CREATE VIEW v AS SELECT * FROM broken;
CREATE TABLE unused (a INT) WITH ('connector' = 'mongo-cdc');
CREATE TABLE absent (a INT) WITH ('connector' = 'filesystem', 'path' = 'absent.csv', 'format' = 'csv');
CREATE TABLE ticks (a INT) WITH ('connector' = 'datagen');
CREATE TABLE shown (a INT) WITH ('connector' = 'print', 'prefix' = 'a', 'standard-eror' = 'true');
SELECT f(id), NVL(city, '') FROM orders;
SELECT * FROM absent;
SELECT COUNT(*) FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start;
EXECUTE STATEMENT SET BEGIN
  INSERT INTO shown SELEC 1;
  INSERT INTO shown SELECT 1;
END;
SELECT * FROM ticks;
SELECT 1";
    let sandbox = Sandbox::new();
    let run = check(&sandbox, sql);
    assert_eq!((run.status, run.out.as_str()), (Some(1), ""));
    let folder = sandbox.path("").canonicalize().unwrap();
    insta::assert_snapshot!(run.err.replace(folder.to_str().unwrap(), "FOLDER"));
}

#[test]
fn it_writes_nothing_and_changes_no_table() {
    let sandbox = Sandbox::new();
    let sql = "CREATE TABLE ads.t (id INT) USING paimon;
        ALTER TABLE ads.t ADD city STRING;
        INSERT INTO ads.t SELECT id, city FROM orders;
        CREATE TABLE ads.u AS SELECT * FROM ads.t;
        CALL sys.compact('ads.u');
        CREATE TABLE p (id INT) WITH ('connector' = 'paimon', 'path' = 'p');
        INSERT INTO p SELECT id FROM ads.u;
        CREATE TABLE f (id INT) WITH ('connector' = 'filesystem', 'path' = 'f', 'format' = 'csv');
        SET 'execution.runtime-mode' = 'batch';
        INSERT INTO f SELECT id FROM p";
    assert_eq!(check(&sandbox, sql).err, "checked 1 script: 0 errors, 0 warnings\n");
    assert!(["warehouse", "p", "f"].iter().all(|name| !sandbox.path(name).exists()));

    sandbox.csv(sql);
    let run = check(&sandbox, "ALTER TABLE ads.u ADD x INT; DROP TABLE ads.t; SELECT * FROM ads.t");
    assert!(run.err.contains("error: there is no table `ads.t`"), "{}", run.err);
    assert_eq!(
        sandbox.rows("SELECT u.* FROM ads.t JOIN ads.u ON t.id = u.id WHERE t.id = 2"),
        "2,Oslo"
    );
}

#[test]
fn it_makes_no_connection() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let sql = format!(
        "SET 's3.endpoint' = 'http://{address}'; SET 's3.access-key' = 'a'; SET 's3.secret-key' = 'b';
         SET 'execution.checkpointing.dir' = 's3://lake/checkpoints';
         CREATE TABLE k (id INT, now AS PROCTIME()) WITH ('connector' = 'kafka', 'topic' = 't',
           'properties.bootstrap.servers' = '{address}', 'scan.startup.mode' = 'earliest-offset', 'format' = 'json');
         CREATE TABLE j (id INT) WITH ('connector' = 'jdbc', 'url' = 'jdbc:mysql://{address}/d', 'table-name' = 'j', 'username' = 'u');
         CREATE CATALOG lake WITH ('type' = 'paimon', 'warehouse' = 's3://lake/tables');
         CREATE TABLE lake.ads.t (id INT);
         INSERT INTO j SELECT * FROM lake.ads.t;
         SELECT * FROM lake.ads.other;
         INSERT INTO lake.ads.t SELECT k.id FROM k JOIN j FOR SYSTEM_TIME AS OF k.now ON k.id = j.id"
    );
    let run = check(&Sandbox::new(), &sql);
    assert!(run.err.ends_with("0 errors, 3 warnings\n"), "{}", run.err);
    assert_eq!(run.err.matches("S3 is not asked").count(), 3, "{}", run.err);
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_job_is_compared_with_its_checkpoint_even_while_it_runs() {
    let sandbox = Sandbox::new();
    sandbox.deliver("1.csv", "1,Oslo,1,2020-01-01 00:00:00\n");
    let sql = format!(
        "ALTER TABLE orders SET ('path' = 'in', 'source.monitor-interval' = '20 ms');
         CREATE TABLE t (n BIGINT); INSERT INTO t SELECT COUNT(*) {BY_MINUTE}"
    );
    assert_eq!(check(&sandbox, &sql).err, "checked 1 script: 0 errors, 0 warnings\n");
    let first = sandbox.path("warehouse/.checkpoints/default_database.t/checkpoint-000001");
    let running = sandbox.start(&format!("{ORDERS_DDL}{sql}"), &[]).until(|_| first.exists());

    let run = check(&sandbox, &sql);
    assert!(run.status == Some(0) && run.err.contains("note: this job fits"), "{run:?}");
    let run = check(&sandbox, &sql.replace("'1' MINUTE", "'2' MINUTE"));
    let difference = "had as its window `TUMBLE(size=1 min)`, and now has `TUMBLE(size=2 min)`";
    assert!(run.status == Some(1) && run.err.contains(difference), "{run:?}");
    running.stop("TERM");
}

#[test]
fn each_script_has_a_session_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write("a.sql", "CREATE TABLE lasting (n INT); CREATE VIEW v AS SELECT 1");
    sandbox.write("b.sql", "SELECT * FROM lasting; SELECT * FROM v");
    let run = sandbox.call(&["check", "a.sql", "missing.sql", "b.sql"]);
    assert!(
        run.err.contains("cannot read missing.sql") && run.err.contains("there is no table `v`"),
        "{run:?}"
    );
    assert!(
        run.status == Some(2) && run.err.ends_with("2 scripts: 1 error, 0 warnings\n"),
        "{run:?}"
    );
}
