//! What Windrow shows has no secret from a script, and no control character from the data.

use std::fs;

use crate::sandbox::Sandbox;

/// Options with the secret `hunter2`, under names that no list of secrets has.
const OPTIONS: [&str; 9] = [
    "'url' = 'jdbc:sqlserver://db:1433;user=me;password=hunter2'",
    "'url' = 'jdbc:mysql://127.0.0.1:1/shop;password=hunter2'",
    "'url' = 'jdbc:postgresql://127.0.0.1:1/shop?sslpassword=hunter2'",
    "'url' = 'jdbc:mysql://me:a/hunter2@127.0.0.1:1/shop'",
    "'url' = 'jdbc:mysql://me:12?hunter2@127.0.0.1:1/shop'",
    "'url' = 'jdbc:mysql://127.0.0.1:1/shop?password=a&hunter2'",
    "'url' = 'jdbc:oracle:thin:me/hunter2@db'",
    "'value.avro-confluent.basic-auth.user-info' = 'me:hunter2'",
    "'sink.http.header.x-pin' = 'hunter2'",
];

#[test]
fn an_option_is_shown_only_if_it_is_known_to_be_harmless() {
    let sandbox = Sandbox::new();
    for option in OPTIONS {
        let script = format!(
            "CREATE TABLE t (n INT) WITH ('connector' = 'jdbc', 'table-name' = 'visits', {option});
             SHOW CREATE TABLE t; SELECT * FROM t"
        );
        sandbox.write("job.sql", script);
        let (check, run) = (sandbox.call(&["check", "job.sql"]), sandbox.call(&["run", "job.sql"]));
        assert!(
            run.out.contains("'table-name' = 'visits'") && run.out.contains("******"),
            "{run:?}"
        );
        for run in [check, run] {
            assert_eq!(run.status, Some(1), "{run:?}");
            assert!(!format!("{run:?}").contains("hunter2"), "{run:?}");
        }
    }
}

#[test]
fn a_malformed_setting_is_not_repeated() {
    let run = Sandbox::new().run("SELECT 1", &["-D", "s3.secret-key:hunter2"]);
    assert!(run.err.contains("it has no `=`") && !run.err.contains("hunter2"), "{run:?}");
}

#[test]
fn mistakes_and_listings_show_no_secret() {
    let sandbox = Sandbox::new();
    for (sql, shown) in [
        ("CREATE TABLE t (n INT) WITH ('pin' = hunter2)", "expected a string"),
        (
            "CREATE TABLE t (n INT) WITH ('topic' = 'a', 'pin' = 'it's hunter2', 'a' = 'b'')",
            "'pin'",
        ),
        ("SELECT * FROM orders /*+ OPTIONS('pin' = 'hunter2') */", "'pin' is not an option"),
        ("SELECT * FROM 'hdfs://me:hunter2@127.0.0.1:1/a.csv'", "hdfs://"),
        ("SET 'state.checkpoints.dir' = 's3://me:hunter2@bucket/a'; SET", "s3://******"),
        ("SET 'env.java.opts' = '-Dpin=hunter2'; SET 'pipeline.name' = 'daily'; SET", "daily"),
    ] {
        let run = sandbox.run(sql, &[]);
        let all = run.out + &run.err;
        assert!(all.contains(shown) && !all.contains("hunter2"), "{all}");
    }
}

#[test]
fn the_options_that_another_engine_stored_show_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.csv("CREATE TABLE t (n INT) WITH ('target-file-size' = '12345')");
    let path = sandbox.path("warehouse/default_database.db/t/schema/schema-0");
    let ours = r#""target-file-size""#;
    let theirs = format!(r#""fs.oss.accessKeySecret": "hunter2", {ours}"#);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(ours, &theirs)).unwrap();
    for sql in ["SELECT * FROM `t$options`", "SELECT * FROM `t$schemas`", "SHOW CREATE TABLE t"] {
        let out = sandbox.csv(sql);
        assert!(out.contains("accessKeySecret") && out.contains("12345"), "{out}");
        assert!(!out.contains("hunter2"), "{out}");
    }
}

#[test]
fn control_characters_are_spelled_out_for_people_and_exact_for_programs() {
    const VALUE: &str = "a\u{1b}[2J\u{9b}\u{202e}\u{7}b";
    const SPELLED: &str = r"a\u{1b}[2J\u{9b}\u{202e}\u{7}b";
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("in")).unwrap();
    sandbox.write("in/\u{202e}.csv", format!("{VALUE}\n"));
    let table = |of: &str, more: &str| {
        format!(
            "CREATE TABLE t (v {of}) WITH ('connector' = 'filesystem', 'path' = 'in', \
             'format' = 'csv' {more});"
        )
    };
    for sql in [
        table("INT", "") + "SELECT * FROM t",
        table("STRING", "") + "SELECT CAST(v AS INT) FROM t",
        table("STRING", "") + "SELECT * FROM t",
        format!("EXPLAIN SELECT '{VALUE}'"),
        format!("SELECT `{VALUE}` FROM orders"),
    ] {
        let run = sandbox.run(&sql, &[]);
        let all = run.out + &run.err;
        assert!(!all.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7}']), "{all:?}");
        assert!(all.contains(SPELLED), "{all:?}");
    }
    let sql = table("STRING", "") + "SELECT * FROM t";
    assert_eq!(sandbox.rows(&sql), VALUE);
    let json = sandbox.run(&sql, &["--format", "json"]).out;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["v"], VALUE);
}
