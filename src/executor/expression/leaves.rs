//! Terms that have no terms below them, and the one that stands behind kernels.

use ao_format::Probe;
use ao_vector::{Batch, Truth, Vector};
use pgrx::pg_sys;

use super::probing::{Leaf, Probing};
use super::statistics::{self, Blocks, Outcomes, Question, ValueRange};
use super::term::{Form, Term, Traits};
use super::{Mode, Scope};
use crate::pg::plan::interpreter::Interpreter;
use crate::pg::plan::{Expr, expr};

pub const INTERPRETER_COST: u32 = 100;
pub const SUBQUERY_COST: u32 = 1000;

pub struct Column(pub usize);

impl Form for Column {
    fn values(&mut self, batch: &Batch, _mode: Mode) -> Option<Vector> {
        Some(batch.columns[self.0].clone())
    }

    fn value_range(&mut self, blocks: &mut dyn Blocks) -> Option<ValueRange> {
        blocks.summary(self.0).map(|block| ValueRange::of_block(&block))
    }

    fn ask(&mut self, blocks: &mut dyn Blocks, question: &Question<'_>) -> Option<Outcomes> {
        Some(statistics::ask(blocks, self.0, question))
    }

    fn leaf(&mut self) -> Option<Leaf<'_>> {
        Some(Leaf::Column)
    }

    fn probing(&mut self) -> Option<Probing> {
        Some(Probing::Exact(Probe::DiffersFrom((0, 0))))
    }
}

/// An expression that PostgreSQL evaluates.
pub struct Interpreted {
    source: Expr,
    scope: Scope,
    can_fail: bool,
    /// Most kernels never decline, so it is made when first needed.
    interpreter: Option<Interpreter>,
}

impl Interpreted {
    pub fn new(source: Expr, scope: &Scope, can_fail: bool) -> Self {
        // A node must know of its subplans before it is rescanned or run in parallel.
        let interpreter = expr::has_subplan(source).then(|| Interpreter::new(source, scope.node));
        Self { source, scope: scope.clone(), can_fail, interpreter }
    }
}

impl Form for Interpreted {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        if self.can_fail && mode != Mode::Raise {
            return None;
        }
        if !batch.columns.is_empty() {
            self.scope.shared.evaluations.update(|count| count + batch.len as u64);
        }
        let interpreter = self.interpreter.get_or_insert_with(|| Interpreter::new(self.source, self.scope.node));
        interpreter.evaluate(batch.len, |attribute| batch.columns[self.scope.column(attribute)].clone())
    }
}

/// An expression that reads no column. It is evaluated once for each scan, and raises no error before a row needs it.
pub struct Fixed {
    source: Interpreted,
    /// They decline where PostgreSQL would raise an error, so they may run before any row needs the value.
    kernels: Option<Term>,
    /// A constant of one row, and the epoch that it is of. A literal has none.
    known: Option<(Vector, Option<u64>)>,
}

impl Fixed {
    pub fn term(source: Expr, kernels: Option<Term>, scope: &Scope, can_fail: bool) -> Term {
        let known =
            expr::without_relabeling(source).cast().map(|literal| (expr::constant_value(literal).repeat(1), None));
        let source = Interpreted::new(source, scope, can_fail);
        Traits::default().adding(can_fail, 0).term(Self { source, kernels, known })
    }

    fn known(&self) -> Option<&Vector> {
        let (value, epoch) = self.known.as_ref()?;
        epoch.is_none_or(|epoch| epoch == self.source.scope.epoch()).then_some(value)
    }

    fn value(&mut self, mode: Mode) -> Option<&Vector> {
        if self.known().is_none() {
            let parameter = expr::without_relabeling(self.source.source).cast::<pg_sys::Param>();
            let is_at_hand = parameter.is_some_and(|parameter| self.source.scope.node.has_value_of(parameter));
            let mode = if mode == Mode::Probe && !is_at_hand { Mode::Probe } else { Mode::Raise };
            let row = Batch { len: 1, columns: Vec::new() };
            let early = self.kernels.as_mut().filter(|_| mode == Mode::Probe).and_then(|term| term.values(&row, mode));
            let value = early.or_else(|| self.source.values(&row, mode))?;
            self.known = Some((value.repeat(1), Some(self.source.scope.epoch())));
        }
        self.known()
    }
}

impl Form for Fixed {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        if batch.len == 0 { Some(Vector::null(0)) } else { Some(self.value(mode)?.repeat(batch.len)) }
    }

    fn value_range(&mut self, _blocks: &mut dyn Blocks) -> Option<ValueRange> {
        self.value(Mode::Probe).map(ValueRange::of_value)
    }

    fn leaf(&mut self) -> Option<Leaf<'_>> {
        Some(Leaf::Fixed(self.value(Mode::Probe)?.get(0)))
    }
}

/// Kernels, with PostgreSQL for the batches that they decline.
pub struct Backed {
    kernels: Term,
    fallback: Interpreted,
}

impl Backed {
    pub fn term(kernels: Term, source: Expr, scope: &Scope) -> Term {
        // Even a kernel that cannot fail declines damaged text, on which PostgreSQL may.
        let fallback = Interpreted::new(source, scope, true);
        Traits::of([&kernels]).term(Self { kernels, fallback })
    }
}

impl Form for Backed {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        self.kernels.values(batch, mode).or_else(|| self.fallback.values(batch, mode))
    }

    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        self.kernels.truth(batch, mode).or_else(|| self.fallback.truth(batch, mode))
    }

    fn value_range(&mut self, blocks: &mut dyn Blocks) -> Option<ValueRange> {
        self.kernels.value_range(blocks)
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        self.kernels.outcomes(blocks)
    }

    fn probing(&mut self) -> Option<Probing> {
        self.kernels.probing()
    }
}
