# A learner, its actors, Prometheus and Grafana. Settings come from .env; see docs/compose.md.
name: seedbed

x-seedbed: &seedbed
  init: true
  # Your environments, agents and config files.
  working_dir: /work
  environment:
    SEEDBED_TOKEN: ${SEEDBED_TOKEN:-}

x-build-args: &build-args
  PYTHON_IMAGE: ${SEEDBED_PYTHON_IMAGE:-python:3.11.13-slim-bookworm}
  EXTRAS: ${SEEDBED_EXTRAS:-}
  PACKAGES: ${SEEDBED_PACKAGES:-}

x-work: &work ${SEEDBED_WORK:-./examples}:/work:ro

services:
  learner:
    <<: *seedbed
    build:
      context: .
      dockerfile: deploy/docker/Dockerfile
      target: learner
      args:
        <<: *build-args
        # Set but empty, it means pip's own index.
        TORCH_INDEX: ${SEEDBED_TORCH_INDEX-https://download.pytorch.org/whl/cpu}
    # Apart from the command, so that an override file can add a flag without repeating the rest.
    entrypoint: seedbed learner
    # --actors makes that many actors bring the preset's environments, whatever the cores.
    # --allow-unauthenticated matters only without a token, and actors' port is not published.
    command: >-
      ${SEEDBED_AGENT:-dqn} ${SEEDBED_ENV:-ALE/Pong-v5}
      --out /runs/${SEEDBED_RUN:-${SEEDBED_AGENT:-dqn}/${SEEDBED_ENV:-ALE/Pong-v5}} --resume
      --actors ${SEEDBED_ACTORS:-4}
      --listen 0.0.0.0:50051 --metrics 0.0.0.0:9464 --allow-unauthenticated
      ${SEEDBED_FLAGS:-}
    volumes:
      - runs:/runs
      - *work
    # The run's own dashboard, and its metrics. By default on a free port, since a taken one stops `up`.
    ports:
      - 127.0.0.1:${SEEDBED_DASHBOARD_PORT:-}:9464
    healthcheck:
      test: [CMD, python, /opt/seedbed/deploy/docker/healthcheck.py, "127.0.0.1:50051"]
      interval: 10s
      start_period: 10m # a resumed run may load a large replay
    # A finished run exits 0. The limit ends the retries of a wrong setting. Docker counts every
    # crash since the last `up`, however far apart; SeedbedLearnerDown fires when it gives up.
    restart: on-failure:5
    # It exits as soon as the checkpoint is written, replay included.
    stop_grace_period: 15m

  actor:
    <<: *seedbed
    build:
      context: .
      dockerfile: deploy/docker/Dockerfile
      target: actor
      args: *build-args
    command: seedbed actor --learner learner:50051 ${SEEDBED_ACTOR_FLAGS:-}
    volumes:
      - *work
    deploy:
      replicas: ${SEEDBED_ACTORS:-4}
    # Where cores are short, a new actor would otherwise load its environments at a fraction of a
    # core. A running one waits for the learner after every step, so it cannot starve it.
    cpu_shares: 4096
    # Actors wait for a learner by themselves. Waiting for its health would make `up` fail once
    # the run is finished, when you may only want the dashboard.
    depends_on: [learner]
    # An actor replaces failed environments itself, so it exits only when refused or killed.
    restart: on-failure:5

  prometheus:
    image: ${SEEDBED_PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    user: "65534:65534"
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.listen-address=0.0.0.0:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:${SEEDBED_PROMETHEUS_PORT:-9090}:9090
    restart: on-failure

  grafana:
    image: ${SEEDBED_GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    user: "472:0"
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/seedbed.json
      # Anyone who reaches the port can look, and no one can log in with the default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      # No calls home.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_LOG_LEVEL: warn # or its start-up buries the learner's lines
      # Compose gives containers the proxy of ~/.docker/config.json, which knows no such host.
      NO_PROXY: prometheus
      no_proxy: prometheus
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/providers:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:${SEEDBED_GRAFANA_PORT:-3000}:3000
    depends_on: [prometheus]
    restart: on-failure

volumes:
  runs:
  prometheus:
