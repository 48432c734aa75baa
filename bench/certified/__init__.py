"""The parts of the `certified` case, which measures certified delivery and group takeovers."""
