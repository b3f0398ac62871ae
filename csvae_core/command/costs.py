"""The `costs` command, which needs no model."""

from argparse import Namespace

from csvae_core.command.arguments import data_file, read_costs
from csvae_core.errors import InputError
from csvae_core.preview import preview_costs
from csvae_core.tables.frames import take_column
from csvae_core.tables.labels import typed_labels
from csvae_core.terminal import show


def costs(arguments: Namespace) -> None:
    if (arguments.data is None) != (arguments.target is None):
        raise InputError("Give DATA and --target together, or neither.")
    labels = None
    if arguments.data is not None:
        labels = typed_labels(take_column(data_file(arguments).read(), arguments.target)[1])
    preview = preview_costs(read_costs(arguments), labels)
    show(
        "How probable a class must be before it can be the cheapest answer, "
        "and before it always is:"
    )
    show(preview.to_string(float_format="{:.4g}".format, na_rep="never"))
