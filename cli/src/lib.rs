//! The tpo command.
