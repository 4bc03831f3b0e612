//! The cells of a header row.

/// Whether this is what a program calls the row index that it saves.
pub fn is_index(name: &str) -> bool {
    name.is_empty() || name == "Unnamed: 0" || name.starts_with("__index_level_")
}

/// A header cell as a name. NumPy's `savetxt` starts a header with `# `.
pub fn clean(cell: &str) -> String {
    let cell = crate::table::cell::plain(cell);
    let cell = cell.strip_prefix("# ").unwrap_or(cell);
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim().into()
}
