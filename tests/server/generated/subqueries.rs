//! Subqueries that are tied to the rows of an outer query: as values, as conditions and after `LATERAL`.

use super::expressions::{Generator, Hazard, Value};
use super::grammar::Type;
use super::queries::list;
use super::sources::Source;

/// Heap reads these once for each outer row.
const INNER_TABLES: &[&str] = &["small", "small", "small", "small", "on_heap", "empty"];
pub const MOST_CORRELATED: usize = 2;

/// `FROM` and `WHERE` of a correlated subquery.
struct Correlated {
    body: String,
    scope: Vec<Value>,
    has_one_row_at_most: bool,
}

impl Generator {
    pub fn scalar_subquery(&mut self, outer: &[Value]) -> Option<Value> {
        // An aggregate that moved into a subquery could become that subquery's own.
        if self.correlated >= MOST_CORRELATED || !outer.iter().any(Value::is_reference) {
            return None;
        }
        self.correlated += 1;
        let form = self.choices.below(8);
        if form == 7 {
            let (value, condition) = (self.any_value(outer), self.condition(outer));
            let reference = outer.iter().rfind(|value| value.is_reference())?;
            let sql = format!("(SELECT {} WHERE {condition} OR {} IS NULL)", value.sql, reference.sql);
            return Some(Value::new(sql, value.kind));
        }
        let inner = self.correlate(outer);
        let (value, order) = match form {
            0..5 => (self.over_aggregates(&inner.scope), String::new()),
            _ if inner.has_one_row_at_most => (self.any_value(&inner.scope), String::new()),
            5 if self.hazard == Hazard::Errors => {
                self.case.ways_to_fail += 1;
                (self.any_column(&inner.scope), String::new())
            }
            _ => {
                let id = inner.scope.last()?;
                let first = self.any_column(&inner.scope[..inner.scope.len() - 1]).sql;
                let first = self.choices.pick(&["", "#, ", "# DESC, ", "# NULLS FIRST, "]).replace('#', &first);
                let direction = self.choices.pick(&["", " DESC"]);
                let order = format!(" ORDER BY {first}{}{direction} LIMIT 1", id.sql);
                (self.safely(|this| this.any_value(&inner.scope)), order)
            }
        };
        Some(Value {
            sql: format!("(SELECT {} {}{order})", value.sql, inner.body),
            column: None,
            stand_in: None,
            ..value
        })
    }

    fn correlate(&mut self, outer: &[Value]) -> Correlated {
        let mut inner = self.table(INNER_TABLES);
        let id = inner.scope.last_mut().expect("a table has an id");
        let by_id =
            self.promised(outer, 80).or_else(|| self.column(outer, Type::Int).filter(|_| self.choices.percent(40)));
        let mut conditions = match &by_id {
            Some(key) => {
                id.promise.clone_from(&key.promise);
                vec![format!(
                    "{} = {}",
                    id.sql,
                    key.stand_in.as_ref().filter(|_| key.promise.is_some()).unwrap_or(&key.sql)
                )]
            }
            None => {
                let references: Vec<Value> = outer.iter().filter(|value| value.is_reference()).cloned().collect();
                let key = self.any_column(&references);
                vec![self.tie(&inner.scope, &key, &references)]
            }
        };
        while by_id.is_none() && conditions.len() < 3 && self.choices.percent(40) {
            let references: Vec<Value> = outer.iter().filter(|value| value.is_reference()).cloned().collect();
            let limit = self.any_column(&references);
            let bounded = self.column_to_compare(&inner.scope, limit.kind);
            conditions.push(format!("{} {} {}", bounded.sql, self.choices.pick(&["<", "<=", ">", ">="]), limit.sql));
        }
        if self.choices.percent(25) {
            let unpromised = &inner.scope[..inner.scope.len() - 1];
            conditions.push(self.safely(|this| this.condition(unpromised)));
        }
        let body = format!("FROM {} WHERE {}", inner.sql, conditions.join(" AND "));
        Correlated { body, scope: inner.scope, has_one_row_at_most: by_id.is_some() }
    }

    /// One of a table's columns. Dates and timestamps compare across their types.
    pub fn column_to_compare(&mut self, table: &[Value], kind: Type) -> Value {
        const TIMES: [Type; 3] = [Type::Date, Type::Timestamp, Type::Zoned];
        let kind = if TIMES.contains(&kind) { self.choices.pick(&TIMES) } else { kind };
        self.column(table, kind).expect("a table has every type")
    }

    /// An equality between a table's column and `key`, in one of the ways that it is written. `others` are beside the key.
    pub fn tie(&mut self, table: &[Value], key: &Value, others: &[Value]) -> String {
        let (own, second) = (self.column_to_compare(table, key.kind).sql, self.column(others, key.kind));
        let (kind, key, second) = (key.kind, &key.sql, &second.as_ref().unwrap_or(key).sql);
        match self.choices.below(12) {
            0 | 1 => format!("{own} IS NOT DISTINCT FROM {key}"),
            2 => format!("({key} = {own} OR {own} IS NULL AND {key} IS NULL)"),
            3 => format!("({own} = {key} OR {second} = {})", self.column_to_compare(table, kind).sql),
            4 => format!("{own} IN ({key}, {second})"),
            5 if kind == Type::Int => self
                .column(others, Type::Array)
                .map_or_else(|| format!("{own} = {key}"), |array| format!("{own} = ANY ({})", array.sql)),
            _ => format!("{own} = {key}"),
        }
    }

    /// An aggregate, or something computed from aggregates.
    fn over_aggregates(&mut self, scope: &[Value]) -> Value {
        if let Some(id) = self.promised(scope, 70) {
            let highest = Value { promise: id.promise, ..Value::new(format!("max({})", id.sql), Type::Int) };
            let is_bare = highest.promise.as_ref().is_some_and(|promise| promise.is_secure) && self.choices.percent(60);
            return if is_bare { highest } else { Value::new(self.tripwire(&highest), Type::Small) };
        }
        let aggregates = self.several(1, 2, |this| this.aggregate(scope));
        let value = self.any_value(&aggregates);
        // With nothing but constants, the query would return rows in place of one group.
        if aggregates.iter().any(|aggregate| value.sql.contains(&aggregate.sql)) {
            value
        } else {
            aggregates[0].clone()
        }
    }

    /// A table, and for each of its rows a subquery that every plan runs.
    pub fn correlated_lateral(&mut self, hazard: Hazard) -> Source {
        let outer = self.table(&["medium", "small", "parted", "secured"]);
        self.correlated += 1;
        let inner = self.correlate(&outer.scope);
        let is_grouped = self.choices.percent(60);
        let outputs = self.with_hazard(hazard, |this| {
            this.several(1, 2, |this| {
                if is_grouped { this.over_aggregates(&inner.scope) } else { this.any_value(&inner.scope) }
            })
        });
        let fence = if is_grouped { "" } else { " OFFSET 0" };
        let sql = format!("SELECT {} {}{fence}", list(&outputs), inner.body);
        let lateral = self.without_views(|this| this.derived(&sql, &outputs));
        self.case.may_stop_before_failure |= hazard == Hazard::Errors;
        let join = self.choices.pick(&["JOIN", "LEFT JOIN"]);
        let sql = format!("{} {join} LATERAL {} ON true", outer.sql, lateral.sql);
        Source::new(sql, [outer.scope, lateral.scope].concat(), [outer.identity, lateral.identity].concat())
    }

    /// A subquery that runs again for each of a few rows.
    pub fn stepped_lateral(&mut self) -> Source {
        let alias = self.alias();
        let step = Value::new(format!("{alias}.step"), Type::Small);
        let source = if self.choices.percent(40) { self.join(1) } else { self.source(0) };
        let operand = self.expression(&source.scope, Type::Small, 0);
        let filter = format!(" WHERE {operand} {} {}", self.choices.pick(&["=", ">", "<>"]), step.sql);
        let inner = self.without_views(|this| this.nested(&source, &filter));
        Source {
            sql: format!("generate_series(0, 2) {alias} (step) CROSS JOIN LATERAL {}", inner.sql),
            scope: [inner.scope, vec![step.clone()]].concat(),
            identity: [inner.identity, vec![step]].concat(),
            ..inner
        }
    }

    pub fn subquery_condition(&mut self, outer: &Source) -> String {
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
        match self.choices.below(if self.correlated < MOST_CORRELATED { 4 } else { 2 }) {
            0 if self.choices.percent(25) => format!("CASE WHEN EXISTS (SELECT {correlated}) THEN {negation}true END"),
            0 => format!("{negation}EXISTS (SELECT {correlated})"),
            1 if self.choices.percent(50) => {
                let [(a, x), (b, y)] = [(); 2].map(|()| self.comparable_pair(&outer.scope, &inner.scope));
                let rows = format!("FROM {}{}", inner.sql, self.filter(&inner));
                let operator = self.choices.pick(&["<", "<=", ">", ">="]);
                match self.choices.pick(&["ANY", "ALL", "IN", "ROW"]) {
                    "IN" => format!("(({a}, {b}) {negation}IN (SELECT {x}, {y} {rows}) OR {a} IS NULL)"),
                    "ROW" => {
                        format!("{negation}EXISTS (SELECT FROM {} WHERE ({a}, {b}) {operator} ({x}, {y}))", inner.sql)
                    }
                    quantifier => format!("{negation}{a} {operator} {quantifier} (SELECT {x} {rows})"),
                }
            }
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
}
