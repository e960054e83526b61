"""The study of study.py with default settings, beside the released version. Both run in full on the same two cores."""

from collections.abc import Iterator

from benchmarks.harness import SCALE, Comparison
from benchmarks.release import RELEASE_COMMIT
from benchmarks.study import PLOTS, REPEATS, SITE, STUDY_DESCRIPTION, compile_kernels, run_study


def run() -> Iterator[Comparison]:
    compile_kernels()
    compile_kernels(released=True)
    ours, our_f1 = run_study(SITE, PLOTS, REPEATS)
    release, release_f1 = run_study(SITE, PLOTS, REPEATS, released=True)
    remark = (
        f"our macro F1 is {our_f1:.3f}, and the release's is {release_f1:.3f}; "
        f"processor time {ours.cpu_seconds:.0f} s against {release.cpu_seconds:.0f} s"
    )
    work = f"A whole study, default settings: {STUDY_DESCRIPTION}"
    yield Comparison(work, f"Quadrat at {RELEASE_COMMIT}", release.seconds, ours.seconds, 4, remark)
    # After the row, so that a failure retains the timings. A reduced study has too few plots to compare scores.
    assert our_f1 >= release_f1 or SCALE < 1, remark
