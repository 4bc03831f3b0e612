//! Tables as they are: text, gaps, typos, classes and weights.

use super::*;
use crate::oracle::*;

const GIVEN: &str = "--kernel rbf --lengthscale 1 --signal-variance 1 --noise-variance 0.01 --prior-mean 0";

#[test]
fn text_and_gaps_equal_the_table_that_is_encoded_by_hand() {
    let desk = Desk::new();
    desk.write("raw.csv", "tag,x,metal,none,y\n#a,0,Na,,1\n#b,,K,,2\n#a,3,,NA,0\n#b,1,Na,,4\n#b,1,K,,\n");
    desk.write(
        "hand.csv",
        "a,b,x,gap,Na,K,blank,y\n1,0,0,0,1,0,0,1\n0,1,1,1,0,1,0,2\n1,0,3,0,0,0,1,0\n0,1,1,0,1,0,0,4\n",
    );
    let output = desk.run(&format!("fit raw.csv --target y -o raw {GIVEN}"));
    failed(&output, 0, &["dropped 1 of 5"]);
    let report = succeeded(output);
    let notes = Vec::from_iter(report.lines().filter(|line| line.contains("in the table")));
    let told = ["'tag' (2), 'metal' (3)", "unknown: 'x' (1), 'metal' (1)", "not used: 'none'"];
    assert!(notes.len() == 1 && told.iter().all(|part| notes[0].contains(part)), "{report}");
    desk.ok(&format!("fit hand.csv --target y -o hand {GIVEN}"));
    let [raw, hand] = ["raw", "hand"].map(|name| column(&desk.ok(&format!("predict {name} {name}.csv")), "mean"));
    raw.iter().zip(hand).for_each(|(&raw, hand)| assert_near(raw, hand, 1e-12, "mean"));
    // What training never saw in a column counts for nothing.
    let query = desk.write("query.csv", "tag,x,metal,none\n#a,0,Na,77\n").ok("predict raw query.csv");
    assert_eq!(column(&query, "mean")[0], raw[0]);
}

#[test]
fn a_gap_that_training_did_not_have_is_the_median_with_a_warning() {
    let desk = Desk::new();
    desk.write("base.csv", BASE_ROWS).ok(&format!("fit base.csv --target y -o model {BASE}"));
    let output = desk.write("query.csv", "id,x\n1,\n2,1\n").run("predict model query.csv");
    failed(&output, 0, &["missing in 'x'", "median"]);
    let means = column(&succeeded(output), "mean");
    assert_eq!(means[0], means[1]);
}

#[test]
fn typos_ids_and_units_are_named_and_late_text_keeps_its_spelling() {
    let desk = Desk::new();
    let row = |i: usize| {
        let dose = if i == 17 { "1..5".into() } else { format!("{}", i as f64 / 7.0) };
        format!("{},{dose},${}.50,{},{}\n", 100 + i, i % 20, ["007", "7", "A7"][(i / 20).min(2)], i / 20)
    };
    desk.write("data.csv", format!("PatientId,dose,fee,code,y\n{}", String::from_iter((0..60).map(row))));
    let phrases = [
        "'dose' looks like numbers with a typo, and '1..5'",
        "like an ID, which is best left out: 'PatientId'",
        "'fee' looks like numbers",
    ];
    failed(&desk.run("fit data.csv --target y -o model"), 0, &phrases);
    let report = desk.json("info model");
    assert!(report["rows"] == 60 && report["inputs"].to_string().contains(r#""code=007","code=7","code=A7""#));
    assert_eq!(column(&desk.ok("predict model data.csv"), "mean").len(), 60);
}

#[test]
fn written_dates_and_a_row_of_totals_are_warned_of() {
    let desk = Desk::new();
    let rows = String::from_iter((1..=6).map(|day| format!("{day} Jan 2024,{day}\n")));
    desk.write("data.csv", format!("when,y\n{rows}Total,21\n"));
    failed(
        &desk.run("fit data.csv --target y -o model"),
        0,
        &["looks like dates, such as '1 Jan 2024'", "holds totals"],
    );
}

#[test]
fn one_error_lists_every_fault() {
    let desk = Desk::new();
    desk.write(
        "bad.csv",
        "from,to,x,y\n03/04/2024,05/04/2024,1,1\n04/04/2024,06/04/2024,inf,2\n05/04/2024,07/04/2024,3,oops\n1,2\n",
    );
    let phrases =
        ["5 faults", "('from')", "('to')", "the first of 3", "line 3, column 3", "'oops'", "line 5 has 2 fields"];
    desk.fails("fit bad.csv --target y -o model", 2, &phrases);
}

#[test]
fn bytes_that_are_not_utf8_matter_only_in_a_column_that_is_used() {
    let desk = Desk::new();
    desk.write("old.csv", b"x,unit \xb0,y\n0,\xb0C,1\n1,\xb0C,2\n2,K,0\n").write("query.csv", b"x,unit\n0.5,\xb0C\n");
    desk.ok(&format!("fit old.csv --target y --features x -o model {BASE}"));
    assert_near(column(&desk.ok("predict model query.csv"), "mean")[0], 1.818814, 1e-6, "mean");
    desk.fails("predict model query.csv --keep unit", 2, &["line 2", "UTF-8"]);
    desk.fails("fit old.csv --target y -o model", 2, &["column 2", "UTF-8"]);
    desk.write("towns.csv", "town,y\nNi\u{302}mes,1\nN\u{ee}mes,2\nLyon,0\n").ok("fit towns.csv --target y -o model");
    assert_eq!(desk.json("info model")["inputs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_target_of_words_is_classes() {
    let desk = Desk::new();
    let rows = |names: &[&str]| {
        let row = |i: usize| format!("{i},{},{}\n", i * 7 % 5, names[i * names.len() / 90]);
        format!("x,z,kind\n{}", String::from_iter((0..90).map(row)))
    };
    desk.write("two.csv", rows(&["sick", "fine"])).write("digits.csv", rows(&["1", "0"]));
    assert_eq!(desk.json("fit two.csv --target kind -o two")["classes"], serde_json::json!(["fine", "sick"]));
    desk.ok("fit digits.csv --target kind --likelihood bernoulli -o digits");
    assert_eq!(desk.ok("predict two two.csv"), desk.ok("predict digits two.csv"));
    assert_eq!(desk.json("evaluate two two.csv"), desk.json("evaluate digits digits.csv"));
    desk.ok("plot two --diagnostics -o two.svg");
    assert!(String::from_utf8(desk.read("two.svg")).unwrap().contains("ROC curve on left-out rows"));

    for (names, option) in [(["=b", "a", "c"], ""), (["10", "2", "1"], " --categorical kind")] {
        desk.write("three.csv", rows(&names)).ok(&format!("fit three.csv --target kind -o three{option}"));
        let table = desk.write("query.csv", "x,z\n45,1\n").ok("predict three query.csv");
        let each = names.map(|name| column(&table, &format!("p_{name}"))[0]);
        assert!(
            table.starts_with("class,p_") && table.contains(&format!("\n{},", names[1])) && each[1] > 0.8,
            "{table}"
        );
        assert_near(each.iter().sum(), 1.0, 1e-12, "the sum");
        for command in ["evaluate three three.csv", "validate three"] {
            let scores = desk.json(command);
            assert!(scores["accuracy"].as_f64() > Some(0.9) && scores["nll"].as_f64() < Some(0.3), "{scores}");
        }
        assert_eq!(desk.json("update three three.csv -o more")["rows"], 180);
        assert!(desk.ok("explain three").starts_with("input,importance\nx,"));
        desk.ok("plot three three.csv -o all.svg");
        assert_eq!(String::from_utf8(desk.read("all.svg")).unwrap().matches("AUC").count(), 3);
        desk.ok(&format!("plot three three.csv --target kind={} --effects -o one.svg", names[2]));
        desk.write("new.csv", "x,z,kind\n1,1,d\n").fails("evaluate three new.csv", 2, &["line 2", "no class 'd'"]);
    }
    desk.write("slip.csv", rows(&["sick", "fine"]) + "3,3,Sick\n");
    failed(
        &desk.run("fit slip.csv --target kind -o slip"),
        0,
        &["'Sick' and 'sick'", "'kind=Sick', a class has a single row"],
    );
}

#[test]
fn a_column_of_weights_is_no_input_and_serves_updates() {
    let desk = Desk::new();
    desk.write("first.csv", "x,w,y\n0,2,1\n5,0,9\n").write("later.csv", "x,w,y\n1,3,2\n");
    desk.write("copies.csv", "x,y\n0,1\n0,1\n1,2\n1,2\n1,2\n")
        .ok(&format!("fit copies.csv --target y -o copies {GIVEN}"));
    desk.ok(&format!("fit first.csv --target y --weights w -o model {GIVEN}"));
    desk.ok("update model later.csv -o model");
    let [found, expected] =
        ["model", "copies"].map(|name| column(&desk.ok(&format!("predict {name} first.csv")), "mean"));
    assert_near(found[0], expected[0], 1e-12, "mean");
    desk.write("bad.csv", "x,w,y\n0,-2,1\n").fails(
        "fit bad.csv --target y --weights w -o model",
        2,
        &["line 2", "weight is -2"],
    );
}

#[test]
fn effects_are_averaged_over_the_rows_and_show_the_interaction() {
    let desk = Desk::new();
    let x = uniform(&mut generator(0), 200, 2);
    let row = |(i, x): (usize, dualgp::ndarray::ArrayView1<'_, f64>)| {
        let smokes = i % 4 == 0;
        format!("{},{},{},{}\n", x[0], x[1], ["no", "yes"][usize::from(smokes)], x[1] + 8.0 * x[0] * f64::from(smokes))
    };
    desk.write(
        "data.csv",
        format!("bmi,age,smoker,y\n{}", String::from_iter(x.rows().into_iter().enumerate().map(row))),
    );
    desk.ok("fit data.csv --target y -o model");
    for (input, is_shown) in [("bmi", true), ("age", false)] {
        desk.ok(&format!("plot model --effects --inputs {input} -o effects.svg"));
        assert_eq!(String::from_utf8(desk.read("effects.svg")).unwrap().contains("smoker = yes"), is_shown, "{input}");
    }
}
