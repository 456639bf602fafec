/// ```
/// #[inline(never)]
/// fn in_doctest() { engine::spin(); std::hint::black_box(()); }
/// in_doctest();
/// ```
#[inline(never)]
pub fn spin() {
    for round in 0..100_000_000_u64 {
        std::hint::black_box(round);
    }
}

#[test]
fn in_engine() {
    assert!(std::path::Path::new("../engine").exists());
    spin();
    assert!(std::env::var_os("FAIL").is_none());
}
