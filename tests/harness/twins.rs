//! The same SQL on heap and on both access methods.

use crate::{Database, METHODS, Outcome, Row, Session};

/// One session for each of `METHODS`, each with its own schema, so that the same names mean different tables.
pub struct Twins {
    sessions: [Session; 3],
}

impl Twins {
    #[track_caller]
    pub(crate) fn new(database: &Database) -> Twins {
        Twins { sessions: METHODS.map(|method| database.session_using(method)) }
    }

    pub fn heap(&mut self) -> &mut Session {
        &mut self.sessions[0]
    }

    pub fn ao_row(&mut self) -> &mut Session {
        &mut self.sessions[1]
    }

    pub fn ao_column(&mut self) -> &mut Session {
        &mut self.sessions[2]
    }

    /// The sessions on `ao_row` and `ao_column`.
    pub fn ao(&mut self) -> &mut [Session] {
        &mut self.sessions[1..]
    }

    /// Runs SQL that must succeed and give the same rows, in any order. Returns them sorted.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<Row> {
        match self.check(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\nfails on heap too: {error}"),
        }
    }

    /// Runs SQL that must succeed and give the same rows in the same order.
    #[track_caller]
    pub fn run_ordered(&mut self, sql: &str) -> Vec<Row> {
        match self.compare(sql, |_| {}) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\nfails on heap too: {error}"),
        }
    }

    /// Runs SQL that must give the same rows, in any order, or the same SQLSTATE and message.
    #[track_caller]
    pub fn check(&mut self, sql: &str) -> Outcome {
        self.compare(sql, <[Row]>::sort)
    }

    /// Like `run`, and the plan on each AO table must have a node of that name.
    #[track_caller]
    pub fn run_with_node(&mut self, node: &str, sql: &str) -> Vec<Row> {
        for session in self.ao() {
            let plan = session.explain(sql);
            assert!(plan.has(node), "{sql}\nhas no {node} in\n{plan}");
        }
        self.run(sql)
    }

    #[track_caller]
    fn compare(&mut self, sql: &str, normalize: fn(&mut [Row])) -> Outcome {
        let [expected, others @ ..] = self.sessions.each_mut().map(|session| {
            let mut rows = session.try_rows(sql)?;
            normalize(&mut rows);
            Ok(rows)
        });
        for (method, actual) in METHODS[1..].iter().zip(&others) {
            if let Some(difference) = difference(&expected, actual) {
                panic!("{sql}\n{method} differs from heap: {difference}");
            }
        }
        expected
    }
}

/// Says how an outcome differs from heap's, if it does.
pub fn difference(heap: &Outcome, ours: &Outcome) -> Option<String> {
    match (heap, ours) {
        (Ok(heap), Ok(ours)) => {
            let at = (0..heap.len().max(ours.len())).find(|&at| heap.get(at) != ours.get(at))?;
            let show = |rows: &[Row]| format!("{:.1000} of {} rows", format!("{:?}", rows.get(at)), rows.len());
            Some(format!("at row {at}\n  heap: {}\n  ours: {}", show(heap), show(ours)))
        }
        (Err(heap), Err(ours)) if (&heap.code, &heap.message) == (&ours.code, &ours.message) => None,
        _ => {
            let show = |outcome: &Outcome| match outcome {
                Ok(rows) => format!("{} rows", rows.len()),
                Err(error) => error.to_string(),
            };
            Some(format!("\n  heap: {}\n  ours: {}", show(heap), show(ours)))
        }
    }
}

/// Takes heap's value where ours is the same but for the order in which floats were added.
pub fn forgive_rounding(heap: &[Row], ours: &mut [Row], float_columns: &[usize]) {
    let number = |value: &Option<String>| value.as_ref()?.parse::<f64>().ok().filter(|number| number.is_finite());
    for (heap, ours) in heap.iter().zip(ours) {
        for &column in float_columns {
            if let (Some(expected), Some(actual)) = (number(&heap[column]), number(&ours[column]))
                && (expected - actual).abs() <= 1e-9 * expected.abs().max(1.0)
            {
                ours[column].clone_from(&heap[column]);
            }
        }
    }
}
