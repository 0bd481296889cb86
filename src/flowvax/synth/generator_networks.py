"""The two generator architectures. Both output one encoded value per column, given a class.

Instances are static arguments of compiled functions, so they are hashable and hold no weights.
`conditions` has the shape (n_rows, n_conditions), and encoded rows (n_rows, n_columns).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from flowvax.synth.config import GanConfig
from flowvax.synth.networks import (
    Layer,
    apply_network,
    get_generator_shapes,
    initialize_layer,
    initialize_network,
)

# Maps encoded rows and their conditions to the log-odds that each row is real.
type Discriminator = Callable[[Array, Array], Array]

_REAL_ROWS_PER_GENERATED_ROW = 4  # in a training step of the autoregressive generator
_MASKED_LOGIT = -1e4
# A product with a triangular matrix is parallel, but its cost is quadratic in the column count.
_MAX_COLUMNS_FOR_MATRIX_PRODUCT = 128


@dataclass(frozen=True)
class FeedForwardGenerator:
    """The generator of the papers: it maps noise to one sigmoid output for each column."""

    config: GanConfig
    bin_counts: tuple[int, ...]

    def initialize_layers(self, n_conditions: int, rng: np.random.Generator) -> list[Layer]:
        shapes = get_generator_shapes(self.config, len(self.bin_counts))
        return initialize_network(shapes, n_conditions, rng)

    def to_discriminator_input(self, rows: Array) -> Array:
        return rows

    def sample(self, layers: list[Layer], conditions: Array, key: Array) -> Array:
        """Return encoded rows, with values from 0 to 1."""
        noise = jax.random.normal(key, (len(conditions), self.config.noise_size))
        outputs = jax.nn.sigmoid(apply_network(layers, noise, conditions, self.config))
        return outputs[:, : len(self.bin_counts)]  # convolutions may give extra outputs

    def compute_loss(
        self,
        layers: list[Layer],
        discriminator: Discriminator,
        real_rows: Array,
        conditions: Array,
        key: Array,
    ) -> tuple[Array, Array]:
        """Return the non-saturating GAN loss, and the generated rows."""
        generated_rows = self.sample(layers, conditions, key)
        loss = jax.nn.softplus(-discriminator(generated_rows, conditions)).mean()
        return loss, generated_rows


@dataclass(frozen=True)
class AutoregressiveGenerator:
    """Samples a bin for each column in turn, conditioned on the class and the previous bins.

    Adversarial training alone learns wide tables slowly and drops rare modes. This generator also
    gives the likelihood of a real row, so it is trained on both. A sampled bin has no gradient, so
    the discriminator's output is used as a REINFORCE reward.

    The hidden state is a class bias plus the embeddings of the previous bins. The first layer holds
    the embeddings, and the second maps the state to the logits of each column.
    """

    config: GanConfig
    bin_counts: tuple[int, ...]

    def initialize_layers(self, n_conditions: int, rng: np.random.Generator) -> list[Layer]:
        n_columns = len(self.bin_counts)
        n_bins = max(self.bin_counts)
        n_hidden = self.config.generator_widths[0]
        embedding_layer = initialize_layer(
            (n_columns, n_bins, n_hidden),
            n_outputs=n_hidden,
            n_conditions=n_conditions,
            scale=n_columns**-0.5,
            rng=rng,
        )
        output_layer = initialize_layer(
            (n_columns, n_hidden, n_bins),
            n_outputs=n_columns * n_bins,
            n_conditions=n_conditions,
            scale=0.1 * n_hidden**-0.5,
            rng=rng,
        )
        return [embedding_layer, output_layer]

    def to_discriminator_input(self, rows: Array) -> Array:
        """Return the one-hot encoding of `rows`, of shape (n_rows, sum(bin_counts))."""
        column_indices = np.repeat(np.arange(len(self.bin_counts)), self.bin_counts)
        bin_indices = np.concatenate([np.arange(count) for count in self.bin_counts])
        return (rows[:, column_indices] == bin_indices).astype(jnp.float32)

    def sample(self, layers: list[Layer], conditions: Array, key: Array) -> Array:
        """Return encoded rows, whose values are bin indices."""
        embedding_layer, output_layer = layers
        initial_state, logit_biases = self._compute_biases(layers, conditions)
        uniforms = jax.random.uniform(key, (len(self.bin_counts), len(conditions), 1))
        n_bins = max(self.bin_counts)
        cumulative_sum_matrix = np.triu(np.ones((n_bins, n_bins), np.float32))

        def sample_column(state: Array, parameters: tuple[Array, ...]) -> tuple[Array, Array]:
            embeddings, weights, logit_bias, uniform = parameters
            probabilities = jax.nn.softmax(jax.nn.relu(state) @ weights + logit_bias)
            cumulative = probabilities @ cumulative_sum_matrix
            bin_indices = (cumulative < uniform * cumulative[:, -1:]).sum(axis=1)
            return state + embeddings[bin_indices], bin_indices

        per_column = (embedding_layer.weights, output_layer.weights, logit_biases, uniforms)
        _, columns = jax.lax.scan(sample_column, initial_state, per_column)
        return jnp.minimum(columns.T, np.array(self.bin_counts) - 1).astype(jnp.float32)

    def compute_loss(
        self,
        layers: list[Layer],
        discriminator: Discriminator,
        real_rows: Array,
        conditions: Array,
        key: Array,
    ) -> tuple[Array, Array]:
        """Return the weighted likelihood and adversarial losses, and the generated rows."""
        real_count = len(real_rows)
        generated_conditions = conditions[: math.ceil(real_count / _REAL_ROWS_PER_GENERATED_ROW)]
        generated_rows = self.sample(jax.lax.stop_gradient(layers), generated_conditions, key)
        rewards = jax.nn.sigmoid(discriminator(generated_rows, generated_conditions))
        log_likelihoods = self._compute_log_likelihoods(
            layers,
            jnp.vstack([real_rows, generated_rows]),
            jnp.vstack([conditions, generated_conditions]),
        )
        policy_objective = ((rewards - rewards.mean()) * log_likelihoods[real_count:]).mean()
        likelihood_loss = -self.config.likelihood_weight * log_likelihoods[:real_count].mean()
        return likelihood_loss - self.config.adversarial_weight * policy_objective, generated_rows

    def _compute_biases(self, layers: list[Layer], conditions: Array) -> tuple[Array, Array]:
        """Return the initial hidden state, and logit biases of shape (n_columns, n_rows, n_bins).

        The logit biases mask the bins that a column does not have.
        """
        embedding_layer, output_layer = layers
        initial_state = embedding_layer.compute_bias(conditions)
        logit_biases = output_layer.compute_bias(conditions)
        has_bin = np.arange(max(self.bin_counts)) < np.array(self.bin_counts)[:, None]
        mask = np.where(has_bin, 0, _MASKED_LOGIT)
        return initial_state, (logit_biases.reshape(-1, *mask.shape) + mask).transpose(1, 0, 2)

    def _compute_log_likelihoods(
        self, layers: list[Layer], rows: Array, conditions: Array
    ) -> Array:
        """Return the log-likelihood of each row. All columns are evaluated in parallel."""
        embedding_layer, output_layer = layers
        initial_state, logit_biases = self._compute_biases(layers, conditions)
        one_hot = jax.nn.one_hot(rows.T.astype(jnp.int32), max(self.bin_counts))
        states = initial_state + _sum_preceding_columns(one_hot @ embedding_layer.weights)
        logits = jax.nn.relu(states) @ output_layer.weights + logit_biases
        return (jax.nn.log_softmax(logits) * one_hot).sum(axis=(0, 2))


def _sum_preceding_columns(embeddings: Array) -> Array:
    """Return the exclusive cumulative sum of `embeddings` along their first axis, the columns."""
    if len(embeddings) <= _MAX_COLUMNS_FOR_MATRIX_PRODUCT:
        return jnp.tensordot(np.tri(len(embeddings), k=-1, dtype=np.float32), embeddings, 1)
    initial_total = jnp.zeros_like(embeddings[0])
    _, totals = jax.lax.scan(lambda total, each: (total + each, total), initial_total, embeddings)
    return totals


type GeneratorNetwork = FeedForwardGenerator | AutoregressiveGenerator


def create_generator_network(config: GanConfig, bin_counts: tuple[int, ...]) -> GeneratorNetwork:
    """Return the generator of `config`, for columns that have `bin_counts` bins."""
    if config.is_autoregressive:
        return AutoregressiveGenerator(config, bin_counts)
    return FeedForwardGenerator(config, bin_counts)
