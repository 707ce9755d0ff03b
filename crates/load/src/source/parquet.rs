//! Parquet files. Plain columns and lists of plain values are read by column; anything deeper becomes JSON.

use std::fs::File;
use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use parquet::basic::{ConvertedType, Repetition};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::parquet_value::{Meaning, to_json};
use super::{produced, typed};
use crate::db::{NewColumn, array_literal};

/// Rows to decode at a time: few enough that long values do not add up to much.
const ROWS_AT_A_TIME: usize = 128;
const ENDS_EARLY: &str = "a column has fewer values than its row group has rows";

enum Shape {
    /// `list_level` is the definition level of an empty list, if the column is a list.
    Leaf {
        index: usize,
        meaning: Meaning,
        list_level: Option<i16>,
    },
    Nested(TypePtr),
}

/// Appends a column's next value as text, or returns false for NULL.
type Cells = Box<dyn FnMut(&mut Vec<u8>) -> Result<bool>>;

/// The columns, and the rows as lines of COPY text. `consumed` rises to `size` as they are read.
pub fn open(file: File, size: u64, consumed: Arc<AtomicU64>) -> Result<(Vec<NewColumn>, Box<dyn Read>)> {
    let reader = guarded(|| Ok(SerializedFileReader::new(file)?))?;
    let schema = reader.metadata().file_metadata().schema_descr_ptr();
    let total_rows = reader.metadata().file_metadata().num_rows().max(1) as f64;
    let fields = schema.root_schema().get_fields();
    let shapes: Vec<Shape> = (0..fields.len()).map(|field| shape_of(&schema, field)).collect();
    let column = |(field, shape): (&TypePtr, &Shape)| NewColumn {
        name: field.name().to_owned(),
        sql_type: match shape {
            Shape::Leaf { meaning, list_level, .. } => meaning.sql_type() + list_level.map_or("", |_| "[]"),
            Shape::Nested(_) => "jsonb".to_owned(),
        },
    };
    let columns = fields.iter().zip(&shapes).map(column).collect();

    let (mut groups, mut cells, mut value) = (0..reader.num_row_groups(), Vec::<Cells>::new(), Vec::new());
    let (mut rows_left, mut rows_read) = (0, 0.0);
    let mut next_row = move |out: &mut Vec<u8>| {
        while rows_left <= 0 {
            let Some(group) = groups.next() else { return Ok(false) };
            let group = reader.get_row_group(group)?;
            rows_left = group.metadata().num_rows();
            cells = shapes.iter().map(|shape| cells_of(&*group, shape)).collect::<Result<_>>()?;
        }
        typed::write_row(&mut cells, &mut value, out, |next_cell, value| next_cell(value))?;
        rows_left -= 1;
        rows_read += 1.0;
        consumed.store((rows_read / total_rows * size as f64) as u64, Ordering::Relaxed);
        Ok(true)
    };
    Ok((columns, produced(move |out| guarded(|| next_row(out)))))
}

/// The library panics on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| anyhow!("the Parquet file is damaged"))?
}

fn shape_of(schema: &SchemaDescriptor, field_index: usize) -> Shape {
    let field = &schema.root_schema().get_fields()[field_index];
    let mut leaves = (0..schema.num_columns()).filter(|&leaf| schema.get_column_root_idx(leaf) == field_index);
    if let (Some(index), None) = (leaves.next(), leaves.next()) {
        let column = schema.column(index);
        let info = field.get_basic_info();
        let is_list = info.converted_type() == ConvertedType::LIST && column.path().parts().len() <= 3;
        if field.is_primitive() || is_list && column.max_rep_level() == 1 {
            let list_level =
                (column.max_rep_level() == 1).then(|| i16::from(info.repetition() == Repetition::OPTIONAL));
            return Shape::Leaf { index, meaning: Meaning::of(&column), list_level };
        }
    }
    Shape::Nested(Arc::clone(field))
}

fn cells_of(group: &dyn RowGroupReader, shape: &Shape) -> Result<Cells> {
    let (index, meaning, list_level) = match *shape {
        Shape::Leaf { index, meaning, list_level } => (index, meaning, list_level),
        Shape::Nested(ref field) => return nested_cells(group, field),
    };
    let levels = Levels { present: group.metadata().column(index).column_descr().max_def_level(), list: list_level };
    Ok(match group.get_column_reader(index)? {
        ColumnReader::BoolColumnReader(reader) => leaf_cells(reader, levels, |value, out| write!(out, "{value}")),
        ColumnReader::FloatColumnReader(reader) => leaf_cells(reader, levels, |value, out| write!(out, "{value:?}")),
        ColumnReader::DoubleColumnReader(reader) => leaf_cells(reader, levels, |value, out| write!(out, "{value:?}")),
        ColumnReader::Int32ColumnReader(reader) => leaf_cells(reader, levels, move |&value, out| {
            meaning.write_integer(value.into(), (value as u32).into(), out)
        }),
        ColumnReader::Int64ColumnReader(reader) => {
            leaf_cells(reader, levels, move |&value, out| meaning.write_integer(value, value as u64, out))
        }
        ColumnReader::Int96ColumnReader(reader) => leaf_cells(reader, levels, |value, out| {
            typed::write_timestamp(i128::from(value.to_micros()) * 1000, "", out)
        }),
        ColumnReader::ByteArrayColumnReader(reader) => {
            leaf_cells(reader, levels, move |value, out| meaning.write_bytes(value.data(), out))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            leaf_cells(reader, levels, move |value, out| meaning.write_bytes(value.data(), out))
        }
    })
}

/// The definition levels that mean a value and an empty list.
#[derive(Clone, Copy)]
struct Levels {
    present: i16,
    list: Option<i16>,
}

fn leaf_cells<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    levels: Levels,
    write: impl Fn(&T::T, &mut Vec<u8>) -> io::Result<()> + 'static,
) -> Cells {
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    let (mut level, mut value, mut level_count) = (0, 0, 0);
    Box::new(move |out| {
        if level == level_count {
            definitions.clear();
            repetitions.clear();
            values.clear();
            level_count =
                reader.read_records(ROWS_AT_A_TIME, Some(&mut definitions), Some(&mut repetitions), &mut values)?.2;
            ensure!(level_count > 0, ENDS_EARLY);
            (level, value) = (0, 0);
        }
        let mut write_element = |level: usize, out: &mut Vec<u8>| -> Result<bool> {
            let is_present = definitions.get(level).is_none_or(|&definition| definition == levels.present);
            if is_present {
                write(values.get(value).context(ENDS_EARLY)?, out)?;
                value += 1;
            }
            Ok(is_present)
        };
        let first = level;
        level += 1;
        let Some(empty_list) = levels.list else { return write_element(first, out) };
        level += repetitions[level..].iter().take_while(|&&repetition| repetition > 0).count();
        let mut elements = Vec::new();
        for level in (first..level).filter(|&level| definitions[level] > empty_list) {
            let mut element = Vec::new();
            elements.push(write_element(level, &mut element)?.then_some(element));
        }
        out.extend(array_literal(elements));
        Ok(definitions[first] >= empty_list)
    })
}

fn nested_cells(group: &dyn RowGroupReader, field: &TypePtr) -> Result<Cells> {
    let projection = Type::group_type_builder("row").with_fields(vec![Arc::clone(field)]).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(projection)));
    let mut rows = TreeBuilder::new().with_batch_size(ROWS_AT_A_TIME).as_iter(schema, group)?;
    Ok(Box::new(move |out| match rows.next().context(ENDS_EARLY)??.get_column_iter().next() {
        None | Some((_, Field::Null)) => Ok(false),
        Some((_, value)) => Ok(serde_json::to_writer(out, &to_json(value)?).map(|()| true)?),
    }))
}
