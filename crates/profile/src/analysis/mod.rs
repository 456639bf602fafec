//! Every number that a view or an export shows is computed here.
