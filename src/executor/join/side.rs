//! One input of a join, and the filters that are sent down it.

use std::rc::Rc;

use ao_vector::{BATCH_BYTES, BATCH_ROWS, Batch, BatchBuffer};

use crate::executor::expression::{Expression, RuntimeFilter, Scope};
use crate::executor::input::Input;
use crate::executor::portions::Portions;
use crate::executor::request::Request;
use crate::pg::datum::ValueType;
use crate::pg::plan::{Expr, expr};

/// Batches with fewer rows are joined together first: each costs about as much as this many rows in every node above.
const SMALL_BATCH_ROWS: usize = 128;
/// The most batches that are joined together.
const MAX_PARTS: usize = 64;

/// Yields batches of the keys, then the other columns that the join carries along.
pub(super) struct Side {
    input: Box<dyn Input>,
    keys: Vec<Expression>,
    carried: Vec<usize>,
    portions: Portions,
    /// How many batches may be joined next. It starts at one, since the parent may want only the first rows.
    parts: usize,
    held_back: Option<Batch>,
}

impl Side {
    pub(super) fn new(input: Box<dyn Input>, keys: &[Expr], scope: &Scope) -> Self {
        let keys = keys.iter().map(|&key| Expression::new(key, scope)).collect();
        Self { input, keys, carried: Vec::new(), portions: Portions::default(), parts: 1, held_back: None }
    }

    /// Makes the batches hold a column of the input, and returns its position in them.
    pub(super) fn carry(&mut self, column: usize) -> usize {
        self.keys.iter().position(|key| key.as_column() == Some(column)).unwrap_or_else(|| {
            self.carried.push(column);
            self.width() - 1
        })
    }

    pub(super) fn width(&self) -> usize {
        self.keys.len() + self.carried.len()
    }

    /// Sends down a filter on a column of the batches, and says whether any node took it up.
    pub(super) fn send_filter(&mut self, position: usize, filter: Rc<dyn RuntimeFilter>) -> bool {
        self.request(position, |column| Request::Filter { column, filter })
    }

    /// Sends down a request about a column of the batches, given the input's column that it is.
    pub(super) fn request(&mut self, position: usize, request: impl FnOnce(usize) -> Request) -> bool {
        let column = match position.checked_sub(self.keys.len()) {
            None => self.keys[position].as_column(),
            Some(carried) => Some(self.carried[carried]),
        };
        column.is_some_and(|column| self.input.request(request(column)))
    }

    pub(super) fn has_changed_parameters(&self) -> bool {
        self.input.has_changed_parameters()
    }

    pub(super) fn rescan(&mut self) {
        (self.portions, self.parts, self.held_back) = (Portions::default(), 1, None);
        self.input.rescan();
    }

    fn next_input(&mut self) -> Option<Batch> {
        if self.portions.is_empty() {
            self.portions.start(self.input.next_batch()?);
        }
        self.portions.next(|batch| {
            let keys = self.keys.iter_mut().map(|key| key.evaluate(batch));
            let carried = self.carried.iter().map(|&column| Some(batch.columns[column].clone()));
            Some(Batch { len: batch.len, columns: keys.chain(carried).collect::<Option<_>>()? })
        })
    }
}

impl Iterator for Side {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let first = self.held_back.take().or_else(|| self.next_input())?;
        let parts = self.parts;
        self.parts = MAX_PARTS.min(parts + 1);
        if first.len >= SMALL_BATCH_ROWS || parts == 1 {
            return Some(first);
        }
        let mut buffered = BatchBuffer::default();
        buffered.push(first);
        while buffered.batches().len() < parts && buffered.bytes() < BATCH_BYTES / 8 {
            match self.next_input() {
                Some(batch) if buffered.rows() + batch.len <= BATCH_ROWS => buffered.push(batch),
                other => {
                    self.held_back = other;
                    break;
                }
            }
        }
        Some(buffered.take(self.width(), |_| true))
    }
}

/// Whether a key is passed by value in at most 32 bits.
pub(super) fn is_narrow(key: Expr) -> bool {
    matches!(expr::value_type(key), ValueType::ByValue { bytes: ..=4 })
}
