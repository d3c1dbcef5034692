import numpy as np


def gelu(x):
    return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def softmax(x):
    # Safe from overflow now, but one row at a time.
    powers = np.stack([np.exp(row - row.max()) for row in x])
    return powers / powers.sum(axis=1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
