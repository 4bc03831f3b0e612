//! A representative set of shader variants. Sizes are compiled in, so the list takes each kind of pair function at
//! sizes on both sides of where its code changes.

use super::shader::{LAYER, Shader};
use crate::backend::check::{SUMS, sum_points};
use crate::backend::{Basis, Space};
use crate::error::Result;
use crate::kernel::{Covariance, Profile};

/// Each variant's name and its whole WGSL, in both precisions.
#[cfg(feature = "cli")]
pub(crate) fn shader_sources() -> Result<std::collections::BTreeMap<String, String>> {
    let mut sources = std::collections::BTreeMap::new();
    for double in [false, true] {
        sources.extend(variants(double)?.into_iter().map(|shader| (shader.name(double), shader.source(double))));
    }
    Ok(sources)
}

fn variants(double: bool) -> Result<Vec<Shader>> {
    use Shader::*;
    let mut all = vec![
        Near, Reduce, Scatter, Deposit, Gains, Ranks, Copy, Squares, Eliminate, Corner, Panel, Gradient, Update, Peak,
    ];
    for flag in [false, true] {
        all.extend([Gather { packed: flag }, Shader::apply(flag, 1), Shader::apply(flag, LAYER)]);
    }
    // Each space comes with the columns of its product. The most that one takes is a layer and seven.
    let mut spaces = Vec::new();
    for covariance in Covariance::all() {
        let stationary = matches!(covariance, Covariance::Stationary(_));
        for (dims, count_bits, columns) in [(1, 1, 1), (8, 1, 9), (16, 8, LAYER + 1), (43, 16, LAYER + 7)] {
            let (count_bits, levels) = if stationary { (0, dims / 20) } else { (count_bits, 0) };
            spaces.push((Space { covariance, dims, count_bits, levels }, columns));
        }
    }
    for (text, dims) in SUMS {
        let (covariance, points) = sum_points(text, dims, 9, 0)?;
        spaces.extend([1, LAYER + 7].map(|columns| (Space::of(covariance, &points, []), columns)));
    }
    for (space, columns) in spaces {
        all.extend([Gram { space }, Shader::product(space, Basis::Kernel, columns, double)]);
        all.extend(Shader::buckets(space));
        if space.count_bits == 0 {
            all.push(Shader::paths(space, Basis::Kernel, double));
        }
        if space.covariance == Covariance::Stationary(Profile::Rbf) {
            let waves = Space::of_waves(space.dims);
            all.push(Shader::product(waves, Basis::Cosine, columns, double));
            all.push(Shader::paths(waves, Basis::Cosine, double));
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use naga::back::{hlsl, msl, spv};

    use super::*;
    use crate::backend::gpu::jobs;

    fn parse(shader: Shader, double: bool) -> (naga::Module, naga::valid::ModuleInfo) {
        let source = shader.source(double);
        let module = naga::front::wgsl::parse_str(&source)
            .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
        let info = naga::valid::Validator::new(naga::valid::ValidationFlags::all(), naga::valid::Capabilities::all())
            .validate(&module)
            .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
        (module, info)
    }

    #[test]
    fn every_variant_translates_to_spirv_msl_and_hlsl() {
        for double in [false, true] {
            for shader in variants(double).unwrap() {
                let (module, info) = parse(shader, double);
                assert!(!spv::write_vec(&module, &info, &spv::Options::default(), None).unwrap().is_empty());
                // Only Vulkan runs f64 shaders.
                if double {
                    continue;
                }
                let options = msl::Options { lang_version: (2, 1), ..Default::default() };
                let (metal, entries) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
                assert!(metal.contains("kernel void") && entries.entry_point_names[0].is_ok(), "{shader:?}");
                let options =
                    hlsl::Options { immediates_target: Some(hlsl::BindTarget::default()), ..Default::default() };
                let mut text = String::new();
                hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
                assert!(text.contains("numthreads"), "{shader:?}");
            }
        }
    }

    #[test]
    fn no_two_variants_share_a_name() {
        let mut seen = std::collections::HashMap::new();
        for shader in variants(false).unwrap() {
            assert_eq!(*seen.entry(shader.name(false)).or_insert(shader), shader);
        }
    }

    #[test]
    fn every_job_has_the_layout_of_its_twin() {
        for shader in variants(true).unwrap() {
            let (module, _) = parse(shader, true);
            let (_, job) =
                module.global_variables.iter().find(|(_, global)| global.name.as_deref() == Some("job")).unwrap();
            let job = &module.types[job.ty];
            let naga::TypeInner::Struct { members, .. } = &job.inner else { panic!("{shader:?}") };
            let fields = members.iter().map(|member| {
                let kind = match module.types[member.ty].inner {
                    naga::TypeInner::Scalar(naga::Scalar::U32) => "u32",
                    naga::TypeInner::Scalar(naga::Scalar::F32) => "f32",
                    _ => "another type",
                };
                (member.name.as_deref().unwrap(), kind, member.offset as usize)
            });
            assert_eq!(fields.collect::<Vec<_>>(), jobs::layout(job.name.as_ref().unwrap()), "{shader:?}");
        }
    }

    #[test]
    fn workgroup_memory_is_within_what_an_adapter_must_have() {
        for (double, limit) in [(false, 16 << 10), (true, 32 << 10)] {
            for shader in variants(double).unwrap() {
                let (module, _) = parse(shader, double);
                let shared =
                    module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
                let bytes: u32 = shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx())).sum();
                assert!(bytes <= limit, "{shader:?} needs {bytes} bytes");
            }
        }
    }
}
