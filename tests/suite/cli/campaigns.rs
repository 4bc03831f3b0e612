//! `next` and `best`, on tables that have been through a spreadsheet.

use super::{Desk, column};

const SPACE: &str = "[inputs]
heat = { range = [20, 80] }
ligand = { levels = ['a', 'b, c', '=new'] }
[outcomes]
yield = { goal = 'maximize' }
";
const ROWS: [&str; 6] = ["20.5,a,11.5", "35,\"b, c\",40.25", "50.5,a,30", "65,\"b, c\",52.5", "80,a,failed", "42,a,"];

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("s.toml", SPACE).write("clean.csv", format!("heat,ligand,yield\n{}\n", ROWS.join("\n")));
    desk
}

fn text(desk: &Desk, name: &str) -> String {
    String::from_utf8(desk.read(name)).unwrap()
}

#[test]
fn a_campaign_runs_from_no_file() {
    let desk = Desk::new();
    desk.write("s.toml", "[inputs]\nx = { range = [0, 10] }\n[outcomes]\ny = { goal = 'minimize' }\n");
    for round in 1..=3 {
        let batch = column(&desk.ok("next s.toml r.csv --batch 5 --append"), "x");
        let mut table = text(&desk, "r.csv");
        for x in batch {
            table = table.replace(&format!("{round},{x},\n"), &format!("{round},{x},{}\n", (x - 3.0).powi(2)));
        }
        desk.write("r.csv", table);
    }
    let best = desk.json("best s.toml r.csv --plot r.svg");
    for kind in ["observed", "predicted"] {
        assert!((best[kind][0]["row"]["x"].as_f64().unwrap() - 3.0).abs() < 0.1, "{best}");
    }
    assert!(desk.ok("best s.toml r.csv").starts_with("best,x,y,round,replicates,predicted_y,predicted_y_low,"));
    assert!(text(&desk, "r.svg").contains("Best so far") && !text(&desk, "r.svg").contains("NaN"));
}

#[test]
fn another_dialect_and_order_give_the_same_batch_and_keep_their_bytes() {
    let desk = desk();
    let wanted = desk.ok("next s.toml clean.csv --batch 3");
    let rows = "\u{feff}Yield;note;Ligand;heat;round\r\n;\"two\r\nlines\";a;42,0;0\r\nFailed;;a;80;0\r\n52,5;é;b, c;65;0\r\n\
        30;;A;50,5;0\r\n;;;;\r\n40,25;=A1;b, c;35;0\r\n11,5;;a ;20,5;0";
    let wide: Vec<u8> = rows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [rows.as_bytes(), &wide] {
        desk.write("r.csv", bytes);
        assert_eq!(desk.ok("next s.toml r.csv --batch 3 --append"), wanted);
        assert!(desk.read("r.csv").starts_with(bytes));
        let output = desk.run("next s.toml r.csv");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("4 measured, 1 failed, 4 pending") && !message.contains("outside"), "{message}");
    }
}

#[test]
fn appending_numbers_the_rounds_and_writes_no_formula() {
    let desk = desk();
    desk.ok("next s.toml clean.csv --batch 12 --append");
    let table = text(&desk, "clean.csv");
    assert!(table.starts_with(&format!("heat,ligand,yield,round\n{},0\n", ROWS.join(",0\n"))), "{table}");
    assert!(table.contains("=new") && !table.contains(",=new") && table.ends_with(",,1\n"), "{table}");
    let message = String::from_utf8(desk.run("next s.toml clean.csv").stderr).unwrap();
    assert!(message.contains("13 pending") && !message.contains("warning"), "{message}");
}

#[test]
fn a_fault_names_its_line_and_leaves_the_table() {
    let desk = desk();
    for (row, phrase) in [("30,a,see note", "failed"), (",a,3", "missing"), ("30 C,a,3", "number alone")] {
        let table = format!("heat,ligand,yield\n20,a,1\n{row}\n");
        desk.write("r.csv", &table).fails("next s.toml r.csv --append", 2, &["line 3", phrase]);
        assert_eq!(text(&desk, "r.csv"), table);
    }
    desk.write("r.csv", "heat,ligand\n20,a\n").fails("next s.toml r.csv", 2, &["yield"]);
    desk.fails("next s.toml clean.csv -o clean.csv", 2, &["--append"]);
    desk.fails("next s.toml clean.csv --batch 0", 2, &["1 to"]);
    desk.write("r.csv", "heat,ligand,yield\n95,a,3\n30,d,4\n");
    let message = String::from_utf8(desk.run("next s.toml r.csv").stderr).unwrap();
    assert!(message.contains("outside the space") && message.contains("'d' is no level"), "{message}");
}

#[test]
fn candidates_are_named_and_used_up() {
    let desk = Desk::new();
    desk.write("s.toml", "candidates = 'c.csv'\n[outcomes]\ny = { goal = 'maximize' }\nz = { goal = 'minimize' }\n");
    desk.write("c.csv", "id,size,kind\n007,1.234,p\n008,2.5,q\n009,3.75,p\n010,4,q\n");
    desk.write("r.csv", "id,y,z\n007,1,1\n008,2,2\n009,0,3\n");
    assert!(desk.ok("next s.toml r.csv").contains("\n010,4,q,"));
    desk.fails("next s.toml r.csv --batch 2", 2, &["1 remain"]);
    assert_eq!(desk.json("best s.toml r.csv --plot r.svg")["observed"].as_array().unwrap().len(), 2);
    assert!(text(&desk, "r.svg").contains("Pareto front"));
}

#[test]
fn earlier_results_lead_the_first_batch_and_best_says_what_is_left() {
    let desk = desk();
    let rows = (0..24).map(|at| {
        let (heat, ligand) = (20.0 + 2.5 * f64::from(at), ["a", "\"b, c\""][at as usize % 2]);
        format!("{heat},{ligand},{}\n", 90.0 - (heat - 65.0).powi(2) / 30.0 + f64::from(at % 2))
    });
    desk.write("old.csv", format!("heat,ligand,yield\n{}", String::from_iter(rows)));
    let heat = column(&desk.ok("next s.toml none.csv --earlier old.csv"), "heat");
    assert!((heat[0] - 65.0).abs() < 8.0, "{heat:?}");
    desk.fails("next s.toml clean.csv --earlier old.csv -o old.csv", 2, &["old.csv"]);

    let standing = &desk.json("best s.toml old.csv")["standing"][0];
    assert!(standing["importances"][0][0] == "heat" && standing["most_gain"].as_f64() < Some(20.0), "{standing}");
    let message = String::from_utf8(desk.run("best s.toml old.csv").stderr).unwrap();
    assert!(message.contains("expected to gain") && message.contains("what matters is heat"), "{message}");
}
