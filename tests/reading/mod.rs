//! The commands that read a profile, checked with the real readers of their output.
