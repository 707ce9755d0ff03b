//! A case: the statements of one transaction, with what must be there before it.

use super::choices::Choices;
use super::expressions::{Generator, Hazard};

/// Settings that change the answer, so heap gets them too.
const TIME_ZONES: &[&str] = &["UTC", "UTC", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"];
/// Settings that change only the plan, each with its chance in percent: in general, and where partitions are read.
const PLAN_SETTINGS: &[([usize; 2], &str)] = &[
    ([15, 30], PARALLEL),
    ([15, 15], "SET parallel_leader_participation = off"),
    ([8, 30], "SET max_parallel_workers = 0"),
    ([25, 25], "SET work_mem = '64kB'; SET hash_mem_multiplier = 1"),
    ([35, 35], "SET enable_nestloop = off; SET enable_mergejoin = off"),
    ([0, 50], "SET enable_partitionwise_aggregate = on; SET enable_partitionwise_join = on"),
    ([10, 10], "SET enable_material = off; SET enable_memoize = off"),
    ([3, 3], "SET enable_hashagg = off"),
    ([85, 85], "SET ao.small_input_rows = 0"),
    ([3, 3], "SET ao.enable_vectorization = off"),
];
const PARALLEL: &str = "SET max_parallel_workers_per_gather = 2";

/// The name of a case's cursor or prepared statement.
pub const HANDLE: &str = "handle";

#[derive(Clone, Default)]
pub struct Statement {
    pub sql: String,
    pub is_ordered: bool,
    /// Whether its last column is a float whose last digits depend on the order of the rows.
    pub has_inexact_output: bool,
}

impl Statement {
    pub fn unordered(sql: String) -> Self {
        Self { sql, ..Self::default() }
    }

    pub fn ordered(sql: String) -> Self {
        Self { sql, is_ordered: true, ..Self::default() }
    }
}

#[derive(Clone)]
pub enum Step {
    Run(Statement),
    /// Binds a query to a named portal of the extended protocol, which later steps call `HANDLE`.
    Bind(String),
    /// Another transaction makes the `rival` change first, and commits once the statement waits for it or ends.
    Contend {
        rival: String,
        statement: Statement,
    },
    /// Two queries that differ only in a guess at hidden values. The answer lists the counters that tell them apart.
    Guess([String; 2]),
}

impl Step {
    pub fn unordered(sql: String) -> Self {
        Self::Run(Statement::unordered(sql))
    }

    pub fn ordered(sql: String) -> Self {
        Self::Run(Statement::ordered(sql))
    }

    pub fn statement(&self) -> Option<&Statement> {
        match self {
            Self::Run(statement) | Self::Contend { statement, .. } => Some(statement),
            Self::Bind(_) | Self::Guess(_) => None,
        }
    }

    fn script(&self) -> String {
        match self {
            Self::Run(statement) => statement.sql.clone(),
            Self::Bind(sql) => format!("/* as a portal of the extended protocol */ DECLARE {HANDLE} CURSOR FOR {sql}"),
            Self::Contend { rival, statement } => {
                format!("-- Another session has run this, and commits while the next waits: {rival}\n{}", statement.sql)
            }
            Self::Guess(queries) => queries.each_ref().map(|sql| format!("EXPLAIN ANALYZE {sql}")).join(";\n"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Case {
    /// What another session commits beforehand.
    pub fixtures: Vec<String>,
    /// Whether it runs on a new connection, which has not loaded the library.
    pub is_first_on_connection: bool,
    /// The methods differ only in their scans, so most cases run on `ao_column` alone.
    pub includes_ao_row: bool,
    /// The settings and views that begin the transaction.
    pub prelude: Vec<String>,
    /// Heap does without these, and so keeps to its plain serial plans.
    pub plan_settings: Vec<&'static str>,
    pub steps: Vec<Step>,
    pub ways_to_fail: usize,
    /// Whether a plan may skip the rows on which it would fail.
    pub may_avoid_failure: bool,
    /// Whether a plan may stop at `LIMIT` before it reaches the rows on which another plan fails.
    pub may_stop_before_failure: bool,
}

impl Case {
    pub fn generate(choices: Choices) -> (Case, Choices) {
        let mut generator = Generator::new(choices);
        let time_zone = generator.choices.pick(TIME_ZONES);
        generator.case.prelude.push(format!("SET timezone = '{time_zone}'"));
        generator.case.includes_ao_row = generator.choices.percent(25);
        let draws: Vec<usize> = PLAN_SETTINGS.iter().map(|_| generator.choices.below(100)).collect();
        let steps = generator.steps();
        let Generator { mut case, choices, reads_partitions, must_be_serial, .. } = generator;
        for (&(chances, setting), draw) in PLAN_SETTINGS.iter().zip(draws) {
            if draw >= 100 - chances[usize::from(reads_partitions)] && !(must_be_serial && setting == PARALLEL) {
                case.plan_settings.push(setting);
            }
        }
        (Case { steps, ..case }, choices)
    }

    pub fn beginning(&self, plan_settings: &[&str]) -> String {
        let prelude = self.prelude.iter().map(String::as_str);
        ["BEGIN"].into_iter().chain(plan_settings.iter().copied()).chain(prelude).collect::<Vec<_>>().join("; ")
    }

    pub fn script(&self) -> String {
        let mut lines = self.fixtures.clone();
        lines.extend(self.is_first_on_connection.then(|| "/* the rest is for a new connection */".into()));
        lines.push(self.beginning(&self.plan_settings));
        lines.extend(self.steps.iter().map(Step::script));
        lines.join(";\n") + ";\nROLLBACK;"
    }
}

impl Generator {
    fn steps(&mut self) -> Vec<Step> {
        let kind = self.choices.below(200);
        self.case.is_first_on_connection = self.choices.percent(if (180..188).contains(&kind) { 30 } else { 1 });
        match kind {
            0..136 => {
                self.may_create_views = true;
                let hazard = self.choices.pick(&[Hazard::None, Hazard::None, Hazard::Errors]);
                vec![Step::Run(self.statement(hazard))]
            }
            136..140 => self.stored_rows(),
            140..150 => self.counted_calls(),
            150..160 => vec![Step::Run(self.ordered_set_operation())],
            160..172 => self.prepared(),
            172..180 => self.cursor_over_query(),
            180..186 => self.cursor_over_target(),
            186..188 => self.stop_early(),
            188..196 => self.change(),
            196..199 => self.guesses(),
            _ => self.wide_values(),
        }
    }

    fn counted_calls(&mut self) -> Vec<Step> {
        // Memoize does not see what is volatile inside a subquery.
        self.case.prelude.push("SET enable_memoize = off; SELECT setval('calls', 1)".into());
        vec![Step::Run(self.statement(Hazard::Calls)), Step::unordered("SELECT currval('calls')".into())]
    }

    /// One plan for two sets of arguments.
    fn prepared(&mut self) -> Vec<Step> {
        self.parameters = Some(Vec::new());
        let hazard = self.choices.pick(&[Hazard::None, Hazard::None, Hazard::None, Hazard::Errors]);
        let statement = self.statement(hazard);
        let parameters = self.parameters.take().unwrap_or_default();
        let mode = self.choices.pick(&["force_generic_plan", "force_generic_plan", "force_custom_plan"]);
        self.case.prelude.push(format!("SET plan_cache_mode = {mode}"));
        let enclose = |items: Vec<String>| if items.is_empty() { "".into() } else { format!("({})", items.join(", ")) };
        let types = enclose(parameters.iter().map(|column| column.sql_type().into()).collect());
        let mut steps = vec![Step::unordered(format!("PREPARE {HANDLE} {types} AS {}", statement.sql))];
        for _ in 0..2 {
            let arguments = enclose(parameters.iter().map(|column| column.constant(&mut self.choices)).collect());
            steps.push(Step::Run(Statement { sql: format!("EXECUTE {HANDLE} {arguments}"), ..statement }));
        }
        steps
    }
}
