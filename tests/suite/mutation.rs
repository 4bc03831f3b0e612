//! A damaged model or checkpoint is refused, and never causes a panic.

use dualgp::{Gp, Kernel, Posterior, Solver};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::oracle::*;

/// The bytes with one random change, which is more often near the start.
pub fn mutate(bytes: &[u8], generator: &mut ChaCha8Rng) -> Vec<u8> {
    let (mut bytes, at) = (bytes.to_vec(), (generator.random::<f64>().powi(3) * bytes.len() as f64) as usize);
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
    let body = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &bytes[end..bytes.len() - 4]].concat();
    [&body[..], &crc32fast::hash(&body).to_le_bytes()].concat()
}

#[test]
fn a_mutated_model_never_predicts() {
    let ((gp, x, y), generator) = (base(), &mut generator(0));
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
        (r#"version\":1"#, r#"version\":2"#, "upgrade"),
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
    let ((gp, x, y), generator, folder) = (base(), &mut generator(1), tempfile::tempdir().unwrap());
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
