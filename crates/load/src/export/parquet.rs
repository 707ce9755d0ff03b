//! Record batches as a Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::source::arrow::{JSON, UUID};

/// A row group is in memory until it is whole.
const ROW_GROUP_BYTES: usize = 128 << 20;

/// The field itself, or a list's elements.
fn leaf(field: &Field) -> &Field {
    if let DataType::List(element) = field.data_type() { element } else { field }
}

/// Parquet's own intervals have neither a sign nor microseconds.
pub fn unsupported(schema: &Schema) -> Vec<String> {
    let intervals = schema.fields().iter().filter(|field| matches!(leaf(field).data_type(), DataType::Interval(_)));
    intervals.map(|field| field.name().clone()).collect()
}

pub fn writer<W: Write + Send>(file: W, schema: SchemaRef) -> Result<ArrowWriter<W>> {
    ensure!(!schema.fields().is_empty(), "a Parquet file must have a column");
    let plain = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let columns = plain.get_fields().iter().zip(schema.fields()).map(|(stored, field)| annotated(stored, leaf(field)));
    let options = ArrowWriterOptions::new()
        .with_parquet_schema(SchemaDescriptor::new(with_fields(&plain, columns.collect::<Result<_>>()?)))
        .with_properties(WriterProperties::builder().set_compression(Compression::SNAPPY).build());
    Ok(ArrowWriter::try_new_with_options(file, schema, options)?)
}

pub fn write<W: Write + Send>(writer: &mut ArrowWriter<W>, batch: &RecordBatch) -> Result<()> {
    writer.write(batch)?;
    if writer.in_progress_size() >= ROW_GROUP_BYTES {
        writer.flush()?;
    }
    Ok(())
}

/// Marks UUIDs and JSON as such, for readers that do not look at the Arrow schema.
fn annotated(stored: &TypePtr, leaf: &Field) -> Result<TypePtr> {
    let (logical, length) = match leaf.extension_type_name() {
        Some(UUID) => (LogicalType::Uuid, 16),
        Some(JSON) => (LogicalType::Json, -1),
        _ => return Ok(stored.clone()),
    };
    if stored.is_group() {
        return Ok(with_fields(
            stored,
            stored.get_fields().iter().map(|part| annotated(part, leaf)).collect::<Result<_>>()?,
        ));
    }
    let column = Type::primitive_type_builder(stored.name(), stored.get_physical_type()).with_length(length);
    Ok(Arc::new(column.with_repetition(stored.get_basic_info().repetition()).with_logical_type(Some(logical)).build()?))
}

fn with_fields(group: &Type, fields: Vec<TypePtr>) -> TypePtr {
    Arc::new(Type::GroupType { basic_info: group.get_basic_info().clone(), fields })
}
