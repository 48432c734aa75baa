"""Runs benchmarks, each against nodes of its own on this machine, and prints their figures."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from cases import CASES
from harness import BenchError, Context

TARGET = Path(__file__).resolve().parent.parent / "target"


def scale(text: str) -> float:
    value = float(text)
    if not 0 < value <= 100:
        raise argparse.ArgumentTypeError("write a number above 0 and at most 100, such as 0.01")
    return value


def program(text: str) -> Path:
    path = Path(text).resolve()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"no program at {path}; build it, or give another path")
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:11}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", metavar="CASE", nargs="+", choices=CASES, help="see below")
    parser.add_argument("--tpo", type=program, default=f"{TARGET}/release/tpo", help="the binary")
    parser.add_argument("--earlier", type=program, help="the binary of a release to compare with")
    parser.add_argument("--dir", type=Path, default=TARGET, help="a directory on the disk to use")
    parser.add_argument("--scale", type=scale, default=1.0, help="multiplies the amounts of data")
    parser.add_argument("--charts", type=Path, default=TARGET / "charts", help="where charts go")
    parser.add_argument("--only", nargs="+", default=[], metavar="GROUP", help="of a case's rows")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    tpo: Path = arguments.tpo
    if not arguments.dir.is_dir():
        raise BenchError(f"no directory at {arguments.dir}; make it, or give --dir")
    # These must raise an exception, so that `with` blocks stop the node and delete its data.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    for name in arguments.cases:
        print(f"{name}: {CASES[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(prefix="tpo-bench-", dir=arguments.dir) as directory:
            scratch = Path(directory).resolve()
            chosen = (arguments.scale, arguments.charts, arguments.only, arguments.earlier)
            CASES[name](Context(tpo, tpo.with_name("tp-load"), scratch, *chosen))


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
