//! Keeps only the rows that may be among the first of an `ORDER BY … LIMIT`.
//!
//! PostgreSQL's own Sort and Limit stay above it, so returning too many rows does no harm: that is what it does when
//! the rows that it holds outgrow `work_mem`.

mod bound;
pub mod per_group;

use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::{Batch, BatchBuffer, Data, Scalar};
use serde::{Deserialize, Serialize};

use self::bound::{Bound, Ranking};
use super::expression::Expression;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::request::Deferral;
use super::sort::order::{RowOrder, SortKey};
use crate::pg::check_for_interrupts;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::sorting;

/// Rows are thinned out once there are this many more than are wanted, and twice as many.
const LEAST_SURPLUS: usize = 32;
/// Thinning out more rows than this at once would keep a cancel waiting.
const MOST_HELD: usize = 1 << 21;
/// The rows whose columns are fetched at once. Their size is not known before.
const FETCHED_ROWS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub keys: Vec<SortKey>,
    pub keeps_ties: bool,
    /// Whether the input is asked to leave out the columns that are not keys, to be fetched for the winners.
    pub fetches_late: bool,
}

pub struct TopN {
    input: Box<dyn Input>,
    order: Rc<Ranking>,
    /// The limit, and then the offset if there is one.
    counts: Vec<Expression>,
    deferral: Option<Deferral>,
    pass: Option<Pass>,
}

struct Pass {
    wanted: usize,
    bound: Rc<Bound>,
    candidates: BatchBuffer,
    /// The rows that the last thinning left, which with ties may be more than are wanted.
    kept: usize,
    /// Rows on their way to the parent, and how many of them it has had.
    leaving: (Batch, usize),
}

impl CustomScan for TopN {
    const NAME: &'static CStr = c"AoTopN";
    type Settings = Settings;

    fn plan(chosen: ChosenPath<Settings>) -> NodePlan<Settings> {
        chosen.with_input_columns()
    }

    fn begin(mut start: Start<'_>, settings: Settings) -> Self {
        let mut input = start.inputs.remove(0);
        let columns: Vec<_> = start.columns.iter().collect();
        let others: Vec<_> =
            (0..columns.len()).filter(|&column| settings.keys.iter().all(|key| key.column != column)).collect();
        Self {
            deferral: settings.fetches_late.then(|| input.defer(&others)).flatten(),
            input,
            order: Rc::new(Ranking { rows: RowOrder::new(&settings.keys, &columns), keeps_ties: settings.keeps_ties }),
            counts: start.expressions[0].iter().map(|count| Expression::new(count, start.scope)).collect(),
            pass: None,
        }
    }
}

impl TopN {
    fn start(&mut self) -> Pass {
        let row = Batch { len: 1, columns: Vec::new() };
        let count =
            |(position, count): (usize, &mut Expression)| match count.evaluate(&row).as_ref().map(|one| one.get(0)) {
                Some(Scalar::Int(count)) => usize::try_from(count).unwrap_or(0),
                // NULL is no limit, or no offset.
                _ if position == 0 => usize::MAX,
                _ => 0,
            };
        let wanted = self.counts.iter_mut().enumerate().map(count).fold(0, usize::saturating_add).max(1);
        let bound = Rc::new(Bound::new(self.order.clone()));
        for request in bound.requests() {
            self.input.request(request);
        }
        Pass { wanted, bound, candidates: BatchBuffer::default(), kept: wanted, leaving: Default::default() }
    }
}

impl Pass {
    /// Takes out the candidates, less those that the wanted number of others come before.
    fn take_best(&mut self, order: &Ranking) -> Batch {
        let all = self.candidates.take_all();
        if all.len < self.wanted {
            return all;
        }
        let (best, last) = order.best(&all, &(0..all.len as u32).collect::<Vec<_>>(), self.wanted);
        self.bound.tighten(all.slice(last..last + 1));
        all.take(&best)
    }

    /// Reads the input until it ends, or the candidates outgrow their memory.
    fn gather(&mut self, input: &mut dyn Input, order: &Ranking) -> Batch {
        let memory = sorting::work_memory() / 2;
        while let Some(batch) = input.next_batch() {
            check_for_interrupts();
            let mut rows = self.bound.select_rows(&batch);
            if rows.is_empty() {
                continue;
            }
            if rows.len() > self.wanted.saturating_add(LEAST_SURPLUS) {
                let last;
                (rows, last) = order.best(&batch, &rows, self.wanted);
                self.bound.tighten(batch.slice(last..last + 1));
            }
            self.candidates.push(batch.take(&rows));
            let is_full =
                |held: &BatchBuffer, share: usize| held.bytes() > memory / share || held.rows() > MOST_HELD / share;
            if self.candidates.rows() >= self.kept.saturating_add(self.kept.max(LEAST_SURPLUS))
                || is_full(&self.candidates, 1)
            {
                let best = self.take_best(order);
                self.kept = best.len.max(self.wanted);
                self.candidates.push(best.clone());
                if is_full(&self.candidates, 2) {
                    self.candidates = BatchBuffer::default();
                    return best;
                }
            }
        }
        self.take_best(order)
    }
}

impl Operator for TopN {
    fn next_batch(&mut self, _node: &mut NodeContext) -> Option<Batch> {
        if self.pass.is_none() {
            self.pass = Some(self.start());
        }
        let pass = self.pass.as_mut()?;
        if pass.leaving.1 == pass.leaving.0.len {
            pass.leaving = (Some(pass.gather(&mut *self.input, &self.order)).filter(|best| best.len > 0)?, 0);
        }
        let (rows, sent) = &mut pass.leaving;
        let most = if self.deferral.is_some() { FETCHED_ROWS } else { ao_vector::BATCH_ROWS };
        let mut batch = rows.slice(*sent..rows.len.min(*sent + most));
        *sent += batch.len;
        if let Some(Deferral { columns, fetch }) = &mut self.deferral {
            let Data::Int(numbers) = batch.columns[columns[0]].flatten().data else {
                unreachable!("these are row numbers")
            };
            columns.iter().zip(fetch(&numbers)).for_each(|(&column, values)| batch.columns[column] = values);
        }
        Some(batch)
    }

    fn rescan(&mut self) {
        self.pass = None;
        self.input.rescan();
    }
}
