//! Repeats each row for the elements of an array that it has: `unnest` and its like, in `FROM` or in a select list.

use std::ffi::CStr;

use ao_vector::functions::{Expanded, Expansion};
use ao_vector::{BATCH_BYTES, BATCH_ROWS, Batch, Vector};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::expression::Expression;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::request::Request;
use crate::pg::plan::call::FunctionCall;
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, Filters, NodePlan};
use crate::pg::plan::{List, privileges};

/// The path's expressions are the argument, the filter, and the columns that follow the input's.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub function: Oid,
    /// Whether the element is followed by its number in the row, from 1.
    pub has_ordinality: bool,
}

pub struct Unnest {
    input: Box<dyn Input>,
    argument: Expression,
    expansion: Expansion,
    has_ordinality: bool,
    /// For each of the input's columns, whether the plan reads it.
    is_read: Vec<bool>,
    /// Rows that are still to be expanded, the next ones last.
    waiting: Vec<Batch>,
    leaving: Option<Leaving>,
}

/// Rows and their elements, on their way to the parent.
struct Leaving {
    rows: Batch,
    expanded: Expanded,
    ordinals: Option<Vector>,
    sent: usize,
}

impl CustomScan for Unnest {
    const NAME: &'static CStr = c"AoUnnest";
    type Settings = Settings;

    fn capabilities(_settings: &Settings) -> Capabilities {
        Capabilities { filters: Filters::PassesOn, ..Capabilities::BATCHES }
    }

    fn plan(chosen: ChosenPath<Settings>) -> NodePlan<Settings> {
        let plan = chosen.with_input_columns();
        let [argument, filter, added] = plan.expressions[..] else { unreachable!("the planner gives three lists") };
        NodePlan {
            columns: plan.columns.iter().chain(added.iter()).collect(),
            filter,
            expressions: vec![argument],
            ..plan
        }
    }

    fn begin(mut start: Start<'_>, Settings { function, has_ordinality }: Settings) -> Self {
        let arguments: List<_> = start.expressions[0];
        privileges::check_function(function);
        let mut is_read = start.is_projected;
        start.filter.columns().for_each(|column| is_read[column] = true);
        is_read.truncate(is_read.len() - 1 - usize::from(has_ordinality));
        Self {
            input: start.inputs.remove(0),
            argument: Expression::new(arguments.get(0).expect("the function has an argument"), start.scope),
            expansion: FunctionCall { function, collation: Oid::INVALID, arguments }
                .expansion()
                .expect("the planner has checked"),
            has_ordinality,
            is_read,
            waiting: Vec::new(),
            leaving: None,
        }
    }
}

impl Unnest {
    /// Rows that are declined together are tried in halves.
    fn expand(&mut self, mut rows: Batch) -> Option<Leaving> {
        let Some(expanded) = self.argument.evaluate(&rows).and_then(|arrays| self.expansion.expand(&arrays)) else {
            assert!(rows.len > 1, "an array is malformed");
            self.waiting.extend([rows.slice(rows.len / 2..rows.len), rows.slice(0..rows.len / 2)]);
            return None;
        };
        for (column, _) in rows.columns.iter_mut().zip(&self.is_read).filter(|(_, is_read)| !**is_read) {
            *column = Vector::null(rows.len);
        }
        let ordinals = self.has_ordinality.then(|| {
            let ordinals = expanded.elements.rows.chunk_by(u32::eq).flat_map(|of_row| 1..=of_row.len() as i64);
            Vector::of_integers(ordinals.collect())
        });
        Some(Leaving { rows, expanded, ordinals, sent: 0 })
    }
}

impl Leaving {
    fn next_batch(&mut self, expansion: &mut Expansion) -> Option<Batch> {
        let most = (BATCH_BYTES / 2 / self.rows.widest_row().max(1)).clamp(1, BATCH_ROWS);
        let owners = &self.expanded.elements.rows;
        let wanted = Some(self.sent..owners.len().min(self.sent + most)).filter(|range| !range.is_empty())?;
        let values = expansion.read(&self.expanded, wanted);
        let range = self.sent..self.sent + values.len;
        let mut batch = self.rows.take(&owners[range.clone()]);
        batch.columns.push(values);
        batch.columns.extend(self.ordinals.iter().map(|all| all.slice(range.clone())));
        self.sent = range.end;
        Some(batch)
    }
}

impl Operator for Unnest {
    fn next_batch(&mut self, _node: &mut NodeContext) -> Option<Batch> {
        if let Some(batch) = self.leaving.as_mut().and_then(|leaving| leaving.next_batch(&mut self.expansion)) {
            return Some(batch);
        }
        self.leaving = None;
        let rows = self.waiting.pop().or_else(|| self.input.next_batch())?;
        self.leaving = self.expand(rows);
        Some(self.leaving.as_mut().and_then(|leaving| leaving.next_batch(&mut self.expansion)).unwrap_or_else(|| {
            Batch { len: 0, columns: vec![Vector::null(0); self.is_read.len() + 1 + usize::from(self.has_ordinality)] }
        }))
    }

    fn rescan(&mut self) {
        (self.waiting, self.leaving) = (Vec::new(), None);
        self.input.rescan();
    }

    fn accept(&mut self, request: Request, _node: &mut NodeContext) -> bool {
        matches!(request, Request::Filter { column, .. } if column < self.is_read.len()) && self.input.request(request)
    }
}
