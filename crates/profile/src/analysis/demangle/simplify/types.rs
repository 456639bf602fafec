//! The grammar's `<type>`.

use super::{Candidate, Name, Reader};

impl Reader<'_> {
    pub(super) fn r#type(&mut self) -> Option<String> {
        self.deeper(Self::type_as_candidate)?.mangled()
    }

    pub(super) fn type_as_candidate(&mut self) -> Option<Candidate> {
        let candidate = match self.rest.as_bytes() {
            [b'a'..=b'q' | b's' | b't' | b'v'..=b'z', ..] => return self.builtin(1),
            [b'D', b'a' | b'c' | b'd'..=b'f' | b'h' | b'i' | b'n' | b's' | b'u', ..] => {
                return self.builtin(2);
            }
            [b'D', b'F' | b'B' | b'U', b'0'..=b'9', ..] => {
                return self.builtin(self.rest.find(['_', 'x', 'b'])? + 1);
            }
            [b'D', b'k' | b'K', ..] => {
                let plain = if self.take(2)? == "Dk" { "Da" } else { "Dc" };
                return self.name().map(|_| Candidate::Type(plain.to_owned()));
            }
            [b'T', b's' | b'u' | b'e', ..] => self.take(2).and_then(|_| self.class())?,
            [b'T', ..] | [b'D', b't' | b'T', ..] => {
                let text = self.dependent_type()?;
                if self.peek() != b'I' || self.is_in_conversion {
                    return Some(Candidate::Type(text));
                }
                Candidate::Type(text + &self.template_arguments()?)
            }
            [b'S', b't', ..] | [b'0'..=b'9' | b'N' | b'Z' | b'W' | b'L', ..] => self.class()?,
            [b'U', b'l' | b't', ..] => self.class()?,
            [b'S', ..] => match self.substitution()? {
                Candidate::Module => self.class()?,
                known if self.peek() != b'I' => return Some(known),
                Candidate::Name(name) => Candidate::Name(self.with_arguments(name)?),
                Candidate::Type(text) => Candidate::Type(text + &self.template_arguments()?),
            },
            // Such as clang's `__decay(T)`.
            [b'u', ..] => {
                let name = self.take(1).and_then(|_| self.source_name())?;
                Candidate::Name(self.with_arguments(Name::of(name))?)
            }
            _ => Candidate::Type(self.compound_type()?),
        };
        self.remember(candidate.clone());
        Some(candidate)
    }

    fn builtin(&mut self, length: usize) -> Option<Candidate> {
        Some(Candidate::Type(self.take(length)?.to_owned()))
    }

    fn class(&mut self) -> Option<Candidate> {
        self.name().map(Candidate::Name)
    }

    /// A template parameter or a `decltype`.
    pub(super) fn dependent_type(&mut self) -> Option<String> {
        let text = match self.eat_any(&["Dt", "DT"]) {
            Some(start) => format!("{start}{}", self.list(Self::expression, "E")?),
            None => self.template_parameter()?,
        };
        self.remember(Candidate::Type(text.clone()));
        Some(text)
    }

    /// Without the level that `TL` gives it.
    pub(super) fn template_parameter(&mut self) -> Option<String> {
        if self.eat("TL") {
            self.take_through('_')?;
        } else {
            self.eat_any(&["T"])?;
        }
        let index = self.take_while(|it| it.is_ascii_digit());
        self.eat("_").then(|| format!("T{index}_"))
    }

    fn compound_type(&mut self) -> Option<String> {
        let qualifiers = self.take_while(|it| "rVK".contains(it));
        if let [b'F', ..] | [b'D', b'o' | b'O' | b'w' | b'x', ..] = self.rest.as_bytes() {
            return Some(format!("{qualifiers}{}", self.function_type()?));
        }
        let start = match qualifiers {
            "" => match self.eat_any(&["P", "R", "O", "C", "G", "Dp", "M", "U", "A", "Dv"])? {
                "M" => format!("M{}", self.r#type()?),
                "U" => format!("U{}{}", self.source_name()?, self.template_arguments()?),
                start @ ("A" | "Dv") => match self.peek() {
                    b'0'..=b'9' | b'_' => format!("{start}{}", self.take_through('_')?),
                    _ => format!("{start}{}", self.list(Self::expression, "_")?),
                },
                start => start.to_owned(),
            },
            _ => qualifiers.to_owned(),
        };
        Some(start + &self.r#type()?)
    }

    fn function_type(&mut self) -> Option<String> {
        let mut text = match self.eat_any(&["Do", "DO", "Dw"]) {
            Some("DO") => format!("DO{}", self.list(Self::expression, "E")?),
            Some("Dw") => format!("Dw{}", self.list(Self::r#type, "E")?),
            other => other.unwrap_or_default().to_owned(),
        };
        text += self.eat_any(&["DxFY", "DxF", "FY", "F"])?;
        loop {
            if let Some(end) = self.eat_any(&["E", "RE", "OE"]) {
                return Some(text + end);
            }
            text += &self.r#type()?;
        }
    }
}
