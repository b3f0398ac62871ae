"""Where an export may be written: over an earlier export, and over no one else's file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from csvae_core.errors import InputError, listing
from csvae_core.files import PathLike, check_destination, replacing, sync
from keras_csvae.engine import forks
from keras_csvae.export.graphs import Graph

_DESCRIPTION_KEYS = {"format_version", "part", "classes", "numeric", "categorical", "costs"}


@contextmanager
def replacing_export(
    graph: Graph,
    path: PathLike,
    foreign_files: Callable[[Path], list[Path]],
    *,
    folder: bool = False,
) -> Iterator[Path]:
    """Give a scratch path for the model. If the block succeeds, keep it and the graph's JSON.

    Args:
        foreign_files: of an existing `path`, whatever there no export wrote.
    """
    forks.refuse_stranded_child()
    model, card = Path(path), Path(f"{Path(path)}.json")

    def refuse_foreign_files() -> None:
        foreign = foreign_files(model) if model.exists() else []
        if card.exists() and not _is_description(card):
            foreign.append(card)
        if foreign:
            raise InputError(
                f"An export to {path} would replace files that no export wrote: "
                f"{listing(file.relative_to(model.parent).as_posix() for file in foreign)}. "
                "Choose another name, or move them."
            )

    check_destination(model, folder=folder)
    with replacing(card) as card_draft, replacing(model, folder=folder) as draft:
        refuse_foreign_files()
        card_draft.write_text(graph.describe(), encoding="utf-8")
        sync(card_draft)  # Now, so that a full disk cannot leave a new model with an old JSON.
        yield draft
        refuse_foreign_files()  # Some may have come in the meantime.


def _is_description(file: Path) -> bool:
    try:
        content = json.loads(file.read_bytes())
    except ValueError:
        return False
    return isinstance(content, dict) and content.keys() >= _DESCRIPTION_KEYS
