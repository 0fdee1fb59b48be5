"""../irl.ppl as a jitted scan in 64-bit floats; the expected features are the gradient of the soft value."""

import jax
import jax.numpy as jnp
from irl_world import CHANCE, FEATURES, HORIZON, TARGET, report
from jax import Array

jax.config.update("jax_enable_x64", True)


def soft_value(weights: Array, starts: Array) -> Array:
    reward = FEATURES @ weights

    def backup(value: Array, _: None) -> tuple[Array, None]:
        return reward + jax.nn.logsumexp(CHANCE @ value[TARGET], axis=0), None

    return starts @ jax.lax.scan(backup, jnp.zeros_like(reward), length=HORIZON)[0]


if __name__ == "__main__":
    report(jax.jit(jax.value_and_grad(soft_value)))
