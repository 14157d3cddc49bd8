# From the repository's root: docker build --file deploy/Dockerfile --tag machine .
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git util-linux podman crun slirp4netns iproute2 \
    && rm -rf /var/lib/apt/lists/*
COPY deploy/containers.conf /etc/containers/containers.conf
RUN echo 'unqualified-search-registries = ["docker.io"]' > /etc/containers/registries.conf

# Whatever your machines import must be installed here too.
ARG EXTRAS=anthropic,bedrock,vertex,tinker,jev,otel,swebench
ARG PACKAGES=pytest
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" ${PACKAGES} && rm -rf /src

RUN useradd --create-home machine
USER machine
WORKDIR /home/machine
