//! The binary, the example and the benchmarks.

fn main() {
    engine::spin();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (name, checks) = (env!("CARGO_CRATE_NAME"), cfg!(debug_assertions));
    println!("{name} {arguments:?} checks={checks}");
    if env!("CARGO_CRATE_NAME") == "like_criterion" {
        println!("results in {}", std::env::var("CRITERION_HOME").unwrap());
    }
    std::process::exit(if arguments.contains(&"fail".to_owned()) { 7 } else { 0 });
}

#[test]
fn in_app() {
    engine::spin();
    if std::env::var_os("WAIT").is_some() {
        std::fs::write("../waiting", "").unwrap();
        std::thread::sleep(std::time::Duration::MAX);
    }
}
