//! Ranks on this machine's shared memory, with uneven shards, against Cholesky.

use super::*;
use crate::oracle::*;

/// `ranks` is mpirun's own list of rank counts and commands, with BINARY for the program.
fn mpirun(desk: &Desk, ranks: &str) -> Output {
    let mut command = desk.command("timeout", "120 mpirun --oversubscribe --allow-run-as-root --mca btl self,vader");
    command
        .args(ranks.split(' ').map(|word| if word == "BINARY" { BINARY.into() } else { word.replace('~', " ") }))
        .env("RAYON_NUM_THREADS", "1")
        .output()
        .unwrap()
}

#[test]
fn one_two_and_three_ranks_give_the_exact_posterior() {
    let desk = Desk::new();
    let spec = Spec::new("matern32", 0.2, 0.1);
    let (x, y) = wavy(0, 333, 2, 0.3);
    let (queries, _) = wavy(1, 20, 2, 0.0);
    desk.table("data.csv", &x, &y).table("query.csv", &queries, &queries.column(0));
    let fit = "fit data.csv --target y -o model --distributed --json --lengthscale 0.2 --signal-variance 1.7 --noise-variance 0.1 --prior-mean 0 --samples 3 --tolerance 1e-4";
    let exact = spec.posterior(&x, &y, &queries).0;
    let gpu = if has_gpu() { "gpu" } else { "cpu" };
    for (ranks, solver, device) in [
        (1, "block", "cpu"),
        (2, "block", "cpu"),
        (3, "block", "cpu"),
        (3, "cg", "cpu"),
        (2, "sdd", "cpu"),
        (2, "block", gpu),
        (2, "cholesky", "cpu"),
    ] {
        let printed = succeeded(mpirun(
            &desk,
            &format!("-n {ranks} BINARY {fit} --solver {solver} --device {device} --batch-size 100"),
        ));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap()["ranks"], ranks);
        let mean = dualgp::ndarray::Array1::from(column(&desk.ok("predict model query.csv"), "mean"));
        assert!(rms(&(mean - &exact)) < 1e-3, "{ranks} ranks, {solver} on {device}");
    }
    // With three rows, two ranks hold none.
    desk.write("base.csv", BASE_ROWS).write("half.csv", "x\n0.5\n");
    for options in
        ["--solver block".to_owned(), format!("--solver sdd --device {gpu}"), format!("--solver block --device {gpu}")]
    {
        succeeded(mpirun(
            &desk,
            &format!("-n 3 BINARY fit base.csv --target y -o model --distributed --tolerance 1e-5 {BASE} {options}"),
        ));
        assert_near(column(&desk.ok("predict model half.csv"), "mean")[0], 1.818814, 1e-4, &options);
    }
}

#[test]
fn an_error_on_one_rank_ends_them_all_with_one_message() {
    let desk = Desk::new();
    desk.write("base.csv", BASE_ROWS).write("other.csv", "x,y\n0,1\n");
    let rank = |file: &str, extra: &str| {
        format!("-n 1 {extra}BINARY fit {file} --target y -o model --distributed --solver block")
    };
    for (second, code, cause) in [
        (rank("absent.csv", ""), 2, "rank 1: absent.csv"),
        (rank("other.csv", ""), 2, "different data"),
        (rank("base.csv", "") + " --tolerance 1e-9", 2, "different data or settings"),
        (
            rank("base.csv", "-x VK_ICD_FILENAMES=/none -x VK_DRIVER_FILES=/none ") + " --device gpu",
            4,
            "rank 1: there is no usable GPU",
        ),
    ] {
        let output = mpirun(&desk, &format!("{} : {second}", rank("base.csv", "")));
        failed(&output, code, &[cause]);
        assert!(String::from_utf8_lossy(&output.stderr).matches(cause).count() == 1 && !desk.has("model"));
    }
}

#[test]
fn ranks_take_the_steps_of_a_single_process() {
    let desk = Desk::new();
    let (x, y) = wavy(0, 1500, 3, 0.3);
    desk.table("data.csv", &x, &y);
    let fit = "fit data.csv --target y -o model --lengthscale 0.2 --signal-variance 1 --noise-variance 0.1 --prior-mean 0 --samples 2 --fixed-passes 2 --batch-size 40 --precision f64";
    let mean = || dualgp::ndarray::Array1::from(column(&desk.ok("predict model data.csv"), "mean"));
    desk.ok(fit);
    let alone = mean();
    for (ranks, device) in [(2, "cpu"), (3, if has_gpu() { "gpu" } else { "cpu" })] {
        succeeded(mpirun(&desk, &format!("-n {ranks} BINARY {fit} --distributed --device {device}")));
        assert!(rms(&(mean() - &alone)) < 1e-10, "{ranks} ranks on {device}");
    }
}

#[test]
fn ranks_prune_and_share_rows_as_a_single_process_does() {
    let desk = Desk::new();
    let (x, y) = wavy(0, 4000, 6, 0.3);
    desk.table("data.csv", &x, &y);
    let fit = "fit data.csv --target y -o model --lengthscale 0.6 --signal-variance 1 --noise-variance 0.1 --prior-mean 0 --samples 0 --solver block --batch-size 192 --precision f64 --device cpu";
    let mean = || dualgp::ndarray::Array1::from(column(&desk.ok("predict model data.csv"), "mean"));
    desk.ok(fit);
    let alone = mean();
    succeeded(mpirun(&desk, &format!("-n 2 BINARY {fit} --distributed")));
    assert!(rms(&(mean() - &alone)) < 1e-10);
}

#[test]
fn a_panic_on_one_rank_ends_them_all() {
    // Under mpirun, this test is the program.
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
        let cluster = dualgp::Cluster::join();
        let fails = cluster.rank() == 1;
        let (gp, x, y) = base();
        let gp = gp.with_solver(dualgp::Solver::block()).with_progress(move |_| {
            assert!(!fails, "the callback failed");
            std::ops::ControlFlow::Continue(())
        });
        // A program that catches the panic must not leave the other ranks waiting either.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| gp.fit_distributed(&cluster, &x, &y)));
        return;
    }
    let program = std::env::current_exe().unwrap().display().to_string().replace(' ', "~");
    let output = mpirun(&Desk::new(), &format!("-n 2 {program} a_panic_on_one_rank --nocapture"));
    failed(&output, 101, &["the callback failed"]);
}

#[test]
fn the_options_of_tables_are_refused_as_on_one_rank() {
    // Under mpirun, this test is the program.
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
        let cluster = dualgp::Cluster::join();
        let (gp, x, y) = base();
        let gp = gp.with_log(["column_1"]);
        let expected = gp.fit(&x, &y).unwrap_err().to_string();
        assert_eq!(gp.fit_distributed(&cluster, &x, &y).unwrap_err().to_string(), expected);
        let y = y.insert_axis(dualgp::ndarray::Axis(1));
        assert_eq!(gp.fit_targets_distributed(&cluster, &x, &y).unwrap_err().to_string(), expected);
        return;
    }
    let program = std::env::current_exe().unwrap().display().to_string().replace(' ', "~");
    succeeded(mpirun(&Desk::new(), &format!("-n 2 {program} the_options_of_tables_are_refused")));
}
