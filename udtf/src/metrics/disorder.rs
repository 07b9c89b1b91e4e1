//! How far out of time order a table's rows come, which tells what its watermark's delay should be.
//!
//! A row's *disorder* is the distance from its time to the latest time before it in its split.
//! A watermark whose delay is longer than that has not reached the row when it arrives.

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Delays that one would write. Each bucket has the disorders below one of them.
#[rustfmt::skip]
const BOUNDS_MS: [i64; 36] = [
    1, 10, 20, 50, 100, 200, 500,
    SECOND, 2 * SECOND, 3 * SECOND, 4 * SECOND, 5 * SECOND, 10 * SECOND, 15 * SECOND, 20 * SECOND,
    30 * SECOND, 45 * SECOND,
    MINUTE, 2 * MINUTE, 3 * MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 20 * MINUTE, 30 * MINUTE,
    45 * MINUTE,
    HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR,
    DAY, 2 * DAY, 7 * DAY, 30 * DAY, i64::MAX,
];

/// Every one of the first so many rows is counted. After them, one row in [`STRIDE`] is.
const EXACT_ROWS: u64 = 200_000;

/// A prime, so that it keeps in step with no pattern in a batch.
const STRIDE: usize = 127;

/// A histogram of how far each row was behind the latest event time before it in its split.
///
/// Beyond a table's first 200,000 rows the counts come from a sample. The worst case is exact.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disorder {
    counts: [u64; BOUNDS_MS.len()],
    worst_ms: i64,
}

impl Default for Disorder {
    fn default() -> Self {
        Self { counts: [0; BOUNDS_MS.len()], worst_ms: 0 }
    }
}

impl Disorder {
    /// The furthest that a row was behind. It is zero if all were in order.
    pub fn worst_ms(&self) -> i64 {
        self.worst_ms
    }

    /// Rising bounds, each with the rows that were less than that far behind, and no less than the
    /// bound before. The last is `i64::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (i64, u64)> {
        BOUNDS_MS.into_iter().zip(self.counts)
    }

    /// A round delay with which `share` of the rows, from 0 to 1, are ahead of the watermark.
    pub fn delay_ms_to_keep(&self, share: f64) -> i64 {
        let unit_ms = [(2 * HOUR, HOUR), (2 * MINUTE, MINUTE), (SECOND, SECOND)]
            .into_iter()
            .find(|(from_ms, _)| self.worst_ms >= *from_ms)
            .map_or(1, |(_, unit_ms)| unit_ms);
        let for_all_ms = (self.worst_ms / unit_ms * unit_ms).saturating_add(unit_ms);
        let (wanted, mut kept) = (share * self.rows() as f64, 0);
        let enough = self.buckets().find(|(_, rows)| {
            kept += rows;
            share < 1.0 && kept as f64 >= wanted
        });
        enough.map_or(for_all_ms, |(bound_ms, _)| bound_ms.min(for_all_ms))
    }

    fn rows(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Adds a batch that follows a row at `latest_ms`.
    pub(crate) fn add(&mut self, times_ms: &[i64], summary: &TimeSummary, mut latest_ms: i64) {
        let across_ms = latest_ms.saturating_sub(summary.earliest_ms);
        self.worst_ms = self.worst_ms.max(summary.worst_ms).max(across_ms);
        if self.rows() < EXACT_ROWS {
            for time_ms in times_ms {
                latest_ms = latest_ms.max(*time_ms);
                self.count(latest_ms.saturating_sub(*time_ms), 1);
            }
            return;
        }
        let sample = times_ms.iter().skip(first_sampled(times_ms)).step_by(STRIDE);
        for (time_ms, peak_ms) in sample.zip(&summary.peaks_ms) {
            self.count(latest_ms.max(*peak_ms).saturating_sub(*time_ms), STRIDE);
        }
    }

    fn count(&mut self, disorder_ms: i64, rows: usize) {
        let bounds_ms = &BOUNDS_MS[..BOUNDS_MS.len() - 1];
        self.counts[bounds_ms.partition_point(|bound_ms| *bound_ms <= disorder_ms)] += rows as u64;
    }
}

/// The first sampled row of a batch. It varies, so that no position is sampled more often than
/// another.
fn first_sampled(times_ms: &[i64]) -> usize {
    times_ms.first().map_or(0, |time_ms| time_ms.rem_euclid(STRIDE as i64) as usize)
}

/// What one pass over a batch's times finds, with no regard to the batches before it.
pub(crate) struct TimeSummary {
    pub(crate) earliest_ms: i64,
    pub(crate) latest_ms: i64,
    pub(crate) worst_ms: i64,
    /// The latest time up to each sampled row.
    peaks_ms: Vec<i64>,
}

impl TimeSummary {
    pub(crate) fn of(times_ms: &[i64]) -> Self {
        let (mut earliest_ms, mut latest_ms, mut worst_ms) = (i64::MAX, i64::MIN, 0);
        let peak = |rows: &[i64]| {
            for time_ms in rows {
                (earliest_ms, latest_ms) = (earliest_ms.min(*time_ms), latest_ms.max(*time_ms));
                // Wrapping keeps the loop short. It only errs for times that no window accepts.
                worst_ms = latest_ms.wrapping_sub(*time_ms).max(worst_ms);
            }
            latest_ms
        };
        let (first, rest) = times_ms.split_at(times_ms.len().min(first_sampled(times_ms) + 1));
        let peaks_ms = [first].into_iter().chain(rest.chunks(STRIDE)).map(peak).collect();
        Self { earliest_ms, latest_ms, worst_ms, peaks_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(times_ms: &[i64]) -> [i64; 3] {
        let (mut disorder, mut latest_ms) = (Disorder::default(), i64::MIN);
        for batch in times_ms.chunks(1000) {
            let summary = TimeSummary::of(batch);
            disorder.add(batch, &summary, latest_ms);
            latest_ms = latest_ms.max(summary.latest_ms);
        }
        assert!(disorder.rows().abs_diff(times_ms.len() as u64) <= times_ms.len() as u64 / 1000);
        [0.99, 0.999, 1.0].map(|share| disorder.delay_ms_to_keep(share))
    }

    #[test]
    fn the_delays_are_the_same_whether_rows_are_counted_or_sampled() {
        let time_ms = |n: i64| match n {
            // The first of its batch.
            9000 => n - 200 * SECOND,
            _ if n % 200 == 199 => n - 40 * SECOND,
            _ if n % 10 == 9 => n - 2500,
            _ => n,
        };
        for rows in [10_000, 2_000_000] {
            let times_ms: Vec<_> = (0..rows).map(time_ms).collect();
            assert_eq!(delays(&times_ms), [3 * SECOND, 45 * SECOND, 4 * MINUTE]);
        }
    }

    #[test]
    fn a_delay_must_be_longer_than_the_disorder() {
        assert_eq!(delays(&[5000, 0]), [6000; 3]);
        assert_eq!(delays(&[0, 0, 7]), [1; 3]);
    }
}
