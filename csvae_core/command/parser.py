"""The arguments of the `keras-csvae` command."""

import argparse
from typing import NoReturn

from csvae_core.terminal import printable, show

USER_ERROR = 2
_INSTALLS = ("keras-csvae", "keras-csvae-scorer")
# Each is an option; the last one wins.
DECLARED_KINDS = ("category", "code", "text", "number", "date", "ignore")
POLICY_OPTIONS = ("costs", "row_cost", "action", "capacity", "prevalence", "per", "fill")
_KIND_HELP = {
    "code": "read this column as codes, such as customers or products",
    "text": "read this column as free text",
    "ignore": "leave this column out",
}
_TABLE = (
    "CSV or TSV files (also gzipped), Parquet or xlsx; a folder or a quoted pattern of them; "
    "or - for standard input"
)
_OUTPUT = "a .csv, .tsv, .csv.gz, .parquet or .xlsx file (default: CSV on standard output)"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(
            USER_ERROR, f"keras-csvae: error: {printable(message)} (see {self.prog} --help)\n"
        )


class _Version(argparse.Action):
    """Looks the version up only if asked, which keeps the help quick."""

    def __call__(self, parser: argparse.ArgumentParser, *unused: object) -> NoReturn:
        from importlib import metadata

        installed = (own for name in _INSTALLS for own in metadata.distributions(name=name))
        show(next((f"{own.name} {own.version}" for own in installed), "keras-csvae, not installed"))
        parser.exit()


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_TABLE)
    _add_reading(parser)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading DATA")
    group.add_argument(
        "--encoding", metavar="NAME", help="such as cp1251 (default: UTF-8, UTF-16 or Windows-1252)"
    )
    group.add_argument(
        "--sep", metavar="CHAR", help="a character, or tab (default: comma, semicolon, tab or bar)"
    )
    group.add_argument("--sheet", metavar="NAME", help="default: the largest that is not hidden")
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a row names the columns; if none does, they are numbered from 0",
    )
    group.add_argument(
        "--date-order",
        metavar="dmy|mdy|ymd",
        help="for dates such as 02/01/23 (default: as in training, or as the column shows)",
    )


def _add_kinds(parser: argparse.ArgumentParser) -> None:
    for kind in DECLARED_KINDS:
        action = _KIND_HELP.get(kind, f"read this column as a {kind}")
        parser.add_argument(
            f"--{kind}", action="append", default=[], metavar="COL", help=f"{action}; repeatable"
        )


def _add_policy(parser: argparse.ArgumentParser, default: str) -> None:
    group = parser.add_argument_group("the policy")
    group.add_argument(
        "--costs",
        metavar="FILE",
        help="a grid of numbers, columns or low/medium/high, true classes as rows, with any "
        f"actions and capacities; or balanced or equal (default: {default})",
    )
    _add_level_prices(group)
    repeatable = {
        "--row-cost": (
            ("TRUE", "ANSWER", "COL"),
            "take this cost from a column, row by row. Other cells come from --costs or the "
            "model, or else are 0 and 1",
        ),
        "--action": (("NAME", "COST"), "an answer that is not a class, such as review"),
        "--capacity": (
            ("ANSWER", "LIMIT"),
            "at most this many rows (100) or this share (5%%) get the answer",
        ),
        "--prevalence": (("CLASS", "SHARE"), "a class's share now, if it differs from training"),
    }
    for option, (words, purpose) in repeatable.items():
        group.add_argument(
            option,
            nargs=len(words),
            action="append",
            default=[],
            metavar=words,
            help=f"{purpose}; repeatable",
        )
    group.add_argument(
        "--per",
        action="append",
        default=[],
        metavar="COL",
        help="a capacity holds for each value of this column, or each day of a date; repeatable",
    )
    group.add_argument("--fill", action="store_true", help="use the whole capacity, even at a loss")


def _add_level_prices(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--level-low",
        type=float,
        default=1.0,
        metavar="X",
        help="what the word low costs (default: 1)",
    )
    parser.add_argument(
        "--level-step",
        type=float,
        default=2.0,
        metavar="X",
        help="each level costs this many times the one below (default: 2)",
    )


def _add_training(parser: argparse.ArgumentParser, *, models: str = "csvae|smote-sdae") -> None:
    _add_data(parser)
    parser.add_argument("--target", required=True, metavar="COL", help="the column of labels")
    _add_policy(parser, "balanced")
    choices = None if ".keras" in models else models.split("|")
    parser.add_argument(
        "--model", default="csvae", choices=choices, metavar=models, help="default: csvae"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--weight", metavar="COL", help="how many cases each row stands for")
    parser.add_argument("--group", metavar="COL", help="keep each group on one side of every split")
    parser.add_argument("--time", metavar="COL", help="split by time, not at random")
    _add_kinds(parser)
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="for each fit, which trains until then while that helps (default: no limit)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a model setting, such as members=4; repeatable",
    )


def _add_workers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--jobs", type=int, metavar="N", help="processes on this machine; -1 is one for each core"
    )
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster, such as tcp://host:8786"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="keras-csvae",
        description="Classify tables whose important classes are rare and whose mistakes "
        "have unequal costs.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *, model: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."
        )
        if model:
            sub.add_argument("model", metavar="MODEL", help="a .keras file")
        return sub

    demo = command("demo", "train, evaluate and export a model on bundled data, and run the export")
    demo.add_argument("--directory", metavar="DIR", help="keep the files here")

    describe = command("describe", "show every guess about a file and its columns, before training")
    _add_data(describe)
    describe.add_argument("--target", metavar="COL", help="the column of labels")
    _add_kinds(describe)

    fit = command("fit", "train a model and save it")
    _add_training(fit)
    fit.add_argument(
        "--checkpoint",
        metavar="DIR",
        help="save progress here each epoch, and go on from it if rerun",
    )
    fit.add_argument(
        "-o", "--output", required=True, metavar="MODEL", help="the .keras file to write"
    )

    predict = command("predict", "write each row's decision, probabilities, saving and rank")
    predict.add_argument("model", metavar="MODEL", help="an .onnx or a .keras file")
    _add_data(predict)
    _add_policy(predict, "the model's")
    predict.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COL",
        help="copy this column to the output; repeatable",
    )
    predict.add_argument(
        "--reasons",
        type=int,
        default=0,
        metavar="N",
        help="add the N columns that speak most for each decision, with their values",
    )
    predict.add_argument(
        "--row-numbers", action="store_true", help="begin each answer with its row's number"
    )
    predict.add_argument("-o", "--output", metavar="FILE", help=_OUTPUT)

    evaluate = command("evaluate", "cross-validate a model, or score a saved one on a test file")
    _add_training(evaluate, models="csvae|smote-sdae|FILE.keras")
    evaluate.add_argument("--folds", type=int, default=5, metavar="N", help="default: 5")
    evaluate.add_argument("--repeats", type=int, default=1, metavar="N", help="default: 1")
    _add_workers(evaluate)
    evaluate.add_argument("--no-baseline", action="store_true", help="skip the boosted trees")
    evaluate.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COL",
        help="also give results for each segment of this column; repeatable",
    )
    evaluate.add_argument("--report", metavar="FILE", help="write an HTML page")
    evaluate.add_argument(
        "--predictions", metavar="FILE", help="write the out-of-fold predictions as a table"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON")

    tune = command("tune", "search settings by cross-validation, and save the winner")
    _add_training(tune)
    tune.add_argument("--trials", type=int, default=30, metavar="N", help="default: 30")
    tune.add_argument("--folds", type=int, default=5, metavar="N", help="default: 5")
    tune.add_argument(
        "--search", nargs="+", metavar="NAME", help="the settings to search (default: alpha psi)"
    )
    tune.add_argument(
        "--oracle",
        choices=["random", "grid", "bayesian"],
        help="what chooses the trials (default: the grid if it fits, and otherwise random)",
    )
    _add_workers(tune)
    tune.add_argument(
        "--objective",
        choices=["cost", "macro_f1", "g_mean", "average_precision", "log_loss"],
        help="default: cost",
    )
    tune.add_argument(
        "--learn-costs",
        choices=["values", "levels"],
        help="also search the prices of the levels, or which class has which",
    )
    tune.add_argument("--directory", metavar="DIR", help="keep trials here, and resume from them")
    tune.add_argument("--plot", metavar="FILE", help="draw the search, as .png, .svg or .pdf")
    tune.add_argument(
        "-o", "--output", required=True, metavar="MODEL", help="the .keras file to write"
    )

    generate = command("generate", "write new rows of a class", model=True)
    generate.add_argument("--label", required=True, metavar="CLASS")
    generate.add_argument("-n", type=int, required=True, help="how many rows")
    generate.add_argument("--seed", type=int, metavar="N")
    generate.add_argument("-o", "--output", metavar="FILE", help=_OUTPUT)

    export = command("export", "write a checked ONNX file or SavedModel", model=True)
    export.add_argument(
        "--format", choices=["onnx", "saved_model"], default="onnx", help="default: onnx"
    )
    export.add_argument(
        "--part",
        choices=["classifier", "encoder", "generator"],
        default="classifier",
        help="default: classifier",
    )
    export.add_argument(
        "--compact",
        dest="data",
        metavar="DATA",
        help="distil the ensemble into one small network, on these typical rows: a file, a "
        "folder or a quoted pattern",
    )
    _add_reading(export)
    export.add_argument("--codes", action="store_true", help="take integer codes in place of text")
    export.add_argument(
        "--inputs",
        choices=["packed", "columns", "centred"],
        default="packed",
        help="columns gives the file an input for each column, by name; centred keeps it to "
        "float32, for OpenVINO and LiteRT (default: packed)",
    )
    export.add_argument(
        "--costs-input",
        choices=["matrix", "rows"],
        help="make the file require costs with each call: one matrix, or one for each row",
    )
    _add_policy(export, "the model's")
    export.add_argument("-o", "--output", required=True, metavar="PATH")

    page = command("page", "write a web page that scores rows in the browser")
    page.add_argument("model", metavar="MODEL", help="an .onnx file")
    page.add_argument(
        "--runtime",
        metavar="DIR",
        help="a folder that has onnxruntime-web (default: an earlier page's, that of "
        "./node_modules, or one that npm fetches)",
    )
    page.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="for any static server to serve"
    )

    monitor = command(
        "monitor", "compare a batch with training; the exit status is 1 on drift", model=True
    )
    _add_data(monitor)
    _add_policy(monitor, "the model's")
    monitor.add_argument("--target", metavar="COL", help="the labels, if the batch has them")
    monitor.add_argument("--report", metavar="FILE", help="write an HTML page")
    monitor.add_argument("--json", action="store_true", help="print JSON")

    costs = command("costs", "show what a cost matrix implies, before any training")
    costs.add_argument("costs", metavar="FILE")
    costs.add_argument("data", nargs="*", metavar="DATA", help="a table, for the classes' shares")
    costs.add_argument("--target", metavar="COL", help="the column of labels in DATA")
    _add_reading(costs)
    _add_level_prices(costs)
    return parser
