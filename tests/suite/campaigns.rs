//! Campaigns, played to the end against functions whose optima are known.

use std::collections::HashSet;

use dualgp::{Campaign, Experiment, Table};
use rand::RngExt;

use crate::oracle::{assert_near, generator};

pub const SQUARE: &str = "[inputs]\nx = { range = [0, 1] }\ny = { range = [0, 1] }\n[outcomes]\n";
pub const LEAST: &str = "f = { goal = 'minimize' }";

pub fn at<const N: usize>(experiment: &Experiment, names: [&str; N]) -> [f64; N] {
    names.map(|name| experiment.number(name).unwrap())
}

/// Runs the batches, and gives every experiment. NaN is a failed run.
pub fn play(
    campaign: &mut Campaign,
    batches: &[usize],
    measure: impl Fn(&Experiment) -> Vec<(&'static str, f64)>,
) -> Vec<Experiment> {
    let mut all = Vec::new();
    for &count in batches {
        let batch = campaign.ask(count).unwrap();
        assert_eq!(batch.len(), count);
        for experiment in batch {
            let cell = |value: f64| [if value.is_nan() { "failed".into() } else { value.to_string() }];
            let row = measure(&experiment).into_iter();
            let row = row.fold(experiment.to_table(), |row, (name, value)| row.with_text(name, cell(value)));
            campaign.tell(&row).unwrap();
            all.push(experiment);
        }
    }
    all
}

pub fn bowl(experiment: &Experiment) -> Vec<(&'static str, f64)> {
    let [x, y] = at(experiment, ["x", "y"]);
    vec![("f", (x - 0.3).powi(2) + 2.0 * (y - 0.7).powi(2))]
}

pub fn refusal(space: &str) -> String {
    Campaign::new(space).unwrap_err().to_string()
}

#[test]
fn a_mixed_space_is_searched_to_its_optimum() {
    let mut campaign = Campaign::new(
        "constraints = ['a + b + c = 1', 'a + 2*b <= 1.2']
        [inputs]
        a = { range = [0, 1] }
        b = { range = [0, 1] }
        c = { range = [0, 1] }
        heat = { range = [90, 120], step = 15 }
        dose = { range = [0.001, 1], scale = 'log' }
        ligand = { levels = ['p', 'q', 'r'] }
        [outcomes]
        f = { goal = 'maximize' }",
    )
    .unwrap();
    let all = play(&mut campaign, &[10, 6, 6, 6, 6, 6], |row| {
        let [a, b, heat, dose] = at(row, ["a", "b", "heat", "dose"]);
        let loss = 4.0 * ((a - 0.2).powi(2) + (b - 0.3).powi(2)) + 0.2 * (dose.log10() + 2.0).powi(2);
        vec![("f", f64::from(row.text("ligand").unwrap() == "q") - loss - ((heat - 105.0) / 30.0).powi(2))]
    });
    assert!(
        all[9].predicted("f").is_none()
            && all[10].predicted("f").is_some_and(|predicted| predicted.low < predicted.high)
    );
    assert!(campaign.best().unwrap()[0].number("f") > Some(0.95));
    let predicted = &campaign.best_predicted().unwrap()[0];
    assert_eq!((predicted.text("ligand").unwrap(), predicted.number("heat")), ("q".into(), Some(105.0)));
}

#[test]
fn every_suggestion_of_random_spaces_is_valid_and_new() {
    let generator = &mut generator(5);
    for seed in 0..12 {
        let weights: [f64; 3] = [(); 3].map(|_| f64::from(generator.random_range(1..5)));
        let step = [0.1, 0.05, 0.25][seed % 3];
        let [a, b] =
            [seed % 2 == 0, seed % 4 < 2].map(|is| if is { format!(", step = {step}") } else { String::new() });
        let space = format!(
            "constraints = ['a + b + c = 1', '{} a + {} b + {} n <= 14', 'a >= b - 0.5']\n[inputs]
            a = {{ range = [0, 1]{a} }}\nb = {{ range = [0, 1]{b} }}\nc = {{ range = [0, 0.8] }}
            n = {{ range = [1, 9], integer = true }}\nd = {{ range = [1e-6, 1e-2], scale = 'log' }}\n[outcomes]\n{LEAST}",
            weights[0], weights[1], weights[2]
        );
        let mut campaign = Campaign::new(&space).unwrap().with_seed(seed as u64);
        let names = ["a", "b", "c", "n", "d"];
        let all =
            play(&mut campaign, &[10, 4], |row| vec![("f", -at(row, names).iter().sum::<f64>() - at(row, ["a"])[0])]);
        for [a, b, c, n, d] in all.iter().map(|row| at(row, names)) {
            assert_near(a + b + c, 1.0, 1e-11, &space);
            assert!(
                weights[0] * a + weights[1] * b + weights[2] * n <= 14.0 + 1e-10 && a >= b - 0.5 - 1e-11,
                "{space}"
            );
            assert!(a >= 0.0 && b >= 0.0 && (0.0..=0.8).contains(&c) && (1e-6..=1e-2).contains(&d), "{space}");
            assert!(n >= 1.0 && n.fract() == 0.0 && (seed % 2 == 1 || (a / step - (a / step).round()).abs() < 1e-12));
        }
        assert_eq!(all.iter().map(|row| at(row, names).map(f64::to_bits)).collect::<HashSet<_>>().len(), 14);
    }
}

#[test]
fn the_first_batch_fills_every_input() {
    let space = format!(
        "[inputs]\nx = {{ range = [1, 1e4], scale = 'log' }}\nl = {{ levels = ['a', 'b', 'c', 'd'] }}\n[outcomes]\n{LEAST}"
    );
    let batch = Campaign::new(&space).unwrap().ask(8).unwrap();
    let decades: HashSet<u32> = batch.iter().map(|row| (at(row, ["x"])[0].log10() as u32).min(3)).collect();
    assert_eq!((decades.len(), batch.iter().map(|row| row.text("l")).collect::<HashSet<_>>().len()), (4, 4));
}

#[test]
fn the_rows_and_the_seed_alone_fix_the_batch() {
    let space = format!("{SQUARE}{LEAST}");
    let mut campaign = Campaign::new(&space).unwrap();
    play(&mut campaign, &[3, 5], bowl);
    campaign.ask(2).unwrap();
    let mut restored = Campaign::new(&space).unwrap();
    campaign.results().iter().rev().for_each(|row| restored.tell(&row.to_table()).unwrap());
    assert!(campaign.ask(3).unwrap() == restored.ask(3).unwrap());
    let first = |seed| Campaign::new(&space).unwrap().with_seed(seed).ask(3).unwrap();
    assert!(first(1) == first(1) && first(1) != first(0));
}

#[test]
fn pending_rows_steer_the_batch_away() {
    let space = format!("[inputs]\nx = {{ range = [0, 1] }}\n[outcomes]\n{LEAST}");
    let mut campaign = Campaign::new(&space).unwrap();
    // It is least at 0.25 and at 0.75.
    let x: [f64; 11] = std::array::from_fn(|i| i as f64 / 10.0);
    let f = x.map(|x| (4.0 * std::f64::consts::PI * x).cos());
    campaign.tell(&Table::new().with_numbers("x", &x[..]).with_numbers("f", &f[..])).unwrap();
    let [first, second, third] = [(); 3].map(|_| at(&campaign.ask(1).unwrap()[0], ["x"])[0]);
    assert!(((first - second).abs() - 0.5).abs() < 0.02, "{first} {second}");
    assert!((third - first).abs().min((third - second).abs()) > 0.01, "{first} {second} {third}");
}

#[test]
fn a_goals_direction_and_zero_do_not_matter() {
    let ask = |goal: &str, of: fn(f64) -> f64| {
        let mut campaign = Campaign::new(&format!("inputs.x.range = [0, 10]\noutcomes.f.goal = '{goal}'")).unwrap();
        let x = [0.0, 2.0, 3.5, 5.0, 7.0, 10.0];
        let f = x.map(|x: f64| of((x - 3.0).powi(2)));
        campaign.tell(&Table::new().with_numbers("x", &x[..]).with_numbers("f", &f[..])).unwrap();
        let chosen = campaign.ask(1).unwrap().remove(0);
        (at(&chosen, ["x"])[0], chosen.predicted("f").unwrap())
    };
    let (x, least) = ask("minimize", |cost| cost);
    let (other, most) = ask("maximize", |cost| 100.0 - cost);
    assert!(x == other && (x - 3.0).abs() < 0.3, "{x} {other}");
    for (value, mirrored) in [(least.mean, most.mean), (least.low, most.high), (least.high, most.low)] {
        assert!((value + mirrored - 100.0).abs() < 1e-6, "{value} {mirrored}");
    }
}

#[test]
fn a_limit_is_kept_and_pressed_against() {
    let mut campaign = Campaign::new(&format!("{SQUARE}{LEAST}\ng = {{ at_least = 0.5 }}")).unwrap();
    play(&mut campaign, &[8, 4, 4, 4, 4], |row| {
        let [x, y] = at(row, ["x", "y"]);
        vec![("f", x + y), ("g", x * y)]
    });
    let [f, g] = at(&campaign.best().unwrap()[0], ["f", "g"]);
    assert!(g >= 0.5 && f < 2f64.sqrt() + 0.01, "{f} {g}");
}

#[test]
fn a_region_that_fails_is_left() {
    let mut campaign = Campaign::new(&format!("{SQUARE}{LEAST}")).unwrap();
    // The function falls towards the runs that fail.
    let all = play(&mut campaign, &[10, 5, 5, 5, 5], |row| {
        let [x, y] = at(row, ["x", "y"]);
        vec![("f", if x > 0.6 { f64::NAN } else { (y - 0.5).powi(2) - x })]
    });
    assert!(all[20..].iter().filter(|row| row.number("x") > Some(0.7)).count() <= 2);
    assert!(campaign.best().unwrap()[0].number("f") < Some(-0.55));
}

#[test]
fn two_goals_spread_along_their_front() {
    let mut campaign = Campaign::new(&format!("{SQUARE}{LEAST}\ng = {{ goal = 'maximize' }}")).unwrap();
    // The front is y = 0.4, where g = √f.
    play(&mut campaign, &[8, 6, 6, 6], |row| {
        let [x, y] = at(row, ["x", "y"]);
        vec![("f", x * x), ("g", x - 3.0 * (y - 0.4).powi(2))]
    });
    let front: Vec<[f64; 2]> = campaign.best().unwrap().iter().map(|row| at(row, ["f", "g"])).collect();
    assert!(front.windows(2).all(|pair| pair[0][0] < pair[1][0] && pair[0][1] < pair[1][1]));
    let volume: f64 = front.windows(2).map(|pair| (pair[1][0] - pair[0][0]) * pair[0][1].max(0.0)).sum();
    assert!(volume > 0.92 * 2.0 / 3.0, "{volume}");
}

#[test]
fn many_inputs_and_large_batches_close_in() {
    let names: Vec<String> = (0..12).map(|k| format!("x{k}")).collect();
    let inputs: String = names.iter().map(|name| format!("{name} = {{ range = [-1, 2] }}\n")).collect();
    let mut campaign = Campaign::new(&format!("[inputs]\n{inputs}[outcomes]\n{LEAST}")).unwrap();
    // A random point has 12 on average, and the best of 200 about 4.
    play(&mut campaign, &[30, 70, 10, 10], |row| {
        vec![("f", names.iter().map(|name| at(row, [name])[0].powi(2)).sum())]
    });
    assert!(campaign.best().unwrap()[0].number("f") < Some(1.0));
}

#[test]
fn replicates_count_by_their_mean() {
    let mut campaign = Campaign::new(&format!("[inputs]\nx = {{ range = [0, 1] }}\n[outcomes]\n{LEAST}")).unwrap();
    campaign.tell(&Table::new().with_text("x", ["0.1", "0.5", "0.1"]).with_text("f", ["0", "2", "6"])).unwrap();
    let best: Vec<_> = campaign.best().unwrap().iter().map(|row| at(row, ["x", "f", "replicates"])).collect();
    assert_eq!(best, [[0.5, 2.0, 1.0], [0.1, 3.0, 2.0]]);
}

#[test]
fn molecules_are_screened_by_their_fingerprints() {
    let generator = &mut generator(3);
    let bits: Vec<u16> = (0..400).map(|_| generator.random()).collect();
    let library = Table::new()
        .with_text("id", (0..400).map(|i| format!("m{i}")))
        .with_text("fingerprint", bits.iter().map(|bit| format!("{bit:04x}")));
    let mut campaign = Campaign::among(&format!("[outcomes]\n{LEAST}"), &library).unwrap();
    let distance = |pattern: u16| f64::from((pattern ^ 0x0f3c).count_ones());
    play(&mut campaign, &[15, 10, 10], |row| {
        vec![("f", distance(bits[row.text("id").unwrap()[1..].parse::<usize>().unwrap()]))]
    });
    assert_eq!(campaign.best().unwrap()[0].number("f"), bits.iter().map(|&bit| distance(bit)).reduce(f64::min));
}

#[test]
fn an_empty_or_exhausted_space_names_its_constraint() {
    let message = refusal(&format!("constraints = ['x <= 0.9', 'x + y >= 1.5', 'y <= 0.2']\n{SQUARE}{LEAST}"));
    assert!(message.contains("'x + y >= 1.5' together with 'y <= 0.2'") && !message.contains("0.9"), "{message}");
    let space =
        format!("constraints = ['n <= 3']\n[inputs]\nn = {{ range = [1, 9], integer = true }}\n[outcomes]\n{LEAST}");
    let mut campaign = Campaign::new(&space).unwrap();
    assert!(campaign.ask(4).unwrap_err().to_string().contains("3 remain under 'n <= 3'"));
    campaign.ask(3).unwrap();
    assert!(campaign.ask(1).unwrap_err().to_string().contains("exhausted: every experiment under 'n <= 3'"));
}

#[test]
fn a_bad_space_is_refused_with_its_cause() {
    for (input, cause) in [
        ("{ range = [1, 0] }", "lower first"),
        ("{ range = [0, inf] }", "finite"),
        ("{ range = [0, 1], scale = 'log' }", "above zero"),
        ("{ range = [0.2, 0.8], integer = true }", "no integer"),
        ("{ range = [0, 1], step = 0 }", "step"),
        ("{ rnage = [0, 1] }", "rnage"),
        ("{ levels = ['a', 'a'] }", "twice"),
        ("{ levels = [] }", "0 levels"),
        ("[0, 1]", "input 'x'"),
        ("{}", "range or levels"),
    ] {
        let message = refusal(&format!("[inputs]\nx = {input}\n[outcomes]\n{LEAST}"));
        assert!(message.contains(cause), "{input}: {message}");
    }
    for (constraint, cause) in
        [("x * y <= 1", "not linear"), ("x + z <= 1", "'x', 'y'"), ("x < 1", "<="), ("x / 0 <= 1", "finite")]
    {
        let message = refusal(&format!("constraints = ['{constraint}']\n{SQUARE}{LEAST}"));
        assert!(message.contains(cause), "{constraint}: {message}");
    }
    assert!(refusal(SQUARE).contains("no goal"));
    assert!(refusal(&format!("{SQUARE}{LEAST}\nconstraints = ['x <= y']")).contains("top of the file"));
}
