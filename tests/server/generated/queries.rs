//! Random queries, each with one right answer.

use super::case::Statement;
use super::entries::INEXACT_AGGREGATES;
use super::expressions::{Generator, Hazard, Value};
use super::grammar::Type;
use super::sources::Source;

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
    pub fn statement(&mut self, hazard: Hazard) -> Statement {
        let shape = self.choices.below(10);
        let is_ordered = self.must_be_ordered || self.choices.percent(if shape < 4 { 60 } else { 30 });
        let mut source = match self.choices.below(20) {
            8..18 if shape == 4 => self.projection(1),
            14..16 if shape > 4 => self.set_operation(),
            16..18 if shape > 4 => self.table(&["hashed", "parted"]),
            0..18 => self.source(2),
            18 => self.correlated_lateral(hazard),
            _ => self.risky_view(),
        };
        // A filter's conditions may be tested in any order, and so any number of times.
        let filter_hazard = if hazard == Hazard::Errors && source.is_table { hazard } else { Hazard::None };
        let mut filter = self.with_hazard(filter_hazard, |this| this.filter(&source));
        if let Some((test, guarded)) = self.choices.percent(12).then(|| self.guard(&source.scope)).flatten() {
            filter += &format!(" {} {test}", if filter.is_empty() { "WHERE" } else { "AND" });
            // A scan tests a subquery last, since it costs the most.
            if let Some(value) =
                (source.is_table && self.choices.percent(40)).then(|| self.scalar_subquery(&guarded)).flatten()
            {
                filter += &format!(" AND {}", self.simple_condition(&[value]));
            }
            source.scope = guarded;
        }
        self.case.may_avoid_failure = self.case.ways_to_fail > 0 || is_ordered;
        self.case.may_stop_before_failure |= shape >= 4;

        self.hazard = hazard;
        let mut select = match shape {
            0..4 => self.rows(&source, &filter),
            4 => self.distinct(&source, &filter),
            _ => self.groups(&source, &filter),
        };
        let order = if is_ordered { self.order(&mut select) } else { String::new() };
        let has_inexact_output = shape > 4 && !is_ordered && self.choices.percent(15);
        if has_inexact_output {
            let template = &self.choices.pick(&INEXACT_AGGREGATES).0;
            select.outputs.push(Value::new(self.fill(template, &source.scope, Type::Float, 0), Type::Float));
        }
        Statement {
            sql: format!("SELECT {} {}{order}", list(&select.outputs), select.body),
            is_ordered,
            has_inexact_output,
        }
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
        let sortable = self.safely(|this| this.several(1, 2, |this| this.any_value(&source.scope)));
        Select { outputs, body: format!("FROM {}{filter}", source.sql), sortable, identity: source.identity.clone() }
    }

    fn distinct(&mut self, source: &Source, filter: &str) -> Select {
        let count = 1 + self.choices.below(3);
        let values = self.keys(source, count);
        let mut body = format!("FROM {}{filter}", source.sql);
        // Before 18, PostgreSQL takes a key that reads no column to be the same in all sets.
        if values.iter().all(|value| source.scope.iter().any(|column| value.sql.contains(&column.sql))) {
            body += &self.grouping_sets(&values, &source.scope, &body, 65).unwrap_or_default();
        }
        let inner = self.derived(&format!("SELECT DISTINCT {} {body}", list(&values)), &values);
        let outputs = inner.scope.iter().map(Value::canonical).collect();
        Select { outputs, body: format!("FROM {}", inner.sql), sortable: inner.scope.clone(), identity: inner.scope }
    }

    fn keys(&mut self, source: &Source, count: usize) -> Vec<Value> {
        // The columns of a narrow subquery may turn out to be constants, or each other.
        if count > 0 && source.scope.len() <= 4 && self.choices.percent(70) {
            return source.scope.clone();
        }
        // A plan may compute a key again above the groups.
        let hazard = if self.hazard == Hazard::Calls { Hazard::None } else { self.hazard };
        let mut keys =
            self.with_hazard(hazard, |this| this.several(count, count, |this| this.any_value(&source.scope)));
        if let (Some(first), Some(key)) = (keys.first_mut(), &source.partition_key)
            && self.choices.percent(50)
        {
            first.clone_from(key);
        }
        keys
    }

    /// A `GROUP BY` clause that has each key in some set.
    fn grouping_sets(&mut self, keys: &[Value], scope: &[Value], body: &str, chance: usize) -> Option<String> {
        // The plan decides how many passes the sets take, and each evaluates the aggregates' arguments again.
        let counts_calls = self.hazard == Hazard::Calls;
        if keys.is_empty() || counts_calls || !suit_grouping_sets(keys, scope, body) || !self.choices.percent(chance) {
            return None;
        }
        let sets = self.choices.pick(&[
            "ROLLUP (#)",
            "CUBE (#)",
            "CUBE (#)",
            "GROUPING SETS (#)",
            "GROUPING SETS (#)",
            "GROUPING SETS ((#), (), ())",
            "GROUPING SETS ((#), (?))",
            "DISTINCT ROLLUP (#), ROLLUP (?)",
        ]);
        let (before, after) = sets.split_once('#')?;
        Some(format!(" GROUP BY {before}{}{}", list(keys), after.replace('?', &self.choices.pick(keys).sql)))
    }

    pub fn groups(&mut self, source: &Source, filter: &str) -> Select {
        let count = self.choices.pick(&[0, 0, 1, 1, 1, 1, 2, 2, 3]);
        let mut keys = self.keys(source, count);
        let mut body = format!("FROM {}{filter}", source.sql);
        if let Some(sets) = self.grouping_sets(&keys, &source.scope, &body, 20) {
            body += &sets;
            keys.push(Value::new(format!("GROUPING({})", list(&keys)), Type::Small));
        } else if count > 0 {
            body += &format!(" GROUP BY {}", list(&keys));
        }

        let aggregates = self.several(1, 4, |this| this.aggregate(&source.scope));
        if self.choices.percent(20) {
            body += &format!(" HAVING {}", self.safely(|this| this.condition(&aggregates)));
        }
        let mut outputs: Vec<Value> = keys.iter().map(Value::canonical).chain(aggregates.iter().cloned()).collect();
        if self.choices.percent(15) {
            outputs.push(self.any_value(&aggregates));
        }
        let results = [&keys[..], &aggregates].concat();
        if self.hazard == Hazard::None && self.choices.percent(if source.partition_key.is_some() { 40 } else { 10 }) {
            let key = self.choices.pick(&[&results[0], &results[0], &results[results.len() - 1]]).clone();
            let function = self.choices.pick(&["rank()", "dense_rank()", "count(*)"]);
            outputs.push(Value::new(format!("({function} OVER (ORDER BY {}))", self.directed(&[key])), Type::Int));
        }
        let sortable = self.several(1, 2, |this| this.choices.pick(&results));
        Select { outputs, body, sortable, identity: keys }
    }

    /// Ties are either broken, or made harmless by returning nothing but the sort keys.
    pub fn order(&mut self, select: &mut Select) -> String {
        let mut keys = select.sortable.clone();
        if self.choices.percent(15) && !select.identity.is_empty() && self.case.ways_to_fail == 0 {
            select.outputs = keys.iter().map(Value::canonical).collect();
        } else {
            keys.extend(select.identity.iter().cloned());
        }
        format!(" ORDER BY {}{}", self.directed(&keys), self.limit())
    }

    pub fn limit(&mut self) -> &'static str {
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
        // Plans differ in how many rows they compute before they stop.
        if self.hazard == Hazard::Calls { "" } else { self.choices.pick(&limits) }
    }

    pub fn directed(&mut self, keys: &[Value]) -> String {
        let directions = ["", " DESC", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let keys: Vec<_> = keys.iter().map(|key| format!("{}{}", key.sql, self.choices.pick(&directions))).collect();
        keys.join(", ")
    }

    pub fn filter(&mut self, source: &Source) -> String {
        let count = self.choices.pick(&[0, 0, 1, 1, 1, 2, 2, 3]);
        let mut conditions: Vec<String> = (0..count).map(|_| self.condition(&source.scope)).collect();
        if self.aliases < 4 && self.case.ways_to_fail == 0 && self.choices.percent(15) {
            conditions.push(self.safely(|this| this.subquery_condition(source)));
        }
        // These keep a scan from running on batches.
        if let Some(alias) = source
            .stored_alias
            .as_ref()
            .filter(|_| self.choices.percent(if source.partition_key.is_some() { 30 } else { 6 }))
        {
            let conditions_on_tuples =
                ["#.xmin::text <> '0'", "num_nulls(#) = 0", "#.ctid IS NOT NULL", "#.tableoid <> 0"];
            conditions.push(self.choices.pick(&conditions_on_tuples).replace('#', alias));
        }
        if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) }
    }

    pub fn comparable_pair(&mut self, left: &[Value], right: &[Value]) -> (String, String) {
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
