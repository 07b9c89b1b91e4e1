//! OVER: first which rows are kept and when they leave, then each one's frame among its key's rows.

use std::collections::BTreeMap;

use super::stream::{Event, NO_WATERMARK, time_of};
use super::{Aggregate, Expr, Row, Stream, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Rows,
    Range,
}

/// Both ends are included, and are rows or milliseconds after the current row. None is unbounded.
#[derive(Debug, Clone, Copy)]
pub struct Frame {
    pub unit: Unit,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

#[derive(Debug, Clone)]
pub enum Call {
    Aggregate(Aggregate, Frame),
    Lag { value: Expr, rows: usize, default: Value },
    Lead { value: Expr, rows: usize, default: Value },
}

impl Call {
    /// The result for the row at `current`, among all the rows of its key in time order.
    fn result(&self, rows: &[&Row], current: usize) -> Value {
        let read = |value: &Expr, place: Option<usize>, default: &Value| {
            place.and_then(|place| rows.get(place)).map_or(default.clone(), |r| value.eval(r, None))
        };
        match self {
            Self::Lag { value, rows, default } => read(value, current.checked_sub(*rows), default),
            Self::Lead { value, rows, default } => read(value, Some(current + rows), default),
            Self::Aggregate(aggregate, frame) => {
                let is_inside = |&other: &usize| {
                    let distance = match frame.unit {
                        Unit::Rows => other as i64 - current as i64,
                        Unit::Range => time_of(rows[other]) - time_of(rows[current]),
                    };
                    frame.start.is_none_or(|start| start <= distance)
                        && frame.end.is_none_or(|end| distance <= end)
                };
                let inside = (0..rows.len()).filter(is_inside).map(|other| rows[other]);
                aggregate.over(&inside.collect::<Vec<_>>(), None)
            }
        }
    }

    fn looks_ahead(&self) -> bool {
        matches!(self, Self::Lead { .. } | Self::Aggregate(_, Frame { end: None | Some(1..), .. }))
    }

    /// The unit and the reach of a frame that is bounded and ends by the current row.
    fn bounded_reach(&self) -> Option<(Unit, i64)> {
        match self {
            Self::Aggregate(_, Frame { unit, start: Some(start), end: Some(..=0) }) => {
                Some((*unit, -start))
            }
            _ => None,
        }
    }
}

/// The functions of one SELECT with one `PARTITION BY keys ORDER BY ts`, each with its name.
#[derive(Debug, Clone)]
pub struct Over {
    pub keys: Vec<Expr>,
    pub calls: Vec<(&'static str, Call)>,
}

/// What is remembered of a key.
struct Memory {
    /// Which list of rows it adds to. A key that was forgotten starts another.
    history: usize,
    newest_time: i64,
    emitted_time: Option<i64>,
}

impl Over {
    pub fn looks_ahead(&self) -> bool {
        self.calls.iter().any(|(_, call)| call.looks_ahead())
    }

    /// The rows that are kept, with a column more for each call.
    ///
    /// A row leaves just before the watermark that reaches it. A frame that looks ahead needs
    /// later rows than that, so the results are filled in once all the rows are known.
    pub fn run(&self, input: &Stream) -> Stream {
        let reaches: Option<Vec<_>> = self.calls.iter().map(|(_, c)| c.bounded_reach()).collect();
        let is_bounded = reaches.is_some();
        let longest_range_ms = reaches
            .filter(|reaches| reaches.iter().all(|(unit, _)| *unit == Unit::Range))
            .and_then(|reaches| reaches.iter().map(|(_, reach)| *reach).max());

        let mut output = Stream { events: Vec::new(), is_derived: true, ..*input };
        let mut memories: BTreeMap<Vec<Value>, Memory> = BTreeMap::new();
        // The rows that have left, each with its place in the output.
        let mut histories: Vec<Vec<(usize, &Row)>> = Vec::new();
        let mut waiting: Vec<&Row> = Vec::new();
        let mut watermark = NO_WATERMARK;
        for event in &input.events {
            match event {
                Event::Row(row) => {
                    let (key, time) = (self.key(row), time_of(row));
                    let is_late = if is_bounded {
                        Some(time) <= memories.get(&key).and_then(|memory| memory.emitted_time)
                    } else {
                        time <= watermark
                    };
                    if is_late {
                        output.late_rows += 1;
                        continue;
                    }
                    let memory = memories.entry(key).or_insert_with(|| {
                        histories.push(Vec::new());
                        Memory {
                            history: histories.len() - 1,
                            newest_time: time,
                            emitted_time: None,
                        }
                    });
                    memory.newest_time = memory.newest_time.max(time);
                    waiting.push(row);
                }
                Event::Watermark(next) => {
                    watermark = *next;
                    // The sort is stable, so equal times stay in arrival order.
                    waiting.sort_by_key(|row| time_of(row));
                    for row in waiting.extract_if(.., |row| time_of(row) <= watermark) {
                        let memory = memories.get_mut(&self.key(row)).unwrap();
                        memory.emitted_time = Some(time_of(row));
                        histories[memory.history].push((output.events.len(), row));
                        output.events.push(Event::Row(row.clone()));
                    }
                    output.events.push(Event::Watermark(watermark));
                    if let Some(reach) = longest_range_ms {
                        memories.retain(|_, key| watermark <= key.newest_time + reach * 3 / 2);
                    }
                }
            }
        }

        for history in histories {
            let (places, rows): (Vec<usize>, Vec<&Row>) = history.into_iter().unzip();
            for (current, place) in places.into_iter().enumerate() {
                let Event::Row(row) = &mut output.events[place] else { unreachable!() };
                row.extend(
                    self.calls.iter().map(|(name, call)| (*name, call.result(&rows, current))),
                );
            }
        }
        if input.is_batch {
            // With no watermark to wait for, rows keep their order.
            let places: BTreeMap<_, _> = input.rows().map(|row| &row["id"]).zip(0..).collect();
            output.events.sort_by_cached_key(|event| match event {
                Event::Row(row) => places[&row["id"]],
                Event::Watermark(_) => usize::MAX,
            });
        }
        output
    }

    fn key(&self, row: &Row) -> Vec<Value> {
        self.keys.iter().map(|key| key.eval(row, None)).collect()
    }
}
