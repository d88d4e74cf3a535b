"""How often `tensortap compare` is right on pretrained models of six architectures.

Controls differ only in their rounding, and must agree. Each fault is planted on top of such
rounding, in one kernel of one module, and the verdict must name that module. A fault's size is a
multiple of the local noise, which is the relative error that the same tensor has without the fault.

Tune the judge on the development part only. With neither --record nor --score, both are done.
"""

import argparse
import tempfile
from pathlib import Path

from support.corpus.plan import PARTS
from support.corpus.record import record
from support.corpus.score import score


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--part", choices=PARTS, default="development", help="what to record")
    parser.add_argument("--folder", type=Path, help="keep the dumps here, and reuse them")
    parser.add_argument("--record", action="store_true", help="record the runs that are missing")
    parser.add_argument("--score", action="store_true", help="judge the folder's pairs")
    parser.add_argument("--program", default="tensortap", help="the tensortap to score")
    parser.add_argument("--only", default="", help="score the bad runs whose path has this regex")
    options = parser.parse_args()
    does_both = options.record == options.score
    if not does_both and not options.folder:
        parser.error("--record or --score alone needs --folder")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        if options.record or does_both:
            record(options.part, folder)
        if options.score or does_both:
            score(folder, options.program, options.only)


if __name__ == "__main__":
    main()
