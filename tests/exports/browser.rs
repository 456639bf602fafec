//! The viewer and the flame graphs in headless Chromium. The steps are in `crates/convert/web/test`.

use std::fs;

use rprof_profile::testing;

use super::{CYCLE, VARIED, hostile_to_markup, web};
use crate::reading::{recorded, saved};
use crate::support::Scratch;

fn drive(scratch: &Scratch, steps: &str) {
    if let Some(web) = web(&["node", "chromium"]) {
        scratch.run(&format!("node '{}/test/{steps}.js'", web.display()));
    }
}

#[test]
fn the_viewer_has_the_costs_of_the_report() {
    let scratch = recorded(&format!("{VARIED} \n event faults \n main;g 7"));
    fs::write(scratch.path("cycle"), CYCLE).unwrap();
    drive(&scratch, "costs");
}

#[test]
fn the_viewer_follows_the_mouse_and_the_keys() {
    let sources = Scratch::new();
    let text: String = (1..=40).map(|line| format!("\tif (a < b) line({line});\r\n")).collect();
    fs::write(sources.path("app.c"), text).unwrap();
    let mut profile = testing::profile(VARIED);
    profile.files[0] = sources.path("app.c").display().to_string();
    // The page must not quote what is not source code, whatever the profile calls it.
    fs::write(sources.path("secret"), "password").unwrap();
    profile.files[1] = sources.path("secret").display().to_string();
    drive(&saved(&profile), "controls");
}

#[test]
fn a_wait_covers_the_time_that_it_lasted() {
    let mut profile = testing::profile("main;work 1 \n main;work 1 \n main;wait 500");
    profile.run.off_cpu = true;
    drive(&saved(&profile), "waits");
}

#[test]
fn hostile_names_stay_text() {
    drive(&saved(&hostile_to_markup()), "hostile");
}

#[test]
fn a_flame_graph_zooms_and_searches() {
    drive(&recorded(VARIED), "flamegraph");
}
