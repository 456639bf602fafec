//! Right names, whatever built the program and wherever its files went.
