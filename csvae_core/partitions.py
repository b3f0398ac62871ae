"""Scoring a table whose partitions lie on a cluster, as Dask's and Spark's do."""

import pickle
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import pandas as pd

from csvae_core.costs import Costs
from csvae_core.errors import InputError, listing
from csvae_core.files import PathLike
from csvae_core.policy import Policy, as_policy, lasting
from csvae_core.scorer import Scorer
from csvae_core.tables.text import unlike

if TYPE_CHECKING:
    from pyspark.sql.types import StructType

_SPARK_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}  # By NumPy's kind.
_OPENING = threading.Lock()  # Or each of a worker's threads would open a scorer of its own.


class PartitionScorer:
    """`Scorer.score` for one partition, with answers that do not depend on how a table was cut.

    So it leaves out `rank`, and refuses a policy with a capacity. It carries its file to each
    worker, whose process opens it once.

    Args:
        path: an exported ONNX file. Only this machine needs it.
        costs: costs or a `Policy`, in place of the file's.
        keep: columns to copy to the answers, such as an id.
        reasons: how many reasons to give for each decision.
        threads: for each call. The cluster already runs a call on each core.
    """

    __name__ = "score"  # What Dask calls its tasks.

    def __init__(
        self,
        path: PathLike,
        costs: Costs | Policy | None = None,
        *,
        keep: Sequence[Hashable] = (),
        reasons: int = 0,
        threads: int = 1,
    ) -> None:
        scorer = Scorer(path, threads=threads)
        if costs is not None:
            policy = as_policy(lasting(costs))  # Refuses costs that are for the rows of one batch.
            scorer.policy = policy.for_classes(scorer.classes, scorer.class_totals)
        if scorer.policy.capacity:
            raise InputError(
                f"The policy has a capacity for {listing(scorer.policy.capacity)}, which each "
                "partition would use up anew. Pass the costs `policy.but(capacity={}, "
                "prevalence={})`, collect the probabilities, and give those to `policy.decide`."
            )
        scorer.policy.check()
        self._pickled = pickle.dumps(scorer)
        self._keep, self._reasons = [keep] if isinstance(keep, str) else list(keep), reasons

    def __call__(self, partition: pd.DataFrame) -> pd.DataFrame:
        """The answers, with the partition's index. Their types are the same for any rows."""
        with _OPENING:
            scorer = _open(self._pickled)
        answers = scorer.score(partition, keep=self._keep, reasons=self._reasons)
        return answers.drop(columns=unlike("rank", answers.columns[: len(self._keep)]))

    def batches(self, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """The function for Spark's `mapInPandas`."""
        return map(self, frames)

    def dask_meta(self, dtypes: pd.Series) -> dict[Hashable, object]:
        """The `meta` for Dask's `map_partitions`, given the table's `dtypes`."""
        no_rows = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()})
        return dict(self(no_rows).dtypes)

    def spark_schema(self, schema: "StructType") -> "StructType":
        """The `schema` for Spark's `mapInPandas`, given the table's."""
        from pyspark.sql.types import StructType

        dtypes = self(pd.DataFrame(columns=schema.names)).dtypes
        answers = StructType([schema[name] for name in dtypes.index[: len(self._keep)]])
        for name, dtype in dtypes.iloc[len(self._keep) :].items():
            answers.add(
                name, "float" if dtype == "float32" else _SPARK_TYPES.get(dtype.kind, "string")
            )
        return answers


@lru_cache(maxsize=4)
def _open(pickled: bytes) -> Scorer:
    scorer: Scorer = pickle.loads(pickled)
    return scorer
