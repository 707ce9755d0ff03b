//! Random queries, each with one right answer.

use super::choices::Choices;
use super::data::COLUMNS;
use super::expressions::{Generator, Value};
use super::grammar::{INEXACT_AGGREGATES, Type};

/// Settings that change the answer, so heap gets them too.
const TIME_ZONES: &[&str] = &["UTC", "UTC", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"];
/// Settings that change only the plan, each with its chance in percent.
const PLAN_SETTINGS: &[(usize, &str)] = &[
    (15, "SET max_parallel_workers_per_gather = 2"),
    (15, "SET parallel_leader_participation = off"),
    (8, "SET max_parallel_workers = 0"),
    (25, "SET work_mem = '64kB'; SET hash_mem_multiplier = 1"),
    (40, "SET enable_nestloop = off; SET enable_mergejoin = off"),
    (10, "SET enable_partitionwise_aggregate = on; SET enable_partitionwise_join = on"),
    (10, "SET enable_material = off; SET enable_memoize = off"),
    (3, "SET ao.enable_vectorization = off"),
];
const RESET: &str = "SET max_parallel_workers_per_gather = 0; RESET parallel_leader_participation; \
    RESET max_parallel_workers; RESET work_mem; RESET hash_mem_multiplier; RESET enable_nestloop; RESET enable_mergejoin; \
    RESET enable_partitionwise_aggregate; RESET enable_partitionwise_join; RESET enable_material; RESET enable_memoize; \
    RESET ao.enable_vectorization";

/// Few rows of one table match a row of another on these, even between large tables.
const SELECTIVE_KEYS: &[(&str, &str)] = &[
    ("#.id", "#.id"),
    ("#.k", "#.id"),
    ("#.i2", "#.id::bigint"),
    ("#.n", "#.id::numeric"),
    ("#.v", "#.id::text"),
    ("#.q", "#.id::real"),
    ("#.id + 1", "#.id * 2"),
];

pub struct Query {
    pub sql: String,
    pub time_zone: &'static str,
    pub plan_settings: Vec<&'static str>,
    pub is_ordered: bool,
    /// Whether its last column is a float whose last digits depend on the order of the rows.
    pub has_inexact_output: bool,
    pub ways_to_fail: usize,
    pub may_avoid_failure: bool,
}

impl Query {
    pub fn generate(choices: Choices) -> (Query, Choices) {
        let mut generator = Generator::new(choices);
        let time_zone = generator.choices.pick(TIME_ZONES);
        let chosen = PLAN_SETTINGS.iter().filter(|(chance, _)| generator.choices.percent(*chance));
        let plan_settings = chosen.map(|&(_, setting)| setting).collect();
        let (sql, is_ordered, has_inexact_output) = generator.statement();
        let Generator { choices, ways_to_fail, may_avoid_failure, .. } = generator;
        (
            Query { sql, time_zone, plan_settings, is_ordered, has_inexact_output, ways_to_fail, may_avoid_failure },
            choices,
        )
    }

    /// Heap keeps to its plain serial plans.
    pub fn settings(&self, for_heap: bool) -> String {
        let plan_settings = if for_heap { "".into() } else { self.plan_settings.join("; ") };
        format!("{RESET}; SET timezone = '{}'; {plan_settings}", self.time_zone)
    }
}

/// What `FROM` provides.
#[derive(Clone)]
struct Source {
    sql: String,
    scope: Vec<Value>,
    /// Rows that agree in these are the same in all else.
    identity: Vec<Value>,
    /// Whether it is cheap to do something for each of its rows.
    is_small: bool,
    is_table: bool,
}

/// A `SELECT` without its `ORDER BY`.
struct Select {
    outputs: Vec<Value>,
    /// From `FROM` on.
    body: String,
    sortable: Vec<Value>,
    identity: Vec<Value>,
}

fn list(values: &[Value]) -> String {
    values.iter().map(|value| value.sql.as_str()).collect::<Vec<_>>().join(", ")
}

/// Whether PostgreSQL's own answer can be trusted if `keys` are those of grouping sets, over `FROM` and `WHERE` in `body`.
fn suit_grouping_sets(keys: &[Value], scope: &[Value], body: &str) -> bool {
    // Before 18, it computes such a key again above the groups, from a leftover row. The one is lost under the COLLATE
    // that makes it canonical, and the other's subquery is planned anew wherever it is written.
    let is_recomputed = |key: &Value| key.kind == Type::Folded && key.column.is_none() || key.sql.contains("SELECT");
    // It sorts by only one of two keys that folding or a condition shows to be equal, though a set may null either.
    let several_keys = |test: &dyn Fn(&str) -> bool| keys.iter().filter(|key| test(&key.sql)).count() > 1;
    let may_be_equal = several_keys(&|key| body.contains(key))
        || scope.iter().any(|column| several_keys(&|key| key.contains(&column.sql)));
    !may_be_equal && !keys.iter().any(is_recomputed)
}

impl Generator {
    /// The text, whether it is ordered, and whether its last column is inexact.
    fn statement(&mut self) -> (String, bool, bool) {
        let shape = self.choices.below(10);
        let is_ordered = self.choices.percent(if shape < 4 { 60 } else { 30 });
        let may_fail = self.choices.percent(30);
        let source = self.source(2);
        let filter = self.allowing_failure(may_fail && source.is_table, |this| this.filter(&source));
        self.may_avoid_failure = self.ways_to_fail > 0 || is_ordered;

        self.may_fail = may_fail;
        let mut select = match shape {
            0..4 => self.rows(&source, &filter),
            4 => self.distinct(&source, &filter),
            _ => self.groups(&source, &filter),
        };
        let order = if is_ordered { self.order(&mut select) } else { String::new() };
        let is_inexact = shape > 4 && !is_ordered && self.choices.percent(15);
        if is_inexact {
            let template = self.choices.pick(INEXACT_AGGREGATES);
            select.outputs.push(Value::new(self.fill(template, &source.scope, Type::Float, 0), Type::Float));
        }
        (format!("SELECT {} {}{order}", list(&select.outputs), select.body), is_ordered, is_inexact)
    }

    fn several(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Vec<Value> {
        (0..least + self.choices.below(most - least + 1)).map(|_| make(self)).collect()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("r{}", self.aliases)
    }

    fn rows(&mut self, source: &Source, filter: &str) -> Select {
        let outputs = self.several(1, 4, |this| this.any_value(&source.scope));
        let sortable = self.allowing_failure(false, |this| this.several(1, 2, |this| this.any_value(&source.scope)));
        Select { outputs, body: format!("FROM {}{filter}", source.sql), sortable, identity: source.identity.clone() }
    }

    fn distinct(&mut self, source: &Source, filter: &str) -> Select {
        let values = self.several(1, 3, |this| this.any_value(&source.scope));
        let inner = self.derived(&format!("SELECT DISTINCT {} FROM {}{filter}", list(&values), source.sql), &values);
        let outputs = inner.scope.iter().map(Value::canonical).collect();
        Select { outputs, body: format!("FROM {}", inner.sql), sortable: inner.scope.clone(), identity: inner.scope }
    }

    fn groups(&mut self, source: &Source, filter: &str) -> Select {
        let count = self.choices.pick(&[0, 0, 1, 1, 1, 1, 2, 2, 3]);
        let mut keys = self.several(count, count, |this| this.any_value(&source.scope));
        let mut body = format!("FROM {}{filter}", source.sql);
        if count > 0 && suit_grouping_sets(&keys, &source.scope, &body) && self.choices.percent(20) {
            let sets =
                self.choices.pick(&["ROLLUP (#)", "CUBE (#)", "GROUPING SETS (#)", "GROUPING SETS ((#), (), ())"]);
            body += &format!(" GROUP BY {}", sets.replace('#', &list(&keys)));
            keys.push(Value::new(format!("GROUPING({})", list(&keys)), Type::Small));
        } else if count > 0 {
            body += &format!(" GROUP BY {}", list(&keys));
        }

        let aggregates = self.several(1, 4, |this| this.aggregate(&source.scope));
        if self.choices.percent(20) {
            body += &format!(" HAVING {}", self.allowing_failure(false, |this| this.condition(&aggregates)));
        }
        let mut outputs: Vec<Value> = keys.iter().map(Value::canonical).chain(aggregates.iter().cloned()).collect();
        if self.choices.percent(15) {
            outputs.push(self.any_value(&aggregates));
        }
        let sortable = self.several(1, 2, |this| this.choices.pick(&[&aggregates[..], &keys].concat()));
        Select { outputs, body, sortable, identity: keys }
    }

    /// Ties are either broken, or made harmless by returning nothing but the sort keys.
    fn order(&mut self, select: &mut Select) -> String {
        let mut keys = select.sortable.clone();
        if self.choices.percent(15) && !select.identity.is_empty() && self.ways_to_fail == 0 {
            select.outputs = keys.iter().map(Value::canonical).collect();
        } else {
            keys.extend(select.identity.iter().cloned());
        }
        let directions = ["", " DESC", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let keys: Vec<String> =
            keys.iter().map(|key| format!("{}{}", key.sql, self.choices.pick(&directions))).collect();
        let limits = [
            " LIMIT 10",
            " LIMIT 1",
            " LIMIT 5 OFFSET 3",
            " LIMIT 100",
            " LIMIT (SELECT 7)",
            " LIMIT 2100",
            " LIMIT 0",
            "",
        ];
        format!(" ORDER BY {}{}", keys.join(", "), self.choices.pick(&limits))
    }

    fn filter(&mut self, source: &Source) -> String {
        let count = self.choices.pick(&[0, 0, 1, 1, 1, 2, 2, 3]);
        let mut conditions: Vec<String> = (0..count).map(|_| self.condition(&source.scope)).collect();
        if self.aliases < 4 && self.ways_to_fail == 0 && self.choices.percent(15) {
            conditions.push(self.allowing_failure(false, |this| this.subquery_condition(source)));
        }
        if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) }
    }

    fn subquery_condition(&mut self, outer: &Source) -> String {
        let inner = self.table(if outer.is_small {
            &["small", "medium", "parted", "empty"]
        } else {
            &["small", "on_heap", "empty"]
        });
        let mut conditions = vec![self.equality(&outer.scope, &inner.scope)];
        if self.choices.percent(40) {
            conditions.push(self.condition(&inner.scope));
        }
        if self.choices.percent(25) {
            conditions.push(self.condition(&[&outer.scope[..], &inner.scope].concat()));
        }
        let correlated = format!("FROM {} WHERE {}", inner.sql, conditions.join(" AND "));
        let negation = self.choices.pick(&["", "NOT "]);
        match self.choices.below(4) {
            0 => format!("{negation}EXISTS (SELECT {correlated})"),
            1 => {
                let (left, right) = self.comparable_pair(&outer.scope, &inner.scope);
                format!("{left} {negation}IN (SELECT {right} FROM {}{})", inner.sql, self.filter(&inner))
            }
            _ => {
                let aggregate = self.aggregate(&inner.scope);
                let left = self.expression(&outer.scope, aggregate.kind, 0);
                let operator = self.choices.pick(&["<", "=", ">=", "IS DISTINCT FROM"]);
                format!("{left} {operator} (SELECT {} {correlated})", aggregate.sql)
            }
        }
    }

    fn comparable_pair(&mut self, left: &[Value], right: &[Value]) -> (String, String) {
        let first = self.any_value(left);
        let second =
            self.column(right, first.kind).map_or_else(|| self.expression(right, first.kind, 0), |column| column.sql);
        (first.sql, second)
    }

    fn equality(&mut self, left: &[Value], right: &[Value]) -> String {
        let (left, right) = self.comparable_pair(left, right);
        format!("{left} = {right}")
    }

    fn source(&mut self, depth: usize) -> Source {
        match self.choices.below(if depth == 0 { 1 } else { 20 }) {
            0..11 => self.table(&[
                "medium", "medium", "medium", "medium", "large", "parted", "small", "medium", "large", "parted",
                "small", "empty",
            ]),
            11..16 => self.join(depth),
            16 => self.lateral(),
            17 => self.union(),
            _ => self.subquery(depth),
        }
    }

    fn table(&mut self, names: &[&str]) -> Source {
        let (name, alias) = (self.choices.pick(names), self.alias());
        self.like_table(format!("{name} {alias}"), &alias, matches!(name, "small" | "on_heap" | "empty"))
    }

    fn like_table(&mut self, sql: String, alias: &str, is_small: bool) -> Source {
        let id = Value::new(format!("{alias}.id"), Type::Int);
        let columns = COLUMNS.iter().map(|column| Value {
            sql: format!("{alias}.{}", column.name),
            kind: column.kind,
            column: Some(column),
        });
        Source { sql, scope: columns.chain([id.clone()]).collect(), identity: vec![id], is_small, is_table: true }
    }

    fn union(&mut self) -> Source {
        let [first, second] = [["medium", "parted"], ["small", "on_heap"]].map(|names| self.table(&names));
        let (alias, filter) = (self.alias(), self.filter(&first));
        let sql = format!(
            "(SELECT 1 AS arm, * FROM {}{filter} UNION ALL SELECT 2, * FROM {}) {alias}",
            first.sql, second.sql
        );
        let mut source = Source { is_table: false, ..self.like_table(sql, &alias, false) };
        source.identity.push(Value::new(format!("{alias}.arm"), Type::Small));
        source
    }

    fn join(&mut self, depth: usize) -> Source {
        let left = if self.choices.percent(30) { self.source(depth - 1) } else { self.source(0) };
        let kind = self.choices.pick(&["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        // A join on arbitrary columns may well be a cross product, so it is for a small table and a modest one.
        let is_arbitrary = left.is_table && !left.sql.starts_with("large") && self.choices.percent(50);
        let right = self.table(if is_arbitrary {
            &["small", "small", "small", "on_heap", "empty"]
        } else {
            &["medium", "small", "large", "parted", "on_heap"]
        });

        let mut conditions = Vec::new();
        if is_arbitrary {
            let column = self.any_column(&left.scope);
            let other = self.column(&right.scope, column.kind).expect("a table has every type");
            conditions.push(format!("{} = {}", column.sql, other.sql));
        } else {
            let alias = |source: &Source| source.scope[0].sql.split('.').next().unwrap().to_owned();
            let (left_key, right_key) = self.choices.pick(SELECTIVE_KEYS);
            let left_key = match left.scope[0].column {
                Some(_) if left.scope.len() > COLUMNS.len() => left_key.replace('#', &alias(&left)),
                _ => format!("(hashtext({}::text COLLATE \"C\") & 63)", left.scope[0].canonical().sql),
            };
            let right_key = if left_key.starts_with('(') { "#.id" } else { right_key };
            conditions.push(format!("{left_key} = {}", right_key.replace('#', &alias(&right))));
        }
        let scope = [&left.scope[..], &right.scope].concat();
        if self.choices.percent(25) {
            conditions.push(self.equality(&left.scope, &right.scope));
        }
        if self.choices.percent(35) {
            conditions.push(self.condition(&scope));
        }
        let sql = format!("{} {kind} {} ON {}", left.sql, right.sql, conditions.join(" AND "));
        let identity = [left.identity, right.identity].concat();
        Source { sql, scope, identity, is_small: false, is_table: false }
    }

    /// A subquery that runs again for each of a few rows.
    fn lateral(&mut self) -> Source {
        let alias = self.alias();
        let step = Value::new(format!("{alias}.step"), Type::Small);
        let source = if self.choices.percent(40) { self.join(1) } else { self.source(0) };
        let operand = self.expression(&source.scope, Type::Small, 0);
        let filter = format!(" WHERE {operand} {} {}", self.choices.pick(&["=", ">", "<>"]), step.sql);
        let inner = self.nested(&source, &filter);
        Source {
            sql: format!("generate_series(0, 2) {alias} (step) CROSS JOIN LATERAL {}", inner.sql),
            scope: [inner.scope, vec![step.clone()]].concat(),
            identity: [inner.identity, vec![step]].concat(),
            ..inner
        }
    }

    fn subquery(&mut self, depth: usize) -> Source {
        let source = self.source(depth - 1);
        let filter = self.filter(&source);
        self.nested(&source, &filter)
    }

    /// Groups or top rows, as a subquery in `FROM`.
    fn nested(&mut self, source: &Source, filter: &str) -> Source {
        let is_grouped = self.choices.percent(70);
        let mut select = if is_grouped { self.groups(source, filter) } else { self.rows(source, filter) };
        let order = if !is_grouped || self.choices.percent(20) { self.order(&mut select) } else { String::new() };
        let mut sql = format!("SELECT {} {}{order}", list(&select.outputs), select.body);
        if self.choices.percent(15) {
            sql = format!("WITH kept AS MATERIALIZED ({sql}) TABLE kept");
        }
        self.derived(&sql, &select.outputs)
    }

    fn derived(&mut self, sql: &str, outputs: &[Value]) -> Source {
        let alias = self.alias();
        let names: Vec<String> = (0..outputs.len()).map(|at| format!("c{at}")).collect();
        let rename = |(name, output): (&String, &Value)| Value { sql: format!("{alias}.{name}"), ..output.clone() };
        let scope: Vec<Value> = names.iter().zip(outputs).map(rename).collect();
        // Its rows may be equal yet print differently, so their text settles their order.
        let identity =
            scope.iter().map(|value| Value::new(format!("({}::text COLLATE \"C\")", value.sql), Type::Text)).collect();
        Source {
            sql: format!("({sql}) {alias} ({})", names.join(", ")),
            scope,
            identity,
            is_small: false,
            is_table: false,
        }
    }
}
