//! Answers aggregates without `GROUP BY` from what the footers say of whole blocks.

use std::cell::RefCell;
use std::rc::Rc;

use ao_format::{BlockSummary, Bounds};
use ao_vector::Scalar;
use ao_vector::accumulate::Summary;

use super::layout::Layout;
use super::pass::Pass;
use crate::executor::request::Request;

/// A request for summaries, which go to the only grouping of `pass`. `None` where they cannot stand for the rows.
pub(super) fn request(layout: &Layout, pass: Rc<RefCell<Pass>>) -> Option<Request> {
    let is_plain =
        layout.feeds.iter().all(|feed| feed.filter.is_none() && feed.distinct.is_none() && feed.arguments.len() <= 1);
    if !is_plain || !layout.keys.is_empty() || layout.sets.len() != 1 {
        return None;
    }
    let columns = layout.feeds.iter().flat_map(|feed| feed.arguments.clone()).collect();
    let has_argument: Vec<bool> = layout.feeds.iter().map(|feed| !feed.arguments.is_empty()).collect();
    let sink = move |rows: u32, blocks: &[BlockSummary]| {
        let mut blocks = blocks.iter();
        let summaries: Vec<_> =
            has_argument.iter().map(|&has| summary(rows, has.then(|| blocks.next()).flatten())).collect();
        pass.borrow_mut().members[0].grouping.add_summaries(&summaries)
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
