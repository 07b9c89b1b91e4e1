use crate::error::ErrorKind;
use crate::sql::syntax::parse_type_text;
use crate::sql::*;

fn change(sql: &str) -> Change {
    match parsed(sql).unwrap().remove(0).command {
        Command::Change(change) => change,
        other => panic!("{other:?}"),
    }
}

#[test]
fn types_have_flinks_spellings_and_defaults() {
    for (spelling, canonical) in [
        ("integer", "INT"),
        ("DOUBLE PRECISION", "DOUBLE"),
        ("DEC", "DECIMAL(10, 0)"),
        ("NUMERIC(5)", "DECIMAL(5, 0)"),
        ("VARCHAR", "STRING"),
        ("CHAR", "CHAR(1)"),
        ("VARBINARY(2147483647)", "BYTES"),
        ("TIME", "TIME(0)"),
        ("TIMESTAMP WITHOUT TIME ZONE", "TIMESTAMP(6)"),
        ("TIMESTAMP(3) WITH LOCAL TIME ZONE", "TIMESTAMP_LTZ(3)"),
        ("INT NOT NULL ARRAY ARRAY", "ARRAY<ARRAY<INT>>"),
        ("MAP<STRING, ARRAY<ARRAY<INT NOT NULL>>>", "MAP<STRING, ARRAY<ARRAY<INT>>>"),
        ("ROW(a INT 'first', `b c` ROW<d DATE>)", "ROW<`a` INT, `b c` ROW<`d` DATE>>"),
    ] {
        assert_eq!(parse_type_text(spelling).unwrap().to_string(), canonical);
    }
    for wrong in ["DECIMAL(2, 3)", "TIMESTAMP(10)", "CHAR(0)", "ROW<a INT, a INT>", "INT INT", ""] {
        assert!(parse_type_text(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn semicolons_in_strings_names_and_comments_end_nothing() {
    let script = ";; SELECT ';' AS `;` /* ; */ -- ;\n; SELECT 2 -- the end";
    assert_eq!(parsed(script).unwrap().len(), 2);
    assert!(parsed("-- nothing").unwrap().is_empty());
}

#[test]
fn a_setting_may_be_quoted_or_not() {
    for sql in ["SET 'a.b-c' = '1 min'", "set a.b-c=1 min;", "SET a.b-c = '1 min' -- why\r\n"] {
        let Change::Set { key, value } = change(sql) else { panic!("{sql}") };
        assert_eq!((key.text.as_str(), value.text.as_str()), ("a.b-c", "1 min"));
    }
    assert!(parsed("SET a = 1\nSELECT 1").is_err());
}

#[test]
fn words_of_the_grammar_can_name_columns() {
    let sql =
        "CREATE TABLE t (watermark INT, `primary` INT, comment STRING COMMENT 'c', `like` INT)";
    let Change::CreateTable(table) = change(sql) else { panic!() };
    let names: Vec<_> = table.columns.iter().map(|column| column.name.text.as_str()).collect();
    assert_eq!(names, ["watermark", "primary", "comment", "like"]);
}

#[test]
fn sparks_clauses_come_in_any_order() {
    let sql = r#"CREATE TABLE t (a INT) USING PAIMON TBLPROPERTIES ("k" = 'v') PARTITIONED BY (a) COMMENT 'c'"#;
    let Change::CreateTable(table) = change(sql) else { panic!() };
    assert!(table.using_paimon);
    assert_eq!(table.options.get("k"), Some("v"));
    assert_eq!((table.partition_keys.len(), table.comment.as_deref()), (1, Some("c")));
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    for (sql, name) in [
        ("CREATE TEMPORARY FUNCTION f AS 'x'", "FUNCTION"),
        ("ALTER TABLE t RENAME TO u", "RENAME"),
        ("SHOW CREATE VIEW v", "SHOW CREATE VIEW"),
        ("CREATE TABLE t (a MULTISET<INT>)", "MULTISET"),
        ("SELECT * FROM t TABLESAMPLE BERNOULLI (1)", "TABLESAMPLE"),
        ("SELECT * FROM t, LATERAL TABLE(f(a))", "LATERAL"),
        ("SELECT * FROM generate_series(1, 2)", "generate_series"),
        ("SELECT a INTO u FROM t", "INTO"),
        ("WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r", "RECURSIVE"),
    ] {
        let error = parsed(sql).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{sql}: {error}");
        assert!(error.to_string().contains(name) && error.span().is_some(), "{sql}: {error}");
    }
}

#[test]
fn absurd_statements_are_refused_before_they_are_built() {
    let nest = |open: &str, core: &str, close: &str, n| open.repeat(n) + core + &close.repeat(n);
    for (sql, words) in [
        (format!("SELECT {}", nest("(", "1", ")", 10_000)), "nested more than 64"),
        (format!("SELECT {}", nest("CASE WHEN a THEN ", "1", " END", 100)), "nested more than 64"),
        (format!("SELECT 1{}", " + 1".repeat(10_000)), "500 operators"),
        (format!("SELECT a{}", " IS NULL".repeat(10_000)), "500 operators"),
        (format!("SELECT a{}", "[1]".repeat(10_000)), "500 operators"),
        (format!("SELECT a{}", ".b".repeat(10_000)), "500 operators"),
        (
            format!("SELECT {}", nest("(", "1", &format!("{})", "+1".repeat(20)), 30)),
            "500 operators",
        ),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(10_000)), "1000 SELECTs"),
        (format!("SELECT * FROM {}", nest("((SELECT * FROM ", ",", "))", 30)), "doubled brackets"),
        (nest("WITH t AS (", "SELECT 1", ") SELECT 1", 20), "WITH is nested"),
        (format!("CREATE TABLE t (a {})", nest("ARRAY<", "INT", ">", 100)), "type is nested"),
        (format!("CREATE TABLE t (a INT{})", " ARRAY".repeat(10_000)), "type is nested"),
    ] {
        let error = parsed(&sql).unwrap_err().to_string();
        assert!(error.contains(words), "{}: {error}", &sql[..40]);
    }
}

#[test]
fn long_flat_lists_are_not_deep() {
    let values = format!("VALUES (-1){}", ", (-1)".repeat(2000));
    let case = format!("SELECT CASE {}END FROM t", "WHEN a = 1 AND b = 2 THEN 3 ".repeat(500));
    assert_eq!(parsed(&format!("{values}; {case}")).unwrap().len(), 2);
}

#[test]
fn no_truncation_of_a_script_panics() {
    let script =
        "SET a.b = 订单; CREATE TABLE IF NOT EXISTS d.t (a ROW<b DECIMAL(3, 1)>, c AS a.b + 1,
        WATERMARK FOR c AS c, PRIMARY KEY (a) NOT ENFORCED) COMMENT '注' WITH ('k' = 'v');
        INSERT INTO t /*+ OPTIONS('k' = 'v') */ PARTITION (p = -1) (a)
        SELECT `a` FROM (SELECT * FROM TUMBLE(TABLE 'x.csv', DESCRIPTOR(c), INTERVAL '1' DAY));";
    assert_eq!(parsed(script).unwrap().len(), 3);
    for (end, _) in script.char_indices() {
        if let Err(error) = parsed(&script[..end]) {
            let place = error.span().and_then(|span| Text::new(&script[..end]).range(span));
            assert!(place.is_some(), "{}: {error}", &script[..end]);
        }
    }
}

fn parsed(sql: &str) -> crate::Result<Vec<crate::sql::Statement>> {
    parse_script(sql, &Default::default()).all()
}

/// One of each statement, for random changes to start from.
const SOUND: [&str; 8] = [
    "CREATE TABLE IF NOT EXISTS a . b ( x ARRAY < ROW < y DECIMAL ( 3 , 1 ) > > NOT NULL , t AS f ( x ) , \
     WATERMARK FOR t AS t - INTERVAL '1' SECOND , PRIMARY KEY ( x ) NOT ENFORCED ) WITH ( 'k' = 'v' ) LIKE c",
    "SELECT /*+ OPTIONS('a'='b') */ x [ 1 ] . y , CASE WHEN x THEN - 1.5e3 END , CAST ( x AS INT ) FROM t",
    "INSERT INTO t PARTITION ( a = 1 ) SELECT COUNT ( * ) FROM TABLE ( SESSION ( TABLE u PARTITION BY k , \
     DESCRIPTOR ( ts ) , INTERVAL '1 02:03' DAY TO MINUTE ) ) GROUP BY CUBE ( a , b )",
    "WITH c AS ( VALUES ( 1 ) ) SELECT SUM ( x ) OVER ( ORDER BY t ROWS 2 PRECEDING ) FROM c , UNNEST ( z )",
    "SELECT TUMBLE_END ( t , INTERVAL '1' HOUR ) FROM a JOIN b FOR SYSTEM_TIME AS OF a . p ON x IN ( 1 ) \
     GROUP BY TUMBLE ( t , INTERVAL '1' HOUR ) ORDER BY 1 LIMIT 3",
    "EXECUTE STATEMENT SET BEGIN INSERT INTO t SELECT JSON_OBJECT ( 'a' VALUE TRIM ( BOTH x ) ) ; END",
    "SET a = b ; SHOW TABLES FROM d NOT LIKE 'x' ; STOP JOB '1' WITH DRAIN ; CALL sys . f ( a => 1 )",
    "ALTER TABLE t ADD ( x INT METADATA FROM 'k' VIRTUAL ) ; DROP TEMPORARY VIEW IF EXISTS `上 海`",
];

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(2000))]

    #[test]
    fn no_script_panics_and_every_error_lies_in_it(
        sound in proptest::sample::select(&SOUND[..]),
        changes in proptest::collection::vec((0..4_u8, 0..1000_usize, 0..1000_usize, "\\PC{0,3}|['`\n\r]"), 1..4),
    ) {
        let all: Vec<_> = SOUND.iter().flat_map(|sql| sql.split(' ')).collect();
        let mut words: Vec<&str> = sound.split(' ').collect();
        for (kind, at, other, noise) in &changes {
            let at = at % words.len();
            match kind {
                0 => _ = words.remove(at),
                1 => words.insert(at, all[other % all.len()]),
                2 => words[at] = all[other % all.len()],
                _ => words.insert(at, noise.as_str()),
            }
        }
        let script = words.join(" ");
        for unparsed in parse_script(&script, &Default::default()).statements {
            let span = unparsed.err().and_then(|it| it.error.span());
            let is_within = span.is_none_or(|span| Text::new(&script).underline(span).is_some());
            proptest::prop_assert!(is_within, "{script}");
        }
    }
}

#[test]
fn a_script_is_complete_at_a_semicolon_that_ends_a_statement() {
    let is_complete = |sql: &str| parse_script(sql, &Default::default()).is_complete;
    let set = "EXECUTE STATEMENT SET BEGIN INSERT INTO t SELECT 1;";
    for sql in ["", "-- a;", "SELECT 1; -- a", "SELEC;", &format!("{set} END;")] {
        assert!(is_complete(sql), "{sql}");
    }
    for sql in ["SELECT 1", "SELECT 1 -- a;", "SELECT ';", "SELECT `;", "SELECT /* ;", set] {
        assert!(!is_complete(sql), "{sql}");
    }
}
