//! Functions that return the elements of their argument as a set.

use std::ops::Range;

use super::Original;
use super::array::Elements;
use super::entry::{Entry, Failure, Site, without_kernel};
use crate::catalog::Type;
use crate::{Vector, mask};

pub const ENTRIES: &[Entry] = &[
    without_kernel("unnest(anyarray)", Failure::OnSomeValues).expanding(of_arrays),
    without_kernel("jsonb_array_elements{|_text}", Failure::OnSomeValues).expanding(of_jsonb),
];

/// The elements of some rows. Those that only PostgreSQL can write as text wait until they are read, since their text
/// may be thousands of times their size.
pub struct Expanded {
    pub elements: Elements,
    /// For each element, whether it is still `jsonb`. Empty if none can be.
    unwritten: Vec<bool>,
}

type Split = Box<dyn FnMut(&Vector) -> Option<Expanded>>;

pub struct Expansion {
    split: Split,
    to_text: Original,
}

impl Expansion {
    /// It declines rows that have too many elements together, and any for which PostgreSQL raises an error. For a
    /// single row it has PostgreSQL raise that error.
    pub fn expand(&mut self, arrays: &Vector) -> Option<Expanded> {
        (self.split)(arrays)
    }

    /// The first elements of a range: all of them unless they are too large together, and at least one.
    pub fn read(&mut self, expanded: &Expanded, mut range: Range<usize>) -> Vector {
        loop {
            let values = expanded.elements.values.slice(range.clone());
            let unwritten = mask::selection(expanded.unwritten.get(range.clone()).unwrap_or_default());
            match (self.to_text)(&[values.take(&unwritten)]) {
                Some(texts) => return values.replacing(&unwritten, texts),
                None => range.end = range.start + range.len() / 2,
            }
        }
    }
}

fn of_arrays(site: &Site) -> Option<Expansion> {
    let layout = site.operands.element_type(0)?.layout()?;
    let split =
        move |arrays: &Vector| Some(Expanded { elements: Elements::of_arrays(arrays, layout)?, unwritten: Vec::new() });
    Some(Expansion { split: Box::new(split), to_text: site.operands.output_function() })
}

fn of_jsonb(site: &Site) -> Option<Expansion> {
    let (as_text, mut original) = (site.result == Type::Text, site.operands.original());
    let split = move |arrays: &Vector| match Elements::of_jsonb(arrays, as_text) {
        Some((elements, unwritten)) => Some(Expanded { elements, unwritten }),
        None => (arrays.len == 1).then(|| original(std::slice::from_ref(arrays))).and(None),
    };
    Some(Expansion { split: Box::new(split), to_text: site.operands.output_function() })
}
