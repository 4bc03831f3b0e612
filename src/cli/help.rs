//! What `-h` shows, which is what a first use needs. `--help` has every option.

use clap::{Arg, Command};

/// The options of `fit` that `-h` keeps.
const FIRST_OF_FIT: [&str; 8] =
    ["output", "target", "auto", "features", "ignore", "categorical", "likelihood", "device"];
/// Other commands leave out the options under these headings, but for `--target`.
const LATER_HEADINGS: [&str; 3] = ["Solver", "Reading tables", "Targets"];

/// The commands with their short help.
pub fn shortened(program: Command) -> Command {
    program.mut_subcommands(|command| {
        let is_fit = command.get_name() == "fit";
        command.mut_args(|option: Arg| {
            let is_later = match option.get_long() {
                Some(name) if is_fit => !FIRST_OF_FIT.contains(&name),
                Some("target") => false,
                _ => option.get_help_heading().is_some_and(|heading| LATER_HEADINGS.contains(&heading)),
            };
            option.hide_short_help(is_later)
        })
    })
}
