//! Right names, whatever built the program and wherever its files went.

/// One test for each row. It needs the tools in brackets, and passes the rest to `$check`.
macro_rules! table {
    ($check:ident: $($name:ident [$($tool:literal),*] $($argument:expr),+;)*) => {$(
        #[test]
        fn $name() {
            if crate::support::have(&[$($tool),*]) {
                $check($($argument),+);
            }
        }
    )*};
}

mod closing;
mod debug_info;
mod elsewhere;
mod identity;
mod jit;
mod late;
mod moved;
mod recording;
mod stubs;
mod symbols;
