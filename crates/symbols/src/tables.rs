//! Hands out the ids of files, functions and locations, and decides when two functions are one.

use rprof_profile::{
    FileId, FrameKind, Function, FunctionId, IndexVec, LibraryId, Location, LocationId, Names,
    Profile,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::symbol_name::is_mangled;

/// Longer names are cut. Only runaway templates and damaged files reach it.
const MAX_NAME: usize = 16 << 10;

/// Where a name means one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Library,
    /// A source file, and a line of it if the language has overloading.
    Source(FileId, u32),
    /// An object file, by the index of its `STT_FILE` symbol.
    Object(u32),
    /// A number that the compiler or the kernel's layout provides.
    Private(u64),
}

impl Scope {
    /// Whether the name is mangled, and so unique unless it is marked as static or as being in an
    /// anonymous namespace.
    pub fn is_library_wide(name: &[u8]) -> bool {
        let is_static = |name: &[u8]| {
            let Some(mut path) = name.strip_prefix(b"_ZN").or(name.strip_prefix(b"_Z")) else {
                return false;
            };
            // Namespaces are a length and that many bytes.
            while let digits @ 1.. = path.iter().take_while(|byte| byte.is_ascii_digit()).count() {
                let (length, rest) = path.split_at(digits);
                let length = str::from_utf8(length).ok().and_then(|it| it.parse::<usize>().ok());
                path = length.and_then(|length| rest.get(length..)).unwrap_or_default();
            }
            path.starts_with(b"L") && path.get(1).is_some_and(u8::is_ascii_digit)
        };
        is_mangled(name) && !is_static(name) && memchr::memmem::find(name, b"_GLOBAL__N").is_none()
    }
}

/// What is known of a function that has a name.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    pub name: &'a [u8],
    pub scope: Scope,
    pub file: Option<FileId>,
    /// The start of the function, or of one of its inlined copies.
    pub address: u64,
}

#[derive(Default)]
pub(crate) struct Tables {
    /// What has been added since the last [`Tables::take`].
    pub new: Names,
    files: FxHashMap<String, FileId>,
    file_count: usize,
    same_name: FxHashMap<LibraryId, FxHashMap<Box<[u8]>, Vec<ScopedFunction>>>,
    stripped: FxHashMap<(LibraryId, u64), FunctionId>,
    shared: FxHashSet<FunctionId>,
    has_symbol: IndexVec<FunctionId, bool>,
    locations: IndexVec<LocationId, Location>,
    location_ids: FxHashMap<Location, LocationId>,
}

struct ScopedFunction {
    scope: Scope,
    file: Option<FileId>,
    id: FunctionId,
}

impl Tables {
    /// Tables whose ids follow those of `profile`.
    pub fn continuing(profile: &Profile) -> Self {
        Self {
            files: profile.files.iter_enumerated().map(|(id, path)| (path.clone(), id)).collect(),
            file_count: profile.files.len(),
            has_symbol: profile.functions.iter().map(|it| it.symbol.is_some()).collect(),
            locations: profile.locations.clone(),
            ..Self::default()
        }
    }

    pub fn take(&mut self) -> Names {
        std::mem::take(&mut self.new)
    }

    pub fn file(&mut self, path: &str) -> FileId {
        if let Some(&id) = self.files.get(path) {
            return id;
        }
        let id = FileId::new(self.file_count);
        self.file_count += 1;
        self.new.files.push(path.to_owned());
        self.files.insert(path.to_owned(), id);
        id
    }

    pub fn function(&mut self, library: LibraryId, named: Named) -> FunctionId {
        self.declared_function(library, named, 0)
    }

    /// The same, for one that begins on `line` of its file.
    pub fn declared_function(&mut self, library: LibraryId, named: Named, line: u32) -> FunctionId {
        let Named { name, scope, file, address } = named;
        let name = &name[..name.len().min(MAX_NAME)];
        let by_name = self.same_name.entry(library).or_default();
        let same_name = by_name.get(name).map_or(&[][..], Vec::as_slice);
        if let Some(same) = same_name.iter().find(|other| other.scope == scope) {
            return same.id;
        }
        // Another segment or run may meet namesakes in another order, or only one of them.
        let address = match scope {
            Scope::Object(number) | Scope::Source(_, number @ 1..) => Some(number.into()),
            Scope::Private(number) => Some(number),
            _ => same_name.iter().any(|other| other.file == file).then_some(address),
        };
        let symbol = Some(String::from_utf8_lossy(name).into_owned());
        self.new.functions.push(Function { library, symbol, file, line, address });
        let id = self.has_symbol.push(true);
        by_name.entry(name.into()).or_default().push(ScopedFunction { scope, file, id });
        id
    }

    /// A function that is known only by where it starts.
    pub fn stripped_function(&mut self, library: LibraryId, address: u64) -> FunctionId {
        *self.stripped.entry((library, address)).or_insert_with(|| {
            let function =
                Function { library, symbol: None, file: None, line: 0, address: Some(address) };
            self.new.functions.push(function);
            self.has_symbol.push(false)
        })
    }

    /// The one copy of several folded functions.
    pub fn shared_function(&mut self, library: LibraryId, named: Named) -> FunctionId {
        let function = self.function(library, named);
        self.shared.insert(function);
        function
    }

    pub fn is_stripped(&self, function: FunctionId) -> bool {
        !self.has_symbol[function]
    }

    pub fn is_shared(&self, function: FunctionId) -> bool {
        self.shared.contains(&function)
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        *self.location_ids.entry(location).or_insert_with(|| {
            self.new.locations.push(location);
            self.locations.push(location)
        })
    }

    /// `location` and the calls that it was inlined through, from the inside.
    fn outward(&self, location: LocationId) -> impl Iterator<Item = Location> {
        let at = |id: LocationId| self.locations[id];
        std::iter::successors(Some(at(location)), move |it| it.inlined_into.map(at))
    }

    /// The line of the function that is not inlined.
    pub fn outermost(&self, location: LocationId) -> Location {
        self.outward(location).last().expect("it begins with `location`")
    }

    pub fn outer_function(&self, location: LocationId) -> FunctionId {
        self.outermost(location).function
    }

    /// What `location` says of a frame at its address. An unplaced tail call has only a function.
    pub fn fitted_to(&mut self, kind: FrameKind, location: LocationId) -> LocationId {
        match kind {
            FrameKind::UnplacedTailCall => self.somewhere_in(self.outer_function(location)),
            _ => location,
        }
    }

    /// The same lines and inlined calls, in another outer function.
    pub fn moved_into(&mut self, function: FunctionId, location: LocationId) -> LocationId {
        let mut inner: Vec<Location> = self.outward(location).collect();
        let outermost = inner.pop().expect("it begins with `location`");
        let mut location = self.location(Location { function, ..outermost });
        while let Some(next) = inner.pop() {
            location = self.location(Location { inlined_into: Some(location), ..next });
        }
        location
    }

    /// A location of which only the function is known.
    pub fn somewhere_in(&mut self, function: FunctionId) -> LocationId {
        self.location(Location { function, file: None, line: 0, inlined_into: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_external_mangled_names_are_library_wide() {
        for (name, expected) in [
            ("_Z4stepi", true),
            ("_ZN3app4Lamp4stepEv", true),
            ("_RNvCs1_3app4step", true),
            ("_ZL4stepi", false),
            ("_ZN3appL4stepEi", false),
            ("_ZN12_GLOBAL__N_14stepEi", false),
            ("step", false),
        ] {
            assert_eq!(Scope::is_library_wide(name.as_bytes()), expected, "{name}");
        }
    }

    #[test]
    fn namesakes_are_told_apart_whichever_comes_first() {
        let mut tables = Tables::default();
        let mut add = |scope, address| {
            tables.function(LibraryId::new(0), Named { name: b"step", scope, file: None, address })
        };
        let ids = [add(Scope::Object(1), 16), add(Scope::Object(2), 32), add(Scope::Object(1), 48)];
        assert_eq!(ids.map(FunctionId::index), [0, 1, 0]);
        let addresses: Vec<_> = tables.take().functions.iter().map(|it| it.address).collect();
        assert_eq!(addresses, [Some(1), Some(2)]);
    }
}
