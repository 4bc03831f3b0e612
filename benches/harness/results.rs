//! One suite's results, as JSON, a Markdown table and plots.

use std::path::PathBuf;

use plotters::prelude::*;
use serde_json::{Value, json};

use crate::{Common, Result};

pub struct Results {
    folder: PathBuf,
    suite: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Vec<Value>>,
    setup: Value,
}

/// A named line.
pub type Series = (String, Vec<(f64, f64)>);

/// An axis's name, and whether it is logarithmic.
pub type Scale = (&'static str, bool);

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace('|', "\\|"),
        Value::Null => "–".into(),
        Value::Number(number) if number.is_f64() => {
            let rounded: f64 = format!("{:.3e}", number.as_f64().unwrap_or(f64::NAN)).parse().unwrap_or(f64::NAN);
            if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) {
                rounded.to_string()
            } else {
                format!("{rounded:.1e}")
            }
        }
        other => other.to_string(),
    }
}

fn line(row: &[Value]) -> String {
    row.iter().map(cell).collect::<Vec<_>>().join(" | ")
}

/// The hardware and the versions.
pub fn setup(common: &Common) -> Result<Value> {
    let mut system = sysinfo::System::new();
    system.refresh_cpu_all();
    system.refresh_memory();
    Ok(json!({
        "dualgp": env!("CARGO_PKG_VERSION"),
        "arguments": std::env::args().skip(1).collect::<Vec<_>>(),
        "os": sysinfo::System::long_os_version(),
        "cpu": system.cpus().first().map(|cpu| cpu.brand()),
        "threads": rayon::current_num_threads(),
        "memory_bytes": system.total_memory(),
        "adapters": dualgp::Device::adapters().into_iter().map(|adapter| adapter.name).collect::<Vec<_>>(),
        "peers": crate::child::peer(common, "versions", &[], 120.0)?.pop(),
    }))
}

impl Results {
    pub fn new(common: &Common, suite: &'static str, columns: &[&'static str]) -> Result<Self> {
        std::fs::create_dir_all(&common.out)?;
        let setup = setup(common)?;
        println!("{setup}\n{}", columns.join(" | "));
        Ok(Self { folder: common.out.clone(), suite, columns: columns.into(), rows: Vec::new(), setup })
    }

    /// Adds a row, given as a JSON array, and saves all so far.
    pub fn add(&mut self, row: Value) -> Result {
        self.rows.push(serde_json::from_value(row)?);
        println!("{}", line(&self.rows[self.rows.len() - 1]));
        let objects: Vec<Value> =
            self.rows.iter().map(|row| self.columns.iter().copied().zip(row.iter().cloned()).collect()).collect();
        std::fs::write(self.folder.join(format!("{}.md", self.suite)), self.table())?;
        Ok(std::fs::write(
            self.folder.join(format!("{}.json", self.suite)),
            format!("{:#}\n", json!({"setup": self.setup, "results": objects})),
        )?)
    }

    /// The rows so far in Markdown, without the columns that are empty.
    pub fn table(&self) -> String {
        let used = Vec::from_iter((0..self.columns.len()).filter(|&k| self.rows.iter().any(|row| !row[k].is_null())));
        let of_row =
            |row: &Vec<Value>| format!("| {} |\n", line(&Vec::from_iter(used.iter().map(|&k| row[k].clone()))));
        let header = Vec::from_iter(used.iter().map(|&k| self.columns[k].replace('_', " "))).join(" | ");
        format!("| {header} |\n|{}\n{}", "---|".repeat(used.len()), String::from_iter(self.rows.iter().map(of_row)))
    }

    pub fn plot(&self, name: &str, title: &str, scales: [Scale; 2], series: &[Series]) -> Result {
        let place = |k: usize, value: f64| if scales[k].1 { value.log10() } else { value };
        let placed = |line: &Series| {
            line.1
                .iter()
                .map(|&(x, y)| (place(0, x), place(1, y)))
                .filter(|(x, y)| (x + y).is_finite())
                .collect::<Vec<_>>()
        };
        let lines: Vec<_> = series.iter().map(placed).collect();
        let [across, up] = [0, 1].map(|k| {
            let values = lines.iter().flatten().map(|dot| [dot.0, dot.1][k]);
            let (low, high) =
                values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));
            if low <= high { low - 0.03 * (high - low) - 1e-3..high + 0.03 * (high - low) + 1e-3 } else { 0.0..1.0 }
        });
        let path = self.folder.join(format!("{}-{name}.svg", self.suite));
        let whole = SVGBackend::new(&path, (900, 420)).into_drawing_area();
        whole.fill(&WHITE)?;
        let (area, key) = whole.split_horizontally(620);
        let mut chart = ChartBuilder::on(&area)
            .caption(title, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(80)
            .build_cartesian_2d(across, up)?;
        let [x_text, y_text] = scales.map(|(_, logarithmic)| {
            move |value: &f64| cell(&json!(if logarithmic { 10f64.powf(*value) } else { *value }))
        });
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0)
            .x_labels(6)
            .y_labels(8)
            .label_style(("sans-serif", 15))
            .x_label_formatter(&x_text)
            .y_label_formatter(&y_text)
            .x_desc(scales[0].0)
            .y_desc(scales[1].0)
            .draw()?;
        const COLOURS: [(u8, u8, u8); 7] =
            [(0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233), (0, 0, 0)];
        for (i, (line, (name, _))) in lines.into_iter().zip(series).enumerate() {
            let (r, g, b) = COLOURS[i % COLOURS.len()];
            let y = 60 + 22 * i as i32;
            chart.draw_series(
                line.iter().filter(|_| line.len() < 16).map(|&dot| Circle::new(dot, 3, RGBColor(r, g, b).filled())),
            )?;
            chart.draw_series([PathElement::new(line, RGBColor(r, g, b).stroke_width(2))])?;
            key.draw(&Rectangle::new([(0, y + 3), (20, y + 7)], RGBColor(r, g, b).filled()))?;
            key.draw(&Text::new(name.as_str(), (28, y), ("sans-serif", 15)))?;
        }
        Ok(whole.present()?)
    }
}
