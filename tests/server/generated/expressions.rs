//! Random expressions over the columns in scope.

use super::choices::Choices;
use super::data::{COLUMNS, Column};
use super::grammar::{AGGREGATES, CHOICES, TYPES, Type};

/// An expression, in parentheses unless it is a single term.
#[derive(Clone)]
pub struct Value {
    pub sql: String,
    pub kind: Type,
    /// The table's column, if that is all that it is.
    pub column: Option<&'static Column>,
}

impl Value {
    pub fn new(sql: String, kind: Type) -> Self {
        Self { sql, kind, column: None }
    }

    /// For a group's key, a minimum and the like.
    pub fn canonical(&self) -> Value {
        match self.column {
            Some(column) if column.declaration.ends_with(')') => self.clone(),
            _ => Value::new(self.kind.canonical(&self.sql), self.kind),
        }
    }
}

pub struct Generator {
    pub choices: Choices,
    /// Whether expressions that can fail are wanted here. They are where every plan would evaluate them.
    pub may_fail: bool,
    pub ways_to_fail: usize,
    /// Whether a plan may skip the rows on which it would fail.
    pub may_avoid_failure: bool,
    pub aliases: usize,
}

impl Generator {
    pub fn new(choices: Choices) -> Self {
        Self { choices, may_fail: false, ways_to_fail: 0, may_avoid_failure: false, aliases: 0 }
    }

    /// Runs `make` with failing expressions allowed or not.
    pub fn allowing_failure<R>(&mut self, allowed: bool, make: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.may_fail, allowed);
        let result = make(self);
        self.may_fail = outer;
        result
    }

    /// An expression of any type: most often a column.
    pub fn any_value(&mut self, scope: &[Value]) -> Value {
        if self.choices.percent(45) {
            let kind = self.choices.pick(TYPES);
            let depth = 1 + self.choices.below(2);
            return Value::new(self.compound(scope, kind, depth), kind);
        }
        self.any_column(scope)
    }

    pub fn any_column(&mut self, scope: &[Value]) -> Value {
        let kind = self.choices.pick(TYPES);
        self.column(scope, kind).unwrap_or_else(|| self.choices.pick(scope))
    }

    pub fn column(&mut self, scope: &[Value], kind: Type) -> Option<Value> {
        let candidates: Vec<&Value> = scope.iter().filter(|value| value.kind == kind).collect();
        (!candidates.is_empty()).then(|| self.choices.pick(&candidates).clone())
    }

    pub fn expression(&mut self, scope: &[Value], kind: Type, depth: usize) -> String {
        match self.choices.below(10) {
            6.. if depth > 0 => self.compound(scope, kind, depth),
            5 => self.constant(kind, None),
            _ if kind == Type::Bool => self.simple_condition(scope),
            _ => self.column(scope, kind).map_or_else(|| self.constant(kind, None), |column| column.sql),
        }
    }

    /// A condition, as a `WHERE` clause would have it.
    pub fn condition(&mut self, scope: &[Value]) -> String {
        if self.choices.percent(45) { self.compound(scope, Type::Bool, 2) } else { self.simple_condition(scope) }
    }

    /// A column against constants, by which blocks can be skipped.
    fn simple_condition(&mut self, scope: &[Value]) -> String {
        let Value { sql, kind, column } = self.any_column(scope);
        let form = self.choices.below(12);
        let mut constant = || self.constant(kind, column);
        match form {
            _ if kind == Type::Bool => sql,
            0..8 => format!("({sql} {} {})", ["<", "<=", ">", ">=", "=", "<>", ">=", "<>"][form], constant()),
            8 => format!("({sql} BETWEEN {} AND {})", constant(), constant()),
            9 => format!("({sql} IN ({}, {}, {}))", constant(), constant(), constant()),
            10 => format!("({sql} NOT IN ({}, {}))", constant(), constant()),
            _ => format!("({sql} IS {})", self.choices.pick(&["NOT NULL", "NULL"])),
        }
    }

    /// Now and then it is a parameter, whose value the planner does not know.
    fn constant(&mut self, kind: Type, like: Option<&'static Column>) -> String {
        let columns: Vec<&Column> = COLUMNS.iter().filter(|column| column.kind == kind).collect();
        let column = like.filter(|_| !self.choices.percent(15)).unwrap_or_else(|| self.choices.pick(&columns));
        let constant = column.constant(&mut self.choices);
        if self.choices.percent(6) { format!("(SELECT {constant})::{}", column.sql_type()) } else { constant }
    }

    fn compound(&mut self, scope: &[Value], kind: Type, depth: usize) -> String {
        let templates =
            if kind.templates().is_empty() || self.choices.percent(15) { CHOICES } else { kind.templates() };
        let (failing, safe): (Vec<&str>, Vec<&str>) = templates.iter().partition(|text| text.starts_with('!'));
        let may_fail = self.may_fail && !failing.is_empty() && self.choices.percent(60 >> self.ways_to_fail.min(6));
        let marked = self.choices.pick(if may_fail { &failing } else { &safe });
        let template = marked.trim_start_matches('!');
        self.ways_to_fail += marked.len() - template.len();
        format!("({})", self.fill(template, scope, kind, depth - 1))
    }

    /// An aggregate call, which gives the same value whatever the order of the rows.
    pub fn aggregate(&mut self, scope: &[Value]) -> Value {
        let (template, mut kind, is_one_of_equals) = self.choices.pick(AGGREGATES);
        if template.contains("{M}") {
            kind = Some(self.choices.pick(TYPES)).filter(|kind| kind.has_min_and_max()).unwrap_or(kind);
        }
        let mut call = self.fill(&template.replace("{M}", "{T}"), scope, kind, 1);
        if self.choices.percent(15) {
            call += &format!(" FILTER (WHERE {})", self.condition(scope));
        }
        let value = Value::new(format!("({call})"), kind);
        match template {
            // The sum of small integers is a bigint, which would not do for all that takes a numeric.
            "sum({Int})" | "{sum|avg}(DISTINCT {Int})" => Value::new(format!("{}::numeric", value.sql), kind),
            _ if is_one_of_equals => value.canonical(),
            _ => value,
        }
    }

    pub fn fill(&mut self, template: &str, scope: &[Value], own: Type, depth: usize) -> String {
        let mut other = None;
        let (mut sql, mut rest) = (String::new(), template);
        while let Some((before, inside, after)) = split_at_braces(rest) {
            let kind = match inside {
                "T" => Some(own),
                "U" => Some(*other.get_or_insert_with(|| self.choices.pick(TYPES))),
                _ => TYPES.iter().copied().find(|kind| format!("{kind:?}") == inside),
            };
            sql += before;
            sql += &match kind {
                Some(kind) => format!("({})", self.expression(scope, kind, depth)),
                None => self.choices.pick(&inside.split('|').collect::<Vec<_>>()).to_owned(),
            };
            rest = after;
        }
        sql + rest
    }
}

/// The text before, inside and after the first pair of braces, which may hold further pairs.
fn split_at_braces(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('{')?;
    let mut open = 1;
    let end = rest.find(|character| {
        open += i32::from(character == '{') - i32::from(character == '}');
        open == 0
    })?;
    Some((before, &rest[..end], &rest[end + 1..]))
}
