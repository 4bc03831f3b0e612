//! Grids, and pictures of slices through a model.

use super::*;

fn fitted() -> Desk {
    let desk = Desk::new();
    let row = |i: usize| {
        format!(
            "2024-01-{:02},{},{},{},{}\n",
            1 + i % 21,
            i * 7 % 11,
            i % 5,
            ["a", "C=O", "a"][i % 3],
            i * 7 % 11 + i % 3
        )
    };
    desk.write("runs.csv", format!("day,lat,lon,oven,y\n{}", (0..63).map(row).collect::<String>()));
    desk.ok("fit runs.csv --target y --categorical oven -o model");
    desk
}

#[test]
fn a_grid_is_the_table_of_its_points() {
    let desk = fitted();
    let grid = desk.ok("predict model --grid day=2024-01-01T00:00:00:2024-01-02:3 lat=0:0.3:4 --at oven=C=O");
    let points = ["2024-01-01", "2024-01-01T12:00:00Z", "2024-01-02"]
        .map(|day| ["0", "0.1", "0.2", "0.3"].map(|lat| format!("{day},{lat},2,C=O\n")).concat());
    desk.write("points.csv", format!("day,lat,lon,oven\n{}", points.concat()));
    assert_eq!(grid, desk.ok("predict model points.csv --keep day,lat"));
    failed(&desk.run("sample model --grid lat=0:1:2"), 0, &["day = 2024-01-11, lon = 2, oven = a"]);
    let whole = desk.ok("predict model --grid oven --grid lat --mean-only");
    assert!(
        whole.starts_with("oven,lat,mean\na,0,") && whole.lines().count() == 101 && whole.contains("\nC=O,10,"),
        "{whole}"
    );
    for (options, phrase) in [
        ("--grid lat=0:1", "LOW:HIGH:COUNT"),
        ("--grid lat=1:0:5", "reversed"),
        ("--grid latt=0:1:5", "did you mean 'lat'"),
        ("--grid lat=0:1:5 --at lat=2", "both"),
        ("--grid lat=0:1:5 --at oven=z", "'z'"),
        ("--grid lat=0:1:99999 lon=0:1:99999", "limit"),
        ("runs.csv --at lat=1", "cannot be used with"),
    ] {
        desk.fails(&format!("predict model {options}"), 2, &[phrase]);
    }
}

#[test]
fn options_choose_the_picture() {
    let desk = fitted();
    let svg = |options: &str| {
        desk.ok(&format!("plot model -o picture.svg {options}"));
        String::from_utf8(desk.read("picture.svg")).unwrap()
    };
    for (options, texts) in [
        ("runs.csv", ["QQ plot on test rows", "Residuals on test rows"]),
        ("--inputs day", ["95% of the function", "at lat = 5, lon = 2, oven = a"]),
        ("--range lat=100:101", ["100.4", "positions of data"]),
        ("--effects", ["y along each input", "C=O"]),
        ("--at day=2024-01-05 --at oven=a", ["Latent std of y", "at day = 2024-01-05, oven = a"]),
    ] {
        let found = svg(options);
        assert!(texts.iter().all(|text| found.contains(text)), "{options}");
    }
    // At 60° north, a degree of longitude is half as long as one of latitude.
    let map = svg("--inputs lat,lon --range lat=59:61 --range lon=0:6");
    let size = |key: &str| {
        map.split_once("<image")
            .unwrap()
            .1
            .split_once(key)
            .unwrap()
            .1
            .split('"')
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    assert!((size("width=") / size("height=") - 1.5).abs() < 0.02);
    desk.fails("plot model -o picture.svg --inputs lat --at lat=1", 2, &["drawn and held"]);
    desk.fails("plot model -o picture.svg --range oven=a", 2, &["two different values"]);
}
