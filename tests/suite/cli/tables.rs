//! Missing-value codes, log scales, new levels, and what is said about them.

use super::*;
use crate::oracle::*;

fn format_of(desk: &Desk, model: &str) -> char {
    let text = String::from_utf8_lossy(&desk.read(model)).into_owned();
    text.split_once(r#"\"version\":"#).unwrap().1.chars().next().unwrap()
}

fn said(output: Output) -> String {
    assert!(output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_code_for_a_missing_value_is_suspected_and_can_be_named() {
    let desk = Desk::new();
    desk.write("co2.csv", "t,y\n1,315.7\n2,317.4\n3,-99.99\n4,317.1\n5,-99.99\n6,315.9\n");
    failed(&desk.run("fit co2.csv --target y -o model"), 0, &["warning: 'y' is -99.99 in 2 of 6", "--missing -99.99"]);
    assert_eq!(format_of(&desk, "model"), '1');
    failed(&desk.run("fit co2.csv --target y --missing -99.99 -o model"), 0, &["dropped 2 of 6", "the target"]);

    desk.write("coded.csv", "x;y\nn.d.;4\n0;1\n1;2\n7;-99,990\n2;0\n").write("query.csv", "x\n0.5\n-99.99\n");
    assert_eq!(
        desk.json(&format!("fit coded.csv --target y --missing -99.99 --missing n.d. --drop-missing -o model {BASE}"))
            ["rows"],
        3
    );
    let table = desk.ok("predict model query.csv --drop-missing");
    assert!(table.contains("\n1.81881") && table.ends_with("\n,,\n") && format_of(&desk, "model") == '2', "{table}");
}

#[test]
fn levels_that_differ_in_case_are_kept_apart_and_new_ones_may_be_allowed() {
    let desk = Desk::new();
    desk.write("towns.csv", "town,y\nNice,1\nNICE,2\nLyon,0\n").write("new.csv", "town,y\nMetz,1\n");
    failed(
        &desk.run(&format!("fit towns.csv --target y --categorical town -o model {BASE}")),
        0,
        &["'Nice' and 'NICE'"],
    );
    assert_eq!(desk.json("info model")["inputs"], serde_json::json!(["town=Nice", "town=NICE", "town=Lyon"]));
    desk.fails("predict model new.csv", 2, &["'Metz'", "--unseen prior"]);
    // Every pair of levels has the correlation 1/e.
    let near = (-1f64).exp();
    assert_near(
        column(&desk.ok("predict model new.csv --unseen prior"), "mean")[0],
        3.0 * near / (1.01 + 2.0 * near),
        1e-9,
        "mean",
    );
    desk.ok(&format!("fit towns.csv --target y --categorical town --unseen prior -o open {BASE}"));
    assert_eq!(desk.ok("predict open new.csv"), desk.ok("predict model new.csv --unseen prior"));
    desk.fails("update open new.csv -o more", 2, &["'Metz'", "fit again"]);
}

#[test]
fn a_log_scale_is_kept_in_the_model() {
    let desk = Desk::new();
    let e = std::f64::consts::E;
    desk.write("doses.csv", format!("dose,y\n1,1\n{e},2\n")).write("third.csv", format!("dose,y\n{},0\n", e * e));
    desk.ok(&format!("fit doses.csv --target y --log dose -o model {BASE}"));
    desk.ok("update model third.csv -o model");
    let table = desk.write("query.csv", format!("dose\n{}\n", e.sqrt())).ok("predict model query.csv --gradient");
    assert_near(column(&table, "mean")[0], 1.818814, 1e-6, "mean");
    assert!(column(&table, "d_dose")[0] > 0.0 && format_of(&desk, "model") == '2');
    assert_eq!(column(&desk.ok("predict model --grid dose=0.1:10:3"), "dose"), [0.1, 1.0, 10.0]);
    desk.write("zero.csv", "dose,y\n1,1\n0,2\n").fails(
        "fit zero.csv --target y --log dose -o model",
        2,
        &["line 3", "not positive"],
    );
}

#[test]
fn the_report_fits_a_screen_and_only_what_matters_is_said() {
    let desk = Desk::new();
    let generator = &mut generator(0);
    let x = uniform(generator, 300, 30);
    let y = x.column(17).mapv(|x| (6.0 * x).sin()) + 0.1 * normals(generator, 300);
    let report = desk.table("data.csv", &x, &y).ok("fit data.csv --target y -o model");
    let first = report.lines().find(|line| line.starts_with("lengthscale")).unwrap();
    assert!(report.lines().count() <= 22 && first.starts_with("lengthscale x17"), "{report}");
    assert_eq!(desk.ok("info model").matches("lengthscale x").count(), 30);
    assert_eq!(said(desk.run("predict model data.csv")), "");
    assert_eq!(said(desk.command(BINARY, "devices").env("XDG_RUNTIME_DIR", "").output().unwrap()), "");
    let far = said(desk.table("far.csv", &(x + 5.0), &y).run("predict model far.csv"));
    assert!(far.lines().count() == 1 && far.starts_with("note: a query has 'x0' at 5"), "{far}");
    let help = desk.ok("predict --help");
    assert!(help.starts_with("Predict new rows") && help.find("--exact-std") < help.find("--solver"), "{help}");
}
