//! Kills, full disks and memory caps lose nothing.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::*;
use crate::oracle::*;

const LONG: &str = "fit data.csv --target y --lengthscale 0.3 --signal-variance 1 --noise-variance 0.01 --samples 4 --solver block --tolerance 1e-5 --device cpu";

/// Runs the binary under a shell's `ulimit`.
fn limited(desk: &Desk, limit: &str, line: &str) -> Output {
    let script = format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" {line}");
    desk.command("sh", "-c")
        .args([&script, BINARY])
        .envs([("RAYON_NUM_THREADS", "2"), ("MALLOC_ARENA_MAX", "2")])
        .output()
        .unwrap()
}

#[test]
fn a_fit_that_is_killed_at_random_moments_resumes_to_the_same_answer() {
    let desk = Desk::new();
    let (x, y) = wavy(0, 7000, 3, 0.1);
    let generator = &mut generator(0);
    let start = Instant::now();
    desk.table("data.csv", &x, &y)
        .write("query.csv", "x0,x1,x2\n0.1,0.2,0.3\n0.9,0.5,0.4\n")
        .ok(&format!("{LONG} -o whole"));
    let duration = start.elapsed();
    let line = format!("{LONG} -o model --checkpoint solve");
    let expected = column(&desk.ok("predict whole query.csv"), "mean");
    let spawn = || desk.command(BINARY, &line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let assert_right = || {
        column(&desk.ok("predict model query.csv"), "mean")
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_near(*found, *expected, 1e-4, "mean"))
    };

    for signal in ["-TERM", "-INT"] {
        let _ = std::fs::remove_file(desk.0.path().join("solve"));
        let mut child = spawn();
        while !desk.has("solve") && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        succeeded(desk.command("sh", &format!("-c kill~{signal}~{}", child.id())).output().unwrap());
        assert!(child.wait().unwrap().code() == Some(130) && !desk.has("model"));
    }
    desk.fails(&format!("{line} --seed 1"), 2, &["other data or settings"]);
    assert!(desk.ok(&line).contains("resumed from a checkpoint") && !desk.has("solve"));
    for _ in 0..6 {
        let mut child = spawn();
        std::thread::sleep(duration.mul_f64(generator.random()));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_right();
    }
    desk.ok(&line);
    assert_right();
}

#[test]
fn a_full_disk_leaves_the_old_files_whole() {
    let desk = Desk::new();
    let fit = format!("fit base.csv --target y -o model {BASE}");
    desk.write("base.csv", BASE_ROWS)
        .write("query.csv", format!("x\n{}", "0.5\n".repeat(9000)))
        .write("out.csv", "old")
        .ok(&fit);
    let old = desk.read("model");
    failed(&limited(&desk, "-f 8", &format!("{fit} --seed 1")), 2, &["model", "File too large"]);
    failed(&limited(&desk, "-f 8", "predict model query.csv -o out.csv"), 2, &["free space"]);
    desk.fails("predict model query.csv -o /dev/full", 2, &["No space left"]);
    assert!(
        desk.read("model") == old && desk.read("out.csv") == b"old" && desk.0.path().read_dir().unwrap().count() == 4
    );
}

#[test]
fn work_fits_under_a_memory_cap_or_is_refused_with_the_figure() {
    let desk = Desk::new();
    let (x, y) = wavy(1, 20_000, 2, 0.1);
    desk.table("data.csv", &x, &y);
    failed(
        &limited(&desk, "-v 1000000", "fit data.csv --target y -o model --solver cholesky --device cpu"),
        2,
        &["3.3 GB"],
    );
    desk.table("small.csv", &x.slice(dualgp::ndarray::s![..200, ..]), &y.slice(dualgp::ndarray::s![..200]))
        .ok("fit small.csv --target y -o model");
    desk.write("many.npy", npy("|u1", false, "2000000, 2", &vec![0; 4_000_000]));
    succeeded(limited(&desk, "-v 600000", "predict model many.npy -o out.csv"));
    assert_eq!(desk.read("out.csv").iter().filter(|&&byte| byte == b'\n').count(), 2_000_001);
}

#[test]
fn fingerprints_are_counted_at_their_packed_size() {
    let desk = Desk::new();
    let bits =
        (0..20_000 * 4096).map(|at: usize| u8::from(at % 4096 == at / 4096 % 4096 || at % 4096 == at / 4096 / 7));
    desk.write("x.npy", npy("|u1", false, "20000, 4096", &bits.collect::<Vec<_>>()));
    desk.write("y.npy", npy("|u1", false, "20000,", &vec![1; 20_000]));
    let given = "--kernel minmax --signal-variance 1 --noise-variance 1 --prior-mean 0 --samples 0 --fixed-passes 1";
    succeeded(limited(&desk, "-v 1500000", &format!("fit x.npy --target-file y.npy {given} --device cpu -o model")));
}
