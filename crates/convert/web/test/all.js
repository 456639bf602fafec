// Usage: node all.js chromium|firefox-esr. `tests/exports/browser.rs` runs it in a directory that
// has the recordings, with rprof on PATH.

import "./controls.js";
import "./costs.js";
import "./flamegraph.js";
import "./folds.js";
import "./hostile.js";
import "./legibility.js";
import "./places.js";
import "./times.js";
