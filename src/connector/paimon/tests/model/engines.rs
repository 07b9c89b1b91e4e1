//! What each merge engine makes of a key's changes, one change at a time.

use fastrand::Rng;
use windrow_udtf::Change;

/// The columns `n`, `v` and `g` of a row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Values {
    pub(super) n: Option<i64>,
    pub(super) v: Option<i64>,
    pub(super) g: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    Deduplicate,
    IgnoreDelete,
    FirstRow,
    /// A sum, the last value that is not NULL, and a maximum that ignores retractions.
    Aggregation,
    /// A sum and two last values, so that a retraction can be written as an insert.
    InvertedAggregation,
    /// A sum, the last value that is not NULL, and the last value.
    AggregationWithDeletes,
    PartialUpdateWithDeletes,
    /// `g` is the sequence of a sum and of `v`.
    SequenceGroup,
}

impl Engine {
    pub(super) const ALL: [Self; 8] = [
        Self::Deduplicate,
        Self::IgnoreDelete,
        Self::FirstRow,
        Self::Aggregation,
        Self::InvertedAggregation,
        Self::AggregationWithDeletes,
        Self::PartialUpdateWithDeletes,
        Self::SequenceGroup,
    ];

    pub(super) fn options(self) -> Vec<(&'static str, &'static str)> {
        let (sum, aggregation) =
            (("fields.n.aggregate-function", "sum"), ("merge-engine", "aggregation"));
        let (partial, last) =
            (("merge-engine", "partial-update"), ("fields.g.aggregate-function", "last_value"));
        match self {
            Self::Deduplicate => vec![],
            Self::IgnoreDelete => vec![("ignore-delete", "true")],
            Self::FirstRow => {
                vec![("merge-engine", "first-row"), ("first-row.ignore-delete", "true")]
            }
            Self::Aggregation => vec![
                aggregation,
                sum,
                ("fields.g.aggregate-function", "max"),
                ("fields.g.ignore-retract", "true"),
            ],
            Self::InvertedAggregation => {
                vec![aggregation, sum, ("fields.default-aggregate-function", "last_value")]
            }
            Self::AggregationWithDeletes => {
                vec![aggregation, sum, last, ("aggregation.remove-record-on-delete", "true")]
            }
            Self::PartialUpdateWithDeletes => {
                vec![partial, ("partial-update.remove-record-on-delete", "true")]
            }
            Self::SequenceGroup => vec![partial, sum, ("fields.g.sequence-group", "n,v")],
        }
    }

    /// Whether a retraction leaves its key with a row. Then only a key with a row may get one.
    pub(super) fn keeps_retracted_rows(self) -> bool {
        matches!(self, Self::Aggregation | Self::InvertedAggregation | Self::SequenceGroup)
    }

    pub(super) fn values(self, rng: &mut Rng) -> Values {
        let mut value = || (rng.u8(..4) > 0).then(|| rng.i64(0..9));
        let (n, v, g) = (value(), value(), value());
        Values { n, v, g: if self == Self::SequenceGroup { g.or(Some(9)) } else { g } }
    }

    pub(super) fn apply(self, row: Option<Values>, change: Change, new: Values) -> Option<Values> {
        let adds = matches!(change, Change::Insert | Change::UpdateAfter);
        let old = row.clone().unwrap_or_default();
        let n = new.n.map(|n| old.n.unwrap_or(0) + if adds { n } else { -n }).or(old.n);
        let last = |value: Option<i64>| value.filter(|_| adds);
        let v = if new.v.is_some() { last(new.v) } else { old.v };
        match self {
            Self::Deduplicate => adds.then_some(new),
            Self::IgnoreDelete => adds.then_some(new).or(row),
            Self::FirstRow => row.or(adds.then_some(new)),
            Self::Aggregation => Some(Values { n, v, g: old.g.max(last(new.g)) }),
            Self::InvertedAggregation => Some(Values { n, v: last(new.v), g: last(new.g) }),
            Self::AggregationWithDeletes | Self::PartialUpdateWithDeletes
                if change == Change::Delete =>
            {
                None
            }
            Self::AggregationWithDeletes => Some(Values { n, v, g: last(new.g) }),
            Self::PartialUpdateWithDeletes if !adds => row,
            Self::PartialUpdateWithDeletes => {
                Some(Values { n: new.n.or(old.n), v, g: new.g.or(old.g) })
            }
            Self::SequenceGroup if new.g < old.g => Some(Values { n, ..old }),
            Self::SequenceGroup => Some(Values { n, v: last(new.v), g: new.g }),
        }
    }
}
