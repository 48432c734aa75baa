"""The parts of the `peers` case, and the code that every comparison with other products shares."""
