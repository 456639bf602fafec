//! A profile can name any file as its source.

use rprof_profile::testing;

use crate::reading::saved;
use crate::support::{Scratch, have_root};

/// The files that the page says it quotes, and whether `annotate` shows the text.
fn quoted(files: &Scratch, path: &str, flags: &str) -> (String, bool) {
    let mut profile = testing::profile("main 1");
    profile.files[0] = path.to_owned();
    let recording = saved(&profile);
    let input = format!("-i {} {flags}", recording.path("rprof.data").display());
    let said = files.run(&format!("rprof convert --html {input}")).stderr;
    let data =
        r#"sed -n 's/.*application.gzip">\(.*\)<.script>/\1/p' rprof.html | base64 -d | zcat"#;
    let has_text =
        |command: &str| files.try_run(&format!("{command} | grep -q TEXT")).code == Some(0);
    let names = said.lines().filter_map(|line| line.strip_prefix("  ")?.split_once(": "));
    let names: String = names.map(|(_, names)| names).collect();
    assert_eq!(has_text(data), !names.is_empty(), "{said}");
    (names, has_text(&format!("rprof annotate main {input}")))
}

#[test]
fn only_source_code_is_quoted_and_it_is_named() {
    let files = Scratch::new();
    files.run(
        "mkdir -p include/c++ && echo TEXT | tee a.c .env .env.js id_rsa c include/c++/vector &&
         ln -s .env secret.c && ln -s a.c link.c",
    );
    for (path, flags, expected) in [
        ("a.c", "", "a.c"),
        ("link.c", "", "a.c"),
        ("include/c++/vector", "", "vector"),
        ("/gone/a.c", "--source-dir .", "a.c"),
        ("id_rsa", "--trust-paths", "id_rsa"),
        (".env", "", ""),
        (".env.js", "", ""),
        ("c", "", ""),
        ("secret.c", "", ""),
        ("include/c++/../../id_rsa", "", ""),
        ("/usr/include/c++/.env", "--source-dir .", ""),
        ("/usr/include/c++/id_rsa", "--source-dir .", ""),
    ] {
        assert_eq!(quoted(&files, path, flags), (expected.into(), !expected.is_empty()), "{path}");
    }
}

#[test]
fn another_users_link_leads_only_to_that_users_files() {
    if !have_root() {
        return;
    }
    let files = Scratch::new();
    files.run("echo TEXT | tee ours.c theirs.c && ln -s . link && chown -h 65534 link theirs.c");
    assert_eq!(quoted(&files, "link/ours.c", ""), (String::new(), false));
    assert_eq!(quoted(&files, "link/theirs.c", ""), ("theirs.c".into(), true));
}
