//! The vectorized scan of an AO table.
//!
//! It claims a chunk, judges each run of rows in it by the summaries of their blocks, and reads what may pass in
//! batches: the filter's columns first, the others for the rows that are left.

mod columns;
mod paths;
pub mod uses;

use std::ffi::CStr;
use std::ops::Range;

use ao_vector::{BATCH_ROWS, Batch, MOST_RESULT_BYTES, VectorBuilder};
use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use self::columns::{Column, PartRows, Summaries};
use self::paths::PathColumn;
use super::counters::Counter;
use super::expression::{Mode, Rows, Verdict};
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::request::{Accounted, Deferral, Request, SummarySink};
use crate::parallel::{Scan, SharedScan};
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, Filters, NodePlan};
use crate::pg::plan::custom_state::Sharing;
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, List, Node, expr, grouping, scans};
use crate::storage::{Fetcher, RowNumber};

/// A parent that takes tuples may want only a few, so at first this many rows are read at once.
const FIRST_ROWS: u32 = 16;
/// So many are read at once where the filter leaves no more than a batch of them.
const MOST_ROWS: u32 = ao_format::ROW_ALIGNMENT;
/// Chunks are sized by whole documents, of which paths are a small part. So even short ones leave blocks whole.
const LEAST_CHUNK_DOCUMENTS: usize = 128;

/// A batch that becomes tuples has about this many values, so that it stays in the cache while they are worked on.
const TUPLE_VALUES: usize = 8192;

static CHUNKS: Counter = Counter::ByProcess(c"Chunks Claimed", c"Chunks by Process");
static BLOCKS_READ: Counter = Counter::Total(c"Blocks Read");
static BLOCKS_SKIPPED: Counter = Counter::Total(c"Blocks Skipped");
static BLOCKS_SUMMARIZED: Counter = Counter::Rare(c"Blocks Answered from Footers");
static TAIL_ROWS: Counter = Counter::Rare(c"Rows Read from Tail");
static COLUMN_BLOCKS: Counter = Counter::Total(c"Column Blocks Decoded");
static REMOVED_AT_RUN_TIME: Counter = Counter::Rare(c"Rows Removed by Run-time Filter");
static FROM_DOCUMENTS: Counter = Counter::Rare(c"Paths Computed from Documents");
static ENCODED_TESTS: Counter = Counter::Rare(c"Tests on Encoded Values");

#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// Whether row security or a security barrier may keep rows of the table from the user.
    pub hides_rows: bool,
    /// The positions of the plan's conditions that must learn nothing of such rows.
    pub untrusted: Vec<usize>,
}

pub struct TableScan {
    hides_rows: bool,
    state: Node<pg_sys::CustomScanState>,
    /// The first of `columns`. Those of paths follow.
    vars: List<Expr>,
    columns: Vec<Column>,
    /// The table's columns among `columns`.
    stored: Vec<usize>,
    /// Whether the filter may see a row twice.
    is_repeatable: bool,
    shared: Option<SharedScan>,
    /// Opened for the first batch.
    scan: Option<Scan>,
    pass: Pass,
}

/// What starts anew with each rescan.
#[derive(Default)]
struct Pass {
    is_started: bool,
    summaries: Option<(Vec<usize>, SummarySink)>,
    /// A column, and whether its greatest values are wanted first.
    order: Option<(usize, bool)>,
    /// The part of the table that was last judged as a whole, and whether none of its rows can pass.
    part: Option<(usize, bool)>,
    /// What is left of the chunk.
    chunk: Range<u32>,
    /// What is left of the run of rows that was last judged. It comes just before `chunk`.
    judged: Range<u32>,
    /// The columns whose summaries stand for them in that run.
    accounted: Vec<usize>,
    /// The rows to read at once, from the second time on.
    stride: Option<u32>,
    /// A limit on that for the rest of the run, whose paths have turned out too large.
    most_rows: Option<u32>,
    /// Rows that passed, beyond what one batch holds.
    surplus: Option<Batch>,
}

impl CustomScan for TableScan {
    const NAME: &'static CStr = c"AoScan";
    const COUNTERS: &'static [&'static Counter] = &[
        &CHUNKS,
        &BLOCKS_READ,
        &BLOCKS_SKIPPED,
        &BLOCKS_SUMMARIZED,
        &TAIL_ROWS,
        &COLUMN_BLOCKS,
        &REMOVED_AT_RUN_TIME,
        &ENCODED_TESTS,
        &FROM_DOCUMENTS,
    ];
    type Settings = Settings;

    fn capabilities(_: &Settings) -> Capabilities {
        Capabilities { filters: Filters::Applies, ..Capabilities::BATCHES }
    }

    fn plan(chosen: ChosenPath<Settings>) -> NodePlan<Settings> {
        let (rel, filter) = (chosen.path.parent(), expr::bare_clauses(chosen.clauses, false));
        let columns = scans::columns_of(rel, filter.iter().chain(chosen.path.pathtarget().exprs().iter()));
        let columns = columns.into_iter().map(Node::base).collect();
        let clauses = chosen.clauses.iter().filter(|clause| !clause.pseudoconstant).enumerate();
        let untrusted = clauses.filter(|&(_, clause)| !scans::is_trusted(clause, rel)).map(|(at, _)| at).collect();
        let settings = Settings { untrusted, ..chosen.settings };
        NodePlan { table: rel.relid, columns, filter, expressions: Vec::new(), settings }
    }

    fn begin(start: Start<'_>, settings: Settings) -> Self {
        start.filter.distrust(&settings.untrusted);
        // Their expressions stay out of what `EXPLAIN` shows, since which rows need them depends on the files.
        let (scope, table) = (super::child::scope(start.state.base()), start.state.table());
        let attribute = |column| start.columns.get(column).and_then(expr::as_column).expect("documents are stored");
        let sources = start.expressions.iter().flat_map(|sources| sources.iter());
        let paths: Vec<_> = sources.flat_map(|source| PathColumn::all_of(source, &scope, attribute)).collect();
        // The column of a path may look like a plain one: that of pruned documents does.
        let vars: List<_> = start.columns.iter().take(start.columns.len() - paths.len()).collect();
        let mut columns: Vec<_> = vars.iter().map(|var| Column::of(var, table)).collect();
        let stored = columns.iter().filter_map(Column::stored).collect();
        columns.extend(paths.into_iter().map(|path| Column::Path(path.into())));
        let mut conditions = start.state.base().plan().qual().iter();
        Self {
            is_repeatable: !conditions.any(|condition| expr::is_volatile(condition) || expr::has_subplan(condition)),
            hides_rows: settings.hides_rows,
            state: start.state,
            vars,
            columns,
            stored,
            shared: None,
            scan: None,
            pass: Pass::default(),
        }
    }
}

impl TableScan {
    fn start(&mut self) {
        let scan = match &mut self.scan {
            Some(scan) => {
                scan.rescan();
                scan
            }
            None => self.scan.insert(Scan::new(self.state.table(), self.state.snapshot(), self.shared)),
        };
        let is_reversed = self
            .pass
            .order
            .is_some_and(|(column, is_descending)| columns::ascends(scan, column) == Some(is_descending));
        scan.set_reversed(is_reversed);
    }

    fn compares_without_leaks(&self, column: usize) -> bool {
        let equality = self.vars.get(column).and_then(|var| grouping::default_equality(expr::type_of(var)));
        equality.is_some_and(|operator| expr::is_leakproof(expr::operator_function(operator)))
    }

    /// Moves on to the next run of rows that must be read.
    fn find_rows(&mut self, node: &mut NodeContext) -> Option<()> {
        let (scan, pass) = (self.scan.as_mut()?, &mut self.pass);
        while pass.judged.is_empty() {
            crate::pg::check_for_interrupts();
            if pass.chunk.is_empty() {
                let has_paths = self.columns.iter().any(|column| column.path().is_some());
                pass.chunk = scan.next_blocks(if has_paths { LEAST_CHUNK_DOCUMENTS } else { BATCH_ROWS })?;
                node.counters.add(&CHUNKS, 1);
                continue;
            }
            let index = scan.part_index();
            let (part, chunk) = (scan.part(), pass.chunk.clone());
            if pass.part.is_none_or(|(known, _)| known != index) {
                let is_large = part.rows() > ao_format::ROW_ALIGNMENT;
                let is_out =
                    is_large && node.filter.judge(&mut Summaries::of_part(part, &self.columns)) == Verdict::NoRows;
                pass.part = Some((index, is_out));
            }
            let is_out = pass.part.is_some_and(|(_, is_out)| is_out);
            // Counting the blocks of a part that is out would read its footer's tables.
            if is_out && !self.state.base().is_instrumented() {
                pass.chunk.start = chunk.end;
                continue;
            }

            let mut blocks = Summaries::of_blocks(part, &self.columns, chunk.clone());
            let verdict = if is_out { Verdict::NoRows } else { node.filter.judge(&mut blocks) };
            let rows = blocks.common_rows(
                node.filter.columns().chain(pass.summaries.iter().flat_map(|(columns, _)| columns.clone())),
            );
            pass.chunk.start = rows.end;
            let accounted =
                pass.summaries.as_ref().filter(|_| verdict == Verdict::AllRows).and_then(|(columns, sink)| {
                    Some((columns, sink(rows.len() as u32, &blocks.exactly(columns, rows.clone())?)))
                });
            pass.accounted.clear();
            let outcome = match accounted {
                _ if verdict == Verdict::NoRows => &BLOCKS_SKIPPED,
                Some((_, Accounted::Rows)) => &BLOCKS_SUMMARIZED,
                accounted => {
                    if let Some((columns, Accounted::Columns(positions))) = accounted {
                        pass.accounted.extend(positions.into_iter().map(|position| columns[position]));
                    }
                    (pass.judged, pass.most_rows) = (rows, None);
                    &BLOCKS_READ
                }
            };
            node.counters.add(outcome, 1);
        }
        Some(())
    }

    fn read(&mut self, node: &mut NodeContext) -> Option<Batch> {
        self.find_rows(node)?;
        let (part, pass) = (self.scan.as_mut()?.part(), &mut self.pass);
        let stride = pass.stride.unwrap_or(if node.mode == Mode::Raise { BATCH_ROWS as u32 } else { FIRST_ROWS });
        let (start, stride) = (pass.judged.start, pass.most_rows.map_or(stride, |most| most.min(stride)));
        let rows = start
            ..part.end_within_memory(&self.stored, start..pass.judged.end.min((start + 1).next_multiple_of(stride)));

        let (visible, decoded) = (part.visible(rows.clone()), part.blocks_read());
        let mut source = PartRows {
            part,
            columns: &self.columns,
            omitted: &pass.accounted,
            rows: rows.clone(),
            tests: 0,
            may_decline: self.is_repeatable && rows.len() > 1,
            room: Some(MOST_RESULT_BYTES),
        };
        let batch = node.filter.read(rows.len(), self.columns.len(), visible, &mut source, node.mode);
        if source.has_declined() {
            pass.most_rows = Some((rows.len() as u32).div_ceil(4));
            _ = (node.filter.take_removed(), node.filter.take_removed_at_run_time());
            return Some(Batch::default());
        }
        pass.judged.start = rows.end;
        if source.part.is_tail() && !self.hides_rows {
            node.counters.add(&TAIL_ROWS, rows.len() as u64);
        }
        let paths = || self.columns.iter().filter_map(Column::path);
        // Which paths have columns depends on the keys of hidden rows too.
        if !self.hides_rows || paths().next().is_none() {
            node.counters.add(&ENCODED_TESTS, source.tests);
            node.counters.add(&COLUMN_BLOCKS, part.blocks_read() - decoded);
            node.counters.add(&FROM_DOCUMENTS, paths().map(|path| path.fallbacks.take()).sum());
        }
        node.counters.add(&REMOVED_AT_RUN_TIME, node.filter.take_removed_at_run_time() as u64);

        let wanted = if node.mode == Mode::Raise {
            BATCH_ROWS
        } else {
            (TUPLE_VALUES / self.columns.len().max(1)).clamp(64, BATCH_ROWS)
        };
        let for_one_batch = rows.len() * wanted / (batch.len + batch.len / 8).max(1);
        pass.stride = Some((1 << for_one_batch.clamp(wanted, MOST_ROWS as usize).ilog2()).min(stride * 16));
        Some(batch)
    }
}

impl Operator for TableScan {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        if let Some(row) = self.state.row_to_recheck(self.vars) {
            let mut row = Some(row).filter(|row| row.len > 0)?;
            for path in self.columns.iter().filter_map(Column::path) {
                row.columns.push(path.of_documents(row.columns[path.documents].clone(), false)?);
            }
            return Some(node.filter.apply(row, node.mode));
        }
        if !std::mem::replace(&mut self.pass.is_started, true) {
            self.start();
        }
        let Some(batch) = self.pass.surplus.take().or_else(|| self.read(node)) else {
            self.scan.as_mut()?.rest();
            return None;
        };
        self.pass.surplus = (batch.len > BATCH_ROWS).then(|| batch.slice(BATCH_ROWS..batch.len));
        Some(if batch.len > BATCH_ROWS { batch.slice(0..BATCH_ROWS) } else { batch })
    }

    fn rescan(&mut self) {
        self.pass = Pass::default();
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        let deferred = self.vars.iter().zip(&self.columns).filter(|(_, column)| column.is_deferred());
        explain.expressions(c"Fetched Late", deferred.map(|(var, _)| var));
    }

    fn accept(&mut self, request: Request, node: &mut NodeContext) -> bool {
        match request {
            // A column that the sink knows under two names could be accounted for under one only.
            Request::Summaries { columns, .. } if (1..columns.len()).any(|n| columns[..n].contains(&columns[n])) => {
                return false;
            }
            Request::Summaries { columns, sink } => self.pass.summaries = Some((columns, sink)),
            Request::Order { column, is_descending } => {
                self.pass.order = self.columns[column].stored().map(|column| (column, is_descending));
            }
            // The counters would tell whether a hidden row has a value that the user chose.
            Request::Filter { column, .. } if self.hides_rows && !self.compares_without_leaks(column) => return false,
            Request::Filter { column, filter } => node.filter.add_runtime_filter(column, filter),
        }
        true
    }

    fn defer(&mut self, candidates: &[usize]) -> Option<Deferral> {
        let mut columns: Vec<_> =
            candidates.iter().copied().filter(|&column| self.columns[column].stored().is_some()).collect();
        columns.sort_unstable();
        let stored: Vec<_> = columns.iter().filter_map(|&column| self.columns[column].stored()).collect();
        columns.iter().for_each(|&column| self.columns[column] = Column::Omitted);
        self.columns[*columns.first()?] = Column::RowNumber;
        let has_paths = |column| self.columns.iter().filter_map(Column::path).any(|path| path.attribute == column);
        self.stored.retain(|column| !stored.contains(column) || has_paths(*column));
        let (table, mut fetcher) = (self.state.table(), None);
        let fetch = move |rows: &[i64]| {
            let kind = |&column: &usize| table.descriptor().value_type(column).kind();
            let mut values: Vec<_> = stored.iter().map(|column| VectorBuilder::new(kind(column))).collect();
            let fetcher = fetcher.get_or_insert_with(|| Fetcher::new(table));
            for &row in rows {
                crate::pg::check_for_interrupts();
                let mut builders = values.iter_mut();
                fetcher.values(RowNumber(row as u64), &stored, |_, value| {
                    builders.next().into_iter().for_each(|builder| builder.push(value))
                });
            }
            values.into_iter().map(VectorBuilder::finish).collect()
        };
        Some(Deferral { columns, fetch: Box::new(fetch) })
    }

    fn add_row_ids(&mut self) -> Option<usize> {
        self.columns.push(Column::RowId);
        Some(self.columns.len() - 1)
    }

    fn shared_bytes(&self) -> usize {
        SharedScan::size()
    }

    fn share(&mut self, event: Sharing) {
        self.shared = match event {
            Sharing::Initialize(memory) => {
                Some(SharedScan::initialize(memory, self.state.table(), self.state.snapshot()))
            }
            Sharing::Attach(memory) => Some(SharedScan::attach(memory)),
            Sharing::Reset => return self.shared.iter().for_each(SharedScan::reset),
            Sharing::Detach => None,
        };
        self.scan = None;
    }
}
