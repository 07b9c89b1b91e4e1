//! Queries by user. A row is copied once to its shard, and once more if it must be in time order.
//! Then it meets its key's state in place. Rows in time order also expire in that order, so one
//! queue for the shard replaces a queue and a timer for each key.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::{Answer, MINUTE};

#[derive(Clone, Copy, Default)]
pub struct Row {
    pub time: i64,
    pub user: i64,
    pub cents: i64,
}

pub trait Shard: Default {
    /// The rows of a step, and the watermark after them.
    fn step(&mut self, rows: &[Row], watermark: i64, answer: &mut Answer);
}

/// Gives its shard the rows that the watermark has passed, in time order.
#[derive(Default)]
pub struct InOrder<S> {
    shard: S,
    held: Vec<Row>,
    sorted: Vec<Row>,
    starts: Vec<u32>,
}

impl<S: Shard> Shard for InOrder<S> {
    fn step(&mut self, rows: &[Row], watermark: i64, answer: &mut Answer) {
        let all = || self.held.iter().chain(rows);
        let count = self.held.len() + rows.len();
        let (low, high) = all().fold((i64::MAX, 0), |(l, h), r| (l.min(r.time), h.max(r.time)));
        // The rows are nearly in order: count them into about as many buckets, then insert.
        let shift = ((high - low).max(1) as usize / count.max(1) + 1).ilog2() + 1;
        let bucket = |row: &Row| ((row.time - low) >> shift) as usize;
        self.starts.clear();
        self.starts.resize(((high - low).max(0) >> shift) as usize + 2, 0);
        all().for_each(|row| self.starts[bucket(row) + 1] += 1);
        (1..self.starts.len()).for_each(|at| self.starts[at] += self.starts[at - 1]);
        self.sorted.resize(count, Row::default());
        all().for_each(|row| {
            let next = &mut self.starts[bucket(row)];
            self.sorted[*next as usize] = *row;
            *next += 1;
        });
        for mut at in 1..count {
            while at > 0 && self.sorted[at - 1].time > self.sorted[at].time {
                self.sorted.swap(at - 1, at);
                at -= 1;
            }
        }
        let (due, later) =
            self.sorted.split_at(self.sorted.partition_point(|r| r.time <= watermark));
        self.shard.step(due, watermark, answer);
        self.held.clear();
        self.held.extend(later);
    }
}

/// `SUM(amount) + COUNT(*)` over TUMBLE 10 min.
#[derive(Default)]
pub struct Tumble(Vec<(i64, ByUser)>);

/// The count and the sum of each user in a window.
type ByUser = HashMap<i64, (i64, i64)>;

impl Shard for Tumble {
    fn step(&mut self, rows: &[Row], watermark: i64, answer: &mut Answer) {
        for run in rows.chunk_by(|a, b| a.time / (10 * MINUTE) == b.time / (10 * MINUTE)) {
            let end = (run[0].time / (10 * MINUTE) + 1) * 10 * MINUTE;
            let at = self.0.iter().position(|open| open.0 == end).unwrap_or_else(|| {
                let size = self.0.iter().map(|open| open.1.len()).max().unwrap_or(0);
                self.0.push((end, HashMap::with_capacity_and_hasher(size, <_>::default())));
                self.0.len() - 1
            });
            for row in run {
                let (count, sum) = self.0[at].1.entry(row.user).or_default();
                (*count, *sum) = (*count + 1, *sum + row.cents);
            }
        }
        for (_, users) in self.0.extract_if(.., |open| open.0 - 1 <= watermark) {
            users.values().for_each(|(count, sum)| answer.add(sum + 100 * count));
        }
    }
}

/// `SUM(amount) + COUNT(*)` over SESSION 10 min.
#[derive(Default)]
pub struct Session {
    /// The last time, the count and the sum.
    open: HashMap<i64, (i64, i64, i64)>,
    /// One for each open session: a time by which it has not ended, and its user.
    alarms: std::collections::BTreeMap<i64, Vec<i64>>,
}

impl Shard for Session {
    fn step(&mut self, rows: &[Row], watermark: i64, answer: &mut Answer) {
        let mut begun = Vec::new();
        for row in rows {
            let (last, count, sum) = self.open.entry(row.user).or_insert_with(|| {
                begun.push((row.time, row.user));
                (row.time, 0, 0)
            });
            if row.time > *last + 10 * MINUTE {
                answer.add(std::mem::take(sum) + 100 * std::mem::take(count));
            }
            (*last, *count, *sum) = (row.time, *count + 1, *sum + row.cents);
        }
        loop {
            for (time, user) in begun.drain(..) {
                self.alarms.entry((time + 10 * MINUTE) & !4095).or_default().push(user);
            }
            let Some(due) = self.alarms.first_entry().filter(|it| it.key() + 4095 <= watermark)
            else {
                break;
            };
            for user in due.remove() {
                let Entry::Occupied(session) = self.open.entry(user) else { unreachable!() };
                let (last, count, sum) = *session.get();
                if last + 10 * MINUTE <= watermark {
                    session.remove();
                    answer.add(sum + 100 * count);
                } else {
                    begun.push((last, user));
                }
            }
        }
    }
}

/// `SUM(amount)` over `ROWS 10 PRECEDING`.
#[derive(Default)]
pub struct OverRows {
    ids: HashMap<i64, u32>,
    /// The last eleven values, where the next goes, and their sum.
    frames: Vec<([i64; 11], usize, i64)>,
    numbered: Vec<u32>,
}

impl Shard for OverRows {
    fn step(&mut self, rows: &[Row], _: i64, answer: &mut Answer) {
        self.numbered.clear();
        for row in rows {
            let next = self.ids.len() as u32;
            self.numbered.push(*self.ids.entry(row.user).or_insert(next));
        }
        self.frames.resize(self.ids.len(), <_>::default());
        for (row, id) in rows.iter().zip(&self.numbered) {
            let (values, at, sum) = &mut self.frames[*id as usize];
            *sum += row.cents - std::mem::replace(&mut values[*at], row.cents);
            *at = if *at == 10 { 0 } else { *at + 1 };
            answer.add(*sum);
        }
    }
}

/// `SUM(amount)` over `RANGE 15 MINUTE PRECEDING`, if no user has two orders at one time.
#[derive(Default)]
pub struct OverRange {
    ids: HashMap<i64, u32>,
    /// The user, the rows in the frame, and their sum.
    frames: Vec<(i64, u32, i64)>,
    free: Vec<u32>,
    /// The time, the frame and the value of every row that is in a frame.
    queue: VecDeque<(i64, u32, i64)>,
}

impl Shard for OverRange {
    fn step(&mut self, rows: &[Row], _: i64, answer: &mut Answer) {
        for row in rows {
            while let Some((_, id, cents)) =
                self.queue.pop_front_if(|old| old.0 < row.time - 15 * MINUTE)
            {
                let (user, count, sum) = &mut self.frames[id as usize];
                (*count, *sum) = (*count - 1, *sum - cents);
                if *count == 0 {
                    self.ids.remove(user);
                    self.free.push(id);
                }
            }
            let id = *self.ids.entry(row.user).or_insert_with(|| {
                self.free.pop().unwrap_or_else(|| {
                    self.frames.push(<_>::default());
                    self.frames.len() as u32 - 1
                })
            });
            let (user, count, sum) = &mut self.frames[id as usize];
            (*user, *count, *sum) = (row.user, *count + 1, *sum + row.cents);
            self.queue.push_back((row.time, id, row.cents));
            answer.add(*sum);
        }
    }
}
