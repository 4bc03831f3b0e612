//! The made-up data of the tutorials. Each set has a known truth, and the flaws of real data of its kind.

use std::f64::consts::TAU;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Table;

/// A table whose cells are text with no comma.
pub struct Example {
    header: &'static str,
    rows: Vec<String>,
}

impl Example {
    pub fn csv(&self) -> String {
        format!("{}\n{}\n", self.header, self.rows.join("\n"))
    }

    pub fn column(&self, name: &str) -> impl Iterator<Item = &str> {
        let at = self.header.split(',').position(|other| other == name);
        self.rows.iter().filter_map(move |row| row.split(',').nth(at?))
    }

    pub fn table(&self) -> Table<'static> {
        self.header.split(',').fold(Table::new(), |table, name| table.with_text(name, self.column(name)))
    }
}

fn normal(generator: &mut ChaCha8Rng) -> f64 {
    generator.sample(rand_distr::StandardNormal)
}

/// Prices in thousands, whose noise grows with them. Some ages are unknown, and the door's number means nothing.
pub fn houses(generator: &mut ChaCha8Rng, rows: usize) -> Example {
    const DISTRICTS: [(&str, f64); 4] = [("Harbour", 0.25), ("Hills", 0.1), ("Mill", -0.2), ("Orchard", 0.0)];
    let row = |_| {
        let area = (110.0 * (0.35 * normal(generator)).exp()).round();
        let age: f64 = generator.random_range(0.0..120.0_f64).round();
        let station: f64 = generator.random_range(0.1..8.0);
        let (district, premium) = DISTRICTS[generator.random_range(0..4)];
        let (has_garden, door) = (generator.random_bool(0.4), generator.random_range(1..200));
        // New houses and very old ones are dear. A station close by is worth much, unless the trains can be heard.
        let by_age = 0.3 * (-age / 15.0).exp() + 0.2 / (1.0 + (-(age - 90.0) / 8.0).exp());
        let by_station = 0.45 * (-station / 2.5).exp() - 0.35 * (-station / 0.4).exp();
        let further = premium + by_age + by_station + 0.12 * f64::from(has_garden) + 0.06 * normal(generator);
        let price = 280.0 * (area / 110.0).powf(0.8) * further.exp();
        let age = if generator.random_bool(0.03) { String::new() } else { age.to_string() };
        format!("{area},{age},{station:.2},{district},{},{door},{price:.1}", if has_garden { "yes" } else { "no" })
    };
    Example { header: "area,age,station_km,district,garden,door,price", rows: (0..rows).map(row).collect() }
}

/// Eight years of three shops, each with a wandering level, a peak in summer and one in December.
fn sales(generator: &mut ChaCha8Rng) -> Example {
    let mut rows = Vec::new();
    for (shop, size, growth, summer) in
        [("Airport", 900.0, 0.006, 0.3), ("Centre", 2400.0, 0.001, 0.05), ("Seaside", 500.0, 0.003, 0.6)]
    {
        let mut level = 0.0;
        for (year, month) in (2018..2026).flat_map(|year| (1..=12).map(move |month| (year, month))) {
            level += growth + 0.015 * normal(generator);
            let season = summer * (TAU * f64::from(month - 7) / 12.0).cos() + 0.25 * f64::from(month == 12);
            let units = size * (level + season + 0.04 * normal(generator)).exp();
            rows.push(format!("{shop},{year}-{month:02},{units:.0}"));
        }
    }
    Example { header: "shop,month,units", rows }
}

/// The south-west corner of the soil survey, in metres of UTM zone 32 north.
const CORNER: [f64; 2] = [500_000.0, 5_700_000.0];

/// Zinc in ppm on 3 by 2 km. It is high along a river and around an old smelter.
fn soil(generator: &mut ChaCha8Rng) -> Example {
    let row = |_| {
        let (x, y): (f64, f64) = (generator.random_range(0.0..3.0), generator.random_range(0.0..2.0));
        let river = y - 0.3 - 0.45 * x - 0.12 * (3.0 * x).sin();
        let smelter = (x - 2.3).hypot(y - 0.5);
        let patches = 0.15 * (5.0 * x + 2.0 * y).sin() * (7.0 * y - 3.0 * x).cos();
        let excess = 1.6 * (-(river / 0.25).powi(2)).exp() + 1.5 * (-smelter / 0.3).exp() + patches;
        let zinc = 120.0 * (excess + 0.15 * normal(generator)).exp();
        format!("{:.0},{:.0},{zinc:.0}", CORNER[0] + 1000.0 * x, CORNER[1] + 1000.0 * y)
    };
    Example { header: "x,y,zinc", rows: (0..300).map(row).collect() }
}

/// Points that cover three square fields evenly.
fn fields() -> Example {
    let corners = [("meadow", 1300, 800), ("orchard", 300, 1400), ("pasture", 2100, 300)];
    let points = corners.into_iter().flat_map(|(name, x, y)| {
        (0..100).map(move |at| {
            let [x, y] = [x + 30 * (at % 10), y + 30 * (at / 10)].map(f64::from);
            format!("{name},{},{}", CORNER[0] + x, CORNER[1] + y)
        })
    });
    Example { header: "field,x,y", rows: points.collect() }
}

/// The deflection in mm at the tip of a hollow cantilever, under a load there and its own weight. It has no noise.
fn beams(generator: &mut ChaCha8Rng, rows: usize) -> Example {
    let row = |_| {
        // In m, mm, mm, mm, GPa and kN.
        let ranges = [1.5..2.5, 60.0..90.0, 100.0..150.0, 4.0..7.0, 190.0..215.0, 2.0..5.0];
        let [length, width, height, wall, modulus, load] =
            ranges.map(|range| (1000.0 * generator.random_range::<f64, _>(range)).round() / 1000.0);
        let (inner_width, inner_height) = (width - 2.0 * wall, height - 2.0 * wall);
        let inertia = (width * height.powi(3) - inner_width * inner_height.powi(3)) / 12.0;
        let weight = 7.7e-5 * (width * height - inner_width * inner_height) * length;
        let deflection = (load / 3.0 + weight / 8.0) * (1000.0 * length).powi(3) / (modulus * inertia);
        format!("{length},{width},{height},{wall},{modulus},{load},{deflection:.6}")
    };
    Example { header: "length,width,height,wall,modulus,load,deflection", rows: (0..rows).map(row).collect() }
}

const SPACE: &str = r#"[inputs]
heat = { range = [40, 120], step = 5 }
hours = { range = [1, 12], step = 0.5 }
ligand = { levels = ["XPhos", "SPhos", "PPh3"] }

[outcomes]
yield = { goal = "maximize", range = [0, 100] }
"#;

/// The first runs of a reaction in [`SPACE`]. The tutorial has the same formula, to stand in for a laboratory.
fn reactions(generator: &mut ChaCha8Rng) -> Example {
    let row = |run: usize| {
        let heat = f64::from(40 + 5 * generator.random_range(0..17));
        let hours = f64::from(generator.random_range(2..25)) / 2.0;
        let (ligand, most) = [("XPhos", 80.0), ("SPhos", 95.0), ("PPh3", 45.0)][run % 3];
        let formed = (-((heat - 95.0) / 30.0).powi(2)).exp() * (1.0 - (-hours / 2.0).exp()) * (-hours / 60.0).exp();
        format!("{heat},{hours},{ligand},{:.1}", (most * formed + normal(generator)).max(0.0))
    };
    Example { header: "heat,hours,ligand,yield", rows: (0..10).map(row).collect() }
}

/// The name and the text of every file but the houses'.
pub fn others(seed: u64) -> [(&'static str, String); 7] {
    let generator = &mut ChaCha8Rng::seed_from_u64(seed);
    [
        ("sales.csv", sales(generator).csv()),
        ("soil.csv", soil(generator).csv()),
        ("fields.csv", fields().csv()),
        ("beams.csv", beams(generator, 80).csv()),
        ("new_beams.csv", beams(generator, 500).csv()),
        ("space.toml", SPACE.into()),
        ("results.csv", reactions(generator).csv()),
    ]
}
