//! Lets other programs control a running rprof.
