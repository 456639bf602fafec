//! How recordings start, end and fail.
