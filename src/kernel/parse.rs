//! The text of a kernel.
//!
//! ```text
//! sum      = product { "+" product }
//! product  = atom { "*" atom }
//! atom     = "(" sum ")" | NAME [ "(" argument { "," argument } ")" ]
//! argument = COLUMN [ ".." COLUMN ] | KEY "=" ( value | "[" value { "," value } "]" )
//! value    = "auto" | NUMBER [ ":" NUMBER ]
//! ```

use super::expression::{Span, TABULAR, is_plain};
use super::structure::MOST_LEAVES;
use super::{Angle, Family, Leaf, Node, Profile, Setting, Trend, Warping};
use crate::calendar::{MONTH, YEAR};
use crate::error::{Error, Result, invalid};
use crate::text::{label, printable};

/// Each unit of time, as so many days over so many.
const UNITS: [(&str, f64, f64); 7] = [
    ("min", 1.0, 1440.0),
    ("s", 1.0, 86_400.0),
    ("h", 1.0, 24.0),
    ("d", 1.0, 1.0),
    ("w", 7.0, 1.0),
    ("mo", MONTH, 1.0),
    ("y", YEAR, 1.0),
];
const MOST_DEPTH: usize = 32;
const MOST_COUNT: usize = 32;
/// Far more than a model takes. Parsing stops here, since its time grows with the square of their number.
const MOST_PARSED_LEAVES: usize = 256;
/// Characters that a message shows on each side of a mistake.
const CONTEXT: usize = 60;

pub(crate) fn parse(text: &str) -> Result<Node> {
    let mut parser = Parser { text, rest: text.trim_start(), leaves: 0 };
    let node = parser.sum(0)?;
    if parser.rest.is_empty() {
        return Ok(node);
    }
    let reason = if parser.rest.starts_with(')') { "this bracket was never opened" } else { "join kernels by + or *" };
    Err(parser.mistake(parser.rest, reason))
}

/// A trend, and the columns in brackets after it, as in `linear(height, slope)`.
pub(crate) fn parse_trend(text: &str) -> Result<(Trend, Vec<String>)> {
    let Some((name, rest)) = text.split_once('(') else { return Ok((text.trim().parse()?, Vec::new())) };
    let mut parser = Parser { text, rest: rest.trim_start(), leaves: 0 };
    let mistake = || {
        invalid!(
            "a trend on chosen columns is written as linear(A, B), with any odd name in backticks, and not as '{}'",
            label(text, 60)
        )
    };
    let mut columns = Vec::new();
    while columns.is_empty() || parser.eat(",") {
        columns.push(parser.name().map_err(|_| mistake())?);
    }
    if parser.eat(")") && parser.rest.is_empty() { Ok((name.trim().parse()?, columns)) } else { Err(mistake()) }
}

struct Parser<'a> {
    text: &'a str,
    /// It never starts with a space.
    rest: &'a str,
    leaves: usize,
}

impl<'a> Parser<'a> {
    /// An error that points at the start of `from`, which is a tail of the text.
    fn mistake(&self, from: &str, reason: &str) -> Error {
        let at = self.text[..self.text.len() - from.len()].chars().count();
        let shown: String = self.text.chars().skip(at.saturating_sub(CONTEXT)).take(2 * CONTEXT).collect();
        invalid!(
            "the kernel has a mistake at character {}: {}\n  {}\n  {}^",
            at + 1,
            printable(reason),
            printable(&shown),
            " ".repeat(at.min(CONTEXT))
        )
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign) && !self.take(sign.len()).is_empty()
    }

    fn expect(&mut self, sign: &str, reason: &str) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.mistake(self.rest, reason)) }
    }

    fn word(&mut self) -> &'a str {
        let word = &self.rest[..self.rest.find(|c| !is_plain(c)).unwrap_or(self.rest.len())];
        self.take(word.find("..").unwrap_or(word.len()))
    }

    fn sum(&mut self, depth: usize) -> Result<Node> {
        let mut node = self.product(depth)?;
        while self.eat("+") {
            node = node.plus(self.product(depth)?);
        }
        Ok(node)
    }

    fn product(&mut self, depth: usize) -> Result<Node> {
        let mut node = self.atom(depth)?;
        while self.eat("*") {
            node = node.times(self.atom(depth)?);
        }
        Ok(node)
    }

    fn atom(&mut self, depth: usize) -> Result<Node> {
        if depth > MOST_DEPTH {
            return Err(self.mistake(self.rest, "there are too many brackets; write it more simply"));
        }
        if self.eat("(") {
            let node = self.sum(depth + 1)?;
            self.expect(")", "a bracket is still open; close it, or go on with + or *")?;
            return Ok(node);
        }
        self.leaves += 1;
        if self.leaves > MOST_PARSED_LEAVES {
            return Err(self.mistake(self.rest, &format!("there are too many leaves; use at most {MOST_LEAVES}")));
        }
        let start = self.rest;
        let name = self.word();
        let is_tabular = name.eq_ignore_ascii_case(TABULAR);
        let mut leaf =
            Leaf::new(if is_tabular { Family::Stationary(Profile::Matern32) } else { self.family(start, name)? });
        if self.eat("(") {
            let mut keys = Vec::new();
            while !self.eat(")") {
                self.argument(&mut leaf, &mut keys)?;
                if !self.rest.starts_with(')') {
                    self.expect(
                        ",",
                        "a comma or a closing bracket belongs here; a name with odd characters goes in backticks",
                    )?;
                }
            }
        }
        if !is_tabular {
            return Ok(Node::Leaf(leaf));
        }
        let node = Node::tabular(&leaf.columns);
        if leaf != (Leaf { columns: leaf.columns.clone(), ..Leaf::new(leaf.family) }) {
            let leaves = Vec::from_iter(node.leaves().iter().map(ToString::to_string)).join(" + ");
            return Err(
                self.mistake(start, &format!("tabular takes columns alone; give values to the leaves of {leaves}"))
            );
        }
        Ok(node)
    }

    fn family(&self, start: &str, name: &str) -> Result<Family> {
        Family::all().find(|family| family.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Family::all().map(Family::name).chain([TABULAR]).collect::<Vec<_>>().join(", ");
            let reason = match name {
                "" => format!("a kernel's name belongs here; choose from {names}"),
                "auto" => "auto chooses the whole kernel, so it stands alone".into(),
                _ if name.parse::<f64>().is_ok() => "a number is no kernel; write a factor as variance=NUMBER".into(),
                _ => format!("there is no kernel '{}'; choose from {names}, or auto", label(name, 40)),
            };
            self.mistake(start, &reason)
        })
    }

    /// In backticks, two of them stand for one.
    fn name(&mut self) -> Result<String> {
        let start = self.rest;
        if !start.starts_with('`') {
            let reason = "a column's name or KEY=VALUE belongs here; a name with odd characters goes in backticks";
            let word = self.word();
            return if word.is_empty() { Err(self.mistake(start, reason)) } else { Ok(word.into()) };
        }
        let mut end = 0;
        while start[end..].starts_with('`') {
            end +=
                2 + start[end + 1..].find('`').ok_or_else(|| self.mistake(start, "this backtick is never closed"))?;
        }
        Ok(self.take(end)[1..end - 1].replace("``", "`"))
    }

    fn argument(&mut self, leaf: &mut Leaf, keys: &mut Vec<String>) -> Result<()> {
        let start = self.rest;
        let name = self.name()?;
        if !self.eat("=") {
            if !keys.is_empty() {
                return Err(self.mistake(start, "columns come before keys; write several values as [A, B]"));
            }
            let last = if self.eat("..") { Some(self.name()?) } else { None };
            leaf.columns.push(Span { first: name, last });
            return Ok(());
        }
        let known = leaf.family.keys();
        if !known.contains(&&*name) {
            let reason = format!("{} has no '{}'; it takes {}", leaf.family.name(), label(&name, 40), known.join(", "));
            return Err(self.mistake(start, &reason));
        }
        if keys.contains(&name) {
            return Err(self.mistake(start, &format!("the {name} has been given already; give it once")));
        }
        if name == "lengthscale" && self.eat("shared") {
            leaf.shares_lengthscale = true;
            keys.push(name);
            return Ok(());
        }
        if name == "angle" {
            leaf.angle = self.angle()?;
            keys.push(name);
            return Ok(());
        }
        if ["warp", "directions", "loadings", "rank", "weights", "diagonal", "level", "multiples"].contains(&&*name) {
            self.count_or_list(leaf, &name)?;
            keys.push(name);
            return Ok(());
        }
        let list = self.rest;
        let may_be_time = name == "period" || (name == "lengthscale" && leaf.family != Family::Periodic);
        let mut values = Vec::new();
        let is_list = self.eat("[");
        while values.is_empty() || (is_list && self.eat(",")) {
            values.push(self.value(&name, may_be_time.then_some(&mut leaf.timed))?);
        }
        if is_list {
            self.expect("]", "a comma or a closing ] belongs here")?;
        }
        match (&*name, &values[..]) {
            ("lengthscale", _) => leaf.lengthscales = values,
            ("period", [one]) => {
                let in_months = list[..list.len() - self.rest.len()].contains("mo");
                leaf.is_monthly = in_months && leaf.family == Family::Periodic && one.fixed().is_some();
                leaf.period = one.clone();
            }
            ("quality", [one]) => leaf.quality = one.clone(),
            ("shape", [one]) => leaf.shape = one.clone(),
            (_, [one]) => leaf.variance = one.clone(),
            _ => return Err(self.mistake(list, &format!("there is one {name} for all columns; give one value"))),
        }
        keys.push(name);
        Ok(())
    }

    fn angle(&mut self) -> Result<Angle> {
        let start = self.rest;
        if self.eat("shared") {
            return Ok(Angle::Shared);
        }
        if self.eat("auto") {
            return Ok(Angle::Own(Setting::Free));
        }
        let low = self.number(&mut None)?;
        let high = if self.eat(":") { self.number(&mut None)? } else { low };
        let setting = Setting::Within(low, high);
        setting.validate_angle().map_err(|error| self.mistake(start, &error.to_string()))?;
        Ok(Angle::Own(setting))
    }

    /// The value of a key that is a whole number, or a list that is fixed as a whole.
    fn count_or_list(&mut self, leaf: &mut Leaf, key: &str) -> Result<()> {
        let start = self.rest;
        match key {
            "directions" | "rank" | "level" => {
                let count = self.word().parse().ok().filter(|&count| count <= MOST_COUNT);
                let reason = format!("a whole number of up to {MOST_COUNT} belongs here");
                let count = count.ok_or_else(|| self.mistake(start, &reason))?;
                match key {
                    "directions" => leaf.directions = count,
                    "rank" => leaf.rank = Some(count),
                    _ => leaf.level = Some(count),
                }
            }
            "warp" if self.eat("shared") => leaf.warping = Warping::Shared,
            "warp" if self.eat("auto") => leaf.warping = Warping::Own,
            _ => {
                self.expect("[", "a list of numbers in [ ] belongs here; a warp may also be auto or shared")?;
                let mut values = Vec::new();
                while values.is_empty() || self.eat(",") {
                    values.push(self.number(&mut None)?);
                }
                self.expect("]", "a comma or a closing ] belongs here")?;
                if values.iter().any(|&value| {
                    value.is_nan() || value.abs() > 1e100 || (["warp", "diagonal"].contains(&key) && value < 1e-100)
                }) {
                    return Err(
                        self.mistake(start, "these must be finite, and a warp's or a diagonal's must be positive")
                    );
                }
                match key {
                    "warp" => (leaf.warping, leaf.rises) = (Warping::Own, values),
                    "weights" => leaf.weights = values,
                    "diagonal" => leaf.diagonal = values,
                    "multiples" => leaf.multiples = values,
                    _ => leaf.loadings = values,
                }
            }
        }
        Ok(())
    }

    /// `timed` is `Some` where a unit of time is allowed, and is set to true if one is used.
    fn value(&mut self, key: &str, mut timed: Option<&mut bool>) -> Result<Setting> {
        let start = self.rest;
        if self.eat("auto") {
            return Ok(Setting::Free);
        }
        let low = self.number(&mut timed)?;
        let high = if self.eat(":") { self.number(&mut timed)? } else { low };
        let setting = Setting::within(low..=high);
        setting.validate_positive(key).map_err(|error| self.mistake(start, &error.to_string()))?;
        Ok(setting)
    }

    fn number(&mut self, timed: &mut Option<&mut bool>) -> Result<f64> {
        let start = self.rest;
        let text = self.take(start.find([',', ':', ')', ']']).unwrap_or(start.len())).trim_end();
        if let Ok(value) = text.parse() {
            return Ok(value);
        }
        let in_days = |&(unit, days, count): &(&str, f64, f64)| {
            text.strip_suffix(unit)?.trim_end().parse().ok().map(|value: f64| value * days / count)
        };
        match (UNITS.iter().find_map(in_days), timed) {
            (Some(days), Some(timed)) => {
                **timed = true;
                Ok(days)
            }
            (None, Some(_)) => {
                Err(self.mistake(start, "a number belongs here; on dates it may end in s, min, h, d, w, mo or y"))
            }
            (_, None) => Err(self.mistake(start, "a number with no unit belongs here")),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn a_mistake_is_pointed_at() {
        // The bar marks where.
        for (text, reason) in [
            ("rbf + |", "name belongs"),
            ("rbf + |mattern32(x)", "no kernel 'mattern32'"),
            ("rbf(x) |periodic(x)", "+ or *"),
            ("(rbf + rq|", "still open"),
            ("rbf|)", "never opened"),
            ("rbf(é |b)", "backticks"),
            ("rbf(|`a b)", "never closed"),
            ("rbf(x, |period=1)", "rbf has no 'period'"),
            ("rbf(variance=1, |variance=2)", "already"),
            ("rbf(lengthscale=1,|5)", "before keys"),
            ("rbf(lengthscale=|-1)", "positive"),
            ("rbf(lengthscale=|3:2)", "reversed"),
            ("rbf(variance=|[1, 2])", "one value"),
            ("rbf(variance=|1d)", "no unit"),
            ("periodic(period=|1m)", "min, h"),
            ("rbf(angle=|400)", "degrees"),
            ("|2 * rbf", "variance="),
        ] {
            let message = parse(&text.replace('|', "")).unwrap_err().to_string();
            let caret = format!("\n  {}^", " ".repeat(text.chars().position(|c| c == '|').unwrap()));
            assert!(message.contains(reason) && message.ends_with(&caret), "{text}: {message}");
        }
    }

    #[test]
    fn units_of_time_are_days() {
        for (text, days) in [("12h", 0.5), ("2w", 14.0), ("1y", 365.25), ("90 min", 0.0625), ("1e1d", 10.0)] {
            let node = parse(&format!("periodic(t, period={text})")).unwrap();
            assert_eq!(node.leaves()[0].period, Setting::at(days));
        }
    }

    #[test]
    fn whatever_parses_is_written_as_text_that_parses_to_the_same() {
        let whole = "(rbf(a.b, `c ``d`..e, lengthscale=[1e-7, auto, 2:inf]) + rq(shape=0:3)) * periodic(`é.`, period=0.1) + linear";
        assert_eq!(parse(whole).unwrap().to_string(), whole);
        let generator = &mut crate::random::Stream::Check.generator(0, 0);
        let mut parsed = 0;
        for _ in 0..5000 {
            let mut chars: Vec<char> = whole.chars().collect();
            for _ in 0..2 {
                let [to, from] = [(); 2].map(|()| generator.random_range(0..chars.len()));
                chars[to] = chars[from];
            }
            if let Ok(node) = parse(&String::from_iter(chars)) {
                assert_eq!(parse(&node.to_string()).unwrap(), node);
                parsed += 1;
            }
        }
        assert!(parsed > 50, "{parsed}");
    }
}
