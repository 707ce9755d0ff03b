//! What a scan can get straight from the columns of a document's paths.

use std::ops::Range;

use ao_vector::functions::write_decimal;
use ao_vector::jsonb::Type;
use ao_vector::{BytesBuilder, Data, Scalar, Vector, mask, numeric};

use super::tree::{Holding, Node, Tree, UNSPLIT};
use super::{Cast, Condition, Keys};
use crate::{BlockSummary, Bounds, Damage, Segment, SegmentReader, Source};

/// A value that follows from a document, and raises no error. No path is empty.
#[derive(Clone)]
pub enum Field {
    /// As `->` gives it.
    Json(Keys),
    /// As `->>` gives it.
    Text(Keys),
    /// The result of a cast where the stored value shows it, and else NULL.
    Cast(Cast),
    /// What that cast is applied to, in the rows where the stored value does not show its result. Else NULL.
    Uncast(Cast),
    Condition(Condition),
}

/// A field's values, as far as the columns tell them.
pub struct Found {
    pub values: Vector,
    /// The rows of `values` that must be computed from their documents instead, ascending.
    pub undecided: Vec<u32>,
}

/// What the footer says of a field in some rows.
#[derive(Clone, Copy, Default)]
pub struct FieldSummary {
    pub may_be_null: bool,
    pub may_be_present: bool,
    pub bounds: Option<Bounds>,
    /// A stored column that has just these values.
    pub column: Option<usize>,
}

impl FieldSummary {
    pub(super) fn of(summary: &BlockSummary) -> Self {
        let may_be_present = (summary.nulls as usize) < summary.rows.len();
        Self { may_be_null: summary.nulls > 0, may_be_present, bounds: summary.bounds, column: None }
    }

    pub(super) const NULL: Self = Self { may_be_null: true, may_be_present: false, bounds: None, column: None };
}

/// The footer's word on a tree's columns: in the whole file, or in the blocks that hold the first of some rows.
pub(super) struct Footer<'a> {
    pub tree: &'a Tree,
    segment: &'a Segment,
    source: &'a mut dyn Source,
    /// Cut short to where all those blocks reach.
    rows: Option<&'a mut Range<u32>>,
}

/// The types that a node's values may have in some rows.
#[derive(Clone, Copy)]
pub(super) struct Types(u8);

impl Types {
    pub fn has(self, of: Type) -> bool {
        self.0 >> of as u8 & 1 != 0
    }

    pub fn is_within(self, types: &[Type]) -> bool {
        types.iter().fold(self.0, |others, &of| others & !(1 << of as u8)) == 0
    }

    pub fn has_unsplit(self) -> bool {
        self.0 >> UNSPLIT != 0
    }
}

impl Footer<'_> {
    pub fn extent(&mut self, node: &Node, holding: Holding) -> Result<FieldSummary, Damage> {
        let Some(column) = node.column(holding) else { return Ok(FieldSummary::NULL) };
        let extent = match &mut self.rows {
            Some(rows) => {
                let block = self.segment.block(self.source, column, rows.start)?;
                rows.end = rows.end.min(block.rows.end);
                FieldSummary::of(&block)
            }
            None => FieldSummary::of(&self.segment.column(self.source, column)?.record.summary),
        };
        Ok(FieldSummary { column: Some(column), ..extent })
    }

    pub fn types(&mut self, node: &Node) -> Result<Types, Damage> {
        let Some(Bounds::Int(least, greatest)) = self.extent(node, Holding::Types)?.bounds else { return Ok(Types(0)) };
        let mut types = (least.max(0)..=greatest.min(UNSPLIT)).fold(0, |types, of| types | 1 << of);
        // Between the bounds, a type may be there only if its column has values.
        for of in Type::ALL.into_iter().filter(|&of| least < of as i64 && (of as i64) < greatest) {
            let is_split = of == Type::Object && !node.children.is_empty();
            if let Some(holding) = Holding::of(of).filter(|_| !is_split && !node.is_root())
                && !self.extent(node, holding)?.may_be_present
            {
                types &= !(1 << of as u8);
            }
        }
        Ok(Types(types))
    }
}

/// Some rows of a tree's columns.
pub(super) struct Columns<'a> {
    pub tree: &'a Tree,
    segment: &'a Segment,
    reader: &'a mut SegmentReader,
    source: &'a mut dyn Source,
    rows: Range<u32>,
    picked: Option<&'a [u32]>,
}

/// In place of a type: the row has no value at the path.
pub(super) const MISSING: u8 = UNSPLIT as u8 + 1;

impl Columns<'_> {
    pub fn len(&self) -> usize {
        self.picked.map_or(self.rows.len(), <[u32]>::len)
    }

    /// Of the whole file.
    pub fn footer(&mut self) -> Footer<'_> {
        Footer { tree: self.tree, segment: self.segment, source: self.source, rows: None }
    }

    pub fn read(&mut self, node: &Node, holding: Holding) -> Result<Vector, Damage> {
        match node.column(holding) {
            Some(column) => self.reader.read_stored(self.source, column, self.rows.clone(), self.picked),
            None => Ok(Vector::null(self.len())),
        }
    }

    /// For each row, the number of its [`Type`], or [`UNSPLIT`], or [`MISSING`].
    pub fn types(&mut self, node: &Node) -> Result<Vec<u8>, Damage> {
        let (types, narrow) = (self.read(node, Holding::Types)?, |of: i64| (of as u64).min(UNSPLIT as u64) as u8);
        let mut narrowed = match &types.data {
            Data::Int(values) => values.iter().copied().map(narrow).collect(),
            Data::Constant(value) if let Scalar::Int(of) = value.get(0) => vec![narrow(of); types.len],
            _ => vec![MISSING; types.len],
        };
        for (of, &is_null) in narrowed.iter_mut().zip(types.nulls.as_deref().map_or(&[][..], Vec::as_slice)) {
            *of = if is_null { MISSING } else { *of };
        }
        Ok(narrowed)
    }

    /// The values of one column, with the rows of all other types undecided.
    fn only(&mut self, node: &Node, holding: Holding, decided: &[Type]) -> Result<Found, Damage> {
        let mut is_undecided = [true; MISSING as usize + 1];
        decided.iter().map(|&of| of as u8).chain([MISSING]).for_each(|of| is_undecided[usize::from(of)] = false);
        let flags: Vec<_> = self.types(node)?.iter().map(|&of| is_undecided[usize::from(of)]).collect();
        Ok(Found { values: self.read(node, holding)?, undecided: mask::selection(&flags) })
    }

    fn texts(&mut self, node: &Node) -> Result<Found, Damage> {
        let types = self.footer().types(node)?;
        if ![Type::Number, Type::False, Type::True].into_iter().any(|of| types.has(of)) {
            return self.only(node, Holding::Strings, &[Type::String, Type::Null]);
        }
        let (strings, numbers) = (self.read(node, Holding::Strings)?, self.read(node, Holding::Numbers)?);
        let mut texts = BytesBuilder::with_capacity(self.len(), 8 * self.len());
        let (mut nulls, mut undecided) = (Vec::with_capacity(self.len()), Vec::new());
        for (row, of) in self.types(node)?.into_iter().enumerate() {
            nulls.push(of == MISSING || of == Type::Null as u8);
            texts.push_with(|out| match Type::ALL.get(usize::from(of)) {
                Some(Type::String) if let Scalar::Bytes(text) = strings.get(row) => out.extend_from_slice(text),
                Some(Type::Number) if let Some(number) = numeric::of_scalar(numbers.get(row)) => {
                    write_decimal(number, out)
                }
                Some(Type::False) => out.extend_from_slice(b"false"),
                Some(Type::True) => out.extend_from_slice(b"true"),
                _ => undecided.extend((!nulls[row]).then_some(row as u32)),
            });
        }
        Ok(Found { values: Vector::of_strings(texts.finish(), nulls), undecided })
    }
}

/// The types of which a node's column of containers has the whole value.
fn whole_containers(node: &Node) -> &'static [Type] {
    if node.children.is_empty() { &[Type::Array, Type::Object] } else { &[Type::Array] }
}

impl Field {
    /// All that it depends on lies on these paths, or below them.
    pub fn paths(&self) -> Vec<Keys> {
        match self {
            Self::Json(keys) | Self::Text(keys) | Self::Cast(Cast { keys, .. }) | Self::Uncast(Cast { keys, .. }) => {
                vec![keys.clone()]
            }
            Self::Condition(condition) => condition.paths(),
        }
    }

    /// `None` where the file has no columns for it. `column` is that of the documents.
    pub fn read(
        &self,
        reader: &mut SegmentReader,
        source: &mut dyn Source,
        column: usize,
        rows: Range<u32>,
        picked: Option<&[u32]>,
    ) -> Result<Option<Found>, Damage> {
        let segment = reader.segment().clone();
        let Some(tree) = segment.tree(column) else { return Ok(None) };
        self.read_from(&mut Columns { tree, segment: &segment, reader, source, rows, picked })
    }

    fn read_from(&self, columns: &mut Columns<'_>) -> Result<Option<Found>, Damage> {
        let all = |values| Ok(Some(Found { values, undecided: Vec::new() }));
        match self.extent_in(&mut columns.footer())? {
            Some(FieldSummary { may_be_present: false, .. }) => return all(Vector::null(columns.len())),
            Some(FieldSummary { column: Some(column), .. }) => {
                return all(columns.reader.read_stored(
                    columns.source,
                    column,
                    columns.rows.clone(),
                    columns.picked,
                )?);
            }
            _ => {}
        }
        let tree = columns.tree;
        match self {
            Self::Json(keys) => {
                tree.find(keys).map(|node| columns.only(node, Holding::Containers, whole_containers(node))).transpose()
            }
            Self::Text(keys) => tree.find(keys).map(|node| columns.texts(node)).transpose(),
            Self::Cast(cast) => tree.find(&cast.keys).map_or(Ok(None), |node| all(cast.read(node, columns)?)),
            Self::Uncast(cast) => {
                let (Some(node), Some(mut found)) = (tree.find(&cast.keys), cast.operand().read_from(columns)?) else {
                    return Ok(None);
                };
                let Some(is_open) = cast.read(node, columns)?.null_mask() else {
                    return all(Vector::null(columns.len()));
                };
                found.undecided.retain(|&row| is_open[row as usize]);
                found.values = found.values.with_nulls(Some(mask::not(&is_open).into()));
                Ok(Some(found))
            }
            Self::Condition(condition) => condition.read(columns),
        }
    }

    /// Of the whole file, or of the first of `rows`, which are cut short to those that it holds for.
    pub fn extent(
        &self,
        segment: &Segment,
        source: &mut dyn Source,
        column: usize,
        rows: Option<&mut Range<u32>>,
    ) -> Result<Option<FieldSummary>, Damage> {
        let Some(tree) = segment.tree(column) else { return Ok(None) };
        self.extent_in(&mut Footer { tree, segment, source, rows })
    }

    fn extent_in(&self, footer: &mut Footer<'_>) -> Result<Option<FieldSummary>, Damage> {
        let keys = match self {
            Self::Json(keys) | Self::Text(keys) | Self::Cast(Cast { keys, .. }) | Self::Uncast(Cast { keys, .. }) => {
                keys
            }
            Self::Condition(condition) => return condition.extent(footer),
        };
        let Some(node) = footer.tree.find(keys) else { return Ok(None) };
        let types = footer.types(node)?;
        Ok(match self {
            Self::Cast(cast) => cast.extent(node, types, footer)?,
            Self::Uncast(cast) => cast.extent(node, types, footer)?.map(|_| FieldSummary::NULL),
            _ if types.has_unsplit() => None,
            Self::Text(_) if types.is_within(&[Type::String, Type::Null]) => {
                Some(footer.extent(node, Holding::Strings)?)
            }
            Self::Json(_) if types.is_within(whole_containers(node)) => {
                Some(FieldSummary { bounds: None, ..footer.extent(node, Holding::Containers)? })
            }
            _ => {
                let values = footer.extent(node, Holding::Types)?;
                let may_be_null = values.may_be_null || matches!(self, Self::Text(_)) && types.has(Type::Null);
                Some(FieldSummary { may_be_null, may_be_present: values.may_be_present, ..FieldSummary::default() })
            }
        })
    }
}
