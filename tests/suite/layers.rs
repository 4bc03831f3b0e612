//! Imports between the top-level modules point downward only.

use std::path::{Path, PathBuf};

/// From the bottom up. The command line is on top, and may use anything.
const LAYERS: &str = "text names report error calendar choice note limits random simd columnwise progress storage dense points kernel \
    likelihood observations hyperparameters table backend tree vecchia state_space solver condition learn model forecast acquire campaign cli";

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The first name of each path that starts with `crate::`, outside comments and a file's unit tests.
fn imports(source: &str) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_name = |path: &str| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().into();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_name).filter(|name: &String| !name.is_empty()).collect()
}

/// The imports of this module's source that are not of a lower one. A name from the crate's root counts too, since
/// that hides where it lives.
fn upward(module: &str, source: &str) -> Vec<String> {
    let layers: Vec<&str> = LAYERS.split_whitespace().collect();
    let place = layers.iter().position(|&layer| layer == module).unwrap_or_else(|| panic!("give {module} a layer"));
    imports(source).into_iter().filter(|name| module != "cli" && !layers[..=place].contains(&&**name)).collect()
}

#[test]
fn no_module_imports_from_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for path in sources(&root).iter().filter(|path| !path.ends_with("tests.rs")) {
        let top = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if !["lib", "main"].contains(&top) {
            let found = upward(top, &std::fs::read_to_string(path).unwrap());
            faults.extend(found.into_iter().map(|name| format!("{} uses crate::{name}", path.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let source =
        "use crate::{error::Result, learn::learn};\n// crate::model\nfn f(_: crate::Gp) { crate::points::g() }";
    assert_eq!(upward("solver", source), ["learn", "Gp"]);
}
