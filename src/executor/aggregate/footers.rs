//! Answers aggregates without `GROUP BY` from what the footers say of whole blocks.

use std::cell::RefCell;
use std::rc::Rc;

use ao_format::{BlockSummary, Bounds};
use ao_vector::Scalar;
use ao_vector::accumulate::Summary;

use super::layout::Layout;
use super::pass::Pass;
use crate::executor::request::{Accounted, Request};

/// A request for summaries, which go to the only grouping of `pass`. `None` where they cannot stand for the rows.
pub(super) fn request(layout: &Layout, pass: Rc<RefCell<Pass>>) -> Option<Request> {
    if !layout.takes_summaries() || !pass.borrow().members[0].grouping.skips_nulls() {
        return None;
    }
    let mut columns: Vec<usize> = layout.feeds.iter().flat_map(|feed| feed.arguments.clone()).collect();
    columns.sort_unstable();
    columns.dedup();
    // For each feed, the position of its argument in `columns`.
    let sources: Vec<_> =
        layout.feeds.iter().map(|feed| columns.iter().position(|column| feed.arguments == [*column])).collect();
    let sink = move |rows: u32, blocks: &[BlockSummary]| {
        let grouping = &mut pass.borrow_mut().members[0].grouping;
        let summaries: Vec<_> =
            sources.iter().map(|source| summary(rows, source.map(|source| &blocks[source]))).collect();
        let declined = (0..sources.len()).filter(|&feed| !grouping.accepts(feed, &summaries[feed]));
        let needed: Vec<Option<usize>> = declined.map(|feed| sources[feed]).collect();
        for (feed, source) in sources.iter().enumerate() {
            // `count(*)` will see the rows if any column is read.
            if needed.is_empty() || (source.is_some() && !needed.contains(source)) {
                grouping.add_summary(feed, &summaries[feed]);
            }
        }
        if needed.is_empty() {
            return Accounted::Rows;
        }
        Accounted::Columns((0..blocks.len()).filter(|&column| !needed.contains(&Some(column))).collect())
    };
    Some(Request::Summaries { columns, sink: Rc::new(sink) })
}

fn summary(rows: u32, block: Option<&BlockSummary>) -> Summary<'_> {
    let decimal = |units: i64, scale| Scalar::Decimal { units: units.into(), scale };
    let (least, greatest, scale) = match block.and_then(|block| block.bounds.as_ref()) {
        Some(&Bounds::Int(min, max)) => (Scalar::Int(min), Scalar::Int(max), Some(0)),
        Some(&Bounds::Float(min, max)) => (Scalar::Float(min), Scalar::Float(max), None),
        Some(&Bounds::Decimal { min, max, scale, uniform: true }) => {
            (decimal(min, scale), decimal(max, scale), Some(scale))
        }
        Some(Bounds::Bytes { min, max, exact: true }) => (Scalar::Bytes(min), Scalar::Bytes(max), None),
        _ => (Scalar::Null, Scalar::Null, None),
    };
    let total = block
        .and_then(|block| block.sum)
        .zip(scale)
        .map_or(Scalar::Null, |(units, scale)| Scalar::Decimal { units, scale });
    Summary { count: rows - block.map_or(0, |block| block.nulls), total, least, greatest }
}
