"""`python -m csvae_core.command` is `keras-csvae`."""

import sys

from csvae_core.command import main

if __name__ == "__main__":
    sys.exit(main())
