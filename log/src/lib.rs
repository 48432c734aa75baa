//! A stream's files: segments, checkpoints, recovery and replay.
