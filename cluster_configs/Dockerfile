# An image for the scheduler and the workers of kubernetes.yaml. From the project's root:
#
#   docker build -f cluster_configs/Dockerfile -t dqr:cpu .
#   docker build -f cluster_configs/Dockerfile -t dqr:gpu --build-arg EXTRAS=cuda13 .
#
# Use EXTRAS=cuda12 for a CUDA 12 driver. Either extra brings CUDA's libraries as wheels, so both
# images have one base. PYTHON should be the client's version.

ARG PYTHON=3.14
FROM python:${PYTHON}-slim

ARG EXTRAS=""
COPY pyproject.toml README.md /src/
COPY dqr /src/dqr
RUN pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}" && rm -r /src

# NVIDIA's container runtime adds the driver for these.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 dqr
USER 1000
WORKDIR /home/dqr
CMD ["dqr", "--help"]
