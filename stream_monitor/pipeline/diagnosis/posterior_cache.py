"""The state and the constants of the network's queries."""

from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.cause_variants import build_extended_network
from stream_monitor.pipeline.diagnosis.network import (
    SEVERITIES,
    InferenceTables,
    build_inference_tables,
)
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import StateSchema, Stored

# The flags of `pending_maintenance` and `step_maintenance`. State version 1 has the first five.
MAINTAINED = 1  # health may have changed
WASHED = 2
OVERHAULED = 4  # any shift is possible
REINSTALLED = 8  # any instrument may have another offset
DEFERRED = 16  # one reading has been skipped
SERVICED = 32  # the faults in `serviced` were repaired or replaced


class PosteriorCache(NamedTuple):
    """For each phase: the latest posteriors by onset, the confirmed faults, and the maintenance."""

    probability: Annotated[FloatArray, Stored("f4", 2, "faults")]  # of class L or worse
    size: Annotated[FloatArray, Stored("f4", "faults")]  # the sudden posterior's mean
    step_relevance: Annotated[FloatArray, Stored("f4")]  # probability that the step changes a fault
    confirmed_probability: Annotated[FloatArray, Stored("f4", "faults")]  # before the latest step
    confirmed_size: Annotated[FloatArray, Stored("f4", "faults")]
    confirmed_shift: Annotated[FloatArray, Stored("f4", "outputs")]  # the sum of their steps
    imputation_weight: Annotated[FloatArray, Stored("f4", "inputs")]  # 1 while an input is missing
    queried_length: Annotated[FloatArray, Stored("f4")]  # of the gradual shift, in σ of one reading
    confirmed_cycle: Annotated[IntArray, Stored("i4")]  # the onset of the last confirmed step
    maintenance_cycle: Annotated[IntArray, Stored("i4")]
    severity: Annotated[IntArray, Stored("u1", 2, "faults")]
    any_class_percent: Annotated[IntArray, Stored("u1", "faults")]  # sudden, of class VL or worse
    is_established: Annotated[IntArray, Stored("u1", "faults")]  # as a gradual fault
    serviced: Annotated[IntArray, Stored("u1", "faults")]
    pending_maintenance: Annotated[IntArray, Stored("u1")]  # applied after `maintenance_cycle`
    step_maintenance: Annotated[IntArray, Stored("u1")]  # at which the step began; 0 for none
    readings_until_refresh: Annotated[IntArray, Stored("u1")]


class QueryContext(NamedTuple):
    """The constants of an engine type, then workspace."""

    tables: InferenceTables
    noise_covariance: FloatArray  # (outputs, outputs), like the next three
    model_error_covariance: FloatArray
    wear_covariance: FloatArray
    wash_covariance: FloatArray
    wash_mean: FloatArray  # (outputs,)
    service_covariance: FloatArray  # (faults, outputs, outputs) of a repair or a new instrument
    signatures: FloatArray  # (faults, outputs) of each fault's first cause
    signature_relative_error: float
    input_covariance: FloatArray  # (inputs, outputs, outputs) while that input is imputed

    shift: FloatArray
    covariance: FloatArray
    posterior: FloatArray


def create_query_context(model: EngineModel, schema: StateSchema) -> QueryContext:
    network, output_count = build_extended_network(model), len(model.outputs.names)
    ranges = [np.ptp(model.manifest.sensors[column].typical) for column in model.inputs.columns]
    influence = model.linearize(model.inputs.reference[None], np.array([ranges])).influence[0]
    input_effects = tuned.IMPUTED_INPUT_ERROR * influence[:, model.health_count :].T.astype(float)
    unit_covariance = _compute_unit_covariances(model, schema)
    service_std = np.full(len(schema.faults), tuned.OUTPUT_OFFSET_STD)
    service_std[: len(schema.parts)] = tuned.REPAIR_STD
    service_std[len(schema.parts) + 1 + model.inputs.columns] = tuned.INPUT_OFFSET_STD
    kinds = model.manifest.component_kinds
    is_compressor = [kinds.get(name) == "compressor" for name in schema.faults]
    by_name = {cause.name: cause.signature for cause in reversed(network.causes)}
    signatures = np.array([by_name.get(name, [0.0] * output_count) for name in schema.faults])
    fouling = signatures[is_compressor].sum(axis=0)
    wash_covariance = tuned.WASH_STD**2 * unit_covariance[is_compressor].sum(axis=0)
    return QueryContext(
        tables=build_inference_tables(network, schema.faults),
        noise_covariance=np.array(network.noise, float),
        model_error_covariance=np.array(network.model_error_covariance, float),
        wear_covariance=np.array(network.wear_covariance, float),
        wash_covariance=wash_covariance + tuned.WASH_COMMON_STD**2 * np.outer(fouling, fouling),
        wash_mean=-tuned.WASH_MEAN * fouling,
        service_covariance=service_std[:, None, None] ** 2 * unit_covariance,
        signatures=signatures,
        signature_relative_error=float(network.signature_relative_error),
        input_covariance=np.einsum("ki,kj->kij", input_effects, input_effects, order="C"),
        shift=np.empty(output_count),
        covariance=np.empty((output_count, output_count)),
        posterior=np.empty((len(schema.faults), len(SEVERITIES))),
    )


def _compute_unit_covariances(model: EngineModel, schema: StateSchema) -> FloatArray:
    """(faults, outputs, outputs) of 1% in each health value of a part, or 1σ in a sensor."""
    output_count, first_sensor = len(model.outputs.names), len(schema.parts) + 1
    columns = np.hstack([model.reference.influence[0], np.eye(output_count)]).T
    faults = np.concatenate(
        [
            np.minimum(np.arange(model.health_count) // 2, len(schema.components)),
            first_sensor + model.inputs.columns,
            first_sensor + model.outputs.columns,
        ]
    )
    covariances = np.zeros((len(schema.faults), output_count, output_count))
    np.add.at(covariances, faults, columns[:, :, None] * columns[:, None, :])
    return covariances
