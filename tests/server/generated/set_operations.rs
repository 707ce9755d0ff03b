//! Trees of `UNION`, `INTERSECT` and `EXCEPT`, whose arms may differ in types and collations.

use super::case::Statement;
use super::expressions::{Generator, Value};
use super::grammar::{TYPES, Type, Type::*};
use super::queries::list;
use super::sources::Source;

const OPERATORS: &[&str] = &["UNION ALL", "UNION", "UNION", "INTERSECT", "EXCEPT", "EXCEPT ALL", "INTERSECT ALL"];

/// The types that give way to this one where they meet it in a column.
fn yielding_to(kind: Type) -> &'static [Type] {
    match kind {
        Int => &[Small],
        Numeric | Float => &[Int, Small],
        Timestamp => &[Date],
        Zoned => &[Date, Timestamp],
        Icu | Folded => &[Text],
        _ => &[],
    }
}

struct Tree {
    sql: String,
    kinds: Vec<Type>,
    /// Whether it may return either of two values that are equal but print differently.
    picks_among_equals: bool,
}

impl Generator {
    pub fn set_operation(&mut self) -> Source {
        let tree = if self.choices.percent(10) { self.pruned_union() } else { self.tree(false) };
        let columns: Vec<Value> = tree.kinds.iter().map(|&kind| Value::new(String::new(), kind)).collect();
        let rows = self.derived(&tree.sql, &columns);
        if !tree.picks_among_equals {
            return rows;
        }
        let outputs: Vec<_> = rows.scope.iter().map(Value::canonical).collect();
        self.derived(&format!("SELECT {} FROM {}", list(&outputs), rows.sql), &outputs)
    }

    pub fn ordered_set_operation(&mut self) -> Statement {
        let Tree { sql, kinds, .. } = self.tree(true);
        let mut positions: Vec<Value> = (1..=kinds.len()).map(|at| Value::new(at.to_string(), Small)).collect();
        positions.rotate_left(self.choices.below(kinds.len()));
        Statement::ordered(format!("{sql} ORDER BY {}{}", self.directed(&positions), self.limit()))
    }

    /// The planner drops the arm that gave the result its collation. The other's values differ in case.
    fn pruned_union(&mut self) -> Tree {
        let (kind, name) = self.choices.pick(&[(Folded, "folded"), (Folded, "folded"), (Icu, "icu")]);
        let table = self.table(&["medium", "large", "parted"]);
        let (from, filter) = (&table.sql, self.filter(&table));
        let sql = format!("SELECT {name} FROM small WHERE false UNION ALL SELECT later FROM {from}{filter}");
        Tree { sql, kinds: vec![kind], picks_among_equals: false }
    }

    fn tree(&mut self, is_canonical: bool) -> Tree {
        let kinds: Vec<Type> = (0..=self.choices.below(3))
            .map(|_| {
                if self.choices.percent(30) {
                    self.choices.pick(&[Folded, Icu, Folded])
                } else {
                    self.choices.pick(TYPES)
                }
            })
            .collect();
        let count = self.choices.pick(&[2, 2, 2, 3, 4]);
        let leading = self.choices.below(count);
        let mut arms: Vec<String> = (0..count).map(|at| self.arm(&kinds, at == leading, is_canonical)).collect();
        let operators = if self.choices.percent(50) { OPERATORS } else { &["UNION ALL"] };
        let mut picks_among_equals = false;
        while arms.len() > 1 {
            let (at, operator) = (self.choices.below(arms.len() - 1), self.choices.pick(operators));
            picks_among_equals |= operator != "UNION ALL";
            let right = arms.remove(at + 1);
            arms[at] = format!("({}) {operator} ({right})", arms[at]);
        }
        // The planner then takes the tree as a level of its own.
        let with = if self.choices.percent(25) { "WITH unread AS (SELECT 1) " } else { "" };
        Tree { sql: format!("{with}{}", arms[0]), kinds, picks_among_equals }
    }

    /// The leading arm has the result's types and collations.
    fn arm(&mut self, kinds: &[Type], is_leading: bool, is_canonical: bool) -> String {
        let table = self.table(&["medium", "medium", "large", "parted", "small", "on_heap", "hashed", "secured"]);
        let mut outputs = Vec::new();
        for &kind in kinds {
            let may_yield = !(is_leading || yielding_to(kind).is_empty() || is_canonical && kind == Folded);
            let own = if may_yield && self.choices.percent(60) { self.choices.pick(yielding_to(kind)) } else { kind };
            // A constant would have the default collation.
            let sql = match self.column(&table.scope, own) {
                // Other text has values that are equal under that collation, and that `canonical` leaves apart.
                _ if (kind, own) == (Folded, Text) => {
                    let is_plain = |value: &&Value| value.column.is_some_and(|column| column.name == "later");
                    table.scope.iter().find(is_plain).map_or("'W3'".into(), |value| value.sql.clone())
                }
                Some(column) if matches!(own, Icu | Folded) || self.choices.percent(70) => column.sql,
                _ => self.expression(&table.scope, own, 1),
            };
            outputs.push(if is_canonical { own.canonical(&sql) } else { sql });
        }
        let filter = if self.choices.percent(if is_leading { 35 } else { 10 }) {
            " WHERE false".into()
        } else {
            self.filter(&table)
        };
        format!("SELECT {} FROM {}{filter}", outputs.join(", "), table.sql)
    }
}
