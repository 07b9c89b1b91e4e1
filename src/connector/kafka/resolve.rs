//! Asking the brokers which offset a position of a scan stands for.

use rdkafka::Offset;

use super::connection::PartitionId;
use super::consumer::{Bounds, Consumer};
use super::range::{Position, RESET};
use crate::error::{Error, Result};

impl Position {
    /// The offset in each of `ids`, whose messages now lie within `bounds`.
    pub(super) async fn resolve(
        &self,
        consumer: &Consumer,
        ids: &[PartitionId],
        bounds: &[Bounds],
    ) -> Result<Vec<i64>> {
        let asked = match self {
            Self::TimestampMs(time_ms) => {
                consumer.cluster.connection.offsets_at(ids, Offset::Offset(*time_ms)).await?
            }
            Self::Group(_) | Self::Specific(_) => consumer.committed(ids).await?,
            Self::Earliest | Self::Latest => vec![None; ids.len()],
        };
        if let Self::Specific(offsets) = self
            && let Some(number) = offsets.keys().find(|n| ids.iter().all(|id| id.number != **n))
        {
            let message =
                format!("an offset is given for partition {number}, which the topic lacks");
            return Err(Error::script(message));
        }
        let each = ids.iter().zip(asked).zip(bounds);
        each.map(|((id, asked), bounds)| self.choose(id, asked, *bounds)).collect()
    }

    fn choose(&self, id: &PartitionId, asked: Option<i64>, bounds: Bounds) -> Result<i64> {
        let (low, high) = (bounds.low, bounds.end.high);
        Ok(match (self, asked) {
            (Self::Earliest, _) => low,
            (Self::Latest, _) => high,
            (Self::TimestampMs(_), _) => asked.unwrap_or(high),
            (Self::Specific(offsets), _) => {
                offsets.get(&id.number).copied().or(asked).unwrap_or(low)
            }
            (Self::Group(None), Some(offset)) => offset,
            (Self::Group(_), Some(offset)) if (low..=high).contains(&offset) => offset,
            (Self::Group(Some(reset)), _) => {
                asked.inspect(|offset| {
                    tracing::warn!(
                        "{id} does not have the group's offset {offset}; '{RESET}' decides"
                    );
                });
                reset.choose(id, None, bounds)?
            }
            (Self::Group(None), None) => {
                return Err(Error::script(format!("the group has no offset for {id}"))
                    .with_help("set 'scan.startup.mode' to 'earliest-offset' or 'latest-offset'")
                    .with_help(format!("or set '{RESET}' to 'earliest' or 'latest'")));
            }
        })
    }
}
