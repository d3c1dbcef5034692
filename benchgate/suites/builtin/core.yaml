# What runs each night unless another suite is named.
name: core
benchmarks:
  - memory_bandwidth
  - copy
  - name: copy
    set: {direction: [h2d, d2h], memory: pinned, engine: dma, bytes: [64KiB, 1MiB, 16MiB]}
  - gemm
  - kernel_launch
  - name: inference
    set: {model: resnet50, provider: onnxruntime}
