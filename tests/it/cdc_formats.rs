//! `debezium-json`, `canal-json` and `maxwell-json` in files. `tests/conformance` has Flink's answers
//! for reading them, and `tests/services` compares them with Flink's own on Kafka.

use std::fs;

use crate::sandbox::Sandbox;

fn table(name: &str, columns: &str, format: &str, more: &str) -> String {
    format!(
        "CREATE TEMPORARY TABLE {name} ({columns})
         WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = '{format}' {more});"
    )
}

fn written(sandbox: &Sandbox, folder: &str) -> String {
    let paths = fs::read_dir(sandbox.path(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths =
        Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "json")));
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

const TOTALS: &str = "city STRING, total DECIMAL(38, 2)";
const SUMS: &str = "SELECT city, SUM(amount) FROM orders GROUP BY city";

#[test]
fn an_update_is_written_as_a_delete_and_an_insert() {
    let (old, new) = (r#"{"city":"Oslo","total":2}"#, r#"{"city":"Oslo","total":9}"#);
    for (format, added, removed) in [
        (
            "debezium-json",
            r#"{"before":null,"after":@,"op":"c"}"#,
            r#"{"before":@,"after":null,"op":"d"}"#,
        ),
        ("canal-json", r#"{"data":[@],"type":"INSERT"}"#, r#"{"data":[@],"type":"DELETE"}"#),
        ("maxwell-json", r#"{"data":@,"type":"insert"}"#, r#"{"data":@,"type":"delete"}"#),
    ] {
        let sandbox = Sandbox::new();
        let query = SUMS.replace("GROUP", "WHERE id IN (2, 4) GROUP");
        sandbox.csv(&format!("{} INSERT INTO t {query}", table("t", TOTALS, format, "")));
        let expected =
            [added.replace('@', old), removed.replace('@', old), added.replace('@', new)];
        assert_eq!(written(&sandbox, "t"), expected.join("\n") + "\n");
    }
}

#[test]
fn changes_that_were_written_give_the_final_rows_again() {
    let in_small_files = ", 'sink.rolling-policy.file-size' = '1'";
    for format in ["debezium-json", "canal-json", "maxwell-json"] {
        for key in ["", ", PRIMARY KEY (city) NOT ENFORCED"] {
            let table = table("t", &format!("{TOTALS} {key}"), format, in_small_files);
            let script = format!(
                "{table} INSERT INTO t {SUMS}; SELECT city, SUM(total) FROM t GROUP BY city ORDER BY city"
            );
            assert_eq!(Sandbox::new().rows(&script), "Oslo,12.00 上海,15.75");
        }
    }
}

#[test]
fn a_partition_key_is_in_the_folder_and_not_in_the_message() {
    let (sandbox, table) = (Sandbox::new(), table("t", TOTALS, "maxwell-json", ""));
    let table = table.replace("WITH", "PARTITIONED BY (city) WITH");
    let script = format!("{table} INSERT INTO t {SUMS}; SELECT * FROM t ORDER BY city");
    assert_eq!(sandbox.rows(&script), "Oslo,12.00 上海,15.75");
    assert!(
        written(&sandbox, "t/city=Oslo").starts_with(r#"{"data":{"total":2},"type":"insert"}"#)
    );
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let messages =
        [r#"{"after":{"id":1},"op":"r"}"#, r#"{"before":{"id":1},"after":{"id":2},"op":"u"}"#];
    for text in [
        format!("\u{feff}{}\r\n\r\nnull\r\n{}", messages[0], messages[1]),
        format!("[{}]", messages.join(",")),
        messages.join("\n").replace('{', "{\n  "),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("t", &text);
        assert_eq!(
            sandbox.rows(&(table("t", "id INT", "debezium-json", "") + "SELECT * FROM t")),
            "2",
            "{text}"
        );
    }
}

#[test]
fn an_error_names_the_message_and_the_mend() {
    let schema = ", 'debezium-json.schema-include' = 'true'";
    for (format, options, message, words) in [
        ("debezium-json", "", r#"{"before":null,"op":"d"}"#, "REPLICA IDENTITY FULL"),
        ("debezium-json", "", r#"{"op":"t"}"#, "truncate"),
        ("debezium-json", "", r#"{"op":"c"}"#, "\"after\" lacks a row"),
        ("debezium-json", "", r#"{"payload":{"op":"c"}}"#, "set 'debezium-json.schema-include'"),
        ("debezium-json", schema, r#"{"op":"c"}"#, "remove 'debezium-json.schema-include'"),
        ("debezium-json", "", r#"{"after":{"d":"B8Y="},"op":"c"}"#, "decimal.handling.mode"),
        ("debezium-json", "", r#"{"after":{"dt":20100},"op":"c"}"#, "days since 1970"),
        ("debezium-json", "", r#"{"after":{"d":1},"op":"#, "cut short"),
        ("canal-json", "", r#"{"type":"ALTER"}"#, "canal-json.table.include"),
        ("canal-json", "", r#"{"data":[{}],"type":"UPDATE"}"#, "\"old\" lacks a row"),
        ("maxwell-json", "", r#"{"data":{},"type":"bootstrap-insert"}"#, "bootstrap messages"),
        ("maxwell-json", "", r#"{"d":1}"#, "check that the messages are 'maxwell-json'"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("t", format!("\n{message}\n"));
        let table = table("t", "d DECIMAL(6, 2), dt DATE", format, options);
        let run = sandbox.run(&format!("{table} SELECT * FROM t"), &[]);
        assert!(
            run.status == Some(1) && run.err.contains("t, line 2") && run.err.contains(words),
            "{run:?}"
        );
    }
}

#[test]
fn what_cannot_work_is_refused() {
    let sandbox = Sandbox::new();
    let (read, write) = ("SELECT * FROM t", "INSERT INTO t VALUES (1)");
    for (columns, format, options, statement, words) in [
        (
            "id INT",
            "debezium-json",
            ", 'debezium-json.schema-include' = 'true'",
            write,
            "cannot be written",
        ),
        (
            "id INT",
            "maxwell-json",
            ", 'maxwell-json.table.include' = 't'",
            read,
            "is not an option",
        ),
        (
            "id INT",
            "canal-json",
            ", 'canal-json.table.include' = 'a)(b'",
            read,
            "a regular expression",
        ),
        (
            "id INT, m STRING METADATA FROM 'value.table'",
            "debezium-json",
            "",
            read,
            "no metadata 'value.table'",
        ),
        (
            "id INT, m STRING METADATA FROM 'value.table'",
            "canal-json",
            "",
            "INSERT INTO t VALUES (1, 'a')",
            "cannot write the metadata",
        ),
    ] {
        sandbox.refuses(&(table("t", columns, format, options) + statement), words);
    }
}

const MIRROR: &str = "CREATE TABLE mirror (id INT PRIMARY KEY NOT ENFORCED, s STRING);";
const SOURCE: &str = "id INT PRIMARY KEY NOT ENFORCED, s STRING";

#[test]
fn changes_reach_a_key_table_with_no_state() {
    let (sandbox, source) = (Sandbox::new(), table("t", SOURCE, "maxwell-json", ""));
    sandbox.write(
        "t",
        r#"{"data":{"id":1,"s":"old"},"type":"delete"}
           {"data":{"id":5,"s":"old"},"old":{"id":2},"type":"update"}
           {"data":{"id":3,"s":"new"},"old":{"s":"old"},"type":"update"}
           {"data":{"id":6,"s":"new"},"type":"insert"}"#,
    );
    sandbox.csv(MIRROR);
    let insert = "INSERT INTO mirror SELECT * FROM t";
    let plan = sandbox.csv(&format!("{source} EXPLAIN {insert}"));
    assert!(
        plan.contains("mode=upsert")
            && !["Aggregate", "Normalize", "Materialize"].iter().any(|it| plan.contains(it)),
        "{plan}"
    );
    // The log begins after the table's rows were written, and still changes them.
    for mode in ["streaming", "batch"] {
        sandbox
            .csv("INSERT OVERWRITE mirror VALUES (1, 'old'), (2, 'old'), (3, 'old'), (4, 'old')");
        sandbox.csv(&format!("SET 'execution.runtime-mode' = '{mode}'; {source} {insert}"));
        assert_eq!(
            sandbox.rows("SELECT * FROM mirror ORDER BY id"),
            "3,new 4,old 5,old 6,new",
            "{mode}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_followed_folder_of_changes_goes_on_after_a_kill() {
    let sandbox = Sandbox::new();
    sandbox.csv(MIRROR);
    let source = table("in", SOURCE, "maxwell-json", ", 'source.monitor-interval' = '20 ms'")
        .replace("TABLE in", "TABLE t");
    let job = format!(
        "SET 'execution.checkpointing.interval' = '50 ms'; {source} INSERT INTO mirror SELECT * FROM t"
    );
    let rows = || sandbox.rows("SELECT * FROM mirror ORDER BY id");
    sandbox.deliver(
        "1.json",
        r#"{"data":{"id":1,"s":"a"},"type":"insert"}
           {"data":{"id":2,"s":"a"},"type":"insert"}
           {"data":{"id":2,"s":"b"},"old":{"s":"a"},"type":"update"}"#,
    );
    drop(sandbox.start(&job, &[]).until(|_| rows() == "1,a 2,b"));
    sandbox.deliver("2.json", r#"{"data":{"id":1,"s":"a"},"type":"delete"}"#);
    sandbox.deliver("3.json", r#"{"data":{"id":1,"s":"c"},"type":"insert"}"#);
    sandbox.start(&job, &[]).until(|_| rows() == "1,c 2,b").stop("TERM");
}
