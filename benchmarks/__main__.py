"""Run every benchmark that this commit has yet to finish, one at a time: python -m benchmarks DATA

Each one's tables are kept beside its cache, in benchmarks/results. A whole run takes hours on two
cores, and may be stopped and begun again. --only names the ones to run, in their order.
"""

import subprocess
import sys
import tempfile

from benchmarks import tables
from benchmarks.harness import RESULTS, arguments, timed

# Each one's arguments, after `python -m benchmarks.`.
RUNS = {
    "business": "business",
    "set_aside": "business --set-aside",
    "suite": "suite DATA",
    "held_out": f"suite HELD --tables {' '.join(tables.HELD_OUT)}",
    **{
        name: f"{name} DATA"
        for name in (
            *("engine_speed", "cluster", "fit_speed", "compile_options", "internals", "growth"),
            *("serving", "reasons", "ablation", "generation", "decisions"),
        )
    },
    "features": "features HELD",
    "scale": "scale SCRATCH",
    **{name: name for name in ("many_codes", "runtimes", "agreement", "monitoring")},
    **{name: f"{name} DATA" for name in ("tuning_gain", "vae_paper", "sdae_paper")},
}


def run(command, folders):
    module, *rest = command.split()
    words = [sys.executable, "-m", f"benchmarks.{module}", *(folders.get(w, w) for w in rest)]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True)


def main():
    options, failed = arguments(__doc__, only=list(RUNS)), []
    RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as held, tempfile.TemporaryDirectory() as scratch:
        folders = {"DATA": options.data, "HELD": held, "SCRATCH": scratch}
        run("held_out HELD", folders).check_returncode()
        for name in options.only:
            if not (report := RESULTS / f"{name}.md").exists():
                seconds, done = timed(lambda command=RUNS[name]: run(command, folders))
                if done.returncode:
                    failed.append(name)
                    continue
                report.write_text(f"# {name}, in {seconds:.0f} s\n{done.stdout}", "utf-8")
            print(report.read_text("utf-8"), flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
