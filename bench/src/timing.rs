//! Clocks and means. All times are in milliseconds.

use std::time::Instant;

const MOST_RUNS: usize = 7;
const ENOUGH_MILLISECONDS: f64 = 1000.0;
/// Added to each time in a mean, so that a query of a millisecond or two does not decide it.
const DAMPING: f64 = 10.0;

pub fn time<R>(work: impl FnOnce() -> R) -> (f64, R) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64() * 1000.0, result)
}

/// The best of seven runs, or of as many as start within a second, with the first one's result.
pub fn best<R>(mut work: impl FnMut() -> R) -> (f64, R) {
    let (first, result) = time(&mut work);
    let mut times = vec![first];
    while times.len() < MOST_RUNS && times.iter().sum::<f64>() < ENOUGH_MILLISECONDS {
        times.push(time(&mut work).0);
    }
    (times.into_iter().fold(first, f64::min), result)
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
