//! Repeats each row for the lists of a `LATERAL (VALUES …)`. A batch comes once with each list.

use std::ffi::CStr;

use ao_vector::Batch;

use super::expression::{Mode, Projection};
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::portions::Portions;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};

pub struct Unpivot {
    input: Box<dyn Input>,
    lists: Vec<Projection>,
    rows: Batch,
    /// The list that `rows` are leaving with.
    current: usize,
    portions: Portions,
}

impl CustomScan for Unpivot {
    const NAME: &'static CStr = c"AoUnpivot";
    /// The path's expressions are the filter, the columns that follow the input's, and the lists.
    type Settings = ();

    fn plan(chosen: ChosenPath<()>) -> NodePlan<()> {
        let plan = chosen.with_input_columns();
        let [filter, added, ref lists @ ..] = plan.expressions[..] else { unreachable!("the planner gives two lists") };
        let columns = plan.columns.iter().chain(added.iter()).collect();
        NodePlan { columns, filter, expressions: lists.to_vec(), ..plan }
    }

    fn begin(mut start: Start<'_>, (): ()) -> Self {
        let lists: Vec<_> = start.expressions.iter().map(|&list| Projection::new(list, start.scope)).collect();
        let input = start.inputs.remove(0);
        Self { input, current: lists.len(), lists, rows: Batch::default(), portions: Portions::default() }
    }
}

impl Operator for Unpivot {
    fn next_batch(&mut self, _node: &mut NodeContext) -> Option<Batch> {
        if self.portions.is_empty() {
            self.current += 1;
            if self.current >= self.lists.len() {
                (self.rows, self.current) = (self.input.next_batch()?, 0);
            }
            self.portions.start(self.rows.clone());
        }
        self.portions.next(|rows| {
            let added = self.lists[self.current].try_evaluate(rows, Mode::Raise)?;
            Some(Batch { len: rows.len, columns: [&rows.columns[..], &added.columns].concat() })
        })
    }

    fn rescan(&mut self) {
        (self.rows, self.current, self.portions) = (Batch::default(), self.lists.len(), Portions::default());
        self.input.rescan();
    }
}
