//! Rewrites an Itanium C++ symbol without what cpp_demangle cannot parse: C++20's constraints
//! (`Tk`, `Dk`, `Q`), declarations of template parameters (`Ty`, `Tn`, `Tt`, `Tp`) and modules (`W`).
//!
//! Cutting those out is not enough, since later substitutions such as `S4_` count the types within
//! them. So the whole grammar is walked, and each substitution is replaced by what it stands for.
//! Each method reads the production that it is named for, and returns its new mangling.

mod expressions;
mod types;

/// Limits on nesting, on the text of one substitution, and on that of all together.
const DEEPEST: u32 = 256;
const LONGEST_SUBSTITUTION: usize = 8 << 10;
const MOST_SUBSTITUTED: usize = 1 << 20;

/// The symbol with an empty signature, and with its own if that could be read.
pub struct Simplified {
    pub name: String,
    pub whole: Option<String>,
}

pub fn simplify(symbol: &str) -> Option<Simplified> {
    let attempt = |is_gcc| {
        let rest = symbol.strip_prefix("_Z")?;
        let mut reader = Reader { rest, is_gcc, ..Reader::default() };
        let entity = format!("_Z{}", reader.entity()?);
        let is_sound = |it: &Reader| matches!(it.peek(), 0 | b'.') && !it.is_miscounted;
        let whole = reader.signature().filter(|_| is_sound(&reader));
        Some(Simplified {
            whole: whole.map(|it| format!("{entity}{it}{}", reader.rest)),
            name: entity + "vv",
        })
    };
    let attempts = [false, true].into_iter().filter_map(attempt);
    attempts.min_by_key(|it| it.whole.is_none())
}

/// Something that a substitution can stand for.
#[derive(Clone)]
enum Candidate {
    Name(Name),
    /// Any other type. A template parameter or a `decltype` can also begin a nested name.
    Type(String),
    Module,
}

impl Candidate {
    fn elided() -> Self {
        Self::Name(Name::of("3..."))
    }

    fn len(&self) -> usize {
        match self {
            Self::Name(name) => name.function.len() + name.path.len(),
            Self::Type(text) => text.len(),
            Self::Module => 0,
        }
    }

    fn mangled(&self) -> Option<String> {
        match self {
            Self::Name(name) => Some(name.mangled()),
            Self::Type(text) => Some(text.clone()),
            Self::Module => None,
        }
    }
}

#[derive(Clone, Default)]
struct Name {
    /// `Z…E` for a name within a function.
    function: String,
    /// Those of a member function.
    qualifiers: String,
    /// The parts of a nested name.
    path: String,
    is_constructor_template: bool,
}

impl Name {
    fn of(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    fn mangled(&self) -> String {
        format!("{}N{}{}E", self.function, self.qualifiers, self.path)
    }
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    candidates: Vec<Candidate>,
    /// GCC mangles the scope of an unresolved name as a type, and clang as a list of names.
    is_gcc: bool,
    /// In `operator T<int>`, the arguments are the operator's.
    is_in_conversion: bool,
    /// A substitution stood for nothing. clang counts a class's own name twice in a constraint.
    is_miscounted: bool,
    depth: u32,
    substituted: usize,
}

impl<'a> Reader<'a> {
    fn peek(&self) -> u8 {
        self.rest.bytes().next().unwrap_or(0)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, starts: &[&'static str]) -> Option<&'static str> {
        starts.iter().copied().find(|start| self.eat(start))
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|it| !is_wanted(it)).unwrap_or(self.rest.len()));
        taken
    }

    fn take_through(&mut self, end: char) -> Option<&'a str> {
        self.take(self.rest.find(end)? + 1)
    }

    /// Any number of something, up to and with `end`.
    fn list(&mut self, item: fn(&mut Self) -> Option<String>, end: &str) -> Option<String> {
        let mut all = String::new();
        while !self.eat(end) {
            all += &item(self)?;
        }
        Some(all + end)
    }

    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth <= DEEPEST { read(self) } else { None };
        self.depth -= 1;
        result
    }

    fn remember(&mut self, candidate: Candidate) {
        let is_short = candidate.len() <= LONGEST_SUBSTITUTION;
        self.candidates.push(if is_short { candidate } else { Candidate::elided() });
    }

    fn substitution(&mut self) -> Option<Candidate> {
        if let Some(standard) = self.eat_any(&["Sa", "Sb", "Ss", "Si", "So", "Sd"]) {
            return Some(Candidate::Type(standard.to_owned()));
        }
        let index = match self.take_through('_')?.strip_prefix('S')?.trim_end_matches('_') {
            "" => 0,
            digits => usize::from_str_radix(digits, 36).ok()?.checked_add(1)?,
        };
        self.is_miscounted |= index >= self.candidates.len();
        let candidate = self.candidates.get(index).cloned().unwrap_or_else(Candidate::elided);
        self.substituted += candidate.len();
        (self.substituted <= MOST_SUBSTITUTED).then_some(candidate)
    }

    fn encoding(&mut self) -> Option<String> {
        self.deeper(|it| Some(it.entity()? + &it.signature()?))
    }

    /// A name, after the prefix of a thunk or of a thread-local variable's wrapper.
    fn entity(&mut self) -> Option<String> {
        let start = self.rest;
        let offsets = if self.eat("Tc") { 2 } else { usize::from(self.eat("T")) };
        for _ in 0..offsets {
            let numbers = ["H", "h", "v"].iter().position(|&it| self.eat(it));
            for _ in 0..numbers.or_else(|| self.eat("W").then_some(0))? {
                self.take_through('_')?;
            }
        }
        let prefix = &start[..start.len() - self.rest.len()];
        let name = self.name()?;
        // cpp_demangle takes the first parameter of such a constructor for its return type.
        let result = if name.is_constructor_template { "v" } else { "" };
        Some(format!("{prefix}{}{result}", name.mangled()))
    }

    fn signature(&mut self) -> Option<String> {
        // clang's attribute of that name.
        if self.eat("Ua9enable_if") {
            self.template_arguments()?;
        }
        let mut types = String::new();
        while !matches!(self.peek(), 0 | b'E' | b'.' | b'Q') {
            types += &self.r#type()?;
        }
        self.requires_clause().map(|()| types)
    }

    fn requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") { self.expression().map(drop) } else { Some(()) }
    }

    fn name(&mut self) -> Option<Name> {
        if self.eat("N") {
            return self.nested_name();
        }
        if self.eat("Z") {
            return self.deeper(Self::local_name);
        }
        let mut path = self.eat_any(&["St"]).unwrap_or_default().to_owned();
        if self.peek() == b'S' {
            match self.substitution()? {
                Candidate::Name(name) => return self.with_arguments(name),
                Candidate::Type(text) => return self.with_arguments(Name::of(text)),
                Candidate::Module => {}
            }
        }
        path += &self.unqualified_name()?;
        if self.peek() == b'I' {
            self.remember(Candidate::Name(Name::of(&path)));
        }
        self.with_arguments(Name::of(path))
    }

    fn with_arguments(&mut self, mut name: Name) -> Option<Name> {
        name.path += &self.template_arguments()?;
        Some(name)
    }

    fn nested_name(&mut self) -> Option<Name> {
        let qualifiers = self.take_while(|it| "rVKROH".contains(it)).to_owned();
        let mut name = Name::of(self.eat_any(&["St"]).unwrap_or_default());
        let mut is_constructor = false;
        loop {
            let next = self.peek();
            match self.rest.as_bytes() {
                [b'S', ..] => {
                    match self.substitution()? {
                        Candidate::Name(known) => name = known,
                        Candidate::Type(text) => name = Name::of(text),
                        Candidate::Module => {}
                    }
                    continue;
                }
                [b'T', ..] | [b'D', b't' | b'T', ..] => {
                    name = Name::of(self.dependent_type()?);
                    continue;
                }
                [b'I', ..] => name.path += &self.template_arguments()?,
                _ => name.path += &self.unqualified_name()?,
            }
            if self.eat("E") {
                let is_constructor_template = is_constructor && next == b'I';
                return Some(Name { qualifiers, is_constructor_template, ..name });
            }
            is_constructor = next == b'C';
            self.remember(Candidate::Name(name.clone()));
            // It marks a variable whose initializer holds a lambda.
            self.eat("M");
        }
    }

    fn local_name(&mut self) -> Option<Name> {
        let function = format!("Z{}", self.encoding()?) + self.eat_any(&["E"])?;
        if self.eat("d") {
            self.take_through('_')?;
        }
        let name = self.name()?;
        // The discriminator.
        match self.rest.as_bytes() {
            [b'_', b'0'..=b'9', ..] => self.take(2)?,
            [b'_', b'_', b'0'..=b'9', ..] => self.take(2).and_then(|_| self.take_through('_'))?,
            _ => "",
        };
        Some(Name { function: function + &name.function, ..name })
    }

    fn unqualified_name(&mut self) -> Option<String> {
        while self.eat_any(&["WP", "W"]).is_some() {
            self.source_name()?;
            self.remember(Candidate::Module);
        }
        // A constrained friend, and a name with internal linkage.
        self.eat_any(&["FL", "F", "L"]);
        let mut name = match self.rest.as_bytes() {
            [b'0'..=b'9', ..] => self.source_name()?,
            [b'U', b't', ..] => self.take_through('_')?.to_owned(),
            [b'U', b'l', ..] => self.closure_type_name()?,
            [b'C', b'I', ..] => self.take(3)?.to_owned() + &self.r#type()?,
            [b'C' | b'D', b'0'..=b'5', ..] => self.take(2)?.to_owned(),
            _ => self.operator_name()?,
        };
        while self.eat("B") {
            name = name + "B" + &self.source_name()?;
        }
        Some(name)
    }

    fn source_name(&mut self) -> Option<String> {
        let length = self.take_while(|it| it.is_ascii_digit());
        Some(format!("{length}{}", self.take(length.parse().ok()?)?))
    }

    fn operator_name(&mut self) -> Option<String> {
        let code = self.take(2).filter(|it| it.starts_with(|it: char| it.is_ascii_lowercase()))?;
        let operand = match code {
            "cv" => {
                let before = std::mem::replace(&mut self.is_in_conversion, true);
                let target = self.r#type();
                self.is_in_conversion = before;
                target?
            }
            "li" => self.source_name()?,
            _ => String::new(),
        };
        Some(format!("{code}{operand}"))
    }

    fn closure_type_name(&mut self) -> Option<String> {
        self.take(2)?;
        while self.is_at_parameter_declaration() {
            self.parameter_declaration()?;
        }
        self.requires_clause()?;
        let parameters = self.signature()?;
        Some(format!("Ul{parameters}{}", self.take_through('_')?))
    }

    /// Empty if there are none.
    fn template_arguments(&mut self) -> Option<String> {
        if !self.eat("I") {
            return Some(String::new());
        }
        let mut arguments = String::new();
        while !matches!(self.peek(), b'E' | b'Q') {
            arguments += &self.template_argument()?;
        }
        self.requires_clause()?;
        self.eat("E").then(|| format!("I{arguments}E"))
    }

    fn template_argument(&mut self) -> Option<String> {
        while self.is_at_parameter_declaration() {
            self.parameter_declaration()?;
        }
        self.deeper(|it| match it.eat_any(&["X", "J"]) {
            Some("X") => Some(format!("X{}", it.list(Self::expression, "E")?)),
            Some(_) => Some(format!("J{}", it.list(Self::template_argument, "E")?)),
            None if it.peek() == b'L' => it.expression(),
            None => it.r#type(),
        })
    }

    fn is_at_parameter_declaration(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'T', b'y' | b'k' | b'n' | b't' | b'p', ..])
    }

    fn parameter_declaration(&mut self) -> Option<()> {
        self.deeper(|it| match it.take(2)? {
            "Ty" => Some(()),
            "Tk" => it.name().map(drop),
            "Tn" => it.r#type().map(drop),
            "Tp" => it.parameter_declaration(),
            "Tt" => {
                while it.is_at_parameter_declaration() {
                    it.parameter_declaration()?;
                }
                it.requires_clause()?;
                it.eat("E").then_some(())
            }
            _ => None,
        })
    }
}
