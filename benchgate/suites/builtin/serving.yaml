# A language model on the host's vLLM. `--set provider=sglang` and `--set model=...` choose others.
name: serving
deadline_s: 43200
benchmarks:
  - name: serving
    set: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct, concurrency: [1, 8, 64]}
  - name: serving # Sampling has kernels of its own.
    set: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct, concurrency: 64, temperature: 0.7, top_p: 0.9}
tolerances:
  # Two starts of one server have differed by 6% at 64 streams.
  tolerance: 5%
  ceiling: 20%
