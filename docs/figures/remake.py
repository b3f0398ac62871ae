"""Run the code of docs/walkthrough.md, and rewrite the results that it quotes and its pictures."""

import contextlib
import io
import re
import shlex
import shutil
import tempfile
import textwrap
from pathlib import Path

import pandas as pd
from matplotlib.ticker import PercentFormatter

from csvae_core.command import main
from keras_csvae.plotting import figure

FIGURES = Path(__file__).resolve().parent
PAGE = FIGURES.parent / "walkthrough.md"
# A block of code, and the block of its output if one follows.
STEP = re.compile(r"(```(python|sh)\n(.*?)```\n)(\n```text\n.*?```\n)?", re.S)
MOST_LINES, WIDTH, DOTS_AN_INCH = 31, 100, 110


def output_of(language: str, code: str, names: dict[str, object]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(code, names)
        elif main(shlex.split(code)[1:]):
            raise SystemExit(f"This failed: {code}")
    lines = [
        textwrap.fill(line, WIDTH, subsequent_indent="  ")
        for line in printed.getvalue().splitlines()
    ]
    return "\n".join(lines if len(lines) <= MOST_LINES else [*lines[:MOST_LINES], "..."])


def draw_capacities(capacities: pd.DataFrame, path: Path) -> None:
    with figure(6, 3) as canvas:
        axes = canvas.subplots()
        axes.plot(capacities["capacity"], capacities["cost"])
        axes.set(xlabel="Most rooms that may be prepared", ylabel="Cost a booking", ylim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        canvas.savefig(path, dpi=DOTS_AN_INCH)


def draw_drift(costs: pd.DataFrame, path: Path) -> None:
    costs = costs.fillna(0).sort_values(costs.columns[-1]).tail(5)
    with figure(6, 3) as canvas:
        axes = costs.plot.barh(ax=canvas.subplots(), width=0.8)
        for bars in axes.containers:
            axes.bar_label(bars, fmt="{:.2f}", padding=3)
        axes.set(xlabel="Estimated extra cost a booking", ylabel="")
        axes.margins(x=0.1)
        axes.legend(loc="lower right", reverse=True)
        canvas.savefig(path, dpi=DOTS_AN_INCH)


def remake(pictures: Path) -> str:
    """Run the page in the working folder, and give its text with the new results."""
    names = {}

    def step(found: re.Match[str]) -> str:
        block, language, code, quoted = found.groups()
        output = output_of(language, code, names)
        return f"{block}\n```text\n{output}\n```\n" if quoted else block

    text = STEP.sub(step, PAGE.read_text("utf-8"))
    shutil.copy("reasons.png", pictures)
    draw_capacities(names["capacities"], pictures / "capacity.png")
    drifts = {"May as it was": names["sound"], "With prices in cents": names["faulty"]}
    costs = pd.DataFrame({name: drift.columns["extra_cost"] for name, drift in drifts.items()})
    draw_drift(costs, pictures / "drift.png")
    return text


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        PAGE.write_text(remake(FIGURES), "utf-8")
