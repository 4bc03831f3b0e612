//! Throughput of each operation, beside the peers and as a share of the measured peak.

use std::hint::black_box;
use std::time::Instant;

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;
use serde_json::json;

use crate::results::Results;
use crate::{Common, Result, child};

const ROUNDS: usize = 3;

/// Independent chains of fused multiply-adds. It gives the number of floating-point operations done.
struct Chains;

impl WithSimd for Chains {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        const LENGTH: usize = 20_000_000;
        let mut sums = black_box([simd.splat_f32s(1.0); 12]);
        let factor = black_box(simd.splat_f32s(0.5));
        for _ in 0..LENGTH {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, factor);
            }
        }
        (2 * LENGTH * size_of_val(&black_box(sums)) / 4) as f64
    }
}

/// Reads and writes three arrays side by side, with next to no arithmetic.
struct Increment<'a>(&'a mut [f32]);

impl WithSimd for Increment<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let (first, rest) = self.0.split_at_mut(self.0.len() / 3);
        let (second, third) = rest.split_at_mut(first.len());
        for ((a, b), c) in first.iter_mut().zip(second).zip(third) {
            (*a, *b, *c) = (*a + 1.0, *b + 1.0, *c + 1.0);
        }
    }
}

fn best_rate(mut work: impl FnMut() -> f64) -> f64 {
    let rates = (0..8).map(|_| {
        let start = Instant::now();
        work() / start.elapsed().as_secs_f64()
    });
    rates.fold(0.0, f64::max)
}

/// The host's operations and bytes a second. The array is as large as the update's state.
fn host_peaks() -> (f64, f64) {
    let mut values = vec![1f32; 100_000 * 64 * 3];
    let bytes = best_rate(|| {
        for _ in 0..64 {
            values.par_chunks_mut(3 << 14).for_each(|run| Arch::new().dispatch(Increment(run)));
        }
        64.0 * 8.0 * black_box(&values).len() as f64
    });
    (best_rate(|| rayon::broadcast(|_| Arch::new().dispatch(Chains)).iter().sum()), bytes)
}

/// The number after `key` in an operation's name.
fn size(name: &str, key: &str) -> f64 {
    name.split(' ').find_map(|word| word.strip_prefix(key)?.parse().ok()).unwrap_or(1.0)
}

/// Multiply-adds in an evaluation, as two operations each: the distance or phase, nine for the profile, and the sums.
pub fn product_operations(dims: f64, columns: f64) -> f64 {
    2.0 * dims + 18.0 + 2.0 * columns
}

pub fn run(common: &Common) -> Result {
    let mut results = Results::new(
        common,
        "throughput",
        &["operation", "unit", "dualgp", "% of peak", "torch", "jax", "keops", "× fastest peer"],
    )?;
    let mut checks = Vec::<dualgp::Check>::new();
    let mut peers = [const { Vec::new() }; 3];
    let mut peaks = (0.0, 0.0);
    // Everyone's best of several rounds counts, because a shared machine's speed drifts. KeOps is slow to run, and far behind.
    for round in 0..ROUNDS {
        common.device.measure(false, |check| {
            match checks.iter_mut().find(|known| known.name == check.name && known.unit == check.unit) {
                Some(known) => known.value = known.value.max(check.value),
                None => checks.push(check),
            }
        })?;
        let (operations, bytes) = host_peaks();
        peaks = (operations.max(peaks.0), bytes.max(peaks.1));
        for (peer, lines) in ["torch", "jax", "keops"].into_iter().zip(&mut peers).take(if round == 0 { 3 } else { 2 })
        {
            let arguments: Vec<String> =
                [peer.into()].into_iter().chain(checks.iter().map(|check| check.name.clone())).collect();
            lines.extend(child::peer(common, "throughput", &arguments, 900.0)?);
        }
    }
    let rate = |peer: usize, name: &str| {
        peers[peer].iter().filter(|line| line["name"] == name).filter_map(|line| line["rate"].as_f64()).reduce(f64::max)
    };
    // A GPU's memory peak is that of PyTorch's copy.
    let on_gpu = checks.iter().position(|check| check.unit == "operations/s").map(|at| checks.remove(at));
    let (operations, bytes) = on_gpu.map_or(Some(peaks).unzip(), |peak| (Some(peak.value), rate(0, "peak bytes")));
    for (name, unit, peak) in
        [("arithmetic peak", "1e9 operations/s", operations), ("memory peak", "1e9 bytes/s", bytes)]
    {
        results.add(json!([name, unit, peak.map(|peak| peak / 1e9), null, null, null, null, null]))?;
    }
    let mut series = ["dualgp", "torch", "jax", "keops"].map(|name| (name.to_owned(), Vec::new()));
    for check in checks.iter().filter(|check| check.unit.ends_with("/s")) {
        let dims = size(&check.name, "d=");
        let columns = size(&check.name, "columns=");
        let share = match check.name.split(' ').next() {
            Some("product" | "features" | "block") => {
                operations.map(|peak| check.value * product_operations(dims, columns) / peak)
            }
            Some("paths") => operations.map(|peak| check.value * (4.0 * dims + 24.0) / peak),
            _ => bytes.map(|peak| check.value / peak),
        };
        let all = [Some(check.value), rate(0, &check.name), rate(1, &check.name), rate(2, &check.name)]
            .map(|rate| rate.map(|rate| rate / 1e9));
        let lead = all[1..].iter().flatten().copied().reduce(f64::max).map(|fastest| check.value / 1e9 / fastest);
        results.add(json!([
            check.name,
            format!("1e9 {}", check.unit),
            all[0],
            share.map(|share| 100.0 * share),
            all[1],
            all[2],
            all[3],
            lead
        ]))?;
        if check.name.starts_with("product") && columns == 1.0 {
            series.iter_mut().zip(all).for_each(|(line, rate)| line.1.extend(rate.map(|rate| (dims, rate))));
        }
    }
    results.plot(
        "product",
        "Matérn-3/2 product, one column",
        [("inputs", false), ("1e9 evaluations/s", false)],
        &series,
    )
}
