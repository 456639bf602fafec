//! Whole stacks and right callers, on awkward programs.
