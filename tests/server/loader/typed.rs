//! Parquet and Arrow. The server's assignment casts are the oracle.

use std::sync::Arc;

use arrow_array::types::{Decimal256Type, Int32Type, IntervalDayTime};
use arrow_array::*;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::Field;
use parquet::arrow::ArrowWriter;

use super::Place;

fn array(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn decimals(units: impl IntoIterator<Item = i128>, precision: u8, scale: i8) -> ArrayRef {
    array(Decimal128Array::from_iter_values(units).with_precision_and_scale(precision, scale).unwrap())
}

fn numbers(count: usize) -> ArrayRef {
    array(Int32Array::from_iter_values(1..=count as i32))
}

fn parquet<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// Values, the type that `--create` gives them, the same in SQL, and the types to cast them to.
fn cases() -> Vec<(ArrayRef, &'static str, &'static str, &'static str)> {
    let lists = [Some(vec![Some(1), None]), Some(vec![]), None];
    let zoned = array(TimestampMillisecondArray::from(vec![0]).with_timezone("+00:00"));
    let item = Arc::new(Field::new_list_field(zoned.data_type().clone(), true));
    let cubes = [i64::MAX, -5].map(|root| <Decimal256Type as ArrowPrimitiveType>::Native::from(root).wrapping_pow(3));
    vec![
        (array(Int64Array::from(vec![Some(-7), None])), "int8", "-7|", "int2 float4 numeric(5,1) text"),
        (array(UInt64Array::from(vec![u64::MAX, 0])), "numeric(20)", "18446744073709551615|0", "float8 text"),
        (
            array(Float64Array::from(vec![0.1 + 0.2, -1e22, f64::NAN])),
            "float8",
            "0.30000000000000004|-1e22|NaN",
            "float4 numeric text",
        ),
        (array(Float32Array::from(vec![0.1, 16_777_216.0])), "float4", "0.1|16777216", "float8 numeric text"),
        (array(Float64Array::from(vec![3.0, -2e9])), "float8", "3|-2e9", "int4"),
        (
            decimals([1250, -5, 10i128.pow(29)], 30, 3),
            "numeric(30,3)",
            "1.250|-0.005|1e26",
            "numeric(40,1) float8 text",
        ),
        (
            array(Decimal256Array::from_iter_values(cubes).with_precision_and_scale(60, 4).unwrap()),
            "numeric(60,4)",
            "78463771692333509522426190271025445444293359109474248.2943|-0.0125",
            "numeric text",
        ),
        (
            array(Date32Array::from(vec![19_782, -719_163, i32::MAX])),
            "date",
            "2024-02-29|0001-12-31 BC|infinity",
            "timestamp timestamptz text",
        ),
        (
            array(TimestampMicrosecondArray::from(vec![1_710_054_000_000_001, -1, i64::MAX]).with_timezone("+02:00")),
            "timestamptz",
            "2024-03-10 07:00:00.000001Z|1969-12-31 23:59:59.999999Z|infinity",
            "date timestamp(0) time timetz text",
        ),
        (
            array(TimestampMillisecondArray::from(vec![9_000_000_000_000_000])),
            "timestamp",
            "287168-08-24 16:00",
            "date time timestamptz",
        ),
        (array(Time32MillisecondArray::from(vec![45_296_789])), "time", "12:34:56.789", "interval text"),
        (array(DurationSecondArray::from(vec![90, -100_000])), "interval", "90 s|-100000 s", "time text"),
        (array(IntervalDayTimeArray::from(vec![IntervalDayTime::new(2, 1500)])), "interval", "2 days 1.5 s", "text"),
        (
            array(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
            "int4[]",
            "{1,NULL}|{}|",
            "int8[] numeric[] text[] text",
        ),
        (array(FixedSizeListArray::new(item, 1, zoned, None)), "timestamptz[]", "{1970-01-01 00:00Z}", "date[] day[]"),
    ]
}

#[test]
fn a_typed_value_converts_as_an_assignment_cast_would() {
    const ZONE: &str = "America/New_York";
    let mut place =
        Place::new(&format!("SET timezone = '{ZONE}'; CREATE DOMAIN plain AS date; CREATE DOMAIN day AS plain"));
    let (mut job, mut tables) = (String::new(), Vec::new());
    for (index, (values, own_type, spellings, others)) in cases().into_iter().enumerate() {
        let types: Vec<_> = [own_type].into_iter().chain(others.split(' ')).collect();
        place.write(&format!("{index}"), parquet([("n", numbers(values.len())), ("v", values)]));
        for (number, sql_type) in types.into_iter().enumerate() {
            let table = format!("t{index}_{number}");
            place.sql.run(&format!(
                "CREATE TABLE {table}_oracle (n int, v {sql_type});
                 INSERT INTO {table}_oracle SELECT n, nullif(v, '')::{own_type}
                 FROM unnest(string_to_array('{spellings}', '|')) WITH ORDINALITY s (v, n)"
            ));
            if number > 0 {
                place.sql.run(&format!("CREATE TABLE {table} (n int, v {sql_type})"));
            }
            job += &format!(
                "[[table]]\nname = '{table}'\nfiles = '{index}'\ncreate = true\ndecimal = 'comma'\nnull = '-7'\n"
            );
            tables.push(table);
        }
    }
    place.write("job.toml", job);
    place.load(&format!("--job job.toml --set timezone={ZONE}")).exits(0);
    for table in tables {
        let mut rows =
            |table: &str| place.sql.lines(&format!("SELECT pg_typeof(v)::text, v::text FROM {table} ORDER BY n"));
        assert_eq!(rows(&table), rows(&format!("{table}_oracle")), "{table}");
    }
}

#[test]
fn nested_values_become_json_in_parquet_and_both_forms_of_arrow() {
    let mut place = Place::new("CREATE TABLE t (s jsonb, l jsonb)");
    let moments = array(TimestampNanosecondArray::from(vec![1_500_000_000, i64::MAX]).with_timezone("+00:00"));
    let field = Arc::new(Field::new("at", moments.data_type().clone(), true));
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), Some(vec![])]);
    let columns = [("l", array(lists)), ("s", array(StructArray::from(vec![(field, moments)])))];
    let batch = RecordBatch::try_from_iter(columns.clone()).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    file.write(&batch).and_then(|()| stream.write(&batch)).unwrap();
    for bytes in [parquet(columns), file.into_inner().unwrap(), stream.into_inner().unwrap()] {
        place.write("data", &bytes);
        place.load("-t t data --truncate").exits(0);
        let expected = [r#"{"at": "1970-01-01 00:00:01.5+00"}|[1, null]"#, r#"{"at": "infinity"}|[]"#];
        assert_eq!(place.sql.lines("SELECT * FROM t ORDER BY s"), expected);
        place.write("data", &bytes[..bytes.len() - 20]);
        place.load("-t t data --truncate").exits(1).says("data");
    }
}

#[test]
fn strings_are_text_and_bad_rows_load_again_with_their_folders() {
    let mut place = Place::new("CREATE TABLE t (n int2 CHECK (n <> 4), day date, year int)");
    let days = StringArray::from(vec!["01/02/2024", "13/02/2024", "NA", "NA", "\0"]);
    let whole = Float64Array::from(vec![1.0, 2.5, 3.0, 4.0, 5.0]);
    place.write("d/year=2024/a.parquet", parquet([("day", array(days)), ("N", array(whole))]));
    place.load("-t t d --null NA").exits(3).says("a.parquet:2: column \"n\": not an integer").says(":4: ").says(":5: ");
    assert_eq!(place.rejects("year=2024/a.parquet.copy.rej"), b"day\tn\n13/02/2024\t2.5\nNA\t4\n\0\t5\n");
    place.write("pg_aoload-rejects/year=2024/a.parquet.copy.rej", "day\tn\n2024-02-13\t2\n");
    place.load("-t t pg_aoload-rejects --pattern *.rej").exits(0);
    assert_eq!(place.rows(), "(1,2024-02-01,2024)(2,2024-02-13,2024)(3,,2024)");
}

#[test]
fn a_created_table_holds_every_file() {
    let mut place = Place::new("");
    place.write("1.parquet", parquet([("xmin", decimals([15], 2, 1)), ("n", array(Int64Array::from(vec![1])))]));
    let floats = || array(Float64Array::from(vec![0.5]));
    place.write("2.parquet", parquet([("n", floats()), ("xmin", decimals([123_456], 6, 3)), ("more", floats())]));
    place.write("long.parquet", parquet([("n", array(Int64Array::from(vec![i64::MAX])))]));
    place.write("day.parquet", parquet([("n", array(Date32Array::from(vec![1])))]));
    place.load("-t t --create long.parquet 2.parquet").exits(1).says("floats cannot hold");
    place.load("-t t --create day.parquet 2.parquet").exits(1).says("date in one file");
    place.load("-t t --create 1.parquet 2.parquet").exits(0).says("becomes column \"xmin_\"");
    assert_eq!(place.rows(), "(1.500,1,)(123.456,0.5,0.5)");
}

#[test]
fn a_failed_load_of_parquet_resumes() {
    let mut place = Place::new("CREATE TABLE t (n int CONSTRAINT odd CHECK (n <> 100000))");
    place.write("in.parquet", parquet([("n", numbers(150_000))]));
    let words = "-t t in.parquet --jobs 1 --batch-size 256kB --max-rejects 0";
    place.load(words).exits(1);
    place.sql.run("ALTER TABLE t DROP CONSTRAINT odd");
    place.load(words).exits(0).says("resuming");
    assert_eq!(place.sql.lines("SELECT count(*), count(DISTINCT n) FROM t"), ["150000|150000"]);
}

#[test]
fn the_same_file_in_another_folder_is_not_one_that_has_moved() {
    let mut place = Place::new("CREATE TABLE t (n int, year int)");
    for year in [2023, 2024] {
        place.write(&format!("year={year}/a"), parquet([("n", numbers(3))]));
    }
    place.load("-t t year=2023 --drop-indexes --after SELECT(1/0)").exits(1);
    place.load("-t t year=2024").exits(0);
    assert_eq!(place.sql.lines("SELECT year, count(*) FROM t GROUP BY 1 ORDER BY 1"), ["2023|3", "2024|3"]);
}

#[test]
fn joined_streams_all_load_and_joined_files_are_refused() {
    let stream = |name| {
        let batch = RecordBatch::try_from_iter([(name, numbers(2))]).unwrap();
        let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
        writer.write(&batch).and_then(|()| writer.into_inner()).unwrap()
    };
    let mut place = Place::new("");
    place.load_new("n int", [stream("n"), stream("n")].concat(), "").exits(0);
    assert_eq!(place.rows(), "(1)(1)(2)(2)");
    place.load_new("n int", [stream("n"), stream("m")].concat(), "").exits(1).says("other columns");
    let batch = RecordBatch::try_from_iter([("n", numbers(2))]).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    file.write(&batch).unwrap();
    for bytes in [parquet([("n", numbers(2))]), file.into_inner().unwrap()] {
        place.load_new("n int", bytes.repeat(2), "").exits(1).says("are joined");
    }
}

#[test]
fn a_stored_number_is_no_time() {
    let mut place = Place::new("");
    let stored = parquet([("v", array(Int64Array::from(vec![1_704_070_101, 20_240_131])))]);
    for bytes in [&stored[..], b"{\"v\": 1704070101}\n{\"v\": 20240131}\n"] {
        for (column, rows) in
            [("v date", "(2024-01-31)"), ("v timestamp", "(\"2024-01-31 00:00:00\")"), ("v interval", "")]
        {
            let ran = place.load_new(column, bytes, "--format jsonl");
            ran.exits(3).says("1704070101 is a number of unknown units");
            assert_eq!(place.rows(), rows);
        }
    }
    place.load_new("v date[]", "{\"v\": [1704070101]}\n{\"v\": [20240131]}\n", "--format jsonl").exits(3);
    assert_eq!(place.rows(), "({2024-01-31})");
}
