//! Sort paths, and comparing values as a sort would.

use std::cell::RefCell;
use std::cmp::Ordering;

use ao_vector::functions::Environment;
use ao_vector::{Scalar, Vector, accumulate, without_padding};
use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::environment::Collation;
use super::grouping::GroupClause;
use super::{Expr, List, Node, Path, Raw, Rel, Root, Target, expr, functions};
use crate::pg::check_for_interrupts;
use crate::pg::datum::ValueType;
use crate::pg::function::Scratch;

functions! {
    pub fn sort_path(root: Root, rel: Rel, input: Path, keys: List<Node<pg_sys::PathKey>>, limit: f64) -> Path = create_sort_path;
    fn keys_for(root: Root, clauses: List<GroupClause>, entries: List<Node<pg_sys::TargetEntry>>) -> List<Node<pg_sys::PathKey>> = make_pathkeys_for_sortclauses;
    fn unique_path(root: Root, rel: Rel, input: Path, keys: i32, groups: f64) -> Path = create_upper_unique_path;
    fn with_target(root: Root, rel: Rel, path: Path, target: Target) -> Path = apply_projection_to_path;
    pub fn estimated_value(root: Root, expr: Expr) -> Expr = estimate_expression_value;
    pub fn is_parallel_safe(root: Root, expr: Expr) -> bool = is_parallel_safe;
}

/// Sorts for the query's `ORDER BY`, and computes its final target.
pub fn ordered(root: Root, rel: Rel, input: Path) -> Path {
    with_final_target(root, rel, sort_path(root, rel, input, root.sort_pathkeys(), -1.0))
}

pub fn with_final_target(root: Root, rel: Rel, sorted: Path) -> Path {
    // SAFETY: the planner sets this target before it plans the order.
    let target = unsafe { Target::wrap(root.upper_targets[pg_sys::UpperRelationKind::UPPERREL_ORDERED as usize]) };
    if sorted.pathtarget() == target { sorted } else { with_target(root, rel, sorted, target) }
}

/// A Gather of a partial path whose rows all come from one process, and so keep their order. That is the leader if it can be.
pub fn gather_from_one(root: Root, rel: Rel, partial: Path) -> Path {
    let rows = partial.rows * super::paths::parallel_divisor(partial.parallel_workers);
    // SAFETY: it only reads a setting.
    let queued = if unsafe { pg_sys::parallel_leader_participation } { 0.0 } else { rows };
    let gather = super::grouping::gather(root, rel, partial, queued);
    gather.update(|gather| (gather.rows, gather.pathkeys) = (rows, partial.pathkeys));
    gather
}

/// The order that the clauses of the query ask for.
pub fn path_keys(root: Root, clauses: List<GroupClause>) -> List<Node<pg_sys::PathKey>> {
    keys_for(root, clauses, root.processed_tlist())
}

/// Keeps the first of each group of the query's `DISTINCT ON`, unless its keys are all constant.
pub fn distinct_on(root: Root, rel: Rel, sorted: Path) -> Option<Path> {
    let (keys, groups) = (root.distinct_pathkeys(), rel.pathlist().get(0)?.rows);
    let leads = keys.iter().eq(sorted.pathkeys().iter().take(keys.len()));
    (leads && !keys.is_empty()).then(|| unique_path(root, rel, sorted, keys.len() as i32, groups))
}

pub fn is_descending(operator: Oid) -> bool {
    let mut is_descending = false;
    // SAFETY: a catalog lookup that fills one variable.
    unsafe { pg_sys::get_equality_op_for_ordering_op(operator, &raw mut is_descending) };
    is_descending
}

/// The operators that sort a type up and down by default. Both are invalid if it has no order.
pub fn default_operators(type_oid: Oid) -> [Oid; 2] {
    let wanted = pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR;
    // SAFETY: entries of the type cache are never freed.
    let entry = unsafe { &*pg_sys::lookup_type_cache(type_oid, wanted as i32) };
    [entry.lt_opr, entry.gt_opr]
}

/// Whether an operator compares in the order by which a type is sorted by default.
pub fn follows_default_order(operator: Oid, type_oid: Oid) -> bool {
    // SAFETY: catalog lookups. Entries of the type cache are never freed.
    unsafe {
        let entry = pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32);
        pg_sys::op_in_opfamily(operator, (*entry).btree_opf)
    }
}

pub fn is_enabled() -> bool {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::enable_sort }
}

pub fn work_memory() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::work_mem as usize * 1024 }
}

unsafe extern "C-unwind" {
    /// Only its address is used, which pgrx's wrapper does not have.
    fn ssup_datum_unsigned_cmp(left: pg_sys::Datum, right: pg_sys::Datum, support: pg_sys::SortSupport) -> i32;
}

/// How a built-in operator orders text.
pub struct TextOrder {
    pub collation: Collation,
    compare: accumulate::Collation,
    pub is_descending: bool,
    is_padded: bool,
}

impl TextOrder {
    pub fn new(operator: Oid, collation: Oid) -> Option<Self> {
        let function = expr::operator_function(operator).to_u32();
        let place = [pg_sys::F_TEXT_LT, pg_sys::F_TEXT_GT, pg_sys::F_BPCHARLT, pg_sys::F_BPCHARGT]
            .into_iter()
            .position(|known| known == function)?;
        let collation = Collation(collation);
        Some(Self { collation, compare: collation.collation(), is_descending: place % 2 == 1, is_padded: place >= 2 })
    }

    /// The part of a value that counts.
    #[inline]
    pub fn trimmed<'a>(&self, value: &'a [u8]) -> &'a [u8] {
        if self.is_padded { without_padding(value) } else { value }
    }

    #[inline]
    pub fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        let ordering = (self.compare)(self.trimmed(left), self.trimmed(right));
        if self.is_descending { ordering.reverse() } else { ordering }
    }
}

/// The order of a sort operator. It lasts as long as the current memory context.
pub struct Comparator {
    support: *mut pg_sys::SortSupportData,
    /// The same order with abbreviated keys, if the type has some that compare as unsigned integers.
    abbreviating: Option<*mut pg_sys::SortSupportData>,
    pub text: Option<TextOrder>,
    value_type: ValueType,
    scratch: RefCell<Scratch>,
}

impl Comparator {
    pub fn new(operator: Oid, collation: Oid, value_type: ValueType) -> Self {
        // SAFETY: zeros are what the fields that are not set should hold.
        let [support, abbreviating] = [false, true].map(|abbreviates| unsafe {
            let support = pg_sys::palloc0(size_of::<pg_sys::SortSupportData>()).cast::<pg_sys::SortSupportData>();
            ((*support).ssup_cxt, (*support).ssup_collation) = (pg_sys::CurrentMemoryContext, collation);
            (*support).abbreviate = abbreviates;
            pg_sys::PrepareSortSupportFromOrderingOp(operator, support);
            support
        });
        // SAFETY: the support is prepared.
        let (converter, comparator) = unsafe { ((*abbreviating).abbrev_converter, (*abbreviating).comparator) };
        let is_unsigned = comparator.map(|compare| compare as *const ()) == Some(ssup_datum_unsigned_cmp as *const ());
        let abbreviating = (converter.is_some() && is_unsigned).then_some(abbreviating);
        Self {
            support,
            abbreviating,
            text: TextOrder::new(operator, collation),
            value_type,
            scratch: RefCell::new(Scratch::new()),
        }
    }

    /// An integer for each value that is not NULL, such that a lesser one comes first.
    pub fn abbreviations(&self, values: &Vector) -> Option<Vec<i64>> {
        let support = self.abbreviating?;
        // SAFETY: the support is prepared.
        let (convert, is_reversed) = unsafe { ((*support).abbrev_converter?, (*support).ssup_reverse) };
        let abbreviate = |row: usize| {
            check_for_interrupts();
            self.scratch.borrow_mut().run(|arena| {
                let value = self.value_type.datum(values.get(row), arena);
                // SAFETY: the support was prepared for values of this type.
                let key = (!value.isnull).then(|| unsafe { pg_guard_ffi_boundary(|| convert(value.value, support)) });
                key.map_or(0, |key| key.value() as i64) ^ if is_reversed { i64::MAX } else { i64::MIN }
            })
        };
        Some((0..values.len).map(abbreviate).collect())
    }

    /// `Less` when `left` comes first. Neither is NULL.
    #[inline]
    pub fn compare(&self, left: Scalar<'_>, right: Scalar<'_>) -> Ordering {
        match (&self.text, left, right) {
            (Some(text), Scalar::Bytes(left), Scalar::Bytes(right)) => text.compare(left, right),
            _ => self.compare_datums(left, right),
        }
    }

    fn compare_datums(&self, left: Scalar<'_>, right: Scalar<'_>) -> Ordering {
        assert!(left != Scalar::Null && right != Scalar::Null);
        check_for_interrupts();
        self.scratch.borrow_mut().run(|arena| {
            let [left, right] = [left, right].map(|value| self.value_type.datum(value, arena).value);
            // SAFETY: the support was prepared for values of this type.
            unsafe {
                let compare = (*self.support).comparator.expect("sort support has a comparator");
                let ordering = pg_guard_ffi_boundary(|| compare(left, right, self.support)).cmp(&0);
                if (*self.support).ssup_reverse { ordering.reverse() } else { ordering }
            }
        })
    }
}
