//! Functions that return the elements of their argument as a set.

use std::ops::Range;
use std::rc::Rc;

use super::Original;
use super::array::Elements;
use super::entry::{Entry, Failure, Site, without_kernel};
use crate::catalog::Type;
use crate::{Data, Dictionary, Vector, mask};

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
    /// The `id` of the last dictionary, and its elements unless it was declined.
    known: Option<(u64, Option<EntryElements>)>,
}

/// The elements of all the arrays in a dictionary. Rows that have them share these as their dictionary.
struct EntryElements {
    values: Rc<Dictionary>,
    /// Where each entry's elements start, and the last one's end.
    starts: Vec<u32>,
}

impl EntryElements {
    fn new(Expanded { elements, unwritten }: Expanded, entries: usize) -> Option<Self> {
        let start = |entry| elements.rows.partition_point(|&row| row < entry) as u32;
        let starts = (0..=entries as u32).map(start).collect();
        (!unwritten.contains(&true)).then(|| Self { values: Dictionary::new(elements.values.flatten()), starts })
    }

    fn of_rows(&self, arrays: &Vector, entries: &[u32]) -> Option<Expanded> {
        let (mut codes, mut rows) = (Vec::with_capacity(2 * entries.len()), Vec::with_capacity(2 * entries.len()));
        for (row, &entry) in (0..).zip(entries).filter(|&(row, _)| !arrays.is_null(row as usize)) {
            for code in self.starts[entry as usize]..self.starts[entry as usize + 1] {
                codes.push(code);
                rows.push(row);
            }
            (codes.len() <= Elements::MOST).then_some(())?;
        }
        let data = Data::Dictionary { codes: Rc::new(codes), dictionary: self.values.clone() };
        let values = Vector { len: rows.len(), data, nulls: None };
        Some(Expanded { elements: Elements { values, rows }, unwritten: Vec::new() })
    }
}

impl Expansion {
    /// It declines rows that have too many elements together, and any for which PostgreSQL raises an error. For a
    /// single row it has PostgreSQL raise that error.
    pub fn expand(&mut self, arrays: &Vector) -> Option<Expanded> {
        // A dictionary of one entry could raise an error, though no row may have that entry.
        if let Data::Dictionary { codes, dictionary } = &arrays.data
            && (2..=arrays.len / 2).contains(&dictionary.values.len)
        {
            self.known.take_if(|(id, _)| *id != dictionary.id);
            let mut split = || EntryElements::new((self.split)(&dictionary.values)?, dictionary.values.len);
            if let (_, Some(known)) = self.known.get_or_insert_with(|| (dictionary.id, split())) {
                return known.of_rows(arrays, codes);
            }
        }
        (self.split)(arrays)
    }

    /// The first elements of a range: all of them unless they are too large together, and at least one.
    pub fn read(&mut self, expanded: &Expanded, mut range: Range<usize>) -> Vector {
        loop {
            let values = expanded.elements.values.slice(range.clone());
            let unwritten = mask::selection(expanded.unwritten.get(range.clone()).unwrap_or_default());
            if unwritten.is_empty() {
                return values;
            }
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
    Some(Expansion { split: Box::new(split), to_text: site.operands.output_function(), known: None })
}

fn of_jsonb(site: &Site) -> Option<Expansion> {
    let (as_text, mut original) = (site.result == Type::Text, site.operands.original());
    let split = move |arrays: &Vector| match Elements::of_jsonb(arrays, as_text) {
        Some((elements, unwritten)) => Some(Expanded { elements, unwritten }),
        None => (arrays.len == 1).then(|| original(std::slice::from_ref(arrays))).and(None),
    };
    Some(Expansion { split: Box::new(split), to_text: site.operands.output_function(), known: None })
}
