//! Cursors and portals, and other ways to take only some of a query's rows.

use super::case::{HANDLE, Step};
use super::changes::inspect_target;
use super::expressions::{Generator, Hazard};
use super::queries::list;
use super::subqueries::MOST_CORRELATED;
use super::tripwires::Promise;

const FORWARD: &[&str] = &["NEXT", "FORWARD 3", "FORWARD 200", "FORWARD 2100", "RELATIVE 2", "FORWARD ALL"];
const ANY_WAY: &[&str] = &[
    "NEXT",
    "PRIOR",
    "FORWARD 70",
    "BACKWARD 5",
    "LAST",
    "FIRST",
    "ABSOLUTE 300",
    "RELATIVE -2",
    "BACKWARD ALL",
    "ALL",
];

fn fetch(direction: &str) -> Step {
    Step::ordered(format!("FETCH {direction} FROM {HANDLE}"))
}

impl Generator {
    /// Opens a cursor or a portal, and says in which directions it can go. Unless the query is a plain scan, the plan
    /// decides whether a cursor scrolls by default.
    fn open(&mut self, sql: &str, is_plain_scan: bool) -> (Step, &'static [&'static str]) {
        if self.choices.percent(30) {
            self.case.prelude.push("SET cursor_tuple_fraction = 1".into());
        }
        let (option, directions) = match self.choices.below(5) {
            0 | 1 => ("", if is_plain_scan { ANY_WAY } else { FORWARD }),
            2 => ("SCROLL", ANY_WAY),
            3 => ("NO SCROLL", FORWARD),
            _ => return (Step::Bind(sql.into()), FORWARD),
        };
        (Step::unordered(format!("DECLARE {HANDLE} {option} CURSOR FOR {sql}")), directions)
    }

    pub fn cursor_over_query(&mut self) -> Vec<Step> {
        (self.must_be_ordered, self.may_create_views) = (true, true);
        let query = if self.choices.percent(15) { self.ordered_set_operation() } else { self.statement(Hazard::None) };
        let (open, directions) = self.open(&query.sql, false);
        let fetches = (0..=self.choices.below(5)).map(|_| fetch(self.choices.pick(directions)));
        [open].into_iter().chain(fetches).collect()
    }

    /// A cursor that scans one table, and so has a current row.
    pub fn cursor_over_target(&mut self) -> Vec<Step> {
        self.must_be_serial = true;
        let target = self.target();
        let mut outputs = self.several(1, 2, |this| this.any_value(&target.scope));
        outputs.extend(self.choices.percent(30).then(|| self.scalar_subquery(&target.scope)).flatten());
        // The first rows pass, so that the cursor can stand on one. No partition may be pruned: PostgreSQL looks for each.
        let condition = if self.choices.percent(50) { self.condition(&target.scope) } else { "true".into() };
        let limit = self.choices.pick(&["", "", " LIMIT 300"]);
        let sql = format!("SELECT id, {} FROM target WHERE id / 200 = 0 OR {condition}{limit}", list(&outputs));
        let (open, directions) = self.open(&sql, true);
        let mut steps = vec![open];
        for _ in 0..self.choices.below(3) {
            steps.push(fetch(&format!("FORWARD {}", self.choices.pick(&[1, 2, 90]))));
            let change = self.choices.pick(&["UPDATE target SET mine = mine + 1", "DELETE FROM target"]);
            steps.push(Step::unordered(format!("{change} WHERE CURRENT OF {HANDLE} RETURNING id")));
        }
        steps.extend((0..self.choices.below(4)).map(|_| fetch(self.choices.pick(directions))));
        steps.extend(inspect_target());
        steps
    }

    /// A scan that would fail for any row past those that are taken.
    pub fn stop_early(&mut self) -> Vec<Step> {
        self.must_be_serial = true;
        // A subquery may become a join, which returns other rows first.
        self.correlated = MOST_CORRELATED;
        let mut target = self.target();
        let taken = self.choices.pick(&[1, 70, 100, 200]);
        let id = target.scope.last_mut().expect("it has an id");
        id.promise = Some(Promise { test: format!("# <= {taken}"), is_secure: false });
        let tripwire = self.tripwire(&id.clone());
        let outputs = list(&self.several(1, 2, |this| this.any_value(&target.scope)));
        let sql = match self.choices.below(3) {
            0 => format!("SELECT id, {tripwire}, {outputs} FROM target"),
            1 => format!("SELECT id, {tripwire}, {outputs} FROM target WHERE id > 0"),
            _ => format!("SELECT id, {outputs} FROM target WHERE {tripwire} = 1"),
        };
        if self.choices.percent(30) {
            return vec![self.open(&sql, true).0, fetch(&format!("FORWARD {taken}"))];
        }
        vec![Step::ordered(format!("{sql} LIMIT {taken}"))]
    }
}
