//! What `predict` and `sample` share: one output row for each row of a query file.

use std::path::PathBuf;

use dualgp::ndarray::Array2;
use dualgp::{Posterior, Result};

use crate::input::{Queries, ReadArgs};
use crate::options::ModelArgs;
use crate::output::{Output, number};

#[derive(clap::Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The rows to evaluate. Columns are matched by name. - is standard input
    query: PathBuf,
    /// Write here, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Query columns to copy through
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,
}

impl QueryArgs {
    /// Streams the query through `compute`, which gives a column for each of `names`.
    pub fn tabulate(
        &self,
        model: &Posterior,
        read: &ReadArgs,
        names: &[String],
        compute: impl Fn(&Array2<f64>) -> Result<Array2<f64>>,
    ) -> Result<()> {
        let mut queries = Queries::open(&self.query, read, model)?;
        let kept: Vec<usize> = self.keep.iter().map(|name| queries.source.column(name)).collect::<Result<_>>()?;
        let mut header: Vec<String> = kept.iter().map(|&at| queries.source.names[at].clone()).collect();
        if let Some(name) = header.iter().find(|name| names.contains(name)) {
            refuse!("the kept column '{name}' has the name of a result; rename it in the query");
        }
        header.extend_from_slice(names);
        // The header waits for the first results, so that an early error leaves no output at all.
        let mut output = Output::open(self.output.as_deref(), &[&self.query, &self.model.path])?;
        let mut header = Some(header);
        while let Some(chunk) = queries.next(names.len())? {
            let results = compute(&chunk.x)?;
            let mut results = results.rows().into_iter();
            let row = |(record, complete): &(_, bool)| {
                let values = complete
                    .then(|| results.next())
                    .flatten()
                    .map_or_else(|| vec![String::new(); names.len()], |row| row.iter().copied().map(number).collect());
                kept.iter().map(|&at| queries.source.passed(record, at)).chain(values).collect()
            };
            output.rows(header.take().into_iter().chain(chunk.records.iter().map(row)))?;
        }
        output.rows(header)?;
        output.finish()
    }
}
