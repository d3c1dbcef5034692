# For an engine that runs Windows containers. The base needs Python 3.11 or newer.
ARG BASE=python:3.12.10-windowsservercore-ltsc2022
FROM ${BASE}
SHELL ["powershell", "-Command", "$ErrorActionPreference = 'Stop';"]

# PyTorch and ONNX Runtime need the Visual C++ runtime, which Server Core lacks.
ARG VC_RUNTIME=https://aka.ms/vs/17/release/vc_redist.x64.exe
RUN Invoke-WebRequest $env:VC_RUNTIME -OutFile vc.exe; \
    Start-Process .\vc.exe -ArgumentList '/install', '/quiet', '/norestart' -Wait; \
    Remove-Item vc.exe

ARG PACKAGES="numpy==2.4.6 onnx==1.24.0 onnxruntime==1.32.0 onnxscript==0.7.2 torch==2.14.1 torchvision==0.29.1 transformers==5.27.1"
RUN python -m pip install --no-cache-dir $env:PACKAGES.Split(' '); exit $LASTEXITCODE
