//! Decides whether a case did on an AO table what it may do on heap.

use ao_tests::{Outcome, SqlError, difference, forgive_rounding};

use super::case::{Case, Step};
use super::connections::{Connections, Transcript};

/// How much more memory than heap's a backend may ever have had.
const SPARE_KILOBYTES: u64 = 128 << 10;
/// An internal error, too deep a stack, and a row that a concurrent update has moved to another partition.
const GIVING_UP: [&str; 3] = ["XX000", "54001", "40001"];
/// Where heap's plain plan disagrees with ours, these get a say too.
const OTHER_PLANS: &[&str] =
    &["SET enable_hashagg = off", "SET enable_sort = off", "SET enable_hashjoin = off; SET enable_nestloop = off"];

pub struct Fault {
    /// What stays the same while the case is shrunk.
    pub kind: String,
    pub description: String,
}

#[derive(Default)]
pub struct Verdict {
    pub fault: Option<Fault>,
    pub fails_on_heap: bool,
    /// Whether PostgreSQL met a bug or a limit of its own, or an error that was not planned, and so gave no answer to compare with.
    pub breaks_postgresql: bool,
    pub needed_other_plan: bool,
}

pub fn judge([heap, ao_row, ao_column]: &mut [Connections; 3], case: &Case) -> Verdict {
    let expected = heap.run(case, &[]);
    let error = expected.outcomes.last().and_then(|outcome| outcome.as_ref().err());
    let mut verdict = Verdict { fails_on_heap: error.is_some(), ..Verdict::default() };
    // Now and then random data fails by itself, and the case has not been made fit for comparing errors.
    let is_unplanned = |error: &SqlError| case.ways_to_fail == 0 && is_about_data(error);
    if error.is_some_and(|error| GIVING_UP.contains(&error.code.as_str()) || is_unplanned(error)) {
        return Verdict { breaks_postgresql: true, ..verdict };
    }
    if let Some(error) = error.filter(|error| !is_about_data(error)) {
        let description = format!("the generator did not mean this to fail on heap: {error}");
        return Verdict { fault: Some(Fault { kind: format!("heap {}", error.code), description }), ..verdict };
    }
    for ours in [ao_column].into_iter().chain(case.includes_ao_row.then_some(ao_row)) {
        let actual = ours.run(case, &case.plan_settings);
        let mut fault = compare(case, &expected, &actual);
        if fault.is_some() && ours.is_connected() && another_plan_agrees(heap, case, &actual) {
            (fault, verdict.needed_other_plan) = (None, true);
        }
        if actual.peak_kilobytes > expected.peak_kilobytes + SPARE_KILOBYTES {
            let description = format!("in memory: {} kB against {}", actual.peak_kilobytes, expected.peak_kilobytes);
            fault.get_or_insert(Fault { kind: "memory".into(), description });
            ours.reconnect();
        }
        if let Some(Fault { kind, description }) = fault {
            verdict.fault =
                Some(Fault { kind, description: format!("{} differs from heap {description}", ours.method) });
            break;
        }
    }
    verdict
}

fn another_plan_agrees(heap: &mut Connections, case: &Case, actual: &Transcript) -> bool {
    let mut agrees = |case: &Case, settings: &[&str]| compare(case, &heap.run(case, settings), actual).is_none();
    let failed = actual.outcomes.last().is_some_and(|outcome| outcome.as_ref().is_err_and(is_about_data));
    agrees(case, &case.plan_settings)
        || OTHER_PLANS.iter().any(|settings| agrees(case, &[settings]))
        || failed && case.may_stop_before_failure && fails_without_limit(heap, case, actual.outcomes.len() - 1)
}

/// No setting forces heap to make all its groups, or to join all its rows, before it sorts them.
fn fails_without_limit(heap: &mut Connections, case: &Case, failed_step: usize) -> bool {
    let mut unlimited = case.clone();
    let Step::Run(query) = &mut unlimited.steps[0] else { return false };
    let Some(at) = query.sql.rfind(" LIMIT ") else { return false };
    query.sql.truncate(at);
    // A prepared statement's earlier runs may have stopped in time.
    unlimited.steps.drain(1..failed_step.max(1));
    heap.run(&unlimited, &[]).outcomes.last().is_some_and(|outcome| outcome.as_ref().is_err_and(is_about_data))
}

fn compare(case: &Case, heap: &Transcript, ours: &Transcript) -> Option<Fault> {
    for (at, (expected, actual)) in heap.outcomes.iter().zip(&ours.outcomes).enumerate() {
        let is_inexact = case.steps[at].statement().is_some_and(|statement| statement.has_inexact_output);
        let how = match (expected, actual) {
            (Ok(expected_rows), Ok(rows)) if is_inexact && expected_rows.len() == rows.len() => {
                let mut rows = rows.clone();
                let last_column = rows.first().map_or(0, |row| row.len() - 1);
                forgive_rounding(expected_rows, &mut rows, &[last_column]);
                difference(expected, &Ok(rows))
            }
            (Err(error), Ok(_)) if case.may_avoid_failure && is_about_data(error) => None,
            (Err(first), Err(second)) if case.ways_to_fail > 1 && is_about_data(first) && is_about_data(second) => None,
            _ => difference(expected, actual),
        };
        if let Some(how) = how {
            return Some(Fault { kind: kind_of(actual), description: format!("in step {} {how}", at + 1) });
        }
    }
    let notice = ours.notices.iter().find(|notice| !heap.notices.contains(notice))?;
    Some(Fault { kind: "notice".into(), description: format!("by {notice}") })
}

fn kind_of(outcome: &Outcome) -> String {
    outcome.as_ref().map_or_else(|error| error.code.clone(), |_| "rows".into())
}

/// Class 21 is a subquery with too many rows. Casting NaN or infinity to an integer counts as an unsupported feature.
fn is_about_data(error: &SqlError) -> bool {
    error.code.starts_with("22") || error.code.starts_with("21") || error.message.starts_with("cannot convert")
}
