//! Likelihoods, transforms and several targets, through every command.

use super::{Desk, column};

/// x, an exposure, and a target of each kind. The last is missing in every fifth row.
fn desk() -> Desk {
    let row = |i: u32| {
        let x = f64::from(i) / 10.0;
        let jitter = f64::from(i * 7 % 11) / 11.0 - 0.45;
        let hours = 1 + i % 3;
        let answer = if x.sin() + 2.0 * jitter > 0.0 { "Yes" } else { "no" };
        let count = (f64::from(hours) * (1.0 + x.sin() + 0.5 * jitter).exp()).round();
        let gappy = if i.is_multiple_of(5) { String::new() } else { (100.0 * x.cos() + jitter).to_string() };
        format!("{x},{hours},{answer},{count},{},{gappy}\n", (x.sin() + 0.3 * jitter).exp())
    };
    let desk = Desk::new();
    desk.write("all.csv", format!("x,hours,answer,count,price,gappy\n{}", (0..70).map(row).collect::<String>()));
    desk
}

#[test]
fn each_kind_of_target_goes_through_every_command() {
    let desk = desk();
    for (options, score) in [
        ("answer --likelihood bernoulli", "auc"),
        ("count --likelihood poisson --exposure hours", "deviance"),
        ("count --likelihood negative-binomial --exposure hours", "deviance"),
        ("answer --auto", "auc"),
        ("price --noise-variance-column hours --extra-noise-variance auto --lengthscale shared", "nll"),
        ("price --likelihood student-t", "coverage95"),
        ("price --transform auto --noise varying", "nll"),
    ] {
        desk.ok(&format!("fit all.csv --features x --target {options} -o m.dgp"));
        desk.ok("update m.dgp all.csv -o more.dgp");
        for line in ["evaluate m.dgp all.csv", "validate m.dgp", "validate more.dgp --folds 3"] {
            assert!(desk.json(line)[score].is_f64(), "{options}: {line}");
        }
        let table = desk.ok("predict m.dgp all.csv --quantiles 0.05,0.95");
        assert!(column(&table, "q_0.05").iter().zip(column(&table, "q_0.95")).all(|(low, high)| *low <= high));
        let samples = desk.ok("sample m.dgp all.csv");
        let average = (1..=64).map(|number| column(&samples, &format!("sample_{number}"))[20]).sum::<f64>() / 64.0;
        assert!((average - column(&table, "mean")[20]).abs() < 0.5 * column(&table, "latent_std")[20], "{options}");
        for view in ["", " --diagnostics", " --effects", " --components"] {
            desk.ok(&format!("plot m.dgp all.csv -o m.svg{view}"));
            assert!(!String::from_utf8(desk.read("m.svg")).unwrap().contains("NaN"), "{options}{view}");
        }
    }
}

#[test]
fn a_query_brings_its_exposure_and_a_fault_its_line() {
    let desk = desk();
    desk.ok("fit all.csv --features x --target count --likelihood poisson --exposure hours -o m.dgp");
    desk.write("with.csv", "hours,x\n4,1\n").write("without.csv", "x\n1\n").write("bad.csv", "x,y\n1,2\n2,2.5\n");
    let [with, without] =
        ["with", "without"].map(|name| column(&desk.ok(&format!("predict m.dgp {name}.csv")), "mean")[0]);
    assert!((with / without - 4.0).abs() < 1e-12);
    desk.fails("predict m.dgp with.csv --gradient", 2, &["--latent"]);
    desk.ok("predict m.dgp with.csv --gradient --latent");
    desk.fails("fit bad.csv --target y --likelihood poisson -o m.dgp", 2, &["line 3", "2.5", "whole"]);
    desk.fails("fit all.csv --target price --features x --exposure hours -o m.dgp", 2, &["poisson"]);
}

#[test]
fn several_targets_have_their_names_in_the_results() {
    let desk = desk();
    let report = desk.json("fit all.csv --features x --target price --target gappy -o m.dgp");
    assert_eq!([&report["targets"][0]["rows"], &report["targets"][1]["rows"]], [70, 56]);
    let table = desk.ok("predict m.dgp all.csv");
    assert!(table.starts_with("price_mean,price_latent_std,price_observed_std,gappy_mean,"));
    assert!((column(&table, "gappy_mean")[30] - 100.0 * 3f64.cos()).abs() < 3.0);
    assert!(desk.json("evaluate m.dgp all.csv")["gappy_r2"].as_f64() > Some(0.99));
    assert_eq!(desk.json("update m.dgp all.csv -o more.dgp")["targets"][1]["rows"], 112);
    assert!(desk.ok("sample m.dgp all.csv").contains("gappy_sample_64"));
    desk.fails("plot m.dgp -o m.svg", 2, &["'price', 'gappy'", "--target"]);
    desk.ok("plot m.dgp all.csv --drop-missing --target gappy -o m.svg");
    desk.ok("suggest m.dgp --target gappy --batch 2 --maximize --bound x=0:7");
}

#[test]
fn advice_names_a_flag_and_the_report_names_each_hyperparameter() {
    let desk = Desk::new();
    desk.write("classes.csv", format!("x,y\n{}", (0..30).map(|i| format!("{i},{}\n", i / 15)).collect::<String>()));
    let report = desk.json("fit classes.csv --target y -o model");
    assert!(report["notes"].to_string().contains("try --likelihood bernoulli"), "{report}");
    let first = &report["hyperparameters"][0];
    assert_eq!((first["name"].as_str(), &first["value"]), (Some("lengthscale[x]"), &report["lengthscale"][0]));
}

#[test]
fn what_auto_chose_can_be_pasted_back() {
    let desk = desk();
    let fit = "fit all.csv --features x --target count -o m.dgp";
    let chosen = desk.json(&format!("{fit} --auto"));
    let note = chosen["notes"].as_array().unwrap().iter().find_map(|note| note.as_str()?.split_once("chose: "));
    let mut shell = desk.command("sh", "-c");
    let output = shell.arg(format!("{} {fit} --json {}", super::BINARY, note.unwrap().1)).output().unwrap();
    let pasted: serde_json::Value = serde_json::from_str(&super::succeeded(output)).unwrap();
    let [first, second] = [&chosen, &pasted].map(|report| report["validation"]["nll"].as_f64().unwrap());
    assert!(chosen["transform"] == pasted["transform"] && (first - second).abs() < 0.02, "{chosen} {pasted}");
}

#[test]
fn predictions_beyond_f64_get_a_warning_and_a_picture() {
    let desk = Desk::new();
    let row = |i: u32| format!("{},{}\n", f64::from(i) / 4.0, (0.1 * (f64::from(i) / 4.0).powi(2)).exp());
    desk.write("steep.csv", format!("x,y\n{}", (0..=40).map(row).collect::<String>()));
    desk.write("far.csv", "x,y\n1,1\n200,1\n")
        .ok("fit steep.csv --target y --transform log --trend quadratic -o m.dgp");
    for line in [
        "predict m.dgp --grid x=0:200:5",
        "predict m.dgp --grid x=0:200:5 --mean-only",
        "evaluate m.dgp far.csv",
        "plot m.dgp --range x=0:200 -o m.svg",
    ] {
        desk.fails(line, 0, &["out of all proportion"]);
    }
    let picture = String::from_utf8(desk.read("m.svg")).unwrap();
    assert!(!picture.contains("NaN") && !picture.contains("inf"));
}

#[test]
fn absurdly_large_requests_get_short_refusals() {
    let desk = desk();
    let fit = "fit all.csv --features x --target price -o m.dgp";
    desk.ok(fit);
    let lines = [
        format!("{fit} --kernel {}", ["rbf"; 16_000].join("+")),
        format!("{fit} --kernel {}rbf", "(".repeat(100_000)),
        "suggest m.dgp --batch 1 --maximize --bound x=0:7 --starts 1000000000000".into(),
    ];
    for output in lines.map(|line| desk.run(&line)) {
        assert!(output.status.code() == Some(2) && output.stderr.len() < 500, "{output:?}");
    }
}
