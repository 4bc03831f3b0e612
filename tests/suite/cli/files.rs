//! Files as people save them give the clean file's result, or a message that names the cause.

use std::io::Write;

use super::*;
use crate::mutation::mutate;
use crate::oracle::*;

const CLEAN: &str = "Dry mass,size,y\n0.5,1,1.25\n1.5,0.125,2\n2.25,3,-0.5\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_way_of_saving_a_table_gives_one_result() {
    let desk = Desk::new();
    desk.write("clean.csv", CLEAN).ok(&format!("fit clean.csv --target y -o clean {BASE}"));
    let expected = desk.ok("predict clean clean.csv");
    let body = CLEAN.split_once('\n').unwrap().1;
    let texts = [
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t").replace('.', ","),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,\n  \n"),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        format!("# {CLEAN}"),
        format!("Trial 7, second run,\nExported 2024-01-05\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!(" DRY_MASS , Size,Y\n{body}"),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\"").replace('.', ","))).collect(),
        CLEAN.lines().zip(["", "0", "1", "2"]).map(|(line, index)| format!("{index},{line}\n")).collect(),
    ];
    let wide = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([gzip(CLEAN.as_bytes()), wide]) {
        desk.write("variant", &bytes).ok(&format!("fit variant --target y -o model {BASE}"));
        assert_eq!(
            [desk.ok("predict model clean.csv"), desk.ok("predict clean variant")],
            [&*expected; 2],
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    for bare in [body.to_owned(), body.replace(',', "  ")] {
        desk.write("bare", bare).ok(&format!("fit bare --target 3 -o model {BASE}"));
        assert_eq!([desk.ok("predict model bare"), desk.ok("predict clean bare --no-header")], [&*expected; 2]);
    }
    let input = std::fs::File::open(desk.0.path().join("clean.csv")).unwrap();
    assert_eq!(succeeded(desk.command(BINARY, "predict clean -").stdin(input).output().unwrap()), expected);
    desk.write("base.csv", BASE_ROWS)
        .write("commas", "x\n0,5\n1\n")
        .ok(&format!("fit base.csv --target y -o base {BASE}"));
    assert_near(column(&desk.ok("predict base commas"), "mean")[0], 1.818814, 1e-6, "one column of decimal commas");
}

#[test]
fn what_cannot_be_read_is_named_with_its_remedy() {
    let desk = Desk::new();
    for (text, phrases) in [
        (&b"x,y\r\n\r\n1,2\r\n\r\ninf,3\r\n"[..], &["line 5, column 1 ('x')", "infinite"][..]),
        (b"x,y\n1,\n3,\n", &["all 2 rows", "the target"]),
        (b"x,y\n1,oops\n2,3\n3,4\n", &["line 2", "'oops' is not a number"]),
        (b"x,y\nkg,m\n2,3\n3,4\n", &["line 2", "'m'", "units"]),
        (b"x,y\n1,2\n1e999,3\n", &["line 3", "infinite"]),
        (b"x,y\n01/02/2024,2\n", &["never guessed", "YYYY-MM-DD"]),
        (b"x,y\n\"1,234\",2.5\n", &["'1,234'", "thousands"]),
        (b"x;y\n1.234;2,5\n", &["'1.234'", "thousands"]),
        (b"x,y\n1,2,3\n4,5,6\n", &["line 2 has 3 fields", "2 names"]),
        (b"x,z,y\n1,2,3\n4,5\n6,7,8\n", &["line 3 has 2 fields"]),
        (b"x,y\n1,2\n3,\"4\n5,6\n", &["never closed"]),
        (b"x,y,y\n1,2,3\n", &["both named"]),
        (b"x,yy\n1,2\n", &["did you mean 'yy'"]),
        (b"0,1,2\n5,6,7\n", &["--header or --no-header"]),
        (b"caf\xe9,y\n1,2\n", &["name of column 1", "UTF-8"]),
        (b"PK\x03\x04", &["save the data as CSV"]),
        (b"x,y\n", &["no rows"]),
        (b"", &["empty"]),
    ] {
        desk.write("bad.csv", text).fails("fit bad.csv --target y -o model", 2, &[phrases, &["bad.csv"]].concat());
    }
    desk.write("long.csv", format!("x,y\n1,2\n{}", "1".repeat(17 << 20))).fails(
        "fit long.csv --target y -o model",
        2,
        &["16 MiB"],
    );
    desk.write("huge.npy", npy("<f8", false, "125000000000, 1", &[0; 8])).fails(
        "fit huge.npy --target-file huge.npy -o model",
        2,
        &["1000 GB"],
    );
    assert!(!desk.has("model"));
}

#[test]
fn missing_rows_are_counted_and_keep_their_place_in_a_query() {
    let desk = Desk::new();
    desk.write("gaps.csv", format!("{BASE_ROWS}NA,5\n7,\n")).write("query.csv", "id,x\na,\n,\nb,0.5\n,\n");
    failed(
        &desk.run(&format!("fit gaps.csv --target y -o model --drop-missing {BASE}")),
        0,
        &["dropped 2 of 5 rows", "'x', which lacks 1"],
    );
    let table = desk.ok("predict model query.csv --drop-missing --keep id");
    assert!(
        table.starts_with("id,mean,latent_std,observed_std\na,,,\n,,,\nb,1.81881") && table.lines().count() == 5,
        "{table}"
    );

    // In one column, an empty cell is an empty line.
    for (text, filled) in [("x\n\n1\n\n\n2\n\n", "-+--+"), ("x\r\n1\r\n\r\n2", "+-+"), ("1\n\"\"\n2\n", "+-+")] {
        let table = desk.write("single.csv", text).ok("predict model single.csv --drop-missing");
        let found: String = table.lines().skip(1).map(|line| if line == ",," { '-' } else { '+' }).collect();
        assert_eq!(found, filled, "{text:?}");
    }
    failed(&desk.write("single.csv", "x\n1\n\n2\n").run("predict model single.csv"), 0, &["1 blank rows"]);
    desk.write("bare.csv", "1x,\n3,4\n5,6\n").fails("predict model bare.csv --no-header", 2, &["line 1", "'1x'"]);
}

#[test]
fn lines_at_the_top_can_be_skipped_and_keep_their_numbers() {
    let desk = Desk::new();
    desk.write("short.csv", "x\n0,1,7\n1,2,7\n2,0,7\n").write("query.csv", "0.5\n");
    desk.ok(&format!("fit short.csv --skip-lines 1 --target 2 --features 1 -o model {BASE}"));
    assert_near(column(&desk.ok("predict model query.csv"), "mean")[0], 1.818814, 1e-6, "skipped");
    desk.write("bad.csv", "1,2\n3,4\nx,y\n0,1\n1,one\n").fails(
        "fit bad.csv --skip-lines 2 --target y -o model",
        2,
        &["line 5"],
    );
}

#[test]
fn a_target_is_never_an_input() {
    let desk = Desk::new();
    desk.write("rows.csv", BASE_ROWS).write("y.csv", ",y\n0,1\n1,2\n2,0\n").write("query.csv", "0.5\n");
    desk.fails("fit rows.csv --target-file y.csv -o model", 2, &["'y' is among the inputs", "--ignore"]);
    desk.ok(&format!("fit rows.csv --target-file y.csv --ignore y -o model {BASE}"));
    assert_near(column(&desk.ok("predict model query.csv"), "mean")[0], 1.818814, 1e-6, "targets with an index");
    for line in ["update model rows.csv --target x -o more", "evaluate model rows.csv --noise-variance-column x"] {
        desk.fails(line, 2, &["'x' is an input"]);
    }
    desk.fails("suggest model --batch 1 --maximize --bound x=0,10", 2, &["LOW:HIGH"]);
}

#[test]
fn dates_count_in_days_and_categories_are_one_hot() {
    let desk = Desk::new();
    desk.write("days.csv", "t,y\n2024-02-28,1\n2024-02-29 00:00,2\n2024-03-01T02:00:00+02:00,0\n")
        .write("noon.csv", "t\n2024-02-28T12:00:00Z\n");
    desk.ok(&format!("fit days.csv --target y -o model {BASE}"));
    assert_near(column(&desk.ok("predict model noon.csv"), "mean")[0], 1.818814, 1e-6, "dates");

    desk.write("named.csv", "x,c,y\n0,red,1\n1,blue,2\n2,red,0\n")
        .write("hot.csv", "x,r,b,y\n0,1,0,1\n1,0,1,2\n2,1,0,0\n");
    desk.ok(&format!("fit named.csv --target y --categorical c -o named {BASE}"));
    desk.ok(&format!("fit hot.csv --target y -o hot {BASE}"));
    assert_eq!(desk.ok("predict named named.csv"), desk.ok("predict hot hot.csv"));
    desk.write("new.csv", "x,c\n0,green\n").fails("predict named new.csv", 2, &["line 2", "'green'", "'red', 'blue'"]);

    desk.write("coded.csv", "x,c,y\n0,2.0,1\n1,1.10,2\n2,2,0\n");
    desk.ok(&format!("fit coded.csv --target y --categorical c -o coded {BASE}"));
    assert_eq!(desk.ok("predict coded coded.csv"), desk.ok("predict hot hot.csv"));
    desk.write("new.csv", "x,c\n0,1.1\n").fails("predict coded new.csv", 2, &["'1.1'"]);
}

const BITS: [u8; 30] = [1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0];
const FPS: &str = "#FPS1\n#num_bits=10\n0902\tone\n0301\ttwo words\n8800\tthree\n";

#[test]
fn arrays_of_every_type_and_order_and_fps_files_agree() {
    let desk = Desk::new();
    let x = dualgp::ndarray::Array2::from_shape_vec((3, 10), BITS.to_vec()).unwrap();
    let y = dualgp::ndarray::array![1.0, 2.0, 4.0];
    desk.table("bits.csv", &x.mapv(f64::from), &y)
        .write("y.npy", npy("|u1", false, "3,", &[1, 2, 4]))
        .write("y.csv", "score\n1\n2\n4\n");
    desk.ok("fit bits.csv --target y --kernel tanimoto -o table");
    let expected = desk.ok("predict table bits.csv");
    let encoded = |encode: fn(u8) -> Vec<u8>| BITS.into_iter().flat_map(encode).collect::<Vec<u8>>();
    let by_columns = npy("|u1", true, "3, 10", &x.t().iter().copied().collect::<Vec<_>>());
    let typed = [
        ("|b1", BITS.to_vec()),
        (">i4", encoded(|bit| i32::from(bit).to_be_bytes().into())),
        ("<f8", encoded(|bit| f64::from(bit).to_le_bytes().into())),
        ("<f2", encoded(|bit| vec![0, 0x3c * bit])),
    ];
    let files = typed.map(|(kind, data)| npy(kind, false, "3, 10", &data)).into_iter().chain([
        gzip(&by_columns),
        by_columns,
        FPS.replace('\n', "\r\n").into(),
        FPS.into(),
    ]);
    for (bytes, targets) in files.zip(["y.npy", "y.csv"].into_iter().cycle()) {
        desk.write("x", bytes).ok(&format!("fit x --target-file {targets} --kernel tanimoto -o model"));
        assert_eq!([desk.ok("predict model x"), desk.ok("predict table x")], [&*expected; 2]);
    }
    assert_eq!(
        desk.write("more.fps", format!("{FPS}0100\tnew\n"))
            .ok("suggest model --batch 1 --maximize --candidates more.fps"),
        "fingerprint,id\n0100,new\n"
    );
    // What suggest prints goes back in, as pending rows, candidates or measurements.
    desk.write("picked.csv", "fingerprint,id,score\n0100,new,3\n")
        .write("two.fps", "#FPS1\n#num_bits=10\n0100\tnew\n0200\tnext\n");
    assert!(
        desk.ok("suggest model --batch 1 --minimize --candidates two.fps --pending picked.csv")
            .ends_with("0200,next\n")
    );
    assert_eq!(
        desk.ok("suggest model --batch 1 --minimize --candidates picked.csv").into_bytes(),
        desk.read("picked.csv")
    );
    assert_eq!(
        column(&desk.ok("predict model picked.csv"), "mean"),
        column(&desk.ok("predict model two.fps"), "mean")[..1]
    );
    assert_eq!(desk.json("update model picked.csv --target score -o more")["rows"], 4);
    desk.write("x", npy("|i1", false, "3,", &[1, 255, 2])).fails(
        "fit x --target-file y.npy --kernel minmax -o model",
        2,
        &["row 2", "-1 is not a whole count"],
    );
    desk.fails("fit more.fps --target-file y.npy -o model", 2, &["fewer rows"]);
}

#[test]
fn mutated_tables_and_fingerprints_never_cause_a_panic() {
    let desk = Desk::new();
    let generator = &mut generator(0);
    desk.write("y.csv", "y\n1\n2\n4\n");
    let dated = "Title\r\nday;\"kind\";y\r\n2024-01-05;a;1,5\r\n2024-02-05T10:00Z;b;2\r\n";
    let samples = [
        (CLEAN.into(), "--target y"),
        (dated.into(), "--target y --categorical kind"),
        (gzip(CLEAN.as_bytes()), "--target y"),
    ];
    let arrays =
        [FPS.into(), npy("|u1", true, "3, 10", &BITS)].map(|bytes| (bytes, "--target-file y.csv --kernel minmax"));
    for (bytes, options) in samples.into_iter().chain(arrays) {
        for _ in 0..80 {
            let damaged = mutate(&bytes, generator);
            let output = desk.write("x", &damaged).run(&format!("fit x {options} --samples 0 -o model"));
            assert!(
                matches!(output.status.code(), Some(0 | 2)),
                "{:?}: {}",
                String::from_utf8_lossy(&damaged),
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
}
