//! The watermarks of a table that several queries of one job write: those of the slowest.

use arrow::datatypes::{DataType, Schema};
use windrow_udtf::{SourceWatermark, Watermark, Watermarks};

/// How far one of those queries has come.
pub(super) struct QueryProgress {
    /// By the table's columns.
    pub(super) watermarks: Watermarks,
    /// For each of the table's columns, whether the query gives it anything but NULL.
    pub(super) fills: Vec<bool>,
    pub(super) is_bounded: bool,
}

impl QueryProgress {
    fn has_watermark(&self) -> bool {
        let Watermarks { overall, columns, source, .. } = &self.watermarks;
        source.is_some() || columns.iter().any(Option::is_some) || *overall > Watermark::START
    }

    fn fills_a_time(&self, table: &Schema) -> bool {
        let is_time = |at: usize| matches!(table.field(at).data_type(), DataType::Timestamp(..));
        (0..self.fills.len()).any(|at| self.fills[at] && is_time(at))
    }

    /// A query that has no watermark but ends holds all others back until then.
    fn source(&self) -> Option<SourceWatermark> {
        let start = SourceWatermark { instant: Watermark::START, wall: Watermark::START };
        self.watermarks.source.or(self.is_bounded.then_some(start))
    }

    /// The watermark that a follower would use for a column, if this query alone wrote the table.
    fn of_column(&self, at: usize, table: &Schema) -> Option<Watermark> {
        let has_zone = matches!(table.field(at).data_type(), DataType::Timestamp(_, Some(_)));
        let of_source = self.source().map(|it| if has_zone { it.instant } else { it.wall });
        self.watermarks.columns[at].or(of_source)
    }
}

/// A query that has ended holds no other back. Nor does one that has nothing to do with time.
pub(super) fn slowest(queries: &[QueryProgress], table: &Schema) -> Watermarks {
    let have_ended = queries.iter().all(|it| it.watermarks.is_final);
    let counts = |query: &&QueryProgress| match have_ended {
        true => query.has_watermark(),
        false => !query.watermarks.is_final && (query.has_watermark() || query.fills_a_time(table)),
    };
    let counted = Vec::from_iter(queries.iter().filter(counts));
    // `None` is the least, so a watermark that one of them lacks is lacking.
    let lowest = |of: &dyn Fn(&QueryProgress) -> Option<Watermark>| {
        counted.iter().map(|query| of(query)).min().flatten()
    };
    let column = |at: usize| {
        let is_known = counted.iter().any(|it| it.watermarks.columns[at].is_some());
        lowest(&|query| query.of_column(at, table)).filter(|_| is_known)
    };
    let source =
        lowest(&|it| Some(it.source()?.instant)).zip(lowest(&|it| Some(it.source()?.wall)));
    let has_source = counted.iter().any(|it| it.watermarks.source.is_some());

    let mut watermarks = queries[0].watermarks.clone();
    watermarks.overall = lowest(&|it| Some(it.watermarks.overall)).unwrap_or(Watermark::START);
    watermarks.columns = (0..table.fields().len()).map(column).collect();
    watermarks.source =
        source.filter(|_| has_source).map(|(instant, wall)| SourceWatermark { instant, wall });
    watermarks.is_final = have_ended;
    watermarks
}
