"""The context in which a recipe's layers are computed."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from threadpoolctl import threadpool_limits

from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import Runner, ThreadRunner, Workspace
from quadrat.graph.cache import open_step_store
from quadrat.graph.layers import LayerGraph
from quadrat.recipe.recipe import Recipe
from quadrat.sources.content_hash import use_content_hashes


@contextmanager
def open_layer_graph(recipe: Recipe, runner: Runner | None = None, *, hash_inputs: bool = True) -> Iterator[LayerGraph]:
    """Yield the graph of `recipe`, with BLAS limited to one thread so that results do not depend on thread count.

    Without `hash_inputs`, large local files are not hashed, so layer keys differ from a run's.
    """
    cache = open_step_store(recipe)
    with use_process_settings(), threadpool_limits(1), use_content_hashes(cache) if hash_inputs else nullcontext():
        yield LayerGraph(recipe, Workspace(cache, runner or ThreadRunner()))
