//! Looks into expressions, and rewrites them.

use std::ffi::c_void;

use ao_vector::{Vector, VectorBuilder};
use pgrx::pg_sys::{self, Oid};

use super::{Expr, List, Node, Raw, functions};
use crate::pg::datum::ValueType;
use crate::pg::{check_for_interrupts, guard};

functions! {
    pub fn type_of(expr: Expr) -> Oid = exprType;
    pub fn typmod_of(expr: Expr) -> i32 = exprTypmod;
    pub fn collation_of(expr: Expr) -> Oid = exprCollation;
    pub fn equal(left: Expr, right: Expr) -> bool = equal;
    pub fn copy(expr: Expr) -> Expr = copyObjectImpl;
    pub fn is_volatile(expr: Expr) -> bool = contain_volatile_functions;
    pub fn has_subplan(expr: Expr) -> bool = contain_subplans;
    pub fn operator_function(operator: Oid) -> Oid = get_opcode;
    pub fn is_leakproof(function: Oid) -> bool = get_func_leakproof;
    /// The clauses that are not one-time filters, or those that are.
    pub fn bare_clauses(clauses: List<Node<pg_sys::RestrictInfo>>, one_time: bool) -> List<Expr> = extract_actual_clauses;
    fn make_null(type_oid: Oid, typmod: i32, collation: Oid) -> Expr = makeNullConst;
    fn make_var(relation: i32, attribute: i16, type_oid: Oid, typmod: i32, collation: Oid, levels_up: u32) -> Expr = makeVar;
}

pub fn value_type(expr: Expr) -> ValueType {
    ValueType::of(type_of(expr))
}

pub fn null_like(like: Expr) -> Expr {
    make_null(type_of(like), -1, collation_of(like))
}

/// `text LIKE 'pattern'`.
pub fn like(text: Expr, pattern: &[u8], collation: Oid) -> Expr {
    // SAFETY: the pattern is copied into PostgreSQL's memory, and the types are those of the function.
    unsafe {
        let pattern = pg_sys::cstring_to_text_with_len(pattern.as_ptr().cast(), pattern.len() as i32);
        let pattern = Expr::wrap(pg_sys::makeConst(pg_sys::TEXTOID, -1, collation, -1, pattern.into(), false, false));
        let (arguments, form) = (List::from_iter([text, pattern]).raw(), pg_sys::CoercionForm::COERCE_EXPLICIT_CALL);
        Expr::wrap(pg_sys::makeFuncExpr(
            pg_sys::F_TEXTLIKE.into(),
            pg_sys::BOOLOID,
            arguments,
            Oid::INVALID,
            collation,
            form,
        ))
    }
}

/// A reference to a column of the scan tuple, with the type of `like`.
pub fn column_reference(column: usize, like: Expr) -> Expr {
    make_var(pg_sys::INDEX_VAR, column as i16 + 1, type_of(like), typmod_of(like), collation_of(like), 0)
}

/// The expression without the casts that change no value.
pub fn without_relabeling(mut expr: Expr) -> Expr {
    while let Some(relabel) = expr.cast::<pg_sys::RelabelType>()
        // A cast `WITHOUT FUNCTION` keeps the datum, but vectors may hold the two types differently.
        && value_type(relabel.arg()) == value_type(expr)
    {
        expr = relabel.arg();
    }
    expr
}

/// In a finished plan, the position of the input column that `expr` merely names.
pub fn as_column(expr: Expr) -> Option<usize> {
    usize::try_from(without_relabeling(expr).cast::<pg_sys::Var>()?.varattno - 1).ok()
}

/// The expressions of a target list.
pub fn of_entries(entries: List<Node<pg_sys::TargetEntry>>) -> List<Expr> {
    entries.iter().map(|entry| entry.expr()).collect()
}

/// How a walk goes on from a part of an expression.
#[derive(PartialEq)]
pub enum Step {
    Enter,
    Skip,
    Stop,
}

/// A callback for PostgreSQL's tree walkers, which adds each node to a `Vec<Expr>`.
unsafe extern "C-unwind" fn collect(node: *mut pg_sys::Node, children: *mut c_void) -> bool {
    // SAFETY: the walker passes nodes or null, and the vector that it was given.
    guard(|| unsafe { (*children.cast::<Vec<Expr>>()).extend(Option::<Expr>::wrap(node)) });
    false
}

/// Every query one level below this one, in whichever clause.
pub fn inner_queries(query: Node<pg_sys::Query>) -> Vec<Node<pg_sys::Query>> {
    let (mut clauses, mut found) = (Vec::<Expr>::new(), Vec::new());
    // SAFETY: the query is live, and `clauses` outlives the call.
    unsafe { pg_sys::query_tree_walker(query.raw(), Some(collect), (&raw mut clauses).cast(), 0) };
    for clause in clauses {
        any(clause, |part| {
            found.extend(part.cast::<pg_sys::Query>());
            false
        });
    }
    found
}

/// Visits the parts of an expression with their depths, parents first, and says whether it was stopped. It does not
/// recurse, so it takes any expression that PostgreSQL does.
pub fn walk(expr: Expr, mut visit: impl FnMut(Expr, usize) -> Step) -> bool {
    let (mut pending, mut children) = (Vec::new(), Vec::<Expr>::new());
    let mut next = Some((expr, 0));
    while let Some((part, depth)) = next {
        match visit(part, depth) {
            Step::Stop => return true,
            Step::Enter if !matches!(part.tag(), pg_sys::NodeTag::T_Var | pg_sys::NodeTag::T_Const) => {
                check_for_interrupts();
                // SAFETY: `children` outlives the call.
                unsafe { pg_sys::expression_tree_walker(part.unwrap_raw(), Some(collect), (&raw mut children).cast()) };
                pending.extend(children.drain(..).rev().map(|child| (child, depth + 1)));
            }
            _ => {}
        }
        next = pending.pop();
    }
    false
}

/// Whether `test` holds for the expression or any part of it. Parents come before their children.
pub fn any(expr: Expr, mut test: impl FnMut(Expr) -> bool) -> bool {
    walk(expr, |part, _| if test(part) { Step::Stop } else { Step::Enter })
}

pub fn is_deeper_than(expr: Expr, levels: usize) -> bool {
    walk(expr, |_, depth| if depth > levels { Step::Stop } else { Step::Enter })
}

/// Every `Var` in the expression, repeats included.
pub fn vars(expr: Expr) -> Vec<Node<pg_sys::Var>> {
    let mut found = Vec::new();
    any(expr, |part| {
        found.extend(part.cast());
        false
    });
    found
}

/// A copy of the expression, with the outermost parts for which `substitute` has something replaced.
pub fn replace(expr: Expr, mut substitute: impl FnMut(Expr) -> Option<Expr>) -> Expr {
    type Substitute<'a> = &'a mut dyn FnMut(Expr) -> Option<Expr>;

    unsafe extern "C-unwind" fn visit(node: *mut pg_sys::Node, substitute: *mut c_void) -> *mut pg_sys::Node {
        guard(|| {
            if node.is_null() {
                return node;
            }
            // SAFETY: the mutator passes nodes, and the `Substitute` that it was given. 15 declares the callback without
            // its arguments, but calls it with them.
            unsafe {
                if let Some(replacement) = (*substitute.cast::<Substitute>())(Expr::wrap(node)) {
                    return replacement.unwrap_raw();
                }
                #[cfg(not(from_pg16))]
                {
                    let untyped =
                        std::mem::transmute::<*const (), unsafe extern "C-unwind" fn() -> _>(visit as *const ());
                    pg_sys::expression_tree_mutator(node, Some(untyped), substitute)
                }
                #[cfg(from_pg16)]
                pg_sys::expression_tree_mutator_impl(node, Some(visit), substitute)
            }
        })
    }

    let mut substitute: Substitute = &mut substitute;
    // SAFETY: `substitute` outlives the walk, which returns a node for a node.
    unsafe { Expr::wrap(visit(expr.unwrap_raw(), (&raw mut substitute).cast())) }
}

/// A constant's value, as a vector of one row.
pub fn constant_value(constant: Node<pg_sys::Const>) -> Vector {
    let value_type = ValueType::new(constant.consttype, constant.constlen as i16, constant.constbyval);
    let mut value = VectorBuilder::new(value_type.kind());
    // SAFETY: the datum has the constant's type.
    unsafe { value_type.push(constant.constvalue, constant.constisnull, &mut value) };
    value.finish()
}

/// The function that an operator or a function expression calls, with its collation and arguments.
pub fn as_call(expr: Expr) -> Option<(Oid, Oid, List<Expr>)> {
    let of_operator = |operator: Node<pg_sys::OpExpr>| (operator.opfuncid, operator.inputcollid, operator.args());
    let of_function = |call: Node<pg_sys::FuncExpr>| (call.funcid, call.inputcollid, call.args());
    let of_array = |call: Node<pg_sys::ScalarArrayOpExpr>| (call.opfuncid, call.inputcollid, call.args());
    expr.cast().map(of_operator).or_else(|| expr.cast().map(of_function)).or_else(|| expr.cast().map(of_array))
}

/// Whether these can be the columns of a custom scan. `EXPLAIN` names the fields of a subquery's `record` by that
/// subquery's plan, and does not find that below a custom scan.
pub fn can_be_explained(exprs: List<Expr>) -> bool {
    let needs_plan =
        |part: Expr| part.cast::<pg_sys::Var>().is_some_and(|var| var.vartype == pg_sys::RECORDOID && var.varattno > 0);
    !exprs.iter().any(|expr| any(expr, needs_plan))
}
