//! Random inputs, queries and settings.
//!
//! Times and lengths are small multiples of one tick, give or take a millisecond or two, so that
//! rows and watermarks land on the edges of windows all the time.

mod jobs;

use std::ops::Range;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use rust_decimal::Decimal;

use super::engine::Settings;
use super::input::{COLUMNS, Format, Input, Type};
use super::sql::Query;
use crate::model::Expr::{Column, Literal, WindowEnd, WindowStart};
use crate::model::{Aggregate, Expr, Function, Grouping, Row, Value, Windowed, Windows};

const YEAR_1950_MS: i64 = -631_152_000_000;
const YEAR_2026_MS: i64 = 1_767_225_600_000;
const YEAR_9999_MS: i64 = 253_370_764_800_000;

/// Empty, in need of quoting, beyond ASCII, and longer than a string view keeps inline.
const CITIES: [&str; 6] =
    ["a", "上海", "", "b,\"'", "a name of some length, 1", "a name of some length, 2"];

/// The scale of a case, which its input and its query share.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    origin_ms: i64,
    tick_ms: i64,
}

pub fn clock() -> impl Strategy<Value = Clock> {
    (select(&[1000, 1, 60_000, 3_600_000]), select(&[YEAR_2026_MS, 0, YEAR_1950_MS])).prop_map(
        // From just before the origin, so that times cross zero.
        |(tick_ms, origin_ms)| Clock { origin_ms: origin_ms - 6 * tick_ms, tick_ms },
    )
}

impl Clock {
    fn ticks(self, count: Range<i64>) -> impl Strategy<Value = i64> + Clone {
        count.prop_map(move |count| count * self.tick_ms)
    }

    /// Mostly a few short files; sometimes more files than a reader keeps open.
    pub fn input(self) -> impl Strategy<Value = Input> {
        let partitions = prop_oneof![
            3 => vec(self.partition(0..40), 1),
            8 => vec(self.partition(0..20), 2..5),
            2 => vec(self.partition(0..4), 1..100),
        ];
        self.stored(partitions.boxed(), 1..9)
    }

    /// Enough rows for several full batches, with thousands of keys in a window.
    pub fn large_input(self) -> impl Strategy<Value = Input> {
        let partition = (3000..9000_usize, 100..2000_i64, any::<u64>()).prop_map(
            move |(rows, rows_per_tick, seed)| {
                let mut state = seed;
                let mut below = move |limit: i64| {
                    // Knuth's 64-bit linear congruential generator: a strategy per value is slow.
                    state =
                        state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                    (state >> 33) as i64 % limit
                };
                let row = |number: usize| {
                    let behind = if below(20) == 0 { below(12) } else { 0 };
                    let tick = number as i64 / rows_per_tick - behind;
                    let time = self.origin_ms + tick * self.tick_ms - below(3);
                    let mut row = Row::from([
                        ("city", Value::Text(format!("城市 {}", below(300)))),
                        ("quantity", Value::Int(below(40) - 20)),
                        ("account", Value::Int(below(3000) << 20)),
                        ("amount", Value::Decimal(Decimal::new(below(100_000) - 500, 2))),
                        ("ratio", Value::double(below(64) as f64 / 4.0)),
                        ("paid", Value::Bool(below(3) > 0)),
                        ("sent", Value::Time(time - below(3) * self.tick_ms)),
                    ]);
                    row.values_mut().filter(|_| below(30) == 0).for_each(|v| *v = Value::Null);
                    row.insert("ts", Value::Time(time));
                    row
                };
                (0..rows).map(row).collect()
            },
        );
        self.stored(vec(partition, 1..4), 500..10_000)
    }

    fn stored(
        self,
        partitions: impl Strategy<Value = Vec<Vec<Row>>>,
        group_rows: Range<usize>,
    ) -> impl Strategy<Value = Input> {
        let parquet = (group_rows, prop::bool::weighted(0.8), prop::bool::weighted(0.8)).prop_map(
            |(group_rows, statistics, dictionaries)| Format::Parquet {
                group_rows,
                statistics,
                dictionaries,
            },
        );
        let format = prop_oneof![1 => Just(Format::Csv), 1 => Just(Format::Json), 2 => parquet];
        let watermark = option::weighted(0.95, self.watermark().boxed());
        (partitions, format, watermark, prop::bool::weighted(0.08), prop::bool::weighted(0.15))
            .prop_map(|(mut partitions, format, watermark, batch_mode, computed_time)| {
                for (row, id) in partitions.iter_mut().flatten().zip(1..) {
                    row.insert("id", Value::Int(id));
                }
                Input { partitions, format, watermark, batch_mode, computed_time }
            })
    }

    /// Rows that drift forward in time, some of them far behind and a few in another age.
    fn partition(self, rows: Range<usize>) -> impl Strategy<Value = Vec<Row>> {
        let advance =
            prop_oneof![8 => self.ticks(0..1), 8 => self.ticks(1..3), 1 => self.ticks(3..30)];
        let behind =
            prop_oneof![3 => self.ticks(0..1), 2 => self.ticks(1..5), 1 => self.ticks(5..20)];
        let nudge_ms = select(&[0, 0, -1, -1, -2, 1]);
        let stray = option::weighted(0.01, select(&[0, YEAR_9999_MS]));
        let sent = option::weighted(0.8, self.ticks(0..4));
        vec((advance, behind, nudge_ms, stray, sent, values().boxed()).boxed(), rows).prop_map(
            move |drafts| {
                let mut now = self.origin_ms;
                let rows =
                    drafts.into_iter().map(|(advance, behind, nudge_ms, stray, sent, mut row)| {
                        now += advance;
                        let time = stray.unwrap_or(now - behind) + nudge_ms;
                        row.insert("ts", Value::Time(time));
                        row.insert("sent", sent.map_or(Value::Null, |lag| Value::Time(now - lag)));
                        row
                    });
                rows.collect()
            },
        )
    }

    fn watermark(self) -> impl Strategy<Value = Expr> {
        let delayed = move |column| self.ticks(1..5).prop_map(move |ms| Column(column).shift(-ms));
        prop_oneof![
            4 => Just(Column("ts")),
            8 => delayed("ts"),
            1 => Just(Column("ts").shift(-1)),
            // Ahead of the rows, from another column, and NULL for some rows.
            1 => self.ticks(1..2).prop_map(|ms| Column("ts").shift(ms)),
            1 => delayed("sent"),
            1 => delayed("ts").prop_map(|time| Expr::When(Column("paid").into(), time.into())),
        ]
    }

    pub fn windows(self) -> impl Strategy<Value = Windows> {
        let offset = move || prop_oneof![self.ticks(0..1), self.ticks(-9..10)];
        prop_oneof![
            2 => (self.ticks(1..8), offset())
                .prop_map(|(size, offset)| Windows::Tumble { size, offset: offset % size }),
            4 => (self.ticks(1..6), self.ticks(1..13), offset())
                .prop_map(|(slide, size, offset)| Windows::Hop { slide, size, offset }),
            3 => (self.ticks(1..4), 1..7_i64, offset()).prop_map(|(step, steps, offset)| {
                Windows::Cumulate { step, size: step * steps, offset }
            }),
        ]
    }

    /// A condition on the row alone.
    fn row_condition(self) -> impl Strategy<Value = Expr> {
        prop_oneof![
            Just(Column("paid")),
            (-1..3_i64).prop_map(|n| Column("quantity").less(Literal(Value::Int(n)))),
            select(&CITIES).prop_map(|city| {
                Expr::Not(Column("city").equal(Literal(Value::Text(city.into()))).into())
            }),
            Just(Expr::Not(Expr::IsNull(Column("amount").into()).into())),
            self.moment().prop_map(|time| Column("ts").less(time)),
            self.moment().prop_map(|time| time.less(Column("ts"))),
        ]
    }

    /// A condition that a row may meet in only some of its windows.
    fn window_condition(self) -> impl Strategy<Value = Expr> {
        prop_oneof![
            self.moment().prop_map(|time| WindowEnd.less(time)),
            self.moment().prop_map(|time| time.less(WindowStart)),
            self.ticks(1..5).prop_map(|ms| Column("ts").less(WindowStart.shift(ms))),
            self.ticks(1..5).prop_map(|ms| WindowEnd.shift(-ms).less(Column("sent"))),
        ]
    }

    fn moment(self) -> impl Strategy<Value = Expr> {
        self.ticks(0..15).prop_map(move |ms| Literal(Value::Time(self.origin_ms + ms)))
    }

    fn condition(self) -> impl Strategy<Value = Expr> {
        // Boxed, or the nested value trees overflow a test's stack.
        let simple = move || {
            prop_oneof![3 => self.row_condition().boxed(), 1 => self.window_condition().boxed()]
                .boxed()
        };
        prop_oneof![
            3 => simple(),
            1 => (simple(), simple()).prop_map(|(a, b)| Expr::And(a.into(), b.into())),
            1 => (simple(), simple()).prop_map(|(a, b)| Expr::Or(a.into(), b.into())),
        ]
        .boxed()
    }

    fn windowed(self) -> impl Strategy<Value = Windowed> {
        (self.windows(), option::weighted(0.35, self.condition()))
            .prop_map(|(windows, filter)| Windowed { windows, filter })
    }

    fn aggregate(self) -> impl Strategy<Value = Aggregate> {
        (call(), option::weighted(0.2, self.condition()))
            .prop_map(|(call, filter)| Aggregate { filter, ..call })
    }

    /// A window aggregate by up to two keys.
    pub fn aggregation(self) -> impl Strategy<Value = Query> {
        let mut keys =
            ["city", "quantity", "account", "amount", "paid", "sent"].map(Column).to_vec();
        keys.push(Column("quantity").less(Literal(Value::Int(1))));
        keys.push(Column("ts").less(WindowStart.shift(2 * self.tick_ms)));
        let keys = prop_oneof![
            1 => Just(vec![Column("city")]),
            4 => prop::sample::subsequence(keys, 0..=2).prop_shuffle(),
        ];
        (self.windowed(), keys, vec(self.aggregate().boxed(), 1..5)).prop_map(
            |(from, keys, aggregates)| Query { from, grouping: Grouping { keys, aggregates } },
        )
    }

    /// Rows with their windows, `id` first.
    pub fn selection(self) -> impl Strategy<Value = Query> {
        let others = COLUMNS[1..].iter().map(|(name, _)| Column(name)).collect::<Vec<_>>();
        (self.windowed(), prop::sample::subsequence(others, 0..4)).prop_map(|(from, others)| {
            let keys = [vec![Column("id")], others].concat();
            Query { from, grouping: Grouping { keys, aggregates: Vec::new() } }
        })
    }
}

/// An aggregate of any column, with no FILTER.
fn call() -> impl Strategy<Value = Aggregate> {
    use Function::{Avg, Count, FirstValue, LastValue, Max, Min, Sum};
    let of = |functions: &'static [Function], keep: fn(Type) -> bool, distinct: f64| {
        let columns = COLUMNS.iter().filter(|(_, kind)| keep(*kind)).map(|(name, _)| *name);
        (select(functions), select(Vec::from_iter(columns)), prop::bool::weighted(distinct))
            .prop_map(|(function, column, distinct)| Aggregate {
                distinct,
                ..Aggregate::new(function, column)
            })
    };
    let is_number = |kind| matches!(kind, Type::Int | Type::BigInt | Type::Decimal | Type::Double);
    prop_oneof![
        2 => Just(Aggregate::count_rows()),
        3 => of(&[Count], |_| true, 0.7),
        5 => of(&[Sum, Avg], is_number, 0.25),
        3 => of(&[Min, Max], |_| true, 0.25),
        2 => of(&[FirstValue, LastValue], |_| true, 0.0),
    ]
}

/// The columns that are neither times nor `id`. Values repeat, so that groups have several rows.
fn values() -> impl Strategy<Value = Row> {
    fn nullable(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        option::weighted(0.85, values).prop_map(|value| value.unwrap_or(Value::Null))
    }
    let cents = prop_oneof![3 => -2..3_i64, 1 => -9_999_999_999..=9_999_999_999_i64];
    let columns = (
        nullable(select(&CITIES).prop_map(|city| Value::Text(city.into()))),
        nullable((-2..4_i64).prop_map(Value::Int)),
        nullable(select(&[0, 1, -1, 1 << 32, (1 << 53) + 1]).prop_map(Value::Int)),
        nullable(cents.prop_map(|cents| Value::Decimal(Decimal::new(cents, 2)))),
        nullable((-6..7).prop_map(|quarters| Value::double(f64::from(quarters) / 4.0))),
        nullable(any::<bool>().prop_map(Value::Bool)),
    );
    columns.prop_map(|(city, quantity, account, amount, ratio, paid)| {
        Row::from([
            ("city", city),
            ("quantity", quantity),
            ("account", account),
            ("amount", amount),
            ("ratio", ratio),
            ("paid", paid),
        ])
    })
}

/// The default settings, or steps of `batch_rows` on up to five threads, in so little memory that
/// state goes to disk.
pub fn settings(batch_rows: Range<usize>) -> impl Strategy<Value = Settings> {
    let memory_kb = option::weighted(0.4, batch_rows.start * 2..batch_rows.start * 2 + 30);
    (option::weighted(0.8, batch_rows), option::weighted(0.9, 1..6_usize), memory_kb).prop_map(
        |(batch_size, parallelism, memory_kb)| Settings { batch_size, parallelism, memory_kb },
    )
}
