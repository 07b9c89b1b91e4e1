//! SESSION: a row merges with the open sessions that it touches, and only then is judged.

use std::collections::BTreeMap;

use super::stream::{Event, NO_WATERMARK, time_of};
use super::{Answer, Expr, Grouping, Row, Stream, Value, Window};

/// `FROM SESSION(input PARTITION BY keys, gap) WHERE filter`
#[derive(Debug, Clone)]
pub struct Sessions {
    pub keys: Vec<Expr>,
    pub gap_ms: i64,
    pub filter: Option<Expr>,
}

struct Session<'a> {
    window: Window,
    /// Each with its place in the order of arrival.
    rows: Vec<(usize, &'a Row)>,
}

/// The rows of the sessions, by window and then by arrival.
struct Assigned<'a> {
    rows: Vec<(Window, &'a Row)>,
    late_rows: u64,
}

impl Sessions {
    /// `SELECT window_start, window_end, columns`, in order of the sessions' ends.
    pub fn select(&self, input: &Stream, columns: &[Expr]) -> Answer {
        let Assigned { rows, late_rows } = self.assign(input);
        let select = |(window, row): (Window, &Row)| {
            let values = columns.iter().map(|column| column.eval(row, Some(window)));
            window.columns().into_iter().chain(values).collect()
        };
        Answer { rows: rows.into_iter().map(select).collect(), late_rows }
    }

    /// `GROUP BY window_start, window_end, …`, in order of the sessions' ends.
    pub fn aggregate(&self, input: &Stream, grouping: &Grouping) -> Answer {
        let by_own_keys = self.keys.iter().all(|key| grouping.keys.contains(key))
            && grouping.keys.iter().all(|key| self.keys.contains(key));
        let calls = grouping.aggregates.iter().flat_map(|it| it.argument.iter().chain(&it.filter));
        let reads_window = calls.chain(&self.filter).any(Expr::reads_window);
        let filtered_first = self.filter.as_ref().filter(|_| by_own_keys && !reads_window);
        let input = input.filter(filtered_first);

        let Assigned { rows, late_rows } = self.assign(&input);
        let mut groups: BTreeMap<(Window, Vec<Value>), Vec<&Row>> = BTreeMap::new();
        for (window, row) in rows {
            groups.entry((window, grouping.key(row, Some(window)))).or_default().push(row);
        }
        let results =
            groups.iter().map(|((window, key), rows)| grouping.result(Some(*window), key, rows));
        Answer { rows: results.collect(), late_rows }
    }

    fn assign<'a>(&self, input: &'a Stream) -> Assigned<'a> {
        let mut open: BTreeMap<Vec<Value>, Vec<Session>> = BTreeMap::new();
        let mut fired: Vec<Session> = Vec::new();
        let (mut watermark, mut late_rows) = (NO_WATERMARK, input.late_rows);
        // A deliberate difference: after an operator, a session waits for a row at its very end.
        let lag_ms = i64::from(input.is_derived);
        for (place, event) in input.events.iter().enumerate() {
            match event {
                Event::Watermark(next) => {
                    watermark = *next;
                    for sessions in open.values_mut() {
                        fired.extend(
                            sessions.extract_if(.., |s| s.window.is_closed_by(watermark - lag_ms)),
                        );
                    }
                }
                Event::Row(row) => {
                    let key = self.keys.iter().map(|key| key.eval(row, None)).collect();
                    let sessions = open.entry(key).or_default();
                    if time_of(row) <= watermark {
                        fired.extend(sessions.extract_if(.., |s| s.window.is_closed_by(watermark)));
                    }
                    let own = Window { start: time_of(row), end: time_of(row) + self.gap_ms };
                    let touches =
                        |s: &mut Session| s.window.start <= own.end && own.start <= s.window.end;
                    let mut merged = Session { window: own, rows: vec![(place, row)] };
                    for other in sessions.extract_if(.., touches) {
                        merged.window.start = merged.window.start.min(other.window.start);
                        merged.window.end = merged.window.end.max(other.window.end);
                        merged.rows.extend(other.rows);
                    }
                    if merged.window.is_closed_by(watermark) {
                        late_rows += 1;
                    } else {
                        sessions.push(merged);
                    }
                }
            }
        }

        let mut rows = BTreeMap::new();
        for Session { window, rows: members } in fired {
            for (place, row) in members {
                if self.filter.iter().all(|filter| filter.holds(row, Some(window))) {
                    rows.insert((window, place), (window, row));
                }
            }
        }
        Assigned { rows: rows.into_values().collect(), late_rows }
    }
}
