//! The session's time zone. The server's own rules are the only ones sure to agree with its casts.

use anyhow::Result;

use super::Connection;
use crate::typed::Zone;

/// Samples the offset every 2^17 seconds, which is less than any zone keeps one, and bisects each step that has a change.
const CHANGES: &str = "
    WITH RECURSIVE change (second, step, seconds_east) AS (
        SELECT second, 131072, seconds_east
        FROM (SELECT second, seconds_east, lag(seconds_east) OVER () AS before
              FROM generate_series($1::int8, $2::int8 + 131072, 131072) second,
                   date_part('timezone', to_timestamp(second)) seconds_east) samples
        WHERE seconds_east IS DISTINCT FROM before
      UNION ALL
        SELECT second - CASE date_part('timezone', to_timestamp(second - step / 2)) WHEN seconds_east THEN step / 2 ELSE 0 END,
               step / 2, seconds_east
        FROM change WHERE step > 1)
    SELECT second, seconds_east FROM change WHERE step = 1 ORDER BY second";

pub fn session_zone(connection: &mut Connection) -> Result<Zone> {
    if connection.query_one("SELECT current_setting('TimeZone') IN ('UTC', 'Etc/UTC')", &[])?.flag(0) {
        return Ok(Zone::default());
    }
    let rows = connection.query(CHANGES, &[&Zone::KNOWN.start.to_string(), &Zone::KNOWN.end.to_string()])?;
    Ok(Zone { changes: rows.iter().map(|row| (row.number(0), row.number(1))).collect() })
}
