//! Comments, GSLIB, workbooks and Parquet. python/tests/test_files.py has those that other programs write.

use std::io::Write;

use super::*;
use crate::mutation::mutate;
use crate::oracle::*;

/// A desk with a model of the base rows, and the prediction for those rows.
fn fitted() -> (Desk, String) {
    let desk = Desk::new();
    desk.write("base.csv", BASE_ROWS).ok(&format!("fit base.csv --target y -o base {BASE}"));
    let expected = desk.ok("predict base base.csv");
    (desk, expected)
}

/// A workbook with one sheet of these rows of XML.
fn workbook(rows: &str) -> Vec<u8> {
    let link = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationships><Relationship Id="r1" Type="{kind}" Target="{target}"/></Relationships>"#)
    };
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="Runs" r:id="r1"/></sheets></workbook>"#.into()),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/sheet1.xml")),
        ("xl/worksheets/sheet1.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ] {
        archive
            .start_file(
                name,
                zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
            )
            .unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The base rows in C3:D6, under a title.
fn base_sheet() -> String {
    let text = |place: &str, text: &str| format!(r#"<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let row = |(x, y): (usize, usize)| {
        format!(r#"<row r="{0}"><c r="C{0}"><v>{x}</v></c><c r="D{0}"><v>{y}</v></c></row>"#, x + 4)
    };
    let rows: String = [1, 2, 0].into_iter().enumerate().map(row).collect();
    format!(
        r#"<row r="1">{}</row><row r="3">{}{}</row>{rows}"#,
        text("B1", "Trial 7"),
        text("C3", "x"),
        text("D3", "y")
    )
}

#[test]
fn every_format_gives_the_clean_files_result() {
    let (desk, expected) = fitted();
    desk.ok("predict base base.csv --keep x,y --mean-only -o rows.parquet");
    let texts = [
        "x,y\n0,1\n# recalibrated\n1,2\n2,0\n# end\n# of, the, file\n#\n",
        "# by hand\nx,y\n# units, none\n0,1\n#0.5,7\n1,2\n# new probe,\n2,0\n",
        "x y\n0 1\n# recalibrated at 12\n1 2\n2 0\n",
        "id,x,y\n#12,0,1\n# a note, in three, parts\n# 13,1,2\n#recalibrated\n#N/A,2,0\n",
        "Three samples, 2024\n2\nx\ny\n 0   1\n1\t2\n2.0 0e0\n",
        "\r\n2 3 1 1\r\nx\r\ny\r\n0 1\r\n1 2\r\n2 0\r\n",
    ];
    for bytes in texts.map(Vec::from).into_iter().chain([workbook(&base_sheet()), desk.read("rows.parquet")]) {
        let shown = String::from_utf8_lossy(&bytes);
        desk.write("variant", &bytes).ok(&format!("fit variant --target y --features x -o model {BASE}"));
        assert_eq!([desk.ok("predict model base.csv"), desk.ok("predict base variant")], [&*expected; 2], "{shown}");
        let input = std::fs::File::open(desk.0.path().join("variant")).unwrap();
        assert_eq!(succeeded(desk.command(BINARY, "predict base -").stdin(input).output().unwrap()), expected);
    }
    assert_eq!(desk.write("one", "x\n0\n# a, b\n1\n2\n").ok("predict base one --drop-missing"), expected);
}

#[test]
fn a_faulty_row_is_never_taken_for_a_comment() {
    let (desk, _) = fitted();
    for (text, phrase) in [
        ("x,y\n0,1\n#N/A,inf\n3,4\n", "line 3"),
        ("id,x,y\n#1,0,1\n#2,1\n#3,2,0\n", "line 3 has 2 fields"),
        ("id,x,y\n#1,0,1\n#2,one,two\n#3,2,0\n", "'two'"),
        ("x,y\n0,1\n# a,\"b\n1,2\n# c\"\n2,0\n", "opens a quote"),
        ("Title\n2\nx\ny\n0 1\n1\n", "line 6"),
    ] {
        desk.write("bad", text).fails("fit bad --target y --features x -o model", 2, &[phrase]);
    }
}

#[test]
fn workbooks_name_their_sheets_and_have_limits() {
    let (desk, expected) = fitted();
    assert_eq!(desk.write("book", workbook(&base_sheet())).ok("predict base book --sheet runs"), expected);
    desk.fails("predict base book --sheet Other", 2, &["no sheet 'Other'", "'Runs'"]);
    let corner = r#"<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>"#;
    desk.write("wide", workbook(&(base_sheet() + corner))).fails("predict base wide", 2, &["unpacks past the limit"]);
    let failed = base_sheet().replace(r#"<c r="C5"><v>1</v>"#, r#"<c r="C5" t="e"><v>#DIV/0!</v>"#);
    desk.write("failed", workbook(&failed)).fails("predict base failed", 2, &["line 5", "#DIV/0!"]);
}

#[test]
fn mutated_workbooks_and_parquet_files_never_cause_a_panic() {
    let (desk, _) = fitted();
    desk.ok("predict base base.csv --keep x,y --mean-only -o rows.parquet");
    let parquet = desk.read("rows.parquet");
    let generator = &mut generator(0);
    for round in 0..150 {
        let damaged = match round % 3 {
            0 => workbook(&String::from_utf8_lossy(&mutate(base_sheet().as_bytes(), generator))),
            1 => mutate(&parquet, generator),
            _ => mutate(&parquet.iter().rev().copied().collect::<Vec<_>>(), generator).into_iter().rev().collect(),
        };
        let output = desk.write("x", &damaged).run("predict base x");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 2)) && !message.contains("panicked"), "{round}: {message}");
    }
}
