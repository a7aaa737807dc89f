"""Pretrain the gas-path net on the thermodynamic model's stations and its three balances."""

import torch
from rich.progress import Progress
from torch import Tensor
from torch.nn.functional import mse_loss

from training.engine import Engine
from training.engine.cycle import GasPath, Imbalance
from training.engine.elements.station import Station
from training.engine.gas import AIR, Gas
from training.engine.matching import split_health_by_name
from training.hybrid.network import GasPathEstimate, GasPathNet
from training.hybrid.simulation import SimulatedPoints, compute_station_scales
from training.hybrid.soap import minimize_loss

_BATCH_SIZE = 512
_LINEARIZATION_POINT_COUNT = 2000
_LEARNING_RATE = 3e-3
_STATE_WEIGHT = 0.1  # low, because a loading is a map coordinate and is not measured
# The paper weights squared imbalances by 5 against an RMS error. Here both terms are squared.
_BALANCE_WEIGHT = 0.1


def compute_disequilibrium(
    engine: Engine, points: SimulatedPoints, estimate: GasPathEstimate
) -> Imbalance:
    """Evaluate the cycle's balances on the stations of `estimate` (the paper's Eqs. 4, 5 and 7)."""
    cycle = engine.cycle
    flight, _ = engine.operating_point.decode_inputs(points.inputs.double())
    state = dict(zip(cycle.unknowns, estimate.state.double().exp().unbind(1), strict=True))
    speed, fuel_flow = cycle.compute_correction_scales(flight)
    speeds = {spool: speed * state[f"{spool}.speed"] for spool in cycle.turbines}
    fuel_flow = fuel_flow * state["fuel"]
    values = (estimate.stations.double().exp() * compute_station_scales(flight)).unbind(1)
    stations = {}
    for name, station in zip(cycle.design_point.stations, values, strict=True):
        T, p, W = station.unbind(1)
        stations[name] = Station(T, p, W, AIR if name in cycle.compressors else Gas(fuel_flow / W))
    deviations = engine.operating_point.add_bleeds(points.health, points.inputs)
    health = split_health_by_name(cycle, deviations.double())
    return cycle.compute_imbalance(GasPath(flight, stations, speeds, fuel_flow), health)


def linearize_balance_loss(engine: Engine, points: SimulatedPoints) -> Tensor:
    """Return Q such that e'Qe is the sum of the three kinds of imbalance's mean squares.

    e is a small error in the columns of `_join_columns`, and Q is the mean over `points`.
    """
    values = points.state.clone().requires_grad_(), points.stations.clone().requires_grad_()
    imbalance = compute_disequilibrium(engine, points, GasPathEstimate(*values, points.sensors))
    totals = torch.cat([kind.sum(0) / kind.shape[1] ** 0.5 for kind in vars(imbalance).values()])
    jacobian = torch.cat(
        [_join_columns(*torch.autograd.grad(total, values, retain_graph=True)) for total in totals]
    ).nan_to_num(0, 0, 0)
    return jacobian.T @ jacobian / len(points)


def _join_columns(state: Tensor, stations: Tensor) -> Tensor:
    return torch.cat([state, stations.flatten(1)], 1)


def pretrain_net(
    net: GasPathNet,
    engine: Engine,
    points: SimulatedPoints,
    step_count: int,
    use_balance_loss: bool,
    progress: Progress,
) -> None:
    """`points` must be in random order, because a batch is a slice of them.

    The balances are linearized once. The net starts within about 1% of each solution, and the exact
    balances would take a third of each step's time.
    """
    features, solutions = net.features(points.inputs), _join_columns(points.state, points.stations)
    loss_matrix = _join_columns(
        torch.full_like(points.state[:1], _STATE_WEIGHT / points.state[0].numel()),
        torch.full_like(points.stations[:1], 1 / points.stations[0].numel()),
    )[0].diag()
    if use_balance_loss:
        sample = points[:_LINEARIZATION_POINT_COUNT]
        loss_matrix += _BALANCE_WEIGHT * linearize_balance_loss(engine, sample)

    def compute_loss() -> Tensor:
        start = int(torch.randint(len(points) - _BATCH_SIZE + 1, ()))
        rows = slice(start, start + _BATCH_SIZE)
        estimate = net(features[rows], points.health[rows])
        errors = _join_columns(estimate.state, estimate.stations) - solutions[rows]
        gas_path_loss = (errors @ loss_matrix * errors).sum() / _BATCH_SIZE
        return gas_path_loss + mse_loss(estimate.sensors, points.sensors[rows])

    step_indices = progress.track(range(step_count), description="Pre-training the hybrid net")
    minimize_loss(compute_loss, list(net.parameters()), step_indices, step_count, _LEARNING_RATE)
