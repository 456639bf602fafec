//! Terminal views of an rprof profile.
