"""Each class's mean spectrum."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median

from quadrat.report.blocks import Figure, Fold, ReportBlock, Table, TableCell, format_number_cell
from quadrat.report.charts import LineSeries, draw_line_chart
from quadrat.report.report_data import Document, ReportData
from quadrat.report.svg_canvas import MUTED_COLOR
from quadrat.runs import layout

MAX_EXPANDED_FIGURES = 2
MAX_SHADED_CLASSES = 8
MIN_SPECTRUM_BANDS = 30
MAX_WAVELENGTH_STEP_RATIO = 5
"""A wavelength step above this multiple of the median step is a gap, as where water bands were removed."""


def build_signature_blocks(run: ReportData) -> Iterator[ReportBlock]:
    document = run.read(layout.SIGNATURES)
    colors = {label: run.colors.get(label, MUTED_COLOR) for label in document.get("classes", [])}
    target_name = run.target["name"] if run.target else None
    layers_with_values = [
        (name, layer)
        for name, layer in document.get("layers", {}).items()
        if any(value is not None for values in layer["mean"] for value in values)
    ]
    series_names = {curve["layer"] for curve in document.get("series", [])}
    figures = [
        _build_figure(colors, name, layer, target_name)
        for name, layer in layers_with_values
        if name not in series_names
    ]
    yield from figures[:MAX_EXPANDED_FIGURES]
    if layers_with_values:
        tables = [_build_table(colors, name, layer) for name, layer in layers_with_values]
        yield Fold(
            "More sources and tables" if figures[MAX_EXPANDED_FIGURES:] else "Tables",
            figures[MAX_EXPANDED_FIGURES:] + tables,
        )


def _build_figure(colors: Mapping[str, str], name: str, layer: Document, target_name: str | None) -> Figure:
    wavelengths = layer["wavelengths"]
    # A stack of dates repeats its wavelengths, and is drawn band by band.
    is_spectrum = None not in wavelengths and len(set(wavelengths)) == len(wavelengths)
    x_values = wavelengths if is_spectrum else list(range(len(wavelengths)))
    order = _order_bands(x_values)
    has_std_bands = len(colors) <= MAX_SHADED_CLASSES

    def reorder(values: Sequence[float | None]) -> list:
        return [None if band is None else values[band] for band in order]

    lines = [
        LineSeries(label, color, reorder(x_values), reorder(means), reorder(stds) if has_std_bands else None)
        for (label, color), means, stds in zip(colors.items(), layer["mean"], layer["sd"], strict=True)
    ]
    chart = draw_line_chart(
        lines,
        "Wavelength (nm)" if is_spectrum else "Band",
        "Mean value",
        tick_labels=() if is_spectrum else layer["bands"],
    )
    subject, plural = (
        (f"The mean of each range of {target_name}", "Ranges") if target_name else ("Each class's mean", "Classes")
    )
    note = f"{subject} in the field data" + (", shaded to one standard deviation." if has_std_bands else ".")
    return Figure(f"Signatures in {name}", chart, f"{note} {plural} whose lines lie close are hard to tell apart.")


def _order_bands(x_values: Sequence[float]) -> list[int | None]:
    """Return the band indices in ascending order of `x_values`, with None at each gap."""
    order = sorted(range(len(x_values)), key=lambda band: x_values[band])
    steps = [x_values[right] - x_values[left] for left, right in pairwise(order)]
    max_step = MAX_WAVELENGTH_STEP_RATIO * median(steps) if len(order) >= MIN_SPECTRUM_BANDS else max(steps)
    band_indices: list[int | None] = [order[0]]
    for band, step in zip(order[1:], steps, strict=True):
        band_indices += [None, band] if step > max_step else [band]
    return band_indices


def _build_table(colors: Mapping[str, str], name: str, layer: Document) -> Table:
    columns = zip(layer["bands"], layer["wavelengths"], zip(*layer["mean"], strict=True), strict=True)
    rows = [
        [band, format_number_cell(wavelength, ".5g"), *_format_band_cells(means)] for band, wavelength, means in columns
    ]
    return Table(f"Class means in {name}", ["Band", "Wavelength (nm)", *colors], rows, max_displayed_rows=15)


def _format_band_cells(means: Sequence[float | None]) -> list[TableCell]:
    """Format one band's means with the decimals that give its largest value four significant digits."""
    max_magnitude = max(map(abs, filter(None, means)), default=1)
    return [format_number_cell(mean, f",.{max(3 - math.floor(math.log10(max_magnitude)), 0)}f") for mean in means]
