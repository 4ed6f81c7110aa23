# Two images. `sidecar`, the default, is Slotwright with HTCondor's tools. `pool` is a host of the
# demonstration pool in docker-compose.yml.

# Debian 13, the first release to package HTCondor, or any Debian-like image that has HTCondor.
ARG BASE_IMAGE=debian:trixie-slim
# Its C library must be no newer than the base image's.
ARG RUST_IMAGE=rust:1-trixie

FROM ${RUST_IMAGE} AS build
# With PREBUILT=1, deploy/slotwright is taken as it is, and RUST_IMAGE may be any image.
ARG PREBUILT=
COPY . /src
RUN set -e; cd /src; \
    if [ -n "$PREBUILT" ]; then built=deploy/slotwright; \
    else cargo build --release --locked; built=target/release/slotwright; fi; \
    install -m 755 "$built" /slotwright; \
    rm -rf /src

FROM ${BASE_IMAGE} AS condor
RUN set -e; \
    if ! command -v condor_status; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            ca-certificates condor; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    useradd --uid 10001 --create-home --home-dir /var/lib/slotwright --shell /usr/sbin/nologin \
        slotwright; \
    useradd --uid 10002 --create-home submitter
COPY --from=build /slotwright /usr/local/bin/slotwright

FROM condor AS pool
COPY deploy/pool /opt/pool
ENTRYPOINT ["/opt/pool/start"]

FROM condor AS sidecar
USER 10001:10001
# The address is the container's own. What the host exposes is up to the published port.
ENV SLOTWRIGHT_STATE_DIR=/var/lib/slotwright SLOTWRIGHT_LISTEN=0.0.0.0:9700
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["slotwright", "health", "127.0.0.1:9700"]
ENTRYPOINT ["slotwright"]
CMD ["run"]
