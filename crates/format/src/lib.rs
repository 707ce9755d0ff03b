//! The bytes of a segment file: blocks, encodings, codecs and checksums. No PostgreSQL, no I/O.
