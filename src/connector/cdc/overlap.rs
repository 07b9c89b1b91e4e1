//! The part of the log that was written during the snapshot: which changes did it already have?
//!
//! Views see more and more, and are used for higher and higher keys. So the first view that sees a
//! transaction divides the keys. Those before its start were read without the transaction, and the
//! others with it.

use std::cmp::Ordering;

use futures::TryStreamExt;

use super::keyset::{self, Key};
use super::position::{Cursor, Span};
use super::server::{LogEvent, Server};
use super::table::{Column, integer};
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::client::Attempt;
use crate::connector::jdbc::position::Position as RowPosition;

/// The most pairs of keys that one query compares.
const COMPARED_KEYS: usize = 500;

/// Takes the rows out of `events` that the snapshot had. The two rows of an update are judged one
/// by one, since their keys may differ.
pub(super) async fn remove_seen(
    events: &mut [LogEvent],
    spans: &[Span],
    server: &mut dyn Server,
    flavor: Flavor,
) -> Attempt<()> {
    let (mut seen, mut undecided, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for (at, event) in events.iter().enumerate() {
        let Some(change) = &event.change else { continue };
        let first = spans.partition_point(|span| !span.view.sees(change.transaction));
        let table = &change.table;
        let Some((number, span)) = table.number.zip(spans.get(first)) else { continue };
        for (is_after, row) in [(false, &change.before), (true, &change.after)] {
            let Some(row) = row else { continue };
            let (Cursor { table: start, row: boundary, .. }, key) =
                (&span.start, &row[table.columns.len()..]);
            let is_seen = match (number.cmp(start), boundary) {
                (Ordering::Equal, RowPosition::AfterKey(boundary)) => {
                    match compare(&table.key, key, boundary) {
                        Some(order) => order.is_gt(),
                        None => {
                            undecided.push((at, is_after));
                            pairs.push((table.key.as_slice(), key, boundary.as_slice()));
                            continue;
                        }
                    }
                }
                (order, _) => order.is_ge(),
            };
            seen.extend(is_seen.then_some((at, is_after)));
        }
    }
    for (pairs, rows) in pairs.chunks(COMPARED_KEYS).zip(undecided.chunks(COMPARED_KEYS)) {
        let answers: Vec<_> =
            server.query(&keyset::compare(flavor, pairs), None).await?.try_collect().await?;
        let are_seen = answers.iter().flatten().map(|it| it.as_deref() == Some(b"1"));
        seen.extend(rows.iter().zip(are_seen).filter(|(_, is_seen)| *is_seen).map(|(row, _)| *row));
    }
    for (at, is_after) in seen {
        if let Some(change) = &mut events[at].change {
            *(if is_after { &mut change.after } else { &mut change.before }) = None;
        }
    }
    Ok(())
}

/// `None` if only the server can tell, as for text with a collation.
fn compare(columns: &[Column], left: &Key, right: &Key) -> Option<Ordering> {
    let mut parts = columns.iter().zip(left.iter().zip(right));
    let Some((column, (left, right))) = parts.find(|(_, (left, right))| left != right) else {
        return Some(Ordering::Equal);
    };
    let [left, right] =
        [left, right].map(|it| integer(it.as_ref().filter(|_| column.kind.is_integer())?));
    Some(left?.cmp(&right?))
}
