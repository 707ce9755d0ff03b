//! A query's rows on their way out, a column at a time: as the lines of `COPY … TO`, and as Arrow for `ao.export()`.

mod arrays;
mod stream;

use ao_vector::lines::{Dialect, Lines};

use crate::executor::Results;
use crate::pg::export::copy::{self, Callbacks, Target};
use crate::pg::export::pieces;
use crate::pg::export::types::ResultColumn;
use crate::pg::plan::PlanState;
use crate::pg::sql_function::export_function;

export_function!(ao_export, pieces::call::<stream::Stream>);

pub fn install_hooks() {
    copy::install(Callbacks { is_enabled: crate::planner::is_vectorization_enabled, write_rows });
}

fn write_rows(top: PlanState, dialect: Dialect, target: &mut Target) {
    let mut texts = Results::new(top, ResultColumn::all_of(top).iter().map(ResultColumn::text).collect());
    let mut lines = Lines::new(dialect);
    while let Some(batch) = texts.next_batch() {
        lines.format(&batch);
        target.write(&lines);
    }
}
