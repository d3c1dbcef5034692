# The base needs Python 3.11 or newer with venv. The runner is not in the image: each job brings it.
ARG BASE=python:3.12.10-slim-bookworm
FROM ${BASE}

ARG PACKAGES="numpy==2.4.6 onnx==1.24.0 onnxruntime==1.32.0 onnxscript==0.7.2 torch==2.14.1 torchvision==0.29.1 transformers==5.27.1"
ENV PATH=/opt/venv/bin:$PATH
RUN python3 -m venv /opt/venv && pip install --no-cache-dir ${PACKAGES}
