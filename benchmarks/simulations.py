"""Print the results of the statistical simulations: python -m benchmarks.simulations [TITLE PREFIX]..."""

import sys
from importlib.util import find_spec

from testkit.regression_simulations import REGRESSION_SIMULATIONS
from testkit.simulations import SIMULATIONS


def main() -> None:
    failed = False
    for title, simulate in (SIMULATIONS | REGRESSION_SIMULATIONS).items():
        if not title.startswith(tuple(sys.argv[1:]) or ""):
            continue
        print(title)
        if "needs the extra" in title and not find_spec("transformers"):
            print("  skipped: run `uv sync --extra embeddings`")
            continue
        for measurement in simulate():
            limits = {"at least": measurement.lower_bound, "at most": measurement.upper_bound}
            bounds = ", ".join(f"{relation} {limit}" for relation, limit in limits.items() if limit)
            status = "" if measurement.is_within_bounds else "  FAILED"
            print(f"  {measurement.name:45} {measurement.value:6.3f}  {bounds}{status}", flush=True)
            failed |= not measurement.is_within_bounds
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
