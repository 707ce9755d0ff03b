//! Supplies the planner with statistics of a column for which the catalog has none.

use std::ffi::c_int;
use std::rc::Rc;
use std::sync::OnceLock;

use ao_vector::Vector;
use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};

use super::{Raw, Rel, Root};
use crate::pg::arena::Arena;
use crate::pg::guard;
use crate::pg::storage::relation::Relation;

/// The most common values, and the buckets of the histogram.
const TARGET: i16 = 50;

/// The bytes of a row of `pg_statistic`.
#[derive(Clone)]
pub struct Statistics(Rc<[u8]>);

/// Gets an AO table, and a column that `ANALYZE` would give statistics.
pub type Supplier = fn(Root, Relation, usize) -> Option<Statistics>;

static CHAIN: OnceLock<(Supplier, pg_sys::get_relation_stats_hook_type)> = OnceLock::new();

pub fn install(supplier: Supplier) {
    // SAFETY: a backend has one thread, and the new hook calls the one that it replaces.
    CHAIN.get_or_init(|| (supplier, unsafe { (&raw mut pg_sys::get_relation_stats_hook).replace(Some(supply)) }));
}

unsafe extern "C-unwind" fn supply(
    root: *mut pg_sys::PlannerInfo,
    entry: *mut pg_sys::RangeTblEntry,
    attribute: i16,
    variable: *mut pg_sys::VariableStatData,
) -> bool {
    // SAFETY: the arguments are the planner's own, and it has locked the table. The tuple is copied behind its header.
    guard(|| unsafe {
        let &(supplier, previous) = CHAIN.get().expect("hooks run only once installed");
        if previous.is_some_and(|hook| pg_sys::ffi::pg_guard_ffi_boundary(|| hook(root, entry, attribute, variable))) {
            return true;
        }
        let (table, is_whole) = ((*entry).relid, !(*entry).inh && attribute > 0);
        if (*entry).rtekind != pg_sys::RTEKind::RTE_RELATION || !is_whole || has_statistics(table, attribute) {
            return false;
        }
        let supplied = Relation::with(table, |table| {
            let is_wanted = table.is_ao() && wants_statistics(table, attribute);
            is_wanted.then(|| supplier(Root::wrap(root), table, attribute as usize - 1))?
        });
        let Some(Statistics(bytes)) = supplied else { return false };
        let tuple = pg_sys::palloc0(size_of::<pg_sys::HeapTupleData>() + bytes.len()).cast::<pg_sys::HeapTupleData>();
        ((*tuple).t_len, (*tuple).t_data) = (bytes.len() as u32, tuple.add(1).cast());
        tuple.add(1).cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        ((*variable).statsTuple, (*variable).acl_ok) = (tuple, true);
        (*variable).freefunc = Some(release);
        true
    })
}

unsafe extern "C-unwind" fn release(tuple: pg_sys::HeapTuple) {
    // SAFETY: `supply` allocated it in one piece.
    guard(|| unsafe { pg_sys::pfree(tuple.cast()) });
}

fn has_statistics(table: Oid, attribute: i16) -> bool {
    let cache = SysCacheIdentifier::STATRELATTINH as i32;
    // SAFETY: a catalog lookup by that cache's three keys.
    unsafe { pg_sys::SearchSysCacheExists(cache, table.into(), attribute.into(), false.into(), 0.into()) }
}

/// Not after `SET STATISTICS 0`. Only built-in scalars are compared, so that planning runs no code of a user's.
fn wants_statistics(table: Relation, attribute: i16) -> bool {
    let type_oid = table.descriptor().attributes()[attribute as usize - 1].atttypid;
    let (cache, field) = (SysCacheIdentifier::ATTNUM as i32, pg_sys::Anum_pg_attribute_attstattarget as i16);
    // SAFETY: catalog lookups. The column exists, and its row is released.
    unsafe {
        let (row, mut is_null) = (pg_sys::SearchSysCache2(cache, table.oid().into(), attribute.into()), false);
        let is_declined = pg_sys::SysCacheGetAttr(cache, row, field, &raw mut is_null).value() == 0 && !is_null;
        pg_sys::ReleaseSysCache(row);
        !is_declined
            && (1..pg_sys::FirstGenbkiObjectId).contains(&type_oid.to_u32())
            && pg_sys::get_typtype(type_oid) as u8 == pg_sys::TYPTYPE_BASE
            && pg_sys::get_element_type(type_oid) == Oid::INVALID
    }
}

impl Root {
    /// The level's tables that the planner has met so far.
    pub fn tables(self) -> impl Iterator<Item = Rel> {
        // SAFETY: the array has that many entries, each null or live.
        (1..self.simple_rel_array_size as usize)
            .filter_map(move |at| unsafe { Raw::wrap(self.simple_rel_array.add(at).read()) })
    }
}

unsafe extern "C-unwind" fn sampled_value(
    analysis: *mut pg_sys::VacAttrStats,
    row: c_int,
    is_null: *mut bool,
) -> Datum {
    // SAFETY: both arrays have an entry for each row of the sample.
    unsafe {
        is_null.write((*analysis).exprnulls.add(row as usize).read());
        (*analysis).exprvals.add(row as usize).read()
    }
}

impl Statistics {
    /// What `ANALYZE` makes of a sample of a column of `rows` rows, which has at most `most_distinct` values.
    pub fn of(table: Relation, column: usize, sample: &Vector, rows: f64, most_distinct: Option<f64>) -> Option<Self> {
        let mut attribute = table.descriptor().attributes()[column];
        let value_type = table.descriptor().value_type(column);
        // SAFETY: the type exists. The analysis has all that `std_typanalyze` and its functions read, and what it points
        // at lasts until the row has been formed.
        unsafe {
            let mut arena = Arena::new(pg_sys::CurrentMemoryContext);
            let datums = (0..sample.len).map(|row| value_type.datum(sample.get(row), &mut arena));
            let (mut values, mut nulls): (Vec<_>, Vec<_>) = datums.map(|datum| (datum.value, datum.isnull)).unzip();
            let type_row = pg_sys::SearchSysCacheCopy(
                SysCacheIdentifier::TYPEOID as i32,
                attribute.atttypid.into(),
                0.into(),
                0.into(),
                0.into(),
            );
            let mut analysis = pg_sys::VacAttrStats {
                attrtypid: attribute.atttypid,
                attrtypmod: attribute.atttypmod,
                attrtype: pg_sys::GETSTRUCT(type_row).cast(),
                attrcollid: attribute.attcollation,
                anl_context: pg_sys::CurrentMemoryContext,
                exprvals: values.as_mut_ptr(),
                exprnulls: nulls.as_mut_ptr(),
                ..Default::default()
            };
            let attribute = &mut attribute;
            #[cfg(not(from_pg17))]
            {
                attribute.attstattarget = TARGET as _;
                analysis.attr = attribute;
            }
            #[cfg(from_pg17)]
            {
                analysis.attstattarget = TARGET.into();
            }
            (sample.len > 0 && pg_sys::std_typanalyze(&raw mut analysis)).then_some(())?;
            let (compute, rows) = (analysis.compute_stats?, rows.max(sample.len as f64));
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                compute(&raw mut analysis, Some(sampled_value), sample.len as i32, rows)
            });
            let distinct = f64::from(analysis.stadistinct);
            if let Some(most) = most_distinct.filter(|&most| distinct.max(-distinct * rows) > most) {
                analysis.stadistinct = most as f32;
            }
            analysis.stats_valid.then(|| Self::row_of(&analysis, attribute))
        }
    }

    /// # Safety
    /// The analysis is complete, and of this column.
    unsafe fn row_of(analysis: &pg_sys::VacAttrStats, column: &pg_sys::FormData_pg_attribute) -> Self {
        let float = |value: f32| Datum::from(value.to_bits() as i32);
        // SAFETY: each slot has as many numbers and values as it says. The fields are in the catalog's order.
        unsafe {
            let numbers = |slot: usize| {
                let count = Some(analysis.numnumbers[slot]).filter(|&count| count > 0)?;
                let mut numbers: Vec<_> =
                    (0..count as usize).map(|at| float(analysis.stanumbers[slot].add(at).read())).collect();
                let align = pg_sys::TYPALIGN_INT as _;
                Some(pg_sys::construct_array(numbers.as_mut_ptr(), count, pg_sys::FLOAT4OID, 4, true, align).into())
            };
            let values = |slot: usize| {
                let (values, count) =
                    (analysis.stavalues[slot], Some(analysis.numvalues[slot]).filter(|&count| count > 0)?);
                let (len, by_value, align) = (column.attlen.into(), column.attbyval, column.attalign);
                Some(pg_sys::construct_array(values, count, column.atttypid, len, by_value, align).into())
            };
            let identity: [Datum; 3] = [column.attrelid.into(), column.attnum.into(), false.into()];
            let figures = [float(analysis.stanullfrac), analysis.stawidth.into(), float(analysis.stadistinct)];
            let slots = analysis.stakind.map(Datum::from).into_iter();
            let slots = slots.chain(analysis.staop.map(Datum::from)).chain(analysis.stacoll.map(Datum::from));
            let arrays = (0..analysis.stakind.len()).map(numbers).chain((0..analysis.stakind.len()).map(values));
            let fields = identity.into_iter().chain(figures).chain(slots).map(Some).chain(arrays);
            let (mut datums, mut nulls): (Vec<_>, Vec<_>) =
                fields.map(|field| (field.unwrap_or(Datum::null()), field.is_none())).unzip();

            let catalog = pg_sys::table_open(pg_sys::StatisticRelationId, pg_sys::AccessShareLock as i32);
            assert_eq!((*(*catalog).rd_att).natts as usize, datums.len(), "pg_statistic has other columns");
            let row = pg_sys::heap_form_tuple((*catalog).rd_att, datums.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::table_close(catalog, pg_sys::AccessShareLock as i32);
            Self(std::slice::from_raw_parts((*row).t_data.cast::<u8>(), (*row).t_len as usize).into())
        }
    }
}
