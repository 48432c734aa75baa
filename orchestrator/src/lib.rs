//! A node: its ems.yaml and the supervision of its workers.
