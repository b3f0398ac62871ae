"""The `costs` command, which needs no model."""

from argparse import Namespace

from csvae_core.chunks import LabelledFile
from csvae_core.command.arguments import data_file, read_costs
from csvae_core.errors import InputError, listing
from csvae_core.preview import preview_costs
from csvae_core.terminal import show


def costs(arguments: Namespace) -> None:
    if bool(arguments.data) != (arguments.target is not None):
        raise InputError("Give DATA and --target together, or neither.")
    frame, labels = None, None
    if arguments.data:
        frame, labels = LabelledFile(data_file(arguments), arguments.target).read()
    policy = read_costs(arguments)
    assert policy is not None
    preview = preview_costs(policy, labels, frame)
    show(
        "How probable a class must be before it can be the cheapest answer, "
        "and before it always is:"
    )
    show(preview.to_string(float_format="{:.4g}".format, na_rep="never"))
    if policy.columns:
        show(f"That is with {listing(policy.columns)} at each class's mean.")
    for remark in policy.remarks():
        show(remark)
