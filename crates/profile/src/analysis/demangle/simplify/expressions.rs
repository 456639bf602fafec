//! The grammar's `<expression>`.

use super::{Candidate, Reader};

/// Operators, and what follows them: `e` an expression, `t` a type, `o` an operator, `*`
/// expressions up to an `E`, and `a` template arguments up to an `E`.
const OPERANDS: [(&str, &str); 12] = [
    ("ps ng ad de co nt pp mm dl da te sz az nx sp sZ tw aw", "e"),
    ("pl mi ml dv rm an or eo aS pL mI mL dV rM aN oR eO ls rs lS rS", "ee"),
    ("eq ne lt gt le ge ss aa oo cm pm pt dt ds ix", "ee"),
    ("qu", "eee"),
    ("cl cp il pi", "*"),
    ("ti st at", "t"),
    ("dc sc cc rc", "te"),
    ("tl", "t*"),
    ("fl fr", "oe"),
    ("fL fR", "oee"),
    ("sP", "a"),
    ("tr", ""),
];

impl Reader<'_> {
    pub(super) fn expression(&mut self) -> Option<String> {
        self.deeper(|it| match it.rest.as_bytes() {
            [b'L', ..] => it.literal(),
            [b'T', ..] => it.template_parameter(),
            [b'f', b'p', b'T', ..] => it.take(3).map(String::from),
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => {
                it.take_through('_').map(String::from)
            }
            [b'0'..=b'9', ..] => it.simple_id(),
            // A compiler's own, such as `__is_same(T, U)`.
            [b'u', ..] => {
                let name = it.take(1).and_then(|_| it.source_name())?;
                Some(format!("{name}I{}", it.list(Self::template_argument, "E")?))
            }
            _ => it.operation(),
        })
    }

    fn literal(&mut self) -> Option<String> {
        let start = match self.eat_any(&["L_Z", "LZ", "L"])? {
            "L" => format!("L{}", self.r#type()?),
            _ => format!("L_Z{}", self.encoding()?),
        };
        Some(start + self.take_through('E')?)
    }

    fn simple_id(&mut self) -> Option<String> {
        Some(self.source_name()? + &self.template_arguments()?)
    }

    fn operation(&mut self) -> Option<String> {
        let code = self.take(2)?;
        let operands = match code {
            "gs" => self.expression()?,
            "sr" => self.qualified_name()?,
            "on" => self.operator_name()? + &self.template_arguments()?,
            "dn" if self.peek().is_ascii_digit() => self.simple_id()?,
            "dn" => self.r#type()?,
            "pp" | "mm" if self.eat("_") => format!("_{}", self.expression()?),
            "cv" => {
                let target = self.r#type()?;
                target
                    + &if self.eat("_") {
                        format!("_{}", self.operands("*")?)
                    } else {
                        self.expression()?
                    }
            }
            "nw" | "na" => {
                let start = self.list(Self::expression, "_")? + &self.r#type()?;
                start + &if self.eat("E") { "E".to_owned() } else { self.expression()? }
            }
            "so" => self.operands("te")? + self.take_through('E')?,
            // Designated initializers and converted member pointers keep only their values.
            "di" | "dx" => return self.expression().and_then(|_| self.expression()),
            "dX" => return self.operands("ee").and_then(|_| self.expression()),
            "mc" => {
                let value = self.r#type().and_then(|_| self.expression())?;
                return self.take_through('E').map(|_| value);
            }
            "rq" | "rQ" => {
                if code == "rQ" {
                    self.list(Self::r#type, "_")?;
                }
                return self.list(Self::requirement, "E").map(|_| "8requires".to_owned());
            }
            _ => {
                let has_code = |(codes, _): &&(&str, _)| codes.split(' ').any(|it| it == code);
                self.operands(OPERANDS.iter().find(has_code)?.1)?
            }
        };
        Some(format!("{}{operands}", if code == "cp" { "cl" } else { code }))
    }

    fn operands(&mut self, kinds: &str) -> Option<String> {
        let operand = |kind| match kind {
            'e' => self.expression(),
            't' => self.r#type(),
            'o' => self.operator_name(),
            'a' => self.list(Self::template_argument, "E"),
            _ => self.list(Self::expression, "E"),
        };
        kinds.chars().map(operand).collect()
    }

    fn requirement(&mut self) -> Option<String> {
        match self.take(1)? {
            "T" => self.r#type(),
            "Q" => self.expression(),
            "X" => {
                let expression = self.expression()?;
                self.eat("N");
                if self.eat("R") {
                    self.name()?;
                }
                Some(expression)
            }
            _ => None,
        }
    }

    /// What follows `sr`. The names in clang's lists are no candidates for substitution.
    fn qualified_name(&mut self) -> Option<String> {
        let scope = if !self.is_gcc && self.peek().is_ascii_digit() {
            self.list(Self::simple_id, "E")?
        } else if !self.is_gcc && self.is_at_dependent_scope() {
            self.take(1)?.to_owned() + &self.r#type()? + &self.list(Self::simple_id, "E")?
        } else {
            match self.deeper(Self::type_as_candidate)? {
                Candidate::Type(text) => text,
                Candidate::Name(name) => match name.path.strip_prefix("St") {
                    Some(path) => format!("3std{path}E"),
                    None if name.path.starts_with(['T', 'D']) => name.mangled(),
                    None => name.path + "E",
                },
                Candidate::Module => return None,
            }
        };
        Some(scope + &self.expression()?)
    }

    /// Whether a nested name follows that begins with a template parameter or a `decltype`.
    fn is_at_dependent_scope(&mut self) -> bool {
        let rest = self.rest;
        let is_dependent = self.eat("N")
            && (matches!(self.peek(), b'T' | b'D')
                || matches!(self.substitution(), Some(Candidate::Type(_))));
        self.rest = rest;
        is_dependent
    }
}
