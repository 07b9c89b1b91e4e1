//! The engine against the model, on random tables, queries and settings.
//!
//! A failure prints the smallest script and files that still show it; keep those in `reduced.rs`.
//! `.cargo/config.toml` fixes the seed. To search further, set `PROPTEST_RNG_SEED` or `PROPTEST_CASES`.

mod chained;
mod changes;
#[cfg(feature = "ballista")]
mod cluster;
mod engine;
mod input;
mod job;
mod jobs;
mod joined;
mod random;
mod reduced;
mod resume;
mod sql;

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{TestCaseResult, TestRunner};

use self::engine::{Files, Settings};
use self::input::Input;
use self::random::{clock, settings};
use self::sql::Query;
use crate::model::{Aggregate, Answer, Expr, Function, Grouping, Value, Windowed};

const WINDOW_END: usize = 1;
const FIRST_KEY: usize = 2;

const ROW_BY_ROW: Settings =
    Settings { batch_size: Some(1), parallelism: Some(3), memory_kb: None };

fn cases(cases: u32) -> ProptestConfig {
    // A seed would replay nothing once a strategy changes, so none is saved.
    ProptestConfig {
        cases,
        failure_persistence: None,
        max_shrink_time: 120_000,
        max_shrink_iters: 100_000,
        ..Default::default()
    }
}

fn aggregation() -> impl Strategy<Value = (Input, Query)> {
    clock().prop_flat_map(|clock| (clock.input(), clock.aggregation()))
}

fn column(rows: &[Vec<Value>], column: usize) -> Vec<&Value> {
    rows.iter().map(|row| &row[column]).collect()
}

/// The same rows in any order, and the same number of late ones.
fn same_rows(engine: &Answer, model: &Answer) -> TestCaseResult {
    let mut surplus: BTreeMap<&Vec<Value>, i64> = BTreeMap::new();
    engine.rows.iter().for_each(|row| *surplus.entry(row).or_default() += 1);
    model.rows.iter().for_each(|row| *surplus.entry(row).or_default() -= 1);
    let only = |sign| -> Vec<_> {
        surplus.iter().filter(|(_, n)| n.signum() == sign).map(|(row, _)| row).take(10).collect()
    };
    let (extra, missing) = (only(1), only(-1));
    prop_assert!(extra.is_empty() && missing.is_empty(), "extra {extra:?}\nmissing {missing:?}");
    prop_assert_eq!(engine.late_rows, model.late_rows, "late rows: the engine's, the model's");
    Ok(())
}

/// The model's rows under each of the settings, in one order whatever the settings.
fn agrees(input: &Input, query: &Query, settings: [Settings; 2]) -> TestCaseResult {
    let model = query.model(&input.table().stream());
    let files = Files::new(input);
    let first = files.run(&query.to_string(), settings[0])?;
    same_rows(&first, &model)?;
    let ordered_by = if query.grouping.aggregates.is_empty() { FIRST_KEY } else { WINDOW_END };
    prop_assert_eq!(column(&first.rows, ordered_by), column(&model.rows, ordered_by), "order");

    let second = files.run(&query.to_string(), settings[1])?;
    same_rows(&second, &model)?;
    prop_assert_eq!(first.rows, second.rows, "the order depends on the settings");
    Ok(())
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn window_aggregates_come_in_order_of_their_end(
        (input, query) in aggregation(),
        settings in [settings(1..4), settings(4..40)],
    ) {
        agrees(&input, &query, settings)?;
    }
}

proptest! {
    #![proptest_config(cases(2))]

    #[test]
    fn many_rows_and_keys(
        (input, query) in clock().prop_flat_map(|clock| (clock.large_input(), clock.aggregation())),
        settings in [Just(Settings::default()).boxed(), settings(200..5000).boxed()],
    ) {
        agrees(&input, &query, settings)?;
    }
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn rows_with_their_windows_come_in_arrival_order(
        (input, query) in clock().prop_flat_map(|clock| (clock.input(), clock.selection())),
        settings in [settings(1..4), settings(4..40)],
    ) {
        agrees(&input, &query, settings)?;
    }

    #[test]
    fn order_by_and_limit_see_all_windows(
        (input, query) in aggregation(),
        descending in any::<bool>(),
        limit in 1..12_usize,
    ) {
        // The window and the keys break ties.
        let ranked_by = FIRST_KEY + query.grouping.keys.len();
        let keys: String = (0..query.grouping.keys.len()).map(|key| format!(", k{key}")).collect();
        let direction = if descending { "DESC" } else { "ASC" };
        let sql = format!(
            "{query} ORDER BY a0 {direction}, window_start, window_end{keys} LIMIT {limit}"
        );

        let mut model = query.model(&input.table().stream());
        model.rows.sort_by(|a, b| {
            let rank = a[ranked_by].cmp(&b[ranked_by]);
            if descending { rank.reverse() } else { rank }.then(a.cmp(b))
        });
        model.rows.truncate(limit);

        let files = Files::new(&input);
        for settings in [Settings::default(), ROW_BY_ROW] {
            let answer = files.run(&sql, settings)?;
            same_rows(&answer, &model)?;
            prop_assert_eq!(&answer.rows, &model.rows, "order");
        }
    }

    #[test]
    fn a_limit_alone_takes_the_first_rows((input, query) in aggregation(), limit in 1..12_usize) {
        let files = Files::new(&input);
        let mut first = files.run(&query.to_string(), Settings::default())?.rows;
        first.truncate(limit);
        prop_assert_eq!(files.run(&format!("{query} LIMIT {limit}"), ROW_BY_ROW)?.rows, first);
    }

    #[test]
    fn distinct_sees_all_windows((input, query) in aggregation(), pick in any::<Index>()) {
        let aggregate = pick.index(query.grouping.aggregates.len());
        let sql = format!("SELECT DISTINCT a{aggregate} FROM ({query})");

        let Answer { rows, late_rows } = query.model(&input.table().stream());
        let values = BTreeSet::from_iter(column(&rows, FIRST_KEY + query.grouping.keys.len() + aggregate));
        let rows = values.into_iter().map(|value| vec![value.clone()]).collect();

        let files = Files::new(&input);
        let whole = files.run(&sql, Settings::default())?;
        same_rows(&whole, &Answer { rows, late_rows })?;
        prop_assert_eq!(files.run(&sql, ROW_BY_ROW)?, whole);
    }

    /// The sink's key leaves out the window's end, and maybe its start, so windows overwrite one
    /// another.
    #[test]
    fn a_sink_with_a_coarser_key_keeps_the_last_window(
        (input, windows) in clock().prop_flat_map(|clock| (clock.input(), clock.windows())),
        start_in_key in any::<bool>(),
        buckets in select(&[1, 3, -1]),
        settings in settings(1..40),
    ) {
        let city = Expr::Column("city");
        let filter = Some(Expr::Not(Expr::IsNull(city.clone().into()).into()));
        let query = Query {
            from: Windowed { windows, filter },
            grouping: Grouping {
                keys: vec![city],
                aggregates: vec![Aggregate::count_rows(), Aggregate::new(Function::Sum, "amount")],
            },
        };
        let key = if start_in_key { "window_start, city" } else { "city" };
        let sql = format!(
            "CREATE TABLE latest (
               window_start TIMESTAMP(3), window_end TIMESTAMP(3), city STRING,
               n BIGINT, total DECIMAL(38, 2), PRIMARY KEY ({key}) NOT ENFORCED
             ) USING paimon TBLPROPERTIES ('bucket' = '{buckets}');
             INSERT INTO latest {query};
             SELECT * FROM latest"
        );

        let Answer { rows, late_rows } = query.model(&input.table().stream());
        let mut latest = BTreeMap::new();
        for row in rows {
            latest.insert((start_in_key.then(|| row[0].clone()), row[FIRST_KEY].clone()), row);
        }
        let model = Answer { rows: latest.into_values().collect(), late_rows };
        same_rows(&Files::new(&input).run(&sql, settings)?, &model)?;
    }
}

/// Random cases prove little if they are mostly empty, or mostly on time.
#[test]
fn the_random_cases_are_hard_enough() {
    let mut runner = TestRunner::deterministic();
    let (mut with_rows, mut with_late_rows, mut with_partly_late_rows) = (0, 0, 0);
    for _ in 0..100 {
        let (input, query) = aggregation().new_tree(&mut runner).unwrap().current();
        let table = input.table();
        let answer = query.model(&table.stream());
        with_rows += usize::from(answer.rows.len() > 3);
        with_late_rows += usize::from(answer.late_rows > 0);
        with_partly_late_rows += usize::from(table.arrivals().iter().any(|row| {
            let windows = query.from.windows.of(row.time);
            let closed = windows.iter().filter(|w| w.is_closed_by(row.watermark)).count();
            (1..windows.len()).contains(&closed)
        }));
    }
    let counts = (with_rows, with_late_rows, with_partly_late_rows);
    assert!(with_rows > 70 && with_late_rows > 40 && with_partly_late_rows > 25, "{counts:?}");
}
