//! Random `FROM` clauses.

use super::data::{COLUMNS, SHOWN};
use super::expressions::{Generator, Value};
use super::grammar::Type;
use super::queries::list;
use super::subqueries::MOST_CORRELATED;
use super::tripwires::Promise;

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
    /// Its alias, if it has system columns.
    pub stored_alias: Option<String>,
    pub partition_key: Option<Value>,
}

impl Source {
    pub fn new(sql: String, scope: Vec<Value>, identity: Vec<Value>) -> Self {
        Self { sql, scope, identity, is_small: false, is_table: false, stored_alias: None, partition_key: None }
    }

    /// Something that has a table's columns. The id comes last.
    pub fn like_table(sql: String, alias: &str) -> Self {
        let id = Value::new(format!("{alias}.id"), Type::Int);
        let columns = COLUMNS
            .iter()
            .map(|column| Value { column: Some(column), ..Value::new(column.reference(alias), column.kind) });
        Self::new(sql, columns.chain([id.clone()]).collect(), vec![id])
    }
}

impl Generator {
    pub fn source(&mut self, depth: usize) -> Source {
        match self.choices.below(if depth == 0 { 1 } else { 64 }) {
            0..22 => self.table(&[
                "medium", "medium", "medium", "medium", "large", "parted", "small", "medium", "large", "parted",
                "small", "empty", "hashed", "hashed", "secured", "secured", "barred", "bulky",
            ]),
            22..33 => self.join(depth),
            33..35 => self.stepped_lateral(),
            35..37 => self.union(),
            37..41 => self.subquery(depth),
            41..46 => self.windows(depth),
            46..48 => self.distinct_on(depth),
            48..53 => self.set_operation(),
            53..56 => self.shared_cte(),
            56..61 => self.projection(depth),
            61..63 if self.choices.percent(40) => self.unpivoted(),
            61..63 => self.elements(),
            _ if self.choices.percent(20) => self.long_chain(),
            _ => self.recodings(),
        }
    }

    pub fn table(&mut self, names: &[&str]) -> Source {
        let (name, alias) = (self.choices.pick(names), self.alias());
        let mut source = Source::like_table(format!("{name} {alias}"), &alias);
        let id = source.scope.len() - 1;
        match name {
            "secured" | "barred" => source.scope[id].promise = Some(Promise { test: SHOWN.into(), is_secure: true }),
            "parted" => source.partition_key = Some(source.scope[0].clone()),
            "hashed" => source.partition_key = Some(source.scope[id].clone()),
            _ => {}
        }
        self.reads_partitions |= source.partition_key.is_some();
        // A subquery for each of so many rows takes as long as fifty other cases.
        if name == "large" && !self.choices.percent(10) {
            self.correlated = MOST_CORRELATED;
        }
        let is_small = matches!(name, "small" | "on_heap" | "empty");
        Source { is_small, is_table: true, stored_alias: (name != "barred").then_some(alias), ..source }
    }

    /// A view with a column that fails for some rows, and so may be read only behind a guard.
    pub fn risky_view(&mut self) -> Source {
        let alias = self.alias();
        let mut source = Source::like_table(format!("risky {alias}"), &alias);
        source.scope.last_mut().expect("it has an id").stand_in = Some(format!("{alias}.checked"));
        source
    }

    /// A table, with a row for each element of its array.
    fn elements(&mut self) -> Source {
        let (table, alias) = (self.table(&["medium", "small", "parted", "secured"]), self.alias());
        let array = self.expression(&table.scope, Type::Array, 1);
        let [element, position] =
            ["element", "position::int"].map(|column| Value::new(format!("{alias}.{column}"), Type::Small));
        let sql = format!("{} CROSS JOIN unnest({array}) WITH ORDINALITY {alias} (element, position)", table.sql);
        Source::new(sql, [table.scope, vec![element]].concat(), [table.identity, vec![position]].concat())
    }

    /// A table, with a row for each of some lists of its values.
    fn unpivoted(&mut self) -> Source {
        let (table, alias) = (self.table(&["medium", "small", "parted", "secured"]), self.alias());
        let kind = self.any_column(&table.scope).kind;
        let list = |number: usize| format!("({number}, {})", self.expression(&table.scope, kind, number % 2));
        let lists = Vec::from_iter((1..=3).map(list)).join(", ");
        let [number, value] =
            [("number", Type::Small), ("value", kind)].map(|(name, kind)| Value::new(format!("{alias}.{name}"), kind));
        let sql = format!("{} CROSS JOIN LATERAL (VALUES {lists}) {alias} (number, value)", table.sql);
        Source::new(sql, [table.scope, vec![value]].concat(), [table.identity, vec![number]].concat())
    }

    fn union(&mut self) -> Source {
        let [first, second] = [["medium", "parted"], ["small", "on_heap"]].map(|names| self.table(&names));
        let (alias, filter) = (self.alias(), self.filter(&first));
        let sql = format!(
            "(SELECT 1 AS arm, * FROM {}{filter} UNION ALL SELECT 2, * FROM {}) {alias}",
            first.sql, second.sql
        );
        let mut source = Source::like_table(sql, &alias);
        source.identity.push(Value::new(format!("{alias}.arm"), Type::Small));
        source
    }

    pub fn join(&mut self, depth: usize) -> Source {
        let left = if self.choices.percent(30) { self.source(depth - 1) } else { self.source(0) };
        let kind = self.choices.pick(&["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        // A join on arbitrary columns may well be a cross product, so it is for a small table and a modest one.
        let is_arbitrary = left.is_table && !left.sql.starts_with("large") && self.choices.percent(50);
        let right = self.table(if is_arbitrary {
            &["small", "small", "small", "on_heap", "empty"]
        } else {
            &["medium", "small", "large", "parted", "on_heap", "hashed", "secured", "barred"]
        });

        let mut conditions = Vec::new();
        if is_arbitrary {
            let column = self.any_column(&left.scope);
            if kind == "FULL JOIN" {
                let other = self.column(&right.scope, column.kind).expect("a table has every type");
                conditions.push(format!("{} = {}", column.sql, other.sql));
            } else if self.choices.percent(10) {
                conditions.push(self.condition(&[&left.scope[..], &right.scope].concat()));
            } else if self.choices.percent(75) {
                conditions.push(self.tie(&right.scope, &column, &left.scope));
            } else {
                let [other, end] = [(); 2].map(|()| self.column_to_compare(&right.scope, column.kind));
                let [above, below] = [[">", ">="], ["<", "<="]].map(|operators| self.choices.pick(&operators));
                conditions.push(format!("{0} {above} {1} AND {0} {below} {2}", column.sql, other.sql, end.sql));
            }
        } else {
            let alias = |source: &Source| source.scope[0].sql.split('.').next().unwrap().to_owned();
            let (left_key, right_key) = self.choices.pick(SELECTIVE_KEYS);
            let left_key = match left.scope[0].column {
                Some(_) if left.scope.get(COLUMNS.len()).is_some_and(Value::is_id) => {
                    left_key.replace('#', &alias(&left))
                }
                _ => format!("(hashtext({}::text COLLATE \"C\") & 63)", left.scope[0].canonical().sql),
            };
            let right_key = if left_key.starts_with('(') { "#.id" } else { right_key };
            conditions.push(format!("{left_key} = {}", right_key.replace('#', &alias(&right))));
        }
        let mut scope = [&left.scope[..], &right.scope].concat();
        // A heap table's values keep their stored form through a join.
        if let Some(alias) = right.sql.strip_prefix("on_heap ") {
            let sizes = ["t", "url", "n", "bytes"].map(|name| format!("pg_column_size({alias}.{name})"));
            scope.extend(sizes.map(|sql| Value::new(sql, Type::Small)));
        }
        if self.choices.percent(25) {
            conditions.push(self.equality(&left.scope, &right.scope));
        }
        if self.choices.percent(35) {
            conditions.push(self.condition(&scope));
        }
        let sql = format!("{} {kind} {} ON {}", left.sql, right.sql, conditions.join(" AND "));
        let identity = [left.identity, right.identity].concat();
        Source { partition_key: left.partition_key, ..Source::new(sql, scope, identity) }
    }

    fn subquery(&mut self, depth: usize) -> Source {
        let source = self.source(depth - 1);
        let filter = self.filter(&source);
        self.nested(&source, &filter)
    }

    /// Groups or top rows, as a subquery in `FROM`.
    pub fn nested(&mut self, source: &Source, filter: &str) -> Source {
        let is_grouped = self.choices.percent(70);
        let mut select = if is_grouped { self.groups(source, filter) } else { self.rows(source, filter) };
        let order = if !is_grouped || self.choices.percent(20) { self.order(&mut select) } else { String::new() };
        let mut sql = format!("SELECT {} {}{order}", list(&select.outputs), select.body);
        if self.choices.percent(15) {
            sql = format!("WITH kept AS MATERIALIZED ({sql}) TABLE kept");
        }
        self.derived(&sql, &select.outputs)
    }

    fn distinct_on(&mut self, depth: usize) -> Source {
        let source = self.source(depth - 1);
        let [keys, outputs] = [(); 2].map(|()| self.several(1, 2, |this| this.any_value(&source.scope)));
        let order = self.directed(&[&keys[..], &source.identity].concat());
        let sql =
            format!("SELECT DISTINCT ON ({}) {} FROM {} ORDER BY {order}", list(&keys), list(&outputs), source.sql);
        self.derived(&sql, &outputs)
    }

    /// A subquery that the planner pulls up, so that its columns turn out to be expressions, constants or each other.
    pub fn projection(&mut self, depth: usize) -> Source {
        let source = if self.choices.percent(25) { self.table(&["secured", "barred"]) } else { self.source(depth - 1) };
        let mut outputs = self.several(1, 3, |this| this.any_value(&source.scope));
        let kind = outputs[0].kind;
        match self.choices.below(6) {
            _ if source.scope.iter().any(|value| value.promise.is_some()) => {
                outputs.extend(self.scalar_subquery(&source.scope));
            }
            0 => {}
            1 | 2 => outputs.push(Value::new(self.constant(Type::Small, None), Type::Small)),
            3 | 4 => outputs.push(outputs[0].clone()),
            _ => outputs.push(Value::new(self.expression(&source.scope, kind, 1), kind)),
        }
        let filter = self.filter(&source);
        self.derived(&format!("SELECT {} FROM {}{filter}", list(&outputs), source.sql), &outputs)
    }

    /// A stack of views or subqueries, each of which maps a number to another.
    fn recodings(&mut self) -> Source {
        let mut source = self.table(&["medium", "small"]);
        let (layers, arms) = (1 + self.choices.below(6), 2 + self.choices.below(7));
        for _ in 0..layers {
            let arms: String = (0..arms).map(|arm| format!(" WHEN {arm} THEN {}", self.choices.below(arms))).collect();
            let outputs = [Value::new(format!("(CASE {}{arms} END)", source.scope[0].sql), Type::Small)];
            source = self.derived(&format!("SELECT {} FROM {}", list(&outputs), source.sql), &outputs);
        }
        source
    }

    /// One operator between hundreds of terms.
    fn long_chain(&mut self) -> Source {
        let table = self.table(&["small"]);
        let (operator, kind) = self.choices.pick(&[(" + ", Type::Small), (" OR ", Type::Bool), (" - ", Type::Tame)]);
        let terms = self.several(2, 3, |this| this.column(&table.scope, kind).expect("a table has every type"));
        let count = self.choices.pick(&[30, 300, 2000]);
        let terms: Vec<&str> = terms.iter().cycle().take(count).map(|term| term.sql.as_str()).collect();
        // The first term keeps a sum of smallints from overflowing.
        let (first, kind) = if kind == Type::Small { ("0 + ", Type::Int) } else { ("", kind) };
        let outputs = [Value::new(format!("({first}{})", terms.join(operator)), kind)];
        self.derived(&format!("SELECT {} FROM {} OFFSET 0", list(&outputs), table.sql), &outputs)
    }

    fn shared_cte(&mut self) -> Source {
        let table = self.source(0);
        let (alias, filter) = (self.alias(), self.filter(&table));
        let keeping = self.choices.pick(&["", "", "", "MATERIALIZED", "NOT MATERIALIZED"]);
        let uses = self.choices.pick(&[
            "SELECT a.* FROM shared a JOIN shared b ON b.id = a.k",
            "SELECT a.* FROM shared a LEFT JOIN shared b ON b.id = a.s JOIN shared c ON c.id = a.id + 1 WHERE b.b IS NOT TRUE",
            "SELECT * FROM shared WHERE id % 2 = 0 UNION ALL SELECT * FROM shared WHERE id % 2 = 1 AND b",
            "SELECT a.* FROM shared a, shared b WHERE a.id = b.k AND a.g = 1 AND b.g IN (2, 3) AND a.k > 5 AND b.k IS NOT NULL",
            "SELECT * FROM shared WHERE g IS NULL UNION ALL SELECT a.* FROM small s LEFT JOIN shared a USING (id) WHERE a.g > 1",
            "SELECT * FROM shared WHERE b AND k IN (SELECT id FROM shared WHERE NOT b)",
            "SELECT * FROM shared WHERE k >= (SELECT avg(k) FROM shared)",
            "SELECT * FROM shared WHERE id IN (SELECT max(id) FROM shared GROUP BY g)",
            "SELECT * FROM shared a WHERE NOT EXISTS (SELECT FROM shared b WHERE b.id = a.k)",
        ]);
        let sql = format!("(WITH shared AS {keeping} (SELECT * FROM {}{filter}) {uses}) {alias}", table.sql);
        Source::like_table(sql, &alias)
    }

    /// For subqueries that refer to an outer query.
    pub fn without_views<R>(&mut self, make: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::take(&mut self.may_create_views);
        let result = make(self);
        self.may_create_views = outer;
        result
    }

    /// A query as a subquery in `FROM`, or as a view.
    pub fn derived(&mut self, sql: &str, outputs: &[Value]) -> Source {
        let alias = self.alias();
        let names: Vec<String> = (0..outputs.len()).map(|at| format!("c{at}")).collect();
        let rename = |(name, output): (&String, &Value)| Value {
            column: output.column,
            // A condition on this column may sink below the one that made any other promise.
            promise: output.promise.clone().filter(|promise| promise.is_secure),
            ..Value::new(format!("{alias}.{name}"), output.kind)
        };
        let scope: Vec<Value> = names.iter().zip(outputs).map(rename).collect();
        // Its rows may be equal yet print differently, so their text settles their order.
        let identity =
            scope.iter().map(|value| Value::new(format!("({}::text COLLATE \"C\")", value.sql), Type::Text)).collect();
        let names = names.join(", ");
        if !(self.may_create_views && self.choices.percent(20)) {
            return Source::new(format!("({sql}) {alias} ({names})"), scope, identity);
        }
        let options = self.choices.pick(&["", "", " WITH (security_barrier)", " WITH (security_invoker)"]);
        self.case.prelude.push(format!("CREATE TEMP VIEW {alias} ({names}){options} AS {sql}"));
        Source::new(alias, scope, identity)
    }
}
