//! Generates the tables.

use std::io::{self, Write};

use tpcdsgen::config::{SessionBuilder, Table};
use tpcdsgen::csv::*;
use tpcdsgen::row::*;

/// Writes one table as CSV with a header.
pub fn write_csv(table: &str, scale: f64, out: &mut impl Write) -> io::Result<()> {
    let session = SessionBuilder::new().with_scale_factor(scale).build().map_err(io::Error::other)?;
    macro_rules! generate {
        ($table:ident, $generator:ident, $csv:ident) => {{
            let source_rows = *session.get_source_row_range(Table::$table).end();
            writeln!(out, "{}", $csv::header())?;
            $generator::new(session, source_rows).try_for_each(|row| writeln!(out, "{}", $csv::new(&row)))
        }};
    }
    match table {
        "call_center" => generate!(CallCenter, CallCenterRowGenerator, CallCenterCsv),
        "catalog_page" => generate!(CatalogPage, CatalogPageRowGenerator, CatalogPageCsv),
        "catalog_returns" => generate!(CatalogReturns, CatalogReturnsRowGenerator, CatalogReturnsCsv),
        "catalog_sales" => generate!(CatalogSales, CatalogSalesRowGenerator, CatalogSalesCsv),
        "customer" => generate!(Customer, CustomerRowGenerator, CustomerCsv),
        "customer_address" => generate!(CustomerAddress, CustomerAddressRowGenerator, CustomerAddressCsv),
        "customer_demographics" => {
            generate!(CustomerDemographics, CustomerDemographicsRowGenerator, CustomerDemographicsCsv)
        }
        "date_dim" => generate!(DateDim, DateDimRowGenerator, DateDimCsv),
        "household_demographics" => {
            generate!(HouseholdDemographics, HouseholdDemographicsRowGenerator, HouseholdDemographicsCsv)
        }
        "income_band" => generate!(IncomeBand, IncomeBandRowGenerator, IncomeBandCsv),
        "inventory" => generate!(Inventory, InventoryRowGenerator, InventoryCsv),
        "item" => generate!(Item, ItemRowGenerator, ItemCsv),
        "promotion" => generate!(Promotion, PromotionRowGenerator, PromotionCsv),
        "reason" => generate!(Reason, ReasonRowGenerator, ReasonCsv),
        "ship_mode" => generate!(ShipMode, ShipModeRowGenerator, ShipModeCsv),
        "store" => generate!(Store, StoreRowGenerator, StoreCsv),
        "store_returns" => generate!(StoreReturns, StoreReturnsRowGenerator, StoreReturnsCsv),
        "store_sales" => generate!(StoreSales, StoreSalesRowGenerator, StoreSalesCsv),
        "time_dim" => generate!(TimeDim, TimeDimRowGenerator, TimeDimCsv),
        "warehouse" => generate!(Warehouse, WarehouseRowGenerator, WarehouseCsv),
        "web_page" => generate!(WebPage, WebPageRowGenerator, WebPageCsv),
        "web_returns" => generate!(WebReturns, WebReturnsRowGenerator, WebReturnsCsv),
        "web_sales" => generate!(WebSales, WebSalesRowGenerator, WebSalesCsv),
        "web_site" => generate!(WebSite, WebSiteRowGenerator, WebSiteCsv),
        _ => Err(io::Error::other(format!("TPC-DS has no table {table}"))),
    }
}
