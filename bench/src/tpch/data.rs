//! Generates the tables.

use std::fmt::Display;
use std::io::{self, Write};

use tpchgen::csv::*;
use tpchgen::generators::*;

/// Writes one table as CSV with a header.
pub fn write_csv(table: &str, scale: f64, out: &mut impl Write) -> io::Result<()> {
    macro_rules! generate {
        ($generator:ident, $csv:ident) => {
            write_lines($csv::header(), $generator::new(scale, 1, 1).iter().map($csv::new), out)
        };
    }
    match table {
        "region" => generate!(RegionGenerator, RegionCsv),
        "nation" => generate!(NationGenerator, NationCsv),
        "supplier" => generate!(SupplierGenerator, SupplierCsv),
        "customer" => generate!(CustomerGenerator, CustomerCsv),
        "part" => generate!(PartGenerator, PartCsv),
        "partsupp" => generate!(PartSuppGenerator, PartSuppCsv),
        "orders" => generate!(OrderGenerator, OrderCsv),
        "lineitem" => generate!(LineItemGenerator, LineItemCsv),
        _ => Err(io::Error::other(format!("TPC-H has no table {table}"))),
    }
}

fn write_lines(header: &str, mut rows: impl Iterator<Item: Display>, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{header}")?;
    rows.try_for_each(|row| writeln!(out, "{row}"))
}
