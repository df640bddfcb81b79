//! A first load doubles no rows unasked.
