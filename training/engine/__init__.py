"""A thermodynamic model of a turbofan, built from an engine file."""

from training.engine.model import Engine, Solution
from training.engine.spec import Spec, SpecError, load_spec
from training.engine.tuning import tune_engine

__all__ = ["Engine", "Solution", "Spec", "SpecError", "load_spec", "tune_engine"]
