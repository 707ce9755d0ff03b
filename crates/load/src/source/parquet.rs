//! Parquet files, through the library's Arrow reader.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_schema::{DataType as Arrow, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type, TypePtr};

use super::{Description, RowSink, arrow, parquet_footer};

/// The values to decode at a time, so that they stay in the processor's cache.
const DECODED_BYTES: u64 = 1 << 20;
const MAX_BATCH_ROWS: u64 = 2048;
/// Roughly what a field takes on its way to the server, beyond its share of the file's decompressed pages.
const FIELD_BYTES: u64 = 8;

pub fn describe(file: &File) -> Result<Description> {
    let metadata = metadata_of(file)?;
    let (rows, bytes) = rows_and_bytes(metadata.metadata());
    Ok(Description { columns: arrow::columns_of(metadata.schema()), rows: Some(rows), bytes })
}

/// `size` is that of the file as it is stored.
pub fn read(file: File, size: u64, sink: &mut impl RowSink) -> Result<()> {
    let metadata = metadata_of(&file)?;
    let (rows, bytes) = rows_and_bytes(metadata.metadata());
    let batch_rows = (DECODED_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, MAX_BATCH_ROWS);
    let batches =
        ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata).with_batch_size(batch_rows as usize);
    let stored = |row: u64| (row as f64 / rows as f64 * size as f64) as u64;
    let mut row = 0;
    for batch in batches.build()? {
        let batch = batch?;
        let end = row + batch.num_rows() as u64;
        if arrow::send(&batch, stored(row)..stored(end), sink)?.is_break() {
            return Ok(());
        }
        row = end;
    }
    ensure!(row == rows, "the file is damaged: it has {row} rows, and says that it has {rows}");
    Ok(())
}

/// The rows, and roughly their bytes.
fn rows_and_bytes(metadata: &ParquetMetaData) -> (u64, u64) {
    let sum =
        |sizes: &mut dyn Iterator<Item = i64>| sizes.fold(0u64, |sum, size| sum.saturating_add(size.max(0) as u64));
    let chunks = || metadata.row_groups().iter().flat_map(|group| group.columns());
    let values = sum(&mut chunks().map(|chunk| chunk.num_values()));
    let bytes = sum(&mut chunks().map(|chunk| chunk.uncompressed_size()));
    (
        sum(&mut metadata.row_groups().iter().map(|group| group.num_rows())),
        bytes.saturating_add(values.saturating_mul(FIELD_BYTES)),
    )
}

/// The file's metadata, amended where the reader would otherwise lose something or fail.
fn metadata_of(file: &File) -> Result<ArrowReaderMetadata> {
    let (about, groups) = parquet_footer::read(file)?;
    let stored = about.schema_descr();
    let keys = about.key_value_metadata();
    let mut leaves = Leaves {
        columns: stored.columns().iter(),
        has_arrow_schema: keys.is_some_and(|keys| keys.iter().any(|entry| entry.key == ARROW_SCHEMA_META_KEY)),
    };
    let inferred = parquet_to_arrow_schema(stored, keys)?;
    let mut fields = Vec::new();
    for (field, stored) in inferred.fields().iter().zip(stored.root_schema().get_fields()) {
        let field = leaves.amend(field)?;
        fields.push(if has_variant(stored) { labelled(&field, arrow::VARIANT).into() } else { field });
    }
    let rows = groups.iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows()));
    let plain = Arc::new(SchemaDescriptor::new(without_annotations(&stored.root_schema_ptr())?));
    let about = FileMetaData::new(about.version(), rows, None, None, plain, None);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    Ok(ArrowReaderMetadata::try_new(Arc::new(ParquetMetaData::new(about, groups)), options)?)
}

fn has_variant(stored: &Type) -> bool {
    matches!(stored.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_)))
        || stored.is_group() && stored.get_fields().iter().any(|field| has_variant(field))
}

/// Strings and intervals are read as bytes. The reader would refuse the whole file for one malformed string, and would
/// drop an interval's months.
fn label_of_bytes(stored: &Type) -> Option<&'static str> {
    match stored.get_basic_info().converted_type() {
        ConvertedType::UTF8 | ConvertedType::ENUM => Some(arrow::UNCHECKED_TEXT),
        ConvertedType::JSON => Some(arrow::JSON),
        ConvertedType::INTERVAL => Some(arrow::PARQUET_INTERVAL),
        _ => None,
    }
}

fn without_annotations(stored: &TypePtr) -> Result<TypePtr> {
    Ok(Arc::new(match &**stored {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(without_annotations).collect::<Result<_>>()?,
        },
        Type::PrimitiveType { basic_info, physical_type, type_length, .. } if label_of_bytes(stored).is_some() => {
            let plain = Type::primitive_type_builder(stored.name(), *physical_type);
            plain.with_repetition(basic_info.repetition()).with_length(*type_length).build()?
        }
        other => other.clone(),
    }))
}

fn labelled(field: &Field, extension: &str) -> Field {
    let mut field = field.clone();
    field.metadata_mut().insert(arrow::EXTENSION.to_owned(), extension.to_owned());
    field
}

/// The stored columns, which are in the order of the Arrow schema's leaves.
struct Leaves<'a> {
    columns: std::slice::Iter<'a, Arc<ColumnDescriptor>>,
    has_arrow_schema: bool,
}

impl Leaves<'_> {
    fn amend(&mut self, field: &FieldRef) -> Result<FieldRef> {
        let amended = match field.data_type() {
            Arrow::List(child) => Arrow::List(self.amend(child)?),
            Arrow::LargeList(child) => Arrow::LargeList(self.amend(child)?),
            Arrow::ListView(child) => Arrow::ListView(self.amend(child)?),
            Arrow::LargeListView(child) => Arrow::LargeListView(self.amend(child)?),
            Arrow::FixedSizeList(child, length) => Arrow::FixedSizeList(self.amend(child)?, *length),
            Arrow::Map(child, is_sorted) => Arrow::Map(self.amend(child)?, *is_sorted),
            Arrow::Struct(fields) => {
                Arrow::Struct(fields.iter().map(|field| self.amend(field)).collect::<Result<_>>()?)
            }
            Arrow::Dictionary(_, values) => return self.amend_leaf(field, values),
            leaf => return self.amend_leaf(field, leaf),
        };
        Ok(Arc::new(Field::clone(field).with_data_type(amended)))
    }

    fn amend_leaf(&mut self, field: &Field, inferred: &Arrow) -> Result<FieldRef> {
        let column = self.columns.next().context("the file's two schemas disagree")?;
        let label = match column.logical_type_ref() {
            Some(LogicalType::Uuid) => Some(arrow::UUID),
            Some(LogicalType::Time(time)) if time.is_adjusted_to_u_t_c => Some(arrow::UTC_TIME),
            _ if field.extension_type_name() == Some(arrow::JSON) => None,
            _ => label_of_bytes(column.self_type()),
        };
        let amended = match (column.physical_type(), inferred) {
            // Nanoseconds would overflow outside the years 1678 to 2261. Spark, Hive and Impala store UTC, and only a
            // writer that adds an Arrow schema can say otherwise.
            (Physical::INT96, Arrow::Timestamp(_, zone)) => Arrow::Timestamp(
                TimeUnit::Microsecond,
                (zone.is_some() || !self.has_arrow_schema).then(|| "UTC".into()),
            ),
            (_, Arrow::Interval(_)) => Arrow::FixedSizeBinary(12),
            // Views do not copy a dictionary's long values for each row.
            (
                Physical::BYTE_ARRAY,
                Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View | Arrow::Binary | Arrow::LargeBinary,
            ) => Arrow::BinaryView,
            _ => inferred.clone(),
        };
        Ok(Arc::new(label.map_or_else(|| field.clone(), |label| labelled(field, label)).with_data_type(amended)))
    }
}
