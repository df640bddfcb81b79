//! One record over several tables. System `a` always has a flat table, and `b` the joins.

mod addresses;
mod as_application;
mod children;
mod concurrent;
mod hazards;
mod laws;
mod mistakes;
mod other_rows;
mod pairs;
mod restores;
mod shapes;
