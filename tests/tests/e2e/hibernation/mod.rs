//! Guests that hibernate and wake, checked through their clients and from inside.

mod failures;
mod guests;
mod lifecycle;
