//! Which adapter a job gains from, if any.
//!
//! The choice is a function of the job's size and of the machine's description, never of a timing, so one
//! seed on one machine gives one result. The rates are estimates from makers' peak figures, on the low side.

use super::visible::Visible;
use crate::report::Precision;

/// Multiply-adds a second of one CPU core, in f32.
const CORE_RATE: f64 = 3e10;
/// Opening a GPU and compiling its shaders.
const OPENING_SECONDS: f64 = 0.3;
/// The opening time on DX12, whose default compiler takes seconds for a shader, and where nothing is cached.
const DX12_OPENING_SECONDS: f64 = 10.0;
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
    /// One that shares the host's memory, and is about as fast as a small card.
    FastIntegrated,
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

    pub fn of_integrated(name: &str) -> Self {
        const FAST: [&str; 14] = [
            "Apple",
            "Arc",
            "680M",
            "760M",
            "780M",
            "860M",
            "880M",
            "890M",
            "8050S",
            "8060S",
            "GB10",
            "Orin",
            "Thor",
            "REMBRANDT",
        ];
        let is_fast = name.split([' ', '(', ')']).any(|word| FAST.contains(&word));
        if is_fast { Self::FastIntegrated } else { Self::Integrated }
    }

    /// Multiply-adds a second.
    pub fn rate(self, precision: Precision) -> f64 {
        let [single, double] = match self {
            Self::Datacentre => [8e12, 3e12],
            Self::Discrete => [3e12, 1e11],
            Self::FastIntegrated => [1e12, 3e10],
            Self::Integrated | Self::Software => [2.5e11, 1e10],
        };
        if precision == Precision::F64 { double } else { single }
    }

    /// Its speed relative to eight CPU cores.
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
    /// The graphics API, such as `vulkan`. One GPU may be listed under two.
    pub api: &'static str,
    /// The maker's PCI number.
    pub vendor: u32,
    /// The place on the PCI bus, or nothing.
    pub bus: String,
    /// In lower-case hexadecimal digits, where the driver tells.
    pub uuid: Option<String>,
}

impl Description {
    pub fn is_hardware(&self) -> bool {
        self.kind != Kind::Software
    }

    /// A made-up adapter. Each kind has its own maker.
    #[cfg(test)]
    pub fn of(name: &str, kind: Kind) -> Self {
        let vendor = (kind as u32).max(Kind::Discrete as u32);
        Self {
            name: name.into(),
            kind,
            double: true,
            memory: None,
            api: "vulkan",
            vendor,
            bus: name.into(),
            uuid: None,
        }
    }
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

    /// Whether the fastest of GPUs would finish sooner than this many cores.
    pub fn may_gain_from_a_gpu(self, cores: usize) -> bool {
        self.rows > SMALL_ROWS
            && OPENING_SECONDS + self.work() / Kind::Datacentre.rate(Precision::F32)
                < self.work() / cpu_rate(cores, Precision::F32)
    }

    /// Multiply-adds of a typical solve.
    fn work(self) -> f64 {
        PASSES * (self.rows as f64).powi(2) * (12.0 + 2.0 * self.inputs as f64 + self.columns as f64)
    }
}

/// What a process has to choose from.
pub(super) struct Machine {
    pub adapters: Vec<Description>,
    pub visible: Visible,
    pub cores: usize,
    /// Its place among the processes of its job on this host.
    pub position: usize,
}

impl Machine {
    /// The adapter of the device `gpu`. It is one that the process was given, if there is any.
    pub fn best(&self) -> Option<usize> {
        self.fastest(&self.visible.given(&self.adapters).unwrap_or_else(|_| (0..self.adapters.len()).collect()))
    }

    /// One of the fastest kind among these adapters. Processes on one host take them in rotation.
    fn fastest(&self, among: &[usize]) -> Option<usize> {
        let class = |i: usize| (self.adapters[i].kind, self.adapters[i].api);
        let first = among.iter().copied().min_by_key(|&i| self.adapters[i].kind)?;
        let alike: Vec<usize> = among.iter().copied().filter(|&i| class(i) == class(first)).collect();
        Some(alike[self.position % alike.len()])
    }

    /// The adapter that `auto` takes for work in this precision, or `None` if there is no hardware one.
    /// An error says why it passes over those that there are.
    pub fn choose(&self, workload: Workload, precision: Precision) -> Result<Option<usize>, String> {
        if !self.adapters.iter().any(Description::is_hardware) {
            return Ok(None);
        }
        let Some(best) = self.fastest(&self.visible.given(&self.adapters)?) else { return Ok(None) };
        let Description { name, kind, double, api, .. } = &self.adapters[best];
        let on_cpu = workload.work() / cpu_rate(self.cores, precision);
        let on_gpu = workload.work() / kind.rate(precision);
        let opening = if *api == "dx12" { DX12_OPENING_SECONDS } else { OPENING_SECONDS };
        let cores = format!("{} core{}", self.cores, if self.cores == 1 { "" } else { "s" });
        if precision == Precision::F64 && !double {
            Err(format!("{name} has no f64"))
        } else if on_gpu >= on_cpu {
            Err(format!("{name} is expected to be slower in {precision} than {cores}; choose the gpu device to try it"))
        } else if workload.rows <= SMALL_ROWS || opening + on_gpu >= on_cpu {
            Err(format!("this model is too small to repay opening {name}"))
        } else {
            Ok(Some(best))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Precision::{F32, F64};

    fn discrete(name: &str) -> Description {
        Description::of(name, Kind::of_discrete(name))
    }

    fn integrated(name: &str) -> Description {
        Description::of(name, Kind::of_integrated(name))
    }

    fn machine(adapters: &[Description], cores: usize) -> Machine {
        Machine { adapters: adapters.to_vec(), visible: Visible::default(), cores, position: 0 }
    }

    #[test]
    fn auto_takes_a_gpu_only_where_it_would_win_and_says_why_not() {
        let server = [discrete("NVIDIA H100 80GB HBM3, vulkan")];
        let laptop = [integrated("Intel(R) Iris(R) Xe Graphics, vulkan")];
        let newer = [integrated("AMD Radeon 780M (RADV PHOENIX), vulkan")];
        let desktop = [laptop[0].clone(), discrete("NVIDIA RTX A3000, vulkan")];
        let windows = [Description { api: "dx12", ..desktop[1].clone() }];
        let apple = [Description { double: false, ..integrated("Apple M2, metal") }];
        let software = [Description::of("llvmpipe, vulkan, software", Kind::Software)];
        let cases: [(&[Description], _, _, _, _); 16] = [
            (&[], 1_000_000, F32, 2, Ok(None)),
            (&software, 1_000_000, F32, 1, Ok(None)),
            (&server, 2000, F32, 1, Err("too small")),
            (&server, 6000, F32, 16, Err("too small")),
            (&server, 50_000, F32, 16, Ok(Some(0))),
            (&server, 50_000, F64, 16, Ok(Some(0))),
            (&desktop, 50_000, F32, 16, Ok(Some(1))),
            (&desktop, 1_000_000, F64, 16, Err("slower in f64 than 16 cores")),
            (&desktop, 50_000, F64, 2, Ok(Some(1))),
            (&windows, 50_000, F32, 16, Err("too small")),
            (&windows, 200_000, F32, 16, Ok(Some(0))),
            (&laptop, 1_000_000, F32, 16, Err("slower in f32")),
            (&laptop, 50_000, F32, 4, Ok(Some(0))),
            (&newer, 1_000_000, F32, 16, Ok(Some(0))),
            (&apple, 50_000, F32, 8, Ok(Some(0))),
            (&apple, 1_000_000, F64, 1, Err("has no f64")),
        ];
        for (adapters, rows, precision, cores, expected) in cases {
            let chosen = machine(adapters, cores).choose(Workload { rows, ..Workload::HUGE }, precision);
            let agrees = match (&chosen, expected) {
                (Err(reason), Err(words)) => reason.contains(words),
                (chosen, expected) => chosen.as_ref().ok() == expected.as_ref().ok(),
            };
            assert!(agrees, "{chosen:?} for {rows} rows in {precision} on {cores} cores and {adapters:?}");
        }
    }

    #[test]
    fn processes_on_one_host_rotate_over_the_distinct_gpus_of_the_best_kind_that_they_were_given() {
        let card = |bus: &str| Description { bus: bus.into(), ..discrete("NVIDIA A100-SXM4-40GB") };
        let alike = [card("01"), card("02"), card("03"), Description { api: "dx12", ..card("01") }];
        let mixed = [card("01"), card("02"), alike[3].clone(), discrete("NVIDIA T400")];
        let taken = |adapters: &[Description], visible: Visible| {
            [0, 1, 2].map(|position| Machine { position, visible: visible.clone(), ..machine(adapters, 1) }.best())
        };
        assert_eq!(taken(&mixed, Visible::default()), [0, 1, 0].map(Some));
        assert_eq!(taken(&alike, Visible::of("2,1")), [2, 1, 2].map(Some));
    }

    #[test]
    fn with_no_gpu_given_auto_keeps_off_them_and_naming_one_still_works() {
        let shared = Machine { visible: Visible::of(""), ..machine(&[discrete("NVIDIA H100")], 2) };
        assert!(shared.choose(Workload::HUGE, F32).unwrap_err().contains("CUDA_VISIBLE_DEVICES"));
        assert_eq!(shared.best(), Some(0));
    }
}
