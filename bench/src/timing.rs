//! Clocks and means. All times are in milliseconds.

use std::time::Instant;

const USUAL_RUNS: usize = 7;
const LEAST_MILLISECONDS: f64 = 50.0;
const ENOUGH_MILLISECONDS: f64 = 1000.0;
/// Added to each time in a mean, so that a query of a millisecond or two does not decide it.
const DAMPING: f64 = 10.0;

pub fn time<R>(work: impl FnOnce() -> R) -> (f64, R) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64() * 1000.0, result)
}

/// The best of seven runs, or of more to fill 50 ms, or of as many as start within a second. With the first result.
pub fn best<R>(mut work: impl FnMut() -> R) -> (f64, R) {
    let (first, result) = time(&mut work);
    let (mut best, mut total, mut runs) = (first, first, 1);
    while total < if runs < USUAL_RUNS { ENOUGH_MILLISECONDS } else { LEAST_MILLISECONDS } {
        let (next, _) = time(&mut work);
        (best, total, runs) = (best.min(next), total + next, runs + 1);
    }
    (best, result)
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub fn ratios(times: &[f64], baseline: &[f64]) -> Vec<f64> {
    times.iter().zip(baseline).map(|(time, base)| time / base).collect()
}

pub fn damped_ratios(times: &[f64], baseline: &[f64]) -> Vec<f64> {
    times.iter().zip(baseline).map(|(time, base)| (time + DAMPING) / (base + DAMPING)).collect()
}
