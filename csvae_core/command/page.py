"""The `page` command."""

import shlex
from argparse import Namespace

from csvae_core.page import write_page
from csvae_core.terminal import say


def page(arguments: Namespace) -> None:
    write_page(arguments.model, arguments.output, runtime=arguments.runtime)
    say(
        "Wrote the page. To see it at http://127.0.0.1:8000, run: "
        f"python -m http.server --bind 127.0.0.1 --directory={shlex.quote(arguments.output)}"
    )
