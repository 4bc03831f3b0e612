//! Which GPUs this process was given. Schedulers and users of a shared server say so in `CUDA_VISIBLE_DEVICES`,
//! which no graphics API reads.

use super::choice::Description;

/// The PCI number of NVIDIA.
pub(super) const NVIDIA: u32 = 0x10de;

/// What `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER` say.
#[derive(Clone, Debug, Default)]
pub(super) struct Visible {
    list: Option<String>,
    is_in_bus_order: bool,
}

impl Visible {
    pub fn from_env() -> Self {
        Self {
            list: std::env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned()),
            is_in_bus_order: std::env::var_os("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID"),
        }
    }

    #[cfg(test)]
    pub fn of(list: &str) -> Self {
        Self { list: Some(list.into()), is_in_bus_order: false }
    }

    /// The places in `adapters` of those that were given, or else why there is none.
    pub fn given(&self, adapters: &[Description]) -> Result<Vec<usize>, String> {
        let Some(list) = &self.list else { return Ok((0..adapters.len()).collect()) };
        let numbered = numbered(adapters);
        let mut given = Vec::new();
        let mut has_numbers = false;
        // CUDA reads up to the first entry that names no GPU, so `-1` and the empty list give none.
        for entry in list.split(',').map(str::trim) {
            let found = match entry.parse::<usize>() {
                Ok(number) => numbered.get(number).copied().inspect(|_| has_numbers = true),
                Err(_) => by_uuid(adapters, &numbered, entry),
            };
            let Some(found) = found.filter(|found| !given.contains(found)) else { break };
            given.push(found);
        }
        // By default CUDA numbers GPUs from the fastest, by a rule that it does not publish, and only then by bus.
        let are_alike = numbered.iter().all(|&i| adapters[i].name == adapters[numbered[0]].name);
        if has_numbers && !are_alike && !self.is_in_bus_order && given.len() < numbered.len() {
            return Err(format!(
                "CUDA_VISIBLE_DEVICES={list} numbers unlike GPUs in an order that only CUDA knows; set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list them by UUID"
            ));
        }
        if given.is_empty() {
            let names = |(number, &i): (usize, &usize)| {
                let start = adapters[i].uuid.as_ref().and_then(|uuid| uuid.get(..8));
                start.map_or(number.to_string(), |start| format!("{number} or GPU-{start}"))
            };
            let known: Vec<String> = numbered.iter().enumerate().map(names).collect();
            return Err(format!(
                "CUDA_VISIBLE_DEVICES={list} names none of the GPUs ({}); list one there, or unset it",
                known.join(", ")
            ));
        }
        Ok(given)
    }
}

/// The GPUs that the numbers count, in the order of the bus. They are NVIDIA's, or with none of those the GPUs of
/// the best adapter's maker, since AMD's runtime reads the variable too. Each counts once, under its first API.
fn numbered(adapters: &[Description]) -> Vec<usize> {
    let best = adapters.iter().filter(|adapter| adapter.is_hardware());
    let Some(first) = best.min_by_key(|adapter| (adapter.vendor != NVIDIA, adapter.kind)) else { return Vec::new() };
    let is_counted = |&i: &usize| adapters[i].vendor == first.vendor && adapters[i].api == first.api;
    let mut numbered: Vec<usize> = (0..adapters.len()).filter(is_counted).collect();
    numbered.sort_by_key(|&i| &adapters[i].bus);
    numbered
}

/// The one GPU that an entry such as `GPU-8932f937` names. The start of a UUID is enough.
fn by_uuid(adapters: &[Description], numbered: &[usize], entry: &str) -> Option<usize> {
    let start = entry.strip_prefix("GPU-").or(entry.strip_prefix("MIG-"))?.replace('-', "").to_lowercase();
    let mut matches = numbered.iter().filter(|&&i| adapters[i].uuid.as_ref().is_some_and(|id| id.starts_with(&start)));
    matches.next().copied().filter(|_| matches.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::choice::Kind;

    fn card(name: &str, bus: &str, uuid: &str) -> Description {
        Description {
            vendor: NVIDIA,
            bus: bus.into(),
            uuid: Some(uuid.into()),
            ..Description::of(name, Kind::Discrete)
        }
    }

    #[test]
    fn numbers_count_nvidias_gpus_along_the_bus() {
        let server = [
            card("A100", "0000:b1:00.0", "aa11bb22"),
            card("A100", "0000:17:00.0", "aa22cc33"),
            Description { api: "dx12", ..card("A100", "0000:17:00.0", "aa22cc33") },
            Description::of("Iris", Kind::Integrated),
            Description::of("llvmpipe", Kind::Software),
        ];
        let cases: [(&str, &[usize]); 12] = [
            ("0", &[1]),
            ("1", &[0]),
            ("1, 0", &[0, 1]),
            ("1,-1,0", &[0]),
            ("GPU-AA22-cc33", &[1]),
            ("GPU-aa1,0", &[0, 1]),
            ("GPU-aa", &[]),
            ("MIG-ffff", &[]),
            ("2", &[]),
            ("", &[]),
            ("-1", &[]),
            ("NoDevFiles", &[]),
        ];
        for (list, expected) in cases {
            assert_eq!(Visible::of(list).given(&server).unwrap_or_default(), expected, "{list}");
        }
        assert!(Visible::of("2").given(&server).unwrap_err().contains("0 or GPU-aa22cc33, 1 or GPU-aa11bb22"));
        assert_eq!(Visible::default().given(&server).unwrap(), [0, 1, 2, 3, 4]);
        assert_eq!(Visible::of("0").given(&server[3..]).unwrap(), [0]);
        assert!(Visible::of("0").given(&server[4..]).is_err());
    }

    #[test]
    fn a_number_among_unlike_gpus_counts_only_in_a_known_order() {
        let desk = [card("T400", "0000:01:00.0", "01"), card("RTX 4090", "0000:02:00.0", "02")];
        assert!(Visible::of("0").given(&desk).unwrap_err().contains("PCI_BUS_ID"));
        assert_eq!(Visible { is_in_bus_order: true, ..Visible::of("0") }.given(&desk).unwrap(), [0]);
        assert_eq!(Visible::of("GPU-02").given(&desk).unwrap(), [1]);
        assert_eq!(Visible::of("0,1").given(&desk).unwrap(), [0, 1]);
    }
}
