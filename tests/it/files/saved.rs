//! Text files as people save them. `tests/conformance/cases/saved` has more.

use super::{Folder, table};

#[test]
fn json_values_may_span_lines() {
    let folder = Folder::with(&[
        (
            "array.json",
            "[\r\n  {\r\n    \"a\": 1,\r\n    \"s\": \"}]\"\r\n  },\r\n  {\"a\": 2}\r\n]",
        ),
        ("objects.json", "{\n  \"a\": 1,\n  \"s\": \"}]\"\n}\n{\n  \"a\": 2\n}\n"),
        ("bad.json", "[\n  {\"a\": 1},\n  {\n    \"a\": \"x\"\n  }\n]"),
        ("short.json", "[\n  {\"a\": 1},\n"),
    ]);
    let select = |path| table("a INT, s STRING", path, "json", "") + "SELECT * FROM t";
    assert_eq!(folder.rows(&select("array.json")), "1,}] 2,");
    assert_eq!(folder.rows(&select("objects.json")), "1,}] 2,");
    assert_eq!(folder.rows("SELECT * FROM 'objects.json'"), "1,}] 2,");
    folder.refuses(&select("bad.json"), &["bad.json, line 3", "`a`"]);
    folder.refuses(&select("short.json"), &["short.json is cut short"]);
}

#[test]
fn an_array_may_be_longer_than_a_record() {
    let object = format!("{{\"s\": \"{}\"}}", "x".repeat(100_000));
    let folder = Folder::with(&[("a.json", &format!("[{}]", vec![object; 180].join(",")))]);
    assert_eq!(folder.rows("SELECT COUNT(*) FROM 'a.json'"), "180");
}

#[test]
fn a_record_has_at_most_16_mib() {
    let folder = Folder::with(&[]);
    let select = table("s STRING", "a.csv", "csv", "") + "SELECT COUNT(*) FROM t";
    folder.write("a.csv", format!("a\n{}\nb\n", "x".repeat(16 << 20)));
    assert_eq!(folder.rows(&select), "3");
    folder.write("a.csv", format!("a\n{}\nb\n", "x".repeat(17_000_000)));
    folder.refuses(&select, &["a.csv, line 2", "longer than 16 MiB"]);
}

#[test]
fn a_code_page_is_named_and_never_guessed() {
    let folder = Folder::with(&[]);
    folder.write("gbk.csv", b"city\n\xc9\xcf\xba\xa3\n");
    folder.write("other.csv", b"city\nOslo\n\xff\xff\n");
    let named =
        |path, name| table("city STRING", path, "csv", &format!(", 'windrow.encoding' = '{name}'"));
    assert_eq!(folder.rows(&(named("gbk.csv", "GBK") + "SELECT * FROM t")), "上海");
    let hinted = "SELECT * FROM 'gbk.csv' /*+ OPTIONS('windrow.encoding' = 'gbk') */";
    assert_eq!(folder.rows(hinted), "上海");
    folder.refuses("SELECT * FROM 'gbk.csv'", &["line 2", "windrow.encoding"]);
    folder.refuses(&(named("other.csv", "GBK") + "SELECT * FROM t"), &["line 3", "is not GBK"]);
    folder.refuses(&(named("gbk.csv", "Chinese?") + "SELECT * FROM t"), &["a code page such as"]);
    folder.refuses(&(named("out", "GBK") + "INSERT INTO t VALUES ('a')"), &["only in UTF-8"]);
}

#[test]
fn a_column_that_is_not_used_blocks_nothing() {
    let folder = Folder::with(&[("a.csv", "id,city,n,adedd,more\n1,Oslo,many,,\n")]);
    let ddl = table("id INT, city STRING, n INT, added DATE", "a.csv", "csv", "");
    assert_eq!(folder.rows(&format!("{ddl} SELECT id, city FROM t")), "1,Oslo");
    folder.refuses(&format!("{ddl} SELECT n FROM t"), &["many"]);
    folder.refuses(
        &format!("{ddl} SELECT added FROM t"),
        &["no column `added`", "did you mean `adedd`?"],
    );
}
