import pickle

from quadrat.execution.runner import ThreadRunner


class PicklingRunner(ThreadRunner):
    """Pickles each step's function and items, as a cluster does."""

    def map(self, name, function, items):
        return super().map(name, *pickle.loads(pickle.dumps((function, items))))
