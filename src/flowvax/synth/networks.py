"""Conditional dense and convolutional networks, as pure functions of their parameters."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from flowvax.synth.config import GanConfig

type Shape = tuple[int, ...]

_KERNEL_SIZE = 4


class Layer(NamedTuple):
    """The parameters of one layer, as NumPy or JAX arrays. Files store them by position."""

    weights: Any
    condition_weights: Any  # of shape (n_conditions, n_outputs)
    biases: Any  # of shape (n_outputs,)

    def compute_bias(self, conditions: Array) -> Array:
        """Return the bias of each row, of shape (n_rows, n_outputs)."""
        return conditions @ self.condition_weights + self.biases


def get_generator_shapes(config: GanConfig, output_size: int) -> list[Shape]:
    """Return the weight shapes of a generator with at least `output_size` outputs."""
    widths = config.generator_widths
    if config.architecture != "conv":
        return list(pairwise([config.noise_size, *widths, output_size]))
    length = _get_downsampled_length(output_size, len(widths))
    return [(config.noise_size, length * widths[0]), *_get_kernel_shapes([*widths, 1])]


def get_discriminator_shapes(config: GanConfig, input_size: int) -> list[Shape]:
    """Return the weight shapes of a discriminator with `input_size` inputs."""
    widths = config.discriminator_widths
    if config.architecture != "conv":
        return list(pairwise([input_size, *widths, 1]))
    length = _get_downsampled_length(input_size, len(widths))
    return [*_get_kernel_shapes([1, *widths]), (length * widths[-1], 1)]


def _get_downsampled_length(length: int, convolution_count: int) -> int:
    return math.ceil(length / 2**convolution_count)


def _get_kernel_shapes(channel_counts: list[int]) -> list[Shape]:
    return [(_KERNEL_SIZE, *channels) for channels in pairwise(channel_counts)]


def initialize_network(
    weight_shapes: list[Shape], n_conditions: int, rng: np.random.Generator
) -> list[Layer]:
    """Return layers with LeCun normal initialization."""
    return [
        initialize_layer(
            shape,
            n_outputs=shape[-1],
            n_conditions=n_conditions,
            scale=np.prod(shape[:-1]) ** -0.5,
            rng=rng,
        )
        for shape in weight_shapes
    ]


def initialize_layer(
    shape: Shape, *, n_outputs: int, n_conditions: int, scale: float, rng: np.random.Generator
) -> Layer:
    """Return a layer whose weights are normal with the standard deviation `scale`.

    The condition weights are zero, so a rare class starts from what all classes have in common.
    """
    return Layer(
        weights=rng.normal(0, scale, shape).astype(np.float32),
        condition_weights=np.zeros((n_conditions, n_outputs), np.float32),
        biases=np.zeros(n_outputs, np.float32),
    )


def apply_network(
    layers: list[Layer],
    x: Array,
    conditions: Array,
    config: GanConfig,
    dropout_key: Array | None = None,
) -> Array:
    """Return the logits for the inputs `x`, of shape (n_rows, n_inputs).

    Every layer receives `conditions`, of shape (n_rows, n_conditions). Dropout is applied only if
    `dropout_key` is given.
    """
    # A convolutional generator starts with a dense layer, and a discriminator with a convolution.
    is_upsampling = layers[0].weights.ndim == 2
    for layer_index, layer in enumerate(layers):
        if layer_index > 0:
            x = jax.nn.leaky_relu(x, config.negative_slope)
            if config.dropout and dropout_key is not None:
                x = _apply_dropout(x, config.dropout, jax.random.fold_in(dropout_key, layer_index))
        bias = layer.compute_bias(conditions)
        if layer.weights.ndim == 2:
            x = x @ layer.weights + bias
        else:
            x = _apply_convolution(x, layer.weights, bias, is_upsampling)
    return x


def _apply_dropout(x: Array, rate: float, key: Array) -> Array:
    keep_probability = 1 - rate
    return x * (jax.random.bernoulli(key, keep_probability, x.shape) / keep_probability)


def _apply_convolution(x: Array, kernel: Array, bias: Array, is_upsampling: bool) -> Array:
    """Double the length of the flattened sequences `x` if `is_upsampling`, and else halve it."""
    x = x.reshape(len(x), -1, kernel.shape[1])
    if is_upsampling:
        x = jnp.repeat(x, 2, axis=1)
    x = jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(1 if is_upsampling else 2,),
        padding="SAME",
        dimension_numbers=("NWC", "WIO", "NWC"),
    )
    return (x + bias[:, None]).reshape(len(x), -1)
