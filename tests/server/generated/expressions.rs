//! Random expressions over the columns in scope.

use super::case::Case;
use super::choices::Choices;
use super::data::{COLUMNS, Column};
use super::entries;
use super::grammar::{AGGREGATES, CHOICES, TYPES, Type};
use super::tripwires::Promise;

/// An expression, in parentheses unless it is a single term.
#[derive(Clone)]
pub struct Value {
    pub sql: String,
    pub kind: Type,
    /// The table's column, if that is all that it is.
    pub column: Option<&'static Column>,
    pub promise: Option<Promise>,
    /// A view's column that equals it where it has a promise, and fails elsewhere.
    pub stand_in: Option<String>,
}

impl Value {
    pub fn new(sql: String, kind: Type) -> Self {
        Self { sql, kind, column: None, promise: None, stand_in: None }
    }

    /// Whether it is just a column of something in `FROM`.
    pub fn is_reference(&self) -> bool {
        self.sql.chars().all(|character| character.is_alphanumeric() || character == '.')
    }

    pub fn is_id(&self) -> bool {
        self.is_reference() && self.sql.ends_with(".id")
    }

    /// For a group's key, a minimum and the like.
    pub fn canonical(&self) -> Value {
        match self.column {
            Some(column) if column.declaration.ends_with(')') => self.clone(),
            _ => Value::new(self.kind.canonical(&self.sql), self.kind),
        }
    }
}

/// What an expression may do besides giving a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Hazard {
    None,
    Errors,
    /// It calls a volatile function, whose calls are counted.
    Calls,
}

pub struct Generator {
    pub choices: Choices,
    pub case: Case,
    /// What is wanted here. It is `None` wherever plans may evaluate an expression for different rows.
    pub hazard: Hazard,
    /// Those of the statement so far, if it is to be prepared.
    pub parameters: Option<Vec<&'static Column>>,
    pub may_create_views: bool,
    pub must_be_ordered: bool,
    pub must_be_serial: bool,
    pub reads_partitions: bool,
    pub aliases: usize,
    /// How many subqueries run for each row.
    pub correlated: usize,
}

impl Generator {
    pub fn new(choices: Choices) -> Self {
        Self {
            choices,
            case: Case::default(),
            hazard: Hazard::None,
            parameters: None,
            may_create_views: false,
            must_be_ordered: false,
            must_be_serial: false,
            reads_partitions: false,
            aliases: 0,
            correlated: 0,
        }
    }

    pub fn with_hazard<R>(&mut self, hazard: Hazard, make: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.hazard, hazard);
        let result = make(self);
        self.hazard = outer;
        result
    }

    pub fn safely<R>(&mut self, make: impl FnOnce(&mut Self) -> R) -> R {
        self.with_hazard(Hazard::None, make)
    }

    /// An expression of any type: most often a column.
    pub fn any_value(&mut self, scope: &[Value]) -> Value {
        let has_promise = scope.iter().any(|value| value.promise.is_some());
        let special = match self.choices.below(100) {
            0..52 => None,
            52..85 if scope.iter().any(|value| value.stand_in.is_some() && value.promise.is_none()) => {
                self.guarded_value(scope)
            }
            85..95 if has_promise => self.scalar_subquery(scope),
            52..95 => {
                let kind = self.choices.pick(TYPES);
                let depth = 1 + self.choices.below(2);
                Some(Value::new(self.compound(scope, kind, depth), kind))
            }
            95..98 => self.scalar_subquery(scope),
            _ => self.guarded_value(scope),
        };
        let value = special.unwrap_or_else(|| self.any_column(scope));
        if self.hazard == Hazard::Calls && self.choices.percent(40) {
            return Value::new(format!("(CASE WHEN {} THEN {} END)", self.counted_call(scope), value.sql), value.kind);
        }
        value
    }

    /// A condition that is true, and counts how often it is evaluated.
    fn counted_call(&mut self, scope: &[Value]) -> String {
        match scope.iter().rfind(|value| value.is_reference()).filter(|_| self.choices.percent(60)) {
            Some(outer) => format!("(SELECT nextval('calls') > 0 WHERE num_nulls({}) < 2)", outer.sql),
            None => "(nextval('calls') > 0)".into(),
        }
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
        if self.hazard == Hazard::Calls && self.choices.percent(50) {
            return self.counted_call(scope);
        }
        if let Some(value) = self.promised(scope, 40) {
            return format!("({} = 1)", self.tripwire(&value));
        }
        if let Some(value) = self.choices.percent(3).then(|| self.scalar_subquery(scope)).flatten() {
            return self.simple_condition(&[value]);
        }
        if self.choices.percent(45) { self.compound(scope, Type::Bool, 2) } else { self.simple_condition(scope) }
    }

    /// A column against constants, by which blocks can be skipped.
    pub fn simple_condition(&mut self, scope: &[Value]) -> String {
        let Value { sql, kind, column, .. } = self.any_column(scope);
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
    pub fn constant(&mut self, kind: Type, like: Option<&'static Column>) -> String {
        let columns: Vec<&Column> = COLUMNS.iter().filter(|column| column.kind == kind).collect();
        let column = like.filter(|_| !self.choices.percent(15)).unwrap_or_else(|| self.choices.pick(&columns));
        if let Some(parameters) = &mut self.parameters
            && self.choices.percent(60)
        {
            parameters.push(column);
            return format!("(${})", parameters.len());
        }
        let constant = column.constant(&mut self.choices);
        if self.choices.percent(6) { format!("(SELECT {constant})::{}", column.sql_type()) } else { constant }
    }

    fn compound(&mut self, scope: &[Value], kind: Type, depth: usize) -> String {
        if let Some(value) = self.promised(scope, 30) {
            return format!("(CASE WHEN {} = 1 THEN {} END)", self.tripwire(&value), self.expression(scope, kind, 0));
        }
        let calls = entries::FUNCTIONS.iter().filter(|call| call.1 == kind).map(|call| call.0.as_str());
        let mut templates = match self.choices.below(100) {
            0..60 => kind.templates().to_vec(),
            60..85 => calls.collect(),
            _ => Vec::new(),
        };
        if templates.iter().all(|text| text.starts_with('!')) {
            templates.extend(CHOICES);
        }
        let (failing, safe): (Vec<&str>, Vec<&str>) = templates.iter().partition(|text| text.starts_with('!'));
        let may_fail = self.hazard == Hazard::Errors
            && !failing.is_empty()
            && self.choices.percent(60 >> self.case.ways_to_fail.min(6));
        let marked = self.choices.pick(if may_fail { &failing } else { &safe });
        let template = marked.trim_start_matches('!');
        self.case.ways_to_fail += marked.len() - template.len();
        format!("({})", self.fill(template, scope, kind, depth - 1))
    }

    /// An aggregate call, which gives the same value whatever the order of the rows.
    pub fn aggregate(&mut self, scope: &[Value]) -> Value {
        let (template, mut kind, is_one_of_equals) = if self.choices.percent(25) {
            let (template, kind) = &entries::AGGREGATES[self.choices.below(entries::AGGREGATES.len())];
            (template.as_str(), *kind, true)
        } else {
            self.choices.pick(AGGREGATES)
        };
        if template.contains("{M}") {
            kind = Some(self.choices.pick(TYPES)).filter(|kind| kind.has_min_and_max()).unwrap_or(kind);
        }
        let guard = self.choices.percent(3).then(|| self.guard(scope)).flatten();
        let arguments = guard.as_ref().map_or(scope, |(_, guarded)| guarded);
        let mut template_used = template.replace("{M}", "{T}");
        if self.choices.percent(10) {
            let chosen = |kind| (format!("({kind})"), format!("(CASE WHEN {{Bool}} THEN {kind} END)"));
            for (plain, chosen) in ["{T}", "{Int}", "{Numeric}"].map(chosen) {
                template_used = template_used.replace(&plain, &chosen);
            }
        }
        let mut call = self.fill(&template_used, arguments, kind, 1);
        if let Some((test, _)) = guard {
            call += &format!(" FILTER (WHERE {test})");
        } else if self.choices.percent(if self.hazard == Hazard::Calls { 60 } else { 15 }) {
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
