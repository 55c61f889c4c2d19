# One image for the head and the workers. From the repository's root:
#   docker build -f cluster/Dockerfile -t narm-dist:0.2.0 .
# torch's wheel brings its CUDA libraries, so a node needs only an NVIDIA driver for CUDA 13: 580 or later.
FROM python:3.14-slim-trixie

# Triton compiles its launchers with gcc. KubeRay's probes use wget, and Ray's launcher rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 narm

WORKDIR /opt/narm
COPY pyproject.toml constraints.txt README.md ./
COPY configs configs
COPY narm_dist narm_dist
COPY launch launch
RUN pip install --no-cache-dir --constraint constraints.txt '.[delta,iceberg]' boto3

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
EXPOSE 9464
CMD ["narm", "--help"]
