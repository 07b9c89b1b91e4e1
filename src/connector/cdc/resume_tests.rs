//! The reader on a made-up log that overlaps a snapshot, from each of its own positions.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::output::Output;
use super::position::{Catalog, Cursor, LogPosition, Position, Positions, Span, Transaction, View};
use super::reader::Reader;
use super::server::{Log, LogEvent, Request, RowChange, Server};
use super::settings::CdcSettings;
use super::table::{Column, Kind, Table};
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::Attempt;
use crate::connector::jdbc::position::Position as RowPosition;
use crate::connector::{Options, TableSpec};
use crate::types::zone::Zone;

/// Each transaction's place, and the keys before and after each of its updates.
const LOG: [(u64, &[[u8; 2]]); 4] = [
    (10, &[[1, 1]]),
    (20, &[[2, 2], [7, 7], [3, 8], [9, 4]]),
    (30, &[[6, 6]]),
    (40, &[[7, 7], [8, 8]]),
];
const END: u64 = 50;

struct MadeUp;

fn key(number: u8) -> Row {
    vec![Some(number.to_string().into_bytes())]
}

#[async_trait]
impl Server for MadeUp {
    async fn attach(&mut self, _: &mut Position) -> Attempt<()> {
        Ok(())
    }

    async fn log_end(&mut self) -> Attempt<u64> {
        Ok(END)
    }

    async fn follow(&mut self, from: &Position) -> Attempt<Log> {
        let kind = Kind::Integer { is_unsigned: false };
        let table = Arc::new(Table {
            number: Some(0),
            key: vec![Column { kind, ..Column::default() }],
            ..Table::default()
        });
        let event =
            |change, position| LogEvent { change, position, catalog: Arc::clone(&from.catalog) };
        let mut events = Vec::new();
        for (at, updates) in LOG {
            for (passed, keys) in (1..).zip(updates) {
                let ([before, after], table) = (keys.map(|it| Some(key(it))), Arc::clone(&table));
                let change = RowChange {
                    table,
                    before,
                    after,
                    transaction: Transaction { at, id: 0 },
                    time_ms: 0,
                };
                events.push(event(Some(change), LogPosition { at, passed }));
            }
            events.push(event(None, LogPosition::before(at + 10)));
        }
        events.retain(|it| it.position > from.log);
        Ok(stream::iter([Ok(events)]).chain(stream::pending()).boxed())
    }

    fn disconnect(&mut self) {}

    async fn begin(&mut self) -> Attempt<(u64, Catalog)> {
        unreachable!("the job has begun")
    }

    async fn describe(&mut self, _: &Table) -> Attempt<Option<Table>> {
        unreachable!("the snapshot is read")
    }

    async fn open_view(&mut self, _: &[Arc<Table>], _: u64) -> Attempt<View> {
        unreachable!("the snapshot is read")
    }

    async fn close_view(&mut self) -> Attempt<()> {
        unreachable!("the snapshot is read")
    }

    async fn query<'a>(
        &'a mut self,
        _: &str,
        _: Option<&'a Table>,
    ) -> Attempt<BoxStream<'a, Attempt<Row>>> {
        unreachable!("integers are compared without the server")
    }
}

fn request() -> Arc<Request> {
    let needed = ["hostname", "username", "password", "database-name", "table-name"];
    let options = Options::from(Vec::from(needed.map(|key| (key.to_owned(), "unused".to_owned()))));
    let (name, columns, metadata, primary_key, partition_keys, comment) = Default::default();
    let spec = TableSpec { name, columns, metadata, primary_key, partition_keys, comment, options };
    let settings = Arc::new(CdcSettings::new(spec, Flavor::MySql).unwrap());
    Arc::new(Request {
        settings,
        columns: Vec::new(),
        zone: Zone::UTC,
        is_saved: true,
        batch_rows: 3,
    })
}

/// The rows from `start` on, each with its offset, and the positions of all offsets.
async fn read(start: (i64, Position)) -> (Vec<(i64, String)>, Arc<Mutex<Positions>>) {
    let positions = Arc::new(Mutex::new(Positions::new(start.0, start.1.clone())));
    let ((sender, mut batches), request) = (mpsc::channel(99), request());
    let output =
        Output::new(start, Arc::clone(&positions), (sender, Arc::default()), request.batch_rows);
    let (_finish, is_finishing) = watch::channel(true);
    let reader = Reader {
        request,
        server: Box::new(MadeUp),
        output,
        is_finishing,
        is_caught_up: Arc::default(),
    };
    reader.run().await.unwrap();
    let mut rows = Vec::new();
    while let Some(batch) = batches.recv().await {
        for (offset, row) in batch.offsets.iter().zip(&batch.rows) {
            let key = String::from_utf8_lossy(row.values[0].as_ref().unwrap());
            rows.push((*offset, format!("{}{key}", row.change.sign())));
        }
    }
    (rows, positions)
}

#[tokio::test]
async fn a_job_that_resumes_within_a_record_gets_that_record_at_the_same_offset() {
    // The keys up to 5 were read as of 20, and the others as of 40.
    let span = |row, until| Span {
        start: Cursor { row, ..Cursor::at_start_of(0) },
        view: View { until, ..View::default() },
    };
    let spans =
        Arc::new(vec![span(RowPosition::Start, 20), span(RowPosition::AfterKey(key(5)), 40)]);
    let start =
        Position { log: LogPosition::before(10), catalog: Arc::default(), cursor: None, spans };
    let (rows, positions) = read((0, start)).await;
    let changes =
        |rows: &[(i64, String)]| Vec::from_iter(rows.iter().map(|it| it.1.as_str())).join(" ");
    assert_eq!(changes(&rows), "-U2 +U2 -D3 +I4 -U7 +U7 -U8 +U8");
    for (offset, _) in &rows {
        let position = positions.lock().at(*offset).unwrap().clone();
        let (again, _) = read((*offset, position)).await;
        let rest = &rows[rows.partition_point(|it| it.0 < *offset)..];
        assert_eq!((again[0].0, changes(&again)), (*offset, changes(rest)));
    }
}
