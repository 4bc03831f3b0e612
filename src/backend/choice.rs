//! Which adapter a job gains from, if any.
//!
//! The choice is a function of the job's size and of the machine's description, never of a timing, so one
//! seed on one machine gives one result. The rates are estimates from makers' peak figures, on the low side.

use crate::report::Precision;

/// Multiply-adds a second of one CPU core, in f32.
const CORE_RATE: f64 = 3e10;
/// Opening a GPU and compiling its shaders.
const OPENING_SECONDS: f64 = 0.3;
/// Passes of a typical solve.
const PASSES: f64 = 10.0;
/// Up to this many rows a job is a dense factorisation, which runs on the host anyway.
const SMALL_ROWS: usize = 2048;

/// A class of adapters, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A discrete GPU whose f64 runs at half the rate of its f32.
    Datacentre,
    Discrete,
    AppleSilicon,
    Integrated,
    Software,
}

impl Kind {
    /// No graphics API reports the rate of f64, so the name has to tell.
    pub fn of_discrete(name: &str) -> Self {
        const FAST_F64: [&str; 13] = [
            "P100", "V100", "GV100", "A30", "A100", "A800", "H100", "H200", "H800", "GH200", "B200", "GB200",
            "Instinct",
        ];
        let is_fast = name.split([' ', '-']).any(|word| FAST_F64.contains(&word));
        if is_fast { Self::Datacentre } else { Self::Discrete }
    }

    /// Multiply-adds a second.
    pub fn rate(self, precision: Precision) -> f64 {
        let [single, double] = match self {
            Self::Datacentre => [8e12, 3e12],
            Self::Discrete => [3e12, 1e11],
            Self::AppleSilicon => [1e12, 3e10],
            Self::Integrated | Self::Software => [2.5e11, 1e10],
        };
        if precision == Precision::F64 { double } else { single }
    }

    /// Its rate over that of eight cores.
    pub fn advantage(self, precision: Precision) -> f64 {
        if self == Self::Software { 1.0 } else { self.rate(precision) / cpu_rate(8, precision) }
    }

    /// Whether its buffers come out of the host's memory.
    pub fn shares_memory(self) -> bool {
        !matches!(self, Self::Datacentre | Self::Discrete)
    }
}

fn cpu_rate(cores: usize, precision: Precision) -> f64 {
    cores as f64 * CORE_RATE / if precision == Precision::F64 { 2.0 } else { 1.0 }
}

/// What is known of an adapter before it is opened.
#[derive(Clone, Debug)]
pub(crate) struct Description {
    pub name: String,
    pub kind: Kind,
    pub double: bool,
    /// Bytes of memory, where the driver tells.
    pub memory: Option<u64>,
}

/// The size of a model. Queries play no part, so that a query's result does not depend on the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    pub rows: usize,
    pub inputs: usize,
    pub columns: usize,
}

impl Workload {
    /// A job so large that opening a device is no part of its time.
    pub const HUGE: Self = Self { rows: 1_000_000, inputs: 8, columns: 65 };

    /// Whether an adapter of this kind would finish sooner than this many cores.
    pub fn gains_from(self, kind: Kind, precision: Precision, cores: usize) -> bool {
        let work = PASSES * (self.rows as f64).powi(2) * (12.0 + 2.0 * self.inputs as f64 + self.columns as f64);
        kind != Kind::Software
            && self.rows > SMALL_ROWS
            && OPENING_SECONDS + work / kind.rate(precision) < work / cpu_rate(cores, precision)
    }
}

/// One of the adapters of the fastest kind. Processes on one host take them in rotation, by `position`.
pub(super) fn best(adapters: &[Description], position: usize) -> Option<usize> {
    let fastest = adapters.iter().min_by_key(|adapter| adapter.kind)?;
    // One GPU may be listed under two graphics APIs, which its name ends with.
    let api = |adapter: &Description| adapter.name.rsplit(", ").next().map(str::to_owned);
    let alike = |&i: &usize| adapters[i].kind == fastest.kind && api(&adapters[i]) == api(fastest);
    let alike: Vec<usize> = (0..adapters.len()).filter(alike).collect();
    Some(alike[position % alike.len()])
}

/// The adapter that `auto` takes for work in this precision. `None` is the CPU.
pub(super) fn choose(
    adapters: &[Description],
    workload: Workload,
    precision: Precision,
    cores: usize,
    position: usize,
) -> Option<usize> {
    best(adapters, position).filter(|&i| {
        (precision == Precision::F32 || adapters[i].double) && workload.gains_from(adapters[i].kind, precision, cores)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Precision::{F32, F64};

    fn adapter(name: &str, kind: Kind) -> Description {
        Description { name: name.into(), kind, double: kind != Kind::AppleSilicon, memory: None }
    }

    fn discrete(name: &str) -> Description {
        adapter(name, Kind::of_discrete(name))
    }

    #[test]
    fn auto_takes_a_gpu_only_where_it_would_win() {
        let server = [discrete("NVIDIA H100 80GB HBM3, vulkan")];
        let laptop = [adapter("Intel Iris Xe, vulkan", Kind::Integrated)];
        let desktop = [laptop[0].clone(), discrete("NVIDIA RTX A3000, vulkan")];
        let apple = [adapter("Apple M2, metal", Kind::AppleSilicon)];
        let software = [adapter("llvmpipe, vulkan, software", Kind::Software)];
        let cases: [(&[Description], _, _, _, _); 13] = [
            (&[], 1_000_000, F32, 2, None),
            (&software, 1_000_000, F32, 1, None),
            (&server, 2000, F32, 1, None),
            (&server, 6000, F32, 16, None),
            (&server, 50_000, F32, 16, Some(0)),
            (&server, 50_000, F64, 16, Some(0)),
            (&desktop, 50_000, F32, 16, Some(1)),
            (&desktop, 1_000_000, F64, 16, None),
            (&desktop, 50_000, F64, 2, Some(1)),
            (&laptop, 1_000_000, F32, 16, None),
            (&laptop, 50_000, F32, 4, Some(0)),
            (&apple, 50_000, F32, 8, Some(0)),
            (&apple, 1_000_000, F64, 1, None),
        ];
        for (adapters, rows, precision, cores, expected) in cases {
            let chosen = choose(adapters, Workload { rows, ..Workload::HUGE }, precision, cores, 0);
            assert_eq!(chosen, expected, "{rows} rows in {precision} on {cores} cores and {adapters:?}");
        }
    }

    #[test]
    fn processes_on_one_host_rotate_over_distinct_gpus_of_the_best_kind() {
        let adapters = [
            discrete("NVIDIA A100-SXM4-40GB, vulkan"),
            discrete("NVIDIA A100-SXM4-40GB, vulkan"),
            discrete("NVIDIA A100-SXM4-40GB, dx12"),
            discrete("NVIDIA T400, vulkan"),
        ];
        assert_eq!([0, 1, 2].map(|position| best(&adapters, position)), [0, 1, 0].map(Some));
    }
}
