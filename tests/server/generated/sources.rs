//! Random `FROM` clauses.

use super::data::COLUMNS;
use super::expressions::{Generator, Value};
use super::grammar::Type;
use super::queries::list;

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

/// What `FROM` provides.
#[derive(Clone)]
pub struct Source {
    pub sql: String,
    pub scope: Vec<Value>,
    /// Rows that agree in these are the same in all else.
    pub identity: Vec<Value>,
    /// Whether it is cheap to do something for each of its rows.
    pub is_small: bool,
    pub is_table: bool,
}

impl Generator {
    pub fn source(&mut self, depth: usize) -> Source {
        match self.choices.below(if depth == 0 { 1 } else { 25 }) {
            0..11 => self.table(&[
                "medium", "medium", "medium", "medium", "large", "parted", "small", "medium", "large", "parted",
                "small", "empty",
            ]),
            11..16 => self.join(depth),
            16 => self.lateral(),
            17 => self.union(),
            18..20 => self.subquery(depth),
            20..22 => self.windows(depth),
            22 => self.distinct_on(depth),
            23 => self.set_operation(),
            _ => self.shared_cte(),
        }
    }

    pub fn table(&mut self, names: &[&str]) -> Source {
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

    fn windows(&mut self, depth: usize) -> Source {
        let source = self.source(depth - 1);
        let keys = self.several(0, 2, |this| this.any_value(&source.scope));
        let mut outputs = self.several(1, 2, |this| this.any_value(&source.scope));
        for _ in 0..=self.choices.below(2) {
            let kept = keys.len().saturating_sub(self.choices.pick(&[0, 0, 0, 1]));
            let partition = if kept == 0 { String::new() } else { format!("PARTITION BY {}", list(&keys[..kept])) };
            let (key, value) = (self.any_value(&source.scope), self.any_value(&source.scope));
            let tied = format!("{partition} ORDER BY {}", self.directed(std::slice::from_ref(&key)));
            let untied = format!("{partition} ORDER BY {}", self.directed(&[&[key], &source.identity[..]].concat()));
            outputs.push(match self.choices.below(5) {
                0 => Value::new(format!("count({}) OVER ({partition})", value.sql), Type::Int),
                1 => Value::new(format!("dense_rank() OVER ({tied})"), Type::Int),
                2 => Value::new(format!("count(*) OVER ({tied})"), Type::Int),
                3 => Value::new(format!("row_number() OVER ({untied})"), Type::Int),
                _ => Value::new(format!("lag({}) OVER ({untied})", value.sql), value.kind),
            });
        }
        let filter = self.filter(&source);
        self.derived(&format!("SELECT {} FROM {}{filter}", list(&outputs), source.sql), &outputs)
    }

    fn distinct_on(&mut self, depth: usize) -> Source {
        let source = self.source(depth - 1);
        let [keys, outputs] = [(); 2].map(|()| self.several(1, 2, |this| this.any_value(&source.scope)));
        let order = self.directed(&[&keys[..], &source.identity].concat());
        let sql =
            format!("SELECT DISTINCT ON ({}) {} FROM {} ORDER BY {order}", list(&keys), list(&outputs), source.sql);
        self.derived(&sql, &outputs)
    }

    fn set_operation(&mut self) -> Source {
        let alias = self.alias();
        let template = self.like_table(String::new(), &alias, false);
        let values = self.several(1, 2, |this| this.any_value(&template.scope));
        let mut sql = String::new();
        for operand in 0..self.choices.pick(&[2, 2, 3]) {
            let operator = self.choices.pick(&["UNION", "UNION", "INTERSECT", "EXCEPT", "UNION ALL", "EXCEPT ALL"]);
            let (table, filter) =
                (self.choices.pick(&["medium", "large", "parted", "on_heap"]), self.filter(&template));
            let operator = if operand == 0 { "" } else { operator };
            sql += &format!(" {operator} SELECT {} FROM {table} {alias}{filter}", list(&values));
        }
        let rows = self.derived(&sql, &values);
        let outputs: Vec<_> = rows.scope.iter().map(Value::canonical).collect();
        self.derived(&format!("SELECT {} FROM {}", list(&outputs), rows.sql), &outputs)
    }

    fn shared_cte(&mut self) -> Source {
        let table = self.source(0);
        let (alias, filter) = (self.alias(), self.filter(&table));
        let sql = format!(
            "(WITH twice AS (SELECT * FROM {}{filter}) SELECT a.* FROM twice a JOIN twice b ON b.id = a.k) {alias}",
            table.sql
        );
        Source { is_table: false, ..self.like_table(sql, &alias, false) }
    }

    pub fn derived(&mut self, sql: &str, outputs: &[Value]) -> Source {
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
