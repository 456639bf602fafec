//! Finds binaries and their debug files, and names addresses.
