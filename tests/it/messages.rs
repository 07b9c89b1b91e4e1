//! Errors and plans, word for word. After a change, review and accept with `INSTA_UPDATE=always`.

use crate::sandbox::{BY_MINUTE, Sandbox};

/// The errors of scripts, one to a line of `scripts`.
fn errors(scripts: &str) -> String {
    let sandbox = Sandbox::new();
    let error = |sql: &str| {
        let run = sandbox.run(sql.trim(), &[]);
        assert_eq!(run.status, Some(1), "{sql}: {run:?}");
        run.err
    };
    scripts.trim().lines().map(error).collect::<Vec<_>>().join("\n")
}

#[test]
fn syntax() {
    insta::assert_snapshot!(errors(
        r#"
        SELEC 1
        SELECT id FROM orders SELECT 2
        SELECT '上海', 'open
        SELECT city，id FROM orders
        SELECT * FROM (SELECT * FROM (SELECT id,, city FROM orders) a) b
        SELECT id FROM orders WHERE city = "Oslo"
        SELECT id +
        CREATE TABLE t (a INT b INT)
        CREATE TABLE t (a STRNG)
        CREATE TABLE t (a DECIMAL(39, 2))
        CREATE TABLE t (a INT PRIMARY KEY)
        SELECT * FROM orders o /*+ OPTIONS('format' = 'json') */
        SELECT * FROM orders /*+ OPTION('format' = 'json') */
        "#
    ));
}

#[test]
fn names() {
    insta::assert_snapshot!(errors(
        "
        SELECT * FROM order_s
        SELECT * FROM Orders
        SELECT * FROM default_databse.orders
        SELECT * FROM hive.db.orders
        SELECT amont FROM orders
        SELECT COUNT(*) FROM orders GROUP BY City
        SELECT zzz FROM orders
        SELECT id FROM orders a JOIN orders b ON a.id = b.id
        SELECT * FROM TABLE(TUMBEL(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
        SELECT * FROM orders /*+ OPTIONS('csv.field-delimter' = ';') */
        SELECT * FROM orders VERSION AS OF 1
        SET 'paralelism.default' = '2'
        SET 'taskmanger.memory.process.size' = '2g'
        SET 'windrow.batch-size' = '0'
        "
    ));
}

#[test]
fn definitions() {
    insta::assert_snapshot!(errors(
        "
        CREATE TABLE orders (a INT) WITH ('connector' = 'print')
        CREATE TABLE t (a INT, a INT) WITH ('connector' = 'print')
        CREATE TABLE t (total INT, PRIMARY KEY (totl) NOT ENFORCED)
        CREATE TABLE t (total INT, b AS totl) WITH ('connector' = 'print')
        CREATE TABLE t (a INT, WATERMARK FOR a AS a) WITH ('connector' = 'print')
        CREATE TABLE t (a INT) WITH ('conector' = 'print')
        CREATE TABLE t (a INT) WITH ('connector' = 'filesytem'); SELECT * FROM t
        CREATE TABLE t (a INT) WITH ('connector' = 'print'); SELECT * FROM t
        CREATE TEMPORARY TABLE t (a INT)
        CREATE TABLE ads.t (a INT)
        CREATE VIEW v (a) AS SELECT id, city FROM orders
        DROP VIEW orders
        DROP TEMPORARY TABLE orders
        "
    ));
}

#[test]
fn inserts() {
    insta::assert_snapshot!(errors(
        "
        CREATE TABLE t (a INT, b INT NOT NULL); INSERT INTO t SELECT id FROM orders
        INSERT INTO t (a) VALUES (1)
        INSERT INTO t (a, c) VALUES (1, 2)
        INSERT INTO t PARTITION (a = 1) VALUES (2)
        INSERT INTO t SELECT id, CAST(NULL AS INT) FROM orders
        INSERT INTO t SELECT MIN(id), MAX(id) FROM orders
        CREATE TABLE j (n BIGINT) WITH ('connector' = 'jdbc', 'url' = 'jdbc:mysql://127.0.0.1:1/d', 'table-name' = 't', 'username' = 'me'); INSERT INTO j SELECT COUNT(*) FROM orders
        "
    ));
}

#[test]
fn unsupported() {
    insta::assert_snapshot!(errors(
        "
        CREATE CATALOG c WITH ('type' = 'hive')
        CREATE TABLE t (a INT) WITH ('connector' = 'pulsar'); SELECT * FROM t
        CREATE TABLE t (a INT, b INT METADATA) USING paimon
        CREATE TABLE g (n INT) WITH ('connector' = 'datagen'); SELECT * FROM g ORDER BY n
        CREATE TABLE g (n INT) WITH ('connector' = 'datagen'); CREATE TABLE k (n INT); INSERT INTO k SELECT * FROM g OFFSET 1 ROWS
        SELECT * FROM orders MATCH_RECOGNIZE (ORDER BY ts MEASURES a.id AS first_id PATTERN (a) DEFINE a AS a.id > 1)
        CREATE TEMPORARY FUNCTION f AS 'com.example.F'
        CREATE TABLE t (a INT) WITH ('connector' = 'filesystem', 'path' = 'a', 'format' = 'ogg-json'); SELECT * FROM t
        CREATE TABLE t (a INT) WITH ('connector' = 'mongo-cdc'); SELECT * FROM t
        CREATE TABLE t (a INT) WITH ('connector.type' = 'jdbc')
        SELECT /*+ LOOKUP('table' = 'd', 'retry-predicate' = 'lookup_miss') */ id FROM orders
        "
    ));
}

#[test]
fn windows_and_frames() {
    insta::assert_snapshot!(errors(
        "
        SELECT COUNT(*) FROM orders GROUP BY TUMBLE(city, INTERVAL '1' MINUTE)
        SELECT COUNT(*) FROM orders GROUP BY HOP(id, INTERVAL '1' MINUTE, INTERVAL '1' HOUR)
        SELECT COUNT(*) FROM orders GROUP BY HOP(ts, INTERVAL '1' MINUTE)
        SELECT COUNT(*) FROM orders GROUP BY TUMBLE(ts, INTERVAL '1' MONTH)
        SELECT TUMBLE_START(ts, INTERVAL '1' MINUTE) FROM orders GROUP BY city
        SELECT COUNT(*) FROM orders GROUP BY TUMBLE_END(ts, INTERVAL '1' MINUTE)
        SELECT HOP_END(ts, INTERVAL '1' HOUR, INTERVAL '1' MINUTE) FROM orders GROUP BY HOP(ts, INTERVAL '1' MINUTE, INTERVAL '1' HOUR)
        SELECT * FROM TABLE(TUMBLE(TABLE orders PARTITION BY city, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
        SELECT * FROM TABLE(SESSION(TABLE orders PARTITION BY town, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
        SELECT SUM(id) OVER (ORDER BY amount ROWS 2 PRECEDING) FROM orders
        SELECT SUM(id) OVER (ORDER BY ts RANGE 900 PRECEDING) FROM orders
        SELECT SUM(id) OVER (ORDER BY ts RANGE INTERVAL '1' MONTH PRECEDING) FROM orders
        SELECT SUM(id) OVER (v ROWS 1 PRECEDING) FROM orders WINDOW w AS (ORDER BY ts)
        SELECT SUM(id) OVER (w ORDER BY id) FROM orders WINDOW w AS (ORDER BY ts)
        SELECT CURRENT_WATERMARK(id) FROM orders
        SELECT /*+ STATE_TTL('order' = '1 d') */ city FROM orders GROUP BY city
        SET 'table.exec.state.ttl' = 'a day'
        CREATE TABLE g (ts TIMESTAMP(3)) WITH ('connector' = 'datagen'); SELECT COUNT(*) FROM g GROUP BY SESSION(ts, INTERVAL '1' MINUTE)
        CREATE TABLE g (ts TIMESTAMP(3)) WITH ('connector' = 'datagen'); SELECT COUNT(*) OVER (ORDER BY ts) FROM g
        CREATE TABLE p (n INT, pt AS PROCTIME(), WATERMARK FOR pt AS pt) WITH ('connector' = 'datagen')
        "
    ));
}

#[test]
fn changes_and_their_joins() {
    let changes = "CREATE TABLE c (id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH \
        ('connector' = 'filesystem', 'path' = '.', 'format' = 'canal-json', 'source.monitor-interval' = '1 s');";
    let queries = [
        "SELECT COUNT(*) OVER (ORDER BY ts) FROM c",
        "SELECT * FROM c ORDER BY id",
        "SELECT * FROM c LIMIT 1",
        "SELECT 1 FROM c JOIN c d ON c.id = d.id + RAND_INTEGER(2)",
        "SELECT 1 FROM orders o JOIN c FOR SYSTEM_TIME AS OF o.ts ON o.id = c.id",
        "SELECT 1 FROM c JOIN orders FOR SYSTEM_TIME AS OF c.id o ON o.id = c.id",
        "SELECT 1 FROM orders o JOIN c FOR SYSTEM_TIME AS OF PROCTIME() ON o.id = c.id",
        "SELECT /*+ STATE_TTL('e' = '1 h') */ 1 FROM c JOIN c d ON c.id = d.id",
    ];
    insta::assert_snapshot!(errors(&queries.map(|query| format!("{changes} {query}")).join("\n")));
}

#[test]
fn explain() {
    let sql = format!(
        "CREATE TABLE stats (start TIMESTAMP(3), city STRING, n BIGINT, PRIMARY KEY (start, city) NOT ENFORCED);
         EXPLAIN INSERT INTO stats SELECT window_start, city, COUNT(*) AS n {BY_MINUTE};
         EXPLAIN PLAN FOR SELECT city, MAX(amount) AS most {BY_MINUTE} ORDER BY most"
    );
    insta::assert_snapshot!(Sandbox::new().csv(&sql));
}
