//! Opening a campaign from files, for the command line and Python.

use std::path::Path;

use super::append::decode;
use super::input::{ReadArgs, Written, read_table};
use crate::campaign::Spec;
use crate::error::{invalid, refuse};
use crate::{Campaign, Error, Result, Table};

/// Where the definition of a space comes from.
pub enum SpaceSource<'a> {
    /// A TOML file.
    File(&'a Path),
    /// The same content as JSON.
    Json(&'a str),
}

/// Opens a campaign with no rows. A candidates file that the space names is relative to the space file. A table of
/// `candidates` overrides that file.
pub fn open(space: &SpaceSource<'_>, candidates: Option<&Table<'_>>) -> Result<Campaign> {
    let place = |error| match (space, error) {
        (SpaceSource::File(path), Error::InvalidInput(reason)) => {
            invalid!("{}: {reason}", path.display())
        }
        (_, error) => error,
    };
    let (spec, folder): (Spec, _) = match *space {
        SpaceSource::File(path) => {
            let text = decode(&std::fs::read(path).map_err(Error::io(path))?, path)?;
            (Spec::from_toml(&text).map_err(place)?, path.parent())
        }
        SpaceSource::Json(text) => match serde_json::from_str(text) {
            Ok(spec) => (spec, None),
            Err(error) => refuse!("the space cannot be read: {error}"),
        },
    };
    let table = match (candidates, &spec.candidates) {
        (Some(table), _) => Some(table.titled("the candidates")?),
        (None, Some(file)) => {
            let expected: Vec<(&str, bool)> = spec.input_names().map(|name| (name, true)).collect();
            Some(read_table(&folder.unwrap_or(Path::new("")).join(file), &ReadArgs::default(), &expected)?.0)
        }
        (None, None) => None,
    };
    Campaign::of(&spec, table.as_ref()).map_err(place)
}

/// Reads a table of this campaign's results, with its layout.
pub(super) fn read(campaign: &Campaign, path: &Path, options: &ReadArgs) -> Result<(Table<'static>, Option<Written>)> {
    let outcomes = campaign.outcomes().iter().map(|outcome| (&*outcome.name, false));
    read_table(path, options, &campaign.inputs().chain(outcomes).collect::<Vec<_>>())
}

/// Tells a campaign the rows of a file.
pub fn tell_file(campaign: &mut Campaign, path: &Path) -> Result<()> {
    campaign.tell_titled(&read(campaign, path, &ReadArgs::default())?.0)
}

/// Tells a campaign the rows of a related campaign's file.
pub fn tell_earlier_file(campaign: &mut Campaign, path: &Path) -> Result<()> {
    campaign.tell_earlier_titled(&read(campaign, path, &ReadArgs::default())?.0)
}
