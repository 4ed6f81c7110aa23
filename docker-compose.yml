# A real HTCondor pool, a workload that starves, and Slotwright beside them.
#
#   docker compose up --build                  then open http://127.0.0.1:9700
#   SLOTWRIGHT_DRY_RUN=true docker compose up  plan, but change nothing
#   docker compose down --volumes              remove it all, the keys too
#
# docs/deployment.md has the rest.

x-build: &build
  context: .
  args:
    BASE_IMAGE: ${BASE_IMAGE:-debian:trixie-slim}
    RUST_IMAGE: ${RUST_IMAGE:-rust:1-trixie}
    PREBUILT: ${PREBUILT:-}

x-host: &host
  build:
    <<: *build
    target: pool
  init: true
  depends_on:
    keys:
      condition: service_completed_successfully
  volumes:
    - pool-keys:/run/keys/pool:ro

services:
  # Makes the signing key and the tokens, if there are none yet, and exits.
  keys:
    build:
      <<: *build
      target: pool
    command: [keys]
    network_mode: none
    volumes:
      - pool-keys:/run/keys/pool
      - slotwright-token:/run/keys/slotwright

  central:
    <<: *host
    hostname: central
    command: [central]

  # The schedd, and the workload.
  access:
    <<: *host
    hostname: access
    command: [access]

  static:
    <<: *host
    hostname: static
    command: [node, static]

  overlay:
    <<: *host
    hostname: overlay
    command: [node, overlay]

  partitionable:
    <<: *host
    hostname: partitionable
    command: [node, partitionable]

  slotwright:
    build:
      <<: *build
      target: sidecar
    hostname: slotwright
    init: true
    restart: unless-stopped
    stop_grace_period: 35s
    depends_on:
      keys:
        condition: service_completed_successfully
      central:
        condition: service_started
    environment:
      SLOTWRIGHT_DRY_RUN: ${SLOTWRIGHT_DRY_RUN:-false}
      SLOTWRIGHT_POLICY: /etc/slotwright/policy.toml
      CONDOR_CONFIG: /etc/slotwright/condor_config
    ports:
      - 127.0.0.1:${SLOTWRIGHT_PORT:-9700}:9700
    # It has its own token, and never sees the signing key.
    volumes:
      - ./deploy/pool/policy.toml:/etc/slotwright/policy.toml:ro
      - ./deploy/pool/tools.conf:/etc/slotwright/condor_config:ro
      - slotwright-token:/run/keys/slotwright:ro
      - slotwright-state:/var/lib/slotwright
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]

volumes:
  pool-keys:
  slotwright-token:
  slotwright-state:
