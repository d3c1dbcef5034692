name: kernels
plugins: [benchmarks.py]
launches: 4
options: {min_samples: 30, max_samples: 30}
# A CPU that other programs share is far noisier than a GPU.
tolerances: {tolerance: 40%, ceiling: 100%}
