//! The options of `mysql-cdc` and `postgres-cdc`. The service tests read real servers.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::sandbox::Sandbox;

const MYSQL: &str = "'connector' = 'mysql-cdc'";
const POSTGRES: &str =
    "'connector' = 'postgres-cdc', 'schema-name' = 'public', 'slot.name' = 'job'";
const PASSWORD: &str = "tr0ub4dor";

/// A socket of the test's own, to which no connection may come.
fn server() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn table(server: &TcpListener, columns: &str, options: &str) -> String {
    let port = server.local_addr().unwrap().port();
    format!(
        "CREATE TABLE t ({columns}) WITH ('hostname' = '127.0.0.1', 'port' = '{port}', 'username' = 'u', \
         'password' = '{PASSWORD}', 'database-name' = 'shop', 'table-name' = 't', {options});"
    )
}

#[test]
fn check_and_explain_take_a_flink_script_and_connect_to_nothing() {
    let tuning =
        "'scan.incremental.snapshot.enabled' = 'true', 'debezium.snapshot.locking.mode' = 'none'";
    let mysql = "'server-id' = '5400-5404', 'server-time-zone' = 'Asia/Shanghai', 'jdbc.properties.useSSL' = 'false'";
    let (sandbox, server) = (Sandbox::new(), server());
    for options in
        [format!("{MYSQL}, {mysql}"), format!("{POSTGRES}, 'decoding.plugin.name' = 'decoderbufs'")]
    {
        let declared = table(
            &server,
            "id INT, at TIMESTAMP_LTZ(3) METADATA FROM 'op_ts' VIRTUAL",
            &format!("{options}, {tuning}"),
        );
        let query = "SELECT id, COUNT(*) FROM t GROUP BY id";
        sandbox.write("check.sql", format!("{declared} {query}"));
        for run in [
            sandbox.call(&["check", "check.sql"]),
            sandbox.run(&format!("{declared} EXPLAIN {query}"), &[]),
        ] {
            assert_eq!(run.status, Some(0), "{}", run.err);
            assert!(!(run.out + &run.err).contains(PASSWORD));
        }
    }
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn what_would_change_rows_is_refused_by_name() {
    let (sandbox, server) = (Sandbox::new(), server());
    for (connector, option, words) in [
        (
            MYSQL,
            "'debezium.column.exclude.list' = 'a'",
            "'debezium.column.exclude.list' is not supported",
        ),
        (
            MYSQL,
            "'debezium.database.ssl.truststore' = 'a'",
            "'debezium.database.ssl.truststore' is not supported",
        ),
        (MYSQL, "'debezium.snapshot.mode' = 'never'", "= 'never' is not supported"),
        (MYSQL, "'scan.startup.mode' = 'committed-offset'", "'scan.startup.mode' must be"),
        (MYSQL, "'scan.startup.mode' = 'timestamp'", "'scan.startup.timestamp-millis' is missing"),
        (MYSQL, "'scan.startup.mode' = 'specific-offset'", "needs an offset"),
        (MYSQL, "'scan.startup.specific-offset.skip-rows' = '2'", "skip-rows' is not supported"),
        (MYSQL, "'server-time-zone' = 'Mars'", "there is no time zone 'Mars'"),
        (MYSQL, "'table-name' = '(?!a).*'", "'table-name' is no regular expression"),
        (
            MYSQL,
            "'jdbc.properties.sslMod' = 'REQUIRED'",
            "'jdbc.properties.sslMod' is not an option",
        ),
        (MYSQL, "'changelog-mode' = 'upsert'", "is not an option of the mysql-cdc connector"),
        (POSTGRES, "'changelog-mode' = 'upsert'", "needs a primary key"),
        (POSTGRES, "'slot.name' = 'a''b'", "lower-case letters, digits and underscores"),
        (POSTGRES, "'debezium.slot.drop.on.stop' = 'true'", "drop.on.stop' is not supported"),
    ] {
        let declared = table(&server, "id INT", &format!("{connector}, {option}"));
        sandbox.refuses(&format!("{declared} SELECT * FROM t"), words);
    }
    let declared = table(&server, "id INT", MYSQL);
    sandbox.refuses(&format!("{declared} INSERT INTO t VALUES (1)"), "only gives rows");
    let declared = table(&server, "m MAP<INT, INT>", MYSQL);
    sandbox.refuses(&format!("{declared} SELECT * FROM t"), "cannot be MAP");
}
