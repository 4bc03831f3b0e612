//! A damaged model or checkpoint is refused, and never causes a panic.

use dualgp::{Gp, Kernel, Posterior, Solver, Trend};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::oracle::*;

/// The bytes with one random change, which is more often near the start.
pub fn mutate(bytes: &[u8], generator: &mut ChaCha8Rng) -> Vec<u8> {
    let at = (generator.random::<f64>().powi(3) * bytes.len() as f64) as usize;
    let mut bytes = bytes.to_vec();
    match generator.random_range(0..5) {
        0 => bytes.truncate(at),
        1 => drop(bytes.remove(at)),
        2 => bytes.insert(at, b"\",;\n\t 9-e\0\xff"[generator.random_range(0..11)]),
        _ => bytes[at] ^= 1 << generator.random_range(0..8),
    }
    bytes
}

/// The model with one piece of its header replaced, under a correct length and checksum.
fn forge(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let end = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let header = std::str::from_utf8(&bytes[8..end]).unwrap();
    assert!(header.contains(old), "{header}");
    let header = header.replacen(old, new, 1);
    seal(header.as_bytes(), &bytes[end..bytes.len() - 4])
}

/// A file of this header and these tensors, with a correct length and checksum.
fn seal(header: &[u8], tensors: &[u8]) -> Vec<u8> {
    let body = [&(header.len() as u64).to_le_bytes(), header, tensors].concat();
    [&body[..], &crc32fast::hash(&body).to_le_bytes()].concat()
}

/// Gives a random part of a JSON tree a value of another size, sign or type.
fn mutate_json(value: &mut Value, generator: &mut ChaCha8Rng) {
    let mut children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && generator.random_bool(0.95) {
        return mutate_json(children.swap_remove(generator.random_range(0..children.len())), generator);
    }
    let others =
        json!([0, 1, 2, -1, 70_000, u64::MAX, 1e-320, 1e308, -1e308, null, [], [2, 1], "minmax", "rbf", "f64"]);
    *value = others[generator.random_range(0..others.as_array().unwrap().len())].clone();
}

#[test]
fn damage_behind_a_correct_checksum_is_refused_or_gives_a_model_that_works() {
    let (gp, x, y) = base();
    let generator = &mut generator(2);
    let mut outcomes = [0; 2];
    let sum = Gp::new("rq * periodic + linear * minmax + categorical".parse().unwrap()).with_trend(Trend::Constant);
    for gp in [
        gp,
        Gp::new(Kernel::minmax()).with_samples(2),
        Gp::new(Kernel::tanimoto()).with_samples(0),
        sum.with_samples(0),
    ] {
        let bytes = gp.fit(&x, &y).unwrap().to_bytes().unwrap();
        let end = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        for trial in 0..1000 {
            let mut container: Value = serde_json::from_slice(&bytes[8..end]).unwrap();
            let mut tensors = bytes[end..bytes.len() - 4].to_vec();
            if trial % 2 == 0 {
                let text = &mut container["__metadata__"]["dualgp"];
                let mut envelope: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
                mutate_json(&mut envelope["header"], generator);
                *text = envelope.to_string().into();
            } else {
                // Each tensor is as likely as any other, whatever its size.
                let spans = container.as_object().unwrap().values().filter_map(|tensor| tensor.get("data_offsets"));
                let spans = spans.map(|ends| [0, 1].map(|side| ends[side].as_u64().unwrap() as usize));
                let spans: Vec<_> = spans.filter(|&[start, end]| start < end && end <= tensors.len()).collect();
                let [start, end] = spans[generator.random_range(0..spans.len())];
                tensors[generator.random_range(start..end)] = [0, 1, 0x7f, 0x80, 0xff][generator.random_range(0..5)];
            }
            let opened = Posterior::from_bytes(&seal(container.to_string().as_bytes(), &tensors));
            outcomes[usize::from(opened.is_ok())] += 1;
            match opened {
                Err(error) => assert!(!error.to_string().contains("checksum"), "{error}"),
                Ok(model) => {
                    // These may refuse, and must not panic.
                    let _ = (model.predict(&x), model.samples().evaluate(&x), model.update(&x, &y));
                    Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
                }
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}

#[test]
fn a_mutated_model_never_predicts() {
    let (gp, x, y) = base();
    let generator = &mut generator(0);
    for gp in [gp, Gp::new(Kernel::minmax())] {
        let bytes = gp.fit(&x, &y).unwrap().to_bytes().unwrap();
        (0..1500).for_each(|_| assert!(Posterior::from_bytes(&mutate(&bytes, generator)).is_err()));
    }
}

#[test]
fn a_header_that_lies_or_is_newer_is_refused() {
    let (gp, x, y) = base();
    let bytes = gp.fit(&x, &y).unwrap().to_bytes().unwrap();
    for (old, new, cause) in [
        (r#"version\":1"#, r#"version\":999"#, "upgrade"),
        (r#"kind\":\"base"#, r#"kind\":\"sum"#, "upgrade"),
        (r#"rows\":3"#, r#"rows\":1000000000000"#, "1000000000000 rows"),
        (r#"rows\":3"#, r#"rows\":4"#, "damaged"),
        (r#"inputs\":1"#, r#"inputs\":2"#, "damaged"),
        (r#"samples\":4"#, r#"samples\":5"#, "damaged"),
        (r#"features\":4096"#, r#"features\":4095"#, "damaged"),
        (r#"value\":1.0"#, r#"value\":-1.0"#, "damaged"),
        (r#""shape":[3]"#, r#""shape":[125000000000]"#, "damaged"),
    ] {
        let message = Posterior::from_bytes(&forge(&bytes, old, new)).unwrap_err().to_string();
        assert!(message.contains(cause), "{new}: {message}");
    }
}

#[test]
fn a_mutated_checkpoint_is_refused_and_left_as_it_is() {
    let (gp, x, y) = base();
    let generator = &mut generator(1);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("solve");
    let gp = gp.with_solver(Solver::block().with_checkpoint(&path));
    gp.fit(&x, &y).unwrap();
    let bytes = std::fs::read(&path).unwrap();
    for _ in 0..300 {
        let damaged = mutate(&bytes, generator);
        std::fs::write(&path, &damaged).unwrap();
        assert!(gp.fit(&x, &y).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), damaged);
    }
}
