//! Expressions that fail, or tell, for exactly those rows that the statement must never evaluate them on.

use super::case::Step;
use super::data::{COLUMNS, SECRET, SHOWN};
use super::expressions::{Generator, Value};
use super::grammar::Type;

/// A condition that an integer meets wherever the query can see it.
#[derive(Clone)]
pub struct Promise {
    /// The condition, on `#`.
    pub test: String,
    /// Whether row security or a barrier keeps it, however the planner moves an expression about.
    pub is_secure: bool,
}

impl Promise {
    pub fn on(&self, sql: &str) -> String {
        format!("({})", self.test.replace('#', sql))
    }
}

/// Each is 1 if `?` is true of `#`, and fails if it is false.
const TRIPWIRES: &[&str] = &[
    "1 / ?::int",
    "1 / ?::int",
    "(CASE WHEN NOT ? THEN 'x' ELSE '1' END)::int",
    "insist(?)",
    "(SELECT 1 FROM generate_series(0, (NOT ?)::int))",
    UNCORRELATED_TRIPWIRE,
];
const UNCORRELATED_TRIPWIRE: &str = "CASE WHEN NOT ? THEN (SELECT id FROM small) ELSE 1 END";

/// Conditions on the column `#` and the guess `?`, none of them leakproof.
const GUESSES: &[(&[&str], &[&str])] = &[
    (&["t", "url"], &["# LIKE ?", "# LIKE '%' || ? || '%'", "# ILIKE ? || '%'", "lower(#) = ?", "strpos(#, ?) > 0"]),
    (&["money", "wide", "n"], &["# = ?", "# BETWEEN ? AND ? + 1", "# IN (?, ? + 1)", "round(#) = round(?)"]),
    (&["i4", "i8"], &["#::numeric = ?", "# / 2 = ? / 2", "#::text = ?::text"]),
    (&["ts", "tz"], &["#::date = ?::date", "date_trunc('hour', #) = date_trunc('hour', ?)"]),
];

impl Generator {
    /// A test of one of the scope's ids, and the scope of whatever is evaluated only for rows that pass it.
    pub fn guard(&mut self, scope: &[Value]) -> Option<(String, Vec<Value>)> {
        let at = scope.iter().position(|value| value.is_id() && value.promise.is_none())?;
        let tests: &[&str] = if scope[at].stand_in.is_some() { &[SHOWN] } else { &[SHOWN, "# % 50 <> 7", "# > 4"] };
        let promise = Promise { test: self.choices.pick(tests).into(), is_secure: false };
        let (test, mut guarded) = (promise.on(&scope[at].sql), scope.to_vec());
        guarded[at].promise = Some(promise);
        Some((test, guarded))
    }

    pub fn promised(&mut self, scope: &[Value], chance: usize) -> Option<Value> {
        let candidates: Vec<&Value> = scope.iter().filter(|value| value.promise.is_some()).collect();
        (!candidates.is_empty() && self.choices.percent(chance)).then(|| self.choices.pick(&candidates).clone())
    }

    /// An integer that is 1 or null as long as the value's promise is kept.
    pub fn tripwire(&mut self, value: &Value) -> String {
        let promise = value.promise.as_ref().expect("only a promise can be broken");
        if promise.is_secure && self.choices.percent(50) {
            return format!("spy({})", value.sql);
        }
        let template = self.choices.pick(TRIPWIRES);
        // A Gather evaluates its uncorrelated subqueries before it starts its workers.
        self.must_be_serial |= template == UNCORRELATED_TRIPWIRE;
        format!("({})", template.replace('?', &promise.on(&value.sql)))
    }

    /// A value that only a `CASE` keeps from failing.
    pub fn guarded_value(&mut self, scope: &[Value]) -> Option<Value> {
        let (test, guarded) = self.guard(scope)?;
        let id = self.promised(&guarded, 100)?;
        let value = match self.choices.percent(60).then(|| self.scalar_subquery(&guarded)).flatten() {
            Some(value) => value,
            None => Value::new(self.tripwire(&id), Type::Small),
        };
        Some(Value::new(format!("(CASE WHEN {test} THEN {} END)", value.sql), value.kind))
    }

    /// A right and a wrong guess at what the hidden rows hold. No row that is shown matches either.
    pub fn guesses(&mut self) -> Vec<Step> {
        self.must_be_serial = true;
        let (names, conditions) = self.choices.pick(GUESSES);
        let (name, condition) = (self.choices.pick(names), self.choices.pick(conditions));
        let column = COLUMNS.iter().find(|column| column.name == name).expect("guesses name columns");
        let table = self.choices.pick(&["secured", "barred"]);
        let outputs = self.choices.pick(&["id", "count(*)", "max(k)", "DISTINCT g"]);
        let query = |number: u32| {
            let condition = condition.replace('#', name).replace('?', &column.value(&number.to_string()));
            format!("SELECT {outputs} FROM {table} WHERE {condition}")
        };
        vec![Step::Guess([query(SECRET), query(SECRET + 26_000)])]
    }
}
