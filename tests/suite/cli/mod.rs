//! The command line, run as a user runs it.

mod campaigns;
mod commands;
#[cfg(feature = "mpi")]
mod distributed;
#[cfg(target_os = "linux")]
mod durability;
mod files;
mod forecasts;
mod formats;
mod grids;
mod kernels;
mod maps;
mod outputs;
mod raw;
mod tables;
mod targets;

use std::process::{Command, Output, Stdio};

use dualgp::ndarray::{ArrayRef1, ArrayRef2};

const BINARY: &str = env!("CARGO_BIN_EXE_dualgp");
/// The options and rows of `oracle::base`.
const BASE: &str = "--kernel rbf --lengthscale 1 --signal-variance 1 --noise-variance 0.01 --prior-mean 0 --samples 2";
const BASE_ROWS: &str = "x,y\n0,1\n1,2\n2,0\n";

/// A folder to work in.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    /// Writes columns x0, x1, … and y.
    fn table(&self, name: &str, x: &ArrayRef2<f64>, y: &ArrayRef1<f64>) -> &Self {
        let header: String = (0..x.ncols()).map(|k| format!("x{k},")).collect();
        let rows: String = x
            .rows()
            .into_iter()
            .zip(y)
            .map(|(x, y)| format!("{}{y}\n", x.iter().map(|x| format!("{x},")).collect::<String>()))
            .collect();
        self.write(name, format!("{header}y\n{rows}"))
    }

    /// Arguments are separated by spaces, and ~ stands for a space within one.
    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(line.split(' ').map(|word| word.replace('~', " ")))
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
    }

    fn run(&self, line: &str) -> Output {
        self.command(BINARY, line).output().unwrap()
    }

    /// Standard output of a command that must succeed.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        succeeded(self.run(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, phrases: &[&str]) {
        failed(&self.run(line), code, phrases);
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn failed(output: &Output, code: i32, phrases: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && phrases.iter().all(|phrase| message.contains(phrase)),
        "{}, wanted {phrases:?}: {message}",
        output.status
    );
}

/// One column of a printed table.
#[track_caller]
fn column(table: &str, name: &str) -> Vec<f64> {
    let at = table.lines().next().unwrap().split(',').position(|heading| heading == name).unwrap();
    table.lines().skip(1).map(|line| line.split(',').nth(at).unwrap().parse().unwrap()).collect()
}

/// A version 1 .npy file.
fn npy(kind: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{:117}\n",
        format!(
            "{{'descr': '{kind}', 'fortran_order': {}, 'shape': ({shape}), }}",
            if fortran { "True" } else { "False" }
        )
    );
    [&b"\x93NUMPY\x01\x00\x76\x00"[..], header.as_bytes(), data].concat()
}
