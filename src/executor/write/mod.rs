//! Inserts, updates and deletes a batch at a time.
//!
//! The node stands below the one of PostgreSQL's that writes. It writes the rows whose outcome is certain, and returns
//! the others: those that another transaction holds, that fail a constraint, that move, or that are too few. So every
//! wait, recheck and error is PostgreSQL's own. Until it is told where rows go, as in a recheck, it returns them all.

mod actions;
mod arrangement;
mod changes;
pub mod copy;
mod inserts;
mod window;

use std::cell::Cell;
use std::ffi::CStr;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use ao_vector::{BATCH_BYTES, Batch};
use pgrx::pg_sys::{self, CmdType, Oid};
use serde::{Deserialize, Serialize};

use self::inserts::Inserter;
use self::window::{Targets, Window};
use super::child;
use super::counters::{Counter, NodeCounters};
use super::expression::Scope;
use super::input::Input;
use crate::pg::plan::counters::Counters;
use crate::pg::plan::custom_path::{self, Interposed};
use crate::pg::plan::custom_state::{Executable, Launch, Sharing, with_node};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::modify::{Action, Modify};
use crate::pg::plan::new_table::{Execution, NewTable};
use crate::pg::plan::sorting::work_memory;
use crate::pg::plan::tuple_writer::TupleWriter;
use crate::pg::plan::tuples::Slot;
use crate::pg::plan::{Node, Plan, PlanState};
use crate::pg::shared_memory::{Shared, shareable};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::table_am::InsertOptions;
use crate::pg::storage::{serializable, xact};
use crate::pg::team::Team;
use crate::storage::{self, TAIL_ROWS};

/// So many rows belong in the tail, where PostgreSQL's node sends them.
const FEW_ROWS: usize = TAIL_ROWS as usize;

/// For the rows that wait to be changed, and again for the index entries that wait.
fn memory_limit() -> usize {
    work_memory().clamp(1 << 20, 64 << 20)
}

static WRITTEN: Counter = Counter::ByProcess(c"Rows Written in Batches", c"Rows by Process");
static LEFT: Counter = Counter::Total(c"Rows Written One by One");

#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    /// What the planner has found that needs rows to be written one by one.
    pub obstacle: Option<String>,
    /// Whether the plan finds the rows to change through an index.
    pub keeps_order: bool,
}

shareable! {
    /// Where the workers put rows. With the OID zero, they return them.
    struct Destination {
        table: u64,
        command: u64,
        is_frozen: u64,
        inserted: AtomicU64,
    }
}

/// What the node's parts have in common.
struct Statement {
    state: Node<pg_sys::CustomScanState>,
    scope: Scope,
    counters: NodeCounters,
    /// Inserted rows that neither the command tag nor the table's statistics have yet.
    uncounted: Cell<usize>,
}

impl Statement {
    fn width(&self) -> usize {
        self.state.base().plan().targetlist().len()
    }

    fn count_written(&self, rows: usize) {
        self.counters.add(&WRITTEN, rows as u64);
        self.state.base().count_unreturned(rows);
    }

    /// For rows that a `MERGE` does nothing with.
    fn count_skipped(&self, rows: usize) {
        self.state.base().count_unreturned(rows);
    }
}

/// Some rows of a window. `None` if they are too large for a batch, which a single one never is.
fn take_fitting(window: &Batch, rows: &[u32]) -> Option<Batch> {
    let is_whole = rows.iter().copied().eq(0..window.len as u32);
    let batch = if is_whole { window.clone() } else { window.take(rows) };
    ao_vector::size::fit(&batch.columns, BATCH_BYTES).then_some(batch)
}

/// Who would write the rows that the node returns.
#[derive(Clone, Copy)]
enum Parent {
    Modify(Modify),
    NewTable(NewTable),
    /// The leader of this worker, to a table.
    Leader(Oid, InsertOptions),
}

impl Parent {
    /// The AO table or the partitioned one that gets new rows.
    fn destination(self) -> Option<(Oid, InsertOptions)> {
        match self {
            Self::Modify(modify) => {
                let options = InsertOptions { command: modify.command_id(), is_frozen: false, is_bulk: false };
                Some((modify.rootResultRelInfo().oid(), options))
            }
            Self::NewTable(table) => table.destination(),
            Self::Leader(table, options) => Some((table, options)),
        }
    }
}

struct Work {
    input: Box<dyn Input>,
    targets: Option<Targets>,
    inserter: Option<Inserter>,
    window: Window,
    output: TupleWriter,
}

pub struct Write {
    statement: Statement,
    settings: Settings,
    child: PlanState,
    parent: Option<Parent>,
    work: Option<Work>,
    shared: Option<Shared<Destination>>,
    team: Team,
}

impl Interposed for Write {
    const NAME: &'static CStr = c"AoWrite";
    type Settings = Settings;

    fn launch(Launch { state, .. }: Launch, settings: Settings) -> Box<dyn Executable> {
        let (scope, counters) = (child::scope(state.base()), NodeCounters::new(&[&WRITTEN, &LEFT]));
        let statement = Statement { state, scope, counters, uncounted: Cell::new(0) };
        let child = state.base().lefttree().expect("the node has an input");
        Box::new(Self { statement, settings, child, parent: None, work: None, shared: None, team: Team::alone() })
    }
}

/// Puts the node above a finished plan.
pub fn above(input: Plan, is_shared: bool, settings: &Settings) -> Plan {
    custom_path::interpose::<Write>(input, is_shared, settings)
}

/// Tells the node of a statement that has been started, if it has one, where rows go.
pub fn connect(run: Execution) {
    let modify = run.planstate().cast::<pg_sys::ModifyTableState>();
    if modify.is_some() && run.plannedstmt().parallelModeNeeded && !run.is_only_explained() {
        // Once workers run, the transaction cannot get an id.
        xact::current();
    }
    let Some(parent) = modify.map(Parent::Modify).or_else(|| NewTable::of(run).map(Parent::NewTable)) else { return };
    let Some(below) = modify.map_or(Some(run.planstate()), |modify| modify.base().lefttree()) else { return };
    let is_gathered = below.tag() == pg_sys::NodeTag::T_GatherState;
    with_node(below.lefttree().filter(|_| is_gathered).unwrap_or(below), |node: &mut Write| {
        let obstacle = &mut node.settings.obstacle;
        *obstacle = modify.and_then(Modify::obstacle).map(str::to_owned).or(obstacle.take());
        node.parent = obstacle.is_none().then_some(parent);
    });
}

impl Write {
    fn start(&self, parent: Parent) -> Option<Work> {
        let (statement, (table, options)) = (&self.statement, parent.destination()?);
        let modify = if let Parent::Modify(modify) = parent { Some(modify) } else { None };
        let command = modify.map_or(CmdType::CMD_INSERT, |modify| modify.operation);
        let insertions = match (command, modify) {
            (CmdType::CMD_INSERT, _) => vec![Action::assigning(command, self.child.plan(), 0..)],
            (CmdType::CMD_MERGE, Some(modify)) => modify.insertions(),
            _ => Vec::new(),
        };
        let targets = match modify.filter(|_| command != CmdType::CMD_INSERT) {
            Some(modify) => Some(Targets::new(modify, self.settings.keeps_order)?),
            None => None,
        };
        // PostgreSQL evaluates an action again for a row that is left to it, and would draw a second number.
        let is_repeatable = !insertions.iter().any(Action::is_volatile);
        Some(Work {
            input: child::open(self.child),
            targets,
            inserter: (is_repeatable && matches!(command, CmdType::CMD_INSERT | CmdType::CMD_MERGE))
                .then(|| Inserter::new(statement, table, options, modify, &insertions)),
            window: Window::new(Batch::default()),
            output: TupleWriter::of_results(statement.state),
        })
    }

    fn count_inserts(&self, table: Oid, rows: usize) {
        Relation::with(table, |relation| relation.count_inserts(rows));
        self.statement.state.base().count_processed(rows);
    }

    fn finish(&mut self) {
        let (Some(parent), rows) = (self.parent, self.statement.uncounted.take()) else { return };
        match (parent, self.shared) {
            (Parent::Leader(_, options), Some(shared)) => {
                storage::flush_command(options.command);
                shared.inserted.fetch_add(rows as u64, Ordering::SeqCst);
            }
            _ => parent.destination().into_iter().filter(|_| rows > 0).for_each(|it| self.count_inserts(it.0, rows)),
        }
    }

    /// The table, if workers may write to it.
    fn shared_destination(&self) -> Option<(Oid, InsertOptions)> {
        let destination = self.parent?.destination().filter(|_| !serializable::is_serializable())?;
        (xact::has_id() && Relation::with(destination.0, Relation::takes_rows_from_workers)).then_some(destination)
    }
}

impl Executable for Write {
    fn next_tuple(&mut self) -> Option<Slot> {
        if self.work.is_none() {
            self.work = self.parent.and_then(|parent| self.start(parent));
            self.parent.take_if(|_| self.work.is_none());
        }
        let Some(Work { input, targets, inserter, window, output }) = &mut self.work else {
            return self.child.next_tuple();
        };
        loop {
            crate::pg::check_for_interrupts();
            if let Some(row) = window.left.ready.pop_front() {
                // A trigger may search the table.
                inserter.iter().for_each(Inserter::complete_indexes);
                self.statement.counters.add(&LEFT, 1);
                return Some(output.write(&window.rows.columns, row as usize));
            }
            if !window.advance(&self.statement, targets.as_mut(), inserter.as_mut()) {
                *window = Window::new(Batch::default());
                let Some(next) = Window::read(&self.statement, &mut **input, targets.as_mut()) else { break };
                *window = next;
                output.start_batch();
            }
        }
        inserter.iter().for_each(Inserter::complete_indexes);
        self.finish();
        None
    }

    fn rescan(&mut self) {
        assert!(self.work.is_none(), "rows are written once");
        self.child.rescan();
    }

    fn explain(&self, explain: &Explain) {
        match &self.settings.obstacle {
            Some(obstacle) => explain.text(c"One by One Because Of", obstacle),
            None if explain.is_analyze() => self.statement.counters.explain(explain),
            None => {}
        }
    }

    fn team(&mut self) -> &mut Team {
        &mut self.team
    }

    fn counters(&self) -> &Rc<Counters> {
        &self.statement.counters.counts
    }

    fn shared_bytes(&self) -> usize {
        size_of::<Destination>()
    }

    fn share(&mut self, event: Sharing) {
        match event {
            Sharing::Initialize(memory) => {
                let destination = self.shared_destination();
                // A leader that wrote its own share would not empty the workers' queues meanwhile.
                if destination.is_none() && self.parent.take().is_some() {
                    self.settings.obstacle = Some("workers that cannot write to the table".to_owned());
                }
                self.shared = Some(memory.initialize(Destination {
                    table: destination.map_or(0, |(table, _)| table.to_u32().into()),
                    command: destination.map_or(0, |(_, options)| options.command.into()),
                    is_frozen: destination.is_some_and(|(_, options)| options.is_frozen).into(),
                    inserted: AtomicU64::new(0),
                }));
            }
            Sharing::Attach(memory) => {
                let shared = *self.shared.insert(memory.attach());
                let options =
                    InsertOptions { command: shared.command as u32, is_frozen: shared.is_frozen != 0, is_bulk: false };
                if shared.table != 0 {
                    Relation::lock_for_writing(Oid::from(shared.table as u32));
                    self.parent = Some(Parent::Leader(Oid::from(shared.table as u32), options));
                }
            }
            Sharing::Reset => unreachable!("rows are written once"),
            // Gather has read to the end by now, so every worker has added its rows.
            Sharing::Detach => {
                let shared =
                    self.shared.take().filter(|it| it.table != 0 && !matches!(self.parent, Some(Parent::Leader(..))));
                if let Some(shared) = shared {
                    self.count_inserts(Oid::from(shared.table as u32), shared.inserted.load(Ordering::SeqCst) as usize);
                }
            }
        }
    }

    fn end(&mut self) {}
}
