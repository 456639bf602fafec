//! Events, and the workflows of perf's users.
