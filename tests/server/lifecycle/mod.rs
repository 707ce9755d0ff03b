//! A table's life beyond its rows: changes of method, swapped files, updates of the extension, and leaving it.

mod functions;
