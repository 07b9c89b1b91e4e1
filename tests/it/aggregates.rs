//! Aggregates give one answer in every operator, whatever the batches and the threads.

use crate::sandbox::Sandbox;

const SETTINGS: [&str; 3] = [
    "",
    "SET 'windrow.batch-size' = '1'; SET 'parallelism.default' = '3';",
    "SET 'execution.runtime-mode' = 'batch';",
];

/// Writes the table `t`, with a row for each second, and gives its DDL.
fn table(sandbox: &Sandbox, rows: &[(&str, String)]) -> &'static str {
    let line = |(n, (key, value)): (usize, &(&str, String))| {
        format!("{n},2026-01-01 00:{:02}:{:02},{key},{value}\n", n / 60, n % 60)
    };
    sandbox.write("t.csv", rows.iter().enumerate().map(line).collect::<String>());
    "CREATE TABLE t (n INT, ts TIMESTAMP(3), k STRING, x DOUBLE, WATERMARK FOR ts AS ts)
     WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv', 'csv.null-literal' = '');"
}

/// The final rows of `query`, sorted, under each of the settings and as changes.
fn answers(sandbox: &Sandbox, ddl: &str, query: &str) -> Vec<Vec<String>> {
    let lines = |csv: &str| Vec::from_iter(csv.lines().skip(1).map(str::to_owned));
    let mut answers =
        SETTINGS.map(|set| lines(&sandbox.csv(&format!("{set}{ddl}{query}")))).to_vec();
    let run = sandbox.run(&format!("{ddl}{query}"), &["--format", "csv", "--changelog"]);
    assert_eq!(run.status, Some(0), "{}", run.err);
    let mut rows = Vec::new();
    for change in lines(&run.out) {
        match change.split_once(',').unwrap() {
            ("+I" | "+U", row) => rows.push(row.to_owned()),
            ("-U" | "-D", row) => drop(rows.remove(rows.iter().position(|it| it == row).unwrap())),
            _ => rows.push(change),
        }
    }
    answers.push(rows);
    answers.iter_mut().for_each(|rows| rows.sort());
    answers
}

#[test]
fn min_and_max_skip_nan_and_keep_infinities() {
    let groups: [(&str, &[&str]); 8] = [
        ("a", &["NaN", "1", "2"]),
        ("b", &["2", "NaN", "1", "NaN"]),
        ("c", &["NaN", "", "NaN"]),
        ("d", &["-Infinity", "NaN"]),
        ("e", &["Infinity"]),
        ("f", &["0.0", "-0.0"]),
        ("g", &["-0.0", "0.0"]),
        ("h", &[""]),
    ];
    let expected = [
        "a,1.0,2.0",
        "b,1.0,2.0",
        "c,NaN,NaN",
        "d,-Infinity,-Infinity",
        "e,Infinity,Infinity",
        "f,-0.0,0.0",
        "g,-0.0,0.0",
        "h,,",
    ];
    let rows = groups.iter().flat_map(|(k, values)| values.iter().map(|x| (*k, x.to_string())));
    let sandbox = Sandbox::new();
    let ddl = table(&sandbox, &rows.collect::<Vec<_>>());
    let over = |frame| {
        format!(
            "SELECT k, LAST_VALUE(low), LAST_VALUE(high) FROM (
               SELECT k, MIN(x) OVER w AS low, MAX(x) OVER w AS high FROM t
               WINDOW w AS (PARTITION BY k ORDER BY ts {frame})
             ) GROUP BY k"
        )
    };
    for query in [
        "SELECT k, MIN(x), MAX(x) FROM t GROUP BY k",
        "SELECT k, MIN(DISTINCT CAST(x AS FLOAT)), MAX(CAST(x AS FLOAT)) FROM t GROUP BY k",
        "SELECT k, MIN(x), MAX(x) FROM t GROUP BY k, SESSION(ts, INTERVAL '1' MINUTE)",
        "SELECT k, MIN(x), MAX(x)
         FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '20' SECOND))
         GROUP BY k, window_start, window_end HAVING window_start = TIMESTAMP '2026-01-01 00:00:00'",
        // Each key's NaN is taken back when its next row comes.
        "SELECT k, MIN(x), MAX(x) FROM (
           SELECT k, x FROM t UNION ALL
           SELECT k, CAST('NaN' AS DOUBLE) * COUNT(*) FROM t WHERE k < 'e' GROUP BY k
         ) GROUP BY k",
        &over(""),
        &over("ROWS 3 PRECEDING"),
    ] {
        for answer in answers(&sandbox, ddl, query) {
            assert_eq!(answer, expected, "{query}");
        }
    }
    for answer in answers(&sandbox, ddl, "SELECT MIN(x), MAX(x) FROM t WHERE k < 'd'") {
        assert_eq!(answer, ["1.0,2.0"]);
    }
}

/// By its definition. With whole values and quarters for fractions, no digit is lost.
fn percentile(values: impl Iterator<Item = Option<i32>>, fraction: f64) -> String {
    let mut values: Vec<_> = values.flatten().collect();
    values.sort_unstable();
    let Some(last) = values.len().checked_sub(1) else { return String::new() };
    let position = last as f64 * fraction;
    let [below, above] = [position.floor(), position.ceil()].map(|at| values[at as usize]);
    format!("{:?}", f64::from(below) + f64::from(above - below) * position.fract())
}

#[test]
fn percentiles_follow_frames_and_retractions() {
    let x = |n: usize| (!n.is_multiple_of(7)).then(|| (n * n * 31 % 101) as i32 - 50);
    let rows = (0..150).map(|n| ("a", x(n).map(|x| x.to_string()).unwrap_or_default()));
    let sandbox = Sandbox::new();
    let ddl = table(&sandbox, &rows.collect::<Vec<_>>());
    let check = |query: &str, mut expected: Vec<String>| {
        expected.sort();
        answers(&sandbox, ddl, query)
            .iter()
            .for_each(|rows| assert_eq!(*rows, expected, "{query}"));
    };
    let calls =
        "PERCENTILE(x, 0.5) @, PERCENTILE(x, ARRAY[0, 0.75]) @[2], PERCENTILE(x, 0.25, n % 3) @";
    let results = |id: usize, rows: std::ops::RangeInclusive<usize>| {
        let [median, upper] = [0.5, 0.75].map(|at| percentile(rows.clone().map(x), at));
        let weighted = percentile(rows.flat_map(|n| vec![x(n); n % 3]), 0.25);
        format!("{id},{median},{upper},{weighted}")
    };

    for (frame, reach) in [("", 150), ("ROWS 40 PRECEDING", 40), ("ROWS 0 PRECEDING", 0)] {
        let calls = calls.replace('@', &format!("OVER (ORDER BY ts {frame})"));
        let expected = (0..150_usize).map(|n| results(n, n.saturating_sub(reach)..=n));
        check(&format!("SELECT n, {calls} FROM t"), expected.collect());
    }
    // Each row takes back the one that came 50 before it.
    let latest = "SELECT MAX(n) AS n, LAST_VALUE(IFNULL(x, 99)) AS y FROM t GROUP BY n % 50";
    let calls = calls.replace('@', "");
    check(
        &format!("SELECT MAX(n), {calls} FROM (SELECT n, NULLIF(y, 99) AS x FROM ({latest}))"),
        vec![results(149, 100..=149)],
    );
}

#[test]
fn collect_sees_all_the_values_that_it_shares_with_a_percentile() {
    let sandbox = Sandbox::new();
    let ddl = table(&sandbox, &["1", "5", "2"].map(|x| ("a", x.to_owned())));
    let query = "SELECT PERCENTILE(x, 0.5), CARDINALITY(COLLECT(x)), COLLECT(x)[5e0] FROM t";
    answers(&sandbox, ddl, query).iter().for_each(|rows| assert_eq!(*rows, ["2.0,3,1"]));
}

#[test]
fn over_keeps_the_columns_that_only_its_functions_read() {
    let sandbox = Sandbox::new();
    let rows = [("a", "1"), ("b", "10"), ("a", "2"), ("a", "4"), ("b", "20")];
    let ddl = table(&sandbox, &rows.map(|(k, x)| (k, x.to_owned())));
    for (call, total) in [
        ("SUM(x) OVER w", "51.0"),
        ("COUNT(*) FILTER (WHERE n > 1) OVER w", "4"),
        ("RANK() OVER w", "9"),
        ("LAG(n) OVER w", "3"),
        ("LEAD(n) OVER w", "9"),
        ("n * COUNT(*) OVER w", "22"),
    ] {
        let query = format!(
            "SELECT SUM(v) FROM (SELECT {call} AS v FROM t WINDOW w AS (PARTITION BY k ORDER BY ts))"
        );
        answers(&sandbox, ddl, &query).iter().for_each(|rows| assert_eq!(*rows, [total], "{call}"));
    }
}

/// A low memory limit makes the chunks of the first phase small.
#[test]
fn final_groups_come_in_the_order_of_their_first_rows_on_any_threads() {
    let (sandbox, key) = (Sandbox::new(), |n: usize| n * n % 1009 / 2);
    let rows = (0..30_000).map(|n| format!("{},{n}\n", key(n)));
    sandbox.write("t.csv", format!("k,n\n{}", rows.collect::<String>()));
    let mut groups = Vec::<(usize, Vec<usize>)>::new();
    for n in 0..30_000 {
        match groups.iter_mut().find(|group| group.0 == key(n)) {
            Some(group) => group.1.push(n),
            None => groups.push((key(n), vec![n])),
        }
    }
    let line = |(key, all): &(usize, Vec<usize>)| {
        let (sum, odd) = (all.iter().sum::<usize>(), all.iter().filter(|n| *n % 2 == 1).count());
        format!("{key},{sum},{},{},{odd}", sum / all.len(), all[0])
    };
    let expected = Vec::from_iter(groups.iter().map(line));
    let query = "SELECT k, SUM(n), AVG(n), MIN(n), COUNT(*) FILTER (WHERE n % 2 = 1)
        FROM 't.csv' GROUP BY k";
    for threads in [1, 3] {
        let csv = sandbox.csv(&format!(
            "SET 'parallelism.default' = '{threads}'; SET 'windrow.batch-size' = '500';
             SET 'windrow.memory-limit' = '4 mb'; {query}"
        ));
        assert_eq!(Vec::from_iter(csv.lines().skip(1)), expected);
    }
}
