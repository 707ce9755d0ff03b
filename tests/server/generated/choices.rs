//! The random choices that make a query. Since 0 always means the simplest, editing them shrinks the query.

use fastrand::Rng;

pub struct Choices {
    made: Vec<usize>,
    used: usize,
    /// `None` replays `made`, and goes on with zeros.
    random: Option<Rng>,
}

impl Choices {
    pub fn random(seed: u64) -> Self {
        Self { made: Vec::new(), used: 0, random: Some(Rng::with_seed(seed)) }
    }

    pub fn replay(made: Vec<usize>) -> Self {
        Self { made, used: 0, random: None }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        if let Some(random) = &mut self.random {
            self.made.push(random.usize(..limit));
        }
        self.used += 1;
        self.made.get(self.used - 1).map_or(0, |choice| choice % limit)
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) >= 100 - chance
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Drops and zeroes runs of choices for as long as `improves` accepts the result.
    pub fn shrink(self, mut improves: impl FnMut(Choices) -> bool) {
        let mut best = self.made;
        for length in [64, 16, 8, 4, 2, 1, 3, 2, 1] {
            let mut at = 0;
            while at < best.len() {
                let (before, after) = (&best[..at], &best[(at + length).min(best.len())..]);
                let candidates = [[before, after].concat(), [before, &vec![0; length], after].concat()];
                match candidates.into_iter().find(|candidate| improves(Choices::replay(candidate.clone()))) {
                    Some(smaller) => best = smaller,
                    None => at += length.div_ceil(2),
                }
            }
        }
    }
}
