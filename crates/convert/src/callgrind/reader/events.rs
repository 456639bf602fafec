//! The columns of costs, and the events that are computed from them.

use super::{Fault, number};

/// Callgrind has 21 with all of its options.
pub const MOST: usize = 128;

/// Also the most terms that one has.
pub const MOST_INHERITED: usize = 32;

/// An inherited event, with the factor and event of each of its terms.
type Formula<E> = (E, Vec<(u64, E)>);

/// Events are known by their index in `names`, which holds those of all parts.
#[derive(Default)]
pub struct Events {
    pub names: Vec<String>,
    /// Those of the current part.
    pub columns: Vec<usize>,
    formulas: Vec<Formula<String>>,
    /// The same by index. The order of the header's lines is free, so they wait for the first costs.
    sums: Option<Vec<Formula<usize>>>,
    /// Costs have no sign, so an event's negative ones go to another event. These are the two.
    pub negated: Vec<(usize, usize)>,
    /// The latest line's cost of each event.
    values: Vec<i128>,
}

impl Events {
    /// For `events: Ir Dr`.
    pub fn set_columns(&mut self, names: &str) -> Result<(), Fault> {
        let columns = names.split_ascii_whitespace().map(|name| self.index(name));
        self.columns = columns.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// For `event: Sum = Ir + 10 * Dr`.
    pub fn inherit(&mut self, name: &str, formula: &str) -> Result<(), Fault> {
        let term = |text: &str| {
            let text = text.trim();
            let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |rest| (rest, 16));
            let name = digits.trim_start_matches(|c: char| c.is_digit(radix));
            let factor = &text[..text.len() - name.len()];
            let factor = if factor.is_empty() { 1 } else { number(factor)? };
            Ok((factor, name.trim_start_matches([' ', '\t', '*']).to_owned()))
        };
        let terms: Vec<_> = formula.split('+').map(term).collect::<Result<_, _>>()?;
        self.formulas.retain(|(known, _)| known != name);
        if self.formulas.len() >= MOST_INHERITED || terms.len() > MOST_INHERITED {
            return Err(Fault::TooManyEvents);
        }
        self.formulas.push((name.to_owned(), terms));
        self.sums = None;
        Ok(())
    }

    /// The first column of a `summary:` or `totals:`, with its event.
    pub fn read_total<'t>(
        &mut self,
        words: impl Iterator<Item = &'t str>,
    ) -> Result<(usize, i128), Fault> {
        self.read_values(words)?;
        Ok((self.columns[0], self.values[self.columns[0]]))
    }

    /// Fills `weights` with the cost of each event.
    pub fn read<'t>(
        &mut self,
        words: impl Iterator<Item = &'t str>,
        weights: &mut Vec<u64>,
    ) -> Result<(), Fault> {
        self.read_values(words)?;
        weights.clear();
        weights.resize(self.names.len(), 0);
        for event in 0..self.values.len() {
            let value = self.values[event];
            if value != 0 {
                let event = if value < 0 { self.negative_of(event)? } else { event };
                weights.resize(self.names.len(), 0);
                weights[event] = value.unsigned_abs().try_into().unwrap_or(u64::MAX);
            }
        }
        Ok(())
    }

    fn negative_of(&mut self, event: usize) -> Result<usize, Fault> {
        if let Some(&(_, negative)) = self.negated.iter().find(|(known, _)| *known == event) {
            return Ok(negative);
        }
        let negative = self.index(&format!("{}Negative", self.names[event]))?;
        self.negated.push((event, negative));
        Ok(negative)
    }

    fn read_values<'t>(&mut self, words: impl Iterator<Item = &'t str>) -> Result<(), Fault> {
        if self.columns.is_empty() {
            return Err(Fault::Missing("events:"));
        }
        if self.sums.is_none() {
            self.sums = Some(self.resolve()?);
        }
        let values = &mut self.values;
        values.clear();
        values.resize(self.names.len(), 0);
        for (column, word) in words.enumerate() {
            let &event = self.columns.get(column).ok_or(Fault::TooManyCosts)?;
            values[event] = match word.strip_prefix('-') {
                // Cachegrind's own grammar has a dot for 0.
                None if word == "." => 0,
                None => number(word)?.into(),
                Some(rest) => {
                    -i128::from(number(rest).map_err(|_| Fault::Number(Fault::quote(word)))?)
                }
            };
        }
        for (event, terms) in self.sums.iter().flatten() {
            let terms =
                terms.iter().map(|&(factor, term)| values[term].saturating_mul(factor.into()));
            values[*event] = terms.fold(0, i128::saturating_add);
        }
        Ok(())
    }

    fn resolve(&mut self) -> Result<Vec<Formula<usize>>, Fault> {
        let (mut sums, mut pending) = (Vec::new(), self.formulas.clone());
        while !pending.is_empty() {
            let is_pending = |name: &String| pending.iter().any(|(other, _)| other == name);
            let is_ready =
                |(_, terms): &Formula<String>| !terms.iter().any(|(_, term)| is_pending(term));
            let (name, terms) = pending.remove(pending.iter().position(is_ready).unwrap_or(0));
            let known = |(factor, term): (u64, String)| {
                let index = self.names.iter().position(|name| *name == term);
                Ok((factor, index.ok_or_else(|| Fault::UndefinedEvent(Fault::quote(&term)))?))
            };
            let terms = terms.into_iter().map(known).collect::<Result<_, _>>()?;
            sums.push((self.index(&name)?, terms));
        }
        Ok(sums)
    }

    fn index(&mut self, name: &str) -> Result<usize, Fault> {
        let index = self.names.iter().position(|known| known == name).unwrap_or(self.names.len());
        if index == MOST {
            return Err(Fault::TooManyEvents);
        } else if index == self.names.len() {
            self.names.push(name.to_owned());
        }
        Ok(index)
    }
}
