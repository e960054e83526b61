"""Print the coverage of the intervals of `quadrat estimate`: python -m benchmarks.area_simulations"""

import numpy as np

from testkit.area_simulations import simulate_olofsson_coverage, simulate_random_map_coverage


def main() -> None:
    results = {
        "Olofsson's example, its own 640 points": [simulate_olofsson_coverage(None, 2000, 1000)],
        "Olofsson's example, 50 a stratum": [simulate_olofsson_coverage(50, 2000, 1000)],
        "5 random maps of 10 classes, 50 a stratum": [
            simulate_random_map_coverage(10, seed, 400, 500) for seed in range(5)
        ],
    }
    print("| Truth and design | Areas | Areas by 1.96 standard errors | Accuracies |\n|---|---|---|---|")
    for name, coverages in results.items():
        spans = [f"{np.min(rates):.1%} to {np.max(rates):.1%}" for rates in zip(*coverages, strict=True)]
        print(f"| {name} | {' | '.join(spans)} |")


if __name__ == "__main__":
    main()
