//! Turns PostgreSQL's expression trees into terms.

use ao_vector::functions::{self, Comparison, Failure, Relation, Test};
use ao_vector::{Dictionary, Kind, Vector};
use pgrx::pg_sys::{self, BoolExprType, BoolTestType, NodeTag};

use super::Scope;
use super::any_element::AnyElement;
use super::call::{Call, Distinct, NullIf};
use super::choice::{Case, Coalesce, Extreme, Operand, Results};
use super::failure::{can_fail, failure_of_call};
use super::in_list::InList;
use super::leaves::{Backed, Column, Fixed, INTERPRETER_COST, Interpreted, SUBQUERY_COST};
use super::logic;
use super::membership::HashedSubquery;
use super::per_entry::PerEntry;
use super::shortcut::Shortcut;
use super::term::{Term, Traits};
use crate::executor::scan::uses::cast_of_path;
use crate::pg::plan::call::{FunctionCall, element_type_of};
use crate::pg::plan::environment::Collation;
use crate::pg::plan::{Expr, List, Node, builtins, expr, quantifiers, state};

/// PostgreSQL evaluates a deeper expression whole. Compiling looks at each part once for every level above it.
const MOST_LEVELS: usize = 100;

/// Roughly, the nanoseconds that going through a row's array takes.
const ELEMENTS_COST: u32 = 20;

#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    scope: &'a Scope,
    /// Expressions whose values the batch holds already, each with its column.
    computed: &'a [(Expr, usize)],
    /// Whether this is part of a term that is evaluated once for each dictionary entry.
    is_per_entry: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(scope: &'a Scope, computed: &'a [(Expr, usize)]) -> Self {
        Self { scope, computed, is_per_entry: false }
    }

    /// A term that declines only where it may not raise errors.
    pub fn complete(&self, source: Expr) -> Term {
        if expr::as_column(source).is_some() {
            return self.term(source);
        }
        // A volatile expression must be evaluated exactly once for each row.
        if expr::is_volatile(source) || expr::is_deeper_than(source, MOST_LEVELS) {
            return self.interpreted(source);
        }
        if expr::has_subplan(source) {
            return self.with_subquery(source);
        }
        Backed::term(self.term(source), source, self.scope)
    }

    /// Each part is complete by itself, so that PostgreSQL never runs a subquery that a term has already run.
    fn with_subquery(&self, source: Expr) -> Term {
        state::check_stack_depth();
        if let Some(connective) = source.cast::<pg_sys::BoolExpr>() {
            let operands = connective.args().iter().map(|operand| self.complete(operand)).collect();
            return connected(connective, operands).expect("NOT has an operand");
        }
        // A scalar subquery keeps no state between rows, so PostgreSQL can run it again where a kernel declines.
        let keeps_state = |part: Expr| {
            part.cast::<pg_sys::SubPlan>().is_some_and(|plan| plan.subLinkType != pg_sys::SubLinkType::EXPR_SUBLINK)
        };
        if matches!(source.tag(), NodeTag::T_OpExpr | NodeTag::T_SubPlan) && !expr::any(source, keeps_state) {
            return Backed::term(self.term(source), source, self.scope);
        }
        let completed = |parts: List<Expr>| parts.iter().map(|part| self.complete(part)).collect::<Vec<_>>();
        if let Some(case) = source.cast::<pg_sys::CaseExpr>().filter(|case| case.arg().is_none()) {
            let conditions = completed(case.args().iter().map(|arm| arm.expr()).collect());
            let results = Results::Terms(completed(results_of(case)));
            return Case::term(None, conditions, results, expr::value_type(source).kind());
        }
        let Some(subquery) = HashedSubquery::of(source, self.scope) else { return self.interpreted(source) };
        let operands = completed(subquery.operands());
        subquery.term(operands, self.scope)
    }

    fn term(&self, source: Expr) -> Term {
        state::check_stack_depth();
        let source = expr::without_relabeling(source);
        if let Some(var) = source.cast::<pg_sys::Var>() {
            let column = self.scope.column(var.varattno);
            return Traits { columns: vec![column], ..Traits::default() }.term(Column(column));
        }
        let mut columns = self.scope.columns(source);
        if columns.is_empty() {
            let can_fail = source.tag() != NodeTag::T_Const && can_fail(source);
            let kernels = if can_fail { self.unlisted(|| self.kernel(source)).0 } else { None };
            return Fixed::term(source, kernels, self.scope, can_fail);
        }
        if let Some(&(_, column)) = self.computed.iter().find(|(known, _)| expr::equal(*known, source)) {
            // PostgreSQL starts from the plan's own columns if a kernel declines.
            columns.push(column);
            return Traits { columns, ..Traits::default() }.term(Column(column));
        }
        if columns.len() == 1 && !self.is_per_entry {
            let kernels = Self { computed: &[], is_per_entry: true, ..*self }.term(source);
            return PerEntry::term(
                Backed::term(kernels, source, self.scope),
                expr::value_type(source).kind(),
                self.scope,
            );
        }
        let listed = self.scope.shared.interpreted.borrow().len();
        self.kernel(source).unwrap_or_else(|| {
            self.scope.shared.interpreted.borrow_mut().truncate(listed);
            self.interpreted(source)
        })
    }

    /// Compiles without adding to what `EXPLAIN` lists as row by row, and says whether that would have grown.
    fn unlisted<T>(&self, compile: impl FnOnce() -> T) -> (T, bool) {
        let listed = self.scope.shared.interpreted.borrow().len();
        let compiled = compile();
        (compiled, self.scope.shared.interpreted.borrow_mut().drain(listed..).len() > 0)
    }

    fn terms(&self, sources: List<Expr>) -> Vec<Term> {
        sources.iter().map(|source| self.term(source)).collect()
    }

    fn interpreted(&self, source: Expr) -> Term {
        self.scope.shared.interpreted.borrow_mut().push(source);
        let traits = Traits {
            columns: self.scope.columns(source),
            can_fail: can_fail(source),
            cost: if expr::has_subplan(source) { SUBQUERY_COST } else { INTERPRETER_COST },
            is_interpreted: true,
        };
        let form = Interpreted::new(source, self.scope, traits.can_fail);
        traits.term(form)
    }

    fn kernel(&self, source: Expr) -> Option<Term> {
        Some(match source.tag() {
            NodeTag::T_FuncExpr if source.cast::<pg_sys::FuncExpr>().is_some_and(is_variadic_any) => return None,
            NodeTag::T_FuncExpr | NodeTag::T_OpExpr => self.call(FunctionCall::of(source)?)?.term(),
            NodeTag::T_CoerceViaIO => self.call(FunctionCall::of_cast(source.cast()?)?)?.term(),
            NodeTag::T_NullIfExpr => self.call(unconverted(source)?).map(|call| call.traits().term(NullIf(call)))?,
            NodeTag::T_DistinctExpr => {
                self.call(FunctionCall::of(source)?).map(|call| call.traits().term(Distinct(call)))?
            }
            NodeTag::T_SubscriptingRef => self.subscript(source.cast()?)?,
            NodeTag::T_ScalarArrayOpExpr => self.in_list(source.cast()?)?,
            NodeTag::T_BoolExpr => {
                source.cast().and_then(|both: Node<pg_sys::BoolExpr>| connected(both, self.terms(both.args())))?
            }
            NodeTag::T_BooleanTest => self.truth_test(source.cast()?),
            NodeTag::T_NullTest => {
                let test = source.cast::<pg_sys::NullTest>().filter(|test| !test.argisrow)?;
                let is_null = logic::is_null(self.term(test.arg()));
                if test.nulltesttype == pg_sys::NullTestType::IS_NULL { is_null } else { logic::not(is_null) }
            }
            NodeTag::T_CaseExpr => self.case(source.cast()?)?,
            NodeTag::T_CoalesceExpr => self.coalesce(source.cast::<pg_sys::CoalesceExpr>()?.args()),
            NodeTag::T_MinMaxExpr => self.extreme(source.cast()?)?,
            NodeTag::T_RowCompareExpr => {
                let rows =
                    source.cast::<pg_sys::RowCompareExpr>().filter(|rows| rows.largs().len() < MOST_LEVELS / 2)?;
                // An operand that compares rows too counts as one that can fail, so the copies do not multiply.
                self.term(quantifiers::by_columns(rows).filter(|&columns| !can_fail(columns))?)
            }
            _ => return None,
        })
    }

    fn call(&self, call: FunctionCall) -> Option<Call> {
        let (function, arguments, target) = (call.kernel()?, call.arguments, call.builtin()?.entry.converts_to);
        let converted = |argument| match target.and_then(|target| FunctionCall::converting(argument, target)) {
            // PostgreSQL's function makes no such call, so its entry alone says whether it can fail.
            Some(conversion) => Some(Call { can_fail: false, ..self.call(conversion)? }.term()),
            None => Some(self.term(argument)),
        };
        let terms = arguments.iter().map(converted).collect::<Option<Vec<_>>>()?;
        // Copying PostgreSQL's strings into a vector would cost more than the kernel saves, and they may be huge.
        let is_foreign_string =
            |(term, argument): (&Term, Expr)| term.is_interpreted && expr::value_type(argument).kind() == Kind::Bytes;
        if self.is_per_entry && terms.iter().zip(arguments.iter()).any(is_foreign_string) {
            return None;
        }
        Some(Call { function, can_fail: kernel_can_fail(call), arguments: terms })
    }

    fn in_list(&self, source: Node<pg_sys::ScalarArrayOpExpr>) -> Option<Term> {
        let (call, sources @ [operand, array]) = (unconverted(source.base())?, source.args().exactly()?);
        // The array is no pattern.
        let call = FunctionCall { arguments: List::from_iter([operand, expr::null_like(operand)]), ..call };
        let (function, can_fail, is_any) = (call.kernel()?, kernel_can_fail(call), source.useOr);
        // A costly kernel prepares for one pattern, and would do so again for each element.
        (function.cost <= ELEMENTS_COST).then_some(())?;
        let comparison = function.test().and_then(Test::as_comparison);
        let terms = sources.map(|source| self.term(source));
        if expr::vars(array).is_empty() {
            return Some(InList::term(terms, function, can_fail, is_any, self.scope));
        }
        let (traits, [operand, arrays]) = (Traits::of(&terms).adding(can_fail, ELEMENTS_COST), terms);
        let layout = comparison.and(element_type_of(array))?.layout()?;
        Some(traits.term(logic::Boolean(AnyElement { operand, array: arrays, layout, function, is_any })))
    }

    fn subscript(&self, source: Node<pg_sys::SubscriptingRef>) -> Option<Term> {
        // Only a slice leaves a bound out.
        (source.reflowerindexpr.is_null() && source.refassgnexpr.is_null()).then_some(())?;
        let [index] = source.refupperindexpr().exactly()?;
        let function = functions::subscript(element_type_of(source.refexpr())?)?;
        // PostgreSQL evaluates no index of a NULL array.
        let index = Some(self.term(index)).filter(|index| !index.can_fail)?;
        Some(Call { function, can_fail: false, arguments: vec![self.term(source.refexpr()), index] }.term())
    }

    fn truth_test(&self, source: Node<pg_sys::BooleanTest>) -> Term {
        let operand = self.term(source.arg());
        match source.booltesttype {
            BoolTestType::IS_TRUE => logic::is_true(operand),
            BoolTestType::IS_NOT_TRUE => logic::not(logic::is_true(operand)),
            BoolTestType::IS_FALSE => logic::is_true(logic::not(operand)),
            BoolTestType::IS_NOT_FALSE => logic::not(logic::is_true(logic::not(operand))),
            BoolTestType::IS_UNKNOWN => logic::is_null(operand),
            _ => logic::not(logic::is_null(operand)),
        }
    }

    fn case(&self, source: Node<pg_sys::CaseExpr>) -> Option<Term> {
        let (operand, conditions) = match source.arg() {
            None => (None, self.terms(source.args().iter().map(|arm| arm.expr()).collect())),
            Some(operand) => {
                // The operand is evaluated once, into a column after those that the `CASE` reads.
                let column = self.scope.columns(source.base()).last().map_or(0, |last| last + 1);
                let stand_in = expr::column_reference(self.scope.first_column + column, operand);
                let sources = source.args().iter().map(|arm| with_operand(arm.expr(), stand_in));
                let sources = sources.collect::<Option<List<_>>>()?;
                let (conditions, is_interpreted) = self.unlisted(|| Self { computed: &[], ..*self }.terms(sources));
                self.scope.shared.interpreted.borrow_mut().extend(is_interpreted.then(|| source.base()));
                (Some(Operand { term: self.term(operand), column }), conditions)
            }
        };
        let results = results_of(source);
        let results = match results.iter().map(literal).collect::<Option<Vec<_>>>() {
            Some(literals) => Results::Literals(Dictionary::new(Vector::concat(&literals))),
            None => Results::Terms(self.terms(results)),
        };
        Some(Case::term(operand, conditions, results, expr::value_type(source.base()).kind()))
    }

    fn coalesce(&self, sources: List<Expr>) -> Term {
        let operands = self.terms(sources);
        let whole = Traits::of(&operands).adding(false, 4).term(Coalesce(operands));
        let column = |source: Expr| Some(self.scope.column(source.cast::<pg_sys::Var>()?.varattno));
        let columns = || sources.exactly().and_then(|[first, cast]| column(first).zip(column(cast_of_path(cast)?.0)));
        match columns() {
            Some((results, operands)) => Shortcut::term(results, operands, whole),
            None => whole,
        }
    }

    fn extreme(&self, source: Node<pg_sys::MinMaxExpr>) -> Option<Term> {
        let relation = if source.op == pg_sys::MinMaxOp::IS_GREATEST { Relation::Greater } else { Relation::Less };
        let beats =
            Comparison::of_type(relation, builtins::known_type(source.minmaxtype)?, &Collation(source.inputcollid))?;
        let operands = self.terms(source.args());
        Some(Traits::of(&operands).adding(false, 2).term(Extreme { operands, beats: beats.function() }))
    }
}

/// Whether every function that the expression calls for each row has a kernel.
pub fn has_kernels(source: Expr) -> bool {
    !expr::is_deeper_than(source, MOST_LEVELS)
        && !expr::any(source, |part| {
            let is_list = part.tag() == NodeTag::T_ScalarArrayOpExpr;
            let lacks_kernel = |call: FunctionCall| if is_list { call.builtin().is_none() } else { !call.has_kernel() };
            FunctionCall::of(part).is_some_and(lacks_kernel) && !expr::vars(part).is_empty()
        })
}

/// A kernel declines damaged text, and PostgreSQL then sees it only where it may raise errors.
fn kernel_can_fail(call: FunctionCall) -> bool {
    failure_of_call(call) > Failure::OnDamagedText
}

/// The call, if its kernel takes the arguments as they are.
fn unconverted(source: Expr) -> Option<FunctionCall> {
    FunctionCall::of(source).filter(|call| call.builtin().is_some_and(|builtin| builtin.entry.converts_to.is_none()))
}

/// Whether an array stands for any number of arguments of any types, as in `concat(VARIADIC list)`.
fn is_variadic_any(call: Node<pg_sys::FuncExpr>) -> bool {
    call.funcvariadic && unconverted(call.base()).is_none()
}

fn results_of(case: Node<pg_sys::CaseExpr>) -> List<Expr> {
    case.args().iter().map(|arm| arm.result()).chain([case.defresult()]).collect()
}

fn literal(source: Expr) -> Option<Vector> {
    expr::without_relabeling(source).cast().map(expr::constant_value)
}

fn connected(source: Node<pg_sys::BoolExpr>, mut operands: Vec<Term>) -> Option<Term> {
    Some(match source.boolop {
        BoolExprType::AND_EXPR => logic::and(operands),
        BoolExprType::OR_EXPR => logic::or(operands),
        _ => logic::not(operands.pop()?),
    })
}

/// A `WHEN` of `CASE operand`, with the operand in the place that is kept for it. `None` where that place is unclear,
/// since other constructs keep places with the same kind of node.
fn with_operand(condition: Expr, operand: Expr) -> Option<Expr> {
    let mut places = 0;
    let filled = expr::replace(condition, |part| {
        places += usize::from(part.tag() == NodeTag::T_CaseTestExpr);
        part.cast::<pg_sys::CaseTestExpr>().map(|_| operand)
    });
    let [left, _] = condition.cast::<pg_sys::OpExpr>()?.args().exactly()?;
    let left = std::iter::successors(Some(left), |&part| {
        expr::without_relabeling(part).cast::<pg_sys::FuncExpr>()?.args().get(0)
    })
    .last()?;
    (places == 1 && expr::without_relabeling(left).tag() == NodeTag::T_CaseTestExpr).then_some(filled)
}
