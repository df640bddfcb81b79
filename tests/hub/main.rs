//! All integration tests, in one binary: black-box tests of `morhub`, and the simulation.

mod simulation;
