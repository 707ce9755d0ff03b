//! The constraints that a type brings along. PostgreSQL's test for volatile functions does not look into them.

use pgrx::pg_sys::{self, Oid};

use super::state::check_stack_depth;
use super::{Expr, List, Raw, functions};
use crate::pg::storage::relation::Descriptor;

functions! {
    fn kind_of(of: Oid) -> std::ffi::c_char = get_typtype;
    fn base_of(domain: Oid) -> Oid = getBaseType;
    fn element_of(array: Oid) -> Oid = get_element_type;
    fn bound_of(range: Oid) -> Oid = get_range_subtype;
    fn range_of(multirange: Oid) -> Oid = get_multirange_range;
}

/// Those of the domain, and of the domains that it is made from.
fn checks_of(domain: Oid) -> Vec<Expr> {
    // SAFETY: the reference lives in the memory context that it names, whose reset releases the constraints.
    unsafe {
        let reference = pg_sys::palloc0(size_of::<pg_sys::DomainConstraintRef>()).cast();
        pg_sys::InitDomainConstraintRef(domain, reference, pg_sys::CurrentMemoryContext, false);
        let constraints = List::<Expr>::wrap((*reference).constraints);
        let checks = constraints.iter().map(|it| (*it.raw().cast::<pg_sys::DomainConstraintState>()).check_expr);
        checks.filter(|check| !check.is_null()).map(|check| Expr::wrap(check)).collect()
    }
}

fn fields_of(composite: Oid) -> Vec<Oid> {
    // SAFETY: the copy lives in the current memory context.
    let fields = unsafe { Descriptor::new(pg_sys::lookup_rowtype_tupdesc_copy(composite, -1)) };
    fields.attributes().iter().map(|field| field.atttypid).collect()
}

/// Whether `test` holds for a constraint that a value of this type, or any part of that, must meet.
pub(super) fn any_check(of: Oid, test: &impl Fn(Expr) -> bool) -> bool {
    check_stack_depth();
    // This also passes over a dropped field, and the element of a type that is no array.
    if of.to_u32() < pg_sys::FirstGenbkiObjectId {
        return false;
    }
    match kind_of(of) as u8 {
        pg_sys::TYPTYPE_DOMAIN => checks_of(of).into_iter().any(test) || any_check(base_of(of), test),
        pg_sys::TYPTYPE_COMPOSITE => fields_of(of).into_iter().any(|field| any_check(field, test)),
        pg_sys::TYPTYPE_RANGE => any_check(bound_of(of), test),
        pg_sys::TYPTYPE_MULTIRANGE => any_check(range_of(of), test),
        _ => any_check(element_of(of), test),
    }
}
