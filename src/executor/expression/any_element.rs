//! `ANY` and `ALL` over an array that differs from row to row.

use std::rc::Rc;

use ao_vector::catalog::Layout;
use ao_vector::functions::{Elements, Function};
use ao_vector::{Batch, Truth, mask};

use super::Mode;
use super::logic::Condition;
use super::statistics::{Blocks, Outcomes};
use super::term::Term;

pub struct AnyElement {
    pub operand: Term,
    pub array: Term,
    pub layout: Layout,
    pub function: Function,
    /// The result that settles it: true for `ANY`, and false for `ALL`.
    pub is_any: bool,
}

impl Condition for AnyElement {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let (operand, arrays) = (self.operand.values(batch, mode)?, self.array.values(batch, mode)?);
        let elements = Elements::of_arrays(&arrays, self.layout)?;
        let oriented = |truth: Truth| if self.is_any { truth } else { truth.negated() };
        let each = oriented(self.function.truth(&[operand.take(&elements.rows), elements.values.clone()])?);
        let settled = elements.any(&each.is_true, batch.len);
        let unknown = each.nulls.map(|nulls| {
            let mut unknown = elements.any(&nulls, batch.len);
            mask::and_not(&mut unknown, &settled);
            Rc::new(unknown)
        });
        Some(oriented(Truth::new(settled, mask::union(unknown, arrays.null_mask()))))
    }

    fn outcomes(&mut self, _blocks: &mut dyn Blocks) -> Outcomes {
        Outcomes::ANY
    }
}
