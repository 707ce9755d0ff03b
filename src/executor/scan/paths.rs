//! The columns of a scan that come from some paths of a `jsonb` column.
//!
//! Where a segment file's columns do not tell a value, and in the tail, its expression is applied to the documents.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use ao_format::documents::{Field, FieldSummary, Found, Keys};
use ao_vector::{Batch, Vector};

use super::columns::PartRows;
use super::uses::{Use, cast_of_path};
use crate::executor::expression::{Expression, Scope};
use crate::pg::plan::{Expr, expr};
use crate::storage::PartReader;

pub struct PathColumn {
    /// The scan's column of whole documents, and their attribute.
    pub documents: usize,
    pub attribute: usize,
    paths: Vec<Keys>,
    field: Option<Field>,
    fallback: RefCell<Fallback>,
    /// The rows that have needed their documents.
    pub fallbacks: Cell<u64>,
}

/// How a value follows from a document.
enum Fallback {
    Null,
    Document,
    Computed(Expression),
}

impl PathColumn {
    /// The columns that stand for an expression which [`Use`] recognizes. `attribute` finds that of a scan's column.
    pub fn all_of(source: Expr, scope: &Scope, attribute: impl Fn(usize) -> usize) -> Vec<Self> {
        let Use { var, paths, field } = Use::of(source).expect("the planner recognized it");
        let documents = expr::as_column(var.base()).expect("it reads a column");
        let column = |field, fallback| Self {
            documents,
            attribute: attribute(documents),
            paths: paths.clone(),
            field,
            fallback: RefCell::new(fallback),
            fallbacks: Cell::new(0),
        };
        let computed = |source| Fallback::Computed(Expression::new(source, scope));
        match (field, cast_of_path(source)) {
            (Some(Field::Cast(cast)), Some((operand, _))) => vec![
                column(Some(Field::Cast(cast.clone())), Fallback::Null),
                column(Some(Field::Uncast(cast)), computed(operand)),
            ],
            (None, _) => vec![column(None, Fallback::Document)],
            (field, _) => vec![column(field, computed(source))],
        }
    }

    /// With `may_decline`, `None` if the results are too large. The text of a number can be far longer than its bytes.
    pub fn of_documents(&self, documents: Vector, may_decline: bool) -> Option<Vector> {
        let computed = match &mut *self.fallback.borrow_mut() {
            Fallback::Null => Some(Vector::null(documents.len)),
            Fallback::Document => return Some(documents),
            Fallback::Computed(expression) => {
                expression.evaluate(&Batch { len: documents.len, columns: vec![documents.clone(); self.documents + 1] })
            }
        };
        if computed.is_some() || may_decline {
            return computed;
        }
        let halves = [0..documents.len / 2, documents.len / 2..documents.len];
        let [first, second] = halves.map(|half| self.of_documents(documents.slice(half), false));
        Some(Vector::concat(&[first?, second?]))
    }

    fn compute(&self, source: &mut PartRows<'_>, picked: Option<&[u32]>) -> Option<Vector> {
        let (part, rows) = (&mut *source.part, source.rows.clone());
        let (column, len) = (self.attribute, picked.map_or(rows.len(), <[u32]>::len));
        if matches!(*self.fallback.borrow(), Fallback::Null) {
            return Some(Vector::null(len));
        }
        self.fallbacks.update(|count| count + len as u64);
        let pruned = part
            .with_reader(column, |reader, source| reader.read_paths(source, column, &self.paths, rows.clone(), picked));
        self.of_documents(pruned.unwrap_or_else(|| part.read(column, rows, picked)), source.may_decline)
    }

    /// Declines as [`Self::of_documents`] does.
    pub fn read(&self, source: &mut PartRows<'_>, picked: Option<&[u32]>) -> Option<Vector> {
        let (part, rows) = (&mut *source.part, source.rows.clone());
        let found = self.field.as_ref().and_then(|field| {
            part.with_reader(self.attribute, |reader, source| {
                field.read(reader, source, self.attribute, rows.clone(), picked)
            })?
        });
        match found {
            Some(Found { values, undecided }) if undecided.is_empty() => Some(values),
            Some(Found { values, undecided }) if undecided.len() < values.len => {
                let offset = |&row: &u32| picked.map_or(row, |picked| picked[row as usize]);
                let others = self.compute(source, Some(&undecided.iter().map(offset).collect::<Vec<_>>()))?;
                Some(values.replacing(&undecided, others))
            }
            _ => self.compute(source, picked),
        }
    }

    /// See [`Field::extent`].
    pub fn extent(&self, part: &mut PartReader, rows: Option<&mut Range<u32>>) -> Option<FieldSummary> {
        let field = self.field.as_ref()?;
        part.with_reader(self.attribute, |reader, source| field.extent(reader.segment(), source, self.attribute, rows))?
    }
}
