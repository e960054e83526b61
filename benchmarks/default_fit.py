"""The accuracy of study_script.py with CatBoost's defaults. One such fit takes minutes, so it runs separately."""

from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks import study_script as script
from benchmarks.commands import create_temp_directory
from benchmarks.harness import format_duration, scale_count, time_calls
from benchmarks.study import build_equal_options, build_script_table
from quadrat.estimators.boosting import DEFAULT_TREE_COUNTS


def run(names: Sequence[str]) -> Iterator[dict]:
    with create_temp_directory() as directory:
        table = build_script_table(directory)
    settings = {
        "Quadrat's": build_equal_options(table[0]),
        "CatBoost's own": {"iterations": scale_count(DEFAULT_TREE_COUNTS[False])},
    }
    for name, options in settings.items():
        fit = time_calls(partial(script.fit_and_score, *table, seed=0, threads=script.CORES, **options), 1)
        model, macro_f1 = fit.result
        yield {
            "model settings": f"{name}, {model.tree_count_:,} trees",
            "one fit on every core": format_duration(fit.best),
            "macro F1 on the same split": f"{macro_f1:.3f}",
        }
