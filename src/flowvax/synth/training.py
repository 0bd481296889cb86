"""The training loop of the GAN. Each round of steps runs as one compiled function."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import field
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.schema.records import Record
from flowvax.synth.config import GanConfig
from flowvax.synth.generator_networks import GeneratorNetwork
from flowvax.synth.networks import (
    Layer,
    apply_network,
    get_discriminator_shapes,
    initialize_network,
)

logger = logging.getLogger("flowvax")

_ROUND_COUNT = 20
_MAX_RESTARTS = 3
_LEARNING_RATE_BACKOFF = 0.25  # the factor for each restart
_FINAL_LEARNING_RATE_FRACTION = 0.02


class TrainingRound(Record, frozen=True):
    """The mean metrics of the round of steps that ended at `step`.

    `accuracy` is the discriminator's. Near 0.5, it cannot distinguish generated from real rows.
    """

    step: int = field(name="step")
    generator_loss: float = field(name="generator_loss")
    discriminator_loss: float = field(name="discriminator_loss")
    accuracy: float = field(name="accuracy")


@dataclass(frozen=True)
class EncodedRows:
    """The training data of the networks."""

    values: NDArray  # of shape (n_rows, n_columns)
    class_indices: NDArray  # of shape (n_rows,)
    weights: NDArray  # of shape (n_rows,); proportional to the probability of sampling a row
    class_conditions: NDArray  # of shape (n_classes, n_conditions)


@dataclass(frozen=True)
class TrainingResult:
    generator_layers: list[Layer]
    history: list[TrainingRound]
    restart_count: int


class _State(NamedTuple):
    generator_layers: list[Layer]
    discriminator_layers: list[Layer]
    generator_optimizer_state: Any
    discriminator_optimizer_state: Any


class _Batch(NamedTuple):
    """The inputs of one step or, with a leading axis, of each step of a round."""

    rows: Any
    conditions: Any
    key: Array


def train_networks(
    network: GeneratorNetwork,
    data: EncodedRows,
    seed: int,
    callback: Callable[[int, list[Layer]], object] | None = None,
) -> TrainingResult:
    """Train `network` against a discriminator. `network.config.steps` must be set.

    A round that gives a non-finite value is discarded and repeated at a lower learning rate.
    After each round, `callback` receives the step count and the generator's layers.
    """
    rng = np.random.default_rng(seed)
    state = _initialize_state(network, data.class_conditions.shape[1], rng)
    values = data.values.astype(np.float32)
    probabilities = data.weights / data.weights.sum()
    total_steps = network.config.get_step_count(len(values))
    steps_per_round = math.ceil(total_steps / _ROUND_COUNT)
    index_shape = (steps_per_round, network.config.batch_size)
    device_name = jax.default_backend().upper()

    history = []
    step = 0
    restart_count = 0
    while step < total_steps:
        progress = (step, total_steps)
        message = "Training the GAN on the %s: step %d of %d"
        logger.info(message, device_name, *progress, extra={"progress": progress})
        row_indices = rng.choice(len(values), index_shape, p=probabilities)
        new_state, metrics, is_finite = _train_round(
            network,
            state,
            rows=values[row_indices],
            conditions=data.class_conditions[data.class_indices[row_indices]],
            key=jax.random.key(rng.integers(2**31)),
            update_scale=np.float32(_LEARNING_RATE_BACKOFF**restart_count),
        )
        if not is_finite:
            restart_count += 1
            if restart_count > _MAX_RESTARTS:
                raise InputError(
                    f"the GAN diverged at step {step}, even after {_MAX_RESTARTS} restarts "
                    "at lower learning rates"
                )
            continue
        state = new_state
        step += steps_per_round
        history.append(TrainingRound(step, *np.asarray(metrics).tolist()))
        if callback:
            callback(step, state.generator_layers)
    return TrainingResult(jax.tree.map(np.asarray, state.generator_layers), history, restart_count)


def _create_optimizer(config: GanConfig, learning_rate: float) -> optax.GradientTransformation:
    if not config.is_autoregressive:
        return optax.adam(learning_rate, b1=0.5)
    schedule = optax.cosine_decay_schedule(
        learning_rate, config.steps, alpha=_FINAL_LEARNING_RATE_FRACTION
    )
    return optax.adamw(schedule, weight_decay=config.weight_decay)


def _initialize_state(
    network: GeneratorNetwork, n_conditions: int, rng: np.random.Generator
) -> _State:
    config = network.config
    discriminator_shapes = get_discriminator_shapes(config, sum(network.bin_counts))
    discriminator_layers = initialize_network(discriminator_shapes, n_conditions, rng)
    generator_layers = network.initialize_layers(n_conditions, rng)
    return _State(
        generator_layers,
        discriminator_layers,
        _create_optimizer(config, config.generator_learning_rate).init(generator_layers),
        _create_optimizer(config, config.discriminator_learning_rate).init(discriminator_layers),
    )


@partial(jax.jit, static_argnames="network")
def _train_round(
    network: GeneratorNetwork,
    state: _State,
    rows: Array,
    conditions: Array,
    key: Array,
    update_scale: Array,
) -> tuple[_State, Array, Array]:
    """Return the new state, the mean metrics, and whether all weights and metrics are finite.

    The caller samples the batches, of shape (n_steps, batch_size, ...), so that the compiled code
    does not depend on the number of training rows.
    """
    batches = _Batch(rows, conditions, jax.random.split(key, len(rows)))
    state, metrics = jax.lax.scan(partial(_train_step, network, update_scale), state, batches)
    arrays = jax.tree.leaves((state.generator_layers, state.discriminator_layers, metrics))
    is_finite = jnp.stack([jnp.isfinite(array).all() for array in arrays]).all()
    return state, metrics.mean(axis=0), is_finite


def _train_step(
    network: GeneratorNetwork, update_scale: Array, state: _State, batch: _Batch
) -> tuple[_State, Array]:
    """Update both networks simultaneously. The metrics are in the order of `TrainingRound`."""
    config = network.config
    sample_key, dropout_key = jax.random.split(batch.key)

    def compute_logits(layers: list[Layer], rows: Array, conditions: Array) -> Array:
        inputs = network.to_discriminator_input(rows)
        return apply_network(layers, inputs, conditions, config, dropout_key)[:, 0]

    def compute_discriminator_loss(layers: list[Layer], generated: Array) -> tuple[Array, Array]:
        row_count = len(generated)
        rows = jnp.vstack([batch.rows[:row_count], generated])
        conditions = jnp.vstack([batch.conditions[:row_count]] * 2)
        margins = compute_logits(layers, rows, conditions) * np.repeat([1, -1], row_count)
        return jax.nn.softplus(-margins).mean(), (margins > 0).mean()

    def apply_gradients(
        learning_rate: float, gradients: list[Layer], optimizer_state: Any, layers: list[Layer]
    ) -> tuple[list[Layer], Any]:
        optimizer = _create_optimizer(config, learning_rate)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, layers)
        layers = jax.tree.map(lambda value, update: value + update_scale * update, layers, updates)
        return layers, optimizer_state

    differentiate_generator = jax.value_and_grad(network.compute_loss, has_aux=True)
    discriminator = partial(compute_logits, state.discriminator_layers)
    (generator_loss, generated), generator_gradients = differentiate_generator(
        state.generator_layers, discriminator, batch.rows, batch.conditions, sample_key
    )
    differentiate_discriminator = jax.value_and_grad(compute_discriminator_loss, has_aux=True)
    (discriminator_loss, accuracy), discriminator_gradients = differentiate_discriminator(
        state.discriminator_layers, generated
    )

    generator_layers, generator_optimizer_state = apply_gradients(
        config.generator_learning_rate,
        generator_gradients,
        state.generator_optimizer_state,
        state.generator_layers,
    )
    discriminator_layers, discriminator_optimizer_state = apply_gradients(
        config.discriminator_learning_rate,
        discriminator_gradients,
        state.discriminator_optimizer_state,
        state.discriminator_layers,
    )
    new_state = _State(
        generator_layers,
        discriminator_layers,
        generator_optimizer_state,
        discriminator_optimizer_state,
    )
    return new_state, jnp.stack([generator_loss, discriminator_loss, accuracy])
