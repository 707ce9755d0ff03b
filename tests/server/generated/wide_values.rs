//! Values so wide that a whole batch of them would pass the limit on a backend's memory.

use super::case::Step;
use super::expressions::Generator;
use super::grammar::Type;

/// Each reads the wide value `#` of the rows `r` in `?`, and returns little.
const USES: &[&str] = &[
    "SELECT count(*) FROM ? AND octet_length(#) > r.s",
    "SELECT r.id, octet_length(#) FROM ?",
    "SELECT r.g, left(max(# COLLATE \"C\"), 20) FROM ? GROUP BY 1",
    "SELECT octet_length(w), n FROM (SELECT # AS w, count(*) AS n FROM ? GROUP BY 1) s",
    "SELECT sum(octet_length(CASE WHEN r.b THEN # ELSE # || r.t END)) FROM ?",
    "SELECT r.id FROM ? ORDER BY # COLLATE \"C\", r.id LIMIT 3",
];

impl Generator {
    pub fn wide_values(&mut self) -> Vec<Step> {
        // It has few distinct values, and two columns, so that it is not computed once for each dictionary entry.
        let seed = self.fill("{r.id % 3|r.id % 2} || coalesce({r.b::text|left(r.t, 0)}, '')", &[], Type::Text, 0);
        let widen = |seed: &str| format!("repeat(repeat(md5({seed}), 60), 50)");
        let (from, value) = match self.choices.below(2) {
            0 => ("large r".into(), widen(&seed)),
            _ => {
                let bodies = format!("SELECT id, {} AS body FROM small WHERE id < 9 OFFSET 0", widen("id::text"));
                (format!("large r JOIN ({bodies}) w ON w.id = r.id % 8 + 1"), "(w.body || r.id % 2)".into())
            }
        };
        let sql = self.choices.pick(USES).replace('#', &value).replace('?', &format!("{from} WHERE r.id < 2400"));
        vec![Step::unordered(sql)]
    }
}
