//! Measures the benchmark page again, and writes its tables.
//!
//! The page says what to run. After a line `<!-- harness ARGUMENTS => TABLE … -->`, all up to `<!-- end -->` becomes that
//! command and those of its tables. `<!-- machine -->` gets the hardware and the versions in the same way.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::results::setup;
use crate::{Common, Result};

const END: &str = "<!-- end -->";
const MACHINE: &str = "<!-- machine -->";

#[derive(clap::Args)]
pub struct Args {
    /// The folder that DATA stands for in the page's commands
    #[arg(long)]
    files: PathBuf,
    #[arg(long, default_value = "docs/benchmarks.md")]
    page: PathBuf,
    /// Run only the commands that contain one of these texts. Use the machine that the page names
    #[arg(long)]
    only: Vec<String>,
}

/// The arguments and the tables that a marker names.
fn job(marker: &str) -> Option<(&str, &str)> {
    marker.strip_prefix("<!-- harness ")?.strip_suffix(" -->")?.split_once(" => ")
}

/// The page with this text between a marker and the next end.
fn filled(page: &str, marker: &str, text: &str) -> Result<String> {
    let (before, rest) = page.split_once(marker).ok_or_else(|| format!("the page lacks {marker}"))?;
    let (old, after) = rest.split_once(END).unwrap_or(("<!--", ""));
    if old.contains("<!--") {
        return Err(format!("{marker} lacks its {END}").into());
    }
    Ok(format!("{before}{marker}\n{text}\n{END}{after}"))
}

fn machine(common: &Common) -> Result<String> {
    let setup = setup(common)?;
    let text = |key: &str| setup[key].as_str().unwrap_or("unknown").trim().to_owned();
    let peers = setup["peers"].as_object().into_iter().flatten();
    let peers = Vec::from_iter(peers.map(|(name, version)| format!("{name} {}", version.as_str().unwrap_or("?"))));
    Ok(format!(
        "Measured with `--device {}` on {} cores of an {} with {:.0} GB, under {}. The peers are {}.\n",
        common.device,
        setup["threads"],
        text("cpu"),
        setup["memory_bytes"].as_f64().unwrap_or(f64::NAN) / 1e9,
        text("os"),
        peers.join(", ")
    ))
}

impl Args {
    /// Runs one suite in a process of its own, and returns its part of the page.
    fn measure(&self, common: &Common, arguments: &str, tables: &str) -> Result<String> {
        let paths = Vec::from_iter(tables.split(' ').map(|name| common.out.join(format!("{name}.md"))));
        paths.iter().filter(|path| path.exists()).try_for_each(std::fs::remove_file)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.split(' ').map(|word| word.replace("DATA", &self.files.to_string_lossy())));
        command.arg(format!("--device={}", common.device)).arg("--out").arg(&common.out);
        command.args(common.python.iter().flat_map(|python| [Path::new("--python"), python]));
        if !command.status()?.success() {
            return Err(format!("`harness {arguments}` failed").into());
        }
        let tables = paths.iter().map(std::fs::read_to_string).collect::<std::io::Result<Vec<_>>>()?;
        Ok(format!("```sh\nharness {arguments}\n```\n\n{}", tables.join("\n")))
    }

    pub fn run(&self, common: &Common) -> Result {
        common.python.as_ref().ok_or("the page has the peers' figures too; give --python")?;
        // The page is read afresh for each table, so that its prose can be edited meanwhile.
        let fill = |marker: &str, text: &str| -> Result {
            Ok(std::fs::write(&self.page, filled(&std::fs::read_to_string(&self.page)?, marker, text)?)?)
        };
        fill(MACHINE, &machine(common)?)?;
        let mut failures = Vec::new();
        for marker in std::fs::read_to_string(&self.page)?.lines() {
            let Some((arguments, tables)) = job(marker) else { continue };
            if self.only.is_empty() || self.only.iter().any(|text| arguments.contains(text)) {
                // A table that cannot be measured goes, so that no stale figure stays.
                let text = self.measure(common, arguments, tables).map_err(|error| failures.push(error.to_string()));
                fill(marker, &text.unwrap_or_default())?;
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(failures.join("; ").into()) }
    }
}

#[test]
fn a_table_replaces_only_its_own_part() {
    let marker = "<!-- harness small --rows 9 => small -->";
    assert_eq!(job(marker), Some(("small --rows 9", "small")));
    let page = format!("a\n{marker}\nold\n{END}\nb\n{MACHINE}\nkept\n{END}\n");
    assert_eq!(filled(&page, marker, "new").unwrap(), page.replace("old", "new"));
    assert!(filled(&page.replacen(END, "", 1), marker, "new").is_err());
}

#[test]
fn every_command_of_the_page_is_valid() {
    let jobs = Vec::from_iter(include_str!("../../docs/benchmarks.md").lines().filter_map(job));
    assert!(jobs.len() > 10);
    for (arguments, _) in jobs {
        let parsed = <crate::Cli as clap::Parser>::try_parse_from(["harness"].into_iter().chain(arguments.split(' ')));
        assert!(parsed.is_ok(), "{arguments}");
    }
}
