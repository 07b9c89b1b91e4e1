//! Two writers change rows, crash and restart while the table is compacted and expired, and a map
//! says what the table and its changelog must hold. Each case is named by its seed.

mod changelog;
mod engines;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, Int64Array, StringArray};
use fastrand::Rng;
use windrow_udtf::Change;

use self::changelog::Replica;
use self::engines::{Engine, Values};
use super::*;

/// A key's partition and number.
type Key = (String, i64);
type Row = (Change, Key, Values);

struct Case {
    seed: u64,
    steps: usize,
    engine: Engine,
    /// Whether the primary key lacks the partition key.
    moves_keys: bool,
    options: Vec<(&'static str, &'static str)>,
}

struct Job {
    user: String,
    sink: Box<dyn Sink>,
    /// Whether it leaves its commits uncompacted, as a job does that is killed just after one.
    is_write_only: bool,
    number: u64,
    written: Vec<Row>,
    /// The last durable checkpoint, with its rows until they are committed.
    last: Option<(PendingCommit, Option<Vec<Row>>)>,
}

impl Case {
    fn some_rows(&self, rng: &mut Rng, step: usize, model: &BTreeMap<Key, Values>) -> Vec<Row> {
        // Mostly the latest few keys, as windows are, and sometimes any.
        let least = if rng.u8(..4) == 0 { 0 } else { step as i64 / 2 };
        let mut rows = Vec::new();
        for _ in 0..step % 9 + 1 {
            let key = (format!("p{}", rng.u8(..2)), rng.i64(least..step as i64 / 2 + 6));
            let may_retract = !self.moves_keys
                && (model.contains_key(&key) || !self.engine.keeps_retracted_rows());
            let changes: &[_] = match rng.u8(..5) {
                0 if may_retract => &[Change::Delete],
                1 if may_retract => &[Change::UpdateBefore, Change::UpdateAfter],
                _ => &[Change::Insert],
            };
            rows.extend(changes.iter().map(|it| (*it, key.clone(), self.engine.values(rng))));
        }
        rows
    }

    fn has(&self, key: &str, values: &[&str]) -> bool {
        self.options.iter().any(|option| option.0 == key && values.contains(&option.1))
    }
}

impl Job {
    async fn write(&mut self, rows: Vec<Row>) {
        let numbers =
            |of: fn(&Row) -> Option<i64>| Arc::new(Int64Array::from_iter(rows.iter().map(of)));
        let columns: [(_, ArrayRef); 5] = [
            ("p", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1.0)))),
            ("k", numbers(|row| Some(row.1.1))),
            ("n", numbers(|row| row.2.n)),
            ("v", numbers(|row| row.2.v)),
            ("g", numbers(|row| row.2.g)),
        ];
        let changes = Int8Array::from_iter_values(rows.iter().map(|row| row.0 as i8));
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        self.sink.write_changes(batch, changes).await.unwrap();
        self.written.extend(rows);
    }

    /// Takes a checkpoint, or commits the one before. Gives the rows that it committed.
    async fn advance(&mut self) -> Vec<Row> {
        if let Some((pending, rows @ Some(_))) = &mut self.last {
            self.sink.commit(pending.clone()).await.unwrap();
            return rows.take().unwrap();
        }
        self.number += 1;
        let pending = self.sink.prepare(self.number).await.unwrap();
        self.last = Some((pending, Some(std::mem::take(&mut self.written))));
        Vec::new()
    }

    /// While it is down, whatever nothing holds is removed.
    async fn restart(&mut self, fixture: &Fixture, is_write_only: bool) -> Vec<Row> {
        (self.sink, self.written) = (fixture.sink().await, Vec::new());
        fixture.expire().await;
        let hints = to_options(if is_write_only { &[WRITE_ONLY] } else { &[] });
        self.sink = fixture.table().await.tuned(&hints).unwrap().sink(None).await.unwrap();
        self.is_write_only = is_write_only;
        let owner = Owner { user: self.user.clone(), ..Owner::default() };
        let last = self.last.as_ref().map(|(pending, _)| pending.clone());
        self.sink.resume(&owner, last).await.unwrap();
        self.last.as_mut().and_then(|(_, rows)| rows.take()).unwrap_or_default()
    }
}

async fn run(mut case: Case) {
    let mut rng = Rng::with_seed(case.seed);
    let extras = [
        ("write-buffer-size", "1 kb"),
        ("num-sorted-run.compaction-trigger", "3"),
        ("target-file-size", "4 kb"),
        ("snapshot.num-retained.max", "3"),
    ];
    case.options.extend(extras.into_iter().filter(|_| rng.bool()));
    case.options
        .extend(case.engine.options().into_iter().chain([("manifest.merge-min-count", "6")]));
    eprintln!("seed {}: {:?}", case.seed, case.options);
    let mut columns = vec![("p", SqlType::STRING)];
    columns.extend(["k", "n", "v", "g"].map(|name| (name, SqlType::BigInt)));
    let table = spec(&columns, if case.moves_keys { &["k"] } else { &["p", "k"] }, &case.options);
    let fixture = Fixture::with(&TableSpec { partition_keys: vec!["p".into()], ..table }).await;
    let mut replica =
        case.has("changelog-producer", &["lookup", "full-compaction"]).then(Replica::default);
    if let Some(replica) = &mut replica {
        replica.catch_up(&fixture).await;
    }

    let (mut jobs, mut model) = (Vec::new(), BTreeMap::<Key, Values>::new());
    for user in ["a", "b"] {
        let (sink, written) = (fixture.resumed(user, None).await.unwrap(), Vec::new());
        jobs.push(Job {
            user: user.into(),
            sink,
            is_write_only: false,
            number: 0,
            written,
            last: None,
        });
    }
    for step in 0..case.steps {
        let (job, mut committed) = (&mut jobs[usize::from(rng.u8(..4) == 0)], Vec::new());
        match rng.u8(..21) {
            0..6 => job.write(case.some_rows(&mut rng, step, &model)).await,
            6..16 => committed = job.advance().await,
            16..18 => committed = job.restart(&fixture, rng.bool()).await,
            18 => fixture.compact().await,
            19 => drop(fixture.expire().await),
            _ => {
                for job in &mut jobs {
                    job.sink = fixture.sink().await;
                }
                fixture.remove_orphans().await;
                for job in &mut jobs {
                    committed.extend(job.restart(&fixture, false).await);
                }
            }
        }
        let is_checked = step % 8 == 7;
        for job in jobs.iter_mut().filter(|job| is_checked && job.is_write_only) {
            committed.extend(job.restart(&fixture, false).await);
        }
        for (change, key, values) in committed {
            model.retain(|other, _| !case.moves_keys || other.1 != key.1);
            let row = case.engine.apply(model.remove(&key), change, values);
            model.extend(row.map(|row| (key, row)));
        }
        if is_checked {
            // A snapshot may expire under a reader.
            for job in &mut jobs {
                job.sink.confirm().await.unwrap();
                job.sink.finish().await;
            }
            check(&fixture, &model, replica.as_mut(), step).await;
        }
    }
}

async fn check(
    fixture: &Fixture,
    model: &BTreeMap<Key, Values>,
    replica: Option<&mut Replica>,
    step: usize,
) {
    let text = |value: Option<i64>| value.map_or("NULL".into(), |it| it.to_string());
    let line = |((p, k), it): (&Key, &Values)| {
        format!("{p} {k} {} {} {}", text(it.n), text(it.v), text(it.g))
    };
    let mut expected = Vec::from_iter(model.iter().map(line));
    assert_eq!(fixture.query("SELECT * FROM t ORDER BY p, k").await, expected, "step {step}");
    if let Some(replica) = replica {
        replica.catch_up(fixture).await;
        expected.sort();
        assert_eq!(Vec::from_iter(replica.rows.values().cloned()), expected, "step {step}");
    }
}

/// `WINDROW_SEEDS=200` tries more, and `WINDROW_SEEDS=13..14` only some.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("WINDROW_SEEDS") else { return 0..usual };
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}

const BUCKETS: [(&str, &str); 3] =
    [("bucket", "1"), ("bucket", "2"), ("dynamic-bucket.target-row-num", "8")];

#[tokio::test(flavor = "multi_thread")]
async fn a_table_is_a_map() {
    for seed in seeds(12) {
        let mut options = vec![BUCKETS[(seed as usize % 4).min(2)]];
        options.extend((seed / 4 % 2 == 1).then_some(("changelog-producer", "input")));
        let (engine, moves_keys) = (Engine::Deduplicate, seed % 4 == 3);
        run(Case { seed, steps: 120, engine, moves_keys, options }).await;
    }
}

/// The usual seeds give each engine each way to compact.
#[tokio::test(flavor = "multi_thread")]
async fn each_merge_engine_gives_its_rows_and_their_changes() {
    let (lookup, vectors) =
        (("changelog-producer", "lookup"), ("deletion-vectors.enabled", "true"));
    for seed in seeds(32) {
        let (mut rng, engine) = (Rng::with_seed(seed), Engine::ALL[seed as usize % 8]);
        let mut options = match (seed / 8 % 4, engine) {
            (0, _) | (2, Engine::FirstRow) => vec![],
            (1, _) | (_, Engine::FirstRow) => vec![lookup],
            (2, _) if rng.bool() => vec![vectors, lookup],
            (2, _) => vec![vectors, ("deletion-vectors.bitmap64", "true")],
            _ => vec![("changelog-producer", "full-compaction")],
        };
        let extras = [
            ("changelog-producer.row-deduplicate", "true"),
            ("full-compaction.delta-commits", "3"),
        ];
        options.extend(extras.into_iter().filter(|_| rng.u8(..3) == 0));
        options.push(BUCKETS[rng.usize(..3)]);
        run(Case { seed, steps: 48, engine, moves_keys: false, options }).await;
    }
}
