//! The last row of the table, which takes every word that no other does.

use super::{UNDEFINED, encodings};

encodings! { self, Base, [Goes(Stop)];
    Unallocated "xxxxxxxx xxxxxxxx xxxxxxxx xxxxxxxx" => UNDEFINED;
}
