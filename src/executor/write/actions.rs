//! Works out what a statement does with each row of a batch, and the new rows that come of it.

use ao_vector::{BATCH_BYTES, Batch, Vector, size};
use pgrx::pg_sys::CmdType;

use crate::executor::expression::{Expression, Filter, Scope};
use crate::pg::plan::modify::Action;
use crate::pg::plan::privileges;
use crate::pg::storage::relation::Relation;

struct Compiled {
    command: CmdType::Type,
    condition: Filter,
    /// For each column of the table. An update keeps the others.
    values: Vec<Option<Expression>>,
}

/// Each row takes the first whose condition it meets.
pub struct Actions {
    actions: Vec<Compiled>,
    columns: usize,
}

pub struct Outcome {
    /// For each row.
    pub commands: Vec<CmdType::Type>,
    /// For each row that is inserted or updated, in order.
    pub new: Batch,
}

/// Some ascending rows of a batch, which may be all.
pub fn pick(batch: &Batch, rows: &[u32]) -> Batch {
    if rows.len() == batch.len { batch.clone() } else { batch.take(rows) }
}

/// The conditions that a new row of the table must meet.
pub fn constraints(relation: Relation, is_routed: bool, scope: &Scope) -> Filter {
    let conditions = relation.constraints(is_routed);
    conditions.iter().for_each(privileges::check_calls);
    Filter::new(conditions, scope)
}

impl Actions {
    /// For a table of so many columns.
    pub fn new(actions: &[Action], columns: usize, scope: &Scope) -> Self {
        let compile = |action: &Action| {
            let mut values: Vec<_> = (0..columns).map(|_| None).collect();
            for &(column, value) in &action.assignments {
                values[column] = Some(Expression::new(value, scope));
            }
            Compiled { command: action.command, condition: Filter::new(action.condition, scope), values }
        };
        Self { actions: actions.iter().map(compile).collect(), columns }
    }

    /// For an update, `input` ends with the table's columns. `None` if the new rows are too large for a batch, which a
    /// single one never is.
    pub fn apply(&mut self, input: &Batch) -> Option<Outcome> {
        let mut commands = vec![CmdType::CMD_NOTHING; input.len];
        let (mut undecided, mut parts) = (Vec::from_iter(0..input.len as u32), Vec::new());
        for action in &mut self.actions {
            if undecided.is_empty() {
                break;
            }
            let passing =
                if action.condition.is_empty() { None } else { action.condition.select(&pick(input, &undecided)) };
            let chosen = match passing {
                None => std::mem::take(&mut undecided),
                Some(passing) => {
                    let chosen: Vec<_> = passing.iter().map(|&at| undecided[at as usize]).collect();
                    let mut gone = chosen.iter().peekable();
                    undecided.retain(|row| gone.next_if_eq(&row).is_none());
                    chosen
                }
            };
            chosen.iter().for_each(|&row| commands[row as usize] = action.command);
            if !chosen.is_empty() && matches!(action.command, CmdType::CMD_INSERT | CmdType::CMD_UPDATE) {
                let rows = pick(input, &chosen);
                let value = |(column, value): (usize, &mut Option<Expression>)| match value {
                    Some(value) => value.evaluate(&rows),
                    None => Some(rows.columns[rows.columns.len() - self.columns + column].clone()),
                };
                let columns = action.values.iter_mut().enumerate().map(value).collect::<Option<Vec<_>>>();
                parts.push((chosen, columns.filter(|columns| size::fit(columns, BATCH_BYTES))?));
            }
        }
        Some(Outcome { commands, new: self.merge(parts) })
    }

    /// Puts the new rows of all actions in the order of the input's rows that they come from.
    fn merge(&self, mut parts: Vec<(Vec<u32>, Vec<Vector>)>) -> Batch {
        match &mut parts[..] {
            [] => return Batch::default(),
            [(rows, columns)] => return Batch { len: rows.len(), columns: std::mem::take(columns) },
            _ => {}
        }
        let sources: Vec<u32> = parts.iter().flat_map(|(rows, _)| rows.iter().copied()).collect();
        let mut order = Vec::from_iter(0..sources.len() as u32);
        order.sort_by_key(|&at| sources[at as usize]);
        let column = |column: usize| {
            Vector::concat(&Vec::from_iter(parts.iter().map(|(_, columns)| columns[column].clone()))).take(&order)
        };
        Batch { len: order.len(), columns: (0..self.columns).map(column).collect() }
    }
}
