//! Random queries, each with one right answer.

use super::choices::Choices;
use super::expressions::{Generator, Value};
use super::grammar::{INEXACT_AGGREGATES, Type};
use super::sources::Source;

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
    (85, "SET ao.small_input_rows = 0"),
    (3, "SET ao.enable_vectorization = off"),
];
const RESET: &str = "SET max_parallel_workers_per_gather = 0; RESET parallel_leader_participation; \
    RESET max_parallel_workers; RESET work_mem; RESET hash_mem_multiplier; RESET enable_nestloop; RESET enable_mergejoin; \
    RESET enable_partitionwise_aggregate; RESET enable_partitionwise_join; RESET enable_material; RESET enable_memoize; \
    RESET ao.small_input_rows; RESET ao.enable_vectorization";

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

/// A `SELECT` without its `ORDER BY`.
pub struct Select {
    pub outputs: Vec<Value>,
    /// From `FROM` on.
    pub body: String,
    sortable: Vec<Value>,
    identity: Vec<Value>,
}

pub fn list(values: &[Value]) -> String {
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

    pub fn several(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Vec<Value> {
        (0..least + self.choices.below(most - least + 1)).map(|_| make(self)).collect()
    }

    pub fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("r{}", self.aliases)
    }

    pub fn rows(&mut self, source: &Source, filter: &str) -> Select {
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

    pub fn groups(&mut self, source: &Source, filter: &str) -> Select {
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
    pub fn order(&mut self, select: &mut Select) -> String {
        let mut keys = select.sortable.clone();
        if self.choices.percent(15) && !select.identity.is_empty() && self.ways_to_fail == 0 {
            select.outputs = keys.iter().map(Value::canonical).collect();
        } else {
            keys.extend(select.identity.iter().cloned());
        }
        let keys = self.directed(&keys);
        let limits = [
            " LIMIT 10",
            " LIMIT 1",
            " LIMIT 5 OFFSET 3",
            " LIMIT 100",
            " LIMIT (SELECT 7)",
            " LIMIT 2100",
            " LIMIT 0",
            "",
            "",
        ];
        format!(" ORDER BY {}{}", keys, self.choices.pick(&limits))
    }

    pub fn directed(&mut self, keys: &[Value]) -> String {
        let directions = ["", " DESC", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let keys: Vec<_> = keys.iter().map(|key| format!("{}{}", key.sql, self.choices.pick(&directions))).collect();
        keys.join(", ")
    }

    pub fn filter(&mut self, source: &Source) -> String {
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

    pub fn equality(&mut self, left: &[Value], right: &[Value]) -> String {
        let (left, right) = self.comparable_pair(left, right);
        format!("{left} = {right}")
    }
}
