//! Callgrind's controls, compared with real Callgrind.
