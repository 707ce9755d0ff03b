//! Fills the 22 query templates with substitution parameters.

use fastrand::Rng;
use tpchgen::distribution::{Distribution, Distributions};
use tpchgen::generators::NationGenerator;
use tpchgen::q_and_a::queries::query as template;

/// The specification's validation parameters. Q11's fraction depends on the scale, and is added later.
const VALIDATION_PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

/// Q1 to Q22, each one statement on one line. Without a seed they have the validation parameters.
pub fn queries(scale: f64, seed: Option<u64>) -> Vec<String> {
    let mut draw = seed.map(|seed| Draw(Rng::with_seed(seed)));
    let query = |number: usize| {
        let mut parameters = match &mut draw {
            Some(draw) => draw.parameters(number).join(","),
            None => VALIDATION_PARAMETERS[number - 1].to_owned(),
        };
        if number == 11 {
            parameters += &format!(",{:.10}", 0.0001 / scale);
        }
        // The highest number goes first, or `:1` would match in `:10`.
        let numbered: Vec<_> = (1..).zip(parameters.split(',')).collect();
        numbered.iter().rfold(statement(number), |sql, (position, value)| sql.replace(&format!(":{position}"), value))
    };
    (1..=22).map(query).collect()
}

/// The template as one statement that both engines accept, with the row limit that the specification gives in prose.
fn statement(number: usize) -> String {
    let words: Vec<_> = template(number as i32).expect("there are 22 queries").split_whitespace().collect();
    let sql = words.join(" ");
    let sql = sql.trim_end_matches(';');
    match number {
        1 => sql.replace("day (3)", "day"),
        2 | 18 | 21 => format!("{sql} limit 100"),
        3 => format!("{sql} limit 10"),
        10 => format!("{sql} limit 20"),
        15 => sql
            .replace("; drop view revenue:s", "")
            .replace("create view", "with")
            .replace(") as select", ") as (select")
            .replace(';', ")")
            .replace("revenue:s", "revenue"),
        _ => sql.to_owned(),
    }
}

/// Draws parameters from the ranges that the specification gives.
struct Draw(Rng);

impl Draw {
    fn parameters(&mut self, query: usize) -> Vec<String> {
        let words = Distributions::static_default();
        match query {
            1 => vec![self.number(60, 120)],
            2 => {
                let metal = self.word(words.part_types()).rsplit(' ').next().unwrap_or_default().to_owned();
                vec![self.number(1, 50), metal, self.word(words.regions())]
            }
            3 => vec![self.word(words.market_segments()), format!("1995-03-{:02}", self.0.u32(1..=31))],
            4 | 15 => vec![self.month(0, 57)],
            5 => vec![self.word(words.regions()), self.year()],
            6 => vec![self.year(), format!("0.0{}", self.number(2, 9)), self.number(24, 25)],
            7 => self.distinct(words.nations().get_values(), 2),
            8 => {
                let nation = NationGenerator::default().iter().nth(self.0.usize(..25)).expect("there are 25 nations");
                let region = words.regions().get_value(nation.n_regionkey as usize);
                vec![nation.n_name.to_owned(), region.to_owned(), self.word(words.part_types())]
            }
            9 => vec![self.word(words.part_colors())],
            10 => vec![self.month(1, 24)],
            11 | 21 => vec![self.word(words.nations())],
            12 => [self.distinct(words.ship_modes().get_values(), 2), vec![self.year()]].concat(),
            13 => [["special", "pending", "unusual", "express"], ["packages", "requests", "accounts", "deposits"]]
                .map(|choices| choices[self.0.usize(..4)].to_owned())
                .into(),
            14 => vec![self.month(0, 59)],
            16 => {
                let kind = self.word(words.part_types()).rsplit_once(' ').unwrap_or_default().0.to_owned();
                [vec![self.brand(), kind], self.distinct(1..=50, 8)].concat()
            }
            17 => vec![self.brand(), self.word(words.part_containers())],
            18 => vec![self.number(312, 315)],
            19 => {
                vec![
                    self.brand(),
                    self.brand(),
                    self.brand(),
                    self.number(1, 10),
                    self.number(10, 20),
                    self.number(20, 30),
                ]
            }
            20 => vec![self.word(words.part_colors()), self.year(), self.word(words.nations())],
            _ => self.distinct(10..=34, 7),
        }
    }

    fn number(&mut self, low: u32, high: u32) -> String {
        self.0.u32(low..=high).to_string()
    }

    fn word(&mut self, words: &Distribution) -> String {
        words.get_value(self.0.usize(..words.size())).to_owned()
    }

    fn distinct(&mut self, choices: impl IntoIterator<Item: ToString>, count: usize) -> Vec<String> {
        self.0.choose_multiple(choices, count).iter().map(ToString::to_string).collect()
    }

    fn brand(&mut self) -> String {
        format!("Brand#{}{}", self.number(1, 5), self.number(1, 5))
    }

    fn year(&mut self) -> String {
        format!("{}-01-01", self.number(1993, 1997))
    }

    /// The first day of a month, counted from January 1993.
    fn month(&mut self, first: u32, last: u32) -> String {
        let month = self.0.u32(first..=last);
        format!("{}-{:02}-01", 1993 + month / 12, 1 + month % 12)
    }
}
