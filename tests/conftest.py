import pytest
from hypothesis import HealthCheck, settings

from csvae_core.command import main
from keras_csvae import CSVAE, SDAE
from keras_csvae.engine import backend
from tests import quick_tracing
from tests.helpers import COSTS, SMALL, mixed_table
from tests.javascript import loans

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
backend._MAX_SHARED_TRACES = 160  # So that the common programs outlast the many that are used once.
quick_tracing.install()


@pytest.fixture
def table():
    return mixed_table()


@pytest.fixture(scope="session")
def fitted():
    """A CSVAE on `mixed_table()`, shared: tests must not change it."""
    model = CSVAE(COSTS, seed=0, **SMALL | {"epochs": 12})
    model.fit(*mixed_table(), verbose=0)
    return model


@pytest.fixture(scope="session")
def fitted_sdae():
    model = SDAE(COSTS, seed=0, pretrain_epochs=2, **SMALL)
    model.fit(*mixed_table(), verbose=0)
    return model


@pytest.fixture(scope="session")
def lender(tmp_path_factory):
    """A model of `loans()` and its ONNX file, shared: tests must change neither."""
    model = CSVAE({"bad": {"good": 5}, "good": {"bad": 1}}, seed=0, **SMALL)
    model.fit(*loans(), verbose=0)
    path = tmp_path_factory.mktemp("lender") / "loans.onnx"
    model.export(path)
    return model, path


@pytest.fixture
def command(capsys):
    """Run `keras-csvae` in this process; returns its status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def runs(monkeypatch):
    """The estimators of the trials that a search really trained."""
    from keras_csvae.tuning.trials import TrialRunner

    seen, run = [], TrialRunner.run

    def watched(self, units, bars):
        seen.extend(plan.estimator for plan, fold in units if fold == 0)
        return run(self, units, bars)

    monkeypatch.setattr(TrialRunner, "run", watched)
    return seen
