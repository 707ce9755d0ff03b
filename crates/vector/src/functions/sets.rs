//! Functions that return the elements of their argument as a set.

use super::array::Elements;
use super::entry::{Entry, Failure, Site, without_kernel};
use crate::catalog::Type;
use crate::{Vector, mask};

pub const ENTRIES: &[Entry] = &[
    without_kernel("unnest(anyarray)", Failure::OnSomeValues).expanding(of_arrays),
    without_kernel("jsonb_array_elements{|_text}", Failure::OnSomeValues).expanding(of_jsonb),
];

/// It declines rows that have too many elements together, and any for which PostgreSQL raises an error. For a single
/// row it has PostgreSQL raise that error.
pub type Expansion = Box<dyn FnMut(&Vector) -> Option<Elements>>;

fn of_arrays(site: &Site) -> Option<Expansion> {
    let layout = site.operands.element_type(0)?.layout()?;
    Some(Box::new(move |arrays| Elements::of_arrays(arrays, layout)))
}

fn of_jsonb(site: &Site) -> Option<Expansion> {
    let (as_text, mut original, mut to_text) =
        (site.result == Type::Text, site.operands.original(), site.operands.output_function());
    Some(Box::new(move |arrays| {
        let Some((Elements { values, rows }, unwritten)) = Elements::of_jsonb(arrays, as_text) else {
            return (arrays.len == 1).then(|| original(std::slice::from_ref(arrays))).and(None);
        };
        let unwritten = mask::selection(&unwritten);
        let texts = to_text(&[values.take(&unwritten)])?;
        Some(Elements { values: values.replacing(&unwritten, texts), rows })
    }))
}
