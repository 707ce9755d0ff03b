//! A compiled expression, or a part of one.

use ao_vector::{Batch, MOST_RESULT_BYTES, Truth, Vector, mask, size};

use super::Mode;
use super::probing::{Leaf, Probing};
use super::statistics::{Blocks, Outcomes, Question, ValueRange};

/// Up to this cost, a term is evaluated for all rows sooner than for a selection of them.
const CHEAP: u32 = 6;

/// One kind of term. `None` from an evaluation declines the batch.
pub trait Form {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector>;

    /// For a boolean term.
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        self.values(batch, mode).map(|values| Truth::of(&values))
    }

    /// Where the term's values lie, by what the blocks' summaries say.
    fn value_range(&mut self, _blocks: &mut dyn Blocks) -> Option<ValueRange> {
        None
    }

    /// What a test of the term's values may give, by what the blocks' statistics say.
    fn ask(&mut self, blocks: &mut dyn Blocks, question: &Question<'_>) -> Option<Outcomes> {
        self.value_range(blocks).map(|range| range.answer(question))
    }

    /// For a boolean term: what it may be, by what the blocks' summaries say.
    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        self.value_range(blocks).map_or(Outcomes::ANY, |range| range.outcomes())
    }

    fn leaf(&mut self) -> Option<Leaf<'_>> {
        None
    }

    /// For a boolean term that reads one column.
    fn probing(&mut self) -> Option<Probing> {
        None
    }
}

pub struct Term {
    form: Box<dyn Form>,
    pub columns: Vec<usize>,
    /// Whether PostgreSQL might raise an error for some row.
    pub can_fail: bool,
    /// Roughly, the nanoseconds that a row takes.
    pub cost: u32,
    /// Whether PostgreSQL evaluates some part.
    pub is_interpreted: bool,
}

/// What a term takes over from its parts.
#[derive(Default)]
pub struct Traits {
    pub columns: Vec<usize>,
    pub can_fail: bool,
    pub cost: u32,
    pub is_interpreted: bool,
}

impl Traits {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Term>) -> Self {
        Self::default().with(parts)
    }

    pub fn with<'a>(self, parts: impl IntoIterator<Item = &'a Term>) -> Self {
        let mut traits = self;
        for part in parts {
            traits.columns.extend(&part.columns);
            traits.is_interpreted |= part.is_interpreted;
            traits = traits.adding(part.can_fail, part.cost);
        }
        traits.columns.sort_unstable();
        traits.columns.dedup();
        traits
    }

    pub fn adding(self, can_fail: bool, cost: u32) -> Self {
        Self { can_fail: self.can_fail || can_fail, cost: self.cost.saturating_add(cost), ..self }
    }

    pub fn term(self, form: impl Form + 'static) -> Term {
        let Self { columns, can_fail, cost, is_interpreted } = self;
        Term { form: Box::new(form), columns, can_fail, cost, is_interpreted }
    }
}

impl std::ops::Deref for Term {
    type Target = dyn Form;

    fn deref(&self) -> &Self::Target {
        &*self.form
    }
}

impl std::ops::DerefMut for Term {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.form
    }
}

impl Term {
    /// Declines results that are too large to be copied. Columns and constants, which cost nothing, are there already.
    pub fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let values = self.form.values(batch, mode)?;
        (self.cost == 0 || size::fit(std::slice::from_ref(&values), MOST_RESULT_BYTES)).then_some(values)
    }

    /// Whether evaluating it for rows that do not need it does no harm.
    pub fn is_harmless(&self) -> bool {
        !self.can_fail && self.cost <= CHEAP
    }

    /// The given rows, which ascend, of the columns that the term reads.
    pub fn narrow(&self, batch: &Batch, rows: &[u32]) -> Batch {
        let pick = |values: &Vector| if rows.len() == batch.len { values.clone() } else { values.take(rows) };
        sparse_batch(rows.len(), self.columns.iter().map(|&column| (column, pick(&batch.columns[column]))))
    }

    /// Right for the rows that are not `settled`. The others get any answer, and raise no error.
    pub fn truth_unless(&mut self, settled: &[bool], batch: &Batch, mode: Mode) -> Option<Truth> {
        if self.is_harmless() {
            return self.truth(batch, mode);
        }
        let rows = mask::selection(&mask::not(settled));
        if rows.is_empty() {
            return Some(Truth::new(vec![false; batch.len], None));
        }
        let narrowed = self.narrow(batch, &rows);
        let truth = self.truth(&narrowed, mode.narrowed_to(&rows))?;
        Some(if rows.len() == batch.len { truth } else { truth.spread(&rows, batch.len) })
    }

    /// One value for each of `rows`, which ascend.
    pub fn values_for(&mut self, rows: &[u32], batch: &Batch, mode: Mode) -> Option<Vector> {
        if rows.is_empty() {
            return Some(Vector::null(0));
        }
        let narrowed = self.narrow(batch, rows);
        self.values(&narrowed, mode.narrowed_to(rows))
    }
}

/// A batch that has the given columns, in ascending positions, and NULLs between them.
pub fn sparse_batch(len: usize, columns: impl IntoIterator<Item = (usize, Vector)>) -> Batch {
    let mut batch = Batch { len, columns: Vec::new() };
    for (column, values) in columns {
        batch.columns.resize(column, Vector::null(len));
        batch.columns.push(values);
    }
    batch
}
