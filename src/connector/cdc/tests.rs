use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use windrow_udtf::Change;

use super::output::{ChangedRow, Output};
use super::position::{LogPosition, Position, Positions, Transaction, View};
use super::table::{Column, Kind, Table};
use super::{geometry, keyset};
use crate::connector::jdbc::address::Flavor;

fn position(at: u64) -> Position {
    Position {
        log: LogPosition::before(at),
        catalog: Arc::default(),
        cursor: None,
        spans: Arc::default(),
    }
}

#[tokio::test]
async fn the_position_at_a_record_is_just_before_it() {
    let positions = Arc::new(Mutex::new(Positions::new(5, position(100))));
    let (sender, mut batches) = mpsc::channel(9);
    let mut output =
        Output::new((5, position(100)), Arc::clone(&positions), (sender, Arc::default()), 9);
    let row = |change| ChangedRow { table: Arc::default(), change, values: Vec::new(), time_ms: 0 };
    output.pass(position(110));
    output.push([Change::UpdateBefore, Change::UpdateAfter].map(row), position(120));
    output.pass(position(130));
    output.push([row(Change::Insert)], position(140));
    output.flush().await;
    output.flush().await;
    output.pass(position(150));
    output.flush().await;
    let offsets = std::iter::from_fn(|| Some(batches.try_recv().ok()?.offsets));
    assert_eq!(Vec::from_iter(offsets), [vec![6, 6, 7, 8], vec![9]]);
    let places = (5..=9).map(|offset| positions.lock().at(offset).unwrap().log.at);
    assert_eq!(Vec::from_iter(places), [100, 110, 130, 140, 150]);
}

#[test]
fn a_view_sees_through_the_wrapping_of_ids() {
    let view = View { until: 100, next_id: Some(5), running: vec![u32::MAX - 1] };
    let sees = |at, id| view.sees(Transaction { at, id });
    assert!(sees(99, u32::MAX) && sees(99, 4));
    assert!(!sees(99, u32::MAX - 1) && !sees(99, 5) && !sees(100, 4));
}

#[test]
fn names_and_keys_stay_text_in_a_query() {
    let column = |kind| Column {
        name: "k`\"".to_owned(),
        type_name: "text".to_owned(),
        kind,
        ..Column::default()
    };
    let chunk = |flavor, kind| {
        let table = Table {
            schema: "s".into(),
            name: "t".into(),
            key: vec![column(kind)],
            ..Table::default()
        };
        keyset::chunk(flavor, &table, Some(&[Some(br"'\".to_vec())]), 2)
    };
    assert_eq!(
        chunk(Flavor::MySql, Kind::Text { charset: "gbk".to_owned() }),
        r#"SELECT `k``"` FROM `s`.`t` AS t WHERE t.`k``"` > _gbk x'275c' ORDER BY t.`k``"` LIMIT 2"#
    );
    assert_eq!(
        chunk(Flavor::Postgres, Kind::Plain),
        r#"SELECT "k`""" FROM ONLY "s"."t" AS t WHERE (t."k`""") > (CAST( E'''\\' AS text)) ORDER BY t."k`""" LIMIT 2"#
    );
}

#[test]
fn a_collection_of_geometries() {
    let header = |code: u32| [&[1][..], &code.to_le_bytes()].concat();
    let (one, point) = (1u32.to_le_bytes().to_vec(), [1f64, 2.0].map(f64::to_le_bytes).concat());
    let stored = [one.clone(), header(7), one.clone(), header(4), one, header(1), point].concat();
    assert_eq!(
        geometry::json(&stored).unwrap(),
        r#"{"geometries":[{"type":"MultiPoint","coordinates":[[1,2]]}],"type":"GeometryCollection","srid":1}"#
    );
    assert!((0..stored.len()).all(|len| geometry::json(&stored[..len]).is_none()));
}
