//! Random sessions, OVER windows, late firing and plain aggregates.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::{Clock, call};
use crate::model::Expr::{Column, Literal};
use crate::model::Function::{Avg, Count, Max, Min, Sum};
use crate::model::{Aggregate, Call, Expr, Frame, Grouping, Over, Sessions, Unit, Value};
use crate::property::input::COLUMNS;
use crate::property::job::{Job, Regrouping, Select, Stage};

/// The names of the results of an OVER, and of one beneath it.
const RESULTS: [&str; 3] = ["o0", "o1", "o2"];
const LOWER_RESULTS: [&str; 2] = ["b0", "b1"];

/// Which rule for late rows an OVER is to have.
#[derive(Debug, Clone, Copy)]
enum Frames {
    /// Bounded RANGE frames, which forget their keys.
    Ranges,
    Bounded,
    Any,
}

fn frames() -> impl Strategy<Value = Frames> {
    select(&[Frames::Ranges, Frames::Bounded, Frames::Any])
}

/// Few enough keys that rows meet others of their own.
fn partition_keys() -> impl Strategy<Value = Vec<Expr>> {
    prop_oneof![
        2 => Just(vec![Column("paid")]),
        4 => subsequence(["city", "quantity", "account", "amount"].map(Column).to_vec(), 0..=1),
        1 => Just(vec![Column("paid"), Column("city")]),
    ]
}

impl Clock {
    /// No WHERE, mostly.
    fn prefilter(self) -> impl Strategy<Value = Vec<Stage>> {
        option::weighted(0.2, self.row_condition().boxed())
            .prop_map(|condition| condition.into_iter().map(Stage::Filter).collect())
    }

    fn row_aggregates(self) -> impl Strategy<Value = Vec<Aggregate>> {
        let aggregate = (call(), option::weighted(0.15, self.row_condition().boxed()))
            .prop_map(|(call, filter)| Aggregate { filter, ..call });
        vec(aggregate.boxed(), 1..4)
    }

    fn gap_ms(self) -> impl Strategy<Value = i64> {
        (self.ticks(1..7), select(&[0, 0, 1])).prop_map(|(gap, nudge)| gap + nudge)
    }

    fn sessions(self) -> impl Strategy<Value = Sessions> {
        let filter =
            prop_oneof![3 => self.row_condition().boxed(), 1 => self.window_condition().boxed()];
        (partition_keys(), self.gap_ms(), option::weighted(0.3, filter))
            .prop_map(|(keys, gap_ms, filter)| Sessions { keys, gap_ms, filter })
    }

    fn session_select(self) -> BoxedStrategy<Select> {
        let by_own_keys =
            (self.sessions(), self.row_aggregates()).prop_map(|(from, aggregates)| {
                let keys = from.keys.iter().rev().cloned().collect();
                Select::Sessions { from, grouping: Grouping { keys, aggregates } }
            });
        let by_any_keys = (self.sessions(), partition_keys(), vec(self.aggregate().boxed(), 1..4))
            .prop_map(|(from, keys, aggregates)| Select::Sessions {
                from,
                grouping: Grouping { keys, aggregates },
            });
        let grouped = (self.gap_ms(), partition_keys(), self.row_aggregates()).prop_map(
            |(gap_ms, keys, aggregates)| Select::GroupedSessions {
                gap_ms,
                grouping: Grouping { keys, aggregates },
            },
        );
        let rows = self.sessions().prop_map(|from| Select::Sessions {
            from,
            grouping: Grouping { keys: vec![Column("id"), Column("city")], aggregates: Vec::new() },
        });
        prop_oneof![
            3 => by_own_keys.boxed(),
            1 => by_any_keys.boxed(),
            2 => grouped.boxed(),
            2 => rows.boxed(),
        ]
        .boxed()
    }

    pub fn session_job(self) -> impl Strategy<Value = Job> {
        (self.prefilter(), self.session_select())
            .prop_map(|(stages, select)| Job::new(stages, select))
    }

    fn frame(self, frames: Frames) -> BoxedStrategy<Frame> {
        let unit = match frames {
            Frames::Ranges => Just(Unit::Range).boxed(),
            Frames::Bounded | Frames::Any => select(&[Unit::Rows, Unit::Range]).boxed(),
        };
        let up_to_now = prop_oneof![3 => Just(0), 1 => -3..0_i64];
        let bounded =
            (up_to_now, 0..7_i64).prop_map(|(end, length)| (Some(end - length), Some(end)));
        let ends = match frames {
            Frames::Ranges | Frames::Bounded => bounded.boxed(),
            Frames::Any => prop_oneof![
                2 => bounded,
                3 => select(&[0, 0, 0, -1, -2, 2]).prop_map(|end| (None, Some(end))),
                3 => (1..4_i64, 0..6_i64).prop_map(|(end, length)| (Some(end - length), Some(end))),
                1 => option::of(-2..3_i64).prop_map(|start| (start, None)),
            ]
            .boxed(),
        };
        let frame = move |(unit, (start, end)): (Unit, (Option<i64>, Option<i64>))| {
            let scale = if unit == Unit::Range { self.tick_ms } else { 1 };
            Frame { unit, start: start.map(|n| n * scale), end: end.map(|n| n * scale) }
        };
        (unit, ends).prop_map(frame).boxed()
    }

    fn over(self, frames: Frames, names: &'static [&'static str]) -> BoxedStrategy<Over> {
        let aggregate =
            (call(), self.frame(frames)).prop_map(|(call, frame)| Call::Aggregate(call, frame));
        let value = prop_oneof![
            3 => select(&COLUMNS).prop_map(|(name, _)| (Column(name), Value::Null)),
            1 => Just((Column("quantity"), Value::Int(7))),
            1 => Just((Column("city"), Value::Text("nowhere".into()))),
        ];
        let neighbour =
            (value, 1..4_usize, any::<bool>()).prop_map(|((value, default), rows, lead)| {
                if lead {
                    Call::Lead { value, rows, default }
                } else {
                    Call::Lag { value, rows, default }
                }
            });
        let calls = match frames {
            Frames::Ranges | Frames::Bounded => aggregate.boxed(),
            Frames::Any => prop_oneof![2 => aggregate, 1 => neighbour].boxed(),
        };
        (partition_keys(), vec(calls, 1..=names.len()))
            .prop_map(|(keys, calls)| Over {
                keys,
                calls: names.iter().copied().zip(calls).collect(),
            })
            .boxed()
    }

    /// `id`, and the results of one OVER.
    pub fn over_job(self) -> impl Strategy<Value = Job> {
        let over = frames().prop_flat_map(move |frames| self.over(frames, &RESULTS));
        (self.prefilter(), over).prop_map(|(mut stages, over)| {
            let columns =
                ["id"].into_iter().chain(over.calls.iter().map(|(name, _)| *name)).collect();
            stages.push(Stage::Over(over));
            Job::new(stages, Select::Columns(columns))
        })
    }

    /// Any job on top of an OVER. It reads the OVER's results, which would else not be computed.
    pub fn stacked_job(self) -> impl Strategy<Value = Job> {
        let lower = frames().prop_flat_map(move |frames| self.over(frames, &LOWER_RESULTS));
        let windows =
            self.aggregation().prop_map(|query| Select::Windows { query, lateness_ms: 0 });
        let upper = prop_oneof![
            4 => self.over_job().boxed(),
            2 => windows.prop_map(|select| Job::new(Vec::new(), select)).boxed(),
            2 => self.session_job().boxed(),
            1 => self.late_firing_job().boxed(),
            1 => self.plain_job().boxed(),
        ];
        (lower, upper).prop_map(|(lower, mut job)| {
            for (name, _) in &lower.calls {
                if let Select::Columns(columns) = &mut job.select {
                    columns.push(name);
                } else if let Some(grouping) = job.select.grouping_mut() {
                    if grouping.aggregates.is_empty() {
                        grouping.keys.push(Column(name));
                    } else {
                        grouping.aggregates.push(Aggregate::new(Max, name));
                    }
                }
            }
            job.stages.insert(0, Stage::Over(lower));
            job
        })
    }

    pub fn late_firing_job(self) -> impl Strategy<Value = Job> {
        (self.aggregation(), self.ticks(1..9), select(&[0, 0, 1])).prop_map(
            |(query, late, nudge)| {
                Job::new(Vec::new(), Select::Windows { query, lateness_ms: late + nudge })
            },
        )
    }

    pub fn plain_job(self) -> impl Strategy<Value = Job> {
        (self.prefilter(), partition_keys(), self.row_aggregates()).prop_map(
            |(stages, keys, aggregates)| {
                Job::new(stages, Select::Groups(Grouping { keys, aggregates }))
            },
        )
    }

    /// A GROUP BY over results that change, of which `a0` is a count and `a1` a sum.
    pub fn regrouping_job(self) -> impl Strategy<Value = Job> {
        let count = |n| Literal(Value::Int(n));
        let filter = prop_oneof![
            (2..5_i64).prop_map(move |n| Column("a0").less(count(n))),
            (1..3_i64).prop_map(move |n| count(n).less(Column("a0"))),
            Just(Column("a1").less(Column("a0"))),
        ];
        let keys = vec![Column("a0"), Column("a2"), Column("a1").less(Column("a0"))];
        let call = |functions: &'static [_], columns: &'static [_]| {
            (select(functions), select(columns), prop::bool::weighted(0.3)).prop_map(
                |(function, column, distinct)| Aggregate {
                    distinct,
                    ..Aggregate::new(function, column)
                },
            )
        };
        let aggregate = prop_oneof![
            1 => Just(Aggregate::count_rows()),
            2 => call(&[Sum, Avg], &["a0", "a1"]),
            3 => call(&[Count, Min, Max], &["a0", "a1", "a2"]),
        ];
        let aggregate = (aggregate, option::weighted(0.15, filter.clone()))
            .prop_map(|(call, filter)| Aggregate { filter, ..call });
        let regrouping =
            (option::weighted(0.4, filter), subsequence(keys, 0..=2), vec(aggregate, 1..4))
                .prop_map(|(filter, keys, aggregates)| Regrouping {
                    filter,
                    grouping: Grouping { keys, aggregates },
                });
        let inner = prop_oneof![2 => self.plain_job().boxed(), 1 => self.late_firing_job().boxed()];
        (inner, select(&["quantity", "amount"]), regrouping.boxed()).prop_map(
            |(mut job, summed, regrouping)| {
                let known = [Aggregate::count_rows(), Aggregate::new(Sum, summed)];
                job.select.grouping_mut().unwrap().aggregates.splice(..0, known);
                Job { regrouping: Some(regrouping), ..job }
            },
        )
    }
}
