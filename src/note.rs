//! Options named in messages, spelled for the front end in use: Rust, Python or the command line.

use std::fmt;
use std::sync::{PoisonError, RwLock};

/// How the library is being called. A process has one at a time.
#[derive(Clone, Copy)]
pub enum FrontEnd {
    /// Setters, such as `with_drop_missing(true)`.
    Rust,
    /// Keywords, such as `drop_missing=True`.
    Python,
    /// Flags, such as `--drop-missing`.
    CommandLine,
}

static FRONT_END: RwLock<FrontEnd> = RwLock::new(FrontEnd::Rust);

impl FrontEnd {
    /// Makes all later messages spell options for this front end.
    pub fn enter(self) {
        *FRONT_END.write().unwrap_or_else(PoisonError::into_inner) = self;
    }
}

/// An option in a message. Its name is in snake case.
#[derive(Clone, Copy)]
pub(crate) enum Note<'a> {
    /// The option itself, with no value.
    Name(&'static str),
    /// A boolean option that is set to true.
    Switch(&'static str),
    /// An option set to an enum variant, given in its command-line spelling. The enum has the option's name.
    Choice(&'static str, &'a str),
    /// An option set to this text.
    Text(&'static str, &'a str),
    /// A list option that holds this one item.
    Item(&'static str, &'a str),
    /// The kernel with this expression.
    Kernel(&'a str),
    /// The trend with this text, which may have columns.
    Trend(&'a str),
    /// The command, function or type that forecasts.
    Forecast,
}

fn camel_case(name: &str) -> String {
    name.split(['-', '_']).map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

impl fmt::Display for Note<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use FrontEnd::{CommandLine, Python, Rust};
        let front_end = *FRONT_END.read().unwrap_or_else(PoisonError::into_inner);
        match (front_end, *self) {
            (CommandLine, Self::Name(name) | Self::Switch(name)) => write!(f, "--{}", name.replace('_', "-")),
            (CommandLine, Self::Choice(name, value) | Self::Text(name, value) | Self::Item(name, value)) => {
                write!(f, "--{} {value}", name.replace('_', "-"))
            }
            (CommandLine, Self::Kernel(text)) if text.chars().all(char::is_alphanumeric) => {
                write!(f, "--kernel {text}")
            }
            (CommandLine, Self::Kernel(text)) => write!(f, "--kernel '{}'", text.replace('\'', r"'\''")),
            (_, Self::Trend(text)) if !text.contains('(') => Self::Choice("trend", text).fmt(f),
            (CommandLine, Self::Trend(text)) => write!(f, "--trend '{}'", text.replace('\'', r"'\''")),
            (Python, Self::Trend(text)) => Self::Text("trend", text).fmt(f),
            (Rust, Self::Trend(text)) => write!(f, "the trend {text}"),
            (Python, Self::Name("samples")) => f.write_str("`n_samples`"),
            (CommandLine, Self::Forecast) => f.write_str("`dualgp forecast`"),
            (Python, Self::Forecast) => f.write_str("`dualgp.forecast`"),
            (Rust, Self::Forecast) => f.write_str("`Forecaster`"),
            (Python, Self::Kernel(text)) => write!(f, "`kernel={text:?}`"),
            (Rust, Self::Kernel(text)) => write!(f, "`Gp::new({text:?}.parse()?)`"),
            (Rust, Self::Choice("extra_noise_variance", _)) => f.write_str("`with_extra_noise_variance_bounds`"),
            (Python, Self::Name(name)) => write!(f, "`{name}`"),
            (Python, Self::Switch(name)) => write!(f, "`{name}=True`"),
            // scikit-learn reserves `transform` for a method.
            (Python, Self::Choice("transform", value)) => write!(f, "`target_transform={value:?}`"),
            (Python, Self::Choice(name, value) | Self::Text(name, value)) => write!(f, "`{name}={value:?}`"),
            (Python, Self::Item(name, item)) => write!(f, "`{name}=[{item:?}]`"),
            (Rust, Self::Name(name)) => write!(f, "`with_{name}`"),
            (Rust, Self::Switch(name)) => write!(f, "`with_{name}(true)`"),
            (Rust, Self::Choice(name, value)) => {
                write!(f, "`with_{name}({}::{})`", camel_case(name), camel_case(value))
            }
            (Rust, Self::Text(name, value)) => write!(f, "`with_{name}({value:?})`"),
            (Rust, Self::Item(name, item)) => write!(f, "`with_{name}([{item:?}])`"),
        }
    }
}
