"""The parts of the `bus` case, which compares the bus with core NATS, ZeroMQ and bare UDP."""
