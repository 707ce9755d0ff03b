//! A bar chart of query times, as SVG.

use crate::report::figure;

const WIDTH: u32 = 720;
const LABEL_WIDTH: f64 = 110.0;
const LONGEST_BAR: f64 = 540.0;
const LINE: u32 = 26;

/// One workload's times, as multiples of DuckDB's.
pub struct Bars {
    pub title: String,
    pub bars: Vec<(&'static str, f64)>,
}

pub fn draw(groups: &[Bars]) -> String {
    let mut body = String::new();
    let mut y = 0;
    for Bars { title, bars } in groups {
        y += LINE + 4;
        body += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        let largest = bars.iter().map(|&(_, value)| value).fold(0.0, f64::max);
        for &(name, value) in bars {
            y += LINE;
            let length = LONGEST_BAR * value / largest;
            let colour = if name.starts_with("ao_") { "#336791" } else { "#b0b7bf" };
            body += &format!("<text x='{}' y='{y}' text-anchor='end'>{name}</text>\n", LABEL_WIDTH - 8.0);
            body +=
                &format!("<rect x='{LABEL_WIDTH}' y='{}' width='{length:.1}' height='20' fill='{colour}'/>\n", y - 15);
            body += &format!("<text x='{:.1}' y='{y}'>{}×</text>\n", LABEL_WIDTH + length + 6.0, figure(value));
        }
        y += LINE / 2;
    }
    let height = y + LINE / 2;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' font-size='14'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}
