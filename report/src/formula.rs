//! Arithmetic on a run's figures, as `--plot` takes it.

use anyhow::{Result, anyhow, bail, ensure};
use exmex::regex::Regex;
use exmex::{Express, FlatEx};
use rustc_hash::FxHashMap;

use crate::baseline::Baseline;
use crate::quantity::Quantity;
use crate::{Row, Study};

/// In characters, with the label. It bounds how deep the parser goes.
const LONGEST_FORMULA: usize = 400;
/// Braces hold a name that has other characters, such as a hyphen.
const TOKEN: &str = r"(?x)
    (?<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][+-]?[0-9]+)? )
  | (?<name> [A-Za-z_][A-Za-z0-9_.]* )
  | \{ (?<braced> [^{}]+ ) \}
  | (?<sign> [-+*/()] )
  | \S";

pub(crate) struct Formula {
    /// What the user has called it, or else itself in words.
    pub title: String,
    expression: FlatEx<f64>,
    /// By variable of the expression.
    quantities: Vec<Quantity>,
}

impl Formula {
    /// Reads `FORMULA` or `LABEL = FORMULA`.
    pub fn parse(text: &str, study: &Study) -> Result<Self> {
        ensure!(
            text.chars().count() <= LONGEST_FORMULA,
            "a formula has at most {LONGEST_FORMULA} characters"
        );
        let (label, text) = text.rsplit_once('=').unwrap_or(("", text));
        // The evaluator has functions and constants whose names a counter could have, so it is given each name in braces.
        let mut source = Vec::new();
        let mut in_words = Vec::new();
        let mut by_name = FxHashMap::default();
        for token in Regex::new(TOKEN)?.captures_iter(text) {
            if let Some(name) = token.name("name").or(token.name("braced")) {
                source.push(format!("{{{}}}", name.as_str()));
                let quantity = Quantity::named(name.as_str(), study)?;
                in_words.push(quantity.title(study));
                by_name.insert(name.as_str(), quantity);
                continue;
            }
            if token.name("number").is_some() {
                let number: f64 = token[0].parse()?;
                ensure!(number.is_finite(), "{} is too large", &token[0]);
                source.push(number.to_string());
            } else if token.name("sign").is_some() {
                source.push(token[0].into());
            } else {
                bail!(
                    "it has `{}`; write names, numbers, + - * / and parentheses",
                    &token[0]
                );
            }
            in_words.push(token[0].replace('*', "×"));
        }
        // The evaluator's own messages are about its tokens.
        let expression = exmex::parse::<f64>(&source.join(" ")).map_err(|_| {
            anyhow!("it needs one of + - * / between each two values, and parentheses that match")
        })?;
        let names = expression.var_names().iter();
        let quantities = names.map(|name| by_name[name.as_str()].clone()).collect();
        let title = match label.trim() {
            "" => in_words.join(" ").replace("( ", "(").replace(" )", ")"),
            label => label.into(),
        };
        Ok(Self {
            title,
            expression,
            quantities,
        })
    }

    /// Whether it is `speed_up` and nothing more.
    pub fn is_speed_up(&self) -> bool {
        self.quantities == [Quantity::SpeedUp] && !self.expression.unparse().contains(' ')
    }

    pub fn uses_baseline(&self) -> bool {
        self.quantities.contains(&Quantity::SpeedUp)
    }

    pub fn leaves_out_estimates(&self) -> bool {
        self.quantities.iter().any(Quantity::leaves_out_estimates)
    }

    /// `None` if the run lacks one of its quantities, or it divides by 0.
    pub fn evaluate(&self, row: &Row, baseline: &Baseline) -> Option<f64> {
        let values = self
            .quantities
            .iter()
            .map(|quantity| quantity.of(row, baseline));
        let values: Vec<f64> = values.collect::<Option<_>>()?;
        self.expression
            .eval(&values)
            .ok()
            .filter(|value| value.is_finite())
    }
}
