//! floor QUERY PATH: one of the benchmark's queries, written by hand for that query and those orders.
//! Prints the number of result rows and the sum of their values in cents.
//!
//! It shows what the machine can do, and is no engine: it has no NULLs, late rows or checkpoints, its
//! types are fixed, and it sums its results rather than build them.

mod json;
mod keyed;
mod pages;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Mutex, mpsc};

use keyed::{InOrder, OverRange, OverRows, Row, Session, Shard, Tumble};
use parquet::file::reader::{FileReader, SerializedFileReader};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MINUTE: i64 = 60_000;
const DELAY: i64 = 5_000;
const THREADS: usize = 2;

#[derive(Default)]
pub struct Answer(i64, i64);

impl Answer {
    fn add(&mut self, cents: i64) {
        *self = Self(self.0 + 1, self.1 + cents);
    }
}

fn on_threads<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads = Vec::from_iter((0..THREADS).map(|at| scope.spawn(move || work(at))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn open(path: &str) -> SerializedFileReader<File> {
    SerializedFileReader::new(File::open(path).unwrap()).unwrap()
}

/// The count and the sum of each minute and city: an array for each minute, with no hashing by row.
#[derive(Default)]
pub struct ByCity {
    ids: foldhash::HashMap<Vec<u8>, u32>,
    minutes: BTreeMap<i64, Vec<(i64, i64)>>,
    latest: i64,
}

impl ByCity {
    fn id(&mut self, city: &[u8]) -> u32 {
        let next = self.ids.len() as u32;
        self.ids
            .get(city)
            .copied()
            .unwrap_or_else(|| *self.ids.entry(city.to_vec()).or_insert(next))
    }

    fn add(&mut self, times: &[i64], cities: &[u32], cents: &[i64]) {
        for ((times, cities), cents) in
            times.chunks(1024).zip(cities.chunks(1024)).zip(cents.chunks(1024))
        {
            let (low, high) = times.iter().fold((i64::MAX, 0), |(l, h), t| (l.min(*t), h.max(*t)));
            assert!((low / MINUTE + 1) * MINUTE - 1 > self.latest - DELAY, "a row is late");
            self.latest = self.latest.max(high);
            let first = low / MINUTE;
            (first..=high / MINUTE)
                .for_each(|m| self.minutes.entry(m).or_default().resize(self.ids.len(), (0, 0)));
            let mut minutes = Vec::from_iter(
                self.minutes.range_mut(first..=high / MINUTE).map(|it| &mut it.1[..]),
            );
            for ((time, city), cents) in times.iter().zip(cities).zip(cents) {
                let (count, sum) = &mut minutes[(time - first * MINUTE) as usize / MINUTE as usize]
                    [*city as usize];
                (*count, *sum) = (*count + 1, sum.checked_add(*cents).unwrap());
            }
        }
    }

    fn merge(parts: Vec<Self>) -> Vec<Answer> {
        let mut all = Self::default();
        for part in parts {
            let ids = Vec::from_iter(
                part.ids.iter().map(|(city, id)| (*id as usize, all.id(city) as usize)),
            );
            for (minute, groups) in part.minutes {
                let merged = all.minutes.entry(minute).or_default();
                merged.resize(all.ids.len(), (0, 0));
                for (from, to) in ids.iter().filter(|it| it.0 < groups.len()) {
                    merged[*to] =
                        (merged[*to].0 + groups[*from].0, merged[*to].1 + groups[*from].1);
                }
            }
        }
        all.minutes
            .values()
            .flatten()
            .filter(|it| it.0 > 0)
            .map(|(count, sum)| Answer(1, sum + 100 * count))
            .collect()
    }
}

fn by_city(path: &str) -> Vec<Answer> {
    ByCity::merge(on_threads(|thread| {
        let (file, mut by_city) = (open(path), ByCity::default());
        let (mut times, mut cities, mut cents) = <_>::default();
        for at in (thread..file.num_row_groups()).step_by(THREADS) {
            let group = &*file.get_row_group(at).unwrap();
            pages::numbers(group, "order_time", &mut times);
            pages::numbers(group, "amount", &mut cents);
            let ids = Vec::from_iter(
                pages::texts(group, "city", &mut cities).iter().map(|it| by_city.id(it)),
            );
            cities.iter_mut().for_each(|city| *city = ids[*city as usize]);
            by_city.add(&times, &cities, &cents);
        }
        by_city
    }))
}

/// Each thread decodes a row group and sends it to the shards, and then runs its own shard.
fn by_user<S: Shard>(path: &str) -> Vec<Answer> {
    let channel = |_| {
        let (sender, receiver) = mpsc::channel::<(Vec<Row>, i64)>();
        (sender, Mutex::new(receiver))
    };
    let channels = Vec::from_iter((0..THREADS * THREADS).map(channel));
    on_threads(|thread| {
        let (file, mut shard, mut answer) = (open(path), S::default(), Answer::default());
        let (mut times, mut users, mut cents) = <_>::default();
        let groups = file.num_row_groups();
        // It decodes one round ahead, so that no thread waits for another.
        for round in (0..groups + THREADS).step_by(THREADS) {
            if round + thread < groups {
                let group = &*file.get_row_group(round + thread).unwrap();
                pages::numbers(group, "order_time", &mut times);
                pages::numbers(group, "user_id", &mut users);
                pages::numbers(group, "amount", &mut cents);
                let mut parts =
                    [(); THREADS].map(|()| Vec::with_capacity(times.len() * 9 / 8 / THREADS));
                for ((&time, &user), &cents) in times.iter().zip(&users).zip(&cents) {
                    let hash = (user as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
                    parts[hash as usize % THREADS].push(Row { time, user, cents });
                }
                let latest = *times.iter().max().unwrap();
                for (to, part) in parts.into_iter().enumerate() {
                    channels[thread * THREADS + to].0.send((part, latest - DELAY)).unwrap();
                }
            }
            for at in round.saturating_sub(THREADS)..round.min(groups) {
                let (rows, watermark) =
                    channels[at % THREADS * THREADS + thread].1.lock().unwrap().recv().unwrap();
                shard.step(&rows, watermark, &mut answer);
            }
        }
        shard.step(&[], i64::MAX, &mut answer);
        answer
    })
}

fn main() {
    let [_, query, path] = &Vec::from_iter(std::env::args())[..] else {
        panic!("floor QUERY PATH")
    };
    let answers = match query.as_str() {
        "decompress" => on_threads(|thread| {
            let file = open(path);
            let groups = (thread..file.num_row_groups())
                .step_by(THREADS)
                .map(|at| file.get_row_group(at).unwrap());
            let bytes = groups.flat_map(|it| {
                ["order_time", "city", "amount"].map(|name| pages::bytes(&*it, name))
            });
            Answer(0, bytes.sum::<usize>() as i64)
        }),
        "tumble_city" if path.ends_with(".parquet") => by_city(path),
        "tumble_city" => ByCity::merge(on_threads(|thread| {
            let mut by_city = ByCity::default();
            json::read(format!("{path}/part-{thread}.json").as_ref(), &mut by_city);
            by_city
        })),
        "tumble_user" => by_user::<Tumble>(path),
        "session_user" => by_user::<InOrder<Session>>(path),
        "over_rows" => by_user::<InOrder<OverRows>>(path),
        "over_range" => by_user::<InOrder<OverRange>>(path),
        _ => panic!("no such query"),
    };
    let Answer(rows, cents) =
        answers.iter().fold(Answer(0, 0), |a, b| Answer(a.0 + b.0, a.1 + b.1));
    println!("{rows} {cents}");
}
