//! Campaigns under a laboratory's conditions: readings that are late or wrong, further kinds of goal, rules, and earlier data.

use std::collections::HashSet;

use dualgp::ndarray::{Array1, Array2};
use dualgp::{Campaign, Experiment, Gp, Kernel, Table};

use crate::campaigns::{LEAST, SQUARE, at, bowl, play, refusal};
use crate::oracle::*;

type Function<'a> = &'a dyn Fn(f64, f64) -> f64;

fn square(outcomes: &str) -> Campaign {
    Campaign::new(&format!("{SQUARE}{outcomes}")).unwrap()
}

/// Random rows of the square, with outcomes that are functions of x and y. NaN is an empty cell.
fn rows(count: usize, outcomes: &[(&str, Function<'_>)]) -> Table<'static> {
    let x = uniform(&mut generator(count as u64), count, 2);
    let table = Table::new().with_numbers("x", x.column(0).to_owned()).with_numbers("y", x.column(1).to_owned());
    outcomes.iter().fold(table, |table, (name, of)| {
        table.with_numbers(*name, Array1::from_iter(x.rows().into_iter().map(|x| of(x[0], x[1]))))
    })
}

#[test]
fn a_reading_counts_before_the_others_of_its_row_have_come() {
    let mut campaign = square("f = { goal = 'maximize' }\npurity = { at_least = 90 }");
    campaign
        .tell(&rows(25, &[("f", &|x, _| 80.0 * x), ("purity", &|x, y| if x < 0.2 { 95.0 + y } else { f64::NAN })]))
        .unwrap();
    let best = campaign.best().unwrap();
    assert!(best[0].number("f") > Some(70.0) && best[0].number("purity").is_none());
    assert!(best[5].number("purity").is_some() && best[5].number("f") < Some(16.0));
    assert!(campaign.ask(2).unwrap().iter().all(|row| row.predicted("f").unwrap().mean > 70.0));
    // The late reading joins its row.
    campaign.tell(&best[0].to_table().split(["x", "y", "f"]).unwrap().1.with_numbers("purity", &[50.0])).unwrap();
    assert!(campaign.results().len() == 27 && campaign.best().unwrap()[0].number("f") == best[1].number("f"));
}

#[test]
fn predictions_are_sane_and_keep_to_a_range() {
    let percent = |x: f64, y: f64| 96.0 * (-9.0 * (x - 1.0).powi(2) - 5.0 * y * y).exp() + 0.1;
    for (outcome, most) in [
        ("goal = 'maximize', range = [0, 100]", 100.0),
        ("at_least = 90, range = [0, 100]", 100.0),
        ("at_least = 90", 200.0),
    ] {
        let mut campaign = square(&format!("f = {{ {outcome} }}"));
        campaign.tell(&rows(8, &[("f", &percent)])).unwrap();
        for predicted in campaign.ask(6).unwrap().iter().map(|row| row.predicted("f").unwrap()) {
            assert!([0.0, predicted.low, predicted.mean, predicted.high, most].is_sorted(), "{outcome}: {predicted:?}");
        }
    }
}

#[test]
fn a_limit_that_every_reading_misses_alike_is_not_ignored() {
    let mut campaign = square(&format!("{LEAST}\ng = {{ at_least = 1 }}"));
    let measure = |row: &Experiment| {
        let [x, y] = at(row, ["x", "y"]);
        vec![("f", x + y), ("g", (20.0 * (x + y - 1.6)).max(0.0))]
    };
    let corner = Array1::linspace(0.0, 0.5, 6);
    let start = Table::new().with_numbers("x", corner.clone()).with_numbers("y", corner.clone());
    campaign.tell(&start.with_numbers("f", 2.0 * corner).with_numbers("g", &[0.0; 6])).unwrap();
    assert!(campaign.best().unwrap().is_empty() && campaign.best_predicted().unwrap().is_empty());
    play(&mut campaign, &[4, 4], measure);
    assert!(campaign.best().unwrap()[0].number("g") >= Some(1.0));
}

#[test]
fn the_best_lies_in_the_space_and_a_mistyped_reading_is_named() {
    let outside = Table::new().with_numbers("x", &[7.0]).with_numbers("y", &[0.5]).with_numbers("f", &[99.0]);
    let mistyped = Table::new().with_numbers("x", &[0.5]).with_numbers("y", &[0.5]).with_numbers("f", &[950.0]);
    for (range, phrase, most) in [("", "mistyped", 950.0), (", range = [0, 100]", "left out", 80.0)] {
        let mut campaign = square(&format!("f = {{ goal = 'maximize'{range} }}"));
        campaign.tell(&rows(12, &[("f", &|x, _| 80.0 * x)])).unwrap();
        assert!(campaign.warnings().is_empty());
        campaign.tell(&outside).unwrap();
        assert!(campaign.best().unwrap()[0].number("f") < Some(80.0));
        campaign.tell(&mistyped).unwrap();
        assert!(campaign.warnings()[0].contains("950") && campaign.warnings()[0].contains(phrase));
        assert!(campaign.best().unwrap()[0].number("f") <= Some(most));
    }
}

#[test]
fn a_target_is_met_and_traded_against_another_goal() {
    let measure = |row: &Experiment| {
        let [x, y] = at(row, ["x", "y"]);
        vec![("ph", 4.0 + 6.0 * x * x + y), ("f", y)]
    };
    let mut campaign = square("ph = { target = 7.4 }");
    play(&mut campaign, &[6, 3, 3, 3], measure);
    assert_near(campaign.best().unwrap()[0].number("ph").unwrap(), 7.4, 0.01, "the best");
    assert_near(measure(&campaign.best_predicted().unwrap()[0])[0].1, 7.4, 0.01, "the predicted best");
    let mut campaign = square(&format!("ph = {{ target = 7.4 }}\n{LEAST}"));
    play(&mut campaign, &[6, 4, 4, 4], measure);
    assert!(
        campaign
            .best()
            .unwrap()
            .iter()
            .map(|row| at(row, ["ph", "f"]))
            .any(|[ph, f]| (ph - 7.4).abs() < 0.02 && f < 0.02)
    );
}

#[test]
fn limits_alone_give_different_feasible_points() {
    let mut campaign = square("f = { at_least = 0.02, at_most = 0.04 }");
    play(&mut campaign, &[8, 4, 4, 4, 4], bowl);
    let found = Vec::from_iter(campaign.best().unwrap().iter().map(|row| at(row, ["x", "y", "f"])));
    let quadrants = HashSet::<_>::from_iter(found.iter().map(|[x, y, _]| (*x > 0.3, *y > 0.7)));
    assert!(
        found.len() >= 6 && quadrants.len() >= 3 && found.iter().all(|row| (0.02..=0.04).contains(&row[2])),
        "{found:?}"
    );
    assert!((0.02..=0.04).contains(&bowl(&campaign.best_predicted().unwrap()[0])[0].1));
    // The ring has the area 0.02 π / √2.
    assert_near(campaign.standing().unwrap()[0].within_limits.unwrap(), 0.0444, 0.02, "its share");
}

fn waves(x: f64, y: f64) -> f64 {
    (7.0 * x).sin() * (5.0 * y).cos() + x - 0.6
}

/// At random points, the truth and the mean of a model of these experiments.
fn emulated(all: &[Experiment]) -> (Array1<f64>, Array1<f64>) {
    let (x, queries) =
        (Array2::from(Vec::from_iter(all.iter().map(|row| at(row, ["x", "y"])))), uniform(&mut generator(0), 4000, 2));
    let [y, truth] = [&x, &queries].map(|x| Array1::from_iter(x.rows().into_iter().map(|x| waves(x[0], x[1]))));
    (truth, Gp::new(Kernel::matern52()).fit(&x, &y).unwrap().predict_mean(&queries).unwrap())
}

#[test]
fn learning_lowers_the_error_and_a_boundary_the_mistakes() {
    let measure = |row: &Experiment| vec![("f", waves(at(row, ["x"])[0], at(row, ["y"])[0]))];
    let figures = |goal: &str, batches: &[usize]| {
        let mut campaign = square(&format!("f = {{ {goal} }}"));
        let (truth, found) = emulated(&play(&mut campaign, batches, measure));
        (
            rms(&(&truth - &found)),
            (truth * found).mapv(|product| f64::from(product < 0.0)).mean().unwrap(),
            campaign.standing().unwrap().remove(0),
        )
    };
    let batches = [8, 8, 8, 8, 8];
    let (even, learned) = (figures("goal = 'learn'", &[40]), figures("goal = 'learn'", &batches));
    let boundary = figures("goal = 'boundary', at = 0", &batches);
    assert!(learned.0 < even.0 && (0.5..5.0).contains(&(learned.2.error / learned.0)), "{learned:?} {even:?}");
    assert!(boundary.1 < 0.5 * even.1 && boundary.2.misclassified < Some(0.03), "{boundary:?} {even:?}");
    // A batch too large for the believer.
    assert!(
        figures("goal = 'learn'", &[10, 1020]).0 < 0.1 * even.0
            && figures("goal = 'boundary', at = 0", &[30, 1000]).1 < 0.1 * even.1
    );
}

#[test]
fn a_batch_keeps_the_laboratorys_rules() {
    for dose in ["range = [0, 1]", "range = [0, 1], step = 0.1"] {
        let mut campaign = Campaign::new(&format!(
            "constraints = ['dose + heat / 100 <= 1.3']
            forbidden = [{{ solvent = 'water', base = ['NaH', 'BuLi'] }}, {{ solvent = 'ether', heat = {{ at_least = 40 }} }}]
            [inputs]\nheat = {{ levels = [20, 40, 60], per_batch = true }}\ndose = {{ {dose} }}
            solvent = {{ levels = ['water', 'ether', 'THF'] }}\nbase = {{ levels = ['NaH', 'BuLi', 'KOH'] }}
            pH = {{ levels = [5, 7, 9], when = {{ solvent = 'water' }} }}\n[outcomes]\n{LEAST}"
        ))
        .unwrap();
        let is = |row: &Experiment, name: &str, level: &str| row.text(name).unwrap() == level;
        let all = play(&mut campaign, &[6; 7], |row| {
            let [heat, dose] = at(row, ["heat", "dose"]);
            vec![("f", (dose - 0.5).powi(2) - heat / 60.0 - row.number("pH").unwrap_or(0.0) / 9.0)]
        });
        for (batch, row) in all.chunks(6).flat_map(|batch| batch.iter().map(move |row| (batch, row))) {
            let [heat, dose] = at(row, ["heat", "dose"]);
            assert!(batch[0].number("heat") == Some(heat) && dose + heat / 100.0 <= 1.3 + 1e-9, "{row:?}");
            assert!(
                (!is(row, "solvent", "water") || is(row, "base", "KOH"))
                    && (!is(row, "solvent", "ether") || heat < 40.0),
                "{row:?}"
            );
            assert_eq!(row.number("pH").is_some(), is(row, "solvent", "water"));
        }
        assert!(campaign.warnings().is_empty() && campaign.best().unwrap()[0].number("f") < Some(-1.95));
    }
}

#[test]
fn a_known_cost_only_filters() {
    let x = Array1::linspace(0.0, 19.0, 20);
    let library = Table::new()
        .with_text("id", (0..20).map(|at| format!("c{at}")))
        .with_numbers("x", x.clone())
        .with_numbers("price", 2.0 * x);
    let mut campaign =
        Campaign::among("[outcomes]\nf = { goal = 'maximize' }\nprice = { at_most = 25 }", &library).unwrap();
    campaign.tell(&Table::new().with_text("id", ["c19"]).with_numbers("f", &[19.0])).unwrap();
    let all = play(&mut campaign, &[5, 8], |row| vec![("f", at(row, ["x"])[0])]);
    assert!(
        all.iter()
            .all(|row| row.predicted("price").is_none() && row.text("price").unwrap().parse::<f64>().unwrap() <= 25.0)
    );
    assert!(campaign.ask(1).is_err() && campaign.best().unwrap()[0].number("f") == Some(12.0));
    let x = Array1::linspace(0.0, 19.0, 20);
    let gap = Table::new().with_numbers("price", x.mapv(|x| if x == 7.0 { f64::NAN } else { x })).with_numbers("x", x);
    let error = Campaign::among("[outcomes]\nf = { goal = 'maximize' }\nprice = { at_most = 9 }", &gap).unwrap_err();
    assert!(error.to_string().contains("known cost"), "{error}");
}

#[test]
fn a_first_design_fills_the_inside_of_an_inequality() {
    let inputs = String::from_iter(["a", "b", "c", "d"].map(|name| format!("inputs.{name}.range = [0, 1]\n")));
    let space = format!("constraints = ['a + b + c + d <= 1']\n{inputs}[outcomes]\n{LEAST}");
    let batch = Campaign::new(&space).unwrap().ask(24).unwrap();
    // A uniform point's sum is under 0.9 with a chance of 0.9⁴, or two thirds.
    let inside = batch.iter().filter(|row| at(row, ["a", "b", "c", "d"]).iter().sum::<f64>() < 0.9).count();
    assert!(inside >= 8, "{inside}");
}

#[test]
fn a_slipped_decimal_point_and_shares_for_percentages_get_a_warning() {
    let slipped = |x: f64, _| 84.0 + 15.0 * x;
    let one = Table::new().with_numbers("x", &[0.5]).with_numbers("y", &[0.5]).with_numbers("f", &[9.75]);
    for (tables, phrase) in
        [(vec![rows(12, &[("f", &slipped)]), one], "mistyped"), (vec![rows(12, &[("f", &|x, _| x)])], "percentages")]
    {
        let mut campaign = square("f = { at_least = 97, range = [0, 100] }");
        tables.iter().for_each(|table| campaign.tell(table).unwrap());
        assert!(campaign.warnings()[0].contains(phrase), "{:?}", campaign.warnings());
    }
}

#[test]
fn earlier_results_count_as_far_as_they_agree() {
    let peaks =
        |x: f64, y: f64| (13.0 * x).sin() * (11.0 * y).sin() - 2.0 * (x - 0.6).powi(2) - 2.0 * (y - 0.7).powi(2);
    let regret = |earlier: Option<Function<'_>>, batches: &[usize]| {
        let mut campaign = square("f = { goal = 'maximize' }");
        earlier.into_iter().for_each(|of| campaign.tell_earlier(&rows(120, &[("f", of)])).unwrap());
        play(&mut campaign, batches, |row| vec![("f", peaks(at(row, ["x"])[0], at(row, ["y"])[0]))]);
        assert_eq!(campaign.results().len(), batches.iter().sum::<usize>());
        1.0 - campaign.best().unwrap()[0].number("f").unwrap()
    };
    assert!(regret(Some(&|x, y| 40.0 * (peaks(x, y) + 0.3 * x) + 500.0), &[4, 2, 2]) < 0.05);
    assert!(regret(Some(&|x, y| -peaks(x, y)), &[6, 3, 3]) < 0.05);
    assert!(regret(Some(&|x, y| waves(y, x)), &[10, 5, 5, 5, 5, 5, 5]) < 0.1);
}

#[test]
fn the_standing_has_the_inputs_that_matter_and_the_gain_that_is_left() {
    let mut campaign = square(LEAST);
    let loss = |row: &Experiment| vec![("f", 100.0 * ((at(row, ["x"])[0] - 0.3).powi(2) + 0.1 * at(row, ["y"])[0]))];
    let mut gains = Vec::new();
    for batches in [&[6][..], &[4, 4, 4]] {
        play(&mut campaign, batches, loss);
        let (standing, left) =
            (campaign.standing().unwrap().remove(0), campaign.best().unwrap()[0].number("f").unwrap());
        assert!(
            standing.most_gain >= Some(left - 0.01) && standing.expected_gain <= standing.most_gain,
            "{left} {standing:?}"
        );
        gains.push(standing);
    }
    assert!(gains[1].expected_gain < gains[0].expected_gain.map(|gain| 0.1 * gain));
    // The variances of the two terms are 189 and 8.3.
    let mut even = square(LEAST);
    play(&mut even, &[30], loss);
    let (name, share) = even.standing().unwrap()[0].importances[1].clone();
    assert!(name == "y" && (share - 0.042).abs() < 0.02, "{name} {share}");
}

#[test]
fn a_bad_goal_or_rule_is_refused_with_its_cause() {
    for (outcome, cause) in [
        ("goal = 'boundary'", "at = 0"),
        ("goal = 'maximize', at = 1", "boundary"),
        ("goal = 'maximize', target = 1", "only one"),
        ("goal = 'learn', reference = 1", "reference"),
        ("target = 140, range = [0, 100]", "outside its range"),
        ("goal = 'learn', range = [1, 0]", "lower end first"),
        ("target = 7, at_most = 5", "outside its limits"),
        ("range = [0, 1]", "give it a goal"),
    ] {
        let message = refusal(&format!("{SQUARE}f = {{ {outcome} }}"));
        assert!(message.contains(cause), "{outcome}: {message}");
    }
    for (rule, cause) in [
        ("z = 1", "'x', 'y'"),
        ("x = 0.5", "at_least"),
        ("x = { at_least = 0.8, at_most = 0.4 }", "list of two"),
        ("", "no input"),
        ("x = { at_least = 0 }", "every experiment is forbidden"),
    ] {
        let message = refusal(&format!("forbidden = [{{ {rule} }}]\n{SQUARE}{LEAST}"));
        assert!(message.contains(cause), "{rule}: {message}");
    }
    assert!(
        refusal(&format!("inputs.x = {{ range = [0, 1], when = {{ x = 1 }} }}\n[outcomes]\n{LEAST}"))
            .contains("above it")
    );
}
