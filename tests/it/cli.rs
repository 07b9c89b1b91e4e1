//! `windrow run`: its arguments, its two streams and its exit status.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::sandbox::{BY_MINUTE, Run, Sandbox};

const TWO_ORDERS: &str = "SELECT city, amount, ts FROM orders WHERE id <= 2";

#[test]
fn a_table_is_aligned_for_chinese_text() {
    let run = Sandbox::new().run(TWO_ORDERS, &[]);
    let table = "\
+------+--------+-------------------------+
| city | amount | ts                      |
+------+--------+-------------------------+
| 上海 |  10.50 | 2026-01-01 00:00:10.000 |
| Oslo |   2.00 | 2026-01-01 00:00:20.000 |
+------+--------+-------------------------+
";
    assert_eq!((run.status, run.out.as_str()), (Some(0), table));
    assert!(run.err.starts_with("6 rows read, 0 late, 0 rejected, 2 returned in "), "{}", run.err);
}

#[test]
fn a_table_spells_out_control_characters_and_null() {
    let run = Sandbox::new().run("SELECT 'a\n\u{1b}[2J' AS s, CAST(NULL AS INT) AS n", &[]);
    assert_eq!(run.out.lines().nth(3), Some(r"| a\n\u{1b}[2J | <NULL> |"));
}

#[test]
fn a_long_table_widens_for_a_later_value_and_cuts_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("long.csv", format!("s\n{}wider\n", "a\n".repeat(1500)));
    let sql = "CREATE TABLE t (s STRING) WITH ('connector' = 'filesystem', 'path' = 'long.csv', \
               'format' = 'csv'); SELECT * FROM t WHERE s <> 's'";
    let out = sandbox.run(sql, &[]).out;
    let (top, rows) = ("+---+\n| s |\n+---+\n", "| a |\n".repeat(1500));
    assert_eq!(out, format!("{top}{rows}| wider |\n+-------+\n"));
}

#[test]
fn json_and_csv_keep_the_scale_and_the_order_of_columns() {
    let sandbox = Sandbox::new();
    let json = sandbox.run(TWO_ORDERS, &["--format", "json"]).out;
    let first = r#"{"city":"上海","amount":10.50,"ts":"2026-01-01 00:00:10.000"}"#;
    assert_eq!((json.lines().next(), json.lines().count()), (Some(first), 2));
    assert!(
        sandbox.csv(TWO_ORDERS).starts_with("city,amount,ts\n上海,10.50,2026-01-01 00:00:10.000\n")
    );
}

#[test]
fn an_empty_result_still_has_its_header() {
    let (sandbox, sql) = (Sandbox::new(), "SELECT id FROM orders WHERE id > 9");
    assert_eq!(sandbox.csv(sql), "id\n");
    assert_eq!(sandbox.run(sql, &[]).out, "+----+\n| id |\n+----+\n");
    assert_eq!(sandbox.run(sql, &["--format", "json"]).out, "");
}

#[test]
fn a_changelog_shows_inserts_and_updates() {
    let (sandbox, args) = (Sandbox::new(), ["--changelog", "--format", "csv"]);
    let run = sandbox.run(&format!("SELECT city, COUNT(*) AS n {BY_MINUTE}"), &args);
    assert_eq!(run.out, "op,city,n\n+I,Oslo,1\n+I,上海,2\n+I,Oslo,2\n");

    let total = "SELECT COUNT(*) AS n FROM orders WHERE id < 3";
    assert_eq!(sandbox.run(total, &args).out, "op,n\n+I,1\n-U,1\n+U,2\n");
    let run = sandbox.run(total, &[&args[..], &["-D", "execution.runtime-mode=batch"]].concat());
    assert_eq!(run.out, "op,n\n+I,2\n");
}

#[test]
fn late_rows_earn_a_warning_that_names_batch_mode_when_they_are_many() {
    let (sandbox, sql) = (Sandbox::new(), format!("SELECT COUNT(*) {BY_MINUTE}"));
    let err = sandbox.run(&sql, &[]).err;
    assert!(err.contains("warning: dropped 1 late row of 6 read: the input is not in time order"));
    assert!(err.contains("'execution.runtime-mode' = 'batch'"), "{err}");

    // One in twenty is not over 5%.
    let on_time = "1,a,1,2026-01-01 00:05:00\n".repeat(19);
    sandbox.write("orders.csv", on_time + "2,a,1,2026-01-01 00:00:00\n");
    let err = sandbox.run(&sql, &[]).err;
    assert!(err.contains("warning: dropped 1 late row of 20") && !err.contains("batch"), "{err}");
}

#[test]
fn rejected_rows_and_nulled_values_earn_warnings() {
    let sandbox = Sandbox::new();
    sandbox.write("n.json", "{\"n\": 1}\n{\"n\": \"x\"}\nnot json\n");
    let sql = "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'n.json', \
               'format' = 'json'); SELECT * FROM t /*+ OPTIONS('json.ignore-parse-errors' = 'true') */";
    let err = sandbox.run(sql, &[]).err;
    assert!(err.starts_with("3 rows read, 0 late, 1 rejected, 2 returned"), "{err}");
    assert!(
        err.contains("warning: rejected 1 row") && err.contains("warning: put NULL for 1 value")
    );
}

#[test]
fn settings_of_a_cluster_get_one_notice() {
    let sql = "SET 'state.backend.type' = 'rocksdb'; SELECT 1; SET yarn.application.name = my job";
    let run = Sandbox::new().run(sql, &["-D", "taskmanager.numberOfTaskSlots=2"]);
    let notes: Vec<_> = run.err.lines().filter(|line| line.starts_with("note")).collect();
    let note = "note: these settings have no effect here: \
                taskmanager.numberOfTaskSlots, state.backend.type, yarn.application.name";
    assert_eq!((run.status, notes), (Some(0), vec![note]));
}

#[test]
fn a_wrong_call_has_status_2() {
    let sandbox = Sandbox::new();
    sandbox.write("gbk.sql", b"SELECT 1;\n-- \xb6\xa9\xb5\xa5\n");
    sandbox.write("huge.sql", vec![b' '; (16 << 20) + 1]);
    for (args, words) in [
        (&["walk"][..], "Usage"),
        (&["job.sql"], "to run a script: windrow run"),
        (&["-f", "job.sql"], "to run a script: windrow run"),
        (&["run"], "SCRIPT.sql"),
        (&["check"], "SCRIPT.sql"),
        (&["-i", "missing.sql"], "cannot read missing.sql"),
        (
            &["run", "-e", "SELECT 1", "--listen", "127.0.0.1:port"],
            "cannot listen on 127.0.0.1:port",
        ),
        (&["run", "a.sql", "-e", "SELECT 1"], "cannot be used with"),
        (&["run", "missing.sql"], "cannot read missing.sql"),
        (&["run", "gbk.sql"], "line 2 is not UTF-8"),
        (&["run", "huge.sql"], "at most 16 MiB"),
        (&["run", "-e", "SELECT 1", "--format", "xml"], "xml"),
        (&["run", "-e", "SELECT 1", "-D", "parallelism.default"], "no `=`"),
        (&["run", "-e", "SELECT 1", "-D", "parallelism.default=0"], "from 1 to 1024"),
    ] {
        let run = sandbox.call(args);
        assert!(run.status == Some(2) && run.out.is_empty() && run.err.contains(words), "{run:?}");
    }
}

#[test]
fn a_script_may_be_saved_as_windows_editors_save_it() {
    let (sandbox, sql) =
        (Sandbox::new(), "\u{feff}-- 订单；统计\r\nSELECT '上海' AS `城市` /* 注释 */\r\n");
    sandbox.write("utf8.sql", sql);
    sandbox.write("utf16.sql", sql.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for source in [&["utf8.sql"][..], &["utf16.sql"], &["-e", sql], &["-e", &sql[3..]]] {
        assert_eq!(
            sandbox.call(&[&["run", "--format", "csv"], source].concat()).out,
            "城市\n上海\n"
        );
    }
}

#[test]
fn nothing_runs_if_a_later_statement_does_not_parse() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("CREATE TABLE t (a INT); SELECT 1; SELECT FROM", &[]);
    assert_eq!((run.status, run.out.as_str()), (Some(1), ""));
    assert!(!sandbox.path("warehouse").exists());
}

#[test]
fn the_warehouse_is_made_at_the_first_write_and_where_it_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.csv("CREATE DATABASE ads; USE ads; SHOW TABLES; SHOW DATABASES");
    sandbox.run("CREATE TABLE t (a INT)", &["--warehouse", "lake"]);
    assert!(!sandbox.path("warehouse").exists());
    assert!(sandbox.path("lake/default_database.db/t").exists());
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let sandbox = Sandbox::new();
    // Far more than a pipe holds.
    sandbox.write("orders.csv", "1,a,1,2026-01-01 00:00:00\n".repeat(20_000));
    let print = "CREATE TABLE p (ts TIMESTAMP(3)) WITH ('connector' = 'print'); INSERT INTO p";
    for prefix in ["", print] {
        let sql = format!("{}{prefix} SELECT ts FROM orders", crate::sandbox::ORDERS_DDL);
        let mut command = sandbox.command(&["run", "-e", &sql]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let run = Run::from(child.wait_with_output().unwrap());
        assert_eq!((run.status, run.err.as_str()), (Some(0), ""));
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_stops_the_script() {
    let sandbox = Sandbox::new();
    sandbox.write("orders.csv", "1,a,1,2026-01-01 00:00:00\n".repeat(100_000));
    let sql = format!("{}SELECT * FROM orders; CREATE TABLE t (a INT)", crate::sandbox::ORDERS_DDL);
    let mut command = sandbox.command(&["run", "-e", &sql]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The query cannot end before its rows are read from the pipe.
    let mut rows = BufReader::new(child.stdout.take().unwrap());
    rows.read_line(&mut String::new()).unwrap();
    let kill = format!("kill -INT {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert!(rows.lines().count() < 100_000);
    let run = Run::from(child.wait_with_output().unwrap());
    assert_eq!((run.status, run.err.as_str()), (Some(1), "error: the script was stopped\n"));
    assert!(!sandbox.path("warehouse").exists());
}

#[test]
fn help_has_examples_and_completions_have_the_flags() {
    let sandbox = Sandbox::new();
    for command in [&["--help"][..], &["run", "--help"], &["check", "--help"]] {
        assert!(sandbox.call(command).out.contains("Examples:\n  windrow"), "{command:?}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(sandbox.call(&["completions", shell]).out.contains("warehouse"), "{shell}");
    }
}

#[test]
fn an_error_in_a_table_of_the_init_script_is_shown_there() {
    let sandbox = Sandbox::new();
    sandbox
        .write("init.sql", "\nCREATE TABLE t (a INT) WITH ('connector' = 'datagen', 'rows' = '1')");
    let err = sandbox.call(&["run", "-i", "init.sql", "-e", "SELECT * FROM t"]).err;
    assert!(err.contains("init.sql:2:55"), "{err}");
    let err = sandbox.call(&["run", "-i", "init.sql", "-e", "SELECT 1;\nSELECT * FROM u"]).err;
    assert!(err.contains("-e:2:15"), "{err}");
}

#[test]
fn the_summary_says_what_delay_would_keep_the_rows() {
    let (sandbox, sql) = (Sandbox::new(), format!("SELECT COUNT(*) {BY_MINUTE}"));
    let behind = |n| {
        if n == 1000 {
            "08:30"
        } else if n % 400 == 7 {
            "09:48"
        } else {
            "10:00"
        }
    };
    let rows = (0..2000).map(|n| format!("{n},a,1,2026-01-01 00:{}\n", behind(n)));
    sandbox.write("orders.csv", rows.collect::<String>());
    let err = sandbox.run(&sql, &[]).err;
    let advice = "advice: the watermark of `orders` needs a delay of 1ms to keep 99% of the rows, \
                  15s for 99.9% and 1m 31s for all; it has 5s";
    assert!(err.contains(advice) && err.contains(" 1 late") && !err.contains("a tenth"), "{err}");

    let taken = format!("{}{sql}", crate::sandbox::ORDERS_DDL.replace("'5'", "'91'"));
    let err = sandbox.call(&["run", "-e", &taken]).err;
    assert!(err.contains(" 0 late") && err.contains("over a tenth of a window of 1 min"), "{err}");
}

#[test]
fn a_map_whose_key_is_a_map_is_printed_as_valid_json() {
    let run = Sandbox::new().run("SELECT MAP[MAP['a', 1], 2] AS m", &["--format", "json"]);
    let printed: serde_json::Value = serde_json::from_str(&run.out).unwrap();
    assert_eq!(printed.to_string(), r#"{"m":{"{\"a\":1}":2}}"#);
}
