//! The vectorized hash join. Its first child is the probe side, and its second the build side.

mod build;
mod key_filter;
mod matching;
mod plan;
mod side;
mod spill;

use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::Batch;
use ao_vector::join::{Encoder, JoinKind, JoinSpec, Source, Table};
use ao_vector::key::KeyKind;
use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use super::counters::Counter;
use super::expression::Filter;
use super::expression::RuntimeFilter;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::request::Request;
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, Filters, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, List, expr};
use crate::pg::{keys, team};
use build::{Built, Contents};
use matching::Matching;
use side::Side;
use spill::Partitioned;

static REBUILDS: Counter = Counter::Rare(c"Rebuilds");
static PARTITIONS: Counter = Counter::Rare(c"Partitions");
static EXTRA_PASSES: Counter = Counter::Rare(c"Extra Passes");
static FILTERED: Counter = Counter::Rare(c"Rows Removed by Key Filters");

/// The expressions beside it are the equalities, then the other join conditions.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub kind: JoinKind,
    /// For each equality, which of its two arguments is the probe side's.
    pub probe_arguments: Vec<usize>,
    pub expected_table_bytes: f64,
    /// How many of the node's columns are the probe side's. The build side's follow.
    pub probe_columns: usize,
}

/// What building, probing and spilling have in common.
struct JoinContext {
    spec: JoinSpec,
    build_width: usize,
    memory_limit: usize,
    /// How many partitions the team makes if the table does not fit.
    partitions: usize,
}

enum Phase {
    Unbuilt,
    InMemory(Box<Table>, Matching),
    Partitioned(Box<Partitioned>),
    /// No probe row can yield anything.
    Empty,
}

/// What `EXPLAIN ANALYZE` says of the last table that this process saw.
struct TableReport {
    method: &'static str,
    rows: u64,
    bytes: u64,
}

pub struct HashJoin {
    context: JoinContext,
    probe: Side,
    build: Side,
    condition: Filter,
    equalities: List<Expr>,
    conditions: List<Expr>,
    /// Where each of the node's columns is in the sides' batches.
    sources: Vec<Option<Source>>,
    phase: Phase,
    /// The run-time filters of the present table, each with the position of its key.
    filters: Vec<(usize, Rc<key_filter::JoinFilter>)>,
    /// Whether a table is good for another scan, as long as the build side's parameters stay the same.
    can_keep_table: bool,
    /// Whether a parent's filter has thinned out the build side.
    is_build_filtered: bool,
    is_started: bool,
    report: Option<TableReport>,
}

impl CustomScan for HashJoin {
    const NAME: &'static CStr = c"AoHashJoin";
    const COUNTERS: &'static [&'static Counter] = &[&REBUILDS, &PARTITIONS, &EXTRA_PASSES, &FILTERED];
    type Settings = Settings;

    fn capabilities(_: &Settings) -> Capabilities {
        Capabilities { filters: Filters::PassesOn, ..Capabilities::BATCHES }
    }

    fn plan(path: ChosenPath<Settings>) -> NodePlan<Settings> {
        plan::of(path)
    }

    fn begin(start: Start<'_>, settings: Settings) -> Self {
        let Start { state, scope, inputs, columns, expressions, is_projected, .. } = start;
        let (equalities, conditions) = (expressions[0], expressions[1]);
        let operators: Vec<_> = equalities.iter().filter_map(|clause| clause.cast::<pg_sys::OpExpr>()).collect();
        let arguments = |flip: usize| -> Vec<Expr> {
            let sides = operators.iter().zip(&settings.probe_arguments);
            sides.filter_map(|(operator, argument)| operator.args().get(argument ^ flip)).collect()
        };
        let (probe_keys, build_keys) = (arguments(0), arguments(1));
        let kinds = operators.iter().zip(&build_keys);
        let kinds: Vec<KeyKind> =
            kinds.map(|(op, &key)| keys::key_kind(op.opno, op.inputcollid, expr::type_of(key))).collect();
        let encoder = Encoder::new(&kinds, probe_keys.iter().chain(&build_keys).all(|&key| side::is_narrow(key)));

        let condition = Filter::new(conditions, scope);
        let (mut is_tested, mut is_returned) = (vec![false; columns.len()], is_projected);
        condition.columns().for_each(|column| is_tested[column] = true);
        state
            .base()
            .plan()
            .qual()
            .iter()
            .flat_map(expr::vars)
            .for_each(|var| is_returned[var.varattno as usize - 1] = true);

        let [probe, build] = <[_; 2]>::try_from(inputs).ok().expect("a join has two children");
        let mut probe = Side::new(probe, &probe_keys, scope);
        let mut build = Side::new(build, &build_keys, &scope.starting_at(settings.probe_columns));
        let source = |column: usize| match column.checked_sub(settings.probe_columns) {
            _ if !is_tested[column] && !is_returned[column] => None,
            None => Some(Source::Prober(probe.carry(column))),
            Some(column) => Some(Source::Build(build.carry(column))),
        };
        let sources: Vec<_> = (0..columns.len()).map(source).collect();
        let only = |used: &[bool]| sources.iter().zip(used).map(|(source, &used)| source.filter(|_| used)).collect();
        let spec = JoinSpec {
            kind: settings.kind,
            probe_keys: encoder.clone(),
            build_keys: encoder,
            tested: (!condition.is_empty()).then(|| only(&is_tested)),
            returned: only(&is_returned),
        };

        let memory_limit = team::hash_memory_limit();
        let partitions = spill::partition_count(settings.expected_table_bytes, memory_limit);
        let varies =
            |key: Expr| expr::has_subplan(key) || expr::any(key, |part| part.cast::<pg_sys::Param>().is_some());
        let can_keep_table =
            !state.base().plan().parallel_aware && !spec.unlinks_rows() && !build_keys.into_iter().any(varies);
        Self {
            context: JoinContext { spec, build_width: build.width(), memory_limit, partitions },
            probe,
            build,
            condition,
            equalities,
            conditions,
            sources,
            phase: Phase::Unbuilt,
            filters: Vec::new(),
            can_keep_table,
            is_build_filtered: false,
            is_started: false,
            report: None,
        }
    }
}

impl HashJoin {
    fn start(&mut self, node: &NodeContext) {
        self.is_started = true;
        let kind = self.context.spec.kind;
        if !matches!(self.phase, Phase::Unbuilt) {
            return self.send_filters();
        }
        let Built { contents, rows, bytes, filters } = build::build(&node.team, &mut self.context, &mut self.build);
        let method = match &contents {
            Contents::Table(table) if table.index.is_hashed() => "hashed",
            Contents::Table(_) => "direct",
            Contents::Partitions(_) => "partitioned",
        };
        if self.report.replace(TableReport { method, rows, bytes }).is_some() {
            node.counters.add(&REBUILDS, 1);
        }
        if rows == 0 && !kind.keeps_unmatched_probe_rows() {
            self.phase = Phase::Empty;
            return;
        }
        self.filters = filters;
        // The last one sent is tested first, and integers are by far the cheapest to test.
        self.filters.sort_by_key(|&(key, _)| self.context.spec.build_keys.is_integer(key));
        self.send_filters();
        self.phase = match contents {
            Contents::Table(table) => {
                let sharers = Some(&node.team).filter(|team| team.is_shared() && kind.keeps_unmatched_build_rows());
                Phase::InMemory(Box::new(table), Matching::new(sharers))
            }
            Contents::Partitions(build) => {
                Phase::Partitioned(Box::new(Partitioned::new(&node.team, &mut self.context, build, &mut self.probe)))
            }
        };
    }

    fn send_filters(&mut self) {
        for (key, filter) in &self.filters {
            self.probe.send_filter(*key, filter.clone());
        }
    }

    /// A filter goes only to a side whose rows are never replaced by NULLs: losing one then changes no other row.
    fn pass_filter(&mut self, column: usize, filter: Rc<dyn RuntimeFilter>) -> bool {
        let JoinSpec { kind, build_keys, .. } = &self.context.spec;
        let (mut probe, mut build) = match self.sources[column] {
            Some(Source::Prober(column)) if !kind.keeps_unmatched_build_rows() => (Some(column), None),
            Some(Source::Build(column)) if !kind.keeps_unmatched_probe_rows() => (None, Some(column)),
            _ => return false,
        };
        // Where only matches come out, an integer key has the same value on both sides.
        let only_matches = !kind.keeps_unmatched_probe_rows() && !kind.keeps_unmatched_build_rows();
        if let Some(key) =
            probe.or(build).filter(|&key| only_matches && key < build_keys.key_count() && build_keys.is_integer(key))
        {
            (probe, build) = (Some(key), Some(key));
        }
        let build = build.filter(|_| matches!(self.phase, Phase::Unbuilt));
        let by_build = build.is_some_and(|column| self.build.send_filter(column, filter.clone()));
        self.is_build_filtered |= by_build;
        probe.is_some_and(|column| self.probe.send_filter(column, filter)) | by_build
    }

    fn drop_table(&mut self) {
        self.filters.clear();
        if let Phase::Partitioned(partitioned) = std::mem::replace(&mut self.phase, Phase::Unbuilt) {
            partitioned.close();
        }
    }
}

impl Operator for HashJoin {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        if !self.is_started {
            self.start(node);
        }
        let condition = &mut |pairs: &Batch| self.condition.select(pairs);
        let rows = match &mut self.phase {
            Phase::InMemory(table, matching) => {
                matching.step(&mut self.context.spec, table, &mut self.probe, condition, None)
            }
            Phase::Partitioned(partitioned) => partitioned.step(&mut self.context, condition, &node.counters),
            Phase::Unbuilt | Phase::Empty => None,
        };
        node.counters.add(&FILTERED, self.filters.iter().map(|(_, filter)| filter.keys.take_removed()).sum());
        rows
    }

    fn rescan(&mut self) {
        self.is_started = false;
        self.probe.rescan();
        let was_filtered = std::mem::take(&mut self.is_build_filtered);
        let is_valid = self.can_keep_table && !was_filtered && !self.build.has_changed_parameters();
        match &mut self.phase {
            Phase::InMemory(table, matching) if is_valid => {
                table.forget_matches();
                *matching = Matching::new(None);
            }
            Phase::Empty if is_valid => {}
            _ => {
                self.drop_table();
                self.build.rescan();
            }
        }
    }

    fn accept(&mut self, request: Request, _node: &mut NodeContext) -> bool {
        match request {
            Request::Filter { column, filter } => self.pass_filter(column, filter),
            Request::Order { column, is_descending } => match self.sources[column] {
                Some(Source::Prober(column)) => {
                    self.probe.request(column, |column| Request::Order { column, is_descending })
                }
                _ => false,
            },
            Request::Summaries { .. } => false,
        }
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        explain.text(c"Join Type", self.context.spec.kind.name());
        explain.expressions(c"Hash Cond", self.equalities.iter().filter(|&equality| !expr::vars(equality).is_empty()));
        explain.expressions(c"Join Filter", self.conditions.iter());
        if let Some(report) = &self.report {
            explain.text(c"Table", report.method);
            explain.number(c"Table Rows", None, report.rows);
            explain.number(c"Table Size", Some(c"kB"), report.bytes.div_ceil(1024));
        }
    }

    fn end(&mut self) {
        self.drop_table();
    }
}
