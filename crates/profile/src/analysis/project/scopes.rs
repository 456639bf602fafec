//! Whose a function is, going by its crate or namespace.
//!
//! Nothing in a symbol tells a dependency from a member of the user's workspace. So the well-known
//! ones are listed, and the rest count as the user's: that hides none of their code.

use rustc_hash::FxHashSet;

use super::any_word;
use crate::Profile;
use crate::analysis::demangle::{
    Parameters, calls_lambda, demangle, lambda_owner, outermost_scope,
};

const NAMESPACES: &str = "std __gnu_cxx __cxxabiv1 __gnu_pbds __pstl boost absl fmt tbb Eigen \
    nlohmann spdlog asio folly google testing benchmark pybind11";

/// Each also stands for its family, as `tokio` does for `tokio_util`.
const CRATES: &str = "core alloc __rustc test compiler_builtins panic_unwind hashbrown indexmap \
    smallvec arrayvec bytes slab itertools either memchr aho_corasick regex serde rayon crossbeam \
    tokio mio futures async_std async_task async_executor async_io smol parking_lot lock_api \
    once_cell hyper h2 http tower axum actix tonic prost reqwest rustls tracing log env_logger \
    anyhow clap rand ahash foldhash rustc_hash itoa ryu chrono libc nix rustix flate2 miniz_oxide \
    bitvec criterion pyo3";

/// Of the C library and allocators, for when they are linked statically, and of Go's runtime.
const FUNCTIONS: &str = "_start _init _fini start_thread clone clone3 malloc calloc realloc free \
    cfree memcpy memmove memset memcmp memchr strlen strcmp strncmp strchr strstr strcpy strdup \
    strtol strtoul strtod atoi atol atof rand random qsort qsort_r printf fprintf sprintf snprintf \
    vsnprintf sscanf puts fputs fgets fread fwrite fflush read write syscall sin cos tan exp log \
    pow rust_begin_unwind rust_panic";
const PREFIXES: &str = "__ _dl_ _IO_ _int_ _Unwind_ _rjem_ _Zn _Zdl _Zda pthread_ runtime. \
    internal/ sync. syscall.";

/// In the names that V8 and HotSpot give to their own code and libraries.
const RUNTIME_PREFIXES: &str = "Builtin: BytecodeHandler: Stub: Interpreter StubRoutines";
const RUNTIME_PARTS: [&str; 5] = [" node:", "/node_modules/", " java.", " jdk.", " sun."];

pub struct Scopes {
    known: FxHashSet<&'static str>,
    /// Those that have a `main`.
    crates: Vec<String>,
    has_qt: bool,
}

impl Scopes {
    pub fn new(profile: &Profile, crates: Vec<String>) -> Self {
        let known = [NAMESPACES, CRATES].into_iter().flat_map(str::split_ascii_whitespace);
        let has_qt = profile.libraries.iter().any(|library| library.name().starts_with("libQt"));
        Self { known: known.collect(), crates, has_qt }
    }

    /// Whether the linker or Qt's moc wrote it, whatever file it is said to be in.
    pub fn is_generated(&self, symbol: &str) -> bool {
        symbol.ends_with("@plt")
            || symbol == "[plt]"
            || (self.has_qt && symbol.contains("qt_") && symbol.contains("_metacall"))
    }

    pub fn is_system(&self, symbol: &str) -> bool {
        match outermost_scope(symbol) {
            Some(scope) => self.is_known(scope) && !self.holds_own_lambda(symbol),
            None if is_of_c_runtime(symbol) => true,
            None => match demangle(symbol, Parameters::Hidden) {
                Some(name) => self.is_system_name(&name),
                None => self.is_system_name(symbol),
            },
        }
    }

    fn holds_own_lambda(&self, symbol: &str) -> bool {
        let is_own = |name: String| lambda_owner(&name).is_some_and(|it| !self.is_system_name(it));
        calls_lambda(symbol) && demangle(symbol, Parameters::Hidden).is_some_and(is_own)
    }

    /// In `<Type as Trait>::method`, either may be the user's. A type without a crate is built in.
    fn is_system_name(&self, name: &str) -> bool {
        let Some(qualified) = name.strip_prefix('<') else {
            return first_scope(name).is_some_and(|scope| self.is_known(scope));
        };
        let mut depth = 0;
        let outside = qualified.chars().filter_map(|character| {
            depth += i32::from(character == '<') - i32::from(character == '>');
            (depth <= 0).then_some((depth, character))
        });
        let outside: String = outside.take_while(|it| it.0 == 0).map(|it| it.1).collect();
        outside.split(" as ").filter_map(first_scope).all(|scope| self.is_known(scope))
    }

    fn is_known(&self, scope: &str) -> bool {
        let is_qt = || {
            let rest = scope.strip_prefix("Qt").or(scope.strip_prefix('Q'));
            rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
        };
        let mut families = scope.match_indices('_').map(|(end, _)| &scope[..end]);
        // These are too common as first words.
        let is_family = |it| !any_word("core test log http", |word| word == it);
        let is_listed = self.known.contains(scope)
            || families.any(|family| self.known.contains(family) && is_family(family));
        (is_listed || (self.has_qt && is_qt())) && !self.crates.iter().any(|it| it == scope)
    }
}

/// `a` of `&mut a::B<c::D>`, or of `void a::f<int>`.
fn first_scope(name: &str) -> Option<&str> {
    let path = name.split('<').next()?;
    let (start, _) = path.split_once("::").or((path != name).then_some((path, "")))?;
    start.rsplit(|character: char| !character.is_alphanumeric() && character != '_').next()
}

fn is_of_c_runtime(symbol: &str) -> bool {
    // gfortran and Cython give reserved names to the user's functions.
    let is_translated = symbol.contains("_MOD_") || symbol.starts_with("__pyx_");
    any_word(FUNCTIONS, |name| symbol == name)
        || (any_word(PREFIXES, |start| symbol.starts_with(start)) && !is_translated)
}

/// For the name of generated code.
pub fn is_of_runtime(name: &str) -> bool {
    any_word(RUNTIME_PREFIXES, |start| name.starts_with(start))
        || RUNTIME_PARTS.iter().any(|part| name.contains(part))
}

/// The crate's name, if `symbol` is the `main` of a Rust program or a closure in it.
pub fn crate_of_main(symbol: &str) -> Option<String> {
    let is_rust = symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.contains("17h");
    let name =
        demangle(Some(symbol).filter(|it| is_rust && it.contains("4main"))?, Parameters::Hidden)?;
    let (name, rest) = name.split_once("::")?;
    (rest == "main" || rest.starts_with("main::{")).then(|| name.to_owned())
}
