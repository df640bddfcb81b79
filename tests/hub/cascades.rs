//! No delete takes other rows with it unasked.
