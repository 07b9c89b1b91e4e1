//! How a TIMESTAMP, which has no zone, is stored.
//!
//! Flink gives a Java driver each TIMESTAMP as an instant, taking it to be in the JVM's zone.
//! Connector/J then writes that instant in the zone that the URL names. Here the session's zone
//! stands for the JVM's.
//!
//! ```text
//! session in UTC, serverTimezone=Asia/Shanghai:    10:00 ── write ──▶ 18:00
//! ```

use chrono::NaiveDateTime;
use datafusion::config::ConfigOptions;

use crate::error::Result;
use crate::types::UTC;
use crate::types::zone::Zone;

const SECONDS: &str = "%Y-%m-%d %H:%M:%S";

/// The value of `serverTimezone` or `connectionTimeZone`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::connector) enum ConnectionZone {
    /// The zone of Windrow's session.
    Local,
    /// The zone that the server is set to.
    Server,
    Named(String),
}

impl ConnectionZone {
    pub(super) fn parse(text: &str) -> Option<Self> {
        match text {
            "" | "LOCAL" => Some(Self::Local),
            "SERVER" => Some(Self::Server),
            // Older releases of Connector/J took this short name, and many URLs still have it.
            "CTT" => Self::parse("Asia/Shanghai"),
            // A `+` that is not percent-encoded arrives as a space.
            _ => Some(text.replace(' ', "+")).filter(|it| Zone::parse(it).is_ok()).map(Self::Named),
        }
    }
}

/// The value of `table.local-time-zone`, as Arrow spells it.
pub(in crate::connector) fn of_session(config: &ConfigOptions) -> String {
    config.execution.time_zone.as_deref().unwrap_or(UTC).to_owned()
}

/// Converts wall-clock times between the session's zone and the connection's.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shift {
    session: Zone,
    connection: Zone,
}

impl Shift {
    /// `None` if the two zones are the same.
    pub(super) fn between(session: &str, connection: &str) -> Result<Option<Self>> {
        let shift = Self { session: Zone::parse(session)?, connection: Zone::parse(connection)? };
        Ok((session != connection).then_some(shift))
    }

    /// `None` if `time` is no valid time.
    pub(super) fn to_connection(self, time: &str) -> Option<String> {
        convert(time, self.session, self.connection)
    }

    /// `None` if `time` is no valid time.
    pub(super) fn to_session(self, time: &str) -> Option<String> {
        convert(time, self.connection, self.session)
    }
}

fn convert(time: &str, from: Zone, to: Zone) -> Option<String> {
    // MySQL's driver leaves out a time of midnight.
    let time = if time.contains(' ') { time.to_owned() } else { format!("{time} 00:00:00") };
    let (wall, fraction) = NaiveDateTime::parse_and_remainder(&time, SECONDS).ok()?;
    let wall = from.last_instant(wall).and_then(|instant| to.wall(instant)).ok()?;
    Some(format!("{}{fraction}", wall.format(SECONDS)))
}
