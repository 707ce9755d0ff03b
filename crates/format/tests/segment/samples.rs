//! Seeded columns, at least one for each encoding. The golden files hold these, so add to them but change none.

use ao_vector::numeric::write_payload;
use ao_vector::{Kind, Scalar};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.bits() as u8).collect()
    }

    pub fn words(&mut self, count: usize) -> Vec<u8> {
        let words = "river straße museum поиск a the carefully window 42 https:// .example.org/ ticket harbour";
        let words: Vec<&str> = words.split(' ').collect();
        (0..count).map(|_| self.pick(&words)).collect::<Vec<_>>().join(" ").into_bytes()
    }
}

/// An owned value that equals only an identical one. Numerics are in PostgreSQL's form, and floats are their bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Null,
    Int(i64),
    Float(u64),
    Bytes(Vec<u8>),
}

impl Value {
    pub fn of(scalar: Scalar<'_>) -> Self {
        match scalar {
            Scalar::Null => Self::Null,
            Scalar::Int(value) => Self::Int(value),
            Scalar::Float(value) => float(value),
            Scalar::Decimal { units, scale } => decimal(units, scale),
            Scalar::Bytes(value) => Self::Bytes(value.to_vec()),
        }
    }

    pub fn scalar(&self) -> Scalar<'_> {
        match self {
            Self::Null => Scalar::Null,
            Self::Int(value) => Scalar::Int(*value),
            Self::Float(bits) => Scalar::Float(f64::from_bits(*bits)),
            Self::Bytes(value) => Scalar::Bytes(value),
        }
    }
}

fn float(value: f64) -> Value {
    Value::Float(value.to_bits())
}

fn decimal(units: i128, scale: u8) -> Value {
    let mut payload = Vec::new();
    write_payload(units, scale, &mut payload);
    Value::Bytes(payload)
}

/// The same random bits for every row of a run.
fn of_run(row: usize, len: usize) -> Random {
    Random((row / len) as u64 * 7919)
}

pub struct Sample {
    pub name: &'static str,
    pub kind: Kind,
    /// Those that a few thousand rows without NULLs get, sorted.
    pub encodings: &'static [&'static str],
    value: fn(usize, &mut Random) -> Value,
}

impl Sample {
    /// About `null_percent` of the values are NULL.
    pub fn values(&self, rows: usize, null_percent: usize, seed: u64) -> Vec<Value> {
        let random = &mut Random(seed);
        (0..rows)
            .map(|row| if random.below(100) < null_percent { Value::Null } else { (self.value)(row, random) })
            .collect()
    }

    pub fn named(name: &str) -> &'static Self {
        SAMPLES.iter().find(|sample| sample.name == name).expect("a sample of that name")
    }
}

pub const NUMERIC_NAN: [u8; 2] = 0xC000u16.to_ne_bytes();
const ODD_FLOATS: [u64; 6] = [0x7ff8 << 48, 0xfff0_0000_0000_0001, 1 << 63, 0x7ff << 52, 0xfff << 52, 1];

macro_rules! samples {
    ($($name:ident: $kind:ident $encodings:expr, $value:expr;)+) => {
        pub const SAMPLES: &[Sample] =
            &[$(Sample { name: stringify!($name), kind: Kind::$kind, encodings: &$encodings, value: $value }),+];
    };
}

samples! {
    nothing: Int ["null"], |_, _| Value::Null;
    constant: Int ["constant"], |_, _| Value::Int(i64::MIN);
    small: Int ["bit-packed"], |_, random| Value::Int(random.below(1000) as i64 - 500);
    seconds: Int ["bit-packed"], |_, random| Value::Int(800_000_000_000_123 + random.below(9000) as i64 * 1_000_000);
    large: Int ["bit-packed"], |_, random| Value::Int(random.bits() as i64 >> 9);
    hashes: Int ["plain"], |_, random| Value::Int(random.bits() as i64);
    serial: Int ["delta"], |row, _| Value::Int((i64::MAX - 100).wrapping_add(3 * row as i64));
    falling: Int ["delta"], |row, random| Value::Int(random.below(9) as i64 - 500 * row as i64);
    short_runs: Int ["plain", "run-length"], |row, _| Value::Int(of_run(row, 3).bits() as i64);
    long_runs: Int ["bit-packed", "run-length"], |row, _| Value::Int(of_run(row, 150).below(1 << 20) as i64);
    sorted_runs: Int ["delta", "run-length"], |row, _| Value::Int((row / 4 * 50 + of_run(row, 4).below(30)) as i64);
    skewed: Int ["bit-packed", "sparse"],
        |_, random| Value::Int(if random.below(25) == 0 { random.below(1 << 30) as i64 } else { 200 });
    extremes: Int ["bit-packed", "dictionary"], |_, random| Value::Int(random.pick(&[i64::MIN, -1, 0, 77, i64::MAX]));
    prices: Float ["alp", "bit-packed"], |_, random| float((random.below(300_000) as f64 - 999.0) / 100.0);
    single_prices: Float ["alp", "bit-packed"], |_, random| float((random.below(9000) as f32 / 10.0).into());
    odd_prices: Float ["alp", "bit-packed"], |_, random| match random.below(40) {
        0 => Value::Float(random.pick(&ODD_FLOATS)),
        _ => float(random.below(5000) as f64 / 1000.0),
    };
    singles: Float ["bit-packed"], |_, random| float(f32::from_bits(random.bits() as u32 >> 2).into());
    float_bits: Float ["plain"], |_, random| Value::Float(random.bits());
    odd_floats: Float ["bit-packed", "dictionary"], |_, random| Value::Float(random.pick(&ODD_FLOATS));
    money: Numeric ["bit-packed", "scaled"], |_, random| decimal(random.below(1 << 24) as i128 - 5000, 2);
    one_amount: Numeric ["constant", "scaled"], |_, _| decimal(150, 2);
    mixed_scales: Numeric ["bit-packed", "scaled"], |_, random| decimal(random.below(90_000) as i128, random.below(5) as u8);
    far_scales: Numeric ["fsst"], |_, random| decimal(random.below(9) as i128 * 100_000_001, random.pick(&[0, 30]));
    huge_numerics: Numeric ["plain"], |_, random| match random.below(30) {
        0 => Value::Bytes(NUMERIC_NAN.to_vec()),
        _ => decimal(i128::from(random.bits() as i64) * i128::from(random.bits() >> 2), 3),
    };
    one_string: Bytes ["constant", "dictionary"], |_, _| Value::Bytes(b"the same in every row, and rather long".to_vec());
    empty: Bytes ["constant", "dictionary"], |_, _| Value::Bytes(Vec::new());
    labels: Bytes ["bit-packed", "dictionary"], |_, random| Value::Bytes(vec![0; random.below(20)]);
    phrases: Bytes ["bit-packed", "dictionary"], |_, random| Value::Bytes(Random(random.below(700) as u64).words(4));
    sentences: Bytes ["fsst"], |_, random| {
        let count = 3 + random.below(5);
        Value::Bytes(random.words(count))
    };
    escaped: Bytes ["fsst"], |row, random| match row % 16 {
        0 => Value::Bytes(Vec::new()),
        1 => Value::Bytes([random.bytes(3), vec![0xff, 0xff, 0]].concat()),
        _ => Value::Bytes(random.words(5)),
    };
    uuids: Bytes ["plain"], |_, random| Value::Bytes(random.bytes(16));
    uuid_runs: Bytes ["plain", "run-length"], |row, _| Value::Bytes(of_run(row, 3).bytes(16));
    blobs: Bytes ["plain"], |row, random| Value::Bytes(random.bytes(1 + row % 13));
    quotients: Numeric ["bit-packed", "scaled"], |_, random| match random.below(1 << 24) as i128 - 5000 {
        cents if cents % 9 == 0 => decimal(cents * 10i128.pow(18), 20),
        cents => decimal(cents * 10i128.pow(14), 16),
    };
    wide_numerics: Numeric ["plain", "scaled"],
        |_, random| decimal(i128::from(random.bits() as i64) * i128::from(random.bits() >> 2), 30);
}
