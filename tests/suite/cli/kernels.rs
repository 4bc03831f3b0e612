//! Expressions, trends, the globe and validation, on tables.

use super::*;
use crate::oracle::assert_near;

/// Ten days of readings at two sites, every two hours.
fn readings() -> String {
    let row = |i: usize| {
        let hour = i / 2 * 2;
        let value =
            (std::f64::consts::TAU * hour as f64 / 24.0).cos() + 3.0 * (i % 2) as f64 + 0.01 * (i * i % 7) as f64;
        format!("2024-03-{:02}T{:02}:00,{},{value}\n", 1 + hour / 24, hour % 24, ["north", "south"][i % 2])
    };
    format!("local time,site,y\n{}", String::from_iter((0..240).map(row)))
}

#[test]
fn an_expression_names_dates_and_categories_and_can_be_pasted_back() {
    let desk = Desk::new();
    desk.write("a.csv", readings()).write("q.csv", "site,local time\nsouth,2024-06-01T12:00\n");
    let report =
        desk.json("fit a.csv --target y --kernel periodic(`local~time`,period=24h)+categorical(site) -o m --samples 2");
    let kernel = report["kernel"].as_str().unwrap();
    assert!(
        kernel.starts_with("periodic(`local time`, period=1, lengthscale=")
            && report["lengthscale"] == serde_json::json!([])
    );
    let found = desk.ok("predict m q.csv --components");
    assert_near(column(&found, "mean")[0], 2.02, 0.03, "three months on");
    let parts = column(&found, "mean_1")[0] + column(&found, "mean_2")[0];
    assert_near(parts + report["prior_mean"].as_f64().unwrap(), column(&found, "mean")[0], 1e-8, "the shares");

    let given = format!("--noise-variance {} --prior-mean {}", report["noise_variance"], report["prior_mean"]);
    let again =
        desk.json(&format!("fit a.csv --target y --kernel {} {given} -o n --samples 0", kernel.replace(' ', "~")));
    assert_eq!(again["log_marginal_likelihood"], report["log_marginal_likelihood"]);

    desk.ok("plot m --components --inputs local~time -o c.svg");
    assert!(String::from_utf8(desk.read("c.svg")).unwrap().contains("mean_2: categorical(site)"));
    desk.fails("plot m --components -o c.svg", 2, &["one input"]);
}

#[test]
fn the_search_takes_a_day_from_the_calendar() {
    let desk = Desk::new();
    let report =
        desk.write("a.csv", readings()).ok("fit a.csv --target y --categorical site --kernel auto -o m --samples 0");
    assert!(report.contains("a cycle of a day in 'local time'") && report.contains("period=1,"), "{report}");
}

#[test]
fn validate_scores_and_writes_each_row_in_order() {
    let desk = Desk::new();
    desk.write("a.csv", BASE_ROWS).ok(&format!("fit a.csv --target y {BASE} -o m"));
    let scores = desk.json("validate m -o rows.csv");
    let rows = String::from_utf8(desk.read("rows.csv")).unwrap();
    // The middle row, given its two neighbours.
    assert_near(column(&rows, "mean")[1], (-0.5f64).exp() / (1.01 + (-2f64).exp()), 1e-9, "by hand");
    let errors: Vec<f64> = column(&rows, "mean").iter().zip([1.0, 2.0, 0.0]).map(|(mean, y)| mean - y).collect();
    assert_near(scores["rmse"].as_f64().unwrap(), crate::oracle::rms(&errors), 1e-9, "the score");
    assert_near(
        desk.json("validate m --folds 3")["nll"].as_f64().unwrap(),
        scores["nll"].as_f64().unwrap(),
        1e-8,
        "folds",
    );
    desk.fails("validate m --folds 4", 2, &["4 folds", "3 rows"]);
    desk.fails("validate m -o m", 2, &["m"]);
}

#[test]
fn mistakes_in_a_kernel_or_a_sphere_name_their_cause() {
    let desk = Desk::new();
    desk.write("a.csv", "lon,lat,y\n170,10,1\n-170,20,2\n0,-80,0\n");
    let fit = |options: &str| format!("fit a.csv --target y -o m {options}");
    desk.fails(&fit("--kernel rbf+*rq"), 2, &["character 5", "\n      ^"]);
    desk.fails(&fit("--kernel rbf+rq --lengthscale 1"), 2, &["each leaf"]);
    desk.fails(&fit("--sphere lat,lon"), 2, &["170 in 'lon'", "longitude first"]);
    desk.fails(&fit("--sphere lon"), 2, &["LON,LAT"]);
    assert!(desk.ok(&fit("--kernel rbf(lon)")).contains("does not use 'lat'"));
    assert!(desk.ok(&fit("--sphere lon,lat --lengthscale 900")).contains("900 km"));
}
