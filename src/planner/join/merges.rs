//! Keeps out the merge joins that would have to sort both sides.
//!
//! Our hash join is faster at any size, but one such merge looks cheaper where both sides are taken for a single row.
//! Costing them is also much of the search for a join order.

use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::{List, Rel, Root, joins};

/// Whether the search for an order of these relations can do without merge joins.
pub fn are_needless(root: Root, inputs: List<Rel>) -> bool {
    let is_sorted = |rel: Rel| rel.pathlist().iter().any(|path| !path.pathkeys().is_empty());
    joins::hash_joins_enabled() && !joins::has_full_join(root) && !inputs.iter().any(is_sorted)
}

/// For a join that ours cannot do, such as one on a type that has an order but no hash function.
pub(super) fn allow(root: Root, rel: Rel, inputs: &JoinInputs) {
    if inputs.extra.restrictlist().iter().any(|clause| !clause.mergeopfamilies.is_null()) {
        joins::add_withheld_merges(root, rel, inputs);
    }
}
