//! Correlated targets and emulators from the command line.

use super::*;
use crate::oracle::{assert_near, generator, normals, uniform};

#[test]
fn correlated_targets_go_through_every_command() {
    let desk = Desk::new();
    let noise = normals(&mut generator(0), 120);
    let line = |row: usize| {
        let x = row as f64 / 10.0;
        let scarce =
            if (20..40).contains(&row) { String::new() } else { ((3.0 * x).sin() + 0.03 * noise[row]).to_string() };
        format!("{x},{scarce},{}\n", 9.0 - 4.0 * (3.0 * x).sin() + 0.1 * noise[60 + row])
    };
    desk.write("rows.csv", format!("x,a,b\n{}", (0..60).map(line).collect::<String>()));
    desk.write("query.csv", "x\n2.6\n").write("more.csv", "x,a,b\n6.5,,6.58\n").write("far.csv", "x\n6.5\n");
    let report = desk.json("fit rows.csv --target a --target b --correlate-targets -o m.dgp");
    assert!(report["target_correlation"][0][1].as_f64().unwrap() < -0.95);
    assert_near(column(&desk.ok("predict m.dgp query.csv"), "a_mean")[0], 7.8f64.sin(), 0.1, "in the gap");
    assert!(desk.ok("info m.dgp").contains("correlation of b") && desk.ok("validate m.dgp").contains("a_rmse"));
    desk.ok("update m.dgp more.csv -o n.dgp");
    assert_near(column(&desk.ok("predict n.dgp far.csv"), "a_mean")[0], 19.5f64.sin(), 0.15, "beside a new b");
    let draws = desk.ok("sample m.dgp far.csv");
    let pairs = (1..=64).map(|at| ["a", "b"].map(|name| column(&draws, &format!("{name}_sample_{at}"))[0]));
    let sums = dualgp::ndarray::Array1::from_iter(pairs.map(|[a, b]| 4.0 * a + b));
    assert!(sums.std(1.0) < column(&desk.ok("predict m.dgp far.csv"), "a_latent_std")[0]);
    for command in [
        "plot m.dgp --target a -o a.svg",
        "explain m.dgp",
        "suggest m.dgp --target a --batch 2 --maximize --bound x=0:7",
    ] {
        desk.ok(command);
    }
}

#[test]
fn an_emulator_takes_gradients_and_gives_sobol_indices() {
    let desk = Desk::new();
    let x = uniform(&mut generator(0), 12, 2);
    let line = |(row, x): (usize, dualgp::ndarray::ArrayView1<'_, f64>)| {
        format!("{},{},{},{},{}\n", x[0], x[1], x[0] * x[0] + x[1], 2.0 * x[0], if row % 2 == 0 { "1" } else { "" })
    };
    desk.write("runs.csv", format!("u,v,y,du,dv\n{}", x.rows().into_iter().enumerate().map(line).collect::<String>()));
    desk.write("query.csv", "u,v\n0.5,0.25\n");
    assert_eq!(
        desk.json("fit runs.csv --target y --gradient-columns u=du,v=dv -o m.dgp")["inputs"].as_array().unwrap().len(),
        2
    );
    let found = desk.ok("predict m.dgp query.csv --gradient --std-gradient");
    for (name, value) in [("mean", 0.5), ("d_u", 1.0), ("d_v", 1.0), ("d_std_u", 0.0)] {
        assert_near(column(&found, name)[0], value, 0.01, name);
    }
    // The variance of u² is 4/45, and that of v is 1/12.
    let indices = desk.ok("explain m.dgp --sobol --bound u=0:1 --bound v=0:1");
    assert_near(column(&indices, "first")[0], 48.0 / 93.0, 0.01, "the first order of u");
    assert_near(column(&indices, "total")[1], 45.0 / 93.0, 0.01, "the total of v");
    desk.fails("fit runs.csv --target y --gradient-columns w=du -o m.dgp", 2, &["'w'"]);
    desk.fails("fit runs.csv --target y --gradient-columns du -o m.dgp", 2, &["INPUT=COLUMN"]);
}

#[test]
fn a_query_without_a_fidelity_gets_the_best() {
    let desk = Desk::new();
    let cheap = (0..20).map(|at| format!("{at},16,{}\n", (at as f64 / 3.0).sin()));
    let costly = (0..20).step_by(4).map(|at| format!("{at},64,{}\n", 5.0 + 2.0 * (at as f64 / 3.0).sin()));
    desk.write("runs.csv", format!("x,mesh,y\n{}", cheap.chain(costly).collect::<String>()));
    desk.write("query.csv", "x\n6\n")
        .write("cheap.csv", "x,mesh\n6,16\n")
        .write("words.csv", "x,mesh,y\n0,low,1\n1,high,2\n2,low,0\n");
    desk.ok("fit runs.csv --target y --fidelity mesh -o m.dgp");
    assert_near(column(&desk.ok("predict m.dgp query.csv"), "mean")[0], 5.0 + 2.0 * 2f64.sin(), 0.01, "the best");
    assert_near(column(&desk.ok("predict m.dgp cheap.csv"), "mean")[0], 2f64.sin(), 0.01, "the cheap one");
    desk.fails("fit words.csv --target y --fidelity mesh -o m.dgp", 2, &["mesh", "number"]);
}
