//! Each command's results, flags and exit codes.

use super::*;
use crate::oracle::*;

fn fitted() -> Desk {
    let desk = Desk::new();
    desk.write("base.csv", BASE_ROWS)
        .write("query.csv", "id,x\nfirst,0.5\n=1+1,100\n")
        .ok(&format!("fit base.csv --target y -o model {BASE}"));
    desk
}

#[test]
fn a_saved_model_predicts_as_the_library_does_without_its_data() {
    let desk = fitted();
    let (gp, x, y) = base();
    std::fs::remove_file(desk.0.path().join("base.csv")).unwrap();
    let model = gp.with_samples(2).fit(&x, &y).unwrap();
    let queries = dualgp::ndarray::array![[0.5], [100.0]];
    let table = desk.ok("predict model query.csv --keep id --gradient --exact-std --seed 0 --device cpu");
    assert!(
        table.starts_with("id,mean,latent_std,observed_std,d_x\nfirst,1.81881") && table.contains("\n'=1+1,"),
        "{table}"
    );
    assert_eq!(column(&table, "latent_std"), model.predict(&queries).unwrap().latent_std.to_vec());
    assert_eq!(column(&table, "d_x"), model.predict_gradient(&queries).unwrap().column(0).to_vec());
    assert_eq!(
        column(&desk.ok("sample model query.csv"), "sample_2"),
        model.samples().evaluate(&queries).unwrap().column(1).to_vec()
    );
    assert_eq!(
        column(&desk.ok("sample model query.csv --samples 3 --seed 4"), "sample_3"),
        model.draw_samples(3, 4).unwrap().evaluate(&queries).unwrap().column(2).to_vec()
    );
    assert_eq!(desk.ok("predict model query.csv --mean-only -o out.csv"), "");
    assert!(desk.read("out.csv").starts_with(b"mean\n1.81881"));
    desk.write("short", &desk.read("model")[..5000]).fails("predict short query.csv", 2, &["short", "cut short"]);
    desk.fails("predict model query.csv -o query.csv", 2, &["would be overwritten"]);
}

#[test]
fn reports_and_scores_have_their_keys_and_values() {
    let desk = fitted();
    let report = desk.json("info model");
    for key in [
        "device",
        "solver",
        "converged",
        "passes",
        "residual",
        "seconds",
        "kernel",
        "lengthscale",
        "signal_variance",
        "noise_variance",
        "prior_mean",
        "ranks",
    ] {
        assert!(!report[key].is_null(), "{key}");
    }
    assert!(
        report["lengthscale"] == serde_json::json!([1.0])
            && report["converged"] == true
            && desk.ok("info model").contains("lengthscale x")
    );
    let scores = desk.write("test.csv", "y,x\n2,0.5\n3,100\n").json("evaluate model test.csv");
    let nll = |error: f64, variance: f64| 0.5 * (error * error / variance + (std::f64::consts::TAU * variance).ln());
    let squared = (0.181186f64.powi(2) + 9.0) / 2.0;
    for (key, value) in [
        ("rmse", squared.sqrt()),
        ("mae", 1.590593),
        ("r2", 1.0 - squared / 0.25),
        ("nll", (nll(0.181186, 0.03502) + nll(3.0, 1.01)) / 2.0),
        ("coverage95", 0.5),
    ] {
        assert_near(scores[key].as_f64().unwrap(), value, 1e-4, key);
    }
    assert!(desk.ok("devices").contains("cpu ("));
}

#[test]
fn the_demo_fits_well_keeps_changed_files_and_needs_no_folder() {
    let desk = Desk::new();
    let report = desk.ok("demo --rows 300");
    let words = report.lines().find(|line| line.starts_with("test")).unwrap().split([' ', ';']);
    let numbers = Vec::from_iter(words.filter_map(|word| word.parse::<f64>().ok()));
    assert!(numbers[0] < 0.3 * numbers[2] && desk.read("dualgp-demo/demo.png").starts_with(b"\x89PNG"), "{report}");
    desk.write("dualgp-demo/results.csv", "mine").ok("demo --rows 1");
    assert_eq!(desk.read("dualgp-demo/results.csv"), b"mine");
    assert!(desk.write("taken", "").ok("demo --rows 5 -o taken").contains("RMSE"));
}

#[test]
fn the_short_help_fits_one_screen_and_the_long_one_has_the_rest() {
    let [short, long] = ["fit -h", "fit --help"].map(|line| Desk::new().ok(line));
    assert!(short.lines().count() <= 36 && short.lines().all(|line| line.chars().count() <= 120), "{short}");
    assert!(short.contains("--auto") && !short.contains("--momentum") && long.contains("--momentum"));
}

#[test]
fn settings_reach_the_model() {
    let desk = Desk::new();
    let (x, y) = wavy(0, 80, 3, 0.1);
    let report = desk.table("data.csv", &x, &y).json("fit data.csv --target y -o model --features x1,x0 --lengthscale 0.25,3:4 --prior-mean -2 --samples 0 --refinement=1");
    assert!(
        report["inputs"] == serde_json::json!(["x1", "x0"])
            && report["lengthscale"] == serde_json::json!([0.25, 3.0])
            && report["prior_mean"] == -2.0,
        "{report}"
    );
    assert!(
        desk.ok("predict model data.csv").starts_with("mean\n") && desk.json("evaluate model data.csv")["nll"].is_f64()
    );
    let sdd = "--solver sdd --step-size 0.5 --momentum 0.5 --averaging 0.1 --batch-size 16 --steps 10 --precision f64 --max-time 10m";
    desk.fails(
        &format!("fit data.csv --target y -o rough --ignore x2 {sdd}"),
        3,
        &["residual is", "best model so far"],
    );
    assert!(desk.json("info rough")["converged"] == false);
    failed(&desk.run("predict rough data.csv"), 0, &["did not converge"]);
    desk.fails("fit data.csv --target y -o model --lengthscale -1", 2, &["lengthscale must be positive"]);
    desk.fails("fit data.csv --target y -o no/such/folder", 2, &["cannot write"]);
    let no_driver = [("VK_ICD_FILENAMES", "/none"), ("VK_DRIVER_FILES", "/none")];
    if cfg!(target_os = "linux") {
        failed(
            &desk.command(BINARY, "fit data.csv --target y -o model --device gpu").envs(no_driver).output().unwrap(),
            4,
            &["no usable GPU"],
        );
    }
    if !cfg!(feature = "mpi") {
        desk.fails("fit data.csv --target y -o model --distributed", 2, &["--features mpi"]);
    }
}

#[test]
fn updates_keep_columns_and_noise() {
    let desk = fitted();
    desk.write("two.csv", "x,y,v\n0,1,0.01\n1,2,0.01\n").write("third.csv", "V,Y,X\n0.01,0,2\n");
    desk.ok("fit two.csv --target y --noise-variance-column v --kernel rbf --lengthscale 1 --signal-variance 1 --prior-mean 0 -o grown");
    desk.fails("update grown base.csv -o grown", 2, &["add the column 'v'"]);
    assert_eq!(desk.json("update grown third.csv -o grown --relearn")["rows"], 3);
    assert_near(column(&desk.ok("predict grown query.csv"), "mean")[0], 1.818814, 1e-6, "mean");
}

#[test]
fn suggestions_come_from_a_box_or_a_file() {
    let desk = fitted();
    let batch =
        column(&desk.ok("suggest model --batch 5 --maximize --bound X=0:2 --starts 2 --screened-points 50"), "x");
    assert!(batch.len() == 5 && batch.iter().all(|x| (0.5..1.1).contains(x)), "{batch:?}");
    desk.write("all.csv", "name;x\nseen;1\nbusy;0,8\n@best, surely;0,7\nworst;2,1\n").write("busy.csv", "x\n0.8\n");
    assert_eq!(
        desk.ok("suggest model --batch 1 --maximize --candidates all.csv --pending busy.csv"),
        "name,x\n\"'@best, surely\",0.7\n"
    );
    assert_eq!(desk.ok("suggest model --batch 1 --minimize --candidates all.csv"), "name,x\nworst,2.1\n");
    desk.fails("suggest model --batch 3 --maximize --candidates all.csv --pending busy.csv", 2, &["only 2 of the 4"]);
    desk.fails("suggest model --batch 1 --maximize --bound x=2:0", 2, &["reversed"]);
    desk.fails("suggest model --batch 1 --bound x=0:2", 2, &["--maximize"]);

    desk.write("runs.csv", "day,oven,heat,y\n2024-01-01,a,1,1\n2024-02-01,b,2,3\n2024-03-01,a,3,2\n")
        .ok("fit runs.csv --target y --categorical oven -o runs");
    desk.fails("suggest runs --batch 1 --maximize --bound heat=1:3", 2, &["missing for day, oven"]);
    let chosen = desk.ok("suggest runs --batch 1 --maximize --bound heat=2.5 --bound oven=b --bound day=2024-01-05T06:00:00:2024-01-05T06:00:00");
    assert_eq!(chosen, "day,oven,heat\n2024-01-05T06:00:00Z,b,2.5\n");
}

#[test]
fn pictures_carry_the_column_names_as_text() {
    let desk = Desk::new();
    let (x, y) = wavy(1, 50, 3, 0.1);
    let table =
        String::from_utf8(desk.table("data.csv", &x, &y).read("data.csv")).unwrap().replacen("x0", "<b>&\u{1}", 1);
    desk.write("data.csv", table);
    for (options, titles) in [
        ("--ignore x1,x2", ["95% of the function", "test data"]),
        ("--ignore x2", ["Mean of y", "Latent std of y"]),
        ("--seed 1", ["Calibration", "Importance"]),
    ] {
        desk.ok(&format!("fit data.csv --target y -o model {options}"));
        desk.ok("plot model data.csv -o picture.svg");
        let svg = String::from_utf8(desk.read("picture.svg")).unwrap();
        assert!(
            svg.contains("&lt;b&gt;&amp;") && !svg.contains("<b>") && titles.iter().all(|title| svg.contains(title)),
            "{options}"
        );
        desk.ok("plot model -o picture.PNG");
        assert!(desk.read("picture.PNG").starts_with(b"\x89PNG"));
    }
    desk.write("one.csv", "x,y\n1,1\n").ok("fit one.csv --target y -o model");
    ["plot model -o one.svg", "plot model one.csv --diagnostics -o one.png"]
        .iter()
        .for_each(|line| assert_eq!(desk.ok(line), ""));
    desk.fails("plot model -o picture.pdf", 2, &[".svg or .png"]);
}

#[test]
fn fixed_passes_end_well_and_say_that_nothing_was_checked() {
    let desk = Desk::new();
    let report =
        desk.write("base.csv", BASE_ROWS).json(&format!("fit base.csv --target y -o model {BASE} --fixed-passes 3"));
    assert!(
        report["passes"] == 3.0 && report["converged"] == false && report["notes"].to_string().contains("not verified")
    );
    assert_eq!(desk.json("update model base.csv -o model --fixed-passes 1")["stop"], "budget");
    desk.fails("fit base.csv --target y -o model --fixed-passes 3 --max-time 5", 2, &["fixed passes"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_driver_that_does_not_load_is_named_in_the_report() {
    let desk = Desk::new();
    let (x, y) = crate::oracle::wavy(0, 5000, 2, 0.1);
    desk.table("data.csv", &x, &y).write(
        "broken.json",
        r#"{"file_format_version": "1.0.0", "ICD": {"library_path": "./absent.so", "api_version": "1.3.0"}}"#,
    );
    let fit = |device| {
        let line = format!("fit data.csv --target y -o model {BASE} --samples 64 --fixed-passes 1 --device {device}");
        let variables =
            [("VK_DRIVER_FILES", "broken.json"), ("VK_ICD_FILENAMES", "broken.json"), ("RAYON_NUM_THREADS", "1")];
        desk.command(BINARY, &line.replace("--samples 2 ", "")).envs(variables).output().unwrap()
    };
    assert!(succeeded(fit("auto")).contains("the CPU ran, because no Vulkan driver that VK_DRIVER_FILES names"));
    failed(&fit("gpu"), 4, &["no usable GPU", "VK_DRIVER_FILES"]);
}

#[test]
fn the_environment_names_the_device_unless_a_flag_does() {
    let desk = Desk::new();
    desk.write("base.csv", BASE_ROWS);
    let fit = |variable: &str, flag: &str| {
        let line = format!("fit base.csv --target y -o model {BASE}{flag}");
        desk.command(BINARY, &line).env("DUALGP_DEVICE", variable).output().unwrap()
    };
    assert!(succeeded(fit("reference", "")).contains("reference"));
    for (variable, flag) in [("reference", " --device auto"), ("cuda", " --device cpu"), (" ", "")] {
        assert!(succeeded(fit(variable, flag)).contains("cpu ("), "{variable}{flag}");
    }
    failed(&fit("cuda", ""), 2, &["DUALGP_DEVICE", "'cuda'", "gpu:N"]);
    for (variable, words) in [("cpu", "makes cpu the default"), ("gpu:99", "not in this list"), ("cuda", "'cuda'")] {
        let listed = desk.command(BINARY, "devices").env("DUALGP_DEVICE", variable).output().unwrap();
        assert!(listed.status.success() && String::from_utf8_lossy(&listed.stderr).contains(words), "{variable}");
    }
}

#[test]
fn shaders_are_dumped_with_no_driver() {
    let desk = Desk::new();
    let variables = [("VK_DRIVER_FILES", "absent.json"), ("VK_ICD_FILENAMES", "absent.json")];
    succeeded(desk.command(BINARY, "check --dump-shaders new/folder").envs(variables).output().unwrap());
    let source = String::from_utf8(desk.read("new/folder/product-matern32-d1-columns1-f32.wgsl")).unwrap();
    assert!(naga::front::wgsl::parse_str(&source).unwrap().entry_points.len() == 1);
    desk.write("file", "").fails("check --dump-shaders file", 2, &["file is a file", "a folder"]);
}

#[test]
fn a_long_files_faults_are_named_in_order() {
    let desk = Desk::new();
    let row = |line: usize| match line {
        70_000 => "1,inf\n".to_owned(),
        70_010 => "1,2,3\n".to_owned(),
        _ => format!("{line},{line}\n"),
    };
    desk.write("long.csv", "y,x\n".to_owned() + &(2..80_000).map(row).collect::<String>());
    desk.fails("fit long.csv --target y -o model", 2, &["2 faults:\n  long.csv, line 70000", "infinite", "line 70010"]);
}
