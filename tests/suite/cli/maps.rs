//! Averages, chances, groups and variograms. python/tests/test_maps.py holds rasters against GDAL.

use super::*;
use crate::oracle::{assert_near, wavy};

fn fitted() -> Desk {
    let (desk, (x, y)) = (Desk::new(), wavy(0, 80, 3, 0.1));
    let row = |i: usize| format!("{},{},{},t{},{}\n", x[(i, 0)], x[(i, 1)], x[(i, 2)], i % 4, (y[i] + x[(i, 2)]).exp());
    desk.write("soil.csv", format!("x,y,wet,track,zinc\n{}", (0..80).map(row).collect::<String>()));
    desk.ok("fit soil.csv --target zinc --kernel matern32(x,y,angle=auto) --trend linear(wet) --transform log --group track -o model");
    desk
}

#[test]
fn averages_blocks_and_chances_agree_with_the_points() {
    let desk = fitted();
    let points = desk.ok("predict model soil.csv --quantiles 0.9");
    let means = column(&points, "mean");
    let averages = desk.ok("predict model soil.csv --average-by track");
    assert!(averages.starts_with("track,mean,latent_std\nt0,") && averages.lines().count() == 5);
    assert_near(column(&averages, "mean")[1], means[1..].iter().step_by(4).sum::<f64>() / 20.0, 1e-9, "an average");
    let threshold = column(&points, "q_0.9")[0];
    let chances = desk.ok(&format!("predict model soil.csv --exceed -1,{threshold}"));
    assert_near(column(&chances, &format!("p_above_{threshold}"))[0], 0.1, 1e-9, "a chance");
    assert_eq!(column(&chances, "p_above_-1"), [1.0; 80]);

    desk.write("centre.csv", "x,y,wet\n0.25,0.25,0.5\n");
    let [cells, square] = ["--grid x=0.25:0.75:2 y=0.25:0.75:2 --at wet=0.5 --block", "centre.csv --block=0.5"]
        .map(|options| column(&desk.ok(&format!("predict model {options}")), "mean"));
    assert_near(cells[0], square[0], 1e-9, "a block");
    assert_ne!(desk.ok("sample model centre.csv --observed"), desk.ok("sample model centre.csv"));
    desk.fails("predict model soil.csv --block", 2, &["--block=40"]);
    desk.fails("predict model soil.csv --average-by track --exceed 1", 2, &["cannot be used with"]);
}

#[test]
fn a_kept_group_is_no_input_and_survives_an_update() {
    let desk = fitted();
    let facts = desk.json("info model");
    assert_eq!((facts["inputs"].to_string(), &facts["trend"]), (r#"["x","y","wet"]"#.into(), &"linear(wet)".into()));
    let slope = &facts["trend_coefficients"][1];
    assert_near(slope["value"].as_f64().unwrap(), 1.0, 3.0 * slope["std"].as_f64().unwrap(), "the slope");
    let [alone, whole] =
        ["", " --group track"].map(|option| desk.json(&format!("validate model{option}"))["rmse"].as_f64());
    assert!(alone < whole);
    desk.ok("update model soil.csv -o twice");
    desk.fails("validate twice --group track --folds 5", 2, &["of 4 groups"]);
    desk.fails("validate model --group year", 2, &["--group"]);
    desk.fails("fit soil.csv --target zinc --group year -o other", 2, &["'year'"]);
    desk.fails("fit soil.csv --target zinc --trend linear(wett) -o other", 2, &["did you mean 'wet'"]);
}

#[test]
fn no_table_is_written_under_another_formats_name() {
    let desk = fitted();
    for command in ["predict model soil.csv", "validate model", "explain model", "sample model soil.csv"] {
        for name in ["map.nc", "map.GPKG", "map.tif", "map.csv.gz"] {
            desk.fails(&format!("{command} -o {name}"), 2, &[".csv, .parquet or .xlsx"]);
            assert!(!desk.has(name));
        }
    }
    desk.ok("predict model soil.csv -o map.txt");
    desk.fails("predict model --grid x y wet -o map.tif", 2, &["two axes"]);
    desk.fails("predict model --grid x y -o map.tif --crs EPSG:1", 2, &["EPSG code"]);
    desk.fails("predict model --like soil.csv", 2, &["no GeoTIFF"]);
}

#[test]
fn pictures_judge_a_map() {
    let desk = fitted();
    for (options, texts) in [
        ("--variogram", ["semivariance of log zinc, less the trend", "By direction"]),
        ("--diagnostics", ["Predictions on left-out rows", "QQ plot on left-out rows"]),
        ("--inputs x,y --at wet=736375.6", ["at wet = 736375.6", "Mean of zinc"]),
    ] {
        desk.ok(&format!("plot model -o picture.svg {options}"));
        let found = String::from_utf8(desk.read("picture.svg")).unwrap();
        assert!(texts.iter().all(|text| found.contains(text)), "{options}");
    }
}

#[test]
fn the_order_of_east_and_north_changes_nothing_and_an_idle_category_may_be_omitted() {
    let desk = fitted();
    desk.write("query.csv", "x,y\n0.2,0.7\n0.9,0.4\n");
    let means = ["x,y", "y,x"].map(|order| {
        let kernel = format!("matern32({order},lengthscale=[0.9,0.2],angle=20)");
        desk.ok(&format!("fit soil.csv --target zinc --features {order},track --kernel {kernel} -o turned"));
        column(&desk.ok("predict turned query.csv"), "mean")
    });
    assert_near(means[0][1], means[1][1], 1e-6, "a mean");
    desk.write("more.csv", "x,y,zinc\n0.2,0.7,3\n");
    desk.ok("evaluate turned more.csv");
    desk.fails("update turned more.csv -o other", 2, &["'track'"]);
}
