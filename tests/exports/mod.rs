//! The exports, `rprof merge` and `rprof diff`, checked with the real readers of their output.
