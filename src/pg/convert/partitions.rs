//! A partitioned table's partitions, and when their ranges end. Nothing here takes a lock.

use pgrx::PgList;
use pgrx::pg_sys::SysCacheIdentifier::RELOID;
use pgrx::pg_sys::{self, Datum, Oid, PartitionRangeDatumKind};

use super::procedure::Procedure;
use super::work_tables::catalog_value;
use crate::pg::options::catalog::Table;

const RANGE: u8 = b'r';

/// A `timestamptz`.
#[derive(Clone, Copy)]
pub struct Moment(Datum);

impl Procedure {
    /// The time that is as long ago as an `interval` argument says.
    pub fn age_argument(&self, index: usize) -> Moment {
        // SAFETY: the scripts declare the argument as an interval, and it is not null.
        Moment(unsafe {
            let (now, subtract) = (pg_sys::GetCurrentTransactionStartTimestamp(), pg_sys::F_TIMESTAMPTZ_MI_INTERVAL);
            pg_sys::OidFunctionCall2Coll(subtract.into(), Oid::INVALID, now.into(), self.argument(index))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Passed,
    Later,
    /// It is a default partition, or reaches to `MAXVALUE`.
    Never,
    /// Its bounds are not times.
    Timeless,
}

impl Table {
    /// Whether a partition's range had ended at that moment, by the key's first column.
    pub fn end_by(&self, moment: Moment) -> End {
        let bound = catalog_value(RELOID, self.oid(), pg_sys::Anum_pg_class_relpartbound);
        if bound.is_null() {
            return End::Never;
        }
        // SAFETY: the column holds a `PartitionBoundSpec`, whose values are constants of the key's type.
        unsafe {
            let bound = pg_sys::stringToNode(pg_sys::text_to_cstring(bound.cast_mut_ptr()));
            let bound = &*bound.cast::<pg_sys::PartitionBoundSpec>();
            if bound.strategy as u8 != RANGE {
                return End::Timeless;
            }
            let upper = PgList::<pg_sys::PartitionRangeDatum>::from_pg(bound.upperdatums).head().map(|upper| &*upper);
            let Some(upper) = upper.filter(|upper| upper.kind == PartitionRangeDatumKind::PARTITION_RANGE_DATUM_VALUE)
            else {
                return End::Never;
            };
            let end = &*upper.value.cast::<pg_sys::Const>();
            let compare = match pg_sys::getBaseType(end.consttype) {
                pg_sys::DATEOID => pg_sys::F_DATE_CMP_TIMESTAMPTZ,
                pg_sys::TIMESTAMPOID => pg_sys::F_TIMESTAMP_CMP_TIMESTAMPTZ,
                pg_sys::TIMESTAMPTZOID => pg_sys::F_TIMESTAMPTZ_CMP,
                _ => return End::Timeless,
            };
            let order = pg_sys::OidFunctionCall2Coll(compare.into(), Oid::INVALID, end.constvalue, moment.0);
            if order.value() as i32 <= 0 { End::Passed } else { End::Later }
        }
    }
}
