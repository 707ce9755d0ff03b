//! Several expressions over the same batch.

use ao_vector::{Batch, Data, MOST_RESULT_BYTES, Vector};

use super::compile::Compiler;
use super::{Expression, Mode, Scope};
use crate::pg::plan::{Expr, List, expr};

/// Each part of each output is compared with this many earlier outputs at most.
const MOST_REUSED: usize = 32;

pub struct Projection {
    /// Each with whether later ones may reuse its values.
    outputs: Vec<(Expression, bool)>,
    /// The input columns that are read, in order. Reusable values are put after the last.
    columns: Vec<usize>,
    /// In `SET (a, b) = (SELECT …)`, the subquery sets for each row the parameters that other outputs read.
    has_subplan: bool,
}

impl Projection {
    pub fn new(sources: List<Expr>, scope: &Scope) -> Self {
        let mut columns: Vec<_> = sources.iter().flat_map(|source| scope.columns(source)).collect();
        columns.sort_unstable();
        columns.dedup();
        let has_subplan = sources.iter().any(|source| expr::as_column(source).is_none() && expr::has_subplan(source));
        let mut projection = Self { outputs: Vec::with_capacity(sources.len()), columns, has_subplan };
        let mut computed = Vec::new();
        for source in sources.iter() {
            let output = Expression::compiled(source, &Compiler::new(scope, &computed));
            let is_reusable = output.column.is_none() && computed.len() < MOST_REUSED && !expr::is_volatile(source);
            if is_reusable {
                computed.push((source, projection.width() + computed.len()));
            }
            projection.outputs.push((output, is_reusable));
        }
        projection
    }

    fn width(&self) -> usize {
        self.columns.last().map_or(0, |last| last + 1)
    }

    /// Leaves `batch` as it is. In any mode, it declines several rows whose results are too large.
    pub(in crate::executor) fn try_evaluate(&mut self, batch: &mut Batch, mode: Mode) -> Option<Batch> {
        if self.has_subplan && mode != Mode::Raise {
            return None;
        }
        let (width, reused) = (self.width(), self.outputs.iter().any(|(_, is_reusable)| *is_reusable));
        let others = if reused { batch.columns.split_off(width) } else { Vec::new() };
        let mut computed_bytes = 0;
        let evaluate = |(output, is_reusable): &mut (Expression, bool)| {
            let values = output.term.values(batch, mode)?;
            if let (None, Data::Bytes(strings)) = (output.column, &values.data) {
                computed_bytes += strings.total_len();
                (computed_bytes <= MOST_RESULT_BYTES || batch.len == 1).then_some(())?;
            }
            batch.columns.extend(is_reusable.then(|| values.clone()));
            Some(values)
        };
        let columns: Option<Vec<Vector>> = self.outputs.iter_mut().map(evaluate).collect();
        if reused {
            batch.columns.splice(width.., others);
        }
        Some(Batch { len: batch.len, columns: columns? })
    }

    /// The input column that an output merely names.
    pub fn source(&self, output: usize) -> Option<usize> {
        self.outputs[output].0.column
    }

    /// The same, if no other output reads that column.
    pub(in crate::executor) fn sole_source(&self, output: usize) -> Option<usize> {
        self.source(output)
            .filter(|source| self.outputs.iter().filter(|(other, _)| other.columns().contains(source)).count() == 1)
    }

    /// The input columns that it reads, in order.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub(in crate::executor) fn can_fail(&self) -> bool {
        self.outputs.iter().any(|(output, _)| output.term.can_fail)
    }
}
