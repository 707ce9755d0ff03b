//! Computes one call for the rows of a page.
//!
//! The parent may stop after any row, so only a row that it is waiting for may raise an error. Rows are therefore tried
//! together without errors, and fewer of them after a decline, down to one. What PostgreSQL's functions compute cannot be
//! tried, so it goes a row at a time unless all rows are sure to be wanted.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::accumulate::{self, Accumulator, Frame, Output, Sliding, Stop};
use ao_vector::{BATCH_BYTES, BATCH_ROWS, Vector};

use super::arguments::Arguments;
use super::edges::Edges;
use super::layout::{Call, Edge, Exclusion, Function};
use super::places::{Places, Rows};
use super::ranking::ranks;
use super::stepping::Stepping;
use crate::executor::aggregate::raise_overflow;
use crate::executor::expression::{Mode, Scope};
use crate::pg::aggregate::{ForeignAggregate, Role};
use crate::pg::plan::environment::Collation;
use crate::pg::plan::{Expr, List, PlanState, builtins};

/// What computes an aggregate.
enum Engine {
    Sliding(Sliding),
    Stepping(Box<Stepping>),
}

pub struct RunningCall {
    pub call: Call,
    pub arguments: Arguments,
    engine: Option<Engine>,
    /// The position of the current page, and the pieces of its rows' frames.
    first: i64,
    pieces: Vec<Vec<Frame>>,
    /// Rows of the page, and their results.
    ready: (Range<usize>, Vector),
    /// How many rows are tried at once.
    most: usize,
}

impl RunningCall {
    /// It lasts as long as the current memory context.
    pub fn new(call: Call, sources: List<Expr>, scope: &Scope, node: PlanState) -> Self {
        let sources: Vec<_> = sources.iter().collect();
        let mut arguments = Arguments::new(&sources, call.has_filter, scope);
        let engine = if let Function::Foreign(role) = call.function {
            let values = &sources[..arguments.values.len()];
            let aggregate = ForeignAggregate::of_window((call.oid, call.collation, call.result), values, role, node);
            arguments.skips_nulls = aggregate.skips_nulls();
            Some(match role {
                Role::Merging => Engine::Sliding(Sliding::new(Box::new(aggregate), Output::Foreign(0))),
                _ => Engine::Stepping(Box::new(Stepping::new(aggregate))),
            })
        } else {
            builtins::aggregate(call.oid).map(|kernel| {
                Engine::Sliding(Sliding::new(kernel.accumulator(&Collation(call.collation)), kernel.entry.output))
            })
        };
        // Nothing is known yet of the size of what PostgreSQL's functions return.
        let most = if call.is_row_by_row { 1 } else { BATCH_ROWS };
        Self { call, arguments, engine, first: 0, pieces: Vec::new(), ready: (0..0, Vector::null(0)), most }
    }

    pub fn clear(&mut self) {
        match &mut self.engine {
            Some(Engine::Sliding(sliding)) => sliding.clear(),
            Some(Engine::Stepping(stepping)) => stepping.clear(),
            None => {}
        }
        self.pieces.clear();
    }

    pub fn start_page(&mut self, places: &Places, edges: &Edges) {
        let Call { function, window, frame, .. } = self.call;
        self.first = places.page.first;
        if let Function::Ranking(ranking) = function {
            self.ready = (0..places.page.rows.len, ranks(ranking, window, places, edges));
        } else {
            (self.pieces, self.ready.0) = (edges.frames(window, frame, self.first), 0..0);
        }
    }

    /// The first position that it may read for later pages.
    pub fn oldest(&self) -> Option<i64> {
        let (frame, last) = (self.call.frame, self.pieces.first()?.last()?);
        let keeps_rows = match self.engine {
            Some(Engine::Stepping(_)) => frame.exclusion == Exclusion::Nothing,
            ref engine => engine.is_some(),
        };
        Some(match self.call.function {
            // The rows before the exclusion are never read again, and those after it come later.
            _ if keeps_rows && frame.head == Edge::PARTITION_START => last.end,
            Function::Last if frame.exclusion == Exclusion::Nothing => last.start.max(last.end - 1),
            _ => last.start,
        })
    }

    /// Computes the result of a row of the page, unless it is known. Returns the end of the rows that are.
    pub fn compute(&mut self, row: usize, rows: &mut Rows<'_>, is_all_wanted: bool) -> usize {
        while self.ready.0.end <= row {
            let most = if self.call.is_row_by_row && !is_all_wanted { 1 } else { self.most };
            let tried = row..self.pieces[0].len().min(row + most);
            let is_alone = tried.len() == 1;
            let mode = if is_alone || self.call.is_row_by_row { Mode::Raise } else { Mode::Probe };
            match self.evaluate(tried.clone(), rows, mode) {
                Ok(results) => {
                    let fitting = BATCH_BYTES / results.longest_string().max(1);
                    self.most = (self.most * 2).min(fitting).clamp(1, BATCH_ROWS);
                    self.ready = (row..row + results.len, results);
                }
                Err(Stop::Overflow(overflow)) if is_alone => raise_overflow(overflow),
                Err(_) => {
                    assert!(!is_alone, "one row is never declined");
                    self.most = tried.len().div_ceil(8);
                }
            }
        }
        self.ready.0.end
    }

    pub fn results(&self, rows: Range<usize>) -> Vector {
        let (known, results) = &self.ready;
        results.slice(rows.start - known.start..rows.end - known.start)
    }

    fn evaluate(&mut self, tried: Range<usize>, rows: &mut Rows<'_>, mode: Mode) -> Result<Vector, Stop> {
        let pieces: Vec<_> = self.pieces.iter().map(|piece| &piece[tried.clone()]).collect();
        if let Some(engine) = &mut self.engine {
            let read = &mut |positions: &[i64]| {
                let (len, (taken, values)) =
                    self.arguments.at(positions, rows, mode, |own, rows| own.aggregated(rows, mode))?;
                Some(accumulate::Arguments { len, taken, values })
            };
            return match engine {
                Engine::Sliding(sliding) => sliding.evaluate(&pieces, read),
                Engine::Stepping(stepping) => Ok(stepping.evaluate(&pieces, read)),
            };
        }
        let target = |row: usize| {
            let mut frame = pieces.iter().map(|piece| piece[row].clone());
            let Function::Nth(mut skipped) = self.call.function else {
                return frame.rev().find_map(|mut piece| piece.next_back());
            };
            frame.find_map(|Frame { start, end }| {
                skipped -= end - start;
                (skipped < 0).then_some(end + skipped)
            })
        };
        let targets: Vec<_> = (0..tried.len()).map(target).collect();
        self.pick(&targets, self.first + tried.start as i64, rows, mode).ok_or(Stop::Declined)
    }

    /// The first argument at each target. Where there is none, the second at the row itself, counted from `first`.
    fn pick(&mut self, targets: &[Option<i64>], first: i64, rows: &mut Rows<'_>, mode: Mode) -> Option<Vector> {
        let (mut positions, mut lacking) = (Vec::with_capacity(targets.len()), Vec::new());
        let mut sources = Vec::with_capacity(targets.len());
        for (own, &target) in (first..).zip(targets) {
            match target {
                Some(target) if positions.last() != Some(&target) => positions.push(target),
                Some(_) => {}
                None => lacking.push(own),
            }
            sources.push((positions.len() as u32).saturating_sub(1));
        }
        let has_default = self.arguments.values.len() > 1;
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for (argument, mut wanted) in [&positions[..], if has_default { &lacking } else { &[] }].into_iter().enumerate()
        {
            while !wanted.is_empty() {
                let (len, part) =
                    self.arguments.at(wanted, rows, mode, |own, rows| own.values[argument].evaluate_in(rows, mode))?;
                bytes += part.string_bytes();
                (bytes <= BATCH_BYTES || targets.len() == 1).then_some(())?;
                parts.push(part);
                wanted = &wanted[len..];
            }
        }
        let values = match &parts[..] {
            [] => return Some(Vector::null(targets.len())),
            [only] => only.clone(),
            _ => Vector::concat(&parts.iter().map(Vector::flatten).collect::<Vec<_>>()),
        };
        if has_default {
            (positions.len() as u32..).zip(&lacking).for_each(|(source, own)| sources[(own - first) as usize] = source);
        }
        let nulls =
            (!has_default && !lacking.is_empty()).then(|| Rc::new(targets.iter().map(Option::is_none).collect()));
        Some(values.take(&sources).with_nulls(nulls))
    }
}
