//! Writes a table as Parquet, a group of rows at a time.

use std::fs::File;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;

/// How many rows are kept in memory.
const GROUP_ROWS: usize = 1 << 17;

/// One row's value of a column.
#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Number(u64),
    Text(&'a str),
}

enum Column {
    Numbers(Vec<i64>),
    Texts(Vec<ByteArray>),
}

pub(super) struct ParquetTable {
    writer: SerializedFileWriter<File>,
    columns: Vec<Column>,
    rows: usize,
    /// A trace has few different texts, whose bytes its rows share.
    texts: FxHashMap<String, ByteArray>,
}

impl ParquetTable {
    /// One with the columns of this row, which is not added.
    pub fn new(file: File, row: &[(&str, Cell)]) -> Result<Self> {
        let mut fields = String::new();
        let mut columns = Vec::new();
        for (name, cell) in row {
            let (field, column) = match cell {
                Cell::Number(_) => (
                    format!("required int64 {name};"),
                    Column::Numbers(Vec::new()),
                ),
                Cell::Text(_) => (
                    format!("required binary {name} (STRING);"),
                    Column::Texts(Vec::new()),
                ),
            };
            fields += &field;
            columns.push(column);
        }
        let schema = parse_message_type(&format!("message trace {{ {fields} }}"))?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .build();
        Ok(Self {
            writer: SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?,
            columns,
            rows: 0,
            texts: FxHashMap::default(),
        })
    }

    /// Adds a row with the same columns.
    pub fn add(&mut self, row: &[(&str, Cell)]) -> Result<()> {
        for (column, &(_, cell)) in self.columns.iter_mut().zip(row) {
            match (column, cell) {
                (Column::Numbers(numbers), Cell::Number(number)) => {
                    numbers.push(number.cast_signed())
                }
                (Column::Texts(texts), Cell::Text(text)) => {
                    let known = self.texts.get(text).cloned();
                    let bytes = known.unwrap_or_else(|| {
                        self.texts.entry(text.into()).or_insert(text.into()).clone()
                    });
                    texts.push(bytes);
                }
                _ => unreachable!("a column keeps its type"),
            }
        }
        self.rows += 1;
        if self.rows == GROUP_ROWS {
            self.write_group()?;
        }
        Ok(())
    }

    /// Writes the rest. Until then the file cannot be read.
    pub fn close(mut self) -> Result<()> {
        if self.rows > 0 {
            self.write_group()?;
        }
        self.writer.close().map(drop)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.expect("the schema has each column");
            match column {
                Column::Numbers(numbers) => {
                    writer
                        .typed::<Int64Type>()
                        .write_batch(&std::mem::take(numbers), None, None)?
                }
                Column::Texts(texts) => writer.typed::<ByteArrayType>().write_batch(
                    &std::mem::take(texts),
                    None,
                    None,
                )?,
            };
            writer.close()?;
        }
        self.rows = 0;
        group.close().map(drop)
    }
}
