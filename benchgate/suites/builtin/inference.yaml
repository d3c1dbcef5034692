# Five models on each runtime that a host has. TVM joins at the comprehensive level.
name: inference
deadline_s: 43200
options: {timeout_s: 1800}
benchmarks:
  - inference
